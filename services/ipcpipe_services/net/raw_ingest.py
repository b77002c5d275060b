"""From datagrams that are bare samples to blocks."""

import numpy as np

from .open_block import OpenBlock
from .packet_counters import PacketCounters
from .packets import Landing, Packets


class RawIngest:
    """Bytes in the order that they came. Nothing can say where a lost datagram was."""

    def __init__(self, block: OpenBlock, counts: PacketCounters) -> None:
        self._block, self._counts = block, counts
        self._filled = self._packets = self._usual_length = 0

    @property
    def is_holding_rows(self) -> bool:
        return self._filled >= self._block.row_bytes

    @property
    def ragged_bytes(self) -> int:
        return self._filled

    def landing(self) -> Landing | None:
        free, length = self._block.bytes[self._filled :], self._usual_length
        if not 0 < length <= len(free):
            return None
        return Landing(0, free[: len(free) // length * length].reshape(-1, length))

    def take(self, packets: Packets) -> None:
        lengths = packets.lengths
        self._counts.packets += len(lengths)
        if packets.landing is not None and (lengths == self._usual_length).all():
            self._advance(int(lengths.sum()), len(lengths))
            return
        packets.make_whole()
        rows = packets.data[:, : lengths.max()]
        uneven = lengths.min() < rows.shape[1]
        stream = rows[np.arange(rows.shape[1]) < lengths[:, None]] if uneven else rows.reshape(-1)
        ends, done = np.cumsum(lengths), 0
        self._usual_length = rows.shape[1]
        while done < len(stream):
            free = self._block.bytes[self._filled :]
            piece = stream[done : done + len(free)]
            free[: len(piece)] = piece
            self._advance(len(piece), int(((done < ends) & (ends <= done + len(piece))).sum()))
            done += len(piece)

    def _advance(self, nbytes: int, packets: int) -> None:
        self._filled += nbytes
        self._packets += packets
        if self._filled == len(self._block.bytes):
            self.flush()

    def flush(self) -> None:
        rows, rest = divmod(self._filled, self._block.row_bytes)
        if rows:
            partial_row = self._block.bytes[self._filled - rest : self._filled].copy()
            self._block.send(rows, self._packets)
            self._filled, self._packets = rest, 0
            if rest:
                self._block.bytes[:rest] = partial_row

    finish = flush
