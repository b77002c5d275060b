"""What the producer gives a source, and what it expects of one."""

import time
from dataclasses import dataclass, replace

import ipcpipe

from ..outcome import Summary
from ..packets.framing import Framing
from ..samples import SampleFormat, StreamInfo
from ..stopping import Stop

# VITA-49's packed 12-bit pairs, which SigMF has no name for. They are widened to 16 bits.
PACKED_CI12 = replace(SampleFormat.parse("ci16_le"), name="ci12")


@dataclass(frozen=True)
class SourceOptions:
    """None stands for an option that the user left out."""

    format: SampleFormat | None = None
    channels: int | None = None
    sample_rate: float | None = None
    flush_after: float = 0.1
    framing: Framing | None = None
    idle_timeout: float | None = None
    reorder_window: int = 64
    socket_bytes: int = 128 << 20
    port: int | None = None


class Intake:
    """The ring as a source sees it: paced, limited, and ended by a stop signal."""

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


class Source:
    """Opening one checks all that can be checked, before any ring is made."""

    info: StreamInfo
    default_readers = 0

    def run(self, intake: Intake) -> None:
        raise NotImplementedError

    def summary(self) -> Summary:
        return {}

    def close(self) -> None:
        pass


class RaggedEnd(Exception):
    """All that could be sent was sent, so the stream ends cleanly, but the run has failed."""
