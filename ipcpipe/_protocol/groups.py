"""Groups: readers that share a stream, so that each block goes to one of them.

A group has a seat of its own, whose lock its members share. Only that seat holds the writer back.
Its table has a lock and some words for each slot. A member that has a slot's lock owns the block in
it, and alone stores to those words. So a block that is not done and has no lock is free to take,
whether it is new or its member has died.
"""

from enum import Enum, auto
from typing import NamedTuple

from .._faults import Point, armed, reach
from .._shm.fences import fence, keep_order
from .._shm.semaphores import Notifier
from . import layout
from .descriptors import DescriptorTable
from .layout import DONE, FIRST_SEAT_LOCK, GROUP_WORDS, SEATS, TAKEN, TICKETS, seat_word
from .seats import Seat, SeatInfo, has_started, is_group, read_seat, vacate
from .segment import Segment

MOST_TRIES = 3

# TAKEN holds a block's number plus one, then how often it was handed out, then the last taker.
_TRIES_SHIFT, _BLOCK_SHIFT = 6, 9


class GroupCounts(NamedTuple):
    redelivered_blocks: int
    dropped_blocks: int
    dropped_rows: int


class GroupTable:
    """Anyone may read it."""

    def __init__(self, segment: Segment, seat: int) -> None:
        self._words, self._slots = segment.words, segment.description.slots
        self._first_word = segment.group_table_word(seat)
        self._start_word = seat_word(seat, layout.CURSOR)
        self._finished = 0

    def word(self, block: int, field: int) -> int:
        return self._first_word + block % self._slots * GROUP_WORDS + field

    def start(self) -> int:
        return self._words[self._start_word]

    def is_done(self, block: int) -> bool:
        return self._words[self.word(block, DONE)] > block

    def finished(self) -> int:
        """Every block below the result is done. It never goes down."""
        block = max(self._finished, self.start(), self._words[layout.HEAD] - self._slots)
        while self.is_done(block):
            block += 1
        self._finished = block
        return block

    def tries(self, block: int) -> int:
        """How often it has been handed out. One more than MOST_TRIES means that it was dropped."""
        taken = self._words[self.word(block, TAKEN)]
        return taken >> _TRIES_SHIFT & 7 if taken >> _BLOCK_SHIFT == block + 1 else 0

    def last_taker(self, block: int) -> int:
        return self._words[self.word(block, TAKEN)] % SEATS

    def counts(self) -> GroupCounts:
        table = self._words[self._first_word : self._first_word + self._slots * GROUP_WORDS]
        fields = layout.REDELIVERED, layout.GIVEN_UP_BLOCKS, layout.GIVEN_UP_ROWS
        with table:
            return GroupCounts(*(sum(table[field::GROUP_WORDS]) for field in fields))


def find_group(segment: Segment, name: str) -> tuple[int, int, SeatInfo] | None:
    """Its seat, that seat's ticket, and what its founder said of it."""
    for seat in range(SEATS):
        ticket = segment.words[TICKETS + seat]
        found = read_seat(segment, seat, ticket) if is_group(segment, seat, ticket) else None
        if found is not None and found[0].group == name:
            return seat, ticket, found[0]
    return None


def dissolve_if_deserted(segment: Segment, seat: int, ticket: int, joins: int) -> bool:
    """Free a group's seat, unless it has a member, or one has joined since `joins` was read.

    Returns whether this call freed it.
    """
    try:
        if not segment.file.try_lock(FIRST_SEAT_LOCK + seat):  # EXPIRY: now no member can come.
            return False
        if (segment.words[TICKETS + seat], joins_so_far(segment, seat)) != (ticket, joins):
            return False
        vacate(segment, seat)
        return True
    finally:
        segment.file.unlock(FIRST_SEAT_LOCK + seat)


def joins_so_far(segment: Segment, seat: int) -> int:
    return segment.words[seat_word(seat, layout.JOINS)]


class Joining(Enum):
    JOINED = auto()
    BUSY = auto()  # Another process is changing the groups. Try again.
    TOO_LATE = auto()  # The ring is closed, and the group has nothing left to do.


