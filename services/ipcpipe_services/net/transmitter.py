"""A paced UDP socket."""

import errno
import socket
import time

import numpy as np

from ..outcome import Failure
from ..stopping import Stop
from .address import Address
from .framings.base import Framing
from .packets import MAX_DATAGRAM, Bytes

UDP_SEGMENT, MOST_SEGMENTS = 103, 64
_BURST_SECONDS = 0.0005


class Transmitter:
    """Sends a burst in one system call, which the kernel cuts into datagrams."""

    def __init__(
        self, address: Address, framing: Framing, payload_bytes: int, rows: int, rate: float | None
    ) -> None:
        self.packets = self.bytes = 0
        self.is_cut_short = False  # Then the receiver is not told that the stream has ended.
        self.header_bytes = framing.header_bytes or 0
        self._address, self._framing, self._rows, self._rate = address, framing, rows, rate
        self._number = 0
        self._started: float | None = None
        size = self.header_bytes + payload_bytes
        burst = min(MOST_SEGMENTS, MAX_DATAGRAM // size)
        self._burst = max(1, min(burst, int(rate * _BURST_SECONDS / size))) if rate else burst
        self._staging = np.zeros((self._burst * 16, size), np.uint8)
        self._socket = socket.socket(address.family, socket.SOCK_DGRAM)
        try:
            address.aim(self._socket)
        except OSError as error:
            self._socket.close()
            raise Failure(f"cannot send to {address}: {error.strerror}.") from None
        if self._burst > 1:
            self._socket.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, size)

    def send(self, payloads: Bytes, stop: Stop) -> None:
        """One row a packet."""
        header = self.header_bytes
        for start in range(0, len(payloads), len(self._staging)):
            some = payloads[start : start + len(self._staging)]
            packets = self._staging[: len(some), : header + some.shape[1]]
            packets[:, header:] = some
            self._send_staged(packets, stop)

    def _send_staged(self, packets: Bytes, stop: Stop) -> None:
        """Each row has its payload, after room for the header."""
        self._framing.write_headers(packets, self._number, self._rows)
        self._number += len(packets)
        payload_bytes = packets.shape[1] - self.header_bytes
        while len(packets) and not stop.requested:
            self._pace(stop)
            count = self._send_burst(packets[: self._burst])
            packets = packets[count:]
            self.packets += count
            self.bytes += count * payload_bytes

    def skip(self, packets: int) -> None:
        self._number += packets

    def close(self) -> None:
        has_ended = self.packets and not self.is_cut_short
        with self._socket:
            for _ in range(self._framing.end_markers if has_ended else 0):
                self._socket.sendto(b"", self._address.sockaddr)

    def _pace(self, stop: Stop) -> None:
        now = time.monotonic()
        self._started = self._started or now
        if self._rate and (early := self._started + self.bytes / self._rate - now) > 1e-4:
            stop.sleep(early)

    def _send_burst(self, packets: Bytes) -> int:
        try:
            self._socket.sendto(packets.data, self._address.sockaddr)
        except OSError as error:
            if self._burst == 1 or error.errno not in (errno.EINVAL, errno.EMSGSIZE, errno.EIO):
                raise Failure(f"cannot send to {self._address}: {error.strerror}.") from None
            self._burst = 1  # The packets exceed the MTU, or the device cannot cut them.
            self._socket.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 0)
            return 0
        return len(packets)
