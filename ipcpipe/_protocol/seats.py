"""A reader's seat: how it is taken and left, and how others read it."""

import json
import os
import secrets
from dataclasses import dataclass
from threading import get_ident

from . import layout
from .errors import RingError
from .layout import FIRST_SEAT_LOCK, SEATS, TICKETS, WORD, seat_word
from .ordering import fence, keep_order
from .segment import Segment

_IMPORT_TOKEN = secrets.token_hex(8)


def process_token() -> str:
    """Tells this process from one with the same PID in another container."""
    return f"{_IMPORT_TOKEN}.{os.getpid()}"


@dataclass(frozen=True)
class SeatInfo:
    label: str
    pid: int
    process: str
    lossy: bool
    device: str
    cursor: int  # Which of the seat's words.

    @property
    def is_resident(self) -> bool:
        return self.cursor != layout.CURSOR

    def __str__(self) -> str:
        return f"reader {self.label!r} (pid {self.pid})"


class Seat:
    """A locked seat. The writer takes no notice of it until `join`."""

    def __init__(self, segment: Segment, *, resident: bool) -> None:
        self._segment = segment
        for index in range(SEATS):
            if segment.file.try_lock(FIRST_SEAT_LOCK + index):
                break
        else:
            raise RingError(
                f"all {SEATS} seats of ring {segment.description.name!r} are taken. "
                "Close a reader first."
            )
        self.index = index
        self.cursor = self._next_resident_cursor() if resident else layout.CURSOR
        self.cursor_word = seat_word(index, self.cursor)
        self.skipped_word = seat_word(index, layout.SKIPPED_BLOCKS)
        self.thread_word = seat_word(index, layout.THREAD)
        self._vacate()  # A dead occupant's ticket is still there.

    def join(self, info: SeatInfo, handles: list[bytes]) -> int:
        """Show the seat to the writer. Returns the first block that is safe to read."""
        segment, words = self._segment, self._segment.words
        line = json.dumps(vars(info), ensure_ascii=False).encode() + b"\n"
        segment.store(_info_offset(self.index), line)
        segment.store_handles(self.index, handles)
        words[self.skipped_word] = words[seat_word(self.index, layout.UNRECORDED)] = 0
        words[self.thread_word] = get_ident()
        words[self.cursor_word] = words[layout.HEAD]
        keep_order()
        words[TICKETS + self.index] += 1
        fence()  # JOIN: either the writer sees this ticket, or we see its new head.
        start = words[self.cursor_word] = words[layout.HEAD]
        return start

    def unrecorded(self) -> memoryview:
        word = seat_word(self.index, layout.UNRECORDED)
        return self._segment.words[word : word + 1]

    def leave(self) -> None:
        self._vacate()
        self._segment.file.unlock(FIRST_SEAT_LOCK + self.index)

    def _next_resident_cursor(self) -> int:
        words, count = self._segment.words, seat_word(self.index, layout.RESIDENTS_SO_FAR)
        words[count] += 1
        return layout.RESIDENT_CURSORS[words[count] % len(layout.RESIDENT_CURSORS)]

    def _vacate(self) -> None:
        words = self._segment.words
        ticket = words[TICKETS + self.index]
        words[TICKETS + self.index] = ticket + ticket % 2
        keep_order()


def read_seat(segment: Segment, index: int, ticket: int) -> tuple[SeatInfo, list[bytes]] | None:
    """The occupant who holds `ticket` and its event handles; None if it has left or died."""
    if not ticket % 2 or not is_alive(segment, index):
        return None
    start = _info_offset(index)
    line = segment.bytes[start : start + layout.SEAT_BYTES - layout.SEAT_INFO].partition(b"\n")[0]
    handles = segment.handles(index)
    keep_order()
    if segment.words[TICKETS + index] != ticket:  # A successor was writing as we read.
        return None
    return SeatInfo(**json.loads(line)), handles


def is_alive(segment: Segment, index: int) -> bool:
    return segment.file.held_by_another(FIRST_SEAT_LOCK + index)


def _info_offset(index: int) -> int:
    return seat_word(index, 0) * WORD + layout.SEAT_INFO
