"""Sharing out a recording's zero-filled rows among the blocks that replay it."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from ..samples import MAX_PAIRS


class ZeroFill(NamedTuple):
    """`unplaced` counts the zero-filled rows when they are only known to be among these."""

    start: int
    end: int
    unplaced: int | None = None


class ZeroFills:
    def __init__(self, fills: Iterable[ZeroFill] = ()) -> None:
        """They are in order, and do not overlap."""
        self._fills = deque(fills)
        self._row = 0

    def take(self, most: int) -> tuple[int, int, list[list[int]]]:
        """How many of the file's next rows one block can describe, how many of those are
        zero-filled, and where."""
        first, end, missing_rows = self._row, self._row + most, 0
        pairs: list[list[int]] = []
        while self._fills and (fill := self._fills[0]).start < end:
            is_unplaced = fill.unplaced is not None
            if len(pairs) == MAX_PAIRS or (is_unplaced and fill.start > first):
                end = fill.start
                break
            self._fills.popleft()
            rows, unplaced = min(fill.end, end) - fill.start, fill.unplaced
            if unplaced is None:
                pairs.append([fill.start - first, rows])
            else:
                end = first + rows
                missing_rows = min(unplaced, rows)
                unplaced -= missing_rows
            if fill.end > end:
                self._fills.appendleft(ZeroFill(end, fill.end, unplaced))
        if pairs:
            missing_rows = sum(rows for _, rows in pairs)
        self._row = end
        return end - first, missing_rows, pairs
