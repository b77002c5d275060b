"""Standard output that carries samples to another program.

That program may leave when it likes, as `head` does, which is a clean stop. And it may cease to
read, which must not hold up a stop signal.
"""

import fcntl
import os
import select
import signal
import sys
import threading
import time
from contextlib import suppress

from .standard_streams import READER_GONE, STDOUT, StandardOutput
from .stopping import POLL_SECONDS, Stop
from .terminal import log

PIPE_BYTES = 1 << 20  # The most that Linux allows by default. A new pipe holds 64 KiB.
_STALL_SECONDS = 1.0
_WAKE_SIGNAL = signal.SIGURG  # By default it is ignored, so nothing else depends on it.


def reserve_for_data(stop: Stop) -> None:
    """Call it on the main thread. It lasts as long as the process."""
    StandardOutput.reader_may_leave = True
    if sys.stdout is None:
        return
    _enlarge_pipe()
    unread, broken_pipe = os.pipe()
    os.close(unread)
    signal.signal(_WAKE_SIGNAL, lambda *_: None)
    threading.Thread(target=_watch, args=(stop, broken_pipe), name="output", daemon=True).start()


def is_reader_leaving(error: BaseException) -> bool:
    """Whether `error` says no more than that the program which read our samples has gone."""
    return (
        StandardOutput.reader_may_leave
        and isinstance(error, OSError)
        and error.errno in (*READER_GONE, None)  # NumPy's `tofile` gives no number.
        and _has_no_reader()
    )


def _enlarge_pipe() -> None:
    with suppress(OSError):  # It is no pipe, or the system's limit is lower.
        if fcntl.fcntl(STDOUT, fcntl.F_GETPIPE_SZ) < PIPE_BYTES:
            fcntl.fcntl(STDOUT, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


def _watch(stop: Stop, broken_pipe: int) -> None:
    while not stop.requested:
        if _has_no_reader():  # On an idle ring, no write would find that out.
            stop.request()
        stop.sleep(POLL_SECONDS)
    last_had_room = time.monotonic()
    while time.monotonic() - last_had_room < _STALL_SECONDS:
        time.sleep(POLL_SECONDS)
        if _events():
            last_had_room = time.monotonic()
    log.warning("standard output is still full, so it ends here, perhaps in the middle of a row")
    # A write that the signal interrupts is tried again, and then finds that its reader has gone.
    os.dup2(broken_pipe, STDOUT)
    signal.pthread_kill(threading.main_thread().ident or 0, _WAKE_SIGNAL)


def _has_no_reader() -> bool:
    return bool(_events() & (select.POLLERR | select.POLLHUP))


def _events() -> int:
    """0 if a write would wait."""
    poller = select.poll()
    poller.register(STDOUT, select.POLLOUT)
    return dict(poller.poll(0)).get(STDOUT, 0)
