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
        return self._words[self._first_word + block % self._slots * GROUP_WORDS + DONE] > block

    def finished(self) -> int:
        """Every block below the result is done. It never goes down."""
        block = max(self._finished, self.start(), self._words[layout.HEAD] - self._slots)
        while self.is_done(block):
            block += 1
        self._finished = block
        return block

    def tries(self, block: int) -> int:
        """How often it has been handed out. One more than MOST_TRIES means that it was dropped."""
        taken = self._words[self._first_word + block % self._slots * GROUP_WORDS + TAKEN]
        return taken >> _TRIES_SHIFT & 7 if taken >> _BLOCK_SHIFT == block + 1 else 0

    def last_taker(self, block: int) -> int:
        return self._words[self.word(block, TAKEN)] % SEATS

    def counts(self) -> GroupCounts:
        table = self._words[self._first_word : self._first_word + self._slots * GROUP_WORDS]
        fields = layout.REDELIVERED, layout.GIVEN_UP_BLOCKS, layout.GIVEN_UP_ROWS
        with table:
            words = table.tolist()
        return GroupCounts(*(sum(each >> 1 for each in words[at::GROUP_WORDS]) for at in fields))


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
        now = segment.words[TICKETS + seat], joins_so_far(segment, seat)
        if is_deserted := now == (ticket, joins):
            vacate(segment, seat)
        segment.file.unlock(FIRST_SEAT_LOCK + seat)
        return is_deserted
    except BaseException:  # With `finally`, Ctrl-C could land in the unlocking and keep the seat.
        segment.file.unlock(FIRST_SEAT_LOCK + seat)
        raise


def joins_so_far(segment: Segment, seat: int) -> int:
    return segment.words[seat_word(seat, layout.JOINS)]


class Joining(Enum):
    JOINED = auto()
    BUSY = auto()  # Another process is changing the groups. Try again.
    TOO_LATE = auto()  # The ring is closed, and the group has nothing left to do.


class Leaving(Enum):
    """How a member goes. That decides whether the group ends, if it was the last."""

    FOR_GOOD = auto()  # It ends.
    AS_IF_DEAD = auto()  # It keeps its place for its grace.
    AT_THE_END = auto()  # Of the stream. It ends unless a failure has left a block undone.
    UNUSED = auto()  # The joining was given up. It ends if that founded it, and nobody else came.


class Membership:
    """One member's share in its group's seat."""

    seat: int
    info: SeatInfo  # The founder's.
    table: GroupTable

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._ticket = 0  # Odd once we have joined.
        self._joins_if_alone = -1  # For a founder: JOINS once it has joined itself.
        self.has_set_the_start = False  # True for one member in a group's life.

    def try_to_join(self, info: SeatInfo) -> Joining:
        """Join the group that `info` names, or else found it."""
        segment = self._segment
        try:
            if not segment.file.try_lock(layout.GROUPS_LOCK):  # Or two could found one group.
                return Joining.BUSY
            return self._find_or_found(info)
        finally:
            segment.file.unlock(layout.GROUPS_LOCK)

    def leave(self, how: Leaving) -> None:
        """May be repeated."""
        if self._ticket:
            segment, joins = self._segment, joins_so_far(self._segment, self.seat)
            # First, or two that leave together would each find the other still there.
            segment.file.unlock(FIRST_SEAT_LOCK + self.seat)
            if self._ends_the_group(how, joins):
                dissolve_if_deserted(segment, self.seat, self._ticket, joins)
            self._ticket = 0

    def _ends_the_group(self, how: Leaving, joins: int) -> bool:
        if how is Leaving.AT_THE_END:
            return self.table.finished() >= self._segment.words[layout.HEAD]
        return how is Leaving.FOR_GOOD or (how is Leaving.UNUSED and joins <= self._joins_if_alone)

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
            self.has_set_the_start = True
        if not segment.is_live() and self.table.finished() >= segment.words[layout.HEAD]:
            return Joining.TOO_LATE
        return Joining.JOINED

    def _found(self, info: SeatInfo) -> tuple[int, int, SeatInfo]:
        segment = self._segment
        seat = Seat(segment, resident=False)
        table_bytes = segment.description.slots * GROUP_WORDS * layout.WORD
        segment.store(segment.group_table_word(seat.index) * layout.WORD, bytes(table_bytes))
        # Before the group shows, so that `leave` can end it wherever Ctrl-C comes.
        self.seat, self._joins_if_alone = seat.index, joins_so_far(segment, seat.index) + 1
        self._ticket = segment.words[TICKETS + seat.index] + 1
        return seat.index, seat.give_to_group(info), info


