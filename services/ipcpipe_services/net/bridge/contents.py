"""A ring's description, and what is said of a batch of its blocks, as the bodies of messages."""

import math
import re
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import ipcpipe

from ...samples import row_bytes_of
from .requests import MOST_BATCH
from .wire import MOST_OFFSET, PIECE_BYTES, Garbled, from_json, to_json

_NUMBER = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
_BATCH = struct.Struct("<QQQII")
_MOST_MASK_ENTRIES = 1 << 20


@dataclass(frozen=True)
class Ring:
    generation: str
    shape: list  # type: ignore[type-arg]  # `wire.read` needs types that isinstance takes.
    dtype: str | dict  # type: ignore[type-arg]
    metadata: dict  # type: ignore[type-arg]
    loss_mask_shape: list | None  # type: ignore[type-arg]
    offset: int  # As its writer made it.
    start: int  # Where this subscription begins.
    sent_until: int  # An earlier run of the subscriber may have published the rows up to here.

    @classmethod
    def of(cls, reader: ipcpipe.Reader, start: int, sent_until: int) -> "Ring":
        mask = reader.loss_mask_shape and list(reader.loss_mask_shape)
        form = list(reader.shape), _encode_dtype(reader.dtype), reader.metadata
        return cls(reader.generation, *form, mask or None, reader.offset, start, sent_until)

    def numpy_dtype(self) -> np.dtype[Any]:
        """Raises ValueError, TypeError or LookupError for anything but numbers."""
        if isinstance(self.dtype, str):
            return _number(self.dtype)
        names, kinds, shapes, offsets = zip(*self.dtype["fields"], strict=True)
        formats = [(_number(kind), tuple(shape)) for kind, shape in zip(kinds, shapes, strict=True)]
        layout: Any = {"names": names, "formats": formats, "offsets": offsets}
        made: np.dtype[Any] = np.dtype(layout | {"itemsize": self.dtype["itemsize"]})
        return made


class Batch(NamedTuple):
    """Blocks that follow on from each other. All but the last are full."""

    seq: int
    offset: int
    rows: int
    times_ns: NDArray[np.int64]
    times_known: NDArray[np.bool_]
    notes: dict[int, tuple[int, dict[str, Any]]]  # By place: its missing rows, and its metadata.
    loss_mask: NDArray[np.bool_] | None


def blocks_in_a_message(ring: ipcpipe.Reader) -> int:
    by_rows = PIECE_BYTES // (ring.shape[0] * row_bytes_of(ring))
    by_masks = _MOST_MASK_ENTRIES // math.prod(ring.loss_mask_shape or ())
    return max(1, min(by_rows, by_masks))


def describe(block: ipcpipe.ReadBlock) -> bytes:
    mask = block.loss_mask
    notes = [(part.seq - block.seq, part.missing_rows, part.metadata) for part in block.noted_parts]
    text = to_json(notes) if notes else b""
    return b"".join(
        (
            _BATCH.pack(block.seq, block.offset, block.rows, block.count, len(text)),
            block.times_ns.tobytes(),
            block.times_known.tobytes(),
            text,
            b"" if mask is None else np.packbits(mask).tobytes(),
        )
    )


def read_batch(body: bytes, ring: ipcpipe.Writer) -> Batch:
    try:
        seq, offset, rows, count, text_bytes = _BATCH.unpack_from(body)
        if not 0 < count <= MOST_BATCH or offset > MOST_OFFSET:
            raise ValueError
        if not (count - 1) * ring.shape[0] <= rows <= count * ring.shape[0]:
            raise ValueError
        known_at = _BATCH.size + 8 * count
        text_at = known_at + count
        mask_at = text_at + text_bytes
        if mask_at > len(body) or (count > 1 and rows * row_bytes_of(ring) > PIECE_BYTES):
            raise ValueError
        times = np.frombuffer(body, "<i8", count, _BATCH.size)
        known = np.frombuffer(body, np.uint8, count, known_at) != 0
        listed = from_json(body[text_at:mask_at]) if text_bytes else ()
        notes = {range(count).index(place): (missing, dict(own)) for place, missing, own in listed}
        mask = _read_mask(body[mask_at:], rows, ring)
    except (ValueError, TypeError, struct.error):
        raise Garbled("described blocks that its ring cannot have") from None
    return Batch(seq, offset, rows, times, known, notes, mask)


def annotate(claimed: ipcpipe.WriteBlock, batch: Batch, place: int, ring: ipcpipe.Writer) -> None:
    """Say of a claim what was said of the batch's blocks from `place` on."""
    step, stop = ring.shape[0], place + claimed.count
    claimed.rows = min(batch.rows - place * step, claimed.count * step)
    claimed.set_times(batch.times_ns[place:stop], batch.times_known[place:stop])
    parts = claimed.parts if batch.notes else ()
    for at, note in batch.notes.items():
        if place <= at < stop:
            parts[at - place].missing_rows, parts[at - place].metadata = note
    if batch.loss_mask is not None and ring.loss_mask_shape is not None:
        times = ring.loss_mask_shape[0]
        claimed.loss_mask = batch.loss_mask[place * times : stop * times]


def _read_mask(packed: bytes, rows: int, ring: ipcpipe.Writer) -> NDArray[np.bool_] | None:
    if not packed:
        return None
    times, inputs = ring.loss_mask_shape or (0, 0)
    entries = -(-rows * times // ring.shape[0]) * inputs
    if len(packed) != -(-entries // 8):
        raise ValueError
    bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=entries)
    return bits.view(np.bool_).reshape(-1, inputs)


def _encode_dtype(dtype: np.dtype[Any]) -> str | dict[str, Any]:
    if dtype.names is None:
        return dtype.name
    places: Any = dtype.fields
    fields = [(n, dtype[n].base.name, dtype[n].shape, places[n][1]) for n in dtype.names]
    return {"fields": fields, "itemsize": dtype.itemsize}


def _number(name: str) -> np.dtype[Any]:
    if not _NUMBER.fullmatch(name):
        raise ValueError("a ring holds only numbers")
    return np.dtype(name)
