"""Samples that lie in a file, in one stretch or several, streamed straight into the slots."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from ..outcome import Failure
from ..paced_writer import PacedWriter
from ..samples import StreamInfo, as_bytes
from .base import Source, SourceOptions
from .zero_fills import ZeroFill, ZeroFills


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

    def __init__(
        self, path: Path, info: StreamInfo, spans: list[Span], zero_fills: Iterable[ZeroFill] = ()
    ) -> None:
        self.path = path
        self.info = info
        self._spans = spans
        self._zero_fills = ZeroFills(zero_fills)
        self._fd = os.open(path, os.O_RDONLY)

    def run(self, paced: PacedWriter) -> None:
        for span in self._spans:
            if not self._send(span, paced):
                return
        self.check_whole(paced)

    def check_whole(self, paced: PacedWriter) -> None:
        """A last look, once every row has been sent."""

    def close(self) -> None:
        os.close(self._fd)

    def _send(self, span: Span, paced: PacedWriter) -> bool:
        if span.dropped_before and not paced.is_finished:
            paced.writer.skip(span.dropped_before)
        sent = 0
        while sent < span.rows:
            block = paced.claim()
            if block is None:
                return False
            with block:
                block.rows = min(block.rows, span.rows - sent)
                block.metadata = dict(span.metadata)
                self._zero_fills.mark(block)
                rows = block.array[: block.rows]
                self.read_rows(rows, span, sent)
                self.info.to_host_order(rows)
                block.time_ns = self._time_of(span, sent)
            sent += block.rows
        return True

    def _time_of(self, span: Span, row: int) -> int | None:
        time_ns = span.time_ns
        if time_ns is not None and self.info.sample_rate:
            time_ns += round(row * 10**9 / Fraction(self.info.sample_rate))
        if time_ns is not None and abs(time_ns) >= 2**63:
            raise Failure(
                f"the times in {self.path} are not between 1678 and 2262. Correct its start time "
                "or its sample rate."
            )
        return time_ns

    def read_rows(self, out: Any, span: Span, first: int) -> None:
        """Fill `out` from row `first` of the span, in the file's byte order."""
        self.read_bytes(as_bytes(out), span.start_byte + first * self.info.row_bytes)

    def read_bytes(self, out: Any, position: int) -> None:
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


def paired_as_asked(info: StreamInfo, options: SourceOptions) -> StreamInfo:
    """For files that do not record whether two columns are I and Q: --format may say."""
    asked = options.format
    if asked is not None and asked.name[1:] == info.format.name[1:]:
        channels, odd = divmod(info.channels * (1 + info.format.is_complex), 1 + asked.is_complex)
        if not odd:
            return replace(info, format=asked, channels=channels)
    return info
