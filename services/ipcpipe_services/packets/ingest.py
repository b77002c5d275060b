"""From batches of datagrams to blocks, with or without a counter."""

import numpy as np

from ..outcome import Failure
from ..terminal import log
from .batch import Batch, Landing
from .framing import Framing, Mask, Shape
from .open_block import OpenBlock
from .packet_counters import PacketCounters
from .sequencer import Sequencer, note_restart
from .vita49 import unpack_12_bits

_RELEARN_AFTER = 16  # This many misfits in a row, all of one size, are a new kind of packet.


class RawIngest:
    """Bytes in the order that they came. Nothing can say where a lost datagram was."""

    has_ended = False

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

    def take(self, batch: Batch) -> None:
        lengths = batch.lengths
        self._counts.packets += len(lengths)
        if batch.landing is not None and (lengths == self._usual_length).all():
            self._advance(int(lengths.sum()), len(lengths))
            return
        batch.make_whole()
        rows = batch.data[:, : lengths.max()]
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


class FramedIngest:
    """Packets of one size, placed by their counters."""

    ragged_bytes = 0

    def __init__(
        self,
        block: OpenBlock,
        counts: PacketCounters,
        framing: Framing,
        window: int,
        *,
        packed: bool,
    ) -> None:
        self.has_ended = False
        self._block, self._counts, self._framing = block, counts, framing
        self._window, self._packed = window, packed
        self._stream: tuple[Shape, Sequencer] | None = None
        self._misfits: list[bytes] = []
        self._empty_run = 0
        self._has_warned = False

    @property
    def is_holding_rows(self) -> bool:
        assembler = self._stream[1].assembler if self._stream else None
        return assembler is not None and assembler.top > assembler.base

    def landing(self) -> Landing | None:
        if self._stream is None or self._packed:
            return None
        shape, sequencer = self._stream
        places = sequencer.assembler.free_places()
        return Landing(shape.header, places) if len(places) else None

    def take(self, batch: Batch) -> None:
        if self._stream is not None and batch.landing is not None:
            fits = self._fits(batch, self._stream[0]).all()
            if fits and self._stream[1].accept_in_place(self._framing.counters(batch.data)):
                self._count_fitting(len(batch.lengths))
                return
        batch.make_whole()
        while len(batch.lengths):
            used = self._take_some(batch)
            batch = Batch(batch.data[used:], batch.lengths[used:])

    def flush(self) -> None:
        if self._stream is not None:
            self._stream[1].assembler.flush_settled()

    def finish(self) -> None:
        if self._stream is not None:
            self._stream[1].finish()

    def _fits(self, batch: Batch, shape: Shape) -> Mask:
        return np.asarray((batch.lengths == shape.total) & self._framing.matches(batch.data))

    def _count_fitting(self, count: int) -> None:
        self._counts.packets += count
        self._misfits, self._empty_run, self.has_ended = [], 0, False

    def _take_some(self, batch: Batch) -> int:
        """The data packets at the front, or else one other packet."""
        if self._stream is not None:
            shape, sequencer = self._stream
            fits = self._fits(batch, shape)
            if count := len(fits) if fits.all() else int(fits.argmin()):
                data = batch.data[:count]
                payloads = data[:, shape.header : shape.header + shape.payload]
                self._count_fitting(count)
                sequencer.feed(
                    self._framing.counters(data),
                    unpack_12_bits(payloads) if self._packed else payloads,
                )
                return count
        if self._framing.is_control(batch.data[:1], batch.lengths[:1])[0]:
            self._counts.control_packets += 1
            self._empty_run += not batch.lengths[0]
            ended = self._empty_run >= self._framing.end_markers > 0
            self.has_ended = ended and self._stream is not None
        else:
            self._take_misfit(batch.packet(0))
        return 1

    def _take_misfit(self, packet: bytes) -> None:
        self._counts.packets += 1
        self._counts.bad_packets += 1
        if self._misfits and len(self._misfits[0]) != len(packet):
            self._misfits = []
        self._misfits.append(packet)
        if self._stream is not None and len(self._misfits) < _RELEARN_AFTER:
            return
        run, self._misfits = self._misfits, []
        if self._learn(run[0]):
            self._counts.packets -= len(run)
            self._counts.bad_packets -= len(run)
            self.take(Batch.of(run))

    def _learn(self, packet: bytes) -> bool:
        shape = self._framing.shape_of(packet)
        row_bytes = self._block.row_bytes * 3 // 4 if self._packed else self._block.row_bytes
        if shape is None or shape.payload % row_bytes:
            if not self._has_warned:
                log.warning(
                    "a packet of %d bytes is not %s with whole rows of %d bytes. If all are like "
                    "it, check --framing, --format and --channels",
                    len(packet),
                    self._framing.name,
                    row_bytes,
                )
            self._has_warned = True
            return False
        rows = shape.payload // row_bytes
        payload_bytes = rows * self._block.row_bytes
        if rows > self._block.rows:
            raise Failure(
                f"a packet does not fit a block. Give --block-bytes {payload_bytes} or more."
            )
        self.finish()
        self._framing.follow(packet)
        clock, time_ns = self._framing.clock(rows), self._framing.time_ns
        sequencer = Sequencer(
            self._block, self._counts, payload_bytes, self._window, clock, time_ns
        )
        if self._stream is not None:
            note_restart(self._counts, sequencer.assembler)
        self._stream = (shape, sequencer)
        return True
