"""Memory fences, for a language that has none."""

import platform
from _thread import allocate_lock


def fence() -> None:
    """Keep every earlier load and store ahead of every later one."""
    # An atomic release followed by an atomic acquire is a full barrier on x86-64 and aarch64.
    lock = allocate_lock()
    lock.acquire()
    lock.release()
    lock.acquire()


def _already_ordered() -> None:
    pass


# As `fence`, except that a later load may pass an earlier store. x86-64 does that unasked.
keep_order = _already_ordered if platform.machine() == "x86_64" else fence
