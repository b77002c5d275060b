"""A header of fixed size, with a packet counter somewhere in it."""

import re

import numpy as np

from ..packets import MAX_DATAGRAM, Bytes, Packets, field
from .base import Clock, Framing, Headers

_TYPE = re.compile(r"u(16|32|64)(le|be)")


class Counter(Framing):
    header_bytes: int
    first_counter = 0  # When sending.

    def __init__(self, header: int, offset: int, type: str, step: int = 1) -> None:
        kind = _TYPE.fullmatch(type.lower())
        if kind is None:
            raise ValueError("its type must be u16le, u16be, u32le, u32be, u64le or u64be")
        bits = int(kind[1])
        if not 0 <= offset <= header - bits // 8 or header >= MAX_DATAGRAM:
            raise ValueError(f"a {type} at byte {offset} is not inside a header of {header} bytes")
        largest_step = 2 ** (min(bits, 48) - 4)
        if not 1 <= step <= largest_step:
            raise ValueError(f"the step of a {type} must be from 1 to {largest_step:,}")
        self.header_bytes, self.clock = header, Clock(bits, step)
        self._offset = offset
        self._dtype = np.dtype(f"{'<' if kind[2] == 'le' else '>'}u{bits // 8}")

    def read(self, packets: Packets) -> Headers:
        return Headers(packets.field(self._offset, self._dtype), self.header_bytes)

    def write_headers(self, packets: Bytes, first: int, rows_per_packet: int) -> None:
        numbers = np.arange(len(packets), dtype=np.uint64) + np.uint64(first + self.first_counter)
        field(packets, self._offset, self._dtype)[:] = numbers * np.uint64(self.clock.step)
