"""Packets that repeat all their heap's pointers, as a telescope's do, decoded many at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..packets import Packets, every
from .spead_heaps import Wanted
from .spead_layout import (
    CONTROL,
    DESCRIPTOR,
    HEAP_BYTES,
    HEAP_COUNT,
    HEAP_OFFSET,
    IMMEDIATE,
    PAYLOAD_BYTES,
    Packet,
)

_ALL = 2**64 - 1


@dataclass(frozen=True)
class Usual:
    """A header, as 8-byte words: which bits never change, and what those are."""

    masks: tuple[int, ...]
    words: tuple[int, ...]
    address_bits: int
    heap_bytes: int
    columns: tuple[int, int, int, int]  # Of the time, the input (or 0), the offset and the length.

    @classmethod
    def of(cls, packet: Packet, wanted: Wanted) -> "Usual | None":
        """None unless it says where it belongs, in a heap that is nothing but the samples."""
        pointers, bits = packet.pointers, packet.address_bits
        addressed = [each for each in pointers if not each.is_immediate]
        columns = {each.id: n for n, each in enumerate(pointers, 1) if each.is_immediate}
        if len(addressed) != 1 or addressed[0].value or addressed[0].id <= CONTROL:
            return None
        if wanted.data not in (None, addressed[0].id) or addressed[0].id in wanted[:2]:
            return None
        if columns.keys() & {DESCRIPTOR, CONTROL} or not {*wanted[:2]} <= {None, *columns}:
            return None
        masks = [_ALL] + [
            _ALL if each.id == HEAP_BYTES or not each.is_immediate else _ALL >> bits << bits
            for each in pointers
        ]
        first = 0x5304 << 48 | (8 - bits // 8) << 40 | bits // 8 << 32 | len(pointers)
        words = [
            first,
            *(each.is_immediate * IMMEDIATE | each.id << bits | each.value for each in pointers),
        ]
        time, input = (
            columns[wanted.time or HEAP_COUNT],
            columns[wanted.input] if wanted.input else 0,
        )
        kept = tuple(word & mask for word, mask in zip(words, masks, strict=True))
        places = time, input, columns[HEAP_OFFSET], columns[PAYLOAD_BYTES]
        return cls(tuple(masks), kept, bits, packet.heap_bytes, places)

    @property
    def header_bytes(self) -> int:
        return 8 * len(self.words)

    def read(self, packets: Packets) -> tuple[NDArray[np.bool_] | None, list[NDArray[Any]]]:
        """Which are usual, or None for all. Then the values in each of the `columns`."""
        masks, expected = self._arrays
        words = packets.head(self.header_bytes).view(">u8").astype(np.uint64)
        are_alike = words & masks == expected
        low = np.uint64((1 << self.address_bits) - 1)
        values = [(words[:, column] & low).view(np.int64) for column in self.columns]
        is_whole = values[3] + self.header_bytes == packets.lengths
        if every(are_alike) and every(is_whole):
            return None, values
        return are_alike.all(axis=1) & is_whole, values

    @cached_property
    def _arrays(self) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        return np.array(self.masks, np.uint64), np.array(self.words, np.uint64)