class Membership:
    """One member's share in its group's seat."""

    seat: int
    info: SeatInfo  # The founder's.
    table: GroupTable

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._ticket = 0  # Odd once we have joined.

    def try_to_join(self, info: SeatInfo) -> Joining:
        """Join the group that `info` names, or else found it."""
        segment = self._segment
        try:
            if not segment.file.try_lock(layout.GROUPS_LOCK):  # Or two could found one group.
                return Joining.BUSY
            return self._find_or_found(info)
        finally:
            segment.file.unlock(layout.GROUPS_LOCK)

    def leave(self, *, for_good: bool) -> None:
        """Unless it is `for_good`, the group takes it as a death. May be repeated."""
        if self._ticket:
            segment, joins = self._segment, joins_so_far(self._segment, self.seat)
            # First, or two that leave together would each find the other still there.
            segment.file.unlock(FIRST_SEAT_LOCK + self.seat)
            if for_good:
                dissolve_if_deserted(segment, self.seat, self._ticket, joins)
            self._ticket = 0

    def _find_or_found(self, info: SeatInfo) -> Joining:
        segment, found = self._segment, find_group(self._segment, info.label)
        if found is None:
            if not segment.is_live():
                return Joining.TOO_LATE
            found = self._found(info)
        self.seat, ticket, self.info = found
        reach(Point.GROUP_FOUND)
        if not segment.file.try_lock(FIRST_SEAT_LOCK + self.seat, shared=True):
            return Joining.BUSY
        if segment.words[TICKETS + self.seat] != ticket:  # EXPIRY: it went before we had the lock.
            segment.file.unlock(FIRST_SEAT_LOCK + self.seat)
            return Joining.BUSY
        self._ticket, self.table = ticket, GroupTable(segment, self.seat)
        segment.words[seat_word(self.seat, layout.JOINS)] += 1
        if not has_started(segment, self.seat, ticket):  # Its founder may have died before this.
            fence()  # JOIN
            segment.words[seat_word(self.seat, layout.CURSOR)] = segment.words[layout.HEAD]
            keep_order()  # STARTED
            segment.words[seat_word(self.seat, layout.STARTED_TICKET)] = ticket
        if not segment.is_live() and self.table.finished() >= segment.words[layout.HEAD]:
            return Joining.TOO_LATE
        return Joining.JOINED

    def _found(self, info: SeatInfo) -> tuple[int, int, SeatInfo]:
        segment = self._segment
        seat = Seat(segment, resident=False)
        table_bytes = segment.description.slots * GROUP_WORDS * layout.WORD
        segment.store(segment.group_table_word(seat.index) * layout.WORD, bytes(table_bytes))
        return seat.index, seat.give_to_group(info), info


