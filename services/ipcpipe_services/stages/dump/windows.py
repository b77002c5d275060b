"""The stretches of time that triggers have asked for, merged where they overlap."""

import threading
from bisect import bisect_left, bisect_right
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...terminal import log

MAX_WAITING = 10_000
_REMEMBERED = 1000


class Window(NamedTuple):
    start_ns: int
    stop_ns: int


class Windows:
    """Any thread may add triggers."""

    def __init__(self, before_ns: int, after_ns: int) -> None:
        self.triggers = self.refused = 0
        self._before_ns, self._after_ns = before_ns, after_ns
        self._waiting: list[Window] = []  # In order, and apart.
        self._taken: deque[Window] = deque(maxlen=_REMEMBERED)
        self._lock = threading.Lock()

    def add(self, times_ns: ArrayLike, *, lost: bool = False) -> None:
        if lost:
            log.warning("the ring of triggers has a gap, so events may have been missed")
        times = np.unique(times_ns).tolist()
        with self._lock:
            self.triggers += np.size(times_ns)
            for each in times:
                self._merge(Window(each - self._before_ns, each + self._after_ns))

    def first(self) -> Window | None:
        """The earliest that has not been taken, less what earlier ones have covered."""
        with self._lock:
            while self._waiting:
                window = self._waiting[0]
                covering = (
                    each
                    for each in self._taken
                    if each.start_ns < window.stop_ns and window.start_ns < each.stop_ns
                )
                if (taken := next(covering, None)) is None:
                    return window
                sides = (
                    Window(window.start_ns, taken.start_ns),
                    Window(taken.stop_ns, window.stop_ns),
                )
                self._waiting[:1] = [each for each in sides if each.start_ns < each.stop_ns]
            return None

    def take(self, window: Window) -> None:
        """It, or the larger one that it has become since `first`, loses this stretch."""
        with self._lock:
            if self._taken and self._taken[-1].stop_ns == window.start_ns:
                window = Window(self._taken.pop().start_ns, window.stop_ns)
            self._taken.append(window)

    def _merge(self, window: Window) -> None:
        waiting = self._waiting
        first = bisect_left(waiting, window.start_ns, key=lambda each: each.stop_ns)
        last = bisect_right(waiting, window.stop_ns, key=lambda each: each.start_ns)
        if first == last and len(waiting) >= MAX_WAITING:
            if not self.refused:
                log.warning("%d windows are waiting, so more triggers are refused", MAX_WAITING)
            self.refused += 1
            return
        merged = [window, *waiting[first:last]]
        waiting[first:last] = [Window(min(merged).start_ns, max(each.stop_ns for each in merged))]
