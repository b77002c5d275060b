"""Turning one writer's complete blocks into loans, and taking them back."""

import math
from time import monotonic

from .._protocol.descriptors import Descriptor
from .._protocol.read_cursor import Ending, Pending
from .attachment import Attachment
from .counting import NO_BLOCKS, count_after, count_alone, counts_through, joined_late, set_counts
from .loans import Counts, ReadingOwner, ReadLoan


class Lender:
    """Every block, in place. Nothing here waits for the writer: the reader polls it."""

    last: ReadLoan

    def __init__(self, owner: ReadingOwner, attachment: Attachment, previous: "Lender | None"):
        """`previous` is given after a reconnection."""
        so_far = Counts() if previous is None else counts_through(previous.last)
        self.owner, self.attachment = owner, attachment
        self.description = ring = attachment.description
        self.cursor = attachment.cursor
        self.held: dict[int, ReadLoan] = {}  # By first block, oldest first.
        self.is_finished = False  # The writer has gone, and has nothing more to give.
        self.poll_due = math.inf  # When to poll again with no post: a growing batch is due, say.
        self._is_restart = previous is not None
        # Where this reader had got to in the stream, if this writer's offsets run on from there.
        self._resume_offset = attachment.options.offset
        if previous is not None:
            self._resume_offset = previous.end_offset if ring.offset else None
        self.end_offset: int | None = None  # The same for the next writer, once this has ended.
        self._importer, self._releases = attachment.importer, attachment.releases
        self._slots, self._block_rows = ring.slots, ring.shape[0]
        self._batch_wait = attachment.options.batch_wait
        self._blocks_ahead = 0  # How many more than it lends must be published.
        # The last loan taken. Its `stop` is the next block.
        self.last = self._before_last = self._mark(self.cursor.start, NO_BLOCKS, so_far)

    def poll(self, hurry: bool) -> ReadLoan | Pending:
        """The next batch, if it is complete. Nothing changes until `take`.

        With `hurry`, a batch is not left to grow.
        """
        first = self.last.stop
        batch = self.cursor.find(first, self.owner.most_blocks)
        if not isinstance(batch, tuple):  # Asking whether it is a Pending would be slower.
            return batch
        if self._batch_wait and (why := self._leave_to_grow(first, batch, batch.blocks, hurry)):
            return why
        return self._in_place(first, batch)

    def rehearse(self) -> None:
        """Make a loan from whatever the next slot holds, and drop it.

        On a busy host this code leaves the CPU's caches while a reader waits, and fetching it again
        adds microseconds to the latency. A reader that spins has the time to keep it there.
        """
        first = self.last.stop
        self.cursor.find(first, 1)
        self._in_place(first, self.cursor.descriptors.read(first % self._slots, 1))

    def take(self, loan: ReadLoan) -> None:
        if self.held:  # A reader that gathers blocks could wait for a release that it has put off.
            self._flush_releases()
        last = self._before_last = self.last
        if loan.first == last.stop and last.stop > last.first and not loan.descriptor.missing_rows:
            loan.correction = last.correction
        else:
            loan.restarted = self._is_restart and not last.descriptor.blocks
            if not last.descriptor.blocks and self._resume_with(loan):
                count_alone(last, loan)
            else:
                loan.skipped_blocks = loan.first - (0 if loan.restarted else last.stop)
                count_after(last, loan)
        self.held[loan.first] = self.last = loan

    def untake(self, loan: ReadLoan) -> None:
        """Undo `take`, however far it got."""
        loan.array = loan.extended = None
        self.held.pop(loan.first, None)
        if self.last is loan:
            self.last = self._before_last

    def give_back(self, loan: ReadLoan) -> None:
        """May be interrupted and repeated."""
        loan.array = loan.extended = None
        held, stop = self.held, self.last.stop
        if loan.first not in held:
            return
        # A reader that holds other blocks may be waiting for this very slot to be filled again. So
        # the record is put off only for the newest block, when no other is held.
        is_in_order = loan.stop == stop and len(held) == 1
        if not is_in_order:
            stop = self._oldest_block(apart_from=loan)
        is_news = self._releases is None or self._releases.release(stop, loan.streams, is_in_order)
        self.cursor.release(stop)
        if is_news:
            self.cursor.notify()
        del held[loan.first]

    def end_loans(self) -> None:
        """Forget what is still held, without telling the writer."""
        for loan in self.held.values():
            loan.array = loan.extended = None
        self.held.clear()

    def awaited_head(self) -> int:
        """How many blocks must have been published before another can be lent."""
        return self.last.stop + 1 + self._blocks_ahead

    def is_blocked_by_itself(self) -> bool:
        """Whether the writer cannot publish what we need until we release something."""
        return bool(self.held) and self.awaited_head() > next(iter(self.held)) + self._slots

    def is_settled(self) -> bool:
        """Whether nothing of ours, held or queued, can still read the ring."""
        return not self.held and (self._releases is None or self._releases.is_idle())

    def starvation(self) -> str | None:
        """Why blocks are published and yet none can be lent, if that is so."""
        return None

    def check_health(self) -> None:
        self._importer.check_health()
        self._flush_releases()  # An error may have kept the timer from it.

    def count_the_end(self) -> None:
        """Count what was lost after the last block, which no block can tell of. May be repeated."""
        last, cursor, batch = self.last, self.cursor, self.last.descriptor
        if cursor.ending is not Ending.CLOSED:
            self.end_offset = batch.offset + batch.rows if batch.blocks else self._first_offset()
            return
        self.end_offset = end = cursor.stream_end()
        was, dropped = counts_through(last), cursor.dropped_rows()
        if not batch.blocks and self._resume_offset is not None and self._resume_offset <= end:
            lost = end - self._resume_offset, 0
        elif joined_late(last):
            return
        else:
            lost = dropped - batch.dropped_so_far, cursor.head - last.stop
        counts = was._replace(
            dropped_rows=was.dropped_rows + lost[0], skipped_blocks=was.skipped_blocks + lost[1]
        )
        mark = self._mark(cursor.head, NO_BLOCKS._replace(dropped_so_far=dropped), counts)
        self.last, self._resume_offset = mark, None

    def _first_offset(self) -> int | None:
        """Where this reader was in the stream as it joined, if that is known."""
        if self._resume_offset is None and not self.cursor.start:
            return self.description.offset
        return self._resume_offset

    def _resume_with(self, loan: ReadLoan) -> bool:
        """Have this writer's first loan tell of all that was lost since the reader's last."""
        if self._resume_offset is None or loan.descriptor.offset < self._resume_offset:
            return False
        loan.set_dropped_rows(loan.descriptor.offset - self._resume_offset)
        return True

    def _most_blocks(self) -> int:
        return self.owner.most_blocks

    def _mark(self, block: int, descriptor: Descriptor, counts: Counts) -> ReadLoan:
        """A loan of nothing, which only holds a place in the stream and the totals there."""
        loan = ReadLoan(self, block, descriptor, None, self._importer.tracker)
        set_counts(loan, counts)
        return loan

    def _oldest_block(self, apart_from: ReadLoan | None = None) -> int:
        """The first block that is held, or else the next to be lent."""
        held = (loan.first for loan in self.held.values() if loan is not apart_from)
        return next(held, self.last.stop)

    def _flush_releases(self) -> None:
        if self._releases is not None and self._releases.flush():
            self.cursor.notify()

    def _in_place(self, first: int, batch: Descriptor) -> ReadLoan:
        slot, importer = first % self._slots, self._importer
        if batch.rows == self._block_rows:
            array = importer.views[slot]
        else:
            start = slot * self._block_rows
            array = importer.all_rows[start : start + batch.rows]
        loan = ReadLoan(self, first, batch, array, importer.tracker)
        if batch.blocks > 1 or batch.has_notes:
            loan.details = self.cursor.descriptors.details(slot, batch)
        return loan

    def _leave_to_grow(
        self, first: int, batch: Descriptor, lendable: int, hurry: bool
    ) -> Pending | None:
        """What a batch should wait for, if anything. `lendable` of its blocks could go now."""
        self.poll_due, stop = math.inf, first + batch.blocks
        due = min(batch.published_ns / 1e9, monotonic()) + self._batch_wait
        if hurry or lendable >= self._most_blocks() or monotonic() >= due:
            return None
        if not self._has_room_for(stop) or not self.cursor.can_grow(first, batch):
            return None
        self._flush_releases()  # The rest of the batch may need those slots.
        self.poll_due = due
        return Pending.UNPUBLISHED if stop >= self.cursor.head else Pending.IN_FLIGHT

    def _has_room_for(self, block: int) -> bool:
        return self.cursor.has_room_for(block, self._oldest_block())
