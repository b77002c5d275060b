"""Turning one writer's complete blocks into loans, and counting what was lent."""

import math
from time import monotonic
from typing import NamedTuple

from .._protocol.descriptors import Descriptor
from .._protocol.read_cursor import Ending, Pending
from .attachment import Attachment
from .loans import ReadingOwner, ReadLoan


class Progress(NamedTuple):
    """All that taking a block changes, so that one store can undo it."""

    next_block: int = 0
    blocks: int = 0
    rows: int = 0
    missing_rows: int = 0
    dropped_rows: int = 0
    skipped_blocks: int = 0
    writer_drops: int | None = None  # The writer's count, as of our last block from it.


_as_named = tuple.__new__  # Skips a Python call.


class Lender:
    """Every block, in place. Nothing here waits for the writer: the reader polls it."""

    def __init__(self, owner: ReadingOwner, attachment: Attachment, so_far: Progress | None):
        self.owner, self.attachment = owner, attachment
        self.description = ring = attachment.description
        self.cursor = attachment.cursor
        start = self.cursor.start
        self.progress = (so_far or Progress())._replace(
            next_block=start, writer_drops=None if start else 0
        )
        self.held: dict[int, ReadLoan] = {}  # By first block, oldest first.
        self.is_finished = False  # The writer has gone, and has nothing more to give.
        self.batch_due = math.inf  # When a batch that is being left to grow must be lent.
        self._blocks_before_restart = -1 if so_far is None else so_far.blocks
        self._importer, self._releases = attachment.importer, attachment.releases
        self._slots, self._block_rows = ring.slots, ring.shape[0]
        self._most, self._batch_wait = attachment.options.batch, attachment.options.batch_wait
        self._blocks_ahead = 0  # How many more than it lends must be published.

    def poll(self, *, hurry: bool = False) -> ReadLoan | Pending:
        """The next batch, if it is complete. Nothing changes until `take`."""
        first = self.progress.next_block
        batch = self.cursor.find(first, self._most)
        if isinstance(batch, Pending):
            return batch
        if self._batch_wait and (why := self._leave_to_grow(first, batch, batch.blocks, hurry)):
            return why
        return self._in_place(first, batch)

    def take(self, loan: ReadLoan) -> None:
        if self.held and self._releases is not None:
            # A reader that gathers blocks could wait for a slot whose release it has put off.
            self._releases.flush()
        was, batch, first = self.progress, loan.descriptor, loan.first
        loan.restarted = restarted = was.blocks == self._blocks_before_restart
        loan.skipped_blocks = skipped = first if restarted else first - was.next_block
        known = was.writer_drops
        dropped = batch.dropped_rows if known is None else batch.dropped_so_far - known
        self.held[first] = loan
        self.progress = _as_named(
            Progress,
            (
                first + batch.blocks,
                was.blocks + batch.blocks,
                was.rows + batch.rows,
                was.missing_rows + batch.missing_rows,
                was.dropped_rows + dropped,
                was.skipped_blocks + skipped,
                batch.dropped_so_far,
            ),
        )

    def untake(self, loan: ReadLoan, progress: Progress) -> None:
        """Undo `take`, however far it got."""
        loan.array = loan.extended = None
        self.held.pop(loan.first, None)
        self.progress = progress

    def give_back(self, loan: ReadLoan) -> None:
        """May be interrupted and repeated."""
        loan.array = loan.extended = None
        held, stop = self.held, self.progress.next_block
        if loan.first not in held:
            return
        # Only then may its record be put off: we could not be waiting for a slot that it keeps.
        is_in_order = len(held) == 1 and loan.first + loan.descriptor.blocks == stop
        if not is_in_order:
            stop = next((first for first in held if first != loan.first), stop)
        if self._releases is not None:
            self._releases.release(stop, loan.streams, is_in_order)
        self.cursor.release(stop)
        del held[loan.first]

    def end_loans(self) -> None:
        """Forget what is still held, without telling the writer."""
        for loan in self.held.values():
            loan.array = loan.extended = None
        self.held.clear()

    def awaited_head(self) -> int:
        """How many blocks must have been published before another can be lent."""
        return self.progress.next_block + 1 + self._blocks_ahead

    def is_blocked_by_itself(self) -> bool:
        """Whether the writer cannot publish what we need until we release something."""
        return bool(self.held) and self.awaited_head() > next(iter(self.held)) + self._slots

    def is_settled(self) -> bool:
        """Whether nothing of ours, held or queued, can still read the ring."""
        return not self.held and (self._releases is None or self._releases.is_idle())

    def check_health(self) -> None:
        self._importer.check_health()
        if self._releases is not None:
            self._releases.flush()  # An error may have kept the timer from it.

    def count_the_end(self) -> None:
        """Count what was lost after the last block, which no block can tell of. May be repeated."""
        was, cursor = self.progress, self.cursor
        if cursor.ending is Ending.CLOSED and was.writer_drops is not None:
            dropped = cursor.dropped_rows()
            self.progress = was._replace(
                next_block=cursor.head,
                dropped_rows=was.dropped_rows + dropped - was.writer_drops,
                skipped_blocks=was.skipped_blocks + cursor.head - was.next_block,
                writer_drops=dropped,
            )

    def _in_place(self, first: int, batch: Descriptor) -> ReadLoan:
        slot, importer, details = first % self._slots, self._importer, None
        if batch.rows == self._block_rows:
            array = importer.views[slot]
        else:
            array = importer.all_rows[
                slot * self._block_rows : slot * self._block_rows + batch.rows
            ]
        if batch.blocks > 1 or batch.metadata_bytes or batch.missing_rows:
            details = self.cursor.descriptors.details(slot, batch.blocks)
        return ReadLoan(self, first, batch, details, array, importer.tracker)

    def _leave_to_grow(
        self, first: int, batch: Descriptor, lendable: int, hurry: bool
    ) -> Pending | None:
        """What a batch should wait for, if anything. `lendable` of its blocks could go now."""
        self.batch_due, stop = math.inf, first + batch.blocks
        due = min(batch.published_ns / 1e9, monotonic()) + self._batch_wait
        if hurry or lendable >= self._most or monotonic() >= due:
            return None
        if not self._has_room_for(stop) or not self.cursor.can_grow(first, batch):
            return None
        if self._releases is not None:
            self._releases.flush()  # The rest of the batch may need those slots.
        self.batch_due = due
        return Pending.UNPUBLISHED if stop >= self.cursor.head else Pending.IN_FLIGHT

    def _has_room_for(self, block: int) -> bool:
        """Whether the writer can publish it before we release anything."""
        return block < next(iter(self.held), self.progress.next_block) + self._slots
