"""A socket whose packets may each land anywhere, and that says who sent them."""

import select
import socket

import numpy as np

from ..address import Address
from ..packets import Landing, Packets, Scatter
from ..receiver import BATCH, PAYLOAD, REST, ROW_BYTES, Receiver
from .forecast import MOST_AT_ONCE

_NAME, _NAME_BYTES = 0, 1  # Words of struct mmsghdr.


class ScatterReceiver(Receiver):
    most_at_once = MOST_AT_ONCE

    def __init__(self, address: Address, buffer_bytes: int, number: int) -> None:
        super().__init__(address, buffer_bytes)
        self.asked_for = BATCH
        self._number, self._is_ipv6 = number, address.family == socket.AF_INET6
        self._names = np.zeros((MOST_AT_ONCE, 4), np.uint64)
        self._messages[:, _NAME] = self._names.ctypes.data + self._steps * self._names[0].nbytes
        self._messages[:, _NAME_BYTES] = self._names[0].nbytes
        self._row_addresses = self._rows.ctypes.data + self._steps * ROW_BYTES
        self._glance = select.poll()  # Another thread's, since two may not share one.
        self._glance.register(self._socket, select.POLLIN)

    def is_readable(self) -> bool:
        return bool(self._glance.poll(0))

    def receive(self, landing: Landing | Scatter | None) -> Packets | None:
        assert not isinstance(landing, Landing)
        if landing is None:  # So few are still in the cache when they are copied on.
            self.asked_for = BATCH
            self._split_at(ROW_BYTES, 0)
        else:
            self._aim_at(landing)
        if (lengths := self._receive_messages(self.asked_for)) is None:
            return None
        names = self._names[: len(lengths)]
        senders = names[:, 0] ^ names[:, 1] ^ names[:, 2] if self._is_ipv6 else names[:, 0]
        return Packets(self._rows[: len(lengths)], lengths, landing, senders, self._number)

    def _aim_at(self, landing: Scatter) -> None:
        count = self.asked_for = len(landing.addresses)
        header, sizes, iovecs = landing.header_bytes, landing.sizes, self._iovecs[:count]
        self._split_at(header, int(sizes.max()))
        if sizes.ndim:
            iovecs[:, PAYLOAD, 1], iovecs[:, REST, 1] = sizes, ROW_BYTES - header - sizes
            iovecs[:, REST, 0] = self._row_addresses[:count] + header + sizes
            self._split = None
        addresses = landing.addresses
        if not addresses.all():
            addresses = np.where(addresses, addresses, self._row_addresses[:count] + header)
        iovecs[:, PAYLOAD, 0] = addresses
