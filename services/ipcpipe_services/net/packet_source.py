"""What a socket and a capture file share as sources."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from ..options import Options, SampleOptions
from ..outcome import Summary
from ..source import IncompleteInput, Output, Source
from .framings.base import Framing
from .ingest import FramedIngest
from .open_block import OpenBlock
from .packet_counters import PacketCounters
from .raw_ingest import RawIngest

Ingest = RawIngest | FramedIngest


@dataclass(frozen=True)
class _OrderOptions:
    reorder_window: int = 64


class PacketSource(Source):
    def __init__(self, framing: Framing, options: Options) -> None:
        self.stated, self.framing = options.take(SampleOptions), framing
        self.counts = PacketCounters()
        self._window = options.take(_OrderOptions).reorder_window if self.framing.is_numbered else 0

    def summary(self) -> Summary:
        return asdict(self.counts)

    @contextmanager
    def ingesting(self, output: Output, *, may_wait: bool) -> Iterator[tuple[Ingest, OpenBlock]]:
        """Leaving sends what is left, and raises if the packets made no sense."""
        block, counts = OpenBlock(output, self.info, self.counts, may_wait=may_wait), self.counts
        ingest: Ingest = RawIngest(block, counts)
        if self.framing.is_numbered:
            ingest = FramedIngest(block, counts, self.framing, self._window)
        cut_short = None
        try:
            yield ingest, block
        except IncompleteInput as error:
            cut_short = error
        block.may_wait = True  # Nothing more can overflow.
        ingest.finish()
        if output.is_finished:
            return
        if cut_short is not None:
            raise cut_short
        if counts.bad_packets == counts.packets > 0:
            raise IncompleteInput("every packet was bad. Check --framing, --format and --channels.")
        if counts.other_packets and not counts.packets:
            raise IncompleteInput("no packet was of the chosen stream. Check --framing's settings.")
        if ingest.ragged_bytes:
            raise IncompleteInput(
                f"the packets ended {ingest.ragged_bytes} bytes into a row, and those were not "
                "sent. Check --format and --channels, and whether some were lost."
            )
