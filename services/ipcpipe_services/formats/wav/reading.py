"""Reading a WAV file's samples, from one data chunk or many."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...options import Options, SampleOptions
from ...outcome import Failure
from ...samples import StreamInfo, as_bytes
from ...source import Output
from ...stopping import Stop
from ...terminal import log
from ..marks import marks_path
from ..names import Named, log_use, read_name
from ..recording import Recording, Span, agreeing_with, paired_as_asked
from . import kiwi
from .auxi import read_auxi
from .chunks import Chunks
from .layout import OWN_CHUNK, flip_sign, has_other_sign, parse_format, parse_own_chunk


@dataclass(frozen=True)
class _Plan:
    """What opening a file found, for the pass that sends its rows."""

    end: int
    length: str | None
    frame_bytes: int
    start_ns: int | None
    gps_rate: float | None  # The header's, by which GPS stamps are judged.


def open_wav(path: Path, length: str | None, options: Options, stop: Stop) -> Recording:
    stated, named = options.take(SampleOptions), read_name(path)
    if length is None and marks_path(path).exists():
        length = "file"  # `record` may have been killed after adding zeros, before counting them.
    with path.open("rb", buffering=0) as file:
        end = os.fstat(file.fileno()).st_size
        chunks = Chunks(path, file.fileno(), end, length)
        bodies = _survey(path, chunks, stop)
        layout, own = parse_format(path, bodies[b"fmt "]), None
        if OWN_CHUNK in bodies:
            layout, own = parse_own_chunk(path, bodies[OWN_CHUNK], layout)
        rate, frame_bytes = layout.info.sample_rate, layout.frame_bytes
        left_over = _check_rows(path, chunks, frame_bytes, stop)
        if own:
            frequency, start_ns = own.frequency, own.time_ns
        else:
            frequency, start_ns = read_auxi(path, bodies.get(b"auxi", b""), rate, named)
        gps_rate = rate if b"kiwi" in bodies else None
        if gps_rate and named.time_ns is not None:
            pieces = kiwi.trusted(_pieces(chunks, frame_bytes, stop), gps_rate)
            start_ns = kiwi.start_of(pieces, gps_rate, named.time_ns)
            if start_ns is None:
                log.warning("%s has no GPS stamps that fit the time in its name", path)
    if chunks.warning:
        log.warning("%s %s", path, chunks.warning)
    elif left_over:
        log.warning("%s was cut short %d bytes into a row, which is left out", path, left_over)
    used = Named(
        named.recorder,
        sample_rate=None if rate else named.sample_rate,
        frequency=named.frequency if frequency is None else None,
        time_ns=named.time_ns if start_ns is None else None,
    )
    log_use(path, used, options)
    frequency = used.frequency or frequency
    tuning = {} if frequency is None else {"frequency": frequency}
    info = replace(layout.info, sample_rate=rate or used.sample_rate, extras=tuning)
    plan = _Plan(end, length, frame_bytes, used.time_ns or start_ns, gps_rate)
    return agreeing_with(stated, _Wav(path, paired_as_asked(info, stated), plan))


class _Wav(Recording):
    def __init__(self, path: Path, info: StreamInfo, plan: _Plan) -> None:
        super().__init__(path, info, [])
        self._plan = plan

    def run(self, output: Output) -> None:
        """Small chunks share a block, which ends early only where rows were lost."""
        block, filled, time_ns = None, 0, None

        def publish() -> None:
            nonlocal filled
            if filled:
                output.publish(filled, time_ns=time_ns, metadata=dict(self.info.extras))
            filled = 0

        for span in self._find_spans():
            if span.dropped_before:
                publish()
                if not output.is_finished:
                    output.skip(span.dropped_before)
            sent = 0
            while sent < span.rows:
                if not filled:
                    block, time_ns = output.claim(), self.time_of(span, sent)
                if block is None:
                    return
                count = min(len(block) - filled, span.rows - sent)
                self.read_rows(block[filled : filled + count], span, sent)
                filled, sent = filled + count, sent + count
                if filled == len(block):
                    publish()
        publish()

    def _find_spans(self) -> Iterator[Span]:
        plan = self._plan
        chunks = Chunks(self.path, self._fd, plan.end, plan.length)
        pieces = kiwi.trusted(_pieces(chunks, plan.frame_bytes, Stop()), plan.gps_rate)
        return kiwi.spans_of(pieces, plan.gps_rate or self.info.sample_rate, plan.start_ns)

    def read_rows(self, out: Any, span: Span, first: int) -> None:
        position = span.start_byte + first * self._plan.frame_bytes
        if self._plan.frame_bytes == self.info.row_bytes:
            self.read_bytes(as_bytes(out), position)
            if has_other_sign(self.info.format):
                flip_sign(out, out)
            return
        wide = as_bytes(out).reshape(-1, 4)  # 24-bit samples become 32-bit ones of the same value.
        packed = np.empty((len(wide), 3), np.uint8)
        self.read_bytes(as_bytes(packed), position)
        wide[:, 1:] = packed
        out >>= 8


def _survey(path: Path, chunks: Chunks, stop: Stop) -> dict[bytes, bytes]:
    """The bodies of the chunks that describe the samples. Others that matter are empty."""
    bodies: dict[bytes, bytes] = {}
    for chunk in chunks:
        if stop.requested:
            raise InterruptedError
        if chunk.name in (b"data", b"kiwi"):
            bodies[chunk.name] = b""
        elif chunk.name in (b"auxi", OWN_CHUNK):
            bodies.setdefault(chunk.name, chunks.body(chunk))
        elif chunk.name == b"fmt ":
            body = chunks.body(chunk)
            if bodies.setdefault(chunk.name, body) != body:
                raise Failure(f"{path} is damaged: it has two different fmt chunks. Copy it again.")
    for name in ("data", "fmt "):
        if name.encode() not in bodies:
            raise Failure(
                f"{path} is truncated or damaged: it has no {name.strip()} chunk. Copy it again."
            )
    return bodies


def _check_rows(path: Path, chunks: Chunks, frame_bytes: int, stop: Stop) -> int:
    """How many bytes follow the last whole row. Only the last data chunk may have any."""
    left_over = 0
    for chunk in chunks:
        if stop.requested:
            raise InterruptedError
        if chunk.name == b"data":
            if left_over:
                raise Failure(
                    f"{path} is damaged: the data chunk before byte {chunk.start:,} ends "
                    f"{left_over} bytes into a row of {frame_bytes}. Copy it again."
                )
            left_over = chunk.size % frame_bytes
    return left_over


def _pieces(chunks: Chunks, frame_bytes: int, stop: Stop) -> Iterator[kiwi.Piece]:
    stamp_ns = None
    for chunk in chunks:
        if stop.requested:
            raise InterruptedError
        if chunk.name == b"kiwi":
            stamp_ns = kiwi.stamp_of(chunks.body(chunk))
        elif chunk.name == b"data":
            if chunk.size >= frame_bytes:
                yield kiwi.Piece(chunk.start, chunk.size // frame_bytes, stamp_ns)
            stamp_ns = None
