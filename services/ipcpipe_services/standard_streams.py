"""Standard input, output and error that may be closed, full or broken.

Writing to `sys.stdout` or `sys.stderr` never raises, whoever does it, so a failed write can
neither end in a traceback nor take the place of the error that was being reported.
"""

import errno
import io
import os
import select
import sys
from collections.abc import Callable
from typing import Any, ClassVar, TextIO

STDOUT = 1
READER_GONE = (errno.EPIPE, errno.ECONNRESET)
_REMEDIES = {
    **dict.fromkeys(READER_GONE, "Check the program that reads it, which has gone."),
    errno.EBADF: "Open it for writing.",
}


def hold_closed_descriptors() -> None:
    """Or the next file opened would get one of their numbers, and with it our log lines."""
    # These can be neither read nor written, so they still act as closed ones.
    while (holder := os.open("/", os.O_PATH)) <= 2:
        pass
    os.close(holder)


def complain(message: str) -> None:
    if sys.stderr is not None:
        print(f"ipcpipe: {message}", file=sys.stderr, flush=True)


def write_some(descriptor: int, data: Any) -> int:
    """It waits for room even if another program has made a shared pipe non-blocking."""
    while True:
        try:
            return os.write(descriptor, data)
        except BlockingIOError:
            select.select([], [descriptor], [])


class _Stream(io.FileIO):
    """Writes everything, or drops what it cannot. A lost log is no reason to end the stream."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)

    def write(self, data: Any) -> int:
        whole = memoryview(data)
        left = whole.cast("B") if whole.nbytes else None  # An empty array cannot be cast.
        try:
            while left:
                left = left[write_some(self.fileno(), left) :]
        except OSError as error:
            self._on_error(error)
        return whole.nbytes

    def close(self) -> None:
        """A user's stage may close its output, but the summary has still to follow."""

    def _on_error(self, error: OSError) -> None:
        pass


class StandardOutput(_Stream):
    """Its first failure is reported and stops the command. Nothing is written after that hole."""

    reader_may_leave: ClassVar[bool] = False  # Then that is a stop, and no failure.

    def __init__(self, stop: Callable[[], None]) -> None:
        super().__init__(STDOUT)
        self.has_failed = self._has_ended = False
        self._stop = stop

    def write(self, data: Any) -> int:
        return memoryview(data).nbytes if self._has_ended else super().write(data)

    def _on_error(self, error: OSError) -> None:
        self._has_ended = True
        if not (self.reader_may_leave and error.errno in READER_GONE):
            self.has_failed = True
            remedy = _REMEDIES.get(error.errno or 0, "Make room, or send it elsewhere.")
            complain(f"cannot write to standard output: {error.strerror}. {remedy}")
        self._stop()


def guard_streams(stop: Callable[[], None]) -> StandardOutput | None:
    """A stream that was closed at the start stays None, as Python has it."""
    if sys.stderr is not None:
        sys.stderr = _like(sys.stderr, _Stream(2))
    if sys.stdout is None:
        return None
    output = StandardOutput(stop)
    sys.stdout = _like(sys.stdout, output)
    return output


def _like(original: TextIO, raw: _Stream) -> TextIO:
    is_unbuffered = isinstance(original.buffer, io.RawIOBase)
    return io.TextIOWrapper(
        raw if is_unbuffered else io.BufferedWriter(raw),
        original.encoding,
        "backslashreplace" if original.errors == "strict" else original.errors,
        line_buffering=bool(original.line_buffering),
        write_through=is_unbuffered,
    )
