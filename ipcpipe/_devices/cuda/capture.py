"""Working while a CUDA graph is being captured.

By default, one thread's capture forbids every thread to query an event, allocate or wait, and such
a call spoils the capture. Each thread can opt out for itself. CuPy has no call for that.
"""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager

_HEED_EVERY_CAPTURE, _HEED_OWN_CAPTURES, _HEED_NONE = range(3)


def ignore_other_threads_captures() -> None:
    """For the rest of this thread's life. Doing it at every call would cost a tenth of the rate."""
    if _exchange_mode(_HEED_OWN_CAPTURES) == _HEED_NONE:
        _exchange_mode(_HEED_NONE)


@contextmanager
def beside_any_capture() -> Iterator[None]:
    """For calls that touch no capturing stream, but may come in the capturing thread itself."""
    previous = _exchange_mode(_HEED_NONE)
    try:
        yield
    finally:
        _exchange_mode(previous)


def _exchange_mode(mode: int) -> int:
    driver, value = _driver(), ctypes.c_int(mode)
    if driver is not None:
        driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(value))
    return value.value


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:  # Then nothing can be capturing, and CuPy will say what is missing.
        return None
