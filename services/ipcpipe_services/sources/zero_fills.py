"""Sharing out a recording's zero-filled rows among the blocks that replay it."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import ipcpipe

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

    def mark(self, block: ipcpipe.WriteBlock) -> None:
        """Describe the file's next rows, shortening the block if it cannot describe them all."""
        first, end = self._row, self._row + block.rows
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
                block.missing_rows = min(unplaced, rows)
                unplaced -= block.missing_rows
            if fill.end > end:
                self._fills.appendleft(ZeroFill(end, fill.end, unplaced))
        if pairs:
            block.missing_rows = sum(rows for _, rows in pairs)
            block.metadata["missing"] = pairs
        block.rows, self._row = end - first, end
