"""Paced UDP sockets, which keep in step with each other."""

import errno
import math
import socket
import threading
import time

from ..outcome import Failure
from ..stopping import Stop
from .address import Address
from .packets import MAX_DATAGRAM, Bytes
from .rehearsal import Turns

UDP_SEGMENT, MOST_SEGMENTS = 103, 64
_BURST_SECONDS = 0.0005


class Pace:
    """Holds each socket's thread back until its time has come, and the others are near."""

    def __init__(self, steps_per_second: float | None, sockets: int, lead: int, stop: Stop) -> None:
        self.steps_per_second, self.stop = steps_per_second, stop
        self.lead = lead if sockets > 1 else math.inf  # In steps.
        self._started: float | None = None
        self._turns, self._moved = [0.0] * sockets, threading.Condition()

    def line_up(self) -> None:
        """Before the threads are given more, so that none runs off before another has woken."""
        self._turns = [-math.inf] * len(self._turns)

    def wait(self, index: int, turn: float) -> None:
        if len(self._turns) > 1:
            with self._moved:
                self.reach(index, turn)
                self._moved.wait_for(lambda: turn <= min(self._turns) + self.lead)
        now = time.monotonic()
        self._started = self._started or now
        if self.steps_per_second:
            early = self._started + turn / self.steps_per_second - now
            if early > 1e-4:
                self.stop.sleep(early)

    def reach(self, index: int, turn: float) -> None:
        with self._moved:
            self._turns[index] = turn
            self._moved.notify_all()


class Transmitter:
    """Sends a burst in one system call, which the kernel cuts into datagrams."""

    def __init__(
        self, address: Address, index: int, size: int, packets_per_step: float, pace: Pace
    ) -> None:
        self._address, self._index, self._pace = address, index, pace
        steps = min(pace.lead, (pace.steps_per_second or math.inf) * _BURST_SECONDS)
        self._burst = max(
            1, int(min(MOST_SEGMENTS, MAX_DATAGRAM // size, steps * packets_per_step))
        )
        self._socket = socket.socket(address.family, socket.SOCK_DGRAM)
        try:
            address.aim(self._socket)
        except OSError as error:
            self._socket.close()
            raise self._failure(error) from None
        self._size, self.packets, self.bytes = size, 0, 0  # With their headers.
        self._cut_at(size)

    def send(self, packets: Bytes, turns: Turns) -> float:
        """One row a packet. Returns the turn at which it was stopped, or else infinity."""
        at = 0
        while at < len(packets) and not self._pace.stop.requested:
            self._pace.wait(self._index, float(turns[at]))
            count = self._send_burst(packets[at : at + self._burst])
            at += count
            self.packets += count
            self.bytes += count * packets.shape[1]
        return float(turns[at]) if at < len(packets) else math.inf

    def send_uncounted(self, datagrams: list[bytes]) -> None:
        """The protocol's own, which may be longer than the rest and must not be cut."""
        if datagrams:
            self._cut_at(0)
            try:
                for each in datagrams:
                    self._socket.sendto(each, self._address.sockaddr)
            except OSError as error:
                raise self._failure(error) from None
            self._cut_at(self._size)

    def close(self) -> None:
        self._socket.close()

    def _cut_at(self, size: int) -> None:
        if self._burst > 1:
            self._socket.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, size)

    def _send_burst(self, packets: Bytes) -> int:
        try:
            self._socket.sendto(packets.data, self._address.sockaddr)
        except OSError as error:
            if self._burst == 1 or error.errno not in (errno.EINVAL, errno.EMSGSIZE, errno.EIO):
                raise self._failure(error) from None
            self._cut_at(0)  # The packets exceed the MTU, or the device cannot cut them.
            self._burst = 1
            return 0
        return len(packets)

    def _failure(self, error: OSError) -> Failure:
        return Failure(f"cannot send to {self._address}: {error.strerror}.")
