"""From a packet's counter to its first row, through wraps, jitter and sizes that vary."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .assembler import Assembler
from .framings.base import Clock
from .packets import every

_STEADY = 8  # A timestamp becomes the reference only after this many packets in order.
_PROOF = 3  # So many packets with no jitter show a sender that has none.


class Anchor(NamedTuple):
    """A packet whose place is known."""

    counter: int
    row: int
    rows: int


class Locator:
    def __init__(self, clock: Clock, assembler: Assembler) -> None:
        self.clock = clock
        self.anchor: Anchor | None = None
        self.in_order = _STEADY  # How many of the latest packets each came next.
        self._assembler = assembler
        self._shortest: int | None = None
        self._placed, self._has_jitter = 0, False

    @property
    def _is_uniform(self) -> bool:
        return self._shortest in (None, self._assembler.packet_rows)

    def start_at(self, counter: int, row: int, rows: int) -> None:
        self.anchor, self.in_order = Anchor(counter, row, rows), _STEADY

    def note_placed(self, last: Anchor, count: int, came_next: bool) -> None:
        """`last` ends a run of packets that has moved the stream's top."""
        self._placed += count
        self._shortest = min(last.rows, self._shortest or last.rows)
        self.in_order = self.in_order + count if came_next else count - 1
        # A stray timestamp would shift every later packet, if they were measured from it.
        if self.in_order >= _STEADY or not self.clock.counts_rows:
            self.anchor = last

    def follow_on(self, counters: NDArray[np.uint64], rows: int, steps: Any) -> NDArray[np.bool_]:
        """For each of these packets but the first, whether it surely follows the one before."""
        spare_bits = 64 - self.clock.bits
        ticks = (counters[1:] - counters[:-1]).view(np.int64)
        if spare_bits:
            ticks = ticks << spare_bits >> spare_bits
        follows: NDArray[np.bool_] = ticks == (rows if self.clock.counts_rows else self.clock.step)
        if self.clock.counts_rows and not every(follows):
            slips = np.abs(ticks.clip(-(2**40), 2**40) - rows)
            steps = np.broadcast_to(steps, counters.shape)[1:]
            is_near = (2 * slips < rows) & ((steps == 1) | (steps == 0) & self._is_uniform)
            self._has_jitter |= bool((is_near & (slips > 1)).any())
            follows |= is_near
        return follows

    def distance(self, counter: int, anchor: Anchor) -> int | None:
        """In rows. None if no packet of this stream could have that counter."""
        lap = 1 << self.clock.bits
        ticks = (counter - anchor.counter + lap // 2) % lap - lap // 2
        if self.clock.counts_rows:
            return ticks
        packets, off_step = divmod(ticks, self.clock.step)
        longest = self._assembler.packet_rows
        return None if off_step else packets * longest + (anchor.rows - longest) * (packets > 0)

    def row_of(self, counter: int, rows: int, step: int) -> int | None:
        """`step` is by how much the framing's second counter grew: see `Headers.steps`."""
        assert self.anchor is not None
        distance = self.distance(counter, self.anchor)
        if distance is None or not self.clock.counts_rows:
            return None if distance is None else self.anchor.row + distance
        top, longest = self._assembler.top, self._assembler.packet_rows
        row = self.anchor.row + distance
        if step == 1 and self.in_order and 2 * abs(row - top) < longest:
            self._has_jitter |= abs(row - top) > 1
            return top
        is_early = self._placed < _PROOF and self.in_order and not self._has_jitter
        if step > 1 and is_early and 2 < 2 * (row - top) <= longest:
            return row  # The count shows a loss, and there is room for only a short packet.
        is_exact = self._placed >= _PROOF and not self._has_jitter
        on_grid = top + (row - top + longest // 2) // longest * longest
        if self._is_uniform:
            # Less than half a packet is jitter, unless the count says that a short one was lost.
            lost_a_short_one = step > 1 and is_exact and row > top and abs(row - on_grid) > 1
            if not lost_a_short_one and rows == longest:
                return on_grid
        holes = self._assembler.holes
        edges = [top, *holes.edges_around(row), *(e - rows for e in holes.edges_around(row + rows))]
        nearest = min(
            [*edges, on_grid][: len(edges) + self._is_uniform], key=lambda e: abs(e - row)
        )
        tolerance = 1 if is_exact else max(1, (self._shortest or rows) // 2)
        return nearest if abs(nearest - row) <= tolerance else row

    def counter_at(self, row: int) -> int | None:
        if self.anchor is None:
            return None
        ticks = row - self.anchor.row
        if not self.clock.counts_rows:
            ticks = ticks // self._assembler.packet_rows * self.clock.step
        return (self.anchor.counter + ticks) % (1 << self.clock.bits)
