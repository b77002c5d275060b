"""From counters to steps, and how far the stream has got."""

import numpy as np
from numpy.typing import NDArray

from .grid import Grid, Numbers

_FARTHEST = 1 << 36  # So that no key overflows.
OFF_THE_GRID = 2 * _FARTHEST  # The distance to a counter that lies between two steps.
NEVER = -(2**62)


def steps_between(grid: Grid, first: int, counters: NDArray[np.uint64]) -> Numbers:
    ticks = (counters - np.uint64(first)).view(np.int64)
    if spare_bits := 64 - grid.bits:
        ticks = ticks << spare_bits >> spare_bits
    steps = ticks if grid.ticks == 1 else ticks // grid.ticks
    distances: Numbers = np.maximum(np.minimum(steps, _FARTHEST), -_FARTHEST)
    if grid.ticks != 1:
        distances[steps * grid.ticks != ticks] = OFF_THE_GRID
    return distances


def reach_of(steps: Numbers, start: int, window: int) -> int:
    """The furthest of these that no gap of over a window parts from `start`."""
    ahead = np.unique(steps[steps > start])
    gaps = np.flatnonzero(np.diff(ahead, prepend=start) > window)
    reached = ahead[: gaps[0]] if len(gaps) else ahead
    return int(reached[-1]) if len(reached) else start


class Timeline:
    """Steps count from 0, and run on through a restart."""

    def __init__(self, grid: Grid, first_counter: int) -> None:
        self.front = -1  # The newest step that is believed.
        self.floor = 0  # The first step since the senders last started.
        self.newest = np.full(len(grid.inputs), NEVER)  # About the latest of each input's.
        self._grid, self._counter, self._step = grid, first_counter, 0

    def steps_of(self, counters: NDArray[np.uint64]) -> Numbers:
        return steps_between(self._grid, self._counter, counters) + self._step

    def counter_at(self, step: int) -> int:
        return (self._counter + (step - self._step) * self._grid.ticks) % (1 << self._grid.bits)

    def advance_to(self, step: int) -> None:
        if step > self.front:  # A short counter is measured from nearby, since it wraps.
            self._counter, self._step, self.front = self.counter_at(step), step, step

    def go_on_at(self, step: int, counter: int, *, is_a_restart: bool) -> None:
        self._counter, self._step, self.front = counter, step, step - 1
        if is_a_restart:
            self.floor, self.newest[:] = step, NEVER
