"""Checking what a writer says of its blocks, and encoding it for the descriptors."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._protocol.description import Description
from .._protocol.descriptors import Note, Notes, Times
from .._protocol.layout import BLOCK_METADATA_BYTES
from .arguments import check_time, encode_metadata
from .loans import Draft, WriteLoan

_NOTHING_SET = Draft()
_as_named = tuple.__new__  # A NamedTuple's own constructor is a Python function, and slow.


def blocks_for(rows: int, ring: Description) -> int:
    """No rows at all still make one block."""
    return -(-rows // ring.shape[0]) or 1


def ns_per_row(ring: Description) -> float | None:
    rate = ring.metadata.get("sample_rate")
    if isinstance(rate, bool) or not isinstance(rate, int | float) or not 1e-9 < rate < 1e300:
        return None
    return 1e9 / rate


def check_loss_mask(mask: Any, ring: Description, blocks: int) -> NDArray[np.bool_] | None:
    if mask is None:
        return None
    if ring.loss_mask_shape is None:
        raise ValueError(
            f"ring {ring.name!r} has no room for a loss mask. Give `create` a loss_mask_shape."
        )
    times, inputs = ring.loss_mask_shape
    found: NDArray[Any] = np.asarray(mask)
    if found.dtype != np.bool_:
        raise TypeError(f"loss_mask must be an array of bool, not of {found.dtype}")
    if found.ndim != 2 or found.shape[1] != inputs or len(found) > blocks * times:
        raise ValueError(
            f"loss_mask must have the shape {(blocks * times, inputs)}, or fewer packet times "
            f"with fewer rows, not {found.shape}"
        )
    return found


def missing_rows_by_block(mask: NDArray[np.bool_], rows: int, ring: Description) -> list[int]:
    """A row is missing if it lacks any input."""
    assert ring.loss_mask_shape is not None
    times = ring.loss_mask_shape[0]
    step, lacking = ring.shape[0] // times, np.flatnonzero(mask.any(axis=1))
    lacking = lacking[lacking * step < rows]
    lengths = np.minimum(step, rows - lacking * step)
    sums = np.bincount(lacking // times, lengths, blocks_for(rows, ring))
    return [int(each) for each in sums]


def encode_notes(
    drafts: dict[int, Draft], mask: NDArray[np.bool_] | None, rows: int, ring: Description
) -> Notes:
    """For the blocks that `rows` reaches. Raises ValueError or TypeError, and changes nothing."""
    draft = drafts.get(0, _NOTHING_SET)
    if mask is None and rows <= ring.shape[0] and not draft.missing_rows:
        # The usual case: what the rest would come to, several times faster.
        metadata = encode_metadata(draft.metadata, BLOCK_METADATA_BYTES)
        fields = 0, draft.time_ns, metadata, b"", draft.time_known
        return _as_named(Notes, ({0: _as_named(Note, fields)}, None))
    count, by_block = blocks_for(rows, ring), {}
    masks = {} if mask is None else _cut_mask(mask, rows, ring)
    for place in {*drafts, *masks} if masks else drafts:
        if place < count:
            draft = drafts.get(place, _NOTHING_SET)
            missing_rows, stored_mask = masks.get(place, (0, b""))
            if draft.missing_rows:
                _check_missing_rows(draft, missing_rows, rows - place * ring.shape[0], ring)
            metadata = encode_metadata(draft.metadata, BLOCK_METADATA_BYTES)
            missing_rows = missing_rows or draft.missing_rows
            by_block[place] = Note(
                missing_rows, draft.time_ns, metadata, stored_mask, draft.time_known
            )
    first = drafts.get(0, _NOTHING_SET)
    if (
        count == 1
        or first.time_ns is None
        or not first.time_known
        or not (step := ns_per_row(ring))
    ):
        return Notes(by_block)
    notes = Notes(by_block, step * ring.shape[0])
    check_time(math.ceil((count - 1) * step * ring.shape[0]))
    check_time(notes.time_of(count - 1))
    return notes


def check_times(times_ns: Any, known: Any, count: int) -> Times:
    ns, are_known = np.asarray(times_ns), np.asarray(known)
    if ns.dtype.kind != "i" or are_known.dtype != np.bool_:
        raise TypeError(
            f"set_times takes signed integers and bools, not {ns.dtype} and {are_known.dtype}"
        )
    if ns.shape != (count,) or are_known.shape not in ((), (count,)):
        raise ValueError(f"set_times takes one time for each of the claim's {count} blocks")
    return Times(ns.astype(np.int64), np.full(count, are_known))


def encode_with_times(loan: WriteLoan, times: Times, ring: Description) -> Notes:
    """As `encode_notes`. A time that has been set on a part since outranks `times`."""
    by_block = dict(encode_notes(loan.drafts, loan.loss_mask, loan.rows, ring).by_block)
    for place in {0, blocks_for(loan.rows, ring) - 1, *by_block}:
        note = by_block.get(place, Note())
        if note.time_ns is None:
            is_known = note.time_known and bool(times.are_known[place])
            by_block[place] = note._replace(time_ns=int(times.ns[place]), time_known=is_known)
    return Notes(by_block, times=times)


def _cut_mask(
    mask: NDArray[np.bool_], rows: int, ring: Description
) -> dict[int, tuple[int, bytes]]:
    """The missing rows and the stored mask of each block that lacks anything."""
    assert ring.loss_mask_shape is not None
    times = ring.loss_mask_shape[0]
    needed = -(-rows * times // ring.shape[0])
    if len(mask) < needed:
        raise ValueError(f"loss_mask has {len(mask)} packet times, but {rows} rows take {needed}")
    return {
        place: (missing, mask[place * times :][:times].tobytes().ljust(ring.mask_bytes, b"\0"))
        for place, missing in enumerate(missing_rows_by_block(mask, rows, ring))
        if missing
    }


def _check_missing_rows(draft: Draft, by_the_mask: int, rows: int, ring: Description) -> None:
    if draft.missing_rows > rows:
        raise ValueError(f"missing_rows is {draft.missing_rows}, but rows is only {rows}")
    if ring.loss_mask_shape is not None and draft.missing_rows != by_the_mask:
        raise ValueError(
            f"missing_rows is {draft.missing_rows}, but the loss mask marks {by_the_mask}. On ring "
            f"{ring.name!r}, set only loss_mask: missing_rows follows from it."
        )
