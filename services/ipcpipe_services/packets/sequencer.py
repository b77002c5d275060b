"""From counters to packet numbers: wraps, gaps, strays and senders that restart.

One packet proves nothing. A packet that breaks with the stream is held until those after it
show whether the stream has really moved.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..terminal import log
from .assembler import HISTORY, Assembler, Numbers, repeats
from .framing import Bytes, Clock
from .open_block import OpenBlock
from .packet_counters import PacketCounters

Counters = NDArray[np.uint64]

RESTART_RUN = 8  # This many old counters in order are a restart, and fewer are duplicates.
_MOST_ZEROS = 16 << 20  # A longer gap is a drop.
_LONGEST_GAP = 1 << 28  # In packets. A longer one is a restart.
_NOWHERE = -(2**61)


class Sequencer:
    def __init__(
        self,
        block: OpenBlock,
        counts: PacketCounters,
        payload_bytes: int,
        window: int,
        clock: Clock,
        time_ns: Callable[[int], int | None],
    ) -> None:
        self._counts, self._clock, self._time_ns = counts, clock, time_ns
        self._reach = 2**clock.bits // clock.step // 4  # A quarter of the counter's lap.
        self._window = min(window, self._reach)
        self.assembler = Assembler(block, counts, payload_bytes, self._window, self._time_of)
        self._anchor: tuple[int, int] | None = None  # A recent packet's counter, and its number.
        self._floor = 0  # The first number since the sender last started.
        self._held: tuple[Counters, Bytes] | None = None

    def accept_in_place(self, counters: Counters) -> bool:
        """True if these are just the next packets, so that their payloads lie right."""
        if self._held is not None or self._anchor is None or len(counters) > self._reach:
            return False
        top = self.assembler.top
        numbers = np.arange(top, top + len(counters))
        if not (self._number(counters, self._anchor) == numbers).all():
            return False
        self._anchor = (int(counters[-1]), int(numbers[-1]))
        self.assembler.accept_in_place(numbers)
        return True

    def feed(self, counters: Counters, payloads: Bytes) -> None:
        if self._held is not None:
            counters = np.concatenate([self._held[0], counters])
            payloads = np.concatenate([self._held[1], payloads])
            self._held = None
        while len(counters):
            used = self._step(counters, payloads)
            if not used:
                self._held = (counters.copy(), payloads.copy())
                return
            counters, payloads = counters[used:], payloads[used:]

    def finish(self) -> None:
        """Nothing more will come to vouch for what is held."""
        if self._held is not None and self._anchor is not None:
            (counters, payloads), self._held = self._held, None
            numbers = self._number(counters, self._anchor)
            if self._is_wild(numbers[:1], self.assembler.top)[0]:
                self._counts.bad_packets += len(counters)
            else:
                self.assembler.place(numbers, payloads)
        self.assembler.flush()

    def _step(self, counters: Counters, payloads: Bytes) -> int:
        """Deal with some packets at the front. Returns how many: 0 if it takes more to tell."""
        assembler = self.assembler
        if self._anchor is None:
            self._anchor = (int(counters[0]), assembler.top)
        numbers = self._number(counters[: max(self._reach, RESTART_RUN)], self._anchor)
        tops = np.maximum.accumulate(np.concatenate([[assembler.top], numbers[:-1] + 1]))
        wild = self._is_wild(numbers, tops)
        old = assembler.has_seen(numbers) | repeats(numbers) | (numbers < self._floor)
        goes_on = np.append((np.diff(numbers) == 1) & (numbers < tops)[1:], True)
        doubtful = wild | (old & goes_on)
        if not doubtful[0]:
            count = int(doubtful.argmax()) if doubtful.any() else len(numbers)
            return self._place(counters, numbers[: min(count, self._reach)], payloads)
        if wild[0]:
            return self._judge_jump(counters, int(numbers[0]), payloads)
        if not goes_on[: RESTART_RUN - 1].all():
            return self._place(counters, numbers[:1], payloads)
        return self._restart(counters, payloads) if len(numbers) >= RESTART_RUN else 0

    def _is_wild(self, numbers: Numbers, tops: Numbers | int) -> NDArray[np.bool_]:
        too_old = (numbers < tops - HISTORY) | (numbers < self._floor - self._window)
        return np.asarray(too_old | (numbers > tops + self._window))

    def _judge_jump(self, counters: Counters, number: int, payloads: Bytes) -> int:
        if len(counters) < 2:
            return 0
        assembler = self.assembler
        after = int(self._number(counters[1:2], (int(counters[0]), 0))[0])
        if not 0 < abs(after) <= max(1, self._window):
            self._counts.bad_packets += 1
            return 1
        gap = number - assembler.top
        if not 0 < gap <= _LONGEST_GAP:
            return self._restart(counters, payloads)
        if gap * assembler.payload_bytes > _MOST_ZEROS:
            assembler.skip_to(number)
        return self._place(counters, np.array([number]), payloads)

    def _restart(self, counters: Counters, payloads: Bytes) -> int:
        self.assembler.flush()
        note_restart(self._counts, self.assembler)
        self._floor = self.assembler.top
        return self._place(counters, np.array([self._floor]), payloads)

    def _place(self, counters: Counters, numbers: Numbers, payloads: Bytes) -> int:
        newest = int(numbers.argmax())
        if numbers[newest] >= self.assembler.top:
            self._anchor = (int(counters[newest]), int(numbers[newest]))
        self.assembler.place(numbers, payloads[: len(numbers)])
        return len(numbers)

    def _number(self, counters: Counters, anchor: tuple[int, int]) -> Numbers:
        clock, spare_bits = self._clock, 64 - self._clock.bits
        shifted = (counters - np.uint64(anchor[0])) << np.uint64(spare_bits)
        ticks = (shifted.view(np.int64) >> spare_bits).clip(_NOWHERE, -_NOWHERE)
        if clock.step == 1:
            return np.asarray(anchor[1] + ticks)
        if not clock.exact:
            return np.asarray(anchor[1] + (ticks + clock.step // 2) // clock.step)
        return np.where(ticks % clock.step, _NOWHERE, anchor[1] + ticks // clock.step)

    def _time_of(self, number: int) -> int | None:
        counter, anchored = self._anchor or (0, 0)
        return self._time_ns(counter + (number - anchored) * self._clock.step)


def note_restart(counts: PacketCounters, assembler: Assembler) -> None:
    counts.sender_restarts += 1
    assembler.notes["sender_restarted"] = True
    if counts.sender_restarts.bit_count() == 1:  # Ever more rarely, in case it never stops.
        log.warning("the sender has restarted, and is followed (%d so far)", counts.sender_restarts)
