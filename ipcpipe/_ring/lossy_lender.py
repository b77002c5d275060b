"""Lending private copies, which are checked after they are made."""

import math
from time import monotonic_ns

from .._faults import Point, armed, reach
from .._protocol.descriptors import Descriptor
from .._protocol.read_cursor import Pending
from .attachment import Attachment
from .core import log
from .counting import counts_through
from .lender import Lender
from .loans import ReadingOwner, ReadLoan

STALE_NS = 100_000_000  # A lossy reader passes over a block this old, if there is a newer one.
_RETRY_NS = 10_000_000
_LOSSY_QUEUE = 4  # How many released copies may wait for their kernels.

_SHALLOW_SLOTS = 4
_STARVING_TEARS, _STARVING_NS = 5, 500_000_000
_WHY_COPIES_FAIL = (
    "the writer never waits for such a reader, so a copy must be over before the writer is back at "
    "its slot. Give the ring more slots"
)


class LossyLender(Lender):
    """It holds nothing of the ring's, so the writer never waits for it."""

    def __init__(self, owner: ReadingOwner, attachment: Attachment, previous: Lender | None):
        super().__init__(owner, attachment, previous)
        # More would count as having fallen behind.
        self._largest_batch = min(attachment.options.batch, self._slots // 2)
        self._skipped_before = counts_through(self.last).skipped_blocks
        self._is_latest = attachment.options.latest
        self._torn = (-1, 0)  # The head and the time when a copy was last overwritten.
        self._tears, self._first_tear_ns = 0, 0  # Since the last good copy.
        self._has_warned = False
        # A good copy that only `select` has seen. It has promised that `receive` will not wait.
        self._untaken: ReadLoan | None = None
        if self._slots <= _SHALLOW_SLOTS and previous is None:
            log.warning(
                "ring %r has only %d slots, so a %s reader may get few blocks or none if the "
                "writer runs flat out: %s.",
                self.description.name,
                self._slots,
                attachment.options.lossy_option,
                _WHY_COPIES_FAIL,
            )

    def poll(self, hurry: bool) -> ReadLoan | Pending:
        if self._untaken is not None and self._untaken.descriptor.blocks > self._most_blocks():
            self._untaken = None
        found = self._copy_next(hurry)
        if isinstance(found, ReadLoan):
            self._untaken = found
        return self._untaken or found

    def starvation(self) -> str | None:
        if self._tears < _STARVING_TEARS or monotonic_ns() - self._torn[1] > _STARVING_NS:
            return None
        return (
            f"this reader's last {self._tears:,} copies were overwritten, in a ring of "
            f"{self._slots} slots: {_WHY_COPIES_FAIL}"
        )

    def take(self, loan: ReadLoan) -> None:
        self._untaken, self._tears = None, 0
        super().take(loan)
        self._show_progress()

    def end_loans(self) -> None:
        self._untaken = None
        super().end_loans()

    def untake(self, loan: ReadLoan) -> None:
        self._untaken = None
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

    def _copy_next(self, hurry: bool) -> ReadLoan | Pending:
        cursor = self.cursor
        stale_ns = -math.inf if self._is_latest else STALE_NS + self._batch_wait * 1e9
        first = cursor.lossy_start(self.last.stop, self._most_blocks(), stale_ns)
        if self._untaken is not None and self._untaken.first >= first:
            return self._untaken
        self.poll_due = math.inf
        if first >= cursor.head:
            return Pending.UNPUBLISHED
        if self._awaits_a_fresh_start():
            return self._until_the_retry()
        buffer = self._free_buffer()
        if buffer is None:
            return Pending.OWN_KERNELS
        if armed:
            reach(Point.BEFORE_LOSSY_DESCRIPTORS)
        batch = cursor.find(first, self._most_blocks())
        if isinstance(batch, Pending):
            return batch
        if not cursor.is_intact(first):  # Then `batch` may be anything, and is no guide to a copy.
            return self._try_again()
        if self._batch_wait and (why := self._leave_to_grow(first, batch, batch.blocks, hurry)):
            return why
        slot = first % self._slots
        return self._copy(first, batch, slot, slot * self._block_rows, buffer)

    def _copy(
        self, first: int, batch: Descriptor, slot: int, row: int, buffer: int
    ) -> ReadLoan | Pending:
        if armed:
            reach(Point.BEFORE_LOSSY_COPY, first)
        importer, rows = self._importer, range(row, row + batch.rows)
        details = self.cursor.descriptors.details(slot, batch)
        copy = importer.copy_rows(buffer, self._largest_batch * self._block_rows, [rows])
        if not self.cursor.is_intact(first):
            return self._try_again()
        loan = ReadLoan(self, first, batch, copy, importer.tracker)
        loan.details, loan.buffer = details, buffer
        return loan

    def _most_blocks(self) -> int:
        return min(self.owner.most_blocks, self._largest_batch)

    def _has_room_for(self, block: int) -> bool:
        return True

    def _show_progress(self) -> None:
        skipped_blocks = counts_through(self.last).skipped_blocks - self._skipped_before
        self.cursor.show_lossy_progress(self._oldest_block(), skipped_blocks)

    def _try_again(self) -> Pending:
        """Only a live writer tears a copy, so this is never taken for the end of the stream."""
        self.cursor.look()
        self._note_a_tear()
        return self._until_the_retry()

    def _until_the_retry(self) -> Pending:
        self.poll_due = (self._torn[1] + _RETRY_NS) / 1e9  # In case no further block comes.
        return Pending.UNPUBLISHED

    def _note_a_tear(self) -> None:
        now = monotonic_ns()
        self._torn = (self.cursor.head, now)
        if not self._tears:
            self._first_tear_ns = now
        self._tears += 1
        is_lasting = now - self._first_tear_ns > _STARVING_NS
        if is_lasting and not self._has_warned and (why := self.starvation()):
            self._has_warned = True
            log.warning("ring %r gives a reader no blocks: %s.", self.description.name, why)

    def _awaits_a_fresh_start(self) -> bool:
        """A copy has most time if it starts right at a publish, so wait a little for one."""
        head, torn_ns = self._torn
        is_recent = monotonic_ns() - torn_ns < _RETRY_NS
        return head == self.cursor.head and self.cursor.ending is None and is_recent

    def _free_buffer(self) -> int | None:
        in_use = {loan.buffer for loan in (*self.held.values(), self._untaken) if loan}
        for buffer in range(min(len(in_use) + _LOSSY_QUEUE, self._slots)):
            if buffer not in in_use and self._importer.is_copy_free(buffer):
                return buffer
        return None
