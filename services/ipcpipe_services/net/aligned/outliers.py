"""Packets whose counters break with the stream, held until it is clear what they mean.

If the other inputs go on, they were strays, or their input is out of step. If most inputs have
moved with them, there has been an outage or a restart, and the stream follows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..packets import Mask
from .batch import Batch
from .grid import Grid, Numbers
from .timeline import NEVER, Timeline, reach_of, steps_between

_ENOUGH = 32  # Packets, if every input has moved. Otherwise they wait for a window, or for a time.
_MOST_BYTES = 256 << 20
# In steps.
_REFUTED_BY = 4
_SHORT_GAP = 1024  # Two steps are enough to believe in one of these.
_RUN = 8  # Any other move needs this many.
_LONGEST_GAP = 1 << 28  # A longer one is a restart.


class Move(NamedTuple):
    counter: int  # Where the stream goes on.
    is_a_restart: bool


@dataclass
class Held:
    batch: Batch
    kinds: Numbers  # What each is counted as if it is discarded.
    newest: Numbers  # Its input's, when it came.

    def __getitem__(self, chosen: Mask) -> "Held":
        return Held(self.batch[chosen], self.kinds[chosen], self.newest[chosen])


class Outliers:
    def __init__(self, grid: Grid, timeline: Timeline) -> None:
        self.is_away = np.zeros(len(grid.inputs), bool)  # Whether its latest packet was one.
        self.count = 0
        self.since = self.latest = 0.0
        self._grid, self._timeline = grid, timeline
        self._held: list[Held] = []
        self._is_voting = False
        # For each input: the step of its latest repeat, and how many have come in a run up to it.
        self._repeated, self._repeats = (
            np.full(len(grid.inputs), NEVER),
            np.zeros(len(grid.inputs), int),
        )
        self._newest_before = timeline.newest.copy()
        most = min(grid.window * grid.keys_per_step, _MOST_BYTES // grid.piece_bytes)
        self._most = max(most, _ENOUGH, 2 * _RUN * grid.keys_per_step)

    @property
    def is_full(self) -> bool:
        return self.count >= self._most

    @property
    def are_many(self) -> bool:
        return self.count >= _ENOUGH

    def are_unanimous(self, oldest_open_step: int) -> bool:
        is_live = self._timeline.newest >= oldest_open_step - self._grid.window
        return bool(is_live.any() and self.is_away[is_live].all())

    def hold(self, batch: Batch, kinds: Numbers, now: float) -> None:
        newest = self._timeline.newest
        if not self._is_voting:
            self._is_voting, self.since, self._newest_before = True, now, newest.copy()
        self._held.append(Held(batch.copy(), kinds, newest[batch.input]))
        self.count, self.latest = self.count + len(batch), now

    def take_the_refuted(self) -> list[Held]:
        """Their own inputs have gone on without them."""
        refuted, kept, newest = [], [], self._timeline.newest
        for each in self._held:
            is_refuted = newest[each.batch.input] - each.newest >= _REFUTED_BY
            if is_refuted.any():
                refuted.append(each[is_refuted])
                each = each[~is_refuted]
            kept += [each] * bool(len(each.batch))
        self._held, self.count = kept, sum(len(each.batch) for each in kept)
        self._is_voting &= bool(kept)
        return refuted

    def note_repeats(self, inputs: Numbers, steps: Numbers) -> None:
        """Of those that the stream has gone on beside."""
        oldest, counts = (
            np.full(len(self.is_away), -NEVER),
            np.bincount(inputs, minlength=len(self.is_away)),
        )
        np.minimum.at(oldest, inputs, steps)
        goes_on = np.abs(oldest[inputs] - self._repeated[inputs]) <= self._grid.window
        self._repeats[inputs] = self._repeats[inputs] * goes_on + counts[inputs]
        self._repeated[inputs] = steps

    def are_echoes(self, inputs: Numbers, steps: Numbers) -> Mask:
        """A feed that comes twice ends with a run of repeats, which is no restart."""
        goes_on: Mask = steps >= self._repeated[inputs] - _REFUTED_BY
        return goes_on & (self._repeats[inputs] >= _RUN)

    def take_all(self, *, ends_the_vote: bool) -> list[Held]:
        """A fast stream fills the room for them long before a silent input is known to be so."""
        self._is_voting &= not ends_the_vote
        held, self._held, self.count = self._held, [], 0
        return held

    def are_outvoted(self) -> bool:
        return int(self.is_away.sum()) <= self._inputs_that_go_on()

    def move(self) -> Move | None:
        """Where most inputs have gone, if enough packets agree. The earliest such place first."""
        if not self._held or self.are_outvoted():
            return None
        counters = np.concatenate([each.batch.counter for each in self._held])
        inputs = np.concatenate([each.batch.input for each in self._held])
        counters, inputs = counters[self.is_away[inputs]], inputs[self.is_away[inputs]]
        for some in filter(len, (counters[: 2 * _RUN], counters[-2 * _ENOUGH :])):
            distances = steps_between(self._grid, int(some[0]), some)
            middle = int(some[np.argsort(distances)[(len(some) - 1) // 2]])
            steps, window = steps_between(self._grid, middle, counters), self._grid.window
            first, last = -reach_of(-steps, 0, window), reach_of(steps, 0, window)
            agree = (first <= steps) & (steps <= last)
            start = counters[steps == first][:1]
            gap = int(self._timeline.steps_of(start)[0]) - self._timeline.front
            needed = 2 if 0 < gap <= _SHORT_GAP else _RUN
            is_borne_out = len(np.unique(steps[agree])) >= needed
            if is_borne_out and len(np.unique(inputs[agree])) > self._inputs_that_go_on():
                return Move(int(start[0]), not 0 < gap <= _LONGEST_GAP)
        return None

    def _inputs_that_go_on(self) -> int:
        newest = self._timeline.newest
        return int(((newest != self._newest_before) & (newest != NEVER) & ~self.is_away).sum())
