"""A socket with UDP_GRO: the kernel hands over runs of datagrams whole, and we cut them."""

import socket
from collections import deque
from itertools import pairwise

import numpy as np

from ..outcome import Failure
from .address import Address
from .packets import SHORTEST_ROW, Bytes, Landing, Packets
from .receiver import BATCH, Receiver

_UDP_GRO = 104
_CONTROL, _CONTROL_BYTES = 4, 5  # Words of struct mmsghdr.
_SIZE = 4  # In 32-bit words of the control message, which is there only for a bundle.
_ROUND_BYTES = 1 << 20  # So much at a time is still in the cache when it is cut.


class BundleReceiver(Receiver):
    def __init__(self, address: Address, buffer_bytes: int) -> None:
        super().__init__(address, buffer_bytes)
        try:
            self._socket.setsockopt(socket.IPPROTO_UDP, _UDP_GRO, 1)
        except OSError:
            self.close()
            raise Failure("this kernel has no UDP_GRO. Use Linux 5.0, or drop --gro.") from None
        self._controls = np.zeros((BATCH, 6), np.int32)
        self._messages[:, _CONTROL] = self._controls.ctypes.data + self._steps * 24
        self._split_at(self._rows.shape[1], 0)
        self._wanted = 16
        self._runs: deque[Bytes] = deque()  # Each is (bundle, datagram, byte).
        self._cut = np.zeros(_ROUND_BYTES, np.uint8)

    def wait(self, seconds: float) -> bool:
        return bool(self._runs) or super().wait(seconds)

    def receive(self, landing: Landing | None) -> Packets | None:
        """The next datagrams that have one size."""
        if not self._runs and not self._fetch():
            return None
        size = self._runs[0].shape[2]
        width = max(size, SHORTEST_ROW)
        data = self._cut[: len(self._cut) // width * width].reshape(-1, width)
        start = stop = size
        if landing is not None and landing.header_bytes + landing.payloads.shape[1] <= size:
            start, stop = landing.header_bytes, landing.header_bytes + landing.payloads.shape[1]
            data = data[: len(landing.payloads)]
        else:
            landing = None
        count = 0
        while count < len(data) and self._runs and self._runs[0].shape[2] == size:
            run = self._take(len(data) - count)
            places = slice(count, count := count + run.shape[0] * run.shape[1])
            rows = data[places].reshape(*run.shape[:2], width)
            rows[..., :start] = run[..., :start]
            if landing is not None:
                payloads = landing.payloads[places].reshape(*run.shape[:2], -1)
                payloads[...] = run[..., start:stop]
                rows[..., stop:size] = run[..., stop:]
        return Packets(data[:count], np.full(count, size), landing)

    def _take(self, most: int) -> Bytes:
        run = self._runs.popleft()
        if bundles := most // run.shape[1]:
            taken, left = run[:bundles], [run[bundles:]]
        else:
            taken, left = run[:1, :most], [run[1:], run[:1, most:]]
        self._runs.extendleft(each for each in left if len(each))
        return taken

    def _fetch(self) -> bool:
        self._messages[:, _CONTROL_BYTES] = self._controls[0].nbytes
        lengths = self._receive_messages(self._wanted)
        if lengths is None:
            return False
        got = len(lengths)
        is_bundle = self._messages[:got, _CONTROL_BYTES] > 0
        sizes = np.where(is_bundle, self._controls[:got, _SIZE], lengths)
        ragged = lengths % np.maximum(sizes, 1) > 0  # A bundle's last datagram may be shorter.
        breaks = (lengths[1:] != lengths[:-1]) | (sizes[1:] != sizes[:-1]) | ragged[:-1]
        for first, after in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), got]):
            length, size = int(lengths[first]), int(sizes[first])
            each, rows = length // size if size else 1, self._rows[first:after]
            self._runs.append(rows[:, : each * size].reshape(len(rows), each, size))
            if each * size < length:
                self._runs.append(rows[:, None, each * size : length])
        self._wanted = min(BATCH, _ROUND_BYTES // max(1, int(lengths.max())))
        return True
