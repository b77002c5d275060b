"""The reader's half of the handshake, with one writer: which blocks are next, and their release."""

from collections.abc import Callable
from enum import Enum, auto
from threading import get_ident
from time import monotonic_ns
from typing import NamedTuple

from .._faults import Point, armed, reach
from .._shm.fences import fence, keep_order
from .._shm.semaphores import Notifier
from . import layout
from .descriptors import Descriptor, DescriptorTable
from .downloads import DownloadWatcher
from .layout import CLAIMED, DROPPED_ROWS, HEAD, WORD, seat_word
from .records import Events, RecordWatcher
from .seats import Seat
from .segment import Segment


class Pending(Enum):
    """Why there is no block yet."""

    UNPUBLISHED = auto()
    IN_FLIGHT = auto()
    OWN_KERNELS = auto()
    OWN_UPLOAD = auto()
    OTHER_MEMBERS = auto()


class Ending(Enum):
    CLOSED = auto()
    ABORTED = auto()
    DIED = auto()


class KernelOffsets(NamedTuple):
    """The bytes of a segment at which a resident kernel finds what it needs."""

    head: int
    cursor: int
    descriptors: int
    payload: int


class ReadCursor:
    def __init__(
        self, segment: Segment, seat: Seat, start: int, ready: Events | None, writer: Notifier
    ) -> None:
        self.start = start
        self.head = self.complete = start  # Blocks announced, and whole, as of the last `look`.
        self.ending: Ending | None = None  # Once it is set, the next `look` is final.
        self.descriptors = DescriptorTable(segment)
        self._segment, self._words, self._seat = segment, segment.words, seat
        self._slots, self._block_rows = segment.description.slots, segment.description.shape[0]
        self._cursor_word = seat.cursor_word
        self._writer = writer
        self._arrived: Callable[[], int] | None = None
        if ready is not None:
            self._arrived = RecordWatcher(segment.ready_log(), ready).blocks_done
        elif segment.description.is_filled_on_gpu:
            self._arrived = DownloadWatcher(segment, start).blocks_done

    def look(self) -> None:
        head = self.head = self._words[HEAD]
        keep_order()  # HEAD: the data and the descriptors are read after this.
        if self._arrived is None:
            self.complete = head
        elif head > self.complete:
            arrived = self._arrived()  # READY: an announced block may still be on its way.
            self.complete = arrived if arrived < head else head

    def find(self, first: int, most: int) -> Descriptor | Pending:
        """The batch of 1 to `most` whole blocks that starts at `first`. It changes nothing."""
        if first + most > self.complete:
            self.look()
            if first >= self.complete:
                return Pending.UNPUBLISHED if first >= self.head else Pending.IN_FLIGHT
        slot = first % self._slots
        if most > 1:
            most = min(most, self.complete - first, self._slots - slot)
        return self.descriptors.read(slot, most)

    def glance(self, block: int, times: int) -> bool:
        """Look again and again, as quickly as can be, for a block to become whole."""
        words = self._words
        for _ in range(times):
            if block < words[HEAD]:
                self.look()
                if block < self.complete:
                    return True
        return False

    def can_grow(self, first: int, batch: Descriptor) -> bool:
        """Whether the block after a batch could still become part of it."""
        stop = first + batch.blocks
        if self.ending or not stop % self._slots or batch.rows < batch.blocks * self._block_rows:
            return False
        dropped_so_far = self._words[DROPPED_ROWS]
        keep_order()
        if stop < self._words[HEAD]:
            keep_order()
            return not self.descriptors.read(stop % self._slots, 1).dropped_rows
        return dropped_so_far == batch.dropped_so_far

    def has_room_for(self, block: int, oldest_held: int) -> bool:
        """Whether the writer can be counted on to publish a block before we release anything."""
        limit = oldest_held + self._slots
        # A writer with several claims may want one more before it publishes those that it has.
        is_stuck = self._segment.description.claims > 1 and self._words[CLAIMED] >= limit
        return block < limit and not is_stuck

    def rows_that_follow(self, stop: int) -> int | Pending:
        """How many rows of block `stop` run on from the block before it."""
        if stop >= self.complete:
            self.look()
        if stop >= self.head:
            return 0 if self.ending else Pending.UNPUBLISHED
        following = self.descriptors.read(stop % self._slots, 1)
        if following.dropped_rows or not following.rows:
            return 0
        if stop >= self.complete:
            return 0 if self.is_writer_lost() else Pending.IN_FLIGHT
        return following.rows

    def lossy_start(self, wanted: int, most: int, stale_ns: float) -> int:
        """Where a lossy reader goes on: at `wanted`, or at the newest blocks if it is behind."""
        self.look()
        first = max(wanted, self._words[CLAIMED] - self._slots)
        if first < self.head:
            age_ns = monotonic_ns() - self.descriptors.read(first % self._slots, 1).published_ns
            if self.head - wanted > self._slots // 2 or age_ns > stale_ns:
                return max(first, self.complete - most)
        return first

    def is_intact(self, first: int) -> bool:
        """Whether all that was read of block `first` and later ones, until now, was their own."""
        fence()  # LOSSY: whatever we have read of a later lap, we now see its claim.
        return self._words[CLAIMED] <= first + self._slots

    def release(self, stop: int) -> None:
        """Give back every block below `stop`. Then `notify`, unless the record was put off."""
        if armed:
            reach(Point.BEFORE_CURSOR)
        keep_order()
        self._words[self._cursor_word] = stop

    def notify(self) -> None:
        """Wake the writer."""
        fence()
        self._writer.notify()

    def show_lossy_progress(self, cursor: int, skipped_blocks: int) -> None:
        self._words[self._cursor_word] = cursor
        self._words[seat_word(self._seat.index, layout.SKIPPED_BLOCKS)] = skipped_blocks

    def show_awaited_head(self, head: int) -> None:
        keep_order()
        self._words[seat_word(self._seat.index, layout.AWAITED_HEAD)] = head

    def show_thread(self) -> None:
        self._words[seat_word(self._seat.index, layout.THREAD)] = get_ident()

    def look_for_ending(self, *, probe: bool) -> None:
        """ENDING: liveness, then state, then (in `look`) head, or a close could seem a crash."""
        if self.ending is not None:
            return
        is_alive = True
        if probe:
            reach(Point.BEFORE_WRITER_PROBE)
            is_alive = self._segment.writer_lives()
            reach(Point.WRITER_PROBED)
        state = self._words[layout.STATE]
        keep_order()
        if state != layout.READY:
            self.ending = Ending.CLOSED if state == layout.CLOSED else Ending.ABORTED
        elif not is_alive:
            self.ending = Ending.DIED

    def is_writer_lost(self) -> bool:
        return self.ending in (Ending.ABORTED, Ending.DIED)

    def dropped_rows(self) -> int:
        """All that the writer has dropped."""
        return self._words[DROPPED_ROWS]

    def stream_end(self) -> int:
        """The offset after the last row, sent or dropped, once the ring is closed."""
        return self._segment.description.offset + self._words[layout.ROWS] + self.dropped_rows()

    def rows_dropped_at_the_end(self) -> int:
        """Those that no block tells of, once the ring is closed."""
        head = self._words[HEAD]
        told = self.descriptors.read((head - 1) % self._slots, 1).dropped_so_far if head else 0
        return self.dropped_rows() - told

    def close(self) -> None:
        """May be repeated."""

    def kernel_offsets(self) -> KernelOffsets:
        regions = self._segment.layout
        cursor = self._cursor_word * WORD
        return KernelOffsets(HEAD * WORD, cursor, regions.descriptors, regions.payload)
