"""Running the other side of a race at one of the library's named fault points."""

import os
import signal
import threading

from ipcpipe._faults import Point, armed

__all__ = ["Point", "always", "die_at", "disarm", "hold", "once", "reached"]

PATIENCE = 30
_owed, _holds = set(), []


def once(point, action):
    """Run `action` when the point is next reached. The test fails if it never is."""

    def run(*_):
        if armed.pop(point, None):
            _owed.discard(point)
            action()

    _owed.add(point)
    armed[point] = run


def always(point, action):
    """Run `action` each time, with whatever the point passes."""
    armed[point] = action


def reached(point):
    """Returns a function that waits until another thread has got to the point."""
    event = threading.Event()
    once(point, event.set)

    def wait():
        assert event.wait(PATIENCE), f"{point} was never reached"

    return wait


def hold(point):
    """Stop every thread that gets to the point, until the returned event is set."""
    event = threading.Event()
    _holds.append(event)
    always(point, lambda *_: event.wait())
    return event


def die_at(point):
    once(point, lambda: os.kill(os.getpid(), signal.SIGKILL))


def disarm():
    """Returns the points that should have been reached, and were not."""
    owed = set(_owed)
    for each in (armed, _owed):
        each.clear()
    while _holds:
        _holds.pop().set()
    return owed
