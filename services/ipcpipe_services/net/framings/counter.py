"""A header of fixed size, with a packet counter somewhere in it."""

import collections
import re
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..packets import MAX_DATAGRAM, Bytes, Packets, field
from .base import Clock, Framing, Headers

_TYPE = re.compile(r"u(16|32|64)(le|be)")
_SURVEYED = 64
_PROOF_BITS = 64  # So many bits of counters in a row are no accident.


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
        self._surveyed: list[bytes] = []
        self._packet_bytes: int | None = None  # In a capture, whose datagrams may be bursts.

    def read(self, packets: Packets) -> Headers:
        return Headers(packets.field(self._offset, self._dtype), self.header_bytes)

    def write_headers(self, packets: Bytes, first: int, rows_per_packet: int) -> None:
        numbers = np.arange(len(packets), dtype=np.uint64) + np.uint64(first + self.first_counter)
        field(packets, self._offset, self._dtype)[:] = numbers * np.uint64(self.clock.step)

    # A sender that uses UDP_SEGMENT, or a receiver with GRO, shows tcpdump many packets as one
    # datagram. Their size is not recorded, but the counters inside give it away.

    def survey(self, packet: bytes) -> None:
        if len(self._surveyed) < _SURVEYED and len(packet) > self.header_bytes:
            self._surveyed.append(packet)

    def end_survey(self, capture: str) -> None:
        pairs = zip_longest(self._surveyed, self._surveyed[1:])
        votes = collections.Counter(filter(None, (self._packet_size(*pair) for pair in pairs)))
        self._packet_bytes = votes.most_common(1)[0][0] if votes else None

    def split(self, datagrams: Packets) -> Iterator[bytes] | None:
        size = self._packet_bytes
        if size is None or datagrams.lengths.max() <= size:
            return None
        return (each for datagram in datagrams.each() for each in self._pieces(datagram, size))

    def _pieces(self, datagram: bytes, size: int) -> list[bytes]:
        if len(datagram) > size and self._is_burst(datagram, size):
            return [datagram[at : at + size] for at in range(0, len(datagram), size)]
        return [datagram]

    def _packet_size(self, datagram: bytes, following: bytes | None) -> int | None:
        counters, bits = self._counter_at_each_byte(datagram), self.clock.bits
        first, count = int(counters[0]), None
        if following is not None:
            ticks = (int(self._counter_at_each_byte(following)[0]) - first) % 2**bits
            count = ticks / self.clock.step
        if count == 1:
            return len(datagram)
        for size in np.flatnonzero(counters == (first + self.clock.step) % 2**bits)[:_SURVEYED]:
            if size > self.header_bytes and self._is_burst(datagram, size):
                inside = -(-len(datagram) // size)
                if inside == count or (inside - 1) * bits >= _PROOF_BITS:
                    return int(size)
        return None

    def _is_burst(self, datagram: bytes, size: int) -> bool:
        counters = self._counter_at_each_byte(datagram)[::size]
        return len(counters) > 1 and bool((np.diff(counters) == self.clock.step).all())

    def _counter_at_each_byte(self, datagram: bytes) -> Bytes:
        """The counter of a packet that would start there."""
        data = np.frombuffer(datagram, np.uint8, offset=self._offset)
        return field(sliding_window_view(data, self._dtype.itemsize), 0, self._dtype)
