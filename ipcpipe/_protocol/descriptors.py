"""What shared memory says of each block: its descriptor, its metadata and its loss mask."""

import struct
from collections.abc import Mapping
from time import monotonic_ns, time_ns
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .layout import BLOCK_METADATA_BYTES, DESCRIPTOR_BYTES
from .segment import Segment


class Descriptor(NamedTuple):
    """One block. For a batch: its first block, with `rows` and `missing_rows` summed."""

    offset: int
    rows: int
    missing_rows: int
    dropped_rows: int
    time_ns: int  # resident.cuh reads the fields down to here.
    published_ns: int  # On the monotonic clock.
    dropped_so_far: int
    metadata_bytes: int
    blocks: int
    time_known: bool
    has_notes: bool  # Missing rows or metadata. For a batch, in any of its blocks.


_LAYOUT = struct.Struct("=QQQQqQQHH??2x")
_TIME_NS, _TIME_KNOWN, _HAS_NOTES = 32, 60, 61  # The bytes at which those fields start.

_pack, _unpack = _LAYOUT.pack, _LAYOUT.unpack_from
_as_named = tuple.__new__  # A NamedTuple's own constructor is a Python function, and slow.


class Note(NamedTuple):
    """What a writer has said of one block, beyond its rows."""

    missing_rows: int = 0
    time_ns: int | None = None
    metadata: bytes = b""
    loss_mask: bytes = b""
    time_known: bool = True  # Unless `time_ns` is None.


class Times(NamedTuple):
    """One for each block of a batch."""

    ns: NDArray[np.int64]
    are_known: NDArray[np.bool_]


class Notes(NamedTuple):
    by_block: Mapping[int, Note]  # By place in the batch. A plain block needs none.
    ns_per_block: float | None = None  # Given when the later blocks' times follow from the first.
    times: Times | None = None  # For the blocks with no Note, which the first and last have.

    def time_of(self, place: int) -> int | None:
        own, first = self.by_block.get(place, _PLAIN).time_ns, self.by_block.get(0, _PLAIN).time_ns
        if own is not None or first is None or self.ns_per_block is None:
            return own
        return first + round(place * self.ns_per_block)


_PLAIN = Note()


class Details(NamedTuple):
    """A private copy of all that is said of a batch, which outlasts its slots."""

    descriptors: bytes
    metadata: dict[int, bytes]  # By place in the batch, as is `loss_masks`.
    loss_masks: dict[int, bytes]

    def each_descriptor(self) -> list[Descriptor]:
        return [_as_named(Descriptor, each) for each in _LAYOUT.iter_unpack(self.descriptors)]

    def times(self) -> Times:
        return _times_in(self.descriptors)


def _times_in(table: bytes | bytearray) -> Times:
    """Views of those fields."""
    count, stride = len(table) // DESCRIPTOR_BYTES, (DESCRIPTOR_BYTES,)
    ns = np.ndarray(count, np.int64, table, _TIME_NS, stride)
    return Times(ns, np.ndarray(count, np.bool_, table, _TIME_KNOWN, stride))


