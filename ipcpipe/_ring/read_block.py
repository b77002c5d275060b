"""The blocks that a reader lends out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._devices.interface import Array
from .._protocol.descriptors import Descriptor
from .arguments import decode_metadata
from .blocks import Block
from .loans import ReadLoan


def is_failure(error_type: type[BaseException] | None) -> bool:
    """A generator that is dropped in the middle of a `with` has not failed."""
    return error_type is not None and error_type is not GeneratorExit


@dataclass(frozen=True)
class ReadPart:
    """One block of a batch, from `ReadBlock.parts`. Each field is as `ReadBlock` describes it.

    Its rows are `block.array[part.offset - block.offset :][: part.rows]`.
    """

    seq: int
    offset: int
    rows: int
    missing_rows: int
    dropped_rows: int
    time_ns: int
    time_known: bool
    metadata: dict[str, Any]


class ReadBlock(Block):
    """A received block, or with `attach(batch=)` several neighbours as one array.

    The writer cannot reuse its slots until it is released: by `release`, by leaving its `with`, or
    by the next step of the reader's loop. Other readers share the array, so do not write to it.
    The other fields can still be read after the release. In a group, leaving its `with` by an
    exception hands it back for another try.

        with reader.receive() as block:
            total += block.array.sum()
        print(block.seq, block.rows)
    """

    __slots__ = ("_metadata", "_parts")
    _after_the_loan = "was released, and its slot may hold later data. Copy what you keep."
    _loan: ReadLoan
    _metadata: dict[str, Any]  # Decoded on first use, as is `_parts`.
    _parts: tuple[ReadPart, ...]

    def __init__(self, loan: ReadLoan) -> None:
        self._loan = loan

    @property
    def extended(self) -> Array:
        """`array`, then up to `lookahead` rows of the block after it, in one piece."""
        self._check_lent()
        self._loan.tracker.note_current(self._loan.streams)
        return self._loan.extended

    @property
    def count(self) -> int:
        """How many blocks this is: 1, unless the reader batches."""
        return self._loan.descriptor.blocks

    @property
    def offset(self) -> int:
        """The first row's index in the whole stream, dropped rows included."""
        return self._loan.descriptor.offset

    @property
    def rows(self) -> int:
        """The length of `array`."""
        return self._loan.descriptor.rows

    @property
    def missing_rows(self) -> int:
        """How many of those rows the writer filled with zeros, wholly or for some input."""
        return self._loan.descriptor.missing_rows

    @property
    def dropped_rows(self) -> int:
        """How many rows the writer dropped just before this block. A batch has no gap inside."""
        return self._loan.descriptor.dropped_rows

    @property
    def time_ns(self) -> int:
        """The Unix time of the first row if `time_known`, or else of the publish."""
        return self._loan.descriptor.time_ns

    @property
    def time_known(self) -> bool:
        """Whether `time_ns` is the samples' own time, as the writer gave it."""
        return self._loan.descriptor.time_known

    @property
    def skipped_blocks(self) -> int:
        """How many blocks this reader passed over just before this one."""
        return self._loan.skipped_blocks

    @property
    def restarted(self) -> bool:
        """Whether this is the first block from a new writer, after a reconnection."""
        return self._loan.restarted

    @property
    def redelivered(self) -> bool:
        """Whether a member of this reader's group had it before, and died or failed."""
        return self._loan.redelivered

    @property
    def metadata(self) -> dict[str, Any]:
        """The dict that the writer sent with the (first) block. `parts` has each block's."""
        if not hasattr(self, "_metadata"):
            self._metadata = self._metadata_of(0)
        return self._metadata

    @property
    def parts(self) -> tuple[ReadPart, ...]:
        """A ReadPart for each block of the batch. They are made only when you ask.

        for part in block.parts:
            if "frequency" in part.metadata:
                retune(part.offset, part.metadata["frequency"])
        """
        if not hasattr(self, "_parts"):
            loan = self._loan
            descriptors = loan.details.each_descriptor() if loan.details else [loan.descriptor]
            self._parts = tuple(map(self._part, range(len(descriptors)), descriptors))
        return self._parts

    @property
    def noted_parts(self) -> tuple[ReadPart, ...]:
        """Only the `parts` that have metadata or missing rows. With none, it costs nothing."""
        if not self._loan.descriptor.has_notes:
            return ()
        return tuple(part for part in self.parts if part.missing_rows or part.metadata)

    @property
    def times_ns(self) -> NDArray[np.int64]:
        """Each block's `time_ns`, as a NumPy array."""
        details = self._loan.details
        return np.array(details.times().ns if details else [self.time_ns], np.int64)

    @property
    def times_known(self) -> NDArray[np.bool_]:
        """Each block's `time_known`, as a NumPy array."""
        details = self._loan.details
        return np.array(details.times().are_known if details else [self.time_known], np.bool_)

    @property
    def loss_mask(self) -> NDArray[np.bool_] | None:
        """Which input lacks which rows: a NumPy array of (packet times, inputs), True where lost.

        It covers the whole batch, and a packet time is `shape[0] // loss_mask_shape[0]` rows. It
        is None when nothing is missing, and on a ring that was made with no `loss_mask_shape`.
        """
        details, ring = self._loan.details, self._loan.source.description
        if details is None or not details.loss_masks or ring.loss_mask_shape is None:
            return None
        times, inputs = ring.loss_mask_shape
        mask = np.zeros((self.count, times * inputs), np.bool_)
        for place, stored in details.loss_masks.items():
            mask[place] = np.frombuffer(stored, np.bool_)
        return mask.reshape(-1, inputs)[: -(-self.rows * times // ring.shape[0])]

    def release(self) -> None:
        """Give the slots back, once the work that is queued on them so far is done.

        It never waits, and may be repeated. Afterwards `array` raises ClosedError, and an array
        that you kept may show later data.

            block = reader.receive()
            kernel(block.array)
            block.release()
        """
        loan = self._loan
        owner = loan.source.owner
        if loan.array is not None and owner.closed_because is None:
            owner.call(owner.release, loan)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._loan.has_failed = is_failure(error_type)
        self.release()

    def _dtype(self) -> np.dtype[Any]:
        return self._loan.source.description.dtype

    def _part(self, place: int, descriptor: Descriptor) -> ReadPart:
        return ReadPart(
            seq=self._loan.first + place,
            offset=descriptor.offset,
            rows=descriptor.rows,
            missing_rows=descriptor.missing_rows,
            dropped_rows=descriptor.dropped_rows if place else self.dropped_rows,
            time_ns=descriptor.time_ns,
            time_known=descriptor.time_known,
            metadata=self._metadata_of(place) if place else self.metadata,
        )

    def _metadata_of(self, place: int) -> dict[str, Any]:
        details = self._loan.details
        return decode_metadata(details.metadata.get(place, b"") if details else b"")
