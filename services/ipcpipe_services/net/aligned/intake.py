"""One socket's or file's packets, on their way into the window."""

import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from ...terminal import log
from ..framings.aligning import Decoded, Pieces
from ..packets import Bytes, Mask, Packets, Scatter, every
from . import tally as kinds
from .assembly import Assembly
from .batch import Batch, Misfits, sort_out
from .forecast import Forecast
from .grid import Numbers
from .outliers import Held
from .timeline import OFF_THE_GRID, reach_of
from .window import BLANK, DOUBTED, EMPTY, HAVE, RESERVED, Places

_FEWEST_LANDED = 16
_MOST_LAG = 1024  # Steps. A packet that is later than this may be of a sender that has restarted.
_GAP_SECONDS = 0.25  # How long the other sockets may take to work up to a gap in this one.
_NAP_SECONDS = 0.001
_MOST_WARNINGS = 8
_IN_STEP = -1


class Intake:
    """Its methods take the assembly's lock."""

    def __init__(self, assembly: Assembly, number: int, publish: Callable[[], None] | None = None):
        """`publish` is for an intake that shares its thread with the publisher."""
        self._assembly, self._number, self._publish = assembly, number, publish
        self._grid, self._window, self._tally = assembly.grid, assembly.window, assembly.tally
        self._timeline, self._outliers = assembly.timeline, assembly.outliers
        self.lane = assembly.lanes[number]
        self._forecast = Forecast(self._grid.keys_per_step)
        self._header_bytes = 0
        self._reserved: Numbers | None = None  # Keys.
        self._guessed: Numbers = np.zeros(0, np.int64)  # For each row. -1 if it lands in no block.
        self._landed: Places | None = None
        self._warnings: set[object] = set()

    def landing(self) -> Scatter | None:
        """Reserves places for the next packets. `take` must follow, even with none."""
        assembly, window, grid = self._assembly, self._window, self._grid
        with assembly.lock:
            keys = self._forecast.next_keys()
            if keys is None or assembly.is_frozen or assembly.move:
                return None
            at = keys - window.first_key
            self._guessed = self._reserved = keys
            if every(at.view(np.uint64) < window.open_keys) and not window.states[at].any():
                addresses = window.addresses(at)
            elif (is_free := self._free_among(at)) is None:
                self._reserved = None
                return None
            else:
                keys, at = keys[: len(is_free)], at[: len(is_free)]
                self._guessed, self._reserved = np.where(is_free, keys, -1), keys[is_free]
                addresses = np.where(is_free, window.addresses(at), 0)
            window.states[self._reserved - window.first_key] = RESERVED
            self._landed = window.places(at)
            sizes: Numbers | np.int64 = np.int64(grid.piece_bytes)
            if grid.tail_bytes:
                sizes = np.where(keys % grid.pieces == grid.pieces - 1, grid.tail_bytes, sizes)
            return Scatter(self._header_bytes, addresses, sizes, partial(self._bring_back, None))

    def take(self, datagrams: Packets | None, *, has_backlog: bool = False) -> None:
        assembly = self._assembly
        with assembly.lock:
            try:
                rest = [] if datagrams is None else self._decode(datagrams, has_backlog)
            finally:
                if self._reserved is not None:
                    self._window.states[self._reserved - self._window.first_key] = EMPTY
                    self._reserved = self._landed = None
                    assembly.for_intakes.notify_all()
            for batch in rest:
                self._place(batch)
            if self._outliers.count:
                self._judge(is_last=False)
            assembly.wake_the_publisher_if_needed()

    def finish(self) -> None:
        """Nothing more will speak for the outliers, or against them."""
        with self._assembly.lock:
            self._judge(is_last=True)

    # Packets that have come as forecast.

    def _free_among(self, at: Numbers) -> Mask | None:
        """Up to the first whose block is yet to be opened. None if that is too few."""
        window = self._window
        is_soon = (at >= window.open_keys) & (at < len(window.states))
        is_free: Mask = window.states_at(at[: is_soon.argmax()] if is_soon.any() else at) == EMPTY
        return is_free if np.count_nonzero(is_free) >= _FEWEST_LANDED else None

    def _bring_back(self, rows: Numbers | None, data: Bytes) -> None:
        assert self._landed is not None
        rows = np.arange(len(data)) if rows is None else rows
        rows = rows[self._guessed[rows] >= 0]
        self._landed[rows].fetch(data[:, self._header_bytes :], rows)

    def _decode(self, datagrams: Packets, has_backlog: bool) -> list[Batch]:
        """Returns those that are not yet in their places."""
        assembly, self._assembly.heard_at = self._assembly, time.monotonic()
        decoded, rest, reached = assembly.framing.decode(datagrams), [], -math.inf
        for pieces in decoded.pieces:
            if not len(batch := self._sort_out(pieces)):
                continue
            steps = self._timeline.steps_of(batch.counter)
            keys = steps * self._grid.keys_per_step + batch.place
            newest = int(steps.max())
            if newest >= self._window.first_step:
                reached = max(reached, min(newest, int(steps[-1])))
            if pieces.packets is datagrams:
                self._forecast.note(keys)
                if datagrams.landing is not None:
                    batch = self._keep_the_landed(pieces, batch, steps, keys)
                self._header_bytes = pieces.start
            rest += [batch] * bool(len(batch))
        if reached > -math.inf or has_backlog:  # A flood of useless packets must stall nobody.
            self.lane.reached = math.inf if reached == -math.inf else reached
        self._note_the_rest(decoded)
        return rest

    def _sort_out(self, pieces: Pieces) -> Batch:
        batch, misfits = sort_out(pieces, self._grid)
        self._tally.add(kinds.PACKETS, batch.input)
        if misfits is not None:
            self._count_misfits(misfits)
        if self._assembly.framing.has_stops and (senders := pieces.packets.senders) is not None:
            self._assembly.endings.note_data(self._number, batch.input, senders[batch.rows])
        return batch

    def _keep_the_landed(
        self, pieces: Pieces, batch: Batch, steps: Numbers, keys: Numbers
    ) -> Batch:
        """Returns the others, with their payloads brought back."""
        assert self._reserved is not None
        is_hit = (self._guessed[batch.rows] == keys) & (pieces.start == self._header_bytes)
        if (
            every(is_hit)
            and len(self._reserved) == len(self._guessed)
            and pieces.rows is None
            and batch.rows[-1] == len(batch) - 1
        ):
            self._reserved = self._reserved[len(batch) :]
            self._accept(batch, steps, keys)
            return batch[:0]
        is_hit &= keys >= 0
        self._reserved = np.setdiff1d(self._reserved, keys[is_hit], assume_unique=True)
        if is_hit.any():
            self._accept(batch[is_hit], steps[is_hit], keys[is_hit])
        with self._assembly.unlocked():
            self._bring_back(batch.rows[~is_hit], pieces.packets.data)
        return batch[~is_hit]

    def _accept(self, batch: Batch, steps: Numbers, keys: Numbers) -> None:
        state = HAVE if batch.blank is None else np.where(batch.blank, BLANK, HAVE)
        self._window.states[keys - self._window.first_key] = state
        self._timeline.advance_to(int(steps.max()))
        self._timeline.newest[batch.input], self._outliers.is_away[batch.input] = steps, False

    # The others.

    def _place(self, batch: Batch) -> None:
        assembly, window, timeline = self._assembly, self._window, self._timeline
        fates, todo = np.full(len(batch), _IN_STEP), np.arange(len(batch))
        is_outlier, began = np.zeros(len(batch), bool), time.monotonic()
        is_in_step = np.zeros(len(batch), bool)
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
                self.lane.is_stuck = bool(is_early.all())
                self._wait()
                self.lane.is_stuck = False
        self._set_aside(batch, fates, is_outlier, is_in_step)

    def _copy_in(self, batch: Batch, steps: Numbers, keys: Numbers) -> None:
        window = self._window
        window.states[keys - window.first_key] = RESERVED
        places = window.places(keys - window.first_key)
        try:
            with self._assembly.unlocked():
                places.fill(batch.payloads, batch.rows)
        finally:
            self._accept(batch, steps, keys)
            self._assembly.for_intakes.notify_all()

    def _too_late(self, batch: Batch, steps: Numbers, keys: Numbers) -> tuple[Numbers, Mask]:
        """What each is counted as, and whether it could be the start of a new stream."""
        timeline, window = self._timeline, self._grid.window
        is_repeat = self._assembly.were_sent(keys)
        oldest = max(timeline.floor - window, timeline.front - max(_MOST_LAG, 4 * window))
        has_gone_back = steps <= timeline.newest[batch.input]
        conditions = np.where(has_gone_back, kinds.HAS_RESTARTED, kinds.IS_LATE)
        self._tally.note_oddities(batch.input, conditions, timeline.front)
        return np.where(is_repeat, kinds.DUPLICATE, kinds.LATE), is_repeat | (steps < oldest)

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
        return is_in_time and not self._assembly.have_caught_up(began, but=self.lane)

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

    def _judge(self, *, is_last: bool) -> None:
        assembly, outliers = self._assembly, self._outliers
        while outliers.count and not (assembly.move or assembly.is_abandoned):
            due = outliers.since + assembly.patience
            is_due = is_last or outliers.is_full or time.monotonic() >= due
            if not (is_due or outliers.is_unanimous):
                return
            self._discard(outliers.take_the_refuted())
            # Inputs that seem to have stopped may only be waiting in their sockets.
            is_clear = (
                is_last
                or outliers.is_unanimous
                or assembly.have_caught_up(outliers.since, but=self.lane)
            )
            if not is_clear or (move := outliers.move()) is None:
                if is_last or outliers.is_full or (is_due and outliers.are_outvoted()):
                    self._discard(outliers.take_all())
                return
            held, assembly.move = outliers.take_all(), move
            while assembly.move and not assembly.is_abandoned:
                self._wait()
            for each in held:
                self._place(each.batch)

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

    # What holds no samples for us.

    def _note_the_rest(self, decoded: Decoded) -> None:
        assembly, counts = self._assembly, self._tally.of_no_input
        counts.control_packets += decoded.control
        counts.other_packets += decoded.other
        counts.packets += decoded.bad
        counts.bad_packets += decoded.bad
        for sender in decoded.stopped:
            assembly.endings.note_stop(sender)
        for counter, news in decoded.news:
            step = self._timeline.front + 1
            if counter is not None:  # One that is far from the stream's is stale or wrong.
                ticks = (counter - self._timeline.counter_at(step) + 2**63) % 2**64 - 2**63
                if abs(ticks) <= _MOST_LAG * self._grid.ticks:
                    step += -(-ticks // self._grid.ticks)
            step = max(step, self._window.first_step, *assembly.news)
            assembly.news[step] = assembly.news.get(step, {}) | news

    def _count_misfits(self, misfits: Misfits) -> None:
        self._tally.add(kinds.PACKETS, misfits.bad)
        self._tally.add(kinds.BAD, misfits.bad)
        self._tally.of_no_input.other_packets += len(misfits.others)
        framing = self._assembly.framing
        if len(misfits.bad) and self._is_news("size"):
            log.warning("packets of another size than the first ones are discarded, as bad")
        if framing.inputs is None and len(self._warnings) < _MOST_WARNINGS:
            for other in filter(self._is_news, np.unique(misfits.others)[:_MOST_WARNINGS].tolist()):
                log.warning(
                    "passing over input %s, which was not there at the start. To have it, list "
                    "the inputs in --framing",
                    framing.label(other),
                )

    def _is_news(self, what: object) -> bool:
        is_news = what not in self._warnings
        self._warnings.add(what)
        return is_news


def _firsts(keys: Numbers, chosen: Mask) -> Numbers:
    """The indexes of the chosen, without any whose key has come before."""
    indexes = np.flatnonzero(chosen)
    return indexes[np.sort(np.unique(keys[indexes], return_index=True)[1])]