class Share:
    """The blocks that one member owns. Another thread may call `finish`, and nothing else."""

    def __init__(self, segment: Segment, group: Membership, seat: int, writer: Notifier) -> None:
        self.table, self.has_set_the_start = group.table, group.has_set_the_start
        # Blocks that we may have locked, and have not lent. Set first, so Ctrl-C strands no lock.
        self.reserved = range(0)
        self.has_orphans = True  # The last look found a dead member's blocks, or there was none.
        self._segment, self._words, self._seat, self._writer = segment, segment.words, seat, writer
        self._group_seat, self._slots = group.seat, segment.description.slots
        self._first_lock = layout.FIRST_BLOCK_LOCK + group.seat * layout.MAX_SLOTS
        self._descriptors = DescriptorTable(segment)
        self._owned: dict[int, int] = {}  # The block in each slot whose lock we may have.
        self._untried = 0  # At our last look, each block below this had been handed out.
        self._next = 0  # The same, but it is past the block that we reserved last.

    def reserve(self, complete: int, most: int, *, probe: bool) -> range | None:
        """Lock the oldest free block below `complete`, and some new ones after it.

        Nothing may be reserved yet. Only with `probe` does it try blocks that others have taken.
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
                self._next = max(self._untried, blocks.stop)
                return blocks
        self._untried, self.has_orphans = max(self._untried, complete), False
        self._next = self._untried
        return None

    def reserve_the_next(self, complete: int) -> int | None:
        """What `reserve` of one block usually comes to, several times faster.

        After None, `unreserve` and then ask `reserve`.
        """
        block = self._next
        slot = block % self._slots
        if block >= complete or self.has_orphans or slot in self._owned:
            return None
        if armed:
            reach(Point.BEFORE_BLOCK_LOCK)
        self.reserved = range(block, block + 1)
        self._owned[slot] = block
        is_locked = self._segment.file.try_lock(self._first_lock + slot)
        if not is_locked or self.table.is_done(block) or self.table.tries(block):  # DONE
            return None
        self._untried, self._next = block, block + 1
        return block

    def unreserve(self, keep: int = 0) -> None:
        """Leave all but the first `keep` for anyone, ourselves too. May be repeated."""
        if spare := self.reserved[keep:]:
            self._untried = self._next = min(self._untried, spare.start)
            self._unlock(spare)
            self.reserved = self.reserved[:keep]

    def count_tries(self, blocks: range, tries: int) -> None:
        """TRIES: before the user sees them, so that a block which kills its member is counted."""
        if tries > 1:
            self._count_once(blocks.start, 2, {layout.REDELIVERED: 1})
        self._store_tries(blocks, tries)

    def give_up(self, block: int) -> None:
        """Drop the block that we have reserved. May be repeated, by the next member too."""
        rows = self._descriptors.read(block % self._slots, 1).rows
        amounts = {layout.GIVEN_UP_BLOCKS: 1, layout.GIVEN_UP_ROWS: rows}
        self._count_once(block, MOST_TRIES + 1, amounts)
        self.finish(range(block, block + 1))
        self.reserved = range(0)

    def was_last_to_take(self, block: int) -> bool:
        return self.table.tries(block) > 0 and self.table.last_taker(block) == self._seat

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

    def _store_tries(self, blocks: range, tries: int) -> None:
        word, mark = self.table.word, tries << _TRIES_SHIFT | self._seat
        for block in blocks:
            self._words[word(block, TAKEN)] = (block + 1) << _BLOCK_SHIFT | mark

    def _count_once(self, block: int, tries: int, amounts: dict[int, int]) -> None:
        """Bring a block to `tries`, and add to its slot's totals, whoever dies half-way.

        COUNT: a total's low bit says that it has this block. The first to come clears that, and
        the adding sets it in the same store.
        """
        words, word = self._words, self.table.word
        if self.table.tries(block) < tries:
            for field in amounts:
                words[word(block, field)] &= ~1
            keep_order()
        self._store_tries(range(block, block + 1), max(tries, self.table.tries(block)))
        keep_order()
        for field, amount in amounts.items():
            reach(Point.BEFORE_GROUP_COUNT)
            if not words[word(block, field)] & 1:
                words[word(block, field)] += amount << 1 | 1

    def _lock(self, first: int, most: int) -> range | None:
        table, slot = self.table, first % self._slots
        count = self._count_new(first, min(most, self._slots - slot))
        if armed:
            reach(Point.BEFORE_BLOCK_LOCK)
        for blocks in dict.fromkeys([range(first, first + count), range(first, first + 1)]):
            self.reserved = blocks
            self._owned.update((block % self._slots, block) for block in blocks)
            if self._segment.file.try_lock(self._first_lock + slot, length=len(blocks)):
                break
            self._forget(blocks)
        else:
            self.reserved = range(0)
            return None
        # DONE: all that was read before the lock may be out of date.
        kept = 0 if table.is_done(first) else self._count_new(first, len(blocks), are_ours=True)
        self._unlock(blocks[kept:])
        self.reserved = blocks[:kept]
        return self.reserved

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
