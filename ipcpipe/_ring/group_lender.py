"""Lending a group's member the blocks that no other member has."""

import math
from collections import deque
from time import monotonic

from .._protocol.descriptors import Descriptor
from .._protocol.groups import MOST_TRIES
from .._protocol.read_cursor import Ending, Pending
from .._protocol.seats import Source
from .attachment import Attachment
from .core import log
from .counting import count_alone, counts_through
from .lender import Lender
from .loans import ReadingOwner, ReadLoan
from .lookahead_lender import LookaheadLender
from .waiting import TICK

# A launch does not wait for its kernel, so with no limit one member would take every block.
_MOST_QUEUED = 2


class GroupLender(LookaheadLender):
    """A block is done once it is released, and this process has seen its kernels finish."""

    def __init__(self, owner: ReadingOwner, attachment: Attachment, previous: Lender | None):
        super().__init__(owner, attachment, previous)
        self._share, self._table = attachment.share, attachment.share.table
        self._blocks_ahead = int(self._rows_ahead > 0)
        self._uploads = attachment.source == Source.MAPPED and not attachment.options.mapped
        self._reserved = range(0)
        self._untaken: ReadLoan | None = None  # Only `select` has seen it.
        self._untaken_tries = 0
        self._next_probe, self._has_company = 0.0, False
        self._given_up_rows = 0  # That no loan has told of yet.
        self._last_in_stream = -1  # The latest block that we took or gave up.
        # Released blocks whose kernels may still run: the release's number, and if it failed.
        self._queued: deque[tuple[int, range, bool]] = deque()
        self._release_count = self._suspect_release = 0
        self._kernels = attachment.watch_kernels(self._pass_on)

    def poll(self, hurry: bool) -> ReadLoan | Pending:
        most = 1 if self._uploads else self.owner.most_blocks
        if self._untaken is not None and self._untaken.descriptor.blocks <= most:
            return self._untaken
        self._untaken = None
        self._unreserve(0)
        self.cursor.look()
        self.poll_due, now = math.inf, monotonic()
        if probe := hurry or now >= self._next_probe or self.cursor.ending is not None:
            self._next_probe, self._has_company = now + TICK, self._share.has_company()
        if self._queued and self._must_wait_for_kernels():
            return Pending.OWN_KERNELS
        while blocks := self._share.reserve(self.cursor.complete, most, probe=probe):
            self._reserved, tries = blocks, self._table.tries(blocks.start)
            if tries and self._queued:  # It goes alone, so that no other is blamed for a death.
                self._reserved = range(0)
                self._share.hand_back(blocks)
                return Pending.OWN_KERNELS
            if tries < MOST_TRIES:
                return self._offer_reserved(tries, hurry)
            self._give_up(blocks.start)
        return self._why_there_is_none()

    def rehearse(self) -> None:
        pass

    def take(self, loan: ReadLoan) -> None:
        last = self._before_last = self.last
        self._share.count_tries(self._reserved, self._untaken_tries + 1)
        loan.restarted = self._is_restart and not last.descriptor.blocks
        count_alone(last, loan)
        self.held[loan.first] = self.last = loan
        self._untaken, self._reserved = None, range(0)
        self._given_up_rows, self._last_in_stream = 0, max(self._last_in_stream, loan.stop - 1)

    def untake(self, loan: ReadLoan) -> None:
        self._untaken, self._reserved = loan, range(loan.first, loan.stop)
        self.held.pop(loan.first, None)
        if self.last is loan:
            self.last = self._before_last

    def give_back(self, loan: ReadLoan) -> None:
        loan.array = loan.extended = None
        if loan.first not in self.held:
            return
        blocks = range(loan.first, loan.stop)
        if self._kernels is None:
            self._settle(blocks, loan.has_failed)
        else:
            number = self._release_count = self._release_count + 1
            if not self._queued or self._queued[-1][1] != blocks:  # Or else this is a repeat.
                self._queued.append((number, blocks, loan.has_failed))
            if loan.redelivered:
                self._suspect_release = number
            self._kernels.release(number, loan.streams, False)
        del self.held[loan.first]

    def end_loans(self) -> None:
        self._untaken = None
        super().end_loans()

    def awaited_head(self) -> int:
        return 0  # Another member's death could bring us a block at any time.

    def is_blocked_by_itself(self) -> bool:
        is_full = bool(self.held) and self.cursor.head >= min(self.held) + self._slots
        return is_full and self.cursor.complete >= self.cursor.head and not self._queued

    def is_settled(self) -> bool:
        self._flush_releases()
        return not self.held and not self._queued

    def count_the_end(self) -> None:
        """Of all the members, the one that had the last block counts what was dropped after it."""
        cursor, last, dropped_rows = self.cursor, self.last, self._given_up_rows
        end = self.description.offset
        if last.descriptor.blocks and last.stop == cursor.complete:
            end = last.descriptor.offset + last.descriptor.rows
        elif cursor.complete:
            newest = cursor.descriptors.read((cursor.complete - 1) % self._slots, 1)
            end = newest.offset + newest.rows
        if cursor.ending is Ending.CLOSED:
            if self._last_in_stream == cursor.head - 1:
                dropped_rows += cursor.stream_end() - end
            end = cursor.stream_end()
        self.end_offset = end if cursor.complete else self._resume_offset
        counts = counts_through(last)
        counts = counts._replace(dropped_rows=counts.dropped_rows + dropped_rows)
        self.last = self._mark(cursor.complete, last.descriptor._replace(blocks=0), counts)
        self._given_up_rows, self._last_in_stream = 0, -2

    def _offer_reserved(self, tries: int, hurry: bool) -> ReadLoan | Pending:
        first, most = self._reserved.start, self.owner.most_blocks
        found = self._offer(first, len(self._reserved), 1 if tries else most, hurry)
        self._unreserve(0 if isinstance(found, Pending) else found.descriptor.blocks)
        if isinstance(found, ReadLoan):
            found.redelivered = tries > 0
            self._untaken_tries = tries
            if not self._tell_of_the_gap(found) and self._given_up_rows:
                found.set_dropped_rows(found.descriptor.dropped_rows + self._given_up_rows)
            self._untaken = found
        return found

    def _tell_of_the_gap(self, loan: ReadLoan) -> bool:
        """After a reconnection, only the group's first block has the gap before it."""
        is_first = not self.last.descriptor.blocks
        if self._is_restart:
            is_first = is_first and loan.first == self._table.start()
        return is_first and self._resume_with(loan)

    def _offer(self, first: int, most: int, wanted: int, hurry: bool) -> ReadLoan | Pending:
        batch = self.cursor.find(first, most)
        assert isinstance(batch, Descriptor)
        # One that others have cut short cannot grow.
        hurry = hurry or wanted == 1 or first + batch.blocks < self.cursor.complete
        if self._rows_ahead:
            return self._with_lookahead(first, batch, hurry)
        if self._batch_wait and (why := self._leave_to_grow(first, batch, batch.blocks, hurry)):
            return why
        return self._in_place(first, batch)

    def _in_place(self, first: int, batch: Descriptor) -> ReadLoan:
        loan = super()._in_place(first, batch)
        if self._uploads:  # Uploading ahead would bring the other members' blocks too.
            slot = first % self._slots
            rows = range(slot * self._block_rows, slot * self._block_rows + batch.rows)
            copy = self._importer.copy_rows(self._slots + slot, self._block_rows, [rows])
            loan.array = loan.extended = copy
        return loan

    def _runs_on(self, first: int, batch: Descriptor) -> bool:
        return not self._uploads and super()._runs_on(first, batch)

    def _oldest_block(self, apart_from: ReadLoan | None = None) -> int:
        return self._table.finished()

    def _unreserve(self, keep: int) -> None:
        spare, self._reserved = self._reserved[keep:], self._reserved[:keep]
        self._share.unreserve(spare)

    def _give_up(self, block: int) -> None:
        batch = self.cursor.descriptors.read(block % self._slots, 1)
        self._given_up_rows += batch.dropped_rows + batch.rows
        self._reserved, self._last_in_stream = range(0), max(self._last_in_stream, block)
        log.warning(
            "block %d of ring %r is dropped, with its %d rows from offset %d: %d members of "
            "group %r have died or failed on it",
            *(block, self.description.name, batch.rows, batch.offset),
            *(MOST_TRIES, self.attachment.options.group),
        )
        self._share.give_up(block)

    def _must_wait_for_kernels(self) -> bool:
        self._flush_releases()
        queued = list(self._queued)
        has_a_suspect = bool(queued) and queued[0][0] <= self._suspect_release
        return has_a_suspect or (self._has_company and len(queued) >= _MOST_QUEUED)

    def _why_there_is_none(self) -> Pending:
        cursor = self.cursor
        is_last_look = cursor.ending is not None
        is_full = cursor.head >= self._table.finished() + self._slots
        if self._queued and (is_last_look or is_full):
            return Pending.OWN_KERNELS  # No post can come until we have seen them finish.
        if self._share.others_have_blocks(cursor.complete):
            # Two that each held a block while they waited for the other's would never end.
            if is_last_look and not self.held:
                return Pending.OTHER_MEMBERS
            self.poll_due = self._next_probe
        return Pending.UNPUBLISHED if cursor.complete >= cursor.head else Pending.IN_FLIGHT

    def _flush_releases(self) -> None:
        if self._kernels is not None and self._queued:
            self._kernels.flush()

    def _pass_on(self, releases_finished: int) -> None:
        """Any thread may call it, but only one at a time."""
        while self._queued and self._queued[0][0] <= releases_finished:
            self._settle(*self._queued[0][1:])
            self._queued.popleft()

    def _settle(self, blocks: range, has_failed: bool) -> None:
        if has_failed:
            self._share.hand_back(blocks)
        else:
            self._share.finish(blocks)
