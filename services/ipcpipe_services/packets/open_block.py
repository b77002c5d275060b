"""The block that packets are being placed in, whether or not the ring has a slot for it."""

from typing import Any

import numpy as np

import ipcpipe

from ..paced_writer import PacedWriter
from ..samples import StreamInfo, as_bytes
from .framing import Bytes
from .packet_counters import PacketCounters


class OpenBlock:
    def __init__(
        self, paced: PacedWriter, info: StreamInfo, counts: PacketCounters, *, may_wait: bool
    ) -> None:
        self.may_wait = may_wait  # A file can wait for a slot. A socket cannot.
        self.sent = 0
        self.rows = paced.writer.shape[0]
        self.row_bytes = info.row_bytes
        self._paced, self._info, self._counts = paced, info, counts
        self._stand_in = np.zeros(self.rows * self.row_bytes, np.uint8)
        self._block: ipcpipe.WriteBlock | None = None
        self._bytes: Bytes | None = None

    @property
    def bytes(self) -> Bytes:
        if self._bytes is None:
            self._block = self._claim()
            self._bytes = self._stand_in if self._block is None else as_bytes(self._block.array)
        return self._bytes

    def send(self, rows: int, packets: int, missing_rows: int = 0, **fields: Any) -> None:
        """Publish the first rows, or drop them whole if the ring is still full."""
        filled, block = self.bytes, self._block
        self._bytes = self._block = None
        self.sent += 1
        if block is None and (block := self._claim()) is not None:
            as_bytes(block.array[:rows])[:] = filled[: rows * self.row_bytes]
        if block is not None:
            with block:
                block.rows, block.missing_rows = rows, missing_rows
                block.time_ns, block.metadata = fields.get("time_ns"), fields.get("metadata")
                self._info.to_host_order(block.array[:rows])
        elif self._paced.has_enough:
            self._counts.packets -= packets  # They came after the end.
        else:
            self._counts.overrun_packets += packets
            self.skip(rows)

    def skip(self, rows: int) -> None:
        self._paced.writer.skip(rows)

    def _claim(self) -> ipcpipe.WriteBlock | None:
        return (self._paced.claim() if self.may_wait else None) or self._paced.claim_now()
