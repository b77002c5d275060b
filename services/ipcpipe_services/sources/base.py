"""What the producer gives a source, and what it expects of one."""

from dataclasses import dataclass, replace

from ..outcome import Summary
from ..paced_writer import PacedWriter
from ..packets.framing import Framing
from ..samples import SampleFormat, StreamInfo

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
    gro: bool = False
    port: int | None = None


class Source:
    """Opening one checks all that can be checked, before any ring is made."""

    info: StreamInfo
    default_readers = 0

    def run(self, paced: PacedWriter) -> None:
        raise NotImplementedError

    def summary(self) -> Summary:
        return {}

    def close(self) -> None:
        pass


class IncompleteInput(Exception):
    """All that could be sent was sent, so the stream ends cleanly, but the run has failed."""
