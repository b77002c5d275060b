"""The writer's private picture of the seats. It reads them and never writes them."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from threading import get_ident
from typing import Protocol

from . import layout
from .bells import Bell
from .layout import SEATS, TICKETS, WORD, seat_word
from .seats import SeatInfo, is_alive, process_token, read_seat
from .segment import Segment

_TICKET_BYTES = slice(TICKETS * WORD, (TICKETS + SEATS) * WORD)


class Releases(Protocol):
    """Says whether the work that a reader queued on a slot has finished."""

    def is_done(self, slot: int) -> bool: ...
    def close(self) -> None: ...


@dataclass(slots=True)
class Occupant:
    info: SeatInfo
    bell: Bell
    cursor_word: int
    thread_word: int
    unrecorded_word: int
    releases: Releases | None


class Roster:
    def __init__(self, segment: Segment, import_releases: Callable[[list[bytes]], Releases]):
        self._segment = segment
        self._import_releases = import_releases
        self._bells = [Bell(segment.semaphore_name(seat)) for seat in range(SEATS)]
        self._tickets = array("Q", [0] * SEATS)
        self._ticket_bytes = self._tickets.tobytes()
        self._seats: dict[int, Occupant] = {}
        self._sort()

    def has_changed(self) -> bool:
        return self._segment.bytes[_TICKET_BYTES] != self._ticket_bytes

    def refresh(self) -> None:
        """Notice who has joined and who has left."""
        if not self.has_changed():
            return
        for seat in range(SEATS):
            ticket = self._segment.words[TICKETS + seat]
            if ticket != self._tickets[seat]:
                self._forget(seat)
                self._admit(seat, ticket)
                self._tickets[seat] = ticket
        self._sort()
        self._ticket_bytes = self._tickets.tobytes()

    def drop_the_dead(self) -> None:
        """Their tickets stay as seen, so a successor's new ticket is admitted as any other."""
        self.refresh()
        for seat in list(self._seats):
            if not is_alive(self._segment, seat):
                self._forget(seat)
                self._sort()

    def cursor(self, occupant: Occupant) -> int:
        return self._segment.words[occupant.cursor_word]

    def is_this_thread(self, occupant: Occupant) -> bool:
        return (
            occupant.info.process == process_token()
            and self._segment.words[occupant.thread_word] == get_ident()
        )

    def close(self) -> None:
        for seat in list(self._seats):
            self._forget(seat)
        self._sort()
        del self._import_releases  # It would keep the GPU memory.
        for bell in self._bells:
            bell.close()

    def _admit(self, seat: int, ticket: int) -> None:
        found = read_seat(self._segment, seat, ticket)
        if found is None:
            return
        info, handles = found
        has_events = info.device != "cpu" and not info.lossy and not info.is_resident
        self._seats[seat] = Occupant(
            info,
            self._bells[seat],
            seat_word(seat, info.cursor),
            seat_word(seat, layout.THREAD),
            seat_word(seat, layout.UNRECORDED),
            self._import_releases(handles) if has_events else None,
        )

    def _forget(self, seat: int) -> None:
        occupant = self._seats.pop(seat, None)
        if occupant is not None and occupant.releases is not None:
            occupant.releases.close()

    def _sort(self) -> None:
        self.everyone = list(self._seats.values())
        self.lossless = [each for each in self.everyone if not each.info.lossy]
        self.sleepers = [each for each in self.everyone if not each.info.is_resident]
        self.has_resident = len(self.sleepers) < len(self.everyone)
        self.has_lossy = len(self.lossless) < len(self.everyone)
        self.has_cpu_reader = any(each.info.device == "cpu" for each in self.everyone)