class DescriptorTable:
    """Takes slots, not block numbers. No range crosses the end of the ring."""

    def __init__(self, segment: Segment) -> None:
        ring, self._segment, self._bytes = segment.description, segment, segment.bytes
        self._start = segment.layout.descriptors
        self._block_rows, self._mask_bytes = ring.shape[0], ring.mask_bytes
        self._places = np.arange(ring.slots, dtype=np.uint64)
        self._row_offsets = self._places * np.uint64(self._block_rows)

    def write(
        self, slot: int, rows: int, offset: int, gap: int, dropped: int, note: Note | None
    ) -> None:
        """Describe one block."""
        start, now = self._start + slot * DESCRIPTOR_BYTES, monotonic_ns()
        if note is None:
            packed = _pack(offset, rows, 0, gap, time_ns(), now, dropped, 0, 1, False, False)
        else:
            missing, when, metadata, loss_mask, is_known = note
            flags = is_known and when is not None, bool(missing or metadata)
            when = time_ns() if when is None else when
            packed = _pack(offset, rows, missing, gap, when, now, dropped, len(metadata), 1, *flags)
            if metadata:
                self._segment.store(self._metadata_at(slot), metadata)
            if loss_mask:
                self._segment.store(self._mask_at(slot), loss_mask)
        self._bytes[start : start + DESCRIPTOR_BYTES] = packed

    def write_many(
        self, slots: range, rows: int, offset: int, gap: int, dropped: int, notes: Notes | None
    ) -> None:
        """Describe neighbouring blocks, all full but the last."""
        count, full, stride = len(slots), self._block_rows, (DESCRIPTOR_BYTES,)
        plain = _pack(offset, full, 0, 0, time_ns(), monotonic_ns(), dropped, 0, 1, False, False)
        table = bytearray(plain * count)
        offsets = np.ndarray(count, np.uint64, table, 0, stride)
        offsets += self._row_offsets[:count]
        if notes is not None and notes.ns_per_block is not None:
            (times, known), first = _times_in(table), notes.time_of(0)
            assert first is not None
            times[:] = np.rint(self._places[:count] * notes.ns_per_block)
            times += first
            known[:] = True
        elif notes is not None and notes.times is not None:
            for column, given in zip(_times_in(table), notes.times, strict=True):
                column[:] = given[:count]
        start = self._start + slots.start * DESCRIPTOR_BYTES
        self._bytes[start : start + len(table)] = table
        if notes is None and not gap and rows == count * full:
            return
        notes = notes or Notes({})
        for place in {0, count - 1, *notes.by_block}:
            note = notes.by_block.get(place, _PLAIN)
            note = note._replace(time_ns=notes.time_of(place))
            before, own_gap = place * full, 0 if place else gap
            own_rows = min(rows - before, full)
            self.write(slots[place], own_rows, offset + before, own_gap, dropped, note)

    def read(self, slot: int, most: int) -> Descriptor:
        """Up to `most` blocks as one batch, which ends after a short block and before a gap."""
        start = self._start + slot * DESCRIPTOR_BYTES
        if most == 1:
            return _as_named(Descriptor, _unpack(self._bytes, start))
        table = self._bytes[start : start + most * DESCRIPTOR_BYTES].tobytes()
        first, count = _as_named(Descriptor, _unpack(table)), most
        last = _as_named(Descriptor, _unpack(table, -DESCRIPTOR_BYTES))
        if not self._runs_on(first, last, most - 1):
            each = Details(table, {}, {}).each_descriptor()
            count = next(at for at in range(1, most) if not self._runs_on(first, each[at], at))
            last, table = each[count - 1], table[: count * DESCRIPTOR_BYTES]
        rows, missing = (count - 1) * self._block_rows + last.rows, 0
        if has_notes := 1 in table[_HAS_NOTES::DESCRIPTOR_BYTES]:
            missing = sum(each.missing_rows for each in Details(table, {}, {}).each_descriptor())
        # From `dropped_rows` to `metadata_bytes`, it is the first block's.
        fields = (first.offset, rows, missing, *first[3:8], count, first.time_known, has_notes)
        return _as_named(Descriptor, fields)

    def details(self, slot: int, batch: Descriptor) -> Details:
        load = self._segment.load
        table = load(self._start + slot * DESCRIPTOR_BYTES, batch.blocks * DESCRIPTOR_BYTES)
        details = _as_named(Details, (table, {}, {}))
        for place, each in enumerate(details.each_descriptor() if batch.has_notes else ()):
            if each.metadata_bytes:
                details.metadata[place] = load(self._metadata_at(slot + place), each.metadata_bytes)
            if each.missing_rows and self._mask_bytes:  # Or else the mask is an earlier lap's.
                details.loss_masks[place] = load(self._mask_at(slot + place), self._mask_bytes)
        return details

    def copy(self, slot: int, to_slot: int) -> None:
        """All that is said of one block."""
        segment = self._segment
        for place_of, nbytes in (
            (self._descriptor_at, DESCRIPTOR_BYTES),
            (self._metadata_at, BLOCK_METADATA_BYTES),
            (self._mask_at, self._mask_bytes),
        ):
            segment.store(place_of(to_slot), segment.load(place_of(slot), nbytes))

    def _runs_on(self, first: Descriptor, later: Descriptor, blocks_between: int) -> bool:
        """Whether there is no gap up to the later block, and every block before it is full."""
        is_in_step = later.offset - first.offset == blocks_between * self._block_rows
        return is_in_step and later.dropped_so_far == first.dropped_so_far

    def _descriptor_at(self, slot: int) -> int:
        return self._start + slot * DESCRIPTOR_BYTES

    def _metadata_at(self, slot: int) -> int:
        return self._segment.layout.block_metadata + slot * BLOCK_METADATA_BYTES

    def _mask_at(self, slot: int) -> int:
        return self._segment.layout.loss_masks + slot * self._mask_bytes
