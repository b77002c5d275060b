"""Saying what a writer is waiting for, in time-outs and in the log."""

from time import monotonic

from .._protocol.reader_table import GroupEntry
from .._protocol.write_cursor import Cause, Obstacle
from .core import log

STALL_WARNING_SECONDS = 5.0


def explain(obstacle: Obstacle, head: int, slots: int) -> str:
    reader = obstacle.reader
    if reader is None:
        return "the writer's own GPU work has not finished. Look for a stuck kernel."
    behind = f"{reader.info} is {head - reader.finished()} of {slots} slots behind"
    if reader.info.is_resident:
        return f"the kernel of {behind}. Speed it up."
    if isinstance(reader, GroupEntry):
        if reader.is_deserted:
            return f"{behind}, and has no member. Its grace is {reader.info.grace:g} s: start one."
        return f"{behind}. Speed it up, or add members or slots."
    remedy = "Speed it up, add slots, or attach it with lossy=True."
    if obstacle.cause is Cause.NOT_RELEASED:
        return f"{reader.info} is {head - reader.released()} of {slots} slots behind. {remedy}"
    if obstacle.cause is Cause.NOT_RECORDED:
        return (
            f"{reader.info} has released the slot, but has not yet passed that on. It does so "
            "within 25 ms, unless its process is stopped or is in a call that keeps the GIL. "
            "Wait longer."
        )
    if reader.events is not None and (problem := reader.events.check()):
        return unusable_events(reader.info, problem)
    return f"{behind} in its queued GPU work. {remedy}"


def unusable_events(reader: object, problem: str) -> str:
    return (
        f"the events of {reader} cannot be used here: {problem}. Close that reader, and attach it "
        "again or with device 'cpu'."
    )


class StallLog:
    """Warns of a long wait for one block, and again each time that the wait has tripled."""

    def __init__(self, ring: str, slots: int) -> None:
        self._ring, self._slots = ring, slots
        self._stall = (-1, 0.0, 0.0)  # The block waited for, since when, and when to say so.

    def note(self, obstacle: Obstacle, head: int) -> None:
        (block, since, due), now = self._stall, monotonic()
        if block != head:
            self._stall = (head, now, now + STALL_WARNING_SECONDS)
        elif now >= due:
            self._stall = (block, since, now + 2 * (now - since))
            why = explain(obstacle, head, self._slots)
            log.warning("ring %r has been held up for %.0f s: %s", self._ring, now - since, why)
