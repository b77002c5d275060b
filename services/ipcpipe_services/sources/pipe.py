"""Bare samples or frames from standard input or a named pipe."""

import fcntl
import os
import select
import stat
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .. import formats
from ..formats.base import HEAD_BYTES
from ..formats.containers import bytes_to_tell
from ..options import FlushOptions, Options, WhenFullOptions
from ..outcome import BadUsage, Failure
from ..samples import LIVE, as_bytes
from ..source import IncompleteInput, Output, Source
from ..stopping import POLL_SECONDS, Stop
from .dropping import Dropping, LoggingDrops
from .overrides import Overrides

_PIPE_BYTES = 1 << 20
# The first bytes are held until they show whether they are a header. A slow input would take too
# long over that, so they are let go after this much silence, or this long in all.
_HEAD_SILENCE_SECONDS, _HEAD_SECONDS = 1.5, 5.0


class Pipe(Source):
    def __init__(self, name: str, path: Path | None, options: Options) -> None:
        """With no `path` it is standard input."""
        asked = formats.asked_for(options)
        self.info = (asked or formats.by_name(path)).describe_pipe(name, path, options)
        self._name = name
        self._head = None if asked else b""  # What has come so far, while it may be a header.
        self._held = b""  # What no block has taken of it yet.
        self._flush_after = options.take(FlushOptions).flush_after
        self._drops = options.take(WhenFullOptions).when_full == "drop"
        self._ended = False
        self.default_readers = 0 if self._drops else 1
        if self._drops or options.take(Overrides).start_time == "now":
            self.info = replace(self.info, extras=self.info.extras | {LIVE: True})
        if path is None and sys.stdin is None:
            raise Failure("standard input is closed. Pipe the samples in, or name a file.")
        if path is None and self._drops and stat.S_ISREG(os.fstat(0).st_mode):
            raise BadUsage(f"{name} is a file, which can wait for readers. Leave out --when-full.")
        self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK) if path else os.dup(0)
        self._poller = select.poll()
        self._poller.register(self._fd, select.POLLIN)
        with suppress(OSError):  # Not a pipe, or not allowed: it only saves system calls.
            fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def run(self, output: Output) -> None:
        if self._drops:
            output = Dropping(LoggingDrops(output), self.info)
        row_bytes, partial_row = self.info.row_bytes, b""
        while (self._held or not self._ended) and (block := output.claim()) is not None:
            if self._head == b"":
                self._hold_head(output.stop)
            buffer = memoryview(as_bytes(block))
            buffer[: len(partial_row)] = partial_row
            filled = self._fill(buffer, len(partial_row), output.stop)
            rows = filled // row_bytes
            partial_row = bytes(buffer[rows * row_bytes : filled])
            if rows:
                self.info.to_host_order(block[:rows])
                output.publish(rows)
        if self._ended and partial_row and not output.is_finished:
            options = "--shape and --dtype" if self.info.frame else "--format and --channels"
            raise IncompleteInput(
                f"the input ended {len(partial_row)} bytes into a row of {row_bytes}, and those "
                f"were not sent. Check {options}, and whether it was cut off."
            )

    def _hold_head(self, stop: Stop) -> None:
        buffer, filled = memoryview(bytearray(HEAD_BYTES)), 0
        first = last = 0.0
        while self._head is not None and not (self._ended or stop.requested):
            if count := self._read(buffer[filled:], POLL_SECONDS):
                filled, last = filled + count, time.monotonic()
                first = first or last
            now = time.monotonic()
            is_slow = now - last > _HEAD_SILENCE_SECONDS or now - first > _HEAD_SECONDS
            if filled and is_slow:
                break
        self._held = bytes(buffer[:filled])

    def _fill(self, buffer: memoryview, filled: int, stop: Stop) -> int:
        """Until the buffer is full, the input ends, or its first row has waited too long."""
        held, self._held = self._held[: len(buffer) - filled], self._held[len(buffer) - filled :]
        buffer[filled : filled + len(held)] = held
        filled += len(held)
        flush_at = None
        while filled < len(buffer) and not (self._ended or stop.requested):
            if flush_at is None and filled >= self.info.row_bytes:
                flush_at = time.monotonic() + self._flush_after
            wait = POLL_SECONDS if flush_at is None else flush_at - time.monotonic()
            count = self._read(buffer[filled:], min(max(wait, 0), POLL_SECONDS))
            filled += count
            if not count and wait <= 0:
                break
        return filled

    def _read(self, buffer: memoryview, timeout: float) -> int:
        if not self._poller.poll(1000 * timeout):
            return 0
        try:
            count = os.readv(self._fd, [buffer])
        except BlockingIOError:
            return 0
        except OSError as error:
            raise Failure(f"cannot read {self._name}: {error.strerror}.") from None
        self._ended = not count
        if count and self._head is not None:
            self._refuse_containers(self._head + buffer[: min(count, HEAD_BYTES - len(self._head))])
        return count

    def _refuse_containers(self, head: bytes) -> None:
        if found := formats.recognise(head, None):
            raise Failure(
                f"{self._name} carries {found[1]}, and a pipe must carry bare samples. Have its "
                "writer send raw samples, or save it and give --source the file. If it really is "
                "bare samples, give --file-format raw."
            )
        self._head = head if len(head) < min(bytes_to_tell(head), HEAD_BYTES) else None

    def close(self) -> None:
        os.close(self._fd)
