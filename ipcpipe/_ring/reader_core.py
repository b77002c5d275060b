"""What each of a reader's calls does, and all of its waiting."""

import math
from contextlib import suppress

from .._devices.interface import DeviceError
from .._errors import EndOfStream, RingChanged, RingError, RingTimeout, WriterLost
from .._faults import Point, armed, reach
from .._protocol.description import Description
from .._protocol.groups import Leaving
from .._protocol.layout import MAX_SLOTS
from .._protocol.read_cursor import Ending, Pending
from .._protocol.seats import Source
from .._protocol.watching import watch
from .arguments import check_count, check_timeout
from .attachment import Attachment, AttachOptions, wait_for_ring
from .core import Core, Totals, log
from .counting import counts_through
from .group_lender import GroupLender
from .hosted_ring import free_retired_memory
from .lender import Lender
from .loans import ReadLoan
from .lookahead_lender import LookaheadLender
from .lossy_lender import LossyLender
from .read_block import ReadBlock
from .snapshot_lender import SnapshotLender
from .status import RingStatus, status_of
from .waiting import Waiter, lasting_failure


class ReaderCore(Core):
    """Every step here can be undone or made again, so Ctrl-C never damages a reader."""

    role = "reader"

    def __init__(self, options: AttachOptions) -> None:
        super().__init__(options.name)
        self._options = options
        self.most_blocks = options.batch
        self._leaving = Leaving.FOR_GOOD
        self.waiter = Waiter(spin=options.spin)
        self._lender: Lender | None = None  # For the latest writer.
        self._finished: list[Lender] = []  # Kept open while blocks or kernels still use them.
        self._joining: Attachment | None = None
        self._ending: tuple[type[RingError], str] | None = None
        self._iterated: ReadLoan | None = None  # The loan that a loop's next step releases.

    @property
    def description(self) -> Description:  # type: ignore[override]
        return self._latest().description

    def open(self, timeout: float | None) -> None:
        self.keep_until_closed()
        wait_for_ring(self.name, timeout, self._try_to_join)
        self.move_to_this_thread()

    def move_to_this_thread(self) -> None:
        super().move_to_this_thread()
        if self._lender is not None and not self._lender.is_finished:
            self._lender.cursor.show_thread()

    def totals(self) -> Totals:
        so_far = counts_through(self._latest().last)
        nbytes = so_far.rows * self.description.row_bytes
        lost = so_far.missing_rows, so_far.dropped_rows, so_far.skipped_blocks
        return Totals(so_far.blocks, so_far.rows, nbytes, *lost)

    def end_offset(self) -> int | None:
        lender = self._latest()
        is_closed = lender.is_finished and lender.cursor.ending is Ending.CLOSED
        return lender.end_offset if is_closed else None

    def receive(self, timeout: float | None) -> ReadBlock:
        return ReadBlock(self._borrow(timeout if timeout is None else check_timeout(timeout)))

    def receive_up_to(self, request: tuple[float | None, int]) -> ReadBlock:
        timeout, blocks = request
        try:
            self.most_blocks = min(check_count("blocks", blocks, 1, MAX_SLOTS), self._options.batch)
            return self.receive(timeout)
        finally:
            self.most_blocks = self._options.batch

    def status(self, _: None) -> RingStatus:
        lender = self._latest()
        if lender.is_finished and lender not in self._finished:
            return RingStatus(self.name, "absent")
        return status_of(lender.attachment.segment, watch(lender.attachment.segment))

    def step(self, _: None) -> ReadBlock:
        if (loan := self._iterated) is not None and loan.array is not None:
            self.release(loan)
        loan = self._iterated = self._borrow(None)
        return ReadBlock(loan)

    def peek(self, _: None) -> None:
        """Wait as `receive` does, and take nothing."""
        self._wait(None)

    def nothing_has_ended(self) -> bool:
        return self._ending is None and self._latest().attachment.segment.writer_lives()

    def release_all(self, _: None) -> None:
        for lender in self._open_lenders():
            for loan in list(lender.held.values()):
                loan.has_failed |= self._leaving is Leaving.AS_IF_DEAD
                self.release(loan)

    def release(self, loan: ReadLoan) -> None:
        self.repair = (loan.source.give_back, loan)
        loan.source.give_back(loan)
        self.repair = None
        if self._finished:
            self._close_the_settled()

    def stop(self) -> None:
        self._ending = (EndOfStream, f"the reader of ring {self.name!r} was stopped")

    def plan_to_fail(self) -> None:
        if self.closed_because is None:
            self._leaving = Leaving.AS_IF_DEAD

    def abandon(self) -> None:
        """Close a reader that the user never got, and leave its group as it was before."""
        self._leaving = Leaving.UNUSED
        self.close()

    def wind_down(self) -> None:
        if self.is_damaged and self._leaving is Leaving.FOR_GOOD:
            self._leaving = Leaving.AS_IF_DEAD
        try:
            for lender in self._open_lenders():
                self._settle(lender)
        except DeviceError:  # A failed context runs nothing more.
            self._leaving = Leaving.AS_IF_DEAD
        self.may_let_go = True  # Any sooner, and the writer could refill slots under our kernels.

    def let_go(self) -> None:
        for lender in self._open_lenders():
            lender.end_loans()
            is_at_the_end = lender.is_finished and self._leaving is Leaving.FOR_GOOD
            lender.attachment.leaving = Leaving.AT_THE_END if is_at_the_end else self._leaving
            lender.attachment.close()
        self._abandon_join(None)
        free_retired_memory()

    def _open_lenders(self) -> list[Lender]:
        return [*self._finished, *filter(None, [self._lender])]

    def _latest(self) -> Lender:
        assert self._lender is not None
        return self._lender

    def _borrow(self, timeout: float | None) -> ReadLoan:
        lender = self._lender
        assert lender is not None
        loan = None if self._ending or lender.is_finished else lender.poll(False)
        if type(loan) is not ReadLoan:
            loan, lender = self._wait(timeout), self._lender
            assert lender is not None
        self.repair = (lender.untake, loan)
        lender.take(loan)
        return loan

    def _wait(self, timeout: float | None) -> ReadLoan:
        waiter, device, lender = self.waiter, self.device, self._latest()
        # On a busy ring the block is microseconds away, and a whole wait would take longer.
        if timeout != 0 and not lender.is_finished and (loan := self._glance(lender)):
            return loan
        waiter.begin(timeout)
        device.begin_range(f"ipcpipe {self.name}: waiting for a block")
        try:
            while True:
                self.check_open()
                expired = waiter.expired()
                checkup = expired or waiter.checkup_due()
                if checkup and self._finished:
                    self._close_the_settled()
                if self._ending is not None:
                    raise self._ending[0](self._ending[1])
                lender = self._latest()
                if lender.is_finished:
                    self._look_for_successor(timeout, expired)
                    continue
                found = self._look(lender, checkup=checkup, hurry=expired)
                if isinstance(found, ReadLoan):
                    return found
                if found is None:
                    continue
                if expired:
                    raise self._timeout(lender, found, timeout)
                if armed:
                    reach(Point.READER_WAITING)
                if self._options.spin:
                    lender.rehearse()
                is_posted = found is Pending.UNPUBLISHED
                waiter.pause(lender.attachment.listener if is_posted else None, lender.poll_due)
                if loan := self._glance(lender):  # Before any other check: this is the latency.
                    return loan
        finally:
            device.end_range()
            if lender.held:
                waiter.when_over(self._stop_awaiting)

    def _stop_awaiting(self) -> None:
        """Our caller may release its blocks now, so the writer must not count on its waiting."""
        if self.closed_because is None and not self._latest().is_finished:
            self._latest().cursor.show_awaited_head(0)

    def _glance(self, lender: Lender) -> ReadLoan | None:
        if self._ending or not lender.cursor.glance(lender.last.stop, self.waiter.glances):
            return None
        found = lender.poll(False)
        return found if type(found) is ReadLoan else None

    def _look(self, lender: Lender, *, checkup: bool, hurry: bool) -> ReadLoan | Pending | None:
        """None once this writer has nothing more to give."""
        cursor = lender.cursor
        cursor.look_for_ending(probe=checkup)
        if checkup:
            lender.check_health()
        found = lender.poll(hurry)
        if isinstance(found, ReadLoan):
            return found
        is_never_coming = found is Pending.IN_FLIGHT and cursor.is_writer_lost()
        if is_never_coming or (found is Pending.UNPUBLISHED and cursor.ending is not None):
            if is_never_coming:
                lender.check_health()  # Our own failure must not pass for the writer's.
            self._finish(lender)
            return None
        if lender.is_blocked_by_itself():
            raise RingError(
                f"this reader would wait on itself: it holds block {next(iter(lender.held))} of "
                f"ring {self.name!r}, which has {self.description.slots} slots. Release blocks, "
                "or add slots."
            )
        if checkup:
            # After a time-out our caller could release what it holds, and the writer go on.
            if not lender.held or self.waiter.deadline == math.inf:
                cursor.show_awaited_head(lender.awaited_head())
            if found is Pending.IN_FLIGHT:
                self._check_events(lender.attachment)
        return found

    def _check_events(self, attachment: Attachment) -> None:
        if problem := lasting_failure(attachment.importer.ready):
            raise RingError(
                f"the events of {attachment.writer()} cannot be used here: {problem}. Attach "
                "again, or with device 'cpu'."
            )

    def _finish(self, lender: Lender) -> None:
        attachment = lender.attachment
        lender.count_the_end()
        ending: tuple[type[RingError], str] = (EndOfStream, f"{attachment.writer()} has closed it")
        if lender.cursor.is_writer_lost():
            ending = (WriterLost, attachment.describe_loss(lender.last.stop))
        if lender not in self._finished:
            self._finished.append(lender)
        reconnect = self._options.reconnect
        if reconnect and (reconnect != "on_crash" or ending[0] is WriterLost):
            log.warning("%s; waiting for its successor", ending[1])
        else:
            self._ending = ending
        lender.is_finished = True
        self._close_the_settled()

    def _look_for_successor(self, timeout: float | None, expired: bool) -> None:
        try:
            if self._try_to_join():
                return
        except RingChanged as error:
            self._ending = (RingChanged, str(error))
            self._abandon_join(None)
            return
        if expired:
            raise RingTimeout(f"ring {self.name!r} had no new writer for {timeout:g} s. Start one.")
        reach(Point.READER_WAITING)
        self.waiter.rest()

    def _try_to_join(self) -> bool:
        options, last = self._options, self._lender
        self._abandon_join(None)
        self.repair = (self._abandon_join, None)
        attachment = self._joining = Attachment(options)
        if attachment.open(None if last is None else last.description):
            if last is not None and attachment.device.name != self.device.name:
                raise RingChanged(
                    f"ring {self.name!r} has moved from {self.device.name} to "
                    f"{attachment.device.name}. Attach again."
                )
            kind = _kind_of_lender(attachment)
            self.device = attachment.device
            self._lender = kind(self, attachment, last)
        self._abandon_join(None)
        self.repair = None
        return self._lender is not last

    def _abandon_join(self, _: None) -> None:
        """Give up the seat that was being taken, unless it has been put to use."""
        attachment, lender = self._joining, self._lender
        if attachment is not None and (lender is None or lender.attachment is not attachment):
            attachment.close()
        self._joining = None

    def _timeout(self, lender: Lender, why: Pending, timeout: float | None) -> RingTimeout:
        writer, cursor = f"its writer (pid {lender.attachment.writer_pid})", lender.cursor
        cause = {
            Pending.UNPUBLISHED: f"{writer} has published {cursor.head} blocks. Check its source, "
            "and whether another reader holds it back",
            Pending.IN_FLIGHT: f"{writer} has {cursor.head - cursor.complete} blocks still on "
            "their way. Wait longer",
            Pending.OWN_KERNELS: "this reader's own kernels still use its last ones. Wait longer",
            Pending.OWN_UPLOAD: "this reader's own upload or kernels are not done. Wait longer",
            Pending.OTHER_MEMBERS: "it has ended, but other members of the group still have its "
            "last blocks, and may yet fail. Wait longer",
        }[why]
        cause = lender.starvation() or cause
        return RingTimeout(f"ring {self.name!r} had no block for {timeout:g} s: {cause}.")

    def _close_the_settled(self) -> None:
        for lender in [each for each in self._finished if each.is_finished and each.is_settled()]:
            lender.attachment.leaving = Leaving.AT_THE_END
            lender.attachment.close()
            self._finished.remove(lender)
            free_retired_memory()

    def _settle(self, lender: Lender) -> None:
        """Wait for our queued kernels: once the seat is left, the writer reuses their slots."""
        for loan in list(lender.held.values()):
            loan.has_failed |= self._leaving is Leaving.AS_IF_DEAD
            with suppress(DeviceError):  # One bad stream must not cost the others their wait.
                lender.give_back(loan)
        lender.end_loans()
        self.waiter.begin(None)
        while not lender.is_settled():
            lender.check_health()
            reach(Point.READER_WAITING_FOR_KERNELS)
            self.waiter.pause(None)


def _kind_of_lender(attachment: Attachment) -> type[Lender]:
    if attachment.options.group:
        return GroupLender
    if attachment.options.lossy:
        return SnapshotLender if attachment.source == Source.SNAPSHOT else LossyLender
    return LookaheadLender if attachment.options.lookahead else Lender
