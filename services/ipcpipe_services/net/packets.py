"""Datagrams that arrived together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]

MAX_DATAGRAM = 65507
_MOST_IN_BATCH = 256
SHORTEST_ROW = 32  # Room for most headers, so that reading a field seldom needs padding.


def field(data: Bytes, offset: int, dtype: DTypeLike) -> NDArray[Any]:
    """A view of one number in each row."""
    return np.asarray(data[:, offset : offset + np.dtype(dtype).itemsize].view(dtype)[:, 0])


def every(truths: Mask | bool) -> bool:
    """Several times quicker than `np.all`, for arrays as short as a batch."""
    return truths if isinstance(truths, bool) else np.count_nonzero(truths) == np.size(truths)


@dataclass(frozen=True)
class Landing:
    """Where the payloads of the next packets belong, if they come in order."""

    header_bytes: int
    payloads: Bytes

    def bring_back(self, data: Bytes) -> None:
        start, payloads = self.header_bytes, self.payloads[: len(data)]
        data[:, start : start + payloads.shape[1]] = payloads


@dataclass(frozen=True)
class Scatter:
    """The same, where each payload has a place of its own. At address 0, it stays in its row."""

    header_bytes: int
    addresses: NDArray[np.int64]
    piece_bytes: int
    sizes: NDArray[np.int64] | None  # If some places are smaller than that.
    bring_back: Callable[[Bytes], None]


@dataclass
class Packets:
    """Up to a few hundred datagrams. `lengths` has the size of each, in bytes.

    Each is a row of `data`. With a `landing`, that part of each row is there instead.
    """

    data: Bytes
    lengths: NDArray[np.int64]
    landing: Landing | Scatter | None = None
    senders: NDArray[np.uint64] | None = None  # A number for each one's address.
    socket: int = 0

    @classmethod
    def of(cls, packets: list[bytes]) -> "Packets":
        lengths = [len(packet) for packet in packets]
        width = max([SHORTEST_ROW, *lengths])
        joined = b"".join(packet.ljust(width, b"\0") for packet in packets)
        return cls(np.frombuffer(joined, np.uint8).reshape(-1, width), np.array(lengths, np.int64))

    @classmethod
    def batches_of(cls, packets: Iterator[bytes]) -> Iterator["Packets"]:
        """Each row is as wide as the longest, so very many at once could exhaust the memory."""
        while some := list(islice(packets, _MOST_IN_BATCH)):
            yield cls.of(some)

    def each(self) -> Iterator[bytes]:
        return map(self.packet, range(len(self)))

    def __len__(self) -> int:
        return len(self.lengths)

    def field(self, offset: int, dtype: DTypeLike) -> NDArray[Any]:
        """One number from each packet, such as `field(4, ">u4")` for a big-endian 32-bit one at
        byte 4. For a packet that is too short to have it, the value means nothing."""
        dtype = np.dtype(dtype)
        end = offset + dtype.itemsize
        if self.landing is not None and end > self.landing.header_bytes:
            self.make_whole()
        if end > self.data.shape[1]:
            return np.zeros(len(self), dtype)
        return self.data[:, offset:end].view(dtype)[:, 0]

    def head(self, nbytes: int) -> Bytes:
        """The first bytes of each."""
        if self.landing is not None and nbytes > self.landing.header_bytes:
            self.make_whole()
        short = nbytes - self.data.shape[1]
        return np.pad(self.data, ((0, 0), (0, short))) if short > 0 else self.data[:, :nbytes]

    def copy(self) -> "Packets":
        self.make_whole()
        data = self.data[:, : max(SHORTEST_ROW, int(self.lengths.max()))].copy()
        senders = None if self.senders is None else self.senders.copy()
        return Packets(data, self.lengths.copy(), None, senders, self.socket)

    def packet(self, index: int) -> bytes:
        """One whole datagram. This is slow, so keep it for rare ones."""
        self.make_whole()
        return bytes(self.data[index, : self.lengths[index]])

    def after(self, count: int) -> "Packets":
        self.make_whole()
        return Packets(self.data[count:], self.lengths[count:])

    def make_whole(self) -> None:
        """The guess was wrong: bring the payloads back to their headers."""
        if self.landing is not None:
            self.landing.bring_back(self.data)
            self.landing = None
