"""What a source or a stage knows of the processes around it. Run by itself, it knows nothing."""

from dataclasses import dataclass
from typing import Any

import ipcpipe

from .outcome import Summary

TOTALS = ("blocks", "rows", "bytes", "missing_rows", "dropped_rows")


@dataclass
class Progress:
    """How far a node has got, over all its starts. In a pipeline it outlasts the process."""

    input_offset: int = 0  # Every row before this has been handled, or counted as lost.
    output_offset: int = 0  # Where the result of the rows from there on belongs.
    published_offset: int = 0  # Readers have had, or will count as lost, every row before this.
    has_ring: bool = False  # Then the ring itself says more than `published_offset` does.
    blocks: int = 0
    rows: int = 0
    bytes: int = 0
    missing_rows: int = 0
    dropped_rows: int = 0

    def add_block(self, block: ipcpipe.ReadBlock, row_bytes: int) -> None:
        rows = block.rows
        self.blocks += block.count
        self.rows += rows
        self.bytes += rows * row_bytes
        self.missing_rows += block.missing_rows

    def add_ring(self, offset: int, counts: ipcpipe.Totals | ipcpipe.RingStatus) -> None:
        """For a source, whose totals are those of the rings that it has written."""
        self.published_offset, self.has_ring = offset + counts.rows + counts.dropped_rows, False
        self.blocks += counts.blocks
        self.rows += counts.rows
        self.bytes += counts.bytes
        self.missing_rows += counts.missing_rows
        self.dropped_rows += counts.dropped_rows


class Node:
    is_in_a_pipeline = False
    is_restarted = False
    may_be_a_sink = False  # Whether nothing needs the ring that it was told to write.

    def __init__(self) -> None:
        self.progress = Progress()
        self.output_kind: dict[str, Any] = {}  # What a restart must go on writing.
        self.notes: dict[str, Any] = {}  # A bridge's, for its next start and for its neighbours.

    def seat_at(self, ring: str) -> dict[str, Any]:
        """The arguments of `attach` that keep this node's place while it is restarted."""
        return {}

    def end_offset_of(self, ring: str) -> int | None:
        """Where the ring's stream ended, if its writer has said."""
        return None

    def writer_has_left(self, ring: str) -> bool:
        """Whether nobody will write the ring any more."""
        return False

    def check_writer(self, ring: str) -> None:
        """Raises Failure if the ring's writer has failed for good."""

    def stream_goes_on(self, ring: str) -> bool:
        """Whether the ring ends only because this host was stopped, and not its source's."""
        return False

    def run_is_stopping(self) -> bool:
        return False

    def failure_of_the_run(self) -> str | None:
        """Any node's, which stops the sources, and so cuts every stream here short."""
        return None

    def readers_are_seated(self) -> bool:
        """Whether all who are meant to read this node's ring will get its next block."""
        return True

    def check_readers(self) -> None:
        """Raises Failure if one of them has failed for good."""

    def show_running(self) -> None:
        """It has its seat, or its source."""

    def save(self) -> None:
        """Keep `progress`."""

    def save_output_kind(self, kind: dict[str, Any]) -> None:
        self.output_kind = kind

    def save_notes(self, **notes: Any) -> None:
        self.notes |= notes

    def of_this_start(self, totals: Summary) -> Summary:
        """The part of a summary that `progress` does not give for all the starts together."""
        return totals

    def show_ended(self, summary: Summary) -> None:
        """All that it will ever publish has been published. Only the closing is left."""
