"""Reading a WAV file's samples. Stereo is I and Q."""

import re
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..options import Options, SampleOptions
from ..outcome import Failure
from ..samples import SampleFormat, StreamInfo, as_bytes
from ..source import Source
from ..stopping import Stop
from ..terminal import log
from ..timestamps import parse_time
from .base import Format
from .recording import Recording, Span, agreeing_with, paired_as_asked
from .wav_chunks import read_chunks

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_SCALARS = {
    (_PCM, 1): "u8",
    (_PCM, 2): "i16_le",
    (_PCM, 3): "i32_le",
    (_PCM, 4): "i32_le",
    (_FLOAT, 4): "f32_le",
    (_FLOAT, 8): "f64_le",
}
_AUXI = struct.Struct("<8H16xI")  # Windows' SYSTEMTIME for the start and the stop, then hertz.


class Wav(Format):
    suffixes = (".wav", ".wave", ".rf64")

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        return "a WAV file" if head[8:12].lower() == b"wave" else None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        stated = options.take(SampleOptions)
        return agreeing_with(stated, _open(path, stated))


def _open(path: Path, options: SampleOptions) -> Recording:
    chunks = read_chunks(path)
    info, frame_bytes = _parse_format(path, chunks.fmt)
    rows, rest = divmod(chunks.data_bytes, frame_bytes)
    if rest:
        raise Failure(
            f"{path} is truncated: its samples end {rest} bytes into a row of {frame_bytes}. Copy "
            "it again, or rewrite it with sox or ffmpeg."
        )
    time_ns, tuning = _parse_auxi(path, chunks.auxi)
    info = paired_as_asked(replace(info, extras=tuning), options)
    kind = Recording if frame_bytes == info.row_bytes else _Widened
    return kind(path, info, [Span(chunks.data_start, rows, time_ns=time_ns, metadata=tuning)])


def _parse_format(path: Path, fmt: bytes) -> tuple[StreamInfo, int]:
    code, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", fmt.ljust(16, b"\0"))
    if code == _EXTENSIBLE:
        code = int.from_bytes(fmt[24:26], "little")
    width = (bits + 7) // 8
    if len(fmt) >= 16 and (code, width) not in _SCALARS:
        raise Failure(
            f"{path} is compressed or has unusual samples (format {code}, {bits} bits). Convert "
            "it to PCM or floating point with sox or ffmpeg."
        )
    if len(fmt) < 16 or not channels or frame_bytes != channels * width:
        raise Failure(
            f"{path} has a damaged fmt chunk: {channels} channels of {bits} bits in rows of "
            f"{frame_bytes} bytes. Copy it again, or rewrite it with sox or ffmpeg."
        )
    is_iq = channels == 2
    sample_format = SampleFormat.parse(("c" if is_iq else "r") + _SCALARS[code, width])
    return StreamInfo(sample_format, 1 if is_iq else channels, rate or None), frame_bytes


def _parse_auxi(path: Path, auxi: bytes) -> tuple[int | None, dict[str, Any]]:
    """The start time, and the metadata that holds the frequency."""
    time_ns, frequency = None, 0
    text = auxi.replace(b"\0", b"")
    if b"<?xml" in text[:10]:  # SDR Console's, in UTF-16.
        found = re.search(rb'RadioCenterFreq="(\d{1,12})"', text)
        frequency = int(found[1]) if found else 0
    elif len(auxi) >= _AUXI.size:
        year, month, _, day, hour, minute, second, ms, frequency = _AUXI.unpack_from(auxi)
        try:
            moment = f"{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}"
            time_ns = parse_time(moment) + ms * 10**6
        except ValueError:
            time_ns = None
    if auxi and time_ns is None:
        log.warning("%s has no readable start time in its auxi chunk", path)
    return time_ns, {"frequency": frequency} if frequency else {}


class _Widened(Recording):
    """24-bit samples, sent as 32-bit ones of the same value."""

    def read_rows(self, out: Any, span: Span, first: int) -> None:
        wide = as_bytes(out).reshape(-1, 4)
        packed = np.empty((len(wide), 3), np.uint8)
        self.read_bytes(as_bytes(packed), span.start_byte + first * self.info.row_bytes // 4 * 3)
        wide[:, 1:] = packed
        out >>= 8
