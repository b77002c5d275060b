"""Samples that lie in a file, in one stretch or several, streamed straight into the slots."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from ..options import SampleOptions
from ..outcome import BadUsage, Failure
from ..samples import StreamInfo, as_bytes
from ..source import Output, Source
from ..terminal import log
from .marks import marks_path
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

    def run(self, output: Output) -> None:
        for span in self._spans:
            if not self._send(span, output):
                return
        self.check_whole(output)

    def check_whole(self, output: Output) -> None:
        """A last look, once every row has been sent."""

    def close(self) -> None:
        os.close(self._fd)

    def _send(self, span: Span, output: Output) -> bool:
        if span.dropped_before and not output.is_finished:
            output.skip(span.dropped_before)
        sent = 0
        while sent < span.rows:
            block = output.claim()
            if block is None:
                return False
            count, missing_rows, pairs = self._zero_fills.take(min(len(block), span.rows - sent))
            self.read_rows(block[:count], span, sent)
            self.info.to_host_order(block[:count])
            output.publish(
                count,
                missing_rows=missing_rows,
                time_ns=self.time_of(span, sent),
                metadata=span.metadata | ({"missing": pairs} if pairs else {}),
            )
            sent += count
        return True

    def time_of(self, span: Span, row: int) -> int | None:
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
                raise shrank(self.path, position)
            out, position = out[count:], position + count


def shrank(path: Path, nbytes: int) -> Failure:
    return Failure(
        f"{path} shrank to {nbytes:,} bytes while it was read. Replay a file that nothing is "
        "writing."
    )


def whole_rows(path: Path, nbytes: int, info: StreamInfo) -> int:
    rows, rest = divmod(nbytes, info.row_bytes)
    if rest and marks_path(path).exists():  # `record` keeps that file there while it writes.
        log.warning(
            "%s ends %d bytes into a row, which is left out: its recorder was killed, or the "
            "format or number of channels is another",
            *(path, rest),
        )
    elif rest:
        raise Failure(
            f"{path} has {rest} bytes after its last whole row of {info.channels} x "
            f"{info.format.name}: it is truncated, or has another format or number of channels. "
            f"To use what is whole, cut a copy with `truncate -s -{rest}`."
        )
    return rows


def paired_as_asked(info: StreamInfo, options: SampleOptions) -> StreamInfo:
    """For files that do not record whether two columns are I and Q: --format may say."""
    asked = options.datatype
    if asked is not None and asked.name[1:] == info.format.name[1:]:
        channels, odd = divmod(info.channels * (1 + info.format.is_complex), 1 + asked.is_complex)
        if not odd:
            return replace(info, format=asked, channels=channels)
    return info


def agreeing_with(stated: SampleOptions, recording: Recording) -> Recording:
    """For files that say what they hold. Only the sample rate can be overridden."""
    with ExitStack() as undo:
        undo.callback(recording.close)
        info = recording.info
        if stated.datatype not in (None, info.format) or stated.channels not in (
            None,
            info.channels,
        ):
            raise BadUsage(
                f"{recording.path} says that it holds {info.channels} x {info.format.name}. Leave "
                "out --format and --channels."
            )
        undo.pop_all()
    recording.info = replace(info, sample_rate=stated.sample_rate or info.sample_rate)
    return recording
