"""What a container's probe asks, of one process or of a whole run."""

import os
import struct
import time

from ..outcome import Failure, Outcome
from .ledger import PULSE, Ledger, State
from .pipeline import Unit

_STALLED_SECONDS = 10.0
_PULSE = struct.Struct("d?")  # When, and whether every node was well. One write, so never torn.


def is_healthy(units: list[Unit], ledger: Ledger) -> Outcome:
    for unit in units:
        if (state := ledger.state(unit)) not in (State.RUNNING, State.ENDED, State.FINISHED):
            return Outcome(failure=Failure(f"node {unit.name!r} is {state.name.lower()}."))
    return Outcome()


def beat(ledger: Ledger, units: list[Unit]) -> None:
    is_well = is_healthy(units, ledger).failure is None
    os.pwrite(ledger.fd, _PULSE.pack(time.monotonic(), is_well), PULSE)


def run_is_healthy(path: str) -> Outcome:
    """Waiting for another host is healthy, and so is a node that is being restarted."""
    try:
        with open(path, "rb", buffering=0) as file:
            at, is_well = _PULSE.unpack(os.pread(file.fileno(), _PULSE.size, PULSE))
            is_owned = _has_an_owner(file.fileno())
    except (OSError, struct.error):
        raise Failure(f"no run has started with the ledger {path}.") from None
    if not is_owned:  # A container that is started again finds the last one's ledger.
        raise Failure(f"the supervisor of the run with the ledger {path} has died.")
    if (silence := time.monotonic() - at) > _STALLED_SECONDS:
        raise Failure(f"the supervisor has done nothing for {silence:.0f} s.")
    return Outcome(failure=None if is_well else Failure("a node is starting, or has failed."))


def _has_an_owner(fd: int) -> bool:
    """A supervisor locks the first byte. This only asks, so it never keeps a new one out."""
    try:
        os.lockf(fd, os.F_TEST, 1)
    except (BlockingIOError, PermissionError):
        return True
    return False
