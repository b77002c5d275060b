"""Datagrams that arrived together."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .framing import Bytes

SHORTEST_ROW = 32  # Any header's fields can be read from any row, however short its packet.


@dataclass(frozen=True)
class Landing:
    """Where the payloads of the next packets belong, if they come in order."""

    header_bytes: int
    payloads: Bytes


@dataclass
class Batch:
    """One row of `data` a packet. With a `landing`, that part of each row is there instead."""

    data: Bytes
    lengths: NDArray[Any]
    landing: Landing | None = None

    @classmethod
    def of(cls, packets: list[bytes]) -> "Batch":
        lengths = [len(packet) for packet in packets]
        width = max([SHORTEST_ROW, *lengths])
        joined = b"".join(packet.ljust(width, b"\0") for packet in packets)
        return cls(np.frombuffer(joined, np.uint8).reshape(-1, width), np.array(lengths, np.int64))

    def make_whole(self) -> None:
        """The guess was wrong: bring the payloads back to their headers."""
        if self.landing is not None:
            start, payloads = self.landing.header_bytes, self.landing.payloads[: len(self.data)]
            self.data[:, start : start + payloads.shape[1]] = payloads
            self.landing = None

    def packet(self, index: int) -> bytes:
        self.make_whole()
        return bytes(self.data[index, : self.lengths[index]])
