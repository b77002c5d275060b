"""`ipcpipe send`: any source as paced UDP packets."""

import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..outcome import BadUsage, Failure, Outcome
from ..samples import StreamInfo, as_bytes
from ..source import IncompleteInput, Output, Rows, Source
from ..stopping import Stop
from ..terminal import log
from .address import Address
from .framings.base import Framing
from .packets import MAX_DATAGRAM, Bytes
from .transmitter import Transmitter

_BLOCK_BYTES = 1 << 20
NOTHING_SENT = {"packets": 0, "bytes": 0, "padding_bytes": 0, "seconds": 0.0}


@dataclass(frozen=True)
class Plan:
    address: Address
    framing: Framing
    payload_bytes: int
    packets: int | None
    bytes_per_second: float | None


def send(source: Source, plan: Plan, stop: Stop) -> Outcome:
    info, framing, size = source.info, plan.framing, plan.payload_bytes
    if framing.header_bytes is None:
        raise BadUsage("this framing can only receive. Send with another, or with its own sender.")
    unit, largest = framing.payload_unit(info), MAX_DATAGRAM - framing.header_bytes
    if size % unit or size > largest:
        raise BadUsage(f"--payload-bytes must be a multiple of {unit}, and at most {largest}.")
    if framing.is_numbered and "packets" in source.summary():
        log.warning(
            "--framing is only for what is sent. The source's packets are taken whole, as samples"
        )
    rate = plan.bytes_per_second or (info.sample_rate and info.sample_rate * info.row_bytes)
    started, failure = time.monotonic(), None
    with closing(Transmitter(plan.address, framing, size, size // info.row_bytes, rate)) as socket:
        output = _Packetiser(socket, plan, info, stop)
        try:
            source.run(output)
        except (IncompleteInput, Failure) as error:
            failure = Failure(str(error))
            socket.is_cut_short = isinstance(error, Failure)
        output.send_rest()
    summary = {"packets": socket.packets, "bytes": socket.bytes, "padding_bytes": output.padding}
    return Outcome(summary | {"seconds": time.monotonic() - started}, failure)


class _Packetiser(Output):
    def __init__(self, socket: Transmitter, plan: Plan, info: StreamInfo, stop: Stop) -> None:
        size = plan.payload_bytes
        super().__init__(max(1, _BLOCK_BYTES // size) * size // info.row_bytes, stop)
        self.padding = 0  # How many zeros have filled out short packets.
        self._socket, self._plan, self._info = socket, plan, info
        self._block = np.empty((self.rows, *info.row_shape), info.dtype)
        self._rest: Bytes = np.empty(0, np.uint8)
        self._has_started = False

    @property
    def has_enough(self) -> bool:
        return self._socket.packets == self._plan.packets

    def claim(self) -> Rows | None:
        return None if self.is_finished else self._block

    def claim_now(self) -> Rows | None:
        return None if self.has_enough else self._block

    def publish(self, rows: int, *, time_ns: int | None = None, **_: Any) -> None:
        if not self._has_started:
            self._has_started = True
            self._plan.framing.start_sending(self._info, time_ns)
        self._info.to_host_order(self._block[:rows])  # The swap is its own inverse.
        data, size = as_bytes(self._block[:rows]), self._plan.payload_bytes
        if len(self._rest):
            data = np.concatenate([self._rest, data])
        whole = len(data) // size * size
        self._rest = data[whole:].copy()
        self._send(data[:whole].reshape(-1, size))

    def skip(self, rows: int) -> None:
        """Zeros fill out the packets at each edge of the gap, so later rows keep their places."""
        if not (self._has_started and self._socket.header_bytes):
            return
        size, gap = self._plan.payload_bytes, rows * self._info.row_bytes
        if len(self._rest) and len(self._rest) + gap >= size:
            gap -= size - len(self._rest)
            self.send_rest()
        packets, zeros = divmod(gap, size)
        self._socket.skip(packets)
        self._rest = np.pad(self._rest, (0, zeros))
        self.padding += zeros

    def send_rest(self) -> None:
        if len(self._rest) and not self.is_finished:
            zeros = self._plan.payload_bytes - len(self._rest) if self._socket.header_bytes else 0
            rest, self._rest = self._rest, self._rest[:0]
            self._send(np.pad(rest, (0, zeros))[None])
            self.padding += zeros

    def _send(self, payloads: Bytes) -> None:
        limit = self._plan.packets
        some = payloads if limit is None else payloads[: limit - self._socket.packets]
        self._socket.send(some, self.stop)
