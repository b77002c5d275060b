"""The reader's half of the handshake, with one writer: which block is next, and its release."""

from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum, auto
from time import monotonic_ns

from ._backends.interface import Importer
from ._blocks import ReadBlock
from ._protocol import layout
from ._protocol.bells import Bell, Listener
from ._protocol.layout import CLAIMED, HEAD, METADATA_BYTES, PUBLISHED_NS
from ._protocol.ordering import fence, keep_order
from ._protocol.seats import Seat
from ._protocol.segment import Segment

_STALE_NS = 100_000_000  # A lossy reader passes over a block this old, if there is a newer one.
_RETRY_NS = 10_000_000
_LOSSY_QUEUE = 4  # How many released copies may wait for their kernels.

# Keeps the garbage collector from finalising the parts before a dropped Reader has closed them.
_open: set["Feed"] = set()


class Pending(Enum):
    """Why there is no block yet."""

    UNPUBLISHED = auto()
    IN_FLIGHT = auto()
    OWN_KERNELS = auto()


@dataclass
class Link:
    """A seat at one writer's ring, and everything that was opened for it."""

    segment: Segment
    seat: Seat
    importer: Importer
    listener: Listener
    writer_bell: Bell
    start: int
    teardown: ExitStack


class Feed:
    """Every block, in place. Nothing here waits for the writer: the Reader polls it."""

    rows_ahead = 0
    _holds_slots = True

    def __init__(self, link: Link) -> None:
        self.segment = link.segment
        self.importer = link.importer
        self.listener = link.listener
        self.wanted = link.start
        self.held: dict[int, ReadBlock] = {}  # Oldest first.
        self.ending: int | None = None  # CLOSED or ABORTED, once `head` is final.
        self.words = link.segment.words
        self.seat = link.seat
        self._link = link
        self._slots = link.segment.description.slots
        self._block_rows = link.segment.description.shape[0]
        _open.add(self)

    def look_for_ending(self, *, probe: bool) -> None:
        """Liveness, then state, then (in `poll`) head, or a clean close could look like a crash."""
        if self.ending is None:
            alive = not probe or self.segment.writer_lives()
            state = self.words[layout.STATE]
            keep_order()
            if state != layout.READY:
                self.ending = state
            elif not alive:
                self.ending = layout.ABORTED

    def writer(self) -> str:
        name = self.segment.description.name
        return f"the writer of ring {name!r} (pid {self.words[layout.PID]})"

    def describe_loss(self, seq: int) -> str:
        fate = "aborted" if self.words[layout.STATE] == layout.ABORTED else "died"
        return f"{self.writer()} {fate} before block {seq}"

    def rows_dropped_at_the_end(self) -> int:
        """Those that no block tells of, once the ring is closed."""
        head = self.words[HEAD]
        told = self.segment.descriptor((head - 1) % self._slots)[-1] if head else 0
        return self.words[layout.DROPPED_ROWS] - told

    def is_worth_a_poll(self, glances: int) -> bool:
        """A hint, as quick as can be, that the next block is complete."""
        seq, words, is_ready = self.wanted, self.words, self.importer.is_ready
        slot = seq % self._slots
        for _ in range(glances):  # noqa: SIM110 (a generator is slower)
            if seq < words[HEAD] and is_ready(slot):
                return True
        return False

    def poll(self) -> ReadBlock | Pending:
        """The next block, if it is complete. Changes nothing until `take`."""
        seq = self.wanted
        if seq >= self.words[HEAD]:
            return Pending.UNPUBLISHED
        keep_order()
        slot = seq % self._slots
        if not self.importer.is_ready(slot):
            return Pending.IN_FLIGHT
        descriptor = self.segment.descriptor(slot)
        view = self.importer.views[slot]
        if descriptor[1] != self._block_rows:
            view = view[: descriptor[1]]
        block = ReadBlock(self, seq, slot, descriptor, view)
        if descriptor[METADATA_BYTES]:
            block._metadata = self.segment.block_metadata(slot, descriptor[METADATA_BYTES])
        return block

    def take(self, block: ReadBlock) -> None:
        if self.held:  # One that gathers blocks may need every slot that it has given back.
            self.importer.releases.flush()
        block._tracker = self.importer.tracker
        self.held[block._seq] = block
        self.wanted = block._seq + 1

    def is_blocked_by_itself(self) -> bool:
        """Whether the writer cannot publish what we need until we release something."""
        needed = self.wanted + bool(self.rows_ahead)
        return bool(self.held) and needed >= next(iter(self.held)) + self._slots

    def release(self, block: ReadBlock) -> None:
        block._reader = block._tracker = block._array = block._extended = None
        held = self.held
        # Then a run is of neighbours in order, and we never wait for a slot that it keeps.
        may_wait = self._holds_slots and len(held) == 1 and block._seq + 1 == self.wanted
        # Record, then announce: an earlier look would see the last lap's record.
        self.importer.releases.release(block._index, block._streams, may_wait)
        del held[block._seq]
        keep_order()
        self.words[self.seat.cursor_word] = next(iter(held)) if held else self.wanted
        if self._holds_slots:
            fence()
            self._link.writer_bell.ring()

    def is_settled(self) -> bool:
        """Whether nothing of ours, held or queued, can still read the ring."""
        return not self.held and all(map(self.importer.releases.is_done, range(self._slots)))

    def close(self) -> None:
        for block in self.held.values():
            block._reader = block._tracker = block._array = block._extended = None
        self.held.clear()
        _open.discard(self)
        try:
            self._link.teardown.close()
        finally:
            del self._link, self.segment, self.importer, self.seat


