"""How one process tells another that its GPU work on a run of blocks is complete.

The writer reports uploads this way, and each GPU reader reports the kernels on its released blocks.
The owner records its next event behind its work, and then writes in its log how many blocks
that record covers. Each record is queued behind the one before, so the rule for a peer is: read an
event's count, then find the event complete, and every block below that count is done.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from .._faults import Point, armed, reach
from .._shm.fences import keep_order
from .layout import KNOWN_DONE, RECORDS, STOPS, WORD

_FAR_BEHIND = 8


class Events(Protocol):
    """Events as plain integers. `query` gives 0 once an event's latest record is complete."""

    ids: Sequence[int]
    query: Callable[[int], int]


def private_log(events: int) -> memoryview:
    """The words of a log that no other process reads."""
    return memoryview(bytearray((STOPS + events) * WORD)).cast("Q")


def start_log(words: memoryview, first: int) -> None:
    words[RECORDS] = 0
    words[KNOWN_DONE] = first


def blocks_recorded(words: memoryview) -> int:
    """How many blocks the newest record covers, complete or not."""
    records, events = words[RECORDS], len(words) - STOPS
    keep_order()
    return words[STOPS + (records - 1) % events] if records else words[KNOWN_DONE]


class RecordLog:
    """The owner's end. An interrupted call may simply be made again."""

    def __init__(
        self, words: memoryview, events: Events, record: Callable[[int, int], None], slots: int
    ) -> None:
        self._words, self._ids, self._query, self._record = words, events.ids, events.query, record
        self._events = events  # They last as long as this object.
        self._size = len(events.ids)
        # With fewer events than slots, a long queue could use them all up. Take 32 events and 256
        # slots: the first 16 pending records get an event each, and after that one event is
        # recorded again until it covers 16 blocks. So the other 16 last for a whole lap.
        self._unshared = self._size if self._size >= slots else self._size // 2
        self._unchecked = self._unshared  # Records before this number are known to have an event.
        self._blocks_per_shared_event = -(-slots // self._unshared)

    def record(self, stop: int, stream: int) -> None:
        """Cover the blocks below `stop`. The last record must be complete or ahead on `stream`."""
        words = self._words
        number = words[RECORDS]
        if number >= self._unchecked and not self._find_an_event(number):
            number -= 1  # Record the newest event again, so that it covers these blocks too.
        index = number % self._size
        self._record(self._ids[index], stream)
        if armed:
            reach(Point.EVENT_RECORDED, stop)
        keep_order()  # RECORD: a peer that saw the count any sooner would query an old record.
        words[STOPS + index] = stop
        keep_order()
        words[RECORDS] = number + 1

    def extend(self, stop: int) -> None:
        """Cover more blocks with the newest record, because no work was queued on them."""
        records = self._words[RECORDS]
        self._words[STOPS + (records - 1) % self._size if records else KNOWN_DONE] = stop

    def is_idle(self) -> bool:
        """Whether every record is complete."""
        records = self._words[RECORDS]
        return not (records and self._query(self._ids[(records - 1) % self._size]))

    def _find_an_event(self, number: int) -> bool:
        """Whether record `number` gets an event of its own."""
        words, size, unshared = self._words, self._size, self._unshared
        # If record 100 is complete and `unshared` is 16, records up to 116 have their own events.
        # So ask about a recent record first, which saves asking again for the next several.
        for behind in (unshared // 4 + 1, unshared):
            if self._is_complete(number - behind):
                self._unchecked = number - behind + unshared + 1
                return True
        newest_covers = words[STOPS + (number - 1) % size] - words[STOPS + (number - 2) % size]
        if size == unshared or newest_covers < self._blocks_per_shared_event:
            return False
        return number < size or self._is_complete(number - size)

    def _is_complete(self, number: int) -> bool:
        index = number % self._size
        if self._query(self._ids[index]):
            return False
        # REUSE: a slow peer may not have seen it complete before its event is recorded again.
        self._words[KNOWN_DONE] = max(self._words[KNOWN_DONE], self._words[STOPS + index])
        keep_order()
        return True


class RecordWatcher:
    """Reads a log, which may be another process's."""

    def __init__(self, words: memoryview, events: Events) -> None:
        self._words, self._events, self._size = words, events, len(events.ids)
        self._number = 0  # The oldest record that may still have news.
        self._done = 0

    def blocks_done(self) -> int:
        """Every block below the result is done. It never goes down."""
        words, size, events = self._words, self._size, self._events
        done = self._done
        newest = words[RECORDS] - 1
        keep_order()
        # A recent record vouches for all before it. On a quiet ring the newest is the only news.
        behind = newest - self._number
        if newest >= 0 and (behind <= 1 or behind > _FAR_BEHIND):
            recent = newest if behind <= 1 else newest - _FAR_BEHIND // 2
            stop = words[STOPS + recent % size]
            keep_order()  # RECORD: the count first, and then the event.
            if stop <= done or not events.query(events.ids[recent % size]):
                self._done = done = stop if stop > done else done
                self._number = recent
                if recent == newest:
                    return done
            elif not behind and done >= words[KNOWN_DONE]:  # It is the only one still pending.
                return done
        return self._ask_in_order(newest)

    def _ask_in_order(self, newest: int) -> int:
        words, size, events = self._words, self._size, self._events
        number, done, known_done = self._number, self._done, words[KNOWN_DONE]
        if known_done > done:
            done = known_done
        if number <= newest - size:
            number = newest - size + 1
        while number <= newest:
            stop = words[STOPS + number % size]
            if stop > done:
                keep_order()  # RECORD, as above.
                if not events.query(events.ids[number % size]):
                    done = stop
                elif stop <= words[STOPS + newest % size]:
                    break
                # Otherwise the oldest event has a record that is newer than all, and is not yet
                # counted. If its owner has just died it never completes, but the rest may have.
            if number == newest:  # It may yet be extended, so stay on it.
                break
            number += 1
        self._done = done
        self._number = number
        return done
