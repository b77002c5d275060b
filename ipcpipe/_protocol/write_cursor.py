"""The writer's half of the handshake: which slots are free, announcing blocks, and the end."""

from collections.abc import Callable
from enum import Enum, auto
from time import monotonic_ns
from typing import NamedTuple

from .._faults import Point, armed, reach
from .._shm.fences import fence, keep_order
from . import layout
from .counters import Rows, store_counters
from .descriptors import DescriptorTable, Notes
from .downloads import lower_download_flags
from .layout import CLAIMED, DROPPED_ROWS, HEAD, HELD_AT_NS, MISSING_ROWS, ROWS
from .ownership import remove_ring
from .reader_table import PeerEvents, ReaderEntry, ReaderTable
from .segment import Segment


class Cause(Enum):
    """Why a slot is not free."""

    NOT_RELEASED = auto()
    NOT_RECORDED = auto()  # Released, but the reader is saving the record for its next releases.
    QUEUED_WORK = auto()


class Obstacle(NamedTuple):
    reader: ReaderEntry | None  # None stands for the writer itself.
    cause: Cause

    @property
    def on_gpu(self) -> bool:
        """Then nobody will post a semaphore when it clears, and the writer has to poll."""
        reader = self.reader
        return reader is None or reader.info.is_resident or self.cause is not Cause.NOT_RELEASED


OWN_WORK = Obstacle(None, Cause.QUEUED_WORK)


