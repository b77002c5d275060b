"""Which pieces a socket will bring next, so that the kernel can put each straight in its place.

Senders repeat themselves: the same inputs in the same order, a little later each time.
"""

import math
from collections import deque

import numpy as np

from ..packets import every
from .grid import Numbers

MOST_AT_ONCE = 4096
_FEWEST_AT_ONCE = 128
_LEAST_HISTORY, _MOST_HISTORY = 4096, 1 << 17


class Forecast:
    def __init__(self, keys_per_step: int, most: int = MOST_AT_ONCE) -> None:
        self._keys_per_step, self._most = keys_per_step, most
        self._most_history = min(max(_LEAST_HISTORY, 4 * keys_per_step), _MOST_HISTORY)
        self._history: deque[Numbers] = deque()
        self._remembered = 0
        # A cycle's keys less its first, and then as many more as one call could take.
        self._pattern: Numbers | None = None
        self._period = self._stride = 1  # How many packets a cycle has, and by how much keys grow.
        self._origin = self._phase = 0  # The present cycle's first key, and how far into it we are.
        self._trust = 0  # A wrong guess costs two copies, so few are made until they come true.

    def next_keys(self) -> Numbers | None:
        return self._expected(self._trust) if self._trust else None

    def note(self, keys: Numbers) -> None:
        self._history.append(keys)
        self._remembered += len(keys)
        while self._remembered - len(self._history[0]) >= self._most_history:
            self._remembered -= len(self._history.popleft())
        is_known = self._pattern is not None and len(keys) <= MOST_AT_ONCE
        if is_known and every(keys == self._expected(len(keys))):
            self._advance(len(keys))
            # Each guess costs a little even if no packet comes for it.
            self._trust = min(max(2 * len(keys), self._trust * 3 // 4, _FEWEST_AT_ONCE), self._most)
        else:
            self._trust = 0
            self._learn()
            self._go_on_after(int(keys[-1]))

    def _expected(self, count: int) -> Numbers:
        assert self._pattern is not None
        return self._pattern[self._phase : self._phase + count] + self._origin

    def _advance(self, count: int) -> None:
        cycles, self._phase = divmod(self._phase + count, self._period)
        self._origin += cycles * self._stride

    def _learn(self) -> None:
        """Look for the latest half of the history further back. A loss leaves the old pattern."""
        keys = np.concatenate(self._history)
        backwards = np.diff(keys)[::-1].tobytes()
        found = backwards.find(backwards[: max(1, len(keys) // 2) * 8], 8)
        if found < 0 or found % 8:
            return
        period = found // 8
        stride = int(keys[-1] - keys[-1 - period])
        if stride <= 0:
            return
        cycles = self._keys_per_step // math.gcd(stride, self._keys_per_step)  # Of whole steps.
        period, stride = period * cycles, stride * cycles
        if period > len(keys):
            return
        cycle = keys[-period:] - keys[-period]
        if len(np.unique(cycle % stride)) == period:  # Or two packets would land in one place.
            laps, phases = np.divmod(np.arange(period + MOST_AT_ONCE), period)
            self._pattern = cycle[phases] + laps * stride
            self._period, self._stride, self._origin = period, stride, int(keys[-period])

    def _go_on_after(self, key: int) -> None:
        if self._pattern is not None:
            origins = key - self._pattern[: self._period]
            phase = int(np.argmin((origins - self._origin) % self._stride))
            self._origin, self._phase = int(origins[phase]), phase
            self._advance(1)
