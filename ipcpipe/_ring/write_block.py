"""The blocks that a writer lends out."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._errors import ClosedError
from .._protocol.layout import BLOCK_METADATA_BYTES
from .arguments import check_count, check_time, encode_metadata
from .blocks import Block
from .loans import Draft, Fate, WriteLoan
from .notes import check_loss_mask, check_times, missing_rows_by_block

_AFTER_THE_LOAN = "was published or discarded, or its writer was closed. Claim another."


class WritePart:
    """One block of a claim, from `WriteBlock.parts`, for what differs from block to block.

        with writer.claim(blocks=64) as block:
            block.parts[-1].metadata["mark"] = "pulse"

    Setting a field raises ClosedError once the claim is published or discarded.
    """

    __slots__ = ("_loan", "_place")

    def __init__(self, loan: WriteLoan, place: int) -> None:
        self._loan, self._place = loan, place

    @property
    def seq(self) -> int:
        """The block's number: how many the writer published before it."""
        return self._loan.first + self._place

    @property
    def missing_rows(self) -> int:
        """How many of this block's rows you filled with zeros, for want of data."""
        return self._draft().missing_rows

    @missing_rows.setter
    def missing_rows(self, rows: int) -> None:
        most = self._loan.owner.description.shape[0]
        self._open_draft().missing_rows = check_count("missing_rows", rows, 0, most)

    @property
    def time_ns(self) -> int | None:
        """The Unix time of this block's first row.

        Left as None, it follows from the first block's time and the `sample_rate` in the ring's
        metadata. Without both of those, readers are told that it is not known.
        """
        own, times = self._draft().time_ns, self._loan.times
        return int(times.ns[self._place]) if own is None and times is not None else own

    @time_ns.setter
    def time_ns(self, time_ns: int | None) -> None:
        draft, loan = self._open_draft(), self._loan
        if time_ns is None and loan.times is not None:  # Only a draft can say that it has none.
            for part in (WritePart(loan, place) for place in range(loan.count)):
                part.time_ns, part.time_known = part.time_ns, part.time_known
            loan.times, draft.time_known = None, True
        draft.time_ns = check_time(time_ns)

    @property
    def time_known(self) -> bool:
        """Whether `time_ns` is set. Make it False to pass on another block's time of publish."""
        draft, times = self._draft(), self._loan.times
        if draft.time_ns is None:
            return times is not None and bool(times.are_known[self._place]) and draft.time_known
        return draft.time_known

    @time_known.setter
    def time_known(self, is_known: bool) -> None:
        self._open_draft().time_known = bool(is_known)

    @property
    def metadata(self) -> dict[str, Any]:
        """A dict, of up to 4 KiB as JSON, that travels with this block."""
        draft = self._draft()
        if draft.metadata is None:
            draft.metadata = {}
        return draft.metadata

    @metadata.setter
    def metadata(self, metadata: dict[str, Any] | None) -> None:
        draft = self._open_draft()
        encode_metadata(metadata, BLOCK_METADATA_BYTES)
        draft.metadata = metadata

    def _draft(self) -> Draft:
        return self._loan.drafts.setdefault(self._place, Draft())

    def _open_draft(self) -> Draft:
        if self._loan.array is None:
            raise ClosedError(f"block {self.seq} {_AFTER_THE_LOAN}")
        return self._draft()


