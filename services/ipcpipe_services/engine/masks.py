"""The loss mask of a stage's output, where each input's results come from that input alone."""

import math
from collections.abc import Callable

import numpy as np

from ..source import LossMask

_MOST_ENTRIES = 1 << 20  # The ring's own limit.


class Masks:
    def __init__(self, of_the_input: tuple[int, int], block_rows: int) -> None:
        """The output keeps the input's packet times if they are whole rows of it."""
        times, inputs = of_the_input
        if block_rows % times:
            fits = block_rows * inputs <= _MOST_ENTRIES
            times = block_rows if fits else math.gcd(times, block_rows)
        self.shape, self._step = (times, inputs), block_rows // times
        # For each packet time with a loss: its first position, its end, and its line of the mask.
        self._starts = self._stops = np.empty(0, np.int64)
        self._lines = np.empty((0, inputs), np.bool_)

    def add(self, mask: LossMask, span_of: Callable[[int], range]) -> None:
        """`span_of` gives the output's rows that come from a line of the mask."""
        lacking = np.flatnonzero(mask.any(axis=1))
        spans = [span_of(line) for line in lacking.tolist()]
        self._starts = np.append(self._starts, np.array([s.start for s in spans], np.int64))
        self._stops = np.append(self._stops, np.array([s.stop for s in spans], np.int64))
        self._lines = np.concatenate([self._lines, mask[lacking]])

    def take(self, rows: range) -> LossMask | None:
        """For these rows of the output. Those before their end are then forgotten."""
        if not len(self._lines):
            return None
        starts, stops, lines = self._starts, self._stops, self._lines
        is_later = stops > rows.stop
        self._starts, self._stops, self._lines = starts[is_later], stops[is_later], lines[is_later]
        is_here = (starts < rows.stop) & (stops > rows.start)
        times = -(-len(rows) // self._step)
        firsts = np.maximum(starts[is_here] - rows.start, 0) // self._step
        ends = np.minimum(-((rows.start - stops[is_here]) // self._step), times)
        mask = np.zeros((times, self.shape[1]), np.bool_)
        for first, end, line in zip(firsts.tolist(), ends.tolist(), lines[is_here], strict=True):
            mask[first:end] |= line
        return mask if len(firsts) else None
