"""Lending private copies, which are checked after they are made."""

import math
from time import monotonic_ns

from .._faults import Point, armed, reach
from .._protocol.read_cursor import Pending
from .attachment import Attachment
from .counting import counts_through
from .lender import Lender
from .loans import Counts, ReadingOwner, ReadLoan

STALE_NS = 100_000_000  # A lossy reader passes over a block this old, if there is a newer one.
_RETRY_NS = 10_000_000
_LOSSY_QUEUE = 4  # How many released copies may wait for their kernels.


class LossyLender(Lender):
    """It holds nothing of the ring's, so the writer never waits for it."""

    def __init__(self, owner: ReadingOwner, attachment: Attachment, so_far: Counts | None):
        super().__init__(owner, attachment, so_far)
        self._most = min(self._most, self._slots // 2)  # More would count as having fallen behind.
        self._skipped_before = (so_far or Counts()).skipped_blocks
        self._torn = (-1, 0)  # The head and the time when a copy was last overwritten.

    def poll(self, hurry: bool) -> ReadLoan | Pending:
        cursor, stale_ns = self.cursor, STALE_NS + int(self._batch_wait * 1e9)
        first = cursor.lossy_start(self.last.stop, self._most, stale_ns)
        if first >= cursor.head or self._awaits_a_fresh_start():
            return Pending.UNPUBLISHED
        buffer = self._free_buffer()
        if buffer is None:
            return Pending.OWN_KERNELS
        if armed:
            reach(Point.BEFORE_LOSSY_DESCRIPTORS)
        batch = cursor.find(first, self._most)
        if isinstance(batch, Pending):
            return batch
        if not cursor.is_intact(first):  # Then `batch` may be anything, and is no guide to a copy.
            return self._try_again()
        if self._batch_wait and (why := self._leave_to_grow(first, batch, batch.blocks, hurry)):
            return why
        if armed:
            reach(Point.BEFORE_LOSSY_COPY, first)
        slot, importer = first % self._slots, self._importer
        details = cursor.descriptors.details(slot, batch)
        rows = range(slot * self._block_rows, slot * self._block_rows + batch.rows)
        copy = importer.copy_rows(buffer, self._most * self._block_rows, [rows])
        if not cursor.is_intact(first):
            return self._try_again()
        loan = ReadLoan(self, first, batch, copy, importer.tracker)
        loan.details, loan.buffer = details, buffer
        return loan

    def take(self, loan: ReadLoan) -> None:
        super().take(loan)
        self._show_progress()

    def untake(self, loan: ReadLoan) -> None:
        super().untake(loan)
        self._show_progress()

    def give_back(self, loan: ReadLoan) -> None:
        loan.array = loan.extended = None
        if loan.first in self.held:
            self._importer.protect_copy(loan.buffer, loan.streams)
            del self.held[loan.first]
        self._show_progress()

    def is_blocked_by_itself(self) -> bool:
        return len(self.held) >= self._slots

    def is_settled(self) -> bool:
        return not self.held and all(map(self._importer.is_copy_free, range(self._slots)))

    def _has_room_for(self, block: int) -> bool:
        return True

    def _show_progress(self) -> None:
        skipped_blocks = counts_through(self.last).skipped_blocks - self._skipped_before
        self.cursor.show_lossy_progress(self._oldest_block(), skipped_blocks)

    def _try_again(self) -> Pending:
        """Only a live writer tears a copy, so this is never taken for the end of the stream."""
        self.batch_due = math.inf
        self.cursor.look()
        self._torn = (self.cursor.head, monotonic_ns())
        return Pending.UNPUBLISHED

    def _awaits_a_fresh_start(self) -> bool:
        """A copy has most time if it starts right at a publish, so wait a little for one."""
        head, torn_ns = self._torn
        is_recent = monotonic_ns() - torn_ns < _RETRY_NS
        return head == self.cursor.head and self.cursor.ending is None and is_recent

    def _free_buffer(self) -> int | None:
        in_use = {loan.buffer for loan in self.held.values()}
        for buffer in range(min(len(in_use) + _LOSSY_QUEUE, self._slots)):
            if buffer not in in_use and self._importer.is_copy_free(buffer):
                return buffer
        return None
