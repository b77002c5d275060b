"""The writer's private picture of the seats. It reads them and never writes them."""

from array import array
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Protocol

from .._faults import Point, reach
from .._shm.semaphores import Notifier
from . import layout
from .groups import GroupTable, dissolve_if_deserted, joins_so_far
from .layout import SEATS, TICKETS, WORD, seat_word
from .records import Events, RecordWatcher, blocks_recorded
from .seats import SeatInfo, Source, has_started, is_alive, process_token, read_seat
from .segment import Segment


class PeerEvents(Events, Protocol):
    """Another process's events. Those that cannot be opened or queried count as pending."""

    failing_since: float  # On the monotonic clock. Infinity while all is well.

    def check(self) -> str | None:
        """Try them again, and say what is wrong, if anything."""

    def close(self) -> None: ...


class ReaderEntry:
    """One seated reader, and how far it has got. Each count is of blocks from the ring's start."""

    def __init__(
        self,
        segment: Segment,
        seat: int,
        ticket: int,
        info: SeatInfo,
        events: PeerEvents | None,
        notifier: Notifier,
    ) -> None:
        self.seat, self.ticket, self.info, self.events = seat, ticket, info, events
        self.notifier = notifier
        self.last_seen_finished = 0
        self._segment, self._words = segment, segment.words
        self._cursor_word = seat_word(seat, info.cursor)
        self.finished: Callable[[], int]  # Released, with nothing queued on them any more.
        if events is None:
            self.finished = _word_reader(self._words, self._cursor_word)
        else:
            self._log = segment.release_log(seat)
            self.finished = RecordWatcher(self._log, events).blocks_done

    def released(self) -> int:
        return self._words[self._cursor_word]

    def recorded(self) -> int:
        """Released, with a record queued behind whatever still reads them."""
        if self.events is None:
            return self.released()
        return blocks_recorded(self._log)

    def has_started(self) -> bool:
        return has_started(self._segment, self.seat, self.ticket)

    def awaited_head(self) -> int:
        return self._words[seat_word(self.seat, layout.AWAITED_HEAD)]

    def is_used_by(self, thread: int) -> bool:
        """Whether that thread of this process made the reader's last call."""
        last = self._words[seat_word(self.seat, layout.THREAD)]
        return self.info.process == process_token() and last == thread


class GroupEntry(ReaderEntry):
    """A group's own seat. Its members mark a block only when their kernels have left it."""

    def __init__(
        self, segment: Segment, seat: int, ticket: int, info: SeatInfo, notifier: Notifier
    ) -> None:
        super().__init__(segment, seat, ticket, info, None, notifier)
        self.finished = GroupTable(segment, seat).finished
        self.is_deserted = False  # As of the last `expire`.
        self._deserted_since = (-1, 0.0)  # After how many joins it was found so, and when.

    def released(self) -> int:
        return self.finished()

    def expire(self) -> bool:
        """End the group if it has had no member for as long as its grace. True if this did."""
        joins, now = joins_so_far(self._segment, self.seat), monotonic()
        self.is_deserted = not is_alive(self._segment, self.seat)
        if self.is_deserted:
            if self._deserted_since[0] != joins:
                self._deserted_since = (joins, now)
            if now - self._deserted_since[1] >= (self.info.grace or 0):
                reach(Point.SEAT_FOUND_DEAD)
                return dissolve_if_deserted(self._segment, self.seat, self.ticket, joins)
        return False


def _word_reader(words: memoryview, word: int) -> Callable[[], int]:
    return lambda: words[word]


class Readers:
    """Who was seated at one moment. It is replaced whole, so an interrupt cannot half change it."""

    def __init__(self, tickets: bytes, entries: Iterable[ReaderEntry]) -> None:
        self.tickets = tickets
        self.everyone = list(entries)
        self.groups = [each for each in self.everyone if isinstance(each, GroupEntry)]
        self.processes = [each for each in self.everyone if not each.info.is_group]
        self.lossless = [each for each in self.everyone if each.info.holds_slots]
        self.sleepers = [each.notifier for each in self.processes if not each.info.is_resident]
        self.has_lossy = any(each.info.lossy for each in self.everyone)
        sources = {each.info.source for each in self.everyone}
        self.has_kernels_on_host = Source.MAPPED in sources or any(
            each.info.is_resident for each in self.everyone
        )
        self.needs_downloads = bool(sources - {Source.IMPORTED, Source.SNAPSHOT})
        self.needs_snapshots = Source.SNAPSHOT in sources

    def members_of(self, reader: ReaderEntry) -> list[ReaderEntry]:
        """Those who read for a seat: a group's members, or else its own occupant."""
        if not reader.info.is_group:
            return [reader]
        return [each for each in self.processes if each.info.group == reader.info.group]


class ReaderTable:
    def __init__(self, segment: Segment, import_events: Callable[[list[bytes]], PeerEvents]):
        self._segment = segment
        self._import_events = import_events
        self._tickets = segment.word_range(TICKETS, SEATS)
        self._notifiers = [Notifier(segment.semaphore_name(seat)) for seat in range(SEATS)]
        self.now = Readers(bytes(SEATS * WORD), [])

    def has_changed(self) -> bool:
        return self._tickets.tobytes() != self.now.tickets

    def refresh(self) -> None:
        """Notice who has joined and who has left."""
        # A word at a time: the quick copy in `has_changed` need not keep each one whole.
        tickets = array("Q", self._tickets.tolist())
        seen = memoryview(self.now.tickets).cast("Q")
        entries = [each for each in self.now.everyone if each.ticket == tickets[each.seat]]
        for seat, ticket in enumerate(tickets):
            if ticket != seen[seat] and (found := read_seat(self._segment, seat, ticket)):
                entries.append(self._entry(seat, ticket, *found))
        self._replace(Readers(tickets.tobytes(), entries))

    def are_all_alive(self) -> bool:
        return all(is_alive(self._segment, each.seat) for each in self.now.everyone)

    def drop_the_dead(self) -> None:
        """Their tickets stay as seen, so a successor's new ticket is admitted as any other."""
        living = [each for each in self.now.processes if is_alive(self._segment, each.seat)]
        if len(living) < len(self.now.processes):
            reach(Point.SEAT_FOUND_DEAD)
            self._replace(Readers(self.now.tickets, [*living, *self.now.groups]))

    def expire_groups(self) -> list[GroupEntry]:
        """Returns those whose grace has run out. Their tickets have changed, so refresh next."""
        return [each for each in self.now.groups if each.expire()]

    def close(self) -> None:
        self._replace(Readers(self.now.tickets, []))
        for notifier in self._notifiers:
            notifier.close()

    def _entry(self, seat: int, ticket: int, info: SeatInfo, handles: list[bytes]) -> ReaderEntry:
        if info.is_group:
            return GroupEntry(self._segment, seat, ticket, info, self._notifiers[seat])
        events = self._import_events(handles) if info.records_releases else None
        return ReaderEntry(self._segment, seat, ticket, info, events, self._notifiers[seat])

    def _replace(self, readers: Readers) -> None:
        before, self.now = self.now, readers
        for entry in before.everyone:
            if entry.events is not None and entry not in readers.everyone:
                entry.events.close()