class Share:
    """The blocks that one member owns. Another thread may call `finish`, and nothing else."""

    def __init__(self, segment: Segment, group: Membership, seat: int, writer: Notifier) -> None:
        self.table = group.table
        self.has_orphans = True  # The last look found a dead member's blocks, or there was none.
        self._segment, self._words, self._seat, self._writer = segment, segment.words, seat, writer
        self._group_seat, self._slots = group.seat, segment.description.slots
        self._first_lock = layout.FIRST_BLOCK_LOCK + group.seat * layout.MAX_SLOTS
        self._descriptors = DescriptorTable(segment)
        self._owned: dict[int, int] = {}  # The block in each slot whose lock we may have.
        self._untried = 0  # At our last look, each block below this had been handed out.

    def reserve(self, complete: int, most: int, *, probe: bool) -> range | None:
        """Lock the oldest free block below `complete`, and some new ones after it.

        Only with `probe` does it try the locks of blocks that others have taken.
        """
        table, probe = self.table, probe or self.has_orphans
        first = table.finished() if probe else max(self._untried, table.finished())
        for block in range(first, complete):
            owned = self._owned.get(block % self._slots, -1)
            if owned == block or table.is_done(block) or (table.tries(block) and not probe):
                continue
            if owned >= 0:  # `finish` has yet to unlock the slot's last block.
                complete = block
                break
            if blocks := self._lock(block, min(most, complete - block)):
                self.has_orphans = block < self._untried or table.tries(block) > 0
                self._untried = max(self._untried, block)
                return blocks
        self._untried, self.has_orphans = max(self._untried, complete), False
        return None

    def unreserve(self, blocks: range) -> None:
        """Leave them for anyone, ourselves too. May be repeated."""
        if blocks:
            self._untried = min(self._untried, blocks.start)
            self._unlock(blocks)

    def count_tries(self, blocks: range, tries: int) -> None:
        """Before the user sees them, so that a block which kills its member is still counted."""
        word, mark = self.table.word, tries << _TRIES_SHIFT | self._seat
        for block in blocks:
            self._words[word(block, TAKEN)] = (block + 1) << _BLOCK_SHIFT | mark
        if tries == 2:
            self._words[word(blocks.start, layout.REDELIVERED)] += 1

    def give_up(self, block: int) -> None:
        """Drop a block that we have reserved."""
        word = self.table.word
        if self.table.tries(block) <= MOST_TRIES:
            self.count_tries(range(block, block + 1), MOST_TRIES + 1)
            self._words[word(block, layout.GIVEN_UP_BLOCKS)] += 1
            rows = self._descriptors.read(block % self._slots, 1).rows
            self._words[word(block, layout.GIVEN_UP_ROWS)] += rows
        self.finish(range(block, block + 1))

    def finish(self, blocks: range) -> None:
        """Nothing of ours reads them any more. May be repeated."""
        if self._owned.get(blocks.start % self._slots) != blocks.start:
            return
        if armed:
            reach(Point.BEFORE_BLOCK_DONE)
        keep_order()
        for block in blocks:
            if not self.table.is_done(block):
                self._words[self.table.word(block, DONE)] = block + 1
        self._unlock(blocks)  # DONE: whoever gets the lock next finds the block done.
        fence()
        self._writer.notify()

    def hand_back(self, blocks: range) -> None:
        """As if we had died with them."""
        self.has_orphans = True
        self._unlock(blocks)

    def others_have_blocks(self, complete: int) -> bool:
        """Whether any block below `complete` is neither done nor ours."""
        table, owned = self.table, self._owned
        return any(
            owned.get(block % self._slots) != block and not table.is_done(block)
            for block in range(table.finished(), complete)
        )

    def has_company(self) -> bool:
        return self._segment.file.held_by_another(FIRST_SEAT_LOCK + self._group_seat)

    def drop_everything(self) -> None:
        """May be repeated."""
        self._segment.file.unlock(self._first_lock, self._slots)
        self._owned.clear()

    def _lock(self, first: int, most: int) -> range | None:
        table, slot = self.table, first % self._slots
        count = self._count_new(first, min(most, self._slots - slot))
        if armed:
            reach(Point.BEFORE_BLOCK_LOCK)
        for blocks in dict.fromkeys([range(first, first + count), range(first, first + 1)]):
            self._owned.update((block % self._slots, block) for block in blocks)
            if self._segment.file.try_lock(self._first_lock + slot, length=len(blocks)):
                break
            self._forget(blocks)
        else:
            return None
        # DONE: all that was read before the lock may be out of date.
        kept = 0 if table.is_done(first) else self._count_new(first, len(blocks), are_ours=True)
        self._unlock(blocks[kept:])
        return blocks[:kept]

    def _count_new(self, first: int, most: int, *, are_ours: bool = False) -> int:
        """How many blocks can go together. One that has been tried goes alone, to fix the blame."""
        table, count = self.table, 1
        while count < most and not table.tries(first):
            block = first + count
            is_locked_by_us = not are_ours and block % self._slots in self._owned
            if table.tries(block) or table.is_done(block) or is_locked_by_us:
                break
            count += 1
        return count

    def _unlock(self, blocks: range) -> None:
        if blocks:
            self._segment.file.unlock(self._first_lock + blocks.start % self._slots, len(blocks))
            self._forget(blocks)

    def _forget(self, blocks: range) -> None:
        for block in reversed(blocks):
            self._owned.pop(block % self._slots, None)
