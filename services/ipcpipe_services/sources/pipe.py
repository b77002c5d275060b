"""Raw samples from standard input or a named pipe."""

import fcntl
import os
import select
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import formats
from ..formats.base import HEAD_BYTES
from ..options import FlushOptions, Options
from ..outcome import Failure
from ..samples import as_bytes
from ..source import IncompleteInput, Output, Source
from ..stopping import POLL_SECONDS, Stop

_PIPE_BYTES = 1 << 20


class Pipe(Source):
    default_readers = 1

    def __init__(self, name: str, path: Path | None, options: Options) -> None:
        """With no `path` it is standard input."""
        asked = formats.asked_for(options)
        self.info = (asked or formats.by_name(path)).describe_pipe(name, path, options)
        self._name = name
        self._head = None if asked else b""  # What has come so far, while it may be a header.
        self._flush_after = options.take(FlushOptions).flush_after
        self._ended = False
        if path is None and sys.stdin is None:
            raise Failure("standard input is closed. Pipe the samples in, or name a file.")
        self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK) if path else os.dup(0)
        with suppress(OSError):  # Not a pipe, or not allowed: it only saves system calls.
            fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def run(self, output: Output) -> None:
        row_bytes, partial_row = self.info.row_bytes, b""
        while not self._ended and (block := output.claim()) is not None:
            buffer = memoryview(as_bytes(block))
            buffer[: len(partial_row)] = partial_row
            filled = self._read(buffer, len(partial_row), output.stop)
            self._refuse_containers(buffer[len(partial_row) : filled])
            rows = filled // row_bytes
            partial_row = bytes(buffer[rows * row_bytes : filled])
            if rows:
                self.info.to_host_order(block[:rows])
                output.publish(rows)
        if self._ended and partial_row:
            raise IncompleteInput(
                f"the input ended {len(partial_row)} bytes into a row of {row_bytes}, and those "
                "were not sent. Check --format and --channels, and whether it was cut off."
            )

    def _refuse_containers(self, arrived: memoryview) -> None:
        if self._head is None:
            return
        head = self._head + bytes(arrived[: HEAD_BYTES - len(self._head)])
        if found := formats.recognise(head, None):
            raise Failure(
                f"{self._name} carries {found[1]}, and a pipe must carry bare samples. Save it "
                "to a file first, or have its writer send raw samples."
            )
        self._head = head if len(head) < HEAD_BYTES else None

    def _read(self, buffer: Any, filled: int, stop: Stop) -> int:
        """Until the buffer is full, the input ends, or its first row has waited too long."""
        flush_at = None
        while filled < len(buffer) and not stop.requested:
            if flush_at is None and filled >= self.info.row_bytes:
                flush_at = time.monotonic() + self._flush_after
            wait = POLL_SECONDS if flush_at is None else flush_at - time.monotonic()
            if select.select([self._fd], [], [], min(max(wait, 0), POLL_SECONDS))[0]:
                count = os.readv(self._fd, [buffer[filled:]])
                filled += count
                if not count:
                    self._ended = True
                    break
            elif wait <= 0:
                break
        return filled

    def close(self) -> None:
        os.close(self._fd)
