"""Raw samples from standard input or a named pipe."""

import fcntl
import os
import select
import time
from contextlib import suppress
from typing import Any

from ..paced_writer import PacedWriter
from ..samples import StreamInfo, as_bytes
from ..stopping import POLL_SECONDS, Stop
from .base import IncompleteInput, Source

_PIPE_BYTES = 1 << 20


class Pipe(Source):
    default_readers = 1

    def __init__(self, fd: int, info: StreamInfo, flush_after: float) -> None:
        self.info = info
        self._fd = fd
        self._flush_after = flush_after
        self._ended = False
        with suppress(OSError):  # Not a pipe, or not allowed: it only saves system calls.
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def run(self, paced: PacedWriter) -> None:
        row_bytes, partial_row = self.info.row_bytes, b""
        while not self._ended and (block := paced.claim()):
            with block:
                buffer = memoryview(as_bytes(block.array))
                buffer[: len(partial_row)] = partial_row
                filled = self._read(buffer, len(partial_row), paced.stop)
                block.rows = filled // row_bytes
                partial_row = bytes(buffer[block.rows * row_bytes : filled])
                self.info.to_host_order(block.array[: block.rows])
                if not block.rows:
                    block.discard()
        if self._ended and partial_row:
            raise IncompleteInput(
                f"the input ended {len(partial_row)} bytes into a row of {row_bytes}, and those "
                "were not sent. Check --format and --channels, and whether it was cut off."
            )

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
