"""What shared memory says of each block: its descriptor, its metadata and its loss mask."""

import struct
from collections.abc import Mapping
from time import monotonic_ns, time_ns
from typing import NamedTuple

import numpy as np

from .layout import BLOCK_METADATA_BYTES, DESCRIPTOR_BYTES, WORD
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


_LAYOUT = struct.Struct("=QQQQqQQHH?3x")
_TYPES = ("u8", "u8", "u8", "u8", "i8", "u8", "u8", "u2", "u2", "?")
_DTYPE = np.dtype(list(zip(Descriptor._fields, _TYPES, strict=True)), align=True)
_WORDS = DESCRIPTOR_BYTES // WORD
_ROWS, _MISSING_ROWS, _DROPPED_ROWS = 1, 2, 3  # Words of a descriptor.
_METADATA_HALFWORD = Descriptor._fields.index("metadata_bytes") * WORD // 2

_pack, _unpack, _as_named = _LAYOUT.pack, _LAYOUT.unpack_from, tuple.__new__


class Note(NamedTuple):
    """What a writer has said of one block, beyond its rows."""

    missing_rows: int = 0
    time_ns: int | None = None
    metadata: bytes = b""
    loss_mask: bytes = b""


class Notes(NamedTuple):
    by_block: Mapping[int, Note]  # By place in the batch. A plain block needs none.
    ns_per_block: float | None = None  # Given when the later blocks' times follow from the first.

    def time_of(self, place: int) -> int | None:
        own, first = self.by_block.get(place, _PLAIN).time_ns, self.by_block.get(0, _PLAIN).time_ns
        if own is not None or first is None or self.ns_per_block is None:
            return own
        return first + round(place * self.ns_per_block)


_PLAIN, NO_NOTES = Note(), Notes({})


class Details(NamedTuple):
    """A private copy of all that is said of a batch, which outlasts its slots."""

    descriptors: bytes
    metadata: dict[int, bytes]  # By place in the batch, as is `loss_masks`.
    loss_masks: dict[int, bytes]

    def each_descriptor(self) -> list[Descriptor]:
        return [Descriptor(*fields) for fields in _LAYOUT.iter_unpack(self.descriptors)]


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
        start, published = self._start + slot * DESCRIPTOR_BYTES, monotonic_ns()
        if note is None:
            packed = _pack(offset, rows, 0, gap, time_ns(), published, dropped, 0, 1, False)
        else:
            missing, when, metadata, loss_mask = note
            when, is_known = (time_ns(), False) if when is None else (when, True)
            size = len(metadata)
            packed = _pack(offset, rows, missing, gap, when, published, dropped, size, 1, is_known)
            if metadata:
                self._segment.store(self._metadata_at(slot), metadata)
            if loss_mask:
                self._segment.store(self._mask_at(slot), loss_mask)
        self._bytes[start : start + DESCRIPTOR_BYTES] = packed

    def write_many(
        self, slots: range, rows: int, offset: int, gap: int, dropped: int, notes: Notes
    ) -> None:
        """Describe neighbouring blocks, all full but the last."""
        count, full = len(slots), self._block_rows
        plain = _pack(offset, full, 0, 0, time_ns(), monotonic_ns(), dropped, 0, 1, False)
        table = bytearray(plain * count)
        copies = np.frombuffer(table, _DTYPE)
        copies["offset"] += self._row_offsets[:count]
        if notes.ns_per_block is not None:
            later = np.rint(self._places[:count] * notes.ns_per_block).astype(np.int64)
            copies["time_ns"] = later + notes.time_of(0)
            copies["time_known"] = True
        self._bytes[self._start + slots[0] * DESCRIPTOR_BYTES :][: len(table)] = table
        for place in {0, count - 1, *notes.by_block}:
            note = notes.by_block.get(place, _PLAIN)
            note = Note(note.missing_rows, notes.time_of(place), note.metadata, note.loss_mask)
            before, own_gap = place * full, 0 if place else gap
            self.write(
                slots[place], min(rows - before, full), offset + before, own_gap, dropped, note
            )

    def read(self, slot: int, most: int) -> Descriptor:
        """Up to `most` blocks as one batch, which ends after a short block and before a gap."""
        first = _as_named(Descriptor, _unpack(self._bytes, self._start + slot * DESCRIPTOR_BYTES))
        if most == 1:
            return first
        rows = self._column(slot, most, _ROWS)
        gaps = self._column(slot + 1, most - 1, _DROPPED_ROWS)
        count = most
        if rows.count(self._block_rows) != most or any(gaps):
            ends = (at + 1 for at, gap in enumerate(gaps) if gap or rows[at] != self._block_rows)
            count = next(ends, most)
        missing_rows = sum(self._column(slot, count, _MISSING_ROWS))
        return first._replace(blocks=count, rows=sum(rows[:count]), missing_rows=missing_rows)

    def details(self, slot: int, count: int) -> Details:
        load = self._segment.load
        copy = load(self._start + slot * DESCRIPTOR_BYTES, count * DESCRIPTOR_BYTES)
        details = Details(copy, {}, {})
        sizes = memoryview(copy).cast("H")[_METADATA_HALFWORD :: DESCRIPTOR_BYTES // 2].tolist()
        if any(sizes):
            for place, nbytes in enumerate(sizes):
                details.metadata[place] = load(self._metadata_at(slot + place), nbytes)
        if self._mask_bytes:
            for place, missing_rows in enumerate(self._column(slot, count, _MISSING_ROWS)):
                if missing_rows:  # Otherwise the slot's mask is an earlier lap's.
                    details.loss_masks[place] = load(self._mask_at(slot + place), self._mask_bytes)
        return details

    def _column(self, slot: int, count: int, word: int) -> list[int]:
        first = self._start // WORD + slot * _WORDS + word
        return self._segment.words[first : first + count * _WORDS : _WORDS].tolist()

    def _metadata_at(self, slot: int) -> int:
        return self._segment.layout.block_metadata + slot * BLOCK_METADATA_BYTES

    def _mask_at(self, slot: int) -> int:
        return self._segment.layout.loss_masks + slot * self._mask_bytes
