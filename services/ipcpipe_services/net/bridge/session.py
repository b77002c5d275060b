"""What a server keeps for one subscriber, through all its connections. It has its own thread."""

import contextvars
import secrets
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from ...stopping import POLL_SECONDS
from . import wire
from .feed import Feed, Record
from .outlet import NO_ROWS, Outlet
from .wire import Kind

# A reader cannot wait for a block and an acknowledgement at once, so it looks for each in turn.
_TURN_SECONDS = 0.0005
_IDLE_SECONDS = POLL_SECONDS / 2


class Session:
    """Its public methods only queue work for its thread."""

    def __init__(self, feed: Feed, outlet: Outlet, resume_seconds: float) -> None:
        self.feed, self.resume_seconds = feed, resume_seconds
        self.has_had_the_end = False  # All that there will ever be has been acknowledged.
        self.fault: Exception | None = None
        self.unacknowledged_rows = 0  # Once it is closed.
        self._outlet, self._id = outlet, ""
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._records: deque[Record] = deque()  # Not yet acknowledged.
        self._unsent: deque[tuple[Record, int]] = deque()  # Each with the place of its piece.
        # Numbers of messages: the oldest record's first, the next to send, and the credit's end.
        self._first = self._next = self._limit = 0
        self._rows_until = 0  # No message from this one on has taken rows to the present outlet.
        self._keeps_the_place: bool | None = None  # Set when it is to end.
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._run,), name="session", daemon=True
        )
        self._thread.start()

    def begin(self, outlet: Outlet) -> str:
        """For a new subscriber, or one that was restarted. Returns the id that resumes it."""
        session = secrets.token_hex(8)
        self._events.put(partial(self._begin, outlet, session))
        return session

    def resume(self, outlet: Outlet, number: int) -> None:
        self._events.put(partial(self._resume, outlet, number))

    def acknowledge(self, done: int, limit: int) -> None:
        self._events.put(partial(self._acknowledge, done, limit))

    def take_no_more(self) -> None:
        self._events.put(lambda: self._add(self.feed.take_no_more()))

    def close(self, *, keep_the_place: bool = False) -> None:
        """Returns once the seat is free."""
        self._events.put(lambda: setattr(self, "_keeps_the_place", keep_the_place))
        self._thread.join()

    def _run(self) -> None:
        try:
            while self._keeps_the_place is None:
                self._send_what_has_credit()
                self._obey(self._take_from_the_ring())
        except Exception as error:
            self.fault = error
        finally:
            blocks = [each.block for each in self._records if each.block is not None]
            self.unacknowledged_rows = sum(block.rows for block in blocks)
            self._leave_the_outlet()
            self.feed.close(keep_the_place=bool(self._keeps_the_place))

    def _take_from_the_ring(self) -> float:
        """Returns how long to wait for the subscriber."""
        feed = self.feed
        if feed.is_finished or (feed.is_seated and (feed.is_full or self._next >= self._limit)):
            self._note_if_finished()
            return POLL_SECONDS
        if self._records:
            taken = feed.take(0, all_are_acknowledged=False)
            self._add(taken)
            return 0 if taken else _TURN_SECONDS
        self._add(feed.take(_IDLE_SECONDS, all_are_acknowledged=True))
        return 0

    def _note_if_finished(self) -> None:
        if self.feed.is_finished and not self._records:
            self.feed.close()
            self.has_had_the_end = True

    def _obey(self, seconds: float) -> None:
        with suppress(Empty):
            if seconds:
                self._events.get(timeout=seconds)()
            while not self._events.empty():
                self._events.get()()

    def _add(self, records: list[Record]) -> None:
        for record in records:
            self._records.append(record)
            self._unsent.extend((record, place) for place in range(len(record.pieces)))

    def _send_what_has_credit(self) -> None:
        messages = []
        while self._unsent and self._next < self._limit:
            record, place = self._unsent.popleft()
            kind, body = (Kind.MORE, b"") if place else (record.kind, record.body)
            messages.append((wire.header(kind, self._next) + body, record.pieces[place]))
            if place == len(record.pieces) - 1:
                self.feed.note_sent(record)
            self._next += 1
            if record.block is not None:
                self._rows_until = self._next
        if messages:
            self._outlet.send(messages)

    def _leave_the_outlet(self) -> None:
        """From here on, slots are released whatever has become of its messages."""
        if self._rows_until > self._first:
            self._outlet.cut()
        self._rows_until = 0

    def _begin(self, outlet: Outlet, session: str) -> None:
        self._leave_the_outlet()
        if self._records and self._records[0].kind is Kind.RING:
            self._records.popleft()
        if self.feed.is_finished and not self._records:  # The new one has not had the end.
            self.feed.is_finished = self.has_had_the_end = False
        self._records.extendleft(self.feed.describe())
        self._id, self._first, self._next = session, 0, 0
        self._resume(outlet, 0)

    def _resume(self, outlet: Outlet, number: int) -> None:
        self._leave_the_outlet()
        records, self._records = list(self._records), deque()
        self._unsent.clear()
        self._add(records)
        if not 0 <= number - self._first <= len(self._unsent):
            raise wire.Garbled("asked to resume from a message that it cannot have reached")
        for _ in range(number - self._first):
            self._unsent.popleft()
        self._outlet, self._next, self._limit = outlet, number, 0
        welcome = wire.Welcome(self._id, self.resume_seconds)
        outlet.send([(wire.header(Kind.WELCOME) + wire.to_json(welcome), NO_ROWS)])

    def _acknowledge(self, done: int, limit: int) -> None:
        if done > self._next:
            raise wire.Garbled("acknowledged a message that it was never sent")
        self._limit = min(limit, done + wire.WINDOW)
        while self._records and self._first + len(self._records[0].pieces) <= done:
            record = self._records.popleft()
            self._first += len(record.pieces)
            self.feed.acknowledge(record)
        self._note_if_finished()
