"""How an endpoint passes the time: spin briefly, then sleep, and never for long."""

import math
import time
from time import monotonic

from .._protocol.reader_table import PeerEvents
from .._shm.semaphores import Listener

# No sleep is longer, so a peer's death, a close and a stop are all seen this soon.
TICK = 0.025

# How long a killed process may keep its locks after its GPU handles have stopped working.
DYING_SECONDS = 2.0

_SEMAPHORE_SPIN = 100e-6
_EVENT_SPIN = 200e-6


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else monotonic() + timeout


class Waiter:
    """Paces one polling loop after another: `begin`, then `pause` after each failed look."""

    def __init__(self, *, spin: bool = False) -> None:
        self.deadline = math.inf
        self.glances = 500 if spin else 16  # For each pause, between the slower checks.
        self._always_spin = spin
        self._next_checkup = 0.0
        self._listener: Listener | None = None
        self._since: float | None = None
        self._post_comes_soon = False

    def begin(self, timeout: float | None) -> None:
        self.deadline = deadline_after(timeout)
        self._since = None

    def expired(self) -> bool:
        return monotonic() >= self.deadline

    def checkup_due(self) -> bool:
        """True at most once a tick: the time to ask the kernel whether the peer lives."""
        now = monotonic()
        if now < self._next_checkup:
            return False
        self._next_checkup = now + TICK
        return True

    def pause(self, listener: Listener | None, until: float = math.inf) -> None:
        """Wait a little for a semaphore, or with None for an event, which cannot wake us."""
        if self._always_spin:
            return
        now = monotonic()
        if self._since is None or listener is not self._listener:
            self._since, self._listener = now, listener
        waited = now - self._since
        left = max(0.0, min(self.deadline, until) - now)
        if listener is None:
            if waited > _EVENT_SPIN:
                time.sleep(min(waited / 10, TICK, left))
        elif waited > _SEMAPHORE_SPIN or not self._post_comes_soon:
            # Spinning saves the peer a system call, and pays only on a busy ring.
            listener.sleep(min(TICK, left))
            self._post_comes_soon = monotonic() - self._since < 2 * _SEMAPHORE_SPIN


def lasting_failure(events: PeerEvents | None) -> str | None:
    """What is wrong with a peer's events, once that can no longer be put down to its dying."""
    problem = None if events is None else events.check()
    if events is None or monotonic() - events.failing_since < DYING_SECONDS:
        return None
    return problem
