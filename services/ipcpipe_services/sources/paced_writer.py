"""A ring as a source's output."""

import time
from collections.abc import Mapping
from typing import Any

import ipcpipe

from ..samples import RESTARTED
from ..source import Output, Rows
from ..stopping import Stop


class PacedWriter(Output):
    """Paced, limited, and ended by a stop signal."""

    def __init__(
        self,
        writer: ipcpipe.Writer,
        stop: Stop,
        blocks: int | None,
        bytes_per_second: float | None,
        *,
        is_restarted: bool = False,
    ) -> None:
        super().__init__(writer.shape[0], stop)
        self._writer, self.first_offset = writer, writer.offset
        self._owes_a_mark = is_restarted
        self._blocks = blocks
        self._bytes_per_second = bytes_per_second
        self._started = time.monotonic()
        self._claimed: ipcpipe.WriteBlock | None = None

    @property
    def has_enough(self) -> bool:
        return self._blocks is not None and self._writer.totals.blocks >= self._blocks

    def claim_now(self) -> Rows | None:
        if self._claimed is None and not self.has_enough:
            try:
                self._claimed = self._writer.claim(timeout=0)
            except ipcpipe.RingTimeout:
                return None
        return None if self._claimed is None else self._claimed.array

    def claim(self) -> Rows | None:
        if self._bytes_per_second and not self.is_finished:
            due = self._started + self._writer.totals.bytes / self._bytes_per_second
            self.stop.sleep(min(due - time.monotonic(), 1e9))
        if self.is_finished:
            return None
        if self._claimed is None:
            self._claimed = self.stop.patiently(self._writer.claim)
        return None if self._claimed is None else self._claimed.array

    def publish(
        self,
        rows: int,
        *,
        missing_rows: int = 0,
        time_ns: int | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        block, self._claimed = self._claimed, None
        assert block is not None
        if self._owes_a_mark:  # Nobody knows how much went by while we were down.
            metadata, self._owes_a_mark = {**(metadata or {}), RESTARTED: True}, False
        with block:
            block.rows, block.missing_rows = rows, missing_rows
            block.time_ns, block.metadata = time_ns, metadata

    def skip(self, rows: int) -> None:
        self._writer.skip(rows)

    def show(self, counters: Mapping[str, int]) -> None:
        self._writer.set_counters(counters)

    def give_back(self) -> None:
        """Once the source has returned: a slot that it claimed and never filled."""
        if self._claimed is not None:
            self._claimed.discard()
            self._claimed = None