class WriteBlock(Block):
    """A claimed slot to fill, or with `claim(blocks=)` several neighbours as one array.

    The array still holds an earlier block's data. Leaving the `with` publishes it, and leaving by
    an exception discards it.

        with writer.claim() as block:
            block.rows = file.readinto(block.array) // row_bytes
            block.time_ns = first_sample_time
    """

    __slots__ = ()
    _after_the_loan = _AFTER_THE_LOAN
    _loan: WriteLoan

    def __init__(self, loan: WriteLoan) -> None:
        self._loan = loan

    @property
    def count(self) -> int:
        """How many blocks were claimed. `array` has `count * writer.shape[0]` rows."""
        return self._loan.count

    @property
    def parts(self) -> tuple[WritePart, ...]:
        """A WritePart for each block, to give it its own time, metadata or missing rows."""
        return tuple(WritePart(self._loan, place) for place in range(self.count))

    @property
    def rows(self) -> int:
        """How many of the array's rows to publish: all, unless you lower it.

        Only the blocks that those rows reach are published, and the last may be short.
        """
        return self._loan.rows

    @rows.setter
    def rows(self, rows: int) -> None:
        self._check_lent()
        self._loan.rows = check_count("rows", rows, 0, len(self._loan.array))

    @property
    def missing_rows(self) -> int:
        """How many of those rows you filled with zeros, for want of data.

        In a claim of several blocks this is their sum, so set it on `parts` instead.
        """
        loan = self._loan
        if loan.loss_mask is not None:
            return sum(missing_rows_by_block(loan.loss_mask, loan.rows, loan.owner.description))
        return sum(draft.missing_rows for draft in loan.drafts.values())

    @missing_rows.setter
    def missing_rows(self, rows: int) -> None:
        self._check_lent()
        if self.count > 1 and rows:
            raise ValueError(
                f"this claim is {self.count} blocks, and readers must know which of them lack "
                "rows. Set missing_rows on each of block.parts."
            )
        for part in self.parts:
            part.missing_rows = rows

    @property
    def loss_mask(self) -> NDArray[np.bool_] | None:
        """Which input lacks which rows: an array of (packet times, inputs), True where lost.

        It is None until you set it, and needs a ring that was made with `loss_mask_shape`. It
        covers the whole claim, and `missing_rows` follows from it.
        """
        return self._loan.loss_mask

    @loss_mask.setter
    def loss_mask(self, mask: ArrayLike | None) -> None:
        self._check_lent()
        self._loan.loss_mask = check_loss_mask(mask, self._loan.owner.description, self.count)

    @property
    def time_ns(self) -> int | None:
        """The Unix time of the first row. Left as None, readers get the time of the publish."""
        return WritePart(self._loan, 0).time_ns

    @time_ns.setter
    def time_ns(self, time_ns: int | None) -> None:
        WritePart(self._loan, 0).time_ns = time_ns

    @property
    def time_known(self) -> bool:
        """Whether `time_ns` is set. Make it False to pass on another block's time of publish."""
        return WritePart(self._loan, 0).time_known

    @time_known.setter
    def time_known(self, is_known: bool) -> None:
        WritePart(self._loan, 0).time_known = is_known

    @property
    def metadata(self) -> dict[str, Any]:
        """A dict, of up to 4 KiB as JSON, that travels with the (first) block."""
        return WritePart(self._loan, 0).metadata

    @metadata.setter
    def metadata(self, metadata: dict[str, Any] | None) -> None:
        WritePart(self._loan, 0).metadata = metadata

    def set_times(self, times_ns: ArrayLike, known: ArrayLike = True) -> None:
        """Set every block's `time_ns` and `time_known` at once, which is quicker than by `parts`.

            out.set_times(block.times_ns, block.times_known)

        It never waits. Raises ValueError or TypeError unless there is an integer for each block.
        """
        self._check_lent()
        self._loan.times = check_times(times_ns, known, self.count)
        for draft in self._loan.drafts.values():
            draft.time_ns, draft.time_known = None, True

    def __setitem__(self, name: str, values: Any) -> None:
        field = self[name]
        field[...] = self._loan.tracker.bring_here(values, field.dtype)

    def publish(self) -> None:
        """Send the block. It never waits: an upload is only queued.

        If an earlier claim is still open, this one is sent when that has ended. Raises ValueError
        or TypeError if a field is wrong, and the block is then still yours. Raises ClosedError if
        it was already published or discarded, or its writer was closed.

            block = writer.claim()
            block.array[:] = samples
            block.publish()
        """
        loan = self._loan
        if loan.array is None:
            self._check_lent()
        loan.owner.call(loan.owner.publish, loan)

    def discard(self) -> None:
        """Give the slots back unsent. It never waits, and does nothing once the claim has ended.

        If a later claim is published, or rows were skipped after it, readers get empty blocks in
        this one's place.

            block = writer.claim()
            if not source.read_into(block.array):
                block.discard()
        """
        loan = self._loan
        if loan.fate is None and loan.owner.closed_because is None:
            loan.owner.call(loan.owner.discard, loan)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        loan = self._loan
        try:
            # One that was cut off raises here, so that it does not pass for sent.
            if error_type is None and (loan.fate is None or loan.fate is Fate.CUT_OFF):
                self.publish()
        finally:
            if loan.fate is None:
                self.discard()

    def _dtype(self) -> np.dtype[Any]:
        return self._loan.owner.description.dtype
