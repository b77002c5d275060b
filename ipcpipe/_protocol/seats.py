"""A reader's seat: how it is taken and left, and how others read it."""

import json
import os
import secrets
from dataclasses import dataclass
from enum import StrEnum, auto
from threading import get_ident

from .._errors import RingError
from .._faults import Point, reach
from .._shm.fences import fence, keep_order
from . import layout
from .layout import FIRST_SEAT_LOCK, SEATS, TICKETS, release_events_for, seat_byte, seat_word
from .records import start_log
from .segment import Segment

_IMPORT_TOKEN = secrets.token_hex(8)


def process_token() -> str:
    """Tells this process from one with the same PID in another container."""
    return f"{_IMPORT_TOKEN}.{os.getpid()}"


class Source(StrEnum):
    """Where a reader takes its blocks from, and how."""

    IMPORTED = auto()  # The writer's GPU memory.
    HOST = auto()  # The slots in shared memory, with the CPU.
    UPLOADED = auto()  # The same slots, by copies to its own GPU.
    MAPPED = auto()  # The same slots, with its GPU.
    SNAPSHOT = auto()  # The spare slot.


@dataclass(frozen=True)
class SeatInfo:
    label: str
    pid: int
    process: str
    lossy: bool
    device: str
    source: str  # A Source.
    cursor: int  # Which of the seat's words.
    group: str | None = None
    grace: float | None = None  # Only a group's own seat has one.

    @property
    def is_group(self) -> bool:
        return self.grace is not None

    @property
    def holds_slots(self) -> bool:
        """A member does so only through its group's seat."""
        return self.is_group or not (self.lossy or self.group)

    @property
    def is_resident(self) -> bool:
        return self.cursor != layout.CURSOR

    @property
    def records_releases(self) -> bool:
        """Whether the writer must wait for its kernels, as well as for its cursor."""
        return self.source == Source.IMPORTED and not (self.lossy or self.group)

    def __str__(self) -> str:
        if self.is_group:
            return f"group {self.label!r}"
        return f"reader {self.label!r} (pid {self.pid})"


class Seat:
    """A locked seat. The writer takes no notice of it until `join`."""

    def __init__(self, segment: Segment, *, resident: bool) -> None:
        self._segment = segment
        for index in range(SEATS):
            if _try_to_lock(segment, index):
                break
        else:
            raise RingError(
                f"all {SEATS} seats of ring {segment.description.name!r} are taken. "
                "Close a reader first."
            )
        self.index = index
        self._is_ours = True
        segment.own_seats.add(index)
        self._cursor = self._next_resident_cursor() if resident else layout.CURSOR
        self.cursor_word = seat_word(index, self._cursor)
        self.release_log = segment.release_log(index)
        vacate(segment, index)  # A dead occupant's ticket is still there.
        reach(Point.SEAT_LOCKED)

    def describe(self, label: str, lossy: bool, device: str, source: Source) -> SeatInfo:
        return SeatInfo(label, os.getpid(), process_token(), lossy, device, source, self._cursor)

    def join(self, info: SeatInfo, handles: list[bytes]) -> int:
        """Show the seat to the writer. Returns the first block that is safe to read."""
        words, index = self._segment.words, self.index
        self._show(info, handles)
        start = self._start_at_head()
        keep_order()  # STARTED: only now may a writer that waits for readers count this one.
        words[seat_word(index, layout.STARTED_TICKET)] = words[TICKETS + index]
        return start

    def give_to_group(self, info: SeatInfo) -> int:
        """Show it as a group's, which outlasts its lock. Returns its ticket."""
        ticket = self._segment.words[TICKETS + self.index] + 1
        self._segment.words[seat_word(self.index, layout.GROUP_TICKET)] = ticket
        self._show(info, [])
        self._segment.own_seats.discard(self.index)
        return ticket

    def _show(self, info: SeatInfo, handles: list[bytes]) -> None:
        segment, words, index = self._segment, self._segment.words, self.index
        if not info.is_group:  # A founder may have died before its ticket.
            words[seat_word(index, layout.GROUP_TICKET)] = 0
        line = json.dumps(vars(info), ensure_ascii=False).encode() + b"\n"
        segment.store(seat_byte(index, layout.SEAT_INFO), line)
        segment.store(seat_byte(index, layout.SEAT_HANDLES), b"".join(handles))
        words[seat_word(index, layout.SKIPPED_BLOCKS)] = 0
        words[seat_word(index, layout.AWAITED_HEAD)] = 0
        # A resident kernel reads on, whatever the thread that started it waits for.
        words[seat_word(index, layout.THREAD)] = 0 if info.is_resident else get_ident()
        self._start_at_head()
        reach(Point.BEFORE_TICKET)
        keep_order()
        words[TICKETS + index] += 1
        fence()  # JOIN: either the writer sees this ticket, or we see its new head.
        reach(Point.TICKET_STORED)

    def leave(self) -> None:
        """May be repeated."""
        if self._is_ours:
            vacate(self._segment, self.index)
            self._segment.own_seats.discard(self.index)
            self._is_ours = False  # Once the lock has gone, the ticket may be a successor's.
            self._segment.file.unlock(FIRST_SEAT_LOCK + self.index)
            reach(Point.SEAT_LEFT)

    def _start_at_head(self) -> int:
        words = self._segment.words
        head = words[self.cursor_word] = words[layout.HEAD]
        start_log(self.release_log, head)
        return head

    def _next_resident_cursor(self) -> int:
        words, count = self._segment.words, seat_word(self.index, layout.RESIDENTS_SO_FAR)
        words[count] += 1
        return layout.RESIDENT_CURSORS[words[count] % len(layout.RESIDENT_CURSORS)]


