"""`--when-full drop`: an output that never keeps a live source waiting."""

import time
from typing import Any

import numpy as np

from ..samples import RESTARTED, StreamInfo
from ..source import LossMask, Output, Relay, Rows
from ..terminal import log

_REPORT_SECONDS = 10.0


class Dropping(Relay):
    """With no free slot, the source fills a spare block. If there is still no slot once that is
    filled, its rows are counted as dropped."""

    def __init__(self, output: Output, info: StreamInfo) -> None:
        super().__init__(output)
        self._spare = np.empty((output.rows, *info.row_shape), info.dtype)
        self._claimed: Rows | None = None
        self._dropped_a_restart = False

    def claim(self) -> Rows | None:
        if self.is_finished:
            return None
        if self._claimed is None:
            slot = self._output.claim_now()
            self._claimed = self._spare if slot is None else slot
        return self._claimed

    def publish(
        self,
        rows: int,
        *,
        missing_rows: int = 0,
        time_ns: int | None = None,
        metadata: dict[str, Any] | None = None,
        loss_mask: LossMask | None = None,
    ) -> None:
        filled, self._claimed = self._claimed, None
        if self._dropped_a_restart:
            metadata = (metadata or {}) | {RESTARTED: True}
        if filled is self._spare:
            if (slot := self._output.claim_now()) is None:
                self._dropped_a_restart = RESTARTED in (metadata or {})
                self._output.skip(rows)
                return
            slot[:rows] = self._spare[:rows]
        self._dropped_a_restart = False
        self._output.publish(
            rows, missing_rows=missing_rows, time_ns=time_ns, metadata=metadata, loss_mask=loss_mask
        )


class LoggingDrops(Relay):
    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._dropped_rows, self._next_report = 0, 0.0

    def skip(self, rows: int) -> None:
        self._output.skip(rows)
        self._dropped_rows += rows
        if (now := time.monotonic()) >= self._next_report:
            log.warning("rows dropped so far: %d", self._dropped_rows)
            self._next_report = now + _REPORT_SECONDS
