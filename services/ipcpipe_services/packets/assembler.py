"""Putting numbered packets in their places, and deciding when a block is done."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..samples import MAX_PAIRS
from .framing import Bytes, Mask
from .open_block import OpenBlock
from .packet_counters import PacketCounters

Numbers = NDArray[np.int64]

HISTORY = 1 << 14  # How far back a packet is still known to be a duplicate.


class Assembler:
    """Packets are numbered from 0. The open block starts at `base`, and `top` is the next
    number in order. Those that come up to `window` past the block's end wait in a spill."""

    def __init__(
        self,
        block: OpenBlock,
        counts: PacketCounters,
        payload_bytes: int,
        window: int,
        time_of: Callable[[int], int | None],
    ) -> None:
        self.base = self.top = 0
        self.window = window
        self.payload_bytes = payload_bytes
        self.notes: dict[str, Any] = {}  # For the next block's metadata.
        self._block, self._counts, self._time_of = block, counts, time_of
        self._rows = payload_bytes // block.row_bytes
        self._capacity = block.rows // self._rows
        self._spill = np.zeros((window, payload_bytes), np.uint8)
        size = 1 << (self._capacity + window + HISTORY).bit_length()
        self._seen = np.full(size, -(2**62), np.int64)  # Number n is kept at n modulo the size.
        self._mask = size - 1
        self._top_at_last_flush = 0

    def free_places(self) -> Bytes:
        """The open block's places from `top` on. They hold nothing yet, so may be scribbled on."""
        return self._places()[self.top - self.base :]

    def accept_in_place(self, numbers: Numbers) -> None:
        """These follow `top`, and their payloads are already in `free_places`."""
        self._seen[numbers & self._mask] = numbers
        self.top += len(numbers)
        self._send_complete_blocks()

    def has_seen(self, numbers: Numbers) -> Mask:
        return np.asarray(self._seen[numbers & self._mask] == numbers)

    def place(self, numbers: Numbers, payloads: Bytes) -> None:
        while len(numbers):
            beyond = numbers >= self.base + self._capacity + self.window
            count = int(beyond.argmax()) if beyond.any() else len(numbers)
            if count:
                self._store(numbers[:count], payloads[:count])
                numbers, payloads = numbers[count:], payloads[count:]
            else:
                self._send(self._capacity)  # Whatever it lacks is now too late.
            self._send_complete_blocks()

    def flush_settled(self) -> None:
        """Send what has no hole before it, and give up on holes that were here last time."""
        holes = ~self._arrived(self.top - self.base)
        holes[: max(0, self._top_at_last_flush - self.base)] = False
        self._top_at_last_flush = self.top
        self._flush_to(self.base + int(holes.argmax()) if holes.any() else self.top)

    def flush(self) -> None:
        self._flush_to(self.top)

    def skip_to(self, number: int) -> None:
        """Make a long gap a drop, which costs no zeros."""
        self.flush()
        self._counts.missing_packets += number - self.top
        self._block.skip((number - self.top) * self._rows)
        self.base = self.top = number

    def _flush_to(self, number: int) -> None:
        while self.base < number:
            self._send(min(number - self.base, self._capacity))

    def _places(self) -> Bytes:
        used = self._capacity * self.payload_bytes
        return self._block.bytes[:used].reshape(self._capacity, self.payload_bytes)

    def _arrived(self, count: int) -> Mask:
        return self.has_seen(np.arange(self.base, self.base + count))

    def _store(self, numbers: Numbers, payloads: Bytes) -> None:
        repeated = self.has_seen(numbers) | repeats(numbers)
        late = ~repeated & (numbers < self.base)
        self._counts.duplicate_packets += int(repeated.sum())
        self._counts.late_packets += int(late.sum())
        fresh, offsets = ~(repeated | late), numbers - self.base
        if not fresh.any():
            return
        inside = fresh & (offsets < self._capacity)
        spilt = fresh & ~inside
        self._places()[offsets[inside]] = payloads if inside.all() else payloads[inside]
        self._spill[offsets[spilt] - self._capacity] = payloads[spilt]
        self._seen[numbers[fresh] & self._mask] = numbers[fresh]
        self.top = max(self.top, int(numbers[fresh].max()) + 1)

    def _send_complete_blocks(self) -> None:
        while self.top >= self.base + self._capacity and self._arrived(self._capacity).all():
            self._send(self._capacity)

    def _send(self, count: int) -> None:
        """Send the first `count` places, or fewer if their holes would not fit the metadata."""
        absent, places = ~self._arrived(count), self._places()
        metadata, self.notes, missing = self.notes, {}, 0
        if absent.any():
            edges = np.flatnonzero(np.diff(absent, prepend=False, append=False)).reshape(-1, 2)
            if len(edges) > MAX_PAIRS:
                count, edges = int(edges[MAX_PAIRS, 0]), edges[:MAX_PAIRS]
            places[:count][absent[:count]] = 0
            missing = int(absent[:count].sum())
            edges[:, 1] -= edges[:, 0]
            metadata["missing"] = (edges * self._rows).tolist()
        pending = self.top - self.base
        spilt = self._spill[: max(0, pending - self._capacity)]
        carried = np.concatenate([places[count:pending], spilt]) if pending > count else None
        self._counts.missing_packets += missing
        self._block.send(
            count * self._rows,
            count - missing,
            missing * self._rows,
            time_ns=self._time_of(self.base),
            metadata=metadata,
        )
        self.base += count
        self.top = max(self.top, self.base)
        if carried is not None:
            inside, outside = carried[: self._capacity], carried[self._capacity :]
            self._places()[: len(inside)] = inside
            self._spill[: len(outside)] = outside


def repeats(numbers: Numbers) -> Mask:
    """Which entries have an equal one before them."""
    found = np.ones(len(numbers), bool)
    found[np.unique(numbers, return_index=True)[1]] = False
    return found
