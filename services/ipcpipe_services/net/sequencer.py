"""Deciding what each packet is: the next, out of order, a repeat, a stray, or a new start.

A few packets prove nothing. Those that break with the stream are held. If the stream goes on
without them they are discarded, and if many come that agree with each other, it has moved.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..samples import RESTARTED
from ..terminal import log
from .assembler import HISTORY, Assembler
from .framings.base import Clock
from .locator import Anchor, Locator
from .open_block import OpenBlock
from .packet_counters import PacketCounters
from .packets import Bytes, every

Counters = NDArray[np.uint64]

# In packets.
_JUDGE_AT = 32  # Held ones are judged when there are this many, or when the sender falls silent.
_JUDGE_LATE_AT = 256  # A burst may be delayed as a whole, so late ones need more.
_REFUTED_BY = 4  # A held one is discarded once the stream has gone on by this many.
_RESTART_RUN = 8  # This many old counters that agree are a restart, and fewer are repeats.
_SHORT_GAP = 1024  # Two packets are enough to believe in one of these.
_LONGEST_GAP = 1 << 28  # A longer one is a restart.
_NEWS_AHEAD = 1 << 20
_HALF_A_COUNT = 8  # A longer step of a 4-bit count is one backwards.

_MOST_ZEROS = 16 << 20  # In bytes. A longer gap is a drop.


class _Held(NamedTuple):
    counter: int
    payload: Bytes
    rows: int
    row: int | None
    kind: str  # What it is counted as if it is discarded.
    progress: int  # The stream's, when it came.
    step: int  # See `Headers.steps`.


class Sequencer:
    def __init__(
        self,
        block: OpenBlock,
        counts: PacketCounters,
        window: int,
        clock: Clock,
        time_ns: Callable[[int], int | None],
    ) -> None:
        self.assembler = Assembler(block, counts, window, self._time_of)
        self._counts, self._time_ns, self._row_bytes = counts, time_ns, block.row_bytes
        self._wanted_window = window
        self._held: list[_Held] = []
        self._progress = 0  # How many packets have moved the top since the sender last started.
        self._floor = 0  # The first row since then.
        self._refilled_to: int | None = None  # The end of the last packet, if that filled a hole.
        self._refills = 0  # How many in a row have, each after the one before.
        self._is_dated = False  # One packet's timestamp is not believed until the next agrees.
        self._quiet_flushes = self._news_row = 0
        self._use(clock)

    @property
    def clock(self) -> Clock:
        return self._locator.clock

    @property
    def is_holding_rows(self) -> bool:
        is_unjudged = bool(self._held) and self._quiet_flushes < 2
        return is_unjudged or self.assembler.top > self.assembler.base

    def accept_in_place(self, counters: Counters, rows: int, steps: Any) -> bool:
        """True if these are just the next packets, so that their payloads lie right."""
        locator, top = self._locator, self.assembler.top
        if self._held or locator.anchor is None:
            return False
        if locator.row_of(int(counters[0]), rows, _first(steps)) != top:
            return False
        if not every(locator.follow_on(counters, rows, steps)):
            return False
        self._note_progress(counters, top, rows)
        self.assembler.accept_in_place(len(counters), rows)
        return True

    def feed(self, counters: Counters, payloads: Bytes, steps: Any) -> None:
        """Packets of one size, in the order that they came."""
        rows = payloads.shape[1] // self._row_bytes
        if self._locator.anchor is None:
            self.assembler.expect(rows)
            self._locator.start_at(int(counters[0]), self.assembler.top, rows)
        self._quiet_flushes = 0
        breaks = np.flatnonzero(~self._locator.follow_on(counters, rows, steps)) + 1
        for at, end in pairwise([0, *breaks.tolist(), len(counters)]):
            while at < end:
                step = steps if isinstance(steps, int) else int(steps[at])
                at += self._take(counters[at:end], payloads[at:end], rows, step)

    def announce(self, news: dict[str, Any], counter: int | None) -> None:
        """A counter that is far from the stream's is stale or wrong, so the news starts now."""
        assembler, anchor = self.assembler, self._locator.anchor
        row = assembler.top
        if counter is not None and anchor is not None:
            stated = self._locator.row_of(counter, assembler.packet_rows, 0)
            earliest = max(self._floor + 1, row - self._window_rows)
            if stated and earliest <= stated <= row + _NEWS_AHEAD * assembler.packet_rows:
                row = stated if stated > row or stated >= self._news_row else row
        self._news_row = row
        assembler.announce(row, news)

    def change_clock(self, clock: Clock, step: int) -> None:
        """Only the second counter's `step` can say where the next packet goes."""
        self._place_frozen(count_advances=step > 0)
        if 1 < step < _HALF_A_COUNT and self._locator.anchor is not None:
            assembler = self.assembler
            assembler.leave_hole_to(assembler.top + (step - 1) * assembler.packet_rows)
        self._use(clock)

    def restart(self, clock: Clock) -> None:
        self.finish()
        self._note_restart()
        self._use(clock)

    def flush(self) -> None:
        self._quiet_flushes += 1
        if self._quiet_flushes == 2:  # Nothing has come for a whole period.
            self._judge_for_good()
        is_filling = self._refills > 1 and self._quiet_flushes == 1
        self.assembler.flush_settled(self._refilled_to if is_filling else None)

    def finish(self) -> None:
        held = self._held
        # A repeat repeats its second counter too, so these follow on under a frozen timestamp.
        if len(held) > 1 and all(each.step == 1 and each.row == held[0].row for each in held):
            self._place_frozen(count_advances=True)
        self._judge_for_good()
        self._is_dated |= not self._held
        self._discard(len(self._held))
        self.assembler.flush()

    def _place_frozen(self, *, count_advances: bool) -> None:
        """A counter that froze has made the last few packets look like repeats."""
        held, self._held = self._held, []
        for each in held:
            is_frozen = each.counter == held[-1].counter and not self._locator.in_order
            if is_frozen and (each.step or not count_advances):
                self.assembler.place(self.assembler.top, each.payload)
            else:
                self._held.append(each)
        self._discard(len(self._held))

    def _use(self, clock: Clock) -> None:
        self._locator = Locator(clock, self.assembler)
        reach = 2**clock.bits // (1 if clock.counts_rows else clock.step) // 4  # A quarter lap.
        self.assembler.window = max(1, min(self._wanted_window, reach))
        self._judge_at = max(2, min(_JUDGE_AT, reach))

    @property
    def _window_rows(self) -> int:
        return self.assembler.window * self.assembler.packet_rows

    def _take(self, counters: Counters, payloads: Bytes, rows: int, step: int) -> int:
        """These follow each other. Deals with all of them or with the first, and says how many."""
        assembler, counter = self.assembler, int(counters[0])
        row, top = self._locator.row_of(counter, rows, step), assembler.top
        if row == top and self._has_caught_up() and self._judge(is_quiet=True):
            return 0
        if row is not None and top <= row <= top + self._window_rows:
            if rows > assembler.packet_rows:
                assembler.expect(rows)
            self._note_progress(counters, row, rows)
            assembler.place(row, payloads)
            return len(counters)
        self._locator.in_order = 0
        if row is not None and assembler.holes.holds(row, row + rows):
            assembler.place(row, payloads[:1])
        elif row is not None and assembler.base <= row == self._refilled_to:
            # The stream itself has got here, so what came early was a stray, or is the same.
            self._counts.duplicate_packets += 1
            assembler.overwrite(row, payloads[:1])
        else:
            kind, payload = self._kind(row, rows), payloads[:1].copy()
            self._held.append(_Held(counter, payload, rows, row, kind, self._progress, step))
            if len(self._held) >= self._judge_at:
                self._judge(is_quiet=False)
            return 1
        self._refills = self._refills + 1 if row == self._refilled_to else 1
        self._refilled_to = row + rows
        return 1

    def _note_progress(self, counters: Counters, row: int, rows: int) -> None:
        count = len(counters)
        last = Anchor(int(counters[-1]), row + (count - 1) * rows, rows)
        self._locator.note_placed(last, count, row == self.assembler.top)
        self._progress += count
        self._refilled_to = None
        self._is_dated = self._progress > 1
        self.assembler.is_paused = not self._is_dated and self._time_ns(last.counter) is not None
        if self._held:
            # Sooner than they are judged, or a repeat of every packet would look like a restart.
            refuted_by = min(_REFUTED_BY, self._judge_at - 1)
            self._discard(sum(self._progress - h.progress >= refuted_by for h in self._held))

    def _has_caught_up(self) -> bool:
        """Whether a sender that restarted early has now counted up to where it was."""
        if len(self._held) < _RESTART_RUN:
            return False
        last = self._held[-1]
        return last.progress == self._progress and last.row == self.assembler.top - last.rows

    def _kind(self, row: int | None, rows: int) -> str:
        assembler = self.assembler
        oldest = max(
            assembler.top - HISTORY * assembler.packet_rows, self._floor - self._window_rows
        )
        if row is None or not oldest <= row < assembler.top:
            return "bad_packets"
        is_late = row < self._floor or assembler.lost.holds(row, row + 1)
        return "late_packets" if is_late else "duplicate_packets"

    def _discard(self, count: int) -> None:
        for each in self._held[:count]:
            setattr(self._counts, each.kind, getattr(self._counts, each.kind) + 1)
        del self._held[:count]

    def _judge_for_good(self) -> None:
        """Nothing more is coming to speak for those that are held, or against them."""
        while self._held and self._held[-1].progress == self._progress:
            if not self._judge(is_quiet=True):
                return

    def _judge(self, *, is_quiet: bool) -> bool:
        """Follow the first held packet that the others bear out. Returns whether there is one."""
        held = self._held
        candidates = len(held) - (1 if is_quiet else self._judge_at - 1)
        for index in range(candidates):
            is_too_soon = len(held) - index < min(_JUDGE_LATE_AT, self._judge_at**2)
            if self._is_in_a_gap(held[index]) and is_too_soon and not is_quiet:
                candidates = index
                break
            if (first := self._start_borne_out(held[index:])) is not None:
                self._discard(index)
                self._follow(*first)
                return True
        if not is_quiet:
            self._discard(candidates)
        return False

    def _is_in_a_gap(self, packet: _Held) -> bool:
        return packet.kind == "late_packets" and (packet.row or 0) >= self._floor

    def _start_borne_out(self, held: list[_Held]) -> tuple[_Held, int] | None:
        """If they agree with the first: the earliest of them, and how many are near it."""
        first, packet_rows = held[0], max(self.assembler.packet_rows, held[0].rows)
        anchor, near, ahead = Anchor(first.counter, 0, first.rows), {}, 0
        reach = (self.assembler.window + len(held)) * packet_rows
        for each in held:
            distance = self._locator.distance(each.counter, anchor)
            if distance is not None and -self._window_rows <= distance <= reach:
                near[distance] = each
            elif distance is not None:
                ahead += 0 < distance <= _LONGEST_GAP * packet_rows
        gap = self._gap_to(first.row)
        if gap is None:
            is_old = first.kind != "bad_packets"
            needed = _JUDGE_AT if self._is_in_a_gap(first) else _RESTART_RUN
            needed = needed if is_old or len(held) >= _RESTART_RUN else 2
        else:
            is_plausible = gap <= _SHORT_GAP or len(near) >= self._progress
            needed = 2 if is_plausible or len(near) + ahead >= _RESTART_RUN else _RESTART_RUN
        if len(near) < min(needed, self._judge_at) or 2 * (len(near) + ahead) <= len(held):
            return None
        return near[min(near)], len(near)

    def _gap_to(self, row: int | None) -> int | None:
        """In packets. None if a packet there cannot be the same stream after a loss."""
        gap = -1 if row is None else (row - self.assembler.top) // self.assembler.packet_rows
        return gap if 0 <= gap <= _LONGEST_GAP else None

    def _follow(self, first: _Held, witnesses: int) -> None:
        assembler, held, self._held = self.assembler, self._held, []
        gap = self._gap_to(first.row)
        # The stream's very first packets may have been the wild ones, and then nothing was lost.
        fewest = 4 if (gap or 0) <= _SHORT_GAP else _RESTART_RUN
        began_wild = self._progress < fewest and witnesses > 2 * self._progress
        if first.row is None or gap is None or began_wild:
            self._is_dated &= not began_wild
            assembler.flush()
            self._note_restart()
            assembler.expect(first.rows)
        elif (first.row - assembler.top) * self._row_bytes > _MOST_ZEROS:
            self._is_dated = True
            assembler.skip_to(first.row)
        else:
            assembler.leave_hole_to(first.row)
        self._locator.start_at(first.counter, assembler.top, first.rows)
        for each in sorted(held, key=lambda each: each is not first):
            while not self._take(np.array([each.counter], np.uint64), each.payload, each.rows, 0):
                pass

    def _note_restart(self) -> None:
        self._floor, self._progress, self._refilled_to = self.assembler.top, 0, None
        self.assembler.notes[RESTARTED] = True
        self._counts.sender_restarts += 1
        if self._counts.sender_restarts.bit_count() == 1:  # Ever more rarely, if it never stops.
            log.warning(
                "the sender has restarted, and is followed (%d so far)",
                self._counts.sender_restarts,
            )

    def _time_of(self, row: int) -> int | None:
        counter = self._locator.counter_at(row)
        return self._time_ns(counter) if self._is_dated and counter is not None else None


def _first(steps: Any) -> int:
    return steps if isinstance(steps, int) else int(steps[0])
