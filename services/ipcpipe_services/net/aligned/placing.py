"""Deciding what each packet is: in its turn, a repeat, too late, or out of step."""

import math
import time
from collections.abc import Callable

import numpy as np

from ..packets import Mask
from . import tally as kinds
from .assembly import Assembly, Lane
from .batch import Batch
from .grid import Numbers
from .outliers import Held
from .timeline import NEVER, OFF_THE_GRID, reach_of
from .window import BLANK, DOUBTED, EMPTY, HAVE, RESERVED

_MOST_LAG = 1024  # Steps. A packet that is later than this may be of a sender that has restarted.
_GAP_SECONDS = 0.25  # How long the other sockets may take to work up to a gap in this one.
_NAP_SECONDS = 0.001
_IN_STEP = -1


class Placer:
    """One intake's. Its methods need the assembly's lock, and may let go of it for a while."""

    def __init__(self, assembly: Assembly, lane: Lane, publish: Callable[[], None] | None) -> None:
        self._assembly, self._lane, self._publish = assembly, lane, publish
        self._grid, self._window, self._tally = assembly.grid, assembly.window, assembly.tally
        self._timeline, self._outliers = assembly.timeline, assembly.outliers
        self.newest = NEVER  # Of the steps that it has accepted, since this was last reset.

    def accept(self, batch: Batch, steps: Numbers, keys: Numbers) -> None:
        state = HAVE if batch.blank is None else np.where(batch.blank, BLANK, HAVE)
        self._window.states[keys - self._window.first_key] = state
        self.newest = max(self.newest, int(steps.max()))
        self._timeline.advance_to(self.newest)
        self._timeline.newest[batch.input], self._outliers.is_away[batch.input] = steps, False

    def place(self, batch: Batch) -> None:
        assembly, window, timeline = self._assembly, self._window, self._timeline
        fates, todo = np.full(len(batch), _IN_STEP), np.arange(len(batch))
        is_outlier, began = np.zeros(len(batch), bool), time.monotonic()
        is_in_step = np.zeros(len(batch), bool)
        self._lane.is_placing = True
        while len(todo):
            if assembly.is_abandoned:
                self._tally.add_each(np.full(len(todo), kinds.OVERRUN), batch.input[todo])
                break
            if assembly.is_frozen or assembly.move:
                self._wait()
                continue
            some = batch[todo]
            steps = timeline.steps_of(some.counter)
            timeline.advance_to(reach_of(steps, timeline.front, self._grid.window))
            keys = steps * self._grid.keys_per_step + some.place
            states = window.states_at(keys - window.first_key)
            is_early, is_done = steps > timeline.front, steps < window.first_step
            if not is_done.all():  # The publisher must wait for these, and for nothing beyond.
                self._lane.reached = int(steps[~is_done].min())
            if is_done.any():
                gone = todo[is_done]
                fates[gone], is_outlier[gone] = self._too_late(
                    some[is_done], steps[is_done], keys[is_done]
                )
            if (is_repeat := (states >= HAVE) & ~is_early).any():
                fates[todo[is_repeat]] = kinds.DUPLICATE
                is_outlier[todo[is_repeat]] = self._differ(some[is_repeat], keys[is_repeat])
                is_done |= is_repeat
            if is_early.any() and not self._may_be_a_gap_here_alone(some, steps, began):
                fates[todo[is_early]], is_outlier[todo[is_early]] = kinds.BAD, True
                conditions = np.where(
                    steps[is_early] - timeline.front < OFF_THE_GRID // 2,
                    kinds.IS_EARLY,
                    kinds.HAS_RESTARTED,
                )
                self._tally.note_oddities(some.input[is_early], conditions, timeline.front)
                is_done |= is_early
            if len(new := _firsts(keys, (states == EMPTY) & ~is_early)):
                self._copy_in(some[new], steps[new], keys[new])
                is_done[new] = is_in_step[todo[new]] = True
            todo = todo[~is_done]
            if not is_done.any():
                self._lane.is_stuck = bool(is_early.all())
                self._wait()
                self._lane.is_stuck = False
        self._lane.is_placing = False
        self._set_aside(batch, fates, is_outlier, is_in_step)

    def _copy_in(self, batch: Batch, steps: Numbers, keys: Numbers) -> None:
        window = self._window
        window.states[keys - window.first_key] = RESERVED
        places = window.places(keys - window.first_key)
        try:
            with self._assembly.unlocked():
                places.fill(batch.payloads, batch.rows)
        finally:
            self.accept(batch, steps, keys)

    def _too_late(self, batch: Batch, steps: Numbers, keys: Numbers) -> tuple[Numbers, Mask]:
        """What each is counted as, and whether it could be the start of a new stream."""
        timeline, window = self._timeline, self._grid.window
        is_repeat = self._assembly.were_sent(keys)
        oldest = max(timeline.floor - window, timeline.front - max(_MOST_LAG, 4 * window))
        has_gone_back = steps <= timeline.newest[batch.input]
        conditions = np.where(has_gone_back, kinds.HAS_RESTARTED, kinds.IS_LATE)
        self._tally.note_oddities(batch.input, conditions, timeline.front)
        return np.where(is_repeat, kinds.DUPLICATE, kinds.LATE), (
            is_repeat | (steps < oldest)
        ) & ~self._outliers.are_echoes(batch.input, steps)

    def _differ(self, batch: Batch, keys: Numbers) -> Mask:
        """Neither of two that disagree is believed."""
        window, at = self._window, keys - self._window.first_key
        theirs = batch.payloads[batch.rows]
        ours = theirs.copy()
        window.places(at).fetch(ours, np.arange(len(at)))
        differ: Mask = (ours != theirs).any(axis=1) & (window.states[at] != BLANK)
        if batch.blank is not None:
            differ &= ~batch.blank
        window.states[at[differ]] = DOUBTED
        return differ

    def _may_be_a_gap_here_alone(self, batch: Batch, steps: Numbers, began: float) -> bool:
        """A full socket loses packets that the others have yet to work through."""
        last, front = int(steps[-1]), self._timeline.front
        is_a_run = (
            len(steps) > 1 and front < steps[-2] and abs(last - steps[-2]) <= self._grid.window
        )
        if (
            not is_a_run
            or last - front > OFF_THE_GRID // 4
            or self._outliers.is_away[batch.input[-1]]
        ):
            return False
        is_in_time = time.monotonic() - began < _GAP_SECONDS
        return is_in_time and not self._assembly.have_caught_up(began, but=self._lane)

    def _set_aside(self, batch: Batch, fates: Numbers, is_outlier: Mask, is_in_step: Mask) -> None:
        if is_outlier.any():
            is_telling, order = is_outlier | is_in_step, np.arange(len(batch))
            self._outliers.is_away[batch.input[is_telling]] = is_outlier[is_telling]
            last_in_step = np.full(len(self._grid.inputs), -1)
            last_in_step[batch.input[is_in_step]] = order[is_in_step]
            is_outlier &= last_in_step[batch.input] - order < 4 * self._grid.keys_per_step
        if is_outlier.any():
            self._outliers.hold(batch[is_outlier], fates[is_outlier], time.monotonic())
        is_counted = (fates != _IN_STEP) & ~is_outlier
        self._tally.add_each(fates[is_counted], batch.input[is_counted])
        self._note_repeats(batch[is_counted & (fates == kinds.DUPLICATE)])

    def _note_repeats(self, batch: Batch) -> None:
        if len(batch):
            self._outliers.note_repeats(batch.input, self._timeline.steps_of(batch.counter))

    def judge(self, *, is_last: bool) -> None:
        assembly, outliers = self._assembly, self._outliers
        while outliers.count and not (assembly.move or assembly.is_abandoned):
            is_due = is_last or time.monotonic() >= outliers.since + assembly.patience
            is_due |= outliers.is_full and assembly.patience == math.inf  # A file has no clock.
            is_unanimous = outliers.are_unanimous(self._window.first_step)
            if not (is_due or outliers.is_full or (is_unanimous and outliers.are_many)):
                return
            self._discard(refuted := outliers.take_the_refuted())
            for each in refuted:
                self._note_repeats(each.batch[each.kinds == kinds.DUPLICATE])
            if (
                not (is_unanimous or (is_due and self._have_the_others_stopped()))
                or (move := outliers.move()) is None
            ):
                if is_last or (is_due and outliers.are_outvoted()):
                    self._discard(outliers.take_all(ends_the_vote=True))
                elif outliers.is_full:
                    self._discard(outliers.take_all(ends_the_vote=False))
                return
            held, assembly.move = outliers.take_all(ends_the_vote=True), move
            while assembly.move and not assembly.is_abandoned:
                self._wait()
            self.newest = NEVER
            for each in held:
                self.place(each.batch)

    def _have_the_others_stopped(self) -> bool:
        """Not if they only pause between bursts, as the outliers do, or wait in their sockets."""
        assembly, outliers = self._assembly, self._outliers
        has_gone_on = (
            assembly.patience == math.inf or outliers.latest - outliers.since >= assembly.patience
        )
        return has_gone_on and assembly.have_caught_up(outliers.latest, but=self._lane)

    def _discard(self, held: list[Held]) -> None:
        for each in held:
            self._tally.add_each(each.kinds, each.batch.input)

    def _wait(self) -> None:
        if self._publish is None:
            self._assembly.for_publisher.notify()
            self._assembly.for_intakes.wait(_NAP_SECONDS)
        else:
            with self._assembly.unlocked():
                self._publish()


def _firsts(keys: Numbers, chosen: Mask) -> Numbers:
    """The indexes of the chosen, without any whose key has come before."""
    indexes = np.flatnonzero(chosen)
    return indexes[np.sort(np.unique(keys[indexes], return_index=True)[1])]
