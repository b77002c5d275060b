"""The ring as a source sees it."""

import time

import ipcpipe

from .stopping import Stop


class PacedWriter:
    """Paced, limited, and ended by a stop signal."""

    def __init__(
        self, writer: ipcpipe.Writer, stop: Stop, blocks: int | None, bytes_per_second: float | None
    ) -> None:
        self.writer = writer
        self.stop = stop
        self._blocks = blocks
        self._bytes_per_second = bytes_per_second
        self._started = time.monotonic()

    @property
    def has_enough(self) -> bool:
        return self._blocks is not None and self.writer.totals.blocks >= self._blocks

    @property
    def is_finished(self) -> bool:
        return self.has_enough or self.stop.requested

    def claim_now(self) -> ipcpipe.WriteBlock | None:
        """For a source that cannot wait. None if the ring is full."""
        try:
            return None if self.has_enough else self.writer.claim(timeout=0)
        except ipcpipe.RingTimeout:
            return None

    def claim(self) -> ipcpipe.WriteBlock | None:
        """Wait for the next block's turn and its slot. None when the source should return."""
        if self._bytes_per_second and not self.is_finished:
            due = self._started + self.writer.totals.bytes / self._bytes_per_second
            self.stop.sleep(min(due - time.monotonic(), 1e9))
        return None if self.is_finished else self.stop.patiently(self.writer.claim)
