"""A socket whose packets may each land anywhere, and that says who sent them."""

import ctypes
import select
import socket

import numpy as np

from ..address import Address
from ..packets import Packets, Scatter
from ..receiver import (
    BATCH,
    HEAD,
    IOV,
    IOV_COUNT,
    LENGTH,
    MESSAGE_WORDS,
    PAYLOAD,
    REST,
    ROW_BYTES,
    Listening,
)
from .forecast import MOST_AT_ONCE

_NAME, _NAME_BYTES = 0, 1  # Words of struct mmsghdr.
_MOST_IN_A_CALL = 1024  # Linux's limit.
_JUMBO_BYTES = 9216


class _Messages:
    """What `recvmmsg` fills. Each has a row, which takes all of it that lands nowhere else."""

    def __init__(self, count: int, row_bytes: int) -> None:
        steps = np.arange(count)
        self.rows = np.zeros((count, row_bytes), np.uint8)
        self.names = np.zeros((count, 4), np.uint64)
        self.iovecs = np.zeros((count, 3, 2), np.int64)
        self.words = np.zeros((count, MESSAGE_WORDS), np.int64)
        self.iovecs[:, HEAD, 0] = self.rows.ctypes.data + steps * row_bytes
        self.iovecs[:, HEAD, 1] = row_bytes
        self.words[:, _NAME] = self.names.ctypes.data + steps * self.names[0].nbytes
        self.words[:, IOV] = self.iovecs.ctypes.data + steps * self.iovecs[0].nbytes
        self.words[:, _NAME_BYTES], self.words[:, IOV_COUNT] = self.names[0].nbytes, 1
        self.calls = [
            ctypes.c_void_p(self.words[at:].ctypes.data) for at in range(0, count, _MOST_IN_A_CALL)
        ]

    def split(self, header_bytes: int, sizes: np.ndarray | np.int64) -> None:
        iovecs = self.iovecs[: sizes.size] if sizes.ndim else self.iovecs
        iovecs[:, HEAD, 1], iovecs[:, PAYLOAD, 1] = header_bytes, sizes
        iovecs[:, REST, 0] = iovecs[:, HEAD, 0] + header_bytes + sizes
        iovecs[:, REST, 1] = self.rows.shape[1] - header_bytes - sizes


class ScatterReceiver(Listening):
    def __init__(self, address: Address, buffer_bytes: int, number: int) -> None:
        super().__init__(address, buffer_bytes, may_warn=number == 0)  # All have one limit.
        self.asked_for = BATCH
        self._number, self._is_ipv6 = number, address.family == socket.AF_INET6
        self._whole = _Messages(BATCH, ROW_BYTES)  # So few are still in the cache for their copy.
        self._landed: _Messages | None = None
        self._split = (0, 0)
        self._glance = select.poll()  # Another thread's, since two may not share one.
        self._glance.register(self._socket, select.POLLIN)

    def is_readable(self) -> bool:
        return bool(self._glance.poll(0))

    def receive(self, landing: Scatter | None) -> Packets | None:
        """What is waiting, if anything. The batch is valid until the next call."""
        messages = self._whole if landing is None else self._aimed_at(landing)
        self.asked_for, got = BATCH if landing is None else len(landing.addresses), 0
        for call in messages.calls:
            wanted = min(self.asked_for - got, _MOST_IN_A_CALL)
            got += (count := self._fill(call, wanted))
            if count < wanted or got == self.asked_for:
                break
        if not got:
            return None
        lengths, names = messages.words[:got, LENGTH].copy(), messages.names[:got]
        lengths[lengths == messages.rows.shape[1]] = 0  # It has been cut short, so it is bad.
        senders = names[:, 0] ^ names[:, 1] ^ names[:, 2] if self._is_ipv6 else names[:, 0]
        return Packets(messages.rows[:got], lengths, landing, senders, self._number)

    def _aimed_at(self, landing: Scatter) -> _Messages:
        header, addresses = landing.header_bytes, landing.addresses
        split = header, landing.piece_bytes
        if self._landed is None or split != self._split:
            # An odd number of cache lines, so that the headers do not share a set.
            self._landed = _Messages(
                MOST_AT_ONCE, (max(sum(split), _JUMBO_BYTES) // 128 + 1) * 128 + 64
            )
            self._landed.words[:, IOV_COUNT], self._split = 3, split
            self._landed.split(header, np.int64(landing.piece_bytes))
        if landing.sizes is not None:
            self._landed.split(header, landing.sizes)
        iovecs = self._landed.iovecs[: len(addresses)]
        if not addresses.all():
            addresses = np.where(addresses, addresses, iovecs[:, HEAD, 0] + header)
        iovecs[:, PAYLOAD, 0] = addresses
        return self._landed