def _try_to_lock(segment: Segment, index: int) -> bool:
    """A group with no member has no lock either, and only its writer or a member may end it."""

    def has_a_group() -> bool:
        return is_group(segment, index, segment.words[TICKETS + index])

    if index in segment.own_seats or has_a_group():
        return False
    if not segment.file.try_lock(FIRST_SEAT_LOCK + index):
        return False
    if has_a_group():  # It was founded, and lost its founder, since we looked.
        segment.file.unlock(FIRST_SEAT_LOCK + index)
        return False
    return True


def vacate(segment: Segment, index: int) -> None:
    """Only under the seat's lock."""
    ticket = segment.words[TICKETS + index]
    segment.words[TICKETS + index] = ticket + ticket % 2
    keep_order()


def is_group(segment: Segment, index: int, ticket: int) -> bool:
    keep_order()
    return ticket % 2 == 1 and segment.words[seat_word(index, layout.GROUP_TICKET)] == ticket


def read_seat(segment: Segment, index: int, ticket: int) -> tuple[SeatInfo, list[bytes]] | None:
    """The occupant who holds `ticket` and its event handles; None if it has left or died."""
    if not ticket % 2 or not (is_group(segment, index, ticket) or is_alive(segment, index)):
        return None
    text = segment.load(seat_byte(index, layout.SEAT_INFO), layout.SEAT_HANDLES - layout.SEAT_INFO)
    events = release_events_for(segment.description.slots)
    handles = segment.handles(seat_byte(index, layout.SEAT_HANDLES), events)
    keep_order()
    if segment.words[TICKETS + index] != ticket:  # A successor was writing as we read.
        return None
    return SeatInfo(**json.loads(text.partition(b"\n")[0])), handles


def has_started(segment: Segment, index: int, ticket: int) -> bool:
    """STARTED: whether the holder of `ticket` will get every block published from now on."""
    return segment.words[seat_word(index, layout.STARTED_TICKET)] == ticket


def is_alive(segment: Segment, index: int) -> bool:
    return index in segment.own_seats or segment.file.held_by_another(FIRST_SEAT_LOCK + index)
