"""Lending a group's member the blocks that no other member has."""

import math
from collections import deque
from contextlib import suppress
from time import monotonic

from .._devices.interface import DeviceError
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
        self._untaken: ReadLoan | None = None  # Only `select` has seen it.
        self._untaken_tries = 0
        self._next_probe, self._has_company = 0.0, False
        self._given_up: dict[int, int] = {}  # The rows lost with each, until a loan tells of them.
        self._last_in_stream = -1  # The latest block that we took or gave up.
        self._end_mark: ReadLoan | None = None
        # Released blocks whose kernels may still run: the release's number, and if it failed.
        self._queued: deque[tuple[int, range, bool]] = deque()
        self._release_count = self._suspect_release = 0
        self._kernels = attachment.watch_kernels(self._pass_on)

    def poll(self, hurry: bool) -> ReadLoan | Pending:
        most = 1 if self._uploads else self.owner.most_blocks
        if self._untaken is not None and self._untaken.descriptor.blocks <= most:
            return self._untaken
        self._untaken = None
        if self._share.reserved:
            self._share.unreserve()
        self.cursor.look()
        self.poll_due, now = math.inf, monotonic()
        if probe := hurry or now >= self._next_probe or self.cursor.ending is not None:
            self._next_probe, self._has_company = now + TICK, self._share.has_company()
        if self._queued and self._must_wait_for_kernels():
            return Pending.OWN_KERNELS
        if most == 1 and not (probe or self._rows_ahead or self._given_up) and self._has_begun():
            if (block := self._share.reserve_the_next(self.cursor.complete)) is not None:
                batch = self.cursor.descriptors.read(block % self._slots, 1)
                self._untaken_tries, self._untaken = 0, self._in_place(block, batch)
                return self._untaken
            self._share.unreserve()
        while blocks := self._share.reserve(self.cursor.complete, most, probe=probe):
            tries = self._table.tries(blocks.start)
            if tries and self._queued:  # It goes alone, so that no other is blamed for a death.
                self._share.unreserve()
                return Pending.OWN_KERNELS
            if tries < MOST_TRIES:
                return self._offer_reserved(tries, hurry)
            self._give_up(blocks.start)
        return self._why_there_is_none()

    def rehearse(self) -> None:
        pass

    def take(self, loan: ReadLoan) -> None:
        last = self._before_last = self.last
        self._share.count_tries(self._share.reserved, self._untaken_tries + 1)
        loan.restarted = self._is_restart and not last.descriptor.blocks
        loan.has_failed = self.owner.closed_because is not None  # The user will never see it.
        count_alone(last, loan)
        self.held[loan.first] = self.last = loan
        self._untaken, self._share.reserved = None, range(0)
        self._given_up, self._last_in_stream = {}, max(self._last_in_stream, loan.stop - 1)

    def untake(self, loan: ReadLoan) -> None:
        self._untaken, self._share.reserved = loan, range(loan.first, loan.stop)
        self.held.pop(loan.first, None)
        if self.last is loan:
            self.last = self._before_last

    def give_back(self, loan: ReadLoan) -> None:
        if loan is self._untaken:  # A loop's step was cut short, so it is still to be lent.
            return
        loan.array = loan.extended = None
        if loan.first not in self.held:
            return
        blocks = range(loan.first, loan.stop)
        if self._kernels is None:
            self._settle(blocks, loan.has_failed)
        else:
            number = self._release_count = self._release_count + 1
            # A slice of a copy, since the timer may empty the queue at any moment.
            if [each[1] for each in tuple(self._queued)[-1:]] != [blocks]:  # Or it is a repeat.
                self._queued.append((number, blocks, loan.has_failed))
            if loan.redelivered:
                self._suspect_release = number
            try:
                self._kernels.release(number, loan.streams, False)
            except DeviceError:  # No record covers it, so it stays locked until we have closed.
                with suppress(IndexError):
                    self._queued.pop()
                raise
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
        if self._end_mark is None:
            cursor, last = self.cursor, self.last
            has_had_blocks = cursor.complete > self._table.start()
            end = self._end_of_the_blocks()
            lost = sum(self._given_up.values())
            if cursor.ending is Ending.CLOSED:
                lost = self._lost_at_the_close(lost, end)
                end = cursor.stream_end()
            is_known = has_had_blocks or cursor.ending is Ending.CLOSED
            self.end_offset = end if is_known else self._first_offset()
            counts = counts_through(last)
            counts = counts._replace(dropped_rows=counts.dropped_rows + lost)
            self._end_mark = self._mark(cursor.complete, last.descriptor._replace(blocks=0), counts)
        self.last = self._end_mark

    def _has_begun(self) -> bool:
        """Only the first block may have a gap to tell of."""
        return self.last.descriptor.blocks > 0

    def _end_of_the_blocks(self) -> int:
        cursor, last = self.cursor, self.last
        if last.descriptor.blocks and last.stop == cursor.complete:
            return last.descriptor.offset + last.descriptor.rows
        if not cursor.complete:
            return self.description.offset
        newest = cursor.descriptors.read((cursor.complete - 1) % self._slots, 1)
        return newest.offset + newest.rows

    def _lost_at_the_close(self, given_up_rows: int, end_of_the_blocks: int) -> int:
        """Of all the members, only one counts what was dropped after the last block.

        That is the last to take that block, or the founder if the group has had none.
        """
        newest, end, resume = self.cursor.head - 1, self.cursor.stream_end(), self._resume_offset
        is_empty = newest < self._table.start()
        if is_empty:
            is_ours = self._share.has_set_the_start
        else:
            is_ours = self._last_in_stream == newest and self._share.was_last_to_take(newest)
        tells_of_the_gap = (is_empty and is_ours) or not self._is_restart
        has_a_gap = not self.last.descriptor.blocks and tells_of_the_gap
        if has_a_gap and resume is not None and resume <= end:
            return end - resume
        return given_up_rows + (end - end_of_the_blocks if is_ours else 0)

    def _offer_reserved(self, tries: int, hurry: bool) -> ReadLoan | Pending:
        blocks, most = self._share.reserved, self.owner.most_blocks
        found = self._offer(blocks.start, len(blocks), 1 if tries else most, hurry)
        if isinstance(found, Pending):
            self._share.unreserve()
            if self._table.finished() < blocks.start:  # A death posts nothing.
                self.poll_due = min(self.poll_due, self._next_probe)
            return found
        self._share.unreserve(found.descriptor.blocks)
        found.redelivered, self._untaken_tries = tries > 0, tries
        if not self._tell_of_the_gap(found) and self._given_up:
            found.set_dropped_rows(found.descriptor.dropped_rows + sum(self._given_up.values()))
        self._untaken = found
        return found

    def _tell_of_the_gap(self, loan: ReadLoan) -> bool:
        """After a reconnection, only the group's first block has the gap before it."""
        if self.last.descriptor.blocks or (self._is_restart and loan.first != self._table.start()):
            return False
        has_resumed = self._resume_with(loan)
        if self._is_restart and not has_resumed:
            loan.skipped_blocks = loan.first
        return has_resumed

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

    def _give_up(self, block: int) -> None:
        batch = self.cursor.descriptors.read(block % self._slots, 1)
        gap, resume = batch.dropped_rows, self._resume_offset
        if self._is_restart and block == self._table.start() and resume is not None:
            gap = max(gap, batch.offset - resume)
        self._given_up[block] = gap + batch.rows
        self._last_in_stream = max(self._last_in_stream, block)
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
