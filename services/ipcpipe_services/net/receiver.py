"""A UDP socket read with `recvmmsg`, which scatters payloads straight to where they belong."""

import ctypes
import errno
import os
import select
import socket
import struct

import numpy as np
from numpy.typing import NDArray

from ..outcome import Failure
from ..terminal import log
from .address import Address
from .packets import Landing, Packets

BATCH = 256
DEFAULT_SOCKET_BYTES = 128 << 20
ROW_BYTES = (1 << 16) + 64  # Any datagram fits, and the headers do not share a cache set.
_SO_RCVBUFFORCE, _SO_MEMINFO = 33, 55
_MEMINFO = struct.Struct("9I")  # The last is the count of drops.

# struct mmsghdr, in 64-bit words, and each message's three iovecs.
MESSAGE_WORDS, IOV, IOV_COUNT, LENGTH = 8, 2, 3, 7
HEAD, PAYLOAD, REST = range(3)

_DONT_WAIT = int(socket.MSG_DONTWAIT)
_libc = ctypes.CDLL(None, use_errno=True)


class Listening:
    """The socket itself."""

    def __init__(self, address: Address, buffer_bytes: int, *, may_warn: bool = True) -> None:
        self._socket = socket.socket(address.family, socket.SOCK_DGRAM)
        try:
            self._enlarge(buffer_bytes, may_warn=may_warn)
            address.listen(self._socket)
        except OSError as error:
            self._socket.close()
            raise Failure(
                f"cannot listen on {address}: {error.strerror}. Use an address of this host, "
                "and a port that is free."
            ) from None
        self.port: int = self._socket.getsockname()[1]
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._drops = 0

    def _enlarge(self, wanted: int, *, may_warn: bool) -> None:
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, wanted)
        except PermissionError:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, wanted)
        granted = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 2
        self.buffer_bytes = granted
        if granted < wanted and may_warn:
            log.warning(
                "the socket buffer is %d bytes, not the %d asked for, so a burst may overflow it. "
                "Raise the limit with: sysctl -w net.core.rmem_max=%d",
                granted,
                wanted,
                wanted,
            )

    def wait(self, seconds: float) -> bool:
        return bool(self._poll.poll(seconds * 1000))

    def _fill(self, messages: ctypes.c_void_p, count: int) -> int:
        """Returns how many were waiting."""
        got: int = _libc.recvmmsg(self._socket.fileno(), messages, count, _DONT_WAIT, None)
        if got < 0 and (code := ctypes.get_errno()) not in (errno.EAGAIN, errno.EINTR):
            raise OSError(code, os.strerror(code))
        return max(got, 0)

    def kernel_drops(self) -> int:
        info = self._socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size)
        self._drops += (int(_MEMINFO.unpack(info)[-1]) - self._drops) % 2**32
        return self._drops

    def close(self) -> None:
        self._socket.close()


class Receiver(Listening):
    def __init__(self, address: Address, buffer_bytes: int) -> None:
        super().__init__(address, buffer_bytes)
        self._rows = np.zeros((BATCH, ROW_BYTES), np.uint8)
        self._steps = np.arange(BATCH, dtype=np.int64)
        self._iovecs = np.zeros((BATCH, 3, 2), np.int64)
        self._iovecs[:, HEAD, 0] = self._rows.ctypes.data + self._steps * ROW_BYTES
        self._messages = np.zeros((BATCH, MESSAGE_WORDS), np.int64)
        self._messages[:, IOV] = self._iovecs.ctypes.data + self._steps * self._iovecs[0].nbytes
        self._messages_at = ctypes.c_void_p(self._messages.ctypes.data)
        self._split: tuple[int, int] | None = None

    def receive(self, landing: Landing | None) -> Packets | None:
        """What is waiting, if anything. The batch is valid until the next call."""
        if landing is None:
            count = BATCH
            self._split_at(ROW_BYTES, 0)
        else:
            count, payload_bytes = min(BATCH, len(landing.payloads)), landing.payloads.shape[1]
            self._split_at(landing.header_bytes, payload_bytes)
            self._iovecs[:, PAYLOAD, 0] = landing.payloads.ctypes.data + self._payload_offsets
        lengths = self._receive_messages(count)
        return None if lengths is None else Packets(self._rows[: len(lengths)], lengths, landing)

    def _receive_messages(self, count: int) -> NDArray[np.int64] | None:
        """Returns their lengths."""
        got = self._fill(self._messages_at, count)
        return self._messages[:got, LENGTH] if got else None

    def _split_at(self, header_bytes: int, payload_bytes: int) -> None:
        if self._split == (header_bytes, payload_bytes):
            return
        self._split = (header_bytes, payload_bytes)
        used = header_bytes + payload_bytes
        self._iovecs[:, :, 1] = header_bytes, payload_bytes, ROW_BYTES - used
        self._iovecs[:, REST, 0] = self._iovecs[:, HEAD, 0] + used
        self._messages[:, IOV_COUNT] = 3 if payload_bytes else 1
        self._payload_offsets = self._steps * payload_bytes