class LookaheadFeed(Feed):
    """Every block, with the first rows of the next."""

    def __init__(self, link: Link, rows_ahead: int) -> None:
        super().__init__(link)
        self.rows_ahead = rows_ahead

    def poll(self) -> ReadBlock | Pending:
        block = super().poll()
        if isinstance(block, Pending):
            return block
        if block.seq + 1 >= self.words[HEAD]:
            return Pending.UNPUBLISHED if self.ending is None else block
        keep_order()
        slot, following = block._index, (block.seq + 1) % self._slots
        _, rows, _, dropped_rows, *_ = self.segment.descriptor(following)
        extra = 0 if dropped_rows else min(rows, self.rows_ahead)
        if not extra:
            return block
        if not self.importer.is_ready(following):
            return block if self.ending == layout.ABORTED else Pending.IN_FLIGHT
        if following and block.rows == self._block_rows:
            start = slot * self._block_rows
            block._extended = self.importer.all_rows[start : start + block.rows + extra]
        else:
            # This slot's buffer is free: the writer saw its last release complete.
            parts = [(slot, block.rows), (following, extra)]
            capacity = self._block_rows + self.rows_ahead
            block._extended = self.importer.copy_rows(slot, capacity, parts)
        return block


class LossyFeed(Feed):
    """Private copies, checked after they are made. It holds nothing of the ring's."""

    _holds_slots = False
    _torn = (-1, 0)  # The head and the time when a copy was last overwritten.

    def poll(self) -> ReadBlock | Pending:
        head = self.words[HEAD]
        if self.wanted >= head or self._awaits_a_fresh_start(head):
            return Pending.UNPUBLISHED
        keep_order()
        index = self._free_buffer()
        if index is None:
            return Pending.OWN_KERNELS
        seq = self._newest_complete(head) if self._is_behind(head) else self.wanted
        slot = seq % self._slots
        if not self.importer.is_ready(slot):
            return Pending.IN_FLIGHT
        descriptor = self.segment.descriptor(slot)
        if not self._is_intact(seq):  # Or `descriptor` may be anything.
            return Pending.IN_FLIGHT
        metadata = self.segment.block_metadata(slot, descriptor[METADATA_BYTES])
        copy = self.importer.copy_rows(index, self._block_rows, [(slot, descriptor[1])])
        if not self._is_intact(seq):
            self._torn = (self.words[HEAD], monotonic_ns())
            return Pending.UNPUBLISHED if self.ending is None else Pending.IN_FLIGHT
        block = ReadBlock(self, seq, index, descriptor, copy)
        block._metadata = metadata
        return block

    def _awaits_a_fresh_start(self, head: int) -> bool:
        """A copy has most time if it starts right at a publish, so wait a little for one."""
        torn_head, torn_ns = self._torn
        return head == torn_head and self.ending is None and monotonic_ns() - torn_ns < _RETRY_NS

    def _is_behind(self, head: int) -> bool:
        waiting = head - self.wanted
        published_ns = self.segment.descriptor(self.wanted % self._slots)[PUBLISHED_NS]
        return waiting > self._slots // 2 or monotonic_ns() - published_ns > _STALE_NS

    def _newest_complete(self, head: int) -> int:
        oldest = max(self.wanted, head - self._slots)
        for seq in range(head - 1, oldest, -1):
            if self.importer.is_ready(seq % self._slots):
                return seq
        return oldest

    def _is_intact(self, seq: int) -> bool:
        fence()  # LOSSY: whatever we have read of a later lap, we now see its claim.
        return self.words[CLAIMED] <= seq + self._slots

    def _free_buffer(self) -> int | None:
        held = {block._index for block in self.held.values()}
        for index in range(min(len(held) + _LOSSY_QUEUE, self._slots)):
            if index not in held and self.importer.releases.is_done(index):
                return index
        return None

    def take(self, block: ReadBlock) -> None:
        self.words[self.seat.skipped_word] += block._seq - self.wanted
        super().take(block)

    def is_blocked_by_itself(self) -> bool:
        return len(self.held) >= self._slots
