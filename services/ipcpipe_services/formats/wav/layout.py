"""What the samples are: the fmt chunk, and our own chunk for what WAV has no field for.

Stored recordings depend on our chunk's name and keys: never change one.
"""

import json
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...outcome import Failure
from ...samples import MAX_HERTZ, SampleFormat, StreamInfo, as_bytes
from ...terminal import log
from ...timestamps import format_time, parse_time

OWN_CHUNK = b"ipcp"

_FMT = struct.Struct("<HHIIHH")
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_SCALARS = {
    (_PCM, 1): "u8",
    (_PCM, 2): "i16_le",
    (_PCM, 3): "i32_le",
    (_PCM, 4): "i32_le",
    (_FLOAT, 4): "f32_le",
    (_FLOAT, 8): "f64_le",
}


@dataclass(frozen=True)
class Layout:
    info: StreamInfo
    frame_bytes: int  # Of a row in the file, where 24-bit samples are narrower than in a ring.


@dataclass(frozen=True)
class OwnChunk:
    """auxi rounds to the hertz and the millisecond, and stops at 4.29 GHz."""

    format: SampleFormat
    frequency: float | None
    time_ns: int | None

    def pack(self) -> bytes:
        fields = {
            "datatype": self.format.name.replace("_be", "_le"),
            "frequency": self.frequency,
            "time": None if self.time_ns is None else format_time(self.time_ns),
        }
        return json.dumps(fields).encode()


def pack_format(info: StreamInfo, rate: int) -> bytes:
    scalar = info.format.scalar
    code = _FLOAT if scalar.kind == "f" else _PCM
    byte_rate = min(rate * info.row_bytes, 0xFFFFFFFF)
    fields = (code, columns_of(info), rate, byte_rate, info.row_bytes, 8 * scalar.itemsize)
    return _FMT.pack(*fields) + bytes(2 * (code != _PCM))  # Others count their extra fields.


def parse_format(path: Path, fmt: bytes) -> Layout:
    code, channels, rate, _, frame_bytes, bits = _FMT.unpack_from(fmt.ljust(_FMT.size, b"\0"))
    if code == _EXTENSIBLE:
        code = int.from_bytes(fmt[24:26], "little")
    width = (bits + 7) // 8
    if len(fmt) >= _FMT.size and (code, width) not in _SCALARS:
        raise Failure(
            f"{path} is compressed or has unusual samples (format {code}, {bits} bits). Convert "
            "it to PCM or floating point with sox or ffmpeg."
        )
    if len(fmt) < _FMT.size or not channels or frame_bytes != channels * width:
        raise Failure(
            f"{path} has a damaged fmt chunk: {channels} channels of {bits} bits in rows of "
            f"{frame_bytes} bytes. Copy it again."
        )
    is_iq = channels == 2
    sample_format = SampleFormat.parse(("c" if is_iq else "r") + _SCALARS[code, width])
    return Layout(StreamInfo(sample_format, 1 if is_iq else channels, rate or None), frame_bytes)


def parse_own_chunk(path: Path, body: bytes, layout: Layout) -> tuple[Layout, OwnChunk | None]:
    """The layout comes back with the datatype that was recorded."""
    try:
        fields = json.loads(body)
        asked = SampleFormat.parse(fields["datatype"])
        frequency, time = fields["frequency"], fields["time"]
        own = OwnChunk(asked, frequency, None if time is None else parse_time(time))
        channels, odd = divmod(columns_of(layout.info), 1 + asked.is_complex)
        info = replace(layout.info, format=asked, channels=channels)
        if (
            not (odd or asked.big_endian)
            and info.row_bytes == layout.frame_bytes
            and pack_format(info, 0) == pack_format(layout.info, 0)
            and abs(frequency or 0) <= MAX_HERTZ
            and type(frequency) in (int, float, type(None))
        ):
            return Layout(info, layout.frame_bytes), own
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        pass
    log.warning("%s has an ipcp chunk that is damaged or out of date, so it is not used", path)
    return layout, None


def columns_of(info: StreamInfo) -> int:
    """WAV's channels, in which I and Q count as two."""
    return info.channels * (1 + info.format.is_complex)


def has_other_sign(sample_format: SampleFormat) -> bool:
    """In WAV, 8-bit integers are unsigned and wider ones signed."""
    scalar = sample_format.scalar
    return bool(scalar.kind == ("i" if scalar.itemsize == 1 else "u"))


def flip_sign(samples: Any, out: Any) -> None:
    """Move integers by half their range, from signed to unsigned or back. Nothing is lost."""
    words = f"u{samples.itemsize}"
    top_bit = 1 << 8 * samples.itemsize - 1
    np.bitwise_xor(as_bytes(samples).view(words), top_bit, out=as_bytes(out).view(words))
