"""A ring's rate, from a total that moves only when a whole block arrives."""

from collections import deque
from typing import NamedTuple


class _Reading(NamedTuple):
    when: float
    total: int


class RateMeter:
    """It times from one arrival to another, at least `span` seconds later.

    A fixed interval would hold no block of a slow stream, or one, and be wrong either way.
    """

    def __init__(self, span: float, now: float, total: int) -> None:
        self._span, self._now = span, now
        self._start = self._latest = _Reading(now, total)
        self._arrivals: deque[_Reading] = deque()

    def update(self, now: float, total: int) -> None:
        self._now = now
        if total != self._latest.total:
            self._latest = _Reading(now, total)
            self._arrivals.append(self._latest)
            while len(self._arrivals) > 1 and now - self._arrivals[1].when >= self._span:
                self._arrivals.popleft()

    @property
    def total(self) -> int:
        return self._latest.total

    @property
    def is_measured(self) -> bool:
        return bool(self._arrivals) and self._latest.when - self._arrivals[0].when >= self._span

    @property
    def idle_seconds(self) -> float:
        """Since the last arrival, or with none since the watch began."""
        return self._now - self._latest.when

    @property
    def bytes_per_second(self) -> float:
        if not self.is_measured:  # The average so far is all that is known.
            arrived = self._latest.total - self._start.total
            return arrived / (self._now - self._start.when) if arrived else 0.0
        first = self._arrivals[0]
        seconds = self._latest.when - first.when
        has_stalled = self.idle_seconds > 2 * seconds
        return 0.0 if has_stalled else (self._latest.total - first.total) / seconds
