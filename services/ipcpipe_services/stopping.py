"""SIGINT and SIGTERM: the first asks for a clean stop, and the second ends the process."""

import atexit
import ctypes
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

POLL_SECONDS = 0.05
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_Result = TypeVar("_Result")
_other_signals: dict[int, list[Callable[[], None]]] = {}


class Stop:
    def __init__(self) -> None:
        self._event = threading.Event()
        self._callbacks: list[Callable[[], None]] = []

    @property
    def requested(self) -> bool:
        return self._event.is_set()

    def request(self) -> None:
        self._event.set()
        for callback in list(self._callbacks):
            callback()

    def on_request(self, callback: Callable[[], None]) -> None:
        """Have `callback` called, on any thread and perhaps twice."""
        self._callbacks.append(callback)
        if self.requested:
            callback()

    @contextmanager
    def calling(self, callback: Callable[[], None]) -> Iterator[None]:
        """As `on_request`, for a while."""
        self.on_request(callback)
        try:
            yield
        finally:
            self._callbacks.remove(callback)

    def sleep(self, seconds: float) -> None:
        self._event.wait(seconds)

    def patiently(self, call: Callable[[float], _Result]) -> _Result | None:
        """Repeat a call that takes a time-out until it succeeds. None if we were stopped."""
        while not self.requested:
            try:
                return call(POLL_SECONDS)
            except TimeoutError:
                pass
        return None


def on_signal(number: int, callback: Callable[[], None]) -> None:
    """Have the thread of `stop_on_signals` call it. Only the main thread may ask."""
    signal.signal(number, lambda *_: None)
    _other_signals.setdefault(number, []).append(callback)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])


@functools.cache
def stop_on_signals() -> Stop:
    """A thread does the listening, because the main one may be deep inside a CUDA call."""
    stop, signalled = Stop(), threading.Event()
    arrivals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)

    def listen() -> None:
        while True:
            (number,) = os.read(arrivals, 1)
            for callback in _other_signals.get(number, ()):
                callback()
            if number in _SIGNALS:
                if signalled.is_set():
                    os._exit(128 + number)
                signalled.set()
                stop.request()

    def outlast_python() -> None:
        """Python gives up its handlers well before it has exited, and a signal would then kill.

        It leaves alone those that it believes ignored. Behind its back they get a handler that
        does nothing and lasts for one signal, so a second still ends an exit that hangs.
        """
        if not signalled.is_set():
            libc = ctypes.CDLL(None)
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_IGN)
                libc.sysv_signal(number, libc.getpid)

    def restore_in_child() -> None:
        atexit.unregister(outlast_python)
        signal.set_wakeup_fd(-1)  # Or a signal to a stage's own worker would stop us.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    signal.set_wakeup_fd(wakeup)
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=restore_in_child)
    atexit.register(outlast_python)  # The first to be registered is the last to run.
    threading.Thread(target=listen, name="signals", daemon=True).start()
    return stop
