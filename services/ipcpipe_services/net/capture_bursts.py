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


class Bursts:
    def __init__(self, framing: Framing, first: list[bytes]) -> None:
        self._framing = deepcopy(framing)  # It is shown bytes that are no packets.
        pairs = zip_longest(first, first[1:])
        votes = Counter(filter(None, (self._packet_size(*pair) for pair in pairs)))
        self._size = votes.most_common(1)[0][0] if votes else None

    def cut(self, datagram: bytes) -> list[bytes]:
        size = self._size
        if size is None or len(datagram) <= size or not self._is_burst(datagram, size):
            return [datagram]
        return [datagram[at : at + size] for at in range(0, len(datagram), size)]

    def _packet_size(self, datagram: bytes, following: bytes | None) -> int | None:
        ahead = 0
        if following is not None:
            ahead = self._packets_ahead(Packets.of([datagram, following]))[1]
        if ahead == 1:
            return len(datagram)
        # Each size is tried as that of a second packet, which cannot be longer than the first.
        rest = np.arange(len(datagram), 0, -1)
        padded = np.frombuffer(datagram + bytes(len(datagram) + SHORTEST_ROW), np.uint8)
        rows = sliding_window_view(padded, max(len(datagram), SHORTEST_ROW))[: len(datagram)]
        lengths = np.minimum(rest, np.arange(len(datagram)))
        lengths[0] = len(datagram)
        for size in np.flatnonzero(self._packets_ahead(Packets(rows, lengths)) == 1)[:SURVEYED]:
            inside = -(-len(datagram) // size)
            is_proof = inside == ahead or (inside - 1) * self._framing.clock.bits >= _PROOF_BITS
            if is_proof and self._is_burst(datagram, size):
                return int(size)
        return None

    def _is_burst(self, datagram: bytes, size: int) -> bool:
        packets = Packets.of([datagram[at : at + size] for at in range(0, len(datagram), size)])
        return bool((self._packets_ahead(packets) == np.arange(len(packets))).all())

    def _packets_ahead(self, packets: Packets) -> NDArray[np.float64]:
        """How far each is after the first, by its counter. NaN for one that has no samples."""
        headers, clock = self._framing.read(packets), self._framing.clock
        counters = headers.counter.astype(np.uint64)
        ticks = (counters - counters[:1]) & np.uint64(2**clock.bits - 1)
        has_samples = (headers.start < packets.lengths) & headers.valid
        has_samples[0] = True  # A whole burst may well fail a check of its length.
        return np.where(has_samples, ticks / clock.step, np.nan)
