"""A slow stream's blocks do not fill soon, so it gives up on what is missing for a whole period."""

import time

import numpy as np

from .assembly import Assembly
from .window import HAVE

# A slow sender spreads one step's packets over its whole length, so the newest gets longer.
_SILENCE_SECONDS = 1.0
_PAUSE_SECONDS = 2.0


class FlushTimer:
    def __init__(self, assembly: Assembly) -> None:
        self._assembly, self._window, self._timeline = assembly, assembly.window, assembly.timeline
        self.resumed_ns: int | None = None  # When a packet came, if that ended a pause.
        self._marked, self._since = -1, 0.0  # How far most inputs had got, and when.
        self._newest = assembly.timeline.newest.copy()  # Each input's, at that time.
        self._empty_since: float | None = None

    def settled(self, now: float) -> int:
        """Steps before the result wait no longer."""
        assembly, window, first = self._assembly, self._window, self._window.first_step
        self._watch_for_a_pause(now)
        if self._marked < first:
            # In a shorter time only one input might be heard, and it would be the median.
            if now >= self._since + assembly.patience / 2:
                self._mark(now)
            return first
        due, marked = self._since + assembly.patience, self._marked
        if now < due or not assembly.have_caught_up(due, marked + assembly.grid.window):
            return first
        open_steps = min(self._timeline.front + 1, window.stop_step) - first
        has_come = (window.of_steps(open_steps) >= HAVE).reshape(open_steps, -1).all(axis=1)
        steps = max(marked - first, open_steps if has_come.all() else int(has_come.argmin()))
        is_quiet = bool((self._timeline.newest == self._newest).all())
        if is_quiet and now - (assembly.heard_at or now) >= _SILENCE_SECONDS:
            steps = max(steps, marked + 1 - first)
        elif not is_quiet and steps > window.steps_per_block:
            steps -= steps % window.steps_per_block  # The rest will soon be a whole block.
        self._mark(now)
        return first + steps

    def _mark(self, now: float) -> None:
        """By the median, so that one input that is early, or a stray, makes no other late."""
        newest = self._timeline.newest
        voters = newest[newest != self._newest]
        if not len(voters) and now - (self._assembly.heard_at or now) < _SILENCE_SECONDS:
            voters = newest[newest >= self._window.first_step - 1]
        self._marked = int(np.sort(voters)[(len(voters) - 1) // 2] if len(voters) else newest.max())
        self._since, self._newest = now, newest.copy()

    def _watch_for_a_pause(self, now: float) -> None:
        first = self._window.first_step
        if self._timeline.front < first:
            self._empty_since = self._empty_since or now
        elif self._empty_since is not None:
            if first and now - self._empty_since >= _PAUSE_SECONDS:
                self.resumed_ns = time.time_ns()
            self._empty_since = None
