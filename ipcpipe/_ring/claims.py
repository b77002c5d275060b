"""A writer's claims, which may end in any order and are sent in the order they were made."""

from collections import deque

from .._devices.interface import Streams
from .._errors import RingError
from .._protocol.descriptors import Notes
from .hosted_ring import HostedRing
from .loans import PUBLISHED, Fate, WriteLoan, WritingOwner
from .notes import blocks_for


class Claims:
    """Nothing here waits."""

    def __init__(self, owner: WritingOwner, hosted: HostedRing) -> None:
        self._owner, self._cursor, self._exporter = owner, hosted.cursor, hosted.exporter
        self._start_snapshots = hosted.snapshots.start
        ring = self._ring = owner.description
        self._most = ring.claims
        self._slots, self._block_rows, self._row_bytes = ring.slots, ring.shape[0], ring.row_bytes
        self._is_filled_on_gpu = ring.is_filled_on_gpu
        # Every claim from the head on, with no hole. The first is open, or else was discarded.
        self.unsent: deque[WriteLoan] = deque()

    def next_block(self) -> int:
        """Where another claim would start. Raises if there can be none until one has ended."""
        if not self.unsent:
            return self._cursor.head
        still_open = [loan for loan in self.unsent if loan.fate is None]
        if len(still_open) >= self._most:
            more = "" if self._most == 1 else f", and {self._most} claims are open"
            raise RingError(
                f"block {still_open[0].first} of ring {self._ring.name!r} is still claimed{more}. "
                "Publish or discard it first, or make the ring with more `claims`."
            )
        stop = self._stop()
        if stop - self._cursor.head >= self._slots:
            raise self.waits_on_itself("its claims have every slot")
        return stop

    def waits_on_itself(self, because: str) -> RingError:
        oldest = next(loan.first for loan in self.unsent if loan.fate is None)
        return RingError(
            f"the writer of ring {self._ring.name!r} would wait on itself: {because}. Publish "
            f"block {oldest} first, claim fewer blocks, or add slots."
        )

    def lend(self, first: int, most: int) -> WriteLoan:
        """Claim up to `most` of the blocks that the cursor has found free."""
        slot, exporter, loan = first % self._slots, self._exporter, WriteLoan()
        if most == 1:
            count, loan.rows, loan.array = 1, self._block_rows, exporter.views[slot]
        else:
            count = min(most, self._cursor.free_until - first, self._slots - slot)
            start, loan.rows = slot * self._block_rows, count * self._block_rows
            loan.array = exporter.all_rows[start : start + loan.rows]
        loan.owner, loan.first, loan.count = self._owner, first, count
        loan.tracker, loan.streams, loan.drafts = exporter.tracker, {}, {}
        loan.loss_mask = loan.times = loan.notes = loan.fate = None
        self._cursor.claim(first + count)
        self.unsent.append(loan)
        return loan

    def withdraw(self, first: int) -> None:
        """Undo `lend`, however far it got."""
        if self.unsent and self.unsent[-1].first == first and self.unsent[-1].fate is None:
            self.end_unsent(self.unsent[-1], Fate.DISCARDED)

    def publish(self, loan: WriteLoan) -> None:
        loan.array, loan.fate = None, PUBLISHED
        unsent = self.unsent
        # The usual case: what the rest would come to, several times faster.
        if len(unsent) == 1 and loan.rows > (loan.count - 1) * self._block_rows:
            unsent.pop()
            self._send(loan.count, loan.rows, loan.notes, loan.streams)
            return
        used = blocks_for(loan.rows, self._ring)
        if used < loan.count:
            rest = _placeholder(loan.first + used, loan.count - used, 0, Fate.DISCARDED)
            unsent.insert(unsent.index(loan) + 1, rest)
            self._abandon(loan)
        self._send_what_is_due()

    def end_unsent(self, loan: WriteLoan, fate: Fate) -> None:
        loan.array, loan.fate = None, fate
        if loan.streams:
            loan.tracker.complete(loan.streams)
        self._abandon(loan)
        self._send_what_is_due()

    def skip(self, rows: int) -> None:
        """Where only one claim may be open, the gap comes before it. Otherwise it comes last."""
        if self._most == 1 or not self.unsent:
            self._cursor.skip(rows)
            return
        self.unsent.append(_placeholder(self._stop(), 0, rows, Fate.GAP))

    def cut_off(self, *, send_the_published: bool) -> None:
        """End every open claim, as the writer closes."""
        still_open = self.end_loans()
        if not send_the_published:
            self.unsent.clear()
        for loan in still_open:
            self.end_unsent(loan, Fate.CUT_OFF)

    def end_loans(self) -> list[WriteLoan]:
        """Take the open claims from their users, and return them."""
        still_open = [loan for loan in self.unsent if loan.fate is None]
        for loan in still_open:
            loan.array, loan.fate = None, Fate.CUT_OFF
        return still_open

    def _stop(self) -> int:
        last = self.unsent[-1]
        is_published = last.fate is Fate.PUBLISHED
        return last.first + (blocks_for(last.rows, self._ring) if is_published else last.count)

    def _abandon(self, loan: WriteLoan) -> None:
        """Its kernels may still write to slots that the next claim would get."""
        if loan.streams:
            self._cursor.free_until = 0
            self._exporter.abandon(loan.streams)

    def _send_what_is_due(self) -> None:
        unsent, due = self.unsent, 0
        while unsent and unsent[-1].fate in (Fate.DISCARDED, Fate.CUT_OFF):
            unsent.pop()  # No later claim needs its place kept.
        for place, loan in enumerate(unsent):
            if loan.fate is None:
                break
            if loan.fate in (Fate.PUBLISHED, Fate.GAP):
                due = place + 1
        for _ in range(due):
            loan = unsent.popleft()
            if loan.fate is Fate.PUBLISHED:
                self._send(blocks_for(loan.rows, self._ring), loan.rows, loan.notes, loan.streams)
                continue
            for _ in range(loan.count):  # A block's number gives its slot, so none can be left out.
                self._send(1, 0, None, {})
            if loan.fate is not Fate.DISCARDED:  # Later rows must keep their true offsets.
                self._cursor.skip(loan.rows)

    def _send(self, count: int, rows: int, notes: Notes | None, streams: Streams) -> None:
        cursor, nbytes = self._cursor, rows * self._row_bytes
        first = cursor.head
        if cursor.readers.now.has_kernels_on_host:  # They need no upload, so they go first.
            cursor.announce(count, rows, notes)
            self._exporter.submit(first, first + count, nbytes, streams)
        else:  # The upload runs while the blocks are being described.
            self._exporter.submit(first, first + count, nbytes, streams)
            cursor.announce(count, rows, notes)
        cursor.notify()
        if self._is_filled_on_gpu:
            if cursor.readers.now.needs_downloads:
                self._exporter.download(first, first + count, nbytes)
            if cursor.readers.now.needs_snapshots:
                self._start_snapshots()


def _placeholder(first: int, count: int, rows: int, fate: Fate) -> WriteLoan:
    """Keeps a place among the claims, for unused slots or for a gap. No user ever has it."""
    loan = WriteLoan()
    loan.first, loan.count, loan.rows, loan.fate = first, count, rows, fate
    return loan
