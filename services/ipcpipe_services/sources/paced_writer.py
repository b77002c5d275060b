"""A ring as a source's output."""

import time
from collections import deque
from collections.abc import Mapping
from typing import Any

import ipcpipe

from ..samples import RESTARTED
from ..source import ByInput, LossMask, Output, Rows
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
        claims: int = 1,
        is_restarted: bool = False,
    ) -> None:
        super().__init__(writer.shape[0], stop)
        self._writer, self.first_offset = writer, writer.offset
        self._owes_a_mark = is_restarted
        self._blocks = blocks
        self._bytes_per_second = bytes_per_second
        self._started = time.monotonic()
        self._claimed: deque[ipcpipe.WriteBlock] = deque()
        self._most_claims = min(claims, max(1, writer.slots * 3 // 4))  # Readers need room too.

    @property
    def has_enough(self) -> bool:
        return self._blocks is not None and self._writer.totals.blocks >= self._blocks

    def claim_now(self) -> Rows | None:
        if self._claimed:
            array: Rows = self._claimed[0].array
            return array
        return self._claim_another()

    def claim_ahead(self) -> Rows | None:
        is_paced = self._bytes_per_second is not None
        return (
            None if is_paced or len(self._claimed) >= self._most_claims else self._claim_another()
        )

    def _claim_another(self) -> Rows | None:
        if self.has_enough:
            return None
        try:
            self._claimed.append(self._writer.claim(timeout=0))
        except ipcpipe.RingTimeout:
            return None
        array: Rows = self._claimed[-1].array
        return array

    def claim(self) -> Rows | None:
        if self._bytes_per_second and not self.is_finished:
            due = self._started + self._writer.totals.bytes / self._bytes_per_second
            self.stop.sleep(min(due - time.monotonic(), 1e9))
        if self.is_finished:
            return None
        if not self._claimed and (block := self.stop.patiently(self._writer.claim)) is not None:
            self._claimed.append(block)
        return self._claimed[0].array if self._claimed else None

    def publish(
        self,
        rows: int,
        *,
        missing_rows: int = 0,
        time_ns: int | None = None,
        metadata: dict[str, Any] | None = None,
        loss_mask: LossMask | None = None,
    ) -> None:
        if self._owes_a_mark:  # Nobody knows how much went by while we were down.
            metadata, self._owes_a_mark = {**(metadata or {}), RESTARTED: True}, False
        with self._claimed.popleft() as block:
            block.rows, block.time_ns, block.metadata = rows, time_ns, metadata
            if loss_mask is None:
                block.missing_rows = missing_rows
            else:
                block.loss_mask = loss_mask

    def skip(self, rows: int) -> None:
        self._writer.skip(rows)

    def show(self, counters: Mapping[str, int], by_input: ByInput | None = None) -> None:
        self._writer.set_counters(
            counters, by_input=by_input if self._writer.loss_mask_shape else None
        )

    def give_back(self) -> None:
        while self._claimed:
            self._claimed.pop().discard()
