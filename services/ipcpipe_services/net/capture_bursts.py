"""Cutting up bursts, for a framing that only knows how to read one packet's counter.

A sender that uses UDP_SEGMENT, or a receiver with GRO, shows tcpdump many packets as one datagram.
Their size is not recorded, but the counters inside give it away.
"""

from collections import Counter
from copy import deepcopy
from itertools import zip_longest

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .framings.base import Framing
from .packets import SHORTEST_ROW, Packets

SURVEYED = 16  # Datagrams.
_PROOF_BITS = 64  # So many bits of counters in a row are no accident.

_Floats = NDArray[np.float64]


class Bursts:
    def __init__(self, framing: Framing, first: list[bytes], row_bytes: int) -> None:
        self._row_bytes = row_bytes
        self._framing = deepcopy(framing)  # It is shown bytes that are no packets.
        pairs = zip_longest(first, first[1:])
        votes = Counter(filter(None, (self._packet_size(*pair) for pair in pairs)))
        self._size = votes.most_common(1)[0][0] if votes else None

    def cut(self, datagram: bytes) -> list[bytes]:
        if self._size is None or len(datagram) <= self._size:
            return [datagram]
        packets = _pieces(datagram, self._size)
        return packets if self._are_consecutive(packets) else [datagram]

    def _packet_size(self, datagram: bytes, following: bytes | None) -> int | None:
        if following is not None and self._are_consecutive([datagram, following]):
            return len(datagram)
        # Each size is tried as that of a second packet, which cannot be longer than the first.
        rest = np.arange(len(datagram), 0, -1)
        padded = np.frombuffer(datagram + bytes(len(datagram) + SHORTEST_ROW), np.uint8)
        rows = sliding_window_view(padded, max(len(datagram), SHORTEST_ROW))[: len(datagram)]
        lengths = np.minimum(rest, np.arange(len(datagram)))
        lengths[0] = len(datagram)
        ticks, steps = self._ticks_and_steps(Packets(rows, lengths))
        to_next = np.nan
        if following is not None:
            to_next = self._ticks_and_steps(Packets.of([datagram, following]))[0][1]
        for size in np.flatnonzero((ticks == steps) & (steps > 0))[:SURVEYED]:
            inside = -(-len(datagram) // size)
            is_borne_out = inside * steps[size] == to_next
            is_proof = is_borne_out or (inside - 1) * self._framing.clock.bits >= _PROOF_BITS
            if is_proof and self._are_consecutive(_pieces(datagram, size)):
                return int(size)
        return None

    def _are_consecutive(self, packets: list[bytes]) -> bool:
        ticks, steps = self._ticks_and_steps(Packets.of(packets))
        return bool((ticks == np.arange(len(packets)) * steps[0]).all())

    def _ticks_and_steps(self, packets: Packets) -> tuple[_Floats, _Floats]:
        """How far each one's counter is past the first's, or NaN if it has no samples. And by how
        much the counter grows over each."""
        headers, clock = self._framing.read(packets), self._framing.clock
        counters = headers.counter.astype(np.uint64)
        ticks = (counters - counters[:1]) & np.uint64(2**clock.bits - 1)
        has_samples = (headers.start < packets.lengths) & headers.valid
        has_samples[0] = True  # A whole burst may well fail a check of its length.
        steps = np.full(len(packets), float(clock.step))
        if clock.counts_rows:
            stop = packets.lengths if headers.stop is None else headers.stop
            steps[:] = (stop - headers.start) / self._row_bytes
        return np.where(has_samples, ticks, np.nan), steps


def _pieces(datagram: bytes, size: int) -> list[bytes]:
    return [datagram[at : at + size] for at in range(0, len(datagram), size)]
