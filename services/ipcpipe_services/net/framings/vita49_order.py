"""What puts a VITA-49 stream in order: its timestamps, its 4-bit count, or failing both, arrival.

Senders get each of these wrong, so the best one that really advances is used.
"""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...terminal import log
from ..packets import Packets, every
from .base import Clock
from .vita49_layout import PICOSECONDS, SAMPLES_IN_SECOND, Layout

BY_TIME, BY_COUNT, BY_ARRIVAL = Clock(counts_rows=True), Clock(bits=4), Clock()

_PROVEN_AFTER = 4  # Packets. Before that, one sign of a frozen counter is enough.
_RUN = 16  # After it, this many in a row are needed to give one up, or to take timestamps back.

Numbers = NDArray[Any]


class Order:
    def __init__(self, packet: bytes, layout: Layout, sample_rate: float) -> None:
        self.clock = BY_TIME if layout.fraction_kind else BY_COUNT
        self._layout, self._rate = layout, sample_rate
        self._is_dated = layout.fraction_kind in (SAMPLES_IN_SECOND, PICOSECONDS) and (
            layout.tells_unix_time(packet)
        )
        self._seen = self._seen_by_clock = 0
        self._last_count = self._last_stamp = self._last_second = 0
        self._frozen_run = self._advancing_run = 0
        self._last_repeat = b""
        self._context_counts: list[int] = []  # Since the last data packet.
        self._shares_count: bool | None = None
        self._taken_by_context = 0
        self._has_warned = False

    def note_context(self, packet: bytes) -> None:
        self._context_counts = [*self._context_counts[-15:], packet[1] & 15]

    def read(self, packets: Packets, ours: Numbers | slice) -> tuple[Numbers, Numbers, bool]:
        """For the first few of our data packets, all by one clock: their counters, and their
        count's steps. Then whether the first follows an outage that the count cannot show."""
        layout = self._layout
        counts = packets.field(1, "u1")[ours]
        self._allow_for_context(int(counts[0]) & 15)
        if self._taken_by_context:
            counts = counts - np.uint8(self._taken_by_context)
        steps = _since(counts, self._last_count) & 15
        seconds = packets.field(layout.seconds_at, ">u4")[ours].astype(np.uint64)
        stamps = self._stamps(layout, seconds, packets.field(layout.fraction_at, ">u8")[ours])
        moved = _since(stamps, self._last_stamp) != 0
        count, restarted = len(counts), False
        if self.clock is not BY_TIME or not every(moved):
            indexes = np.arange(len(packets))[ours]
            count = self._reconsider(packets, indexes, steps, moved)
            if layout.seconds_kind and not layout.fraction_kind:
                count, restarted = self._until_outage(seconds[:count], int(packets.lengths.max()))
        else:
            self._frozen_run, self._last_repeat = 0, b""
        if self.clock is BY_ARRIVAL:
            counters = np.arange(self._seen, self._seen + count)
        else:
            counters = stamps if self.clock is BY_TIME else counts & 15
        self._seen += count
        self._seen_by_clock += count
        self._last_count, self._last_stamp = int(counts[count - 1]) & 15, int(stamps[count - 1])
        self._last_second = int(seconds[count - 1])
        return counters[:count], steps[:count], restarted

    def stamps_of(self, packets: Packets, ours: Numbers | slice) -> Numbers:
        """For packets that are placed by nothing else."""
        layout = self._layout
        seconds = packets.field(layout.seconds_at, ">u4")[ours].astype(np.uint64)
        self._last_second = int(seconds[len(seconds) // 2])
        return self._stamps(layout, seconds, packets.field(layout.fraction_at, ">u8")[ours])

    def counter_of_context(self, packet: bytes, layout: Layout) -> int | None:
        """When it takes effect, if its timestamp is as fine as the data's."""
        same_kinds = not (layout.word ^ self._layout.word) >> 20 & 15
        if self.clock is not BY_TIME or not same_kinds or layout.word >> 24 & 1:
            return None
        one = Packets.of([packet])
        seconds = one.field(layout.seconds_at, ">u4").astype(np.uint64)
        return int(self._stamps(layout, seconds, one.field(layout.fraction_at, ">u8"))[0])

    def time_ns(self, counter: int) -> int | None:
        if self.clock is not BY_TIME or not self._is_dated:
            return None
        # Counters wrap at gigasamples a second, so take the lap of the newest packet.
        near = self._last_second * int(self._rate)
        samples = near + (counter - near + 2**63) % 2**64 - 2**63
        time_ns = round(samples * 10**9 / Fraction(self._rate))
        return time_ns if abs(time_ns) < 2**63 else None

    def _stamps(self, layout: Layout, seconds: Numbers, fraction: Numbers) -> Numbers:
        """Samples since second 0. Whole seconds stay in integers, since a double would round."""
        if not layout.fraction_kind:
            return np.zeros(len(seconds), np.uint64)
        has_seconds = layout.seconds_kind and layout.fraction_kind <= PICOSECONDS
        if layout.fraction_kind != PICOSECONDS and not has_seconds:
            return fraction.astype(np.uint64)
        rest = fraction * (self._rate / 1e12 if layout.fraction_kind == PICOSECONDS else 1.0)
        if has_seconds and self._rate % 1:
            rest += seconds * (self._rate % 1)
        samples = np.minimum(np.rint(rest), 2.0**63).astype(np.uint64)
        return samples + seconds * np.uint64(int(self._rate) % 2**64) if has_seconds else samples

    def _allow_for_context(self, count: int) -> None:
        """Some senders keep one count for data and context, so the data's skips with no loss."""
        contexts, self._context_counts = self._context_counts, []
        if not contexts or not self._seen or self._shares_count is False:
            return
        following = self._last_count + self._taken_by_context + 1
        if count == following % 16:
            self._shares_count = False
        elif self._shares_count or all(c == (following + n) % 16 for n, c in enumerate(contexts)):
            self._shares_count = True
            self._taken_by_context = (self._taken_by_context + len(contexts)) % 16

    def _reconsider(
        self, packets: Packets, indexes: Numbers, steps: Numbers, moved: Numbers
    ) -> int:
        """How many of these go by one clock. It changes only at the first of them."""
        is_stuck = ~moved if self.clock is BY_TIME else (steps == 0) & (self.clock is BY_COUNT)
        if not is_stuck.any() and (self.clock is BY_TIME or not moved.any()):
            self._frozen_run, self._advancing_run, self._last_repeat = 0, 0, b""
            return len(indexes)
        for at in range(int(not self._seen), len(indexes)):
            frozen, repeat = 0, b""
            if is_stuck[at]:  # A true duplicate is the same packet again. A frozen one differs.
                repeat = packets.packet(int(indexes[at]))
                differs = bool(steps[at]) or self._last_repeat not in (b"", repeat)
                frozen = self._frozen_run + differs
            advancing = self._advancing_run + 1 if moved[at] and steps[at] <= 1 else 0
            clock = self.clock
            if frozen >= (_RUN if self._seen_by_clock + at > _PROVEN_AFTER + frozen else 1):
                clock = BY_COUNT if clock is BY_TIME else BY_ARRIVAL
            elif advancing >= _RUN:
                clock = BY_TIME
            if clock is not self.clock:
                if not at:
                    self._switch_to(clock)
                return max(at, 1)
            self._frozen_run, self._advancing_run, self._last_repeat = frozen, advancing, repeat
        return len(indexes)

    def _switch_to(self, clock: Clock) -> None:
        if clock is BY_ARRIVAL:
            log.warning("neither timestamps nor the count advance, so a lost packet cannot be seen")
        elif clock is BY_COUNT and not self._has_warned:
            log.warning("the timestamps do not advance, so packets go by their count, with no time")
            self._has_warned = True
        self.clock, self._last_repeat = clock, b""
        self._seen_by_clock = self._frozen_run = self._advancing_run = 0

    def _until_outage(self, seconds: Numbers, longest: int) -> tuple[int, bool]:
        """Whole seconds cannot place a packet, but they show a gap too long for the count."""
        leaps = np.abs(_since(seconds, self._last_second).view(np.int64))
        outages = leaps > 1 + 16 * longest / self._rate + 0.5
        count = int(outages[1:].argmax()) + 1 if outages[1:].any() else len(seconds)
        return count, bool(outages[0] and self._seen)


def _since(values: Numbers, before: int) -> Numbers:
    """Each one less the one before it."""
    earlier = np.empty_like(values)
    earlier[0], earlier[1:] = before, values[:-1]
    return values - earlier
