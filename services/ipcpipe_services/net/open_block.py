"""The block that packets are being placed in, whether or not the ring has a slot for it."""

from typing import Any

import numpy as np

from ..samples import AFTER_PAUSE, StreamInfo, as_bytes
from ..source import Output, Rows
from .packet_counters import PacketCounters
from .packets import Bytes


class OpenBlock:
    def __init__(
        self, output: Output, info: StreamInfo, counts: PacketCounters, *, may_wait: bool
    ) -> None:
        self.may_wait = may_wait  # A file can wait for a slot. A socket cannot.
        self.sent = 0
        self.resumed_ns: int | None = None  # When its first row came, if that ended a pause.
        self.rows = output.rows
        self.row_bytes = info.row_bytes
        self._output, self._info, self._counts = output, info, counts
        self._stand_in = np.zeros(self.rows * self.row_bytes, np.uint8)
        self._block: Rows | None = None
        self._bytes: Bytes | None = None

    @property
    def bytes(self) -> Bytes:
        if self._bytes is None:
            self._block = self._claim()
            self._bytes = self._stand_in if self._block is None else as_bytes(self._block)
        return self._bytes

    def send(self, rows: int, packets: int, **fields: Any) -> bool:
        """Publish the first rows. If the ring is still full, drop them whole and return False."""
        filled, block = self.bytes, self._block
        self._bytes = self._block = None
        self.sent += 1
        if self.resumed_ns is not None:
            fields = self._after_pause(**fields)
        if block is None and (block := self._claim()) is not None:
            as_bytes(block[:rows])[:] = filled[: rows * self.row_bytes]
        if block is not None:
            self._info.to_host_order(block[:rows])
            self._output.publish(rows, **fields)
        elif self._output.has_enough:
            self._counts.packets -= packets  # They came after the end.
        else:
            self._counts.overrun_packets += packets
            self.skip(rows)
        return block is not None

    def skip(self, rows: int) -> None:
        self._output.skip(rows)

    def _after_pause(self, **fields: Any) -> dict[str, Any]:
        """Zeros for lost packets began when the pause did, and the sender's own time is better."""
        resumed_ns, self.resumed_ns = self.resumed_ns, None
        if fields.get("time_ns") is not None or fields.get("missing_rows"):
            return fields
        metadata = fields.get("metadata", {}) | {AFTER_PAUSE: True}
        return fields | {"time_ns": resumed_ns, "metadata": metadata}

    def _claim(self) -> Rows | None:
        block = self._output.claim() if self.may_wait else None
        return self._output.claim_now() if block is None else block
