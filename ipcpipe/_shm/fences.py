"""Memory fences, for a language that has none."""

import platform
from _thread import allocate_lock
from collections.abc import Callable


def _release_then_acquire() -> None:
    lock = allocate_lock()
    lock.acquire()
    lock.release()
    lock.acquire()


def _one_atomic_step() -> None:
    allocate_lock().acquire()


_already_ordered: Callable[[], object] = "".isspace  # Does nothing, quicker than Python could.

_IS_X86 = platform.machine() == "x86_64"

# Keeps every earlier load and store ahead of every later one.
fence = _one_atomic_step if _IS_X86 else _release_then_acquire
# As `fence`, except that a later load may pass an earlier store. x86-64 does that unasked.
keep_order = _already_ordered if _IS_X86 else fence
