"""This process's standing with CUDA: which GPU is current, and how its errors are reported."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import finalize

import cupy

from ..interface import DeviceError
from .capture import beside_any_capture

runtime = cupy.cuda.runtime
CudaError = runtime.CUDARuntimeError

OUT_OF_MEMORY = 2
NOT_READY = 600


@contextmanager
def on_gpu(ordinal: int, action: str) -> Iterator[None]:
    """Make a GPU current for a while, and say what was being done if CUDA fails."""
    try:
        previous = runtime.getDevice()
        with beside_any_capture():
            runtime.setDevice(ordinal)
            try:
                yield
            finally:
                if previous != ordinal:
                    runtime.setDevice(previous)
    except CudaError as error:
        raise DeviceError(f"CUDA could not {action} ({error})") from error


def failed(error: Exception) -> DeviceError:
    return DeviceError(f"CUDA has failed in this process ({error}). Restart the process")


class CleanUps:
    """Freeing and unpinning wait for every kernel, so they are put off while one is resident."""

    def __init__(self) -> None:
        self._is_paused = False
        self._owed: deque[Callable[[], None]] = deque()

    def run(self, step: Callable[[], None]) -> None:
        if not self._is_paused:
            step()
            return
        self._owed.append(step)
        self._catch_up()  # In case the pause has just ended.

    def pause(self) -> None:
        self._is_paused = True

    def resume(self) -> None:
        self._is_paused = False
        self._catch_up()

    def _catch_up(self) -> None:
        with suppress(IndexError):
            while not self._is_paused:
                self._owed.popleft()()


clean_ups = CleanUps()


def when_dropped(owner: object, ordinal: int, free: Callable[..., None], *args: Any) -> Any:
    """Call `free` once `owner` has gone, or when the result is called.

    Never in a forked child, where CUDA does not work, nor at exit, where the driver does it.
    """
    pid = os.getpid()

    def run() -> None:
        if os.getpid() == pid:
            with suppress(DeviceError), on_gpu(ordinal, "clean up"):  # Lost with its context.
                free(*args)

    finalizer = finalize(owner, clean_ups.run, run)
    finalizer.atexit = False
    return finalizer
