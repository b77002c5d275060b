"""A thread that finishes what an endpoint has put off, in case its user makes no further call."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from time import sleep

from ..interface import DeviceError
from .context import CudaError, runtime


class Alarm:
    """Calls `flush` at most `seconds` after each `set`. It needs the GIL for that."""

    def __init__(self, ordinal: int, seconds: float, flush: Callable[[], None]) -> None:
        self._orders: SimpleQueue[bool] = SimpleQueue()
        self._is_set = False
        args = (ordinal, seconds, flush)
        threading.Thread(target=self._run, name="ipcpipe alarm", args=args, daemon=True).start()

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._orders.put(True)

    def close(self) -> None:
        self._orders.put(False)

    def _run(self, ordinal: int, seconds: float, flush: Callable[[], None]) -> None:
        while self._orders.get():
            sleep(seconds)
            self._is_set = False
            with suppress(DeviceError, CudaError):  # The endpoint meets it again, in its next wait.
                runtime.setDevice(ordinal)
                flush()
