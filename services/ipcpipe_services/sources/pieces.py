"""Rows as they come from a connection, and cutting them into blocks."""

import time
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from ..samples import AFTER_PAUSE, RESTARTED, StreamInfo, as_bytes
from ..source import Output, Rows


class Clock(NamedTuple):
    """The time of one row, from which the later ones are reckoned."""

    row: int
    time_ns: int
    rate: float | None

    def time_of(self, row: int) -> int | None:
        if row == self.row or not self.rate:
            return self.time_ns if row == self.row else None
        time_ns = self.time_ns + round((row - self.row) * 10**9 / Fraction(self.rate))
        return time_ns if time_ns < 2**63 else None


class Labels(NamedTuple):
    """What the sender has said so far. Every piece has it all, so any piece may be dropped."""

    breaks: int = 0  # How often an unknown stretch of time has gone by.
    frequency: float | None = None
    clock: Clock | None = None


@dataclass
class Piece:
    data: memoryview  # Whole rows.
    row: int  # The first one's index. Lost rows count, so a jump is a drop.
    labels: Labels
    arrived_ns: int = 0
    after_pause: bool = False


class BlockFiller:
    """A block ends when it is full, has waited too long, or the next row does not follow on."""

    def __init__(self, output: Output, info: StreamInfo, flush_after: float) -> None:
        self._output, self._info, self._flush_after = output, info, flush_after
        self._row_bytes = info.row_bytes
        self._next_row = 0
        self._labels = Labels()
        self._block: Rows | None = None
        self._free = memoryview(b"")  # The part of the block that is not filled yet.
        self._first_row = 0
        self._flush_at = 0.0
        self._is_restarted = False
        self._resumed_ns: int | None = None

    @property
    def seconds_left(self) -> float:
        """Until `flush` is due."""
        return float("inf") if self._block is None else self._flush_at - time.monotonic()

    def add(self, piece: Piece) -> None:
        if piece.row != self._next_row or piece.labels != self._labels or piece.after_pause:
            self._start_again(piece)
        data = piece.data
        while data and (self._block is not None or self._claim()):
            count = min(len(data), len(self._free))
            self._free[:count] = data[:count]
            self._free, data = self._free[count:], data[count:]
            self._next_row += count // self._row_bytes
            if not self._free:
                self.flush()

    def flush(self) -> None:
        block, self._block, self._free = self._block, None, memoryview(b"")
        if block is None:
            return
        rows, clock = self._next_row - self._first_row, self._labels.clock
        metadata: dict[str, Any] = {RESTARTED: True} if self._is_restarted else {}
        if self._labels.frequency is not None:
            metadata["frequency"] = self._labels.frequency
        time_ns = None if clock is None else clock.time_of(self._first_row)
        if clock is None and self._resumed_ns is not None:
            time_ns, metadata[AFTER_PAUSE] = self._resumed_ns, True
        self._is_restarted, self._resumed_ns = False, None
        self._info.to_host_order(block[:rows])
        self._output.publish(rows, time_ns=time_ns, metadata=metadata)

    def _start_again(self, piece: Piece) -> None:
        self.flush()
        if piece.row > self._next_row and not self._output.is_finished:
            self._output.skip(piece.row - self._next_row)
        self._is_restarted = piece.labels.breaks != self._labels.breaks
        self._resumed_ns = piece.arrived_ns if piece.after_pause else None
        self._next_row, self._labels = piece.row, piece.labels

    def _claim(self) -> bool:
        self._block = self._output.claim()
        if self._block is not None:
            self._free = memoryview(as_bytes(self._block))
            self._first_row = self._next_row
            self._flush_at = time.monotonic() + self._flush_after
        return self._block is not None