class WriteCursor:
    def __init__(self, segment: Segment, import_events: Callable[[list[bytes]], PeerEvents]):
        self.readers = ReaderTable(segment, import_events)
        self.head = 0  # How many blocks have been announced.
        self.free_until = 0  # As of the last look, the blocks below this may be claimed.
        self.rows = self.missing_rows = self.dropped_rows = 0
        self._gap = self._claimed = 0
        self._first_offset = segment.description.offset
        self._segment, self._words = segment, segment.words
        self._slots = segment.description.slots
        self._tickets = segment.word_range(layout.TICKETS, layout.SEATS)
        self._descriptors = DescriptorTable(segment)
        self._has_download_flags = segment.description.is_filled_on_gpu

    def open(self, handles: list[bytes]) -> None:
        """Let readers in."""
        self._segment.store(self._segment.layout.writer_handles, b"".join(handles))
        reach(Point.BEFORE_READY)
        fence()
        self._words[layout.STATE] = layout.READY

    def look_for_room(self, first: int, own_done: int) -> bool:
        """Whether block `first` may be claimed, given how many the writer's GPU work is done with.

        A reader that joins after this starts at `head` or later, so the answer stays true.
        """
        readers, finished = self.readers.now, own_done
        for reader in readers.lossless:
            count = reader.last_seen_finished = reader.finished()
            if count < finished:
                finished = count
        keep_order()
        limit = finished + self._slots
        if readers.has_lossy:
            # With every slot claimed or queued for upload, no block would stay whole for a copy.
            # Open claims alone never stop the next, though: only the caller can publish those.
            half_a_lap = own_done + max(1, self._slots // 2)
            limit = min(limit, max(half_a_lap, first + 1) if own_done == self.head else half_a_lap)
        self.free_until = limit
        if limit <= first:
            return False
        self._words[HELD_AT_NS] = 0
        return True

    def obstacle(self, first: int) -> Obstacle:
        """Who kept block `first` from being claimed at the last look. It also tells watchers."""
        needed, found, seats = first - self._slots, OWN_WORK, 0
        for reader in self.readers.now.lossless:
            if reader.last_seen_finished > needed:
                continue
            if reader.events is None or reader.released() <= needed:
                found = Obstacle(reader, Cause.NOT_RELEASED)
            else:
                is_recorded = reader.recorded() > needed
                seats |= is_recorded << reader.seat
                if found is OWN_WORK:
                    found = Obstacle(
                        reader, Cause.QUEUED_WORK if is_recorded else Cause.NOT_RECORDED
                    )
        if needed >= 0:
            self._words[layout.HELD_BLOCK], self._words[layout.HELD_BY_GPU_WORK] = needed, seats
            keep_order()
            self._words[HELD_AT_NS] = monotonic_ns()
        return found

    def reader_waiting_for_claims(self, first: int) -> ReaderEntry | None:
        """One that will not free the slot of block `first` until an earlier claim is published."""
        for reader in self.readers.now.lossless:
            is_waiting = reader.awaited_head() > self.head
            keep_order()
            if is_waiting and reader.released() <= first - self._slots:
                return reader
        return None

    def claim(self, stop: int) -> None:
        """Warn lossy readers that the blocks below `stop` are taking their slots."""
        if stop > self._claimed:  # A discarded claim may have been written to, so it stays.
            self._words[CLAIMED] = self._claimed = stop
        if self.readers.now.has_lossy:
            fence()  # LOSSY: this store is seen before any of the new data.

    def announce(self, count: int, rows: int, notes: Notes | None) -> None:
        """Describe the next blocks, and advance the head.

        A GPU reader waits for their record too, so that may come before or after. Then `notify`.
        """
        words, slot, dropped = self._words, self.head % self._slots, self.dropped_rows
        offset = self._first_offset + self.rows + dropped
        note = None if notes is None else notes.by_block.get(0)
        if count == 1:
            self._descriptors.write(slot, rows, offset, self._gap, dropped, note)
        else:
            slots = range(slot, slot + count)
            self._descriptors.write_many(slots, rows, offset, self._gap, dropped, notes)
        self._gap = 0
        words[ROWS] = self.rows = self.rows + rows
        if notes is not None:
            for each in notes.by_block.values():
                self.missing_rows += each.missing_rows
            words[MISSING_ROWS] = self.missing_rows
        if self._has_download_flags:
            lower_download_flags(self._segment, slot, count)  # FLAG: before the head.
        if armed:
            reach(Point.BEFORE_HEAD)
        keep_order()  # HEAD: whoever sees the new head sees the data and the descriptors.
        words[HEAD] = self.head = self.head + count
        if armed:
            reach(Point.HEAD_STORED)

    def notify(self) -> None:
        """Admit whoever has joined, and wake the readers."""
        fence()  # JOIN: either we see a joiner's ticket, or it sees this head.
        if self._tickets.tobytes() != self.readers.now.tickets:  # `has_changed`, less a call.
            self.refresh_readers()
        for notifier in self.readers.now.sleepers:
            notifier.notify()

    def refresh_readers(self) -> None:
        self.free_until = 0  # A lossy reader changes the rule.
        self.readers.refresh()

    def skip(self, rows: int) -> None:
        self._gap += rows
        self._words[DROPPED_ROWS] = self.dropped_rows = self.dropped_rows + rows

    def show_counters(self, counters: dict[str, int], by_input: Rows) -> None:
        store_counters(self._segment, counters, by_input)

    def end(self, *, cleanly: bool) -> None:
        """Tell the readers how the stream ended, and free the name. The first call decides.

        A clean end keeps the name while a group has blocks to do, since a member that is restarted
        finds the ring by it. Call this again, not `cleanly`, to free it.
        """
        if self._words[layout.STATE] not in (layout.CLOSED, layout.ABORTED):
            reach(Point.BEFORE_END_STATE)
            keep_order()  # ENDING: the head, then the state, and only then the lock goes.
            self._words[layout.STATE] = layout.CLOSED if cleanly else layout.ABORTED
        fence()  # IMPORT: either a joiner sees this state, or we see its lock.
        reach(Point.END_STATE_STORED)
        self.refresh_readers()
        for reader in self.readers.now.everyone:
            reader.notifier.notify()
        if not (cleanly and any(each.finished() < self.head for each in self.readers.now.groups)):
            remove_ring(self._segment.description.name, self._segment.file)
