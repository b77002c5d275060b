"""Sending rows from where they lie, with no copy.

ZeroMQ reads a queued message only when the connection has room, which behind a cut link can be long
after its slot has been filled again. So before a slot is released, every connection on which it is
unacknowledged must be cut.
"""

import os
import socket
from collections import deque
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import zmq
from numpy.typing import NDArray

from ...samples import as_bytes
from .wire import PIECE_BYTES

_MOST_PIECES_KEPT = 1 << 13  # About 8 GiB of large blocks.


class Piece:
    """The rows of one message."""

    def __init__(self, data: NDArray[np.uint8]) -> None:
        self._data, self.nbytes = data, len(data)

    @cached_property
    def frame(self) -> Any:
        """For the listener's thread only: pyzmq cannot make its first frames on two at once."""
        is_small = self.nbytes < zmq.COPY_THRESHOLD  # Copying it costs less than a frame does.
        return self._data if is_small else zmq.Frame(self._data, copy=False)


NO_ROWS = Piece(np.empty(0, np.uint8))


class Pieces:
    """One reader's. They keep its memory mapped.

    Freeing a frame wakes a Python thread of pyzmq's, and with a few busy subscribers that halves
    the rate. A reader's blocks come round to the same addresses, so frames are used again.
    """

    def __init__(self) -> None:
        self._kept: dict[int, Piece] = {}  # By address.

    def of(self, array: NDArray[Any]) -> list[Piece]:
        data = as_bytes(array)
        if len(data) < zmq.COPY_THRESHOLD:
            return [Piece(data)]
        address, pieces = data.ctypes.data, []
        for start in range(0, len(data), PIECE_BYTES):
            piece = self._kept.pop(address + start, NO_ROWS)
            if piece.nbytes != min(PIECE_BYTES, len(data) - start):
                piece = Piece(data[start : start + PIECE_BYTES])
            if len(self._kept) < _MOST_PIECES_KEPT:
                self._kept[address + start] = piece
            pieces.append(piece)
        return pieces


class Outbox:
    """Where sessions' threads leave messages for the listener's."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[bytes, list[tuple[bytes, Piece]]]] = deque()
        # This starts pyzmq's thread, which needs descriptors. Later, strangers may have them all.
        zmq.Frame(b"\0", copy=False)
        self.fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def put(self, route: bytes, messages: list[tuple[bytes, Piece]]) -> None:
        self._waiting.append((route, messages))
        os.eventfd_write(self.fd, 1)

    def empty_into(self, router: "zmq.Socket[bytes]") -> None:
        """When `fd` is readable."""
        os.eventfd_read(self.fd)
        send, more = router.send, int(zmq.SNDMORE)
        for _ in range(len(self._waiting)):
            route, messages = self._waiting.popleft()
            for first_frame, piece in messages:
                send(route, more)
                send(first_frame, more)
                send(piece.frame)

    def close(self) -> None:
        os.close(self.fd)


class Outlet:
    """The way to one connection, for any thread."""

    def __init__(self, outbox: Outbox, route: bytes, fd: int) -> None:
        self._outbox, self._route, self._fd = outbox, route, fd
        self._identity = _identity_of(fd)

    def send(self, messages: list[tuple[bytes, Piece]]) -> None:
        """Each is a header with its body, and rows."""
        self._outbox.put(self._route, messages)

    def cut(self) -> None:
        """Once this returns, the kernel takes no more bytes for the connection.

        ZeroMQ has no call for it, and may close the descriptor at any time. If a new connection
        gets its number just as we look, here or at the start, that one is broken needlessly.
        """
        if self._identity is None or _identity_of(self._fd) != self._identity:
            return
        with suppress(OSError):  # It has ended by itself.
            # Borrowed, since a duplicate would fail when we are out of descriptors.
            connection = socket.socket(fileno=self._fd)
            try:
                connection.shutdown(socket.SHUT_RDWR)
            finally:
                connection.detach()


def _identity_of(fd: int) -> tuple[int, int] | None:
    """None if it is closed."""
    with suppress(OSError):
        status = os.fstat(fd)
        return status.st_dev, status.st_ino
    return None
