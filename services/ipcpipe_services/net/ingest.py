"""From datagrams with a counter to blocks: sorting out which of them carry the stream's samples."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..terminal import log
from .framings.base import Framing, Headers
from .open_block import OpenBlock
from .packet_counters import PacketCounters
from .packets import Bytes, Landing, Packets, every
from .sequencer import Counters, Sequencer

_RELEARN_AFTER = 16  # This many misfits in a row, all of one size, are a new kind of packet.


class _Shape(NamedTuple):
    """The latest data packet's, which is the best guess for the next one's."""

    start: int
    stop: int


class FramedIngest:
    ragged_bytes = 0

    def __init__(
        self, block: OpenBlock, counts: PacketCounters, framing: Framing, window: int
    ) -> None:
        self._counts, self._framing, self._row_bytes = counts, framing, block.row_bytes
        self._packed_row_bytes = framing.packed_bytes(block.row_bytes)
        self._sequencer = Sequencer(block, counts, window, framing.clock, framing.time_ns)
        self._shape: _Shape | None = None
        self._came_split = False
        self._misfits: list[tuple[Counters, Bytes]] = []
        self._has_warned = False

    @property
    def is_holding_rows(self) -> bool:
        return self._sequencer.is_holding_rows

    def landing(self) -> Landing | None:
        shape = self._shape
        if shape is None or self._came_split or self._packed_row_bytes != self._row_bytes:
            return None
        rows = (shape.stop - shape.start) // self._row_bytes
        places = self._sequencer.assembler.free_places(rows)
        return Landing(shape.start, places) if len(places) else None

    def take(self, datagrams: Packets) -> None:
        pieces = self._framing.split(datagrams)
        self._came_split = pieces is not None
        for packets in (datagrams,) if pieces is None else Packets.batches_of(pieces):
            self._take(packets)

    def _take(self, packets: Packets) -> None:
        while True:
            headers = self._framing.read(packets)
            count = len(headers.counter)
            if count == len(packets) and self._took_in_place(packets, headers):
                return
            packets.make_whole()
            self._take_by_copying(packets, headers)
            if count == len(packets):
                return
            packets = packets.after(count)

    def flush(self) -> None:
        self._sequencer.flush()

    def finish(self) -> None:
        self._discard_misfits()
        self._sequencer.finish()

    def _took_in_place(self, packets: Packets, headers: Headers) -> bool:
        shape, sequencer = self._shape, self._sequencer
        if packets.landing is None or shape is None or self._misfits:
            return False
        if headers.restarted or headers.news or self._framing.clock is not sequencer.clock:
            return False
        stop = packets.lengths if headers.stop is None else headers.stop
        is_usual = every(headers.start == shape.start) and every(stop == shape.stop)
        if not (is_usual and every(headers.valid) and every(headers.wanted)):
            return False
        if headers.control is not False and np.any(headers.control):
            return False
        if headers.stop is not None and not every(packets.lengths >= shape.stop):
            return False
        rows = (shape.stop - shape.start) // self._row_bytes
        self._counts.packets += len(packets)
        if sequencer.accept_in_place(headers.counter.astype(np.uint64), rows, headers.steps):
            return True
        self._counts.packets -= len(packets)
        return False

    def _take_by_copying(self, packets: Packets, headers: Headers) -> None:
        sequencer, clock = self._sequencer, self._framing.clock
        if headers.restarted:
            sequencer.restart(clock)
        elif clock is not sequencer.clock:
            sequencer.change_clock(clock, int(np.max(headers.steps)))
        if headers.news:
            sequencer.announce(headers.news, headers.news_from)
        lengths = packets.lengths[: len(headers.counter)]
        starts = np.broadcast_to(headers.start, lengths.shape).astype(np.int64)
        stops = lengths if headers.stop is None else np.broadcast_to(headers.stop, lengths.shape)
        indexes = self._count_and_choose(headers, starts, stops.astype(np.int64), lengths)
        if not len(indexes):
            return
        counters, steps = headers.counter[indexes].astype(np.uint64), headers.steps
        starts, stops = starts[indexes], stops[indexes]
        changes = np.flatnonzero((starts[1:] != starts[:-1]) | (stops[1:] != stops[:-1])) + 1
        for at, end in pairwise([0, *changes.tolist(), len(indexes)]):
            shape, some = _Shape(int(starts[at]), int(stops[at])), indexes[at:end]
            are_neighbours = some[-1] - some[0] == end - at - 1
            chosen = slice(some[0], some[-1] + 1) if are_neighbours else some
            payloads = self._framing.unpack(packets.data[chosen, shape.start : shape.stop])
            own_steps = steps if isinstance(steps, int) else steps[some]
            self._take_of_one_shape(shape, counters[at:end], payloads, own_steps)

    def _count_and_choose(self, headers: Headers, starts: Any, stops: Any, lengths: Any) -> Any:
        """Returns the indexes of the packets that have samples for us."""
        is_control = np.broadcast_to(headers.control, lengths.shape)
        is_valid = ~is_control & headers.valid & (starts >= 0) & (starts < stops)
        is_valid &= stops <= lengths
        is_other = is_valid & np.logical_not(headers.wanted)
        is_ragged = is_valid & ~is_other & ((stops - starts) % self._packed_row_bytes != 0)
        if is_ragged.any() and not self._has_warned:
            self._has_warned = True
            log.warning(
                "a packet of %d bytes does not hold whole rows of %d bytes. If all are like it, "
                "check --framing, --format and --channels",
                *(lengths[is_ragged.argmax()], self._packed_row_bytes),
            )
        indexes = np.flatnonzero(is_valid & ~is_other & ~is_ragged)
        control, other = int(is_control.sum()), int(is_other.sum())
        self._counts.control_packets += control
        self._counts.other_packets += other
        self._counts.packets += len(lengths) - control - other
        self._counts.bad_packets += len(lengths) - control - other - len(indexes)
        return indexes

    def _take_of_one_shape(
        self, shape: _Shape, counters: Counters, payloads: Bytes, steps: Any
    ) -> None:
        known = self._shape or shape
        if self._framing.sizes_vary or shape.stop - shape.start == known.stop - known.start:
            self._shape = shape
            self._discard_misfits()
            self._sequencer.feed(counters, payloads, steps)
            return
        if self._misfits and self._misfits[0][1].shape[1] != payloads.shape[1]:
            self._discard_misfits()
        self._misfits.append((counters, payloads.copy()))
        if sum(len(some) for some, _ in self._misfits) >= _RELEARN_AFTER:
            misfits, self._misfits, self._shape = self._misfits, [], shape
            self._sequencer.restart(self._framing.clock)
            for counters, payloads in misfits:
                self._sequencer.feed(counters, payloads, 0)

    def _discard_misfits(self) -> None:
        self._counts.bad_packets += sum(len(some) for some, _ in self._misfits)
        self._misfits = []
