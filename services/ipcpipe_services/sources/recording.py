"""Samples that lie in a file, in one stretch or several, streamed straight into the slots."""

import os
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

from ..outcome import Failure
from ..samples import StreamInfo, as_bytes
from .base import Intake, Source


@dataclass(frozen=True)
class Span:
    """Rows that follow each other both in the file and in time."""

    start_byte: int
    rows: int
    dropped_before: int = 0
    time_ns: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


class Recording(Source):
    default_readers = 1

    def __init__(self, path: Path, info: StreamInfo, spans: list[Span]) -> None:
        self.path = path
        self.info = info
        self._spans = spans
        self._fd = os.open(path, os.O_RDONLY)

    def run(self, intake: Intake) -> None:
        for span in self._spans:
            if not self._send(span, intake):
                return
        self.check_whole(intake)

    def check_whole(self, intake: Intake) -> None:
        """A last look, once every row has been sent."""

    def close(self) -> None:
        os.close(self._fd)

    def _send(self, span: Span, intake: Intake) -> bool:
        if span.dropped_before and not intake.is_finished:
            intake.writer.skip(span.dropped_before)
        sent = 0
        while sent < span.rows:
            block = intake.claim()
            if block is None:
                return False
            with block:
                block.rows = min(block.rows, span.rows - sent)
                rows = block.array[: block.rows]
                self._read(as_bytes(rows), span.start_byte + sent * self.info.row_bytes)
                self.info.to_host_order(rows)
                block.time_ns = self._time_of(span, sent)
                block.metadata = span.metadata
            sent += block.rows
        return True

    def _time_of(self, span: Span, row: int) -> int | None:
        if span.time_ns is None or not self.info.sample_rate:
            return span.time_ns
        return span.time_ns + round(row * 10**9 / Fraction(self.info.sample_rate))

    def _read(self, out: Any, position: int) -> None:
        while len(out):
            count = os.preadv(self._fd, [out], position)
            if not count:
                raise Failure(
                    f"{self.path} shrank to {position:,} bytes while it was read. Replay a file "
                    "that nothing is writing."
                )
            out, position = out[count:], position + count


def whole_rows(path: Path, nbytes: int, info: StreamInfo) -> int:
    rows, rest = divmod(nbytes, info.row_bytes)
    if rest:
        raise Failure(
            f"{path} has {rest} bytes after its last whole row of {info.channels} x "
            f"{info.format.name}: it is truncated, or has another format or number of channels. "
            f"To use what is whole, cut a copy with `truncate -s -{rest}`."
        )
    return rows
