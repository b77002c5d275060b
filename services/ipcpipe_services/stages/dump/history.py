"""The last seconds of a stream, as copies that the ring's writer cannot touch."""

import math
import threading
from bisect import bisect_right
from collections import deque
from typing import NamedTuple

from ...formats.writing import Piece
from ...terminal import in_units, log
from ..record.timeline import Place


class Entry(NamedTuple):
    """One block."""

    piece: Piece
    place: Place
    rows_before: int  # How many the history has been given, which leaves out the gaps.

    @property
    def rows(self) -> int:
        return len(self.piece.samples)

    def time_of(self, row: int) -> int:
        rate = self.place.rate
        return self.place.stamp_ns + (round(row * 1e9 / rate) if rate else 0)

    def rows_until(self, time_ns: int) -> int:
        """How many come before a time. With no rate, all have the block's own time."""
        rate, later_ns = self.place.rate, time_ns - self.place.stamp_ns
        if not rate:
            return self.rows if later_ns > 0 else 0
        rounding = min(rate / 1e9, 0.5)  # Of a row, since times are whole nanoseconds.
        return min(max(math.ceil(later_ns * rate / 1e9 - rounding), 0), self.rows)


class History:
    """One thread adds to it, and another takes from it."""

    def __init__(self, span_ns: int, most_bytes: int, rate: float | None) -> None:
        self.rate, self.has_ended = rate, False
        self._span_ns, self._most_bytes = span_ns, most_bytes
        self._most_rows = span_ns * rate / 1e9 if rate else math.inf
        self._entries: deque[Entry] = deque()
        self.rows = self._bytes = 0
        self._has_warned = False
        self._lock, self._news = threading.Lock(), threading.Event()
        self.wake = self._news.set

    def add(self, piece: Piece, place: Place) -> None:
        entry = Entry(piece._replace(samples=piece.samples.copy()), place, self.rows)
        with self._lock:
            self._entries.append(entry)
            self.rows, self._bytes = self.rows + entry.rows, self._bytes + piece.samples.nbytes
            while len(self._entries) > 1 and self._can_do_without_the_oldest():
                self._bytes -= self._entries.popleft().piece.samples.nbytes
        self.wake()

    def end(self) -> None:
        self.has_ended = True
        self.wake()

    def wait_for_news(self) -> None:
        self._news.wait()
        self._news.clear()

    def newest_ns(self) -> int | None:
        with self._lock:
            return self._entries[-1].time_of(self._entries[-1].rows) if self._entries else None

    def oldest_ns(self) -> int | None:
        with self._lock:
            return self._entries[0].place.stamp_ns if self._entries else None

    def first_reaching(self, time_ns: int) -> Entry | None:
        """The oldest that has a row at that time or later."""
        with self._lock:
            entries = list(self._entries)
        return next((each for each in entries if each.rows_until(time_ns) < each.rows), None)

    def holding(self, row: int) -> Entry | None:
        """The one with that row, as `rows_before` counts. If it has gone, the oldest."""
        with self._lock:
            if row >= self.rows:
                return None
            after = bisect_right(self._entries, row, key=lambda each: each.rows_before)
            return self._entries[max(0, after - 1)]

    def _can_do_without_the_oldest(self) -> bool:
        second, newest = self._entries[1], self._entries[-1]
        if self.rate:
            return self.rows - second.rows_before >= self._most_rows
        if self._bytes > self._most_bytes and not self._has_warned:
            self._has_warned = True
            log.warning("the history is cut to half of the memory, %s", in_units(self._bytes, "B"))
        is_old = abs(newest.place.stamp_ns - second.place.stamp_ns) >= self._span_ns
        return is_old or self._bytes > self._most_bytes
