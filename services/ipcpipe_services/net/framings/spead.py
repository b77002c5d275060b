"""SPEAD: heaps of one packet or many, placed by the items that the user names."""

import math
from collections import Counter, defaultdict
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...options import SampleOptions
from ...samples import StreamInfo
from ...terminal import log
from ...timestamps import parse_time
from ..packets import Packets
from .aligning import Decoded, Pieces
from .base import Clock
from .ids import BY_SOCKET, parse_ids
from .spead_heaps import Contents, Gatherer, Heap, HeapCounts, Unclear, Wanted, contents_of
from .spead_layout import CONTROL, PAYLOAD_BYTES, Packet, read_pointers
from .spead_sending import SpeadSending
from .spead_usual import Usual

_SURVEYED = 4096  # Packets, once the heaps' size is known.
_MOST_KINDS = 256


class Spead(SpeadSending):
    is_aligned = has_stops = True
    clash_remedy = (
        "Name the item that tells them apart with input=ID in --framing, or give each a socket "
        "and inputs=sockets. For several bands, run a producer for each."
    )

    def __init__(
        self,
        time: int | None = None,
        step: int | None = None,
        input: int | None = None,
        inputs: str | None = None,
        data: int | None = None,
        rate: float | None = None,
        epoch: str | None = None,
    ) -> None:
        if any(each is not None and not CONTROL < each < 1 << 23 for each in (time, input, data)):
            raise ValueError("an item's ID is from 7 to 0x7fffff")
        if time is not None and step is None:
            raise ValueError("time needs a step, which is how much it grows from heap to heap")
        if step is not None and not 1 <= step <= 1 << 36:
            raise ValueError("step is from 1 to 2^36")
        self.is_by_socket = inputs == BY_SOCKET
        if input is not None and (time is None or self.is_by_socket):
            raise ValueError("input needs a time to align by, and cannot go with inputs=sockets")
        if inputs is not None and not self.is_by_socket and input is None:
            raise ValueError("inputs needs the input item that holds them, or else to be sockets")
        if input is None:
            self.inputs = [0]
        elif inputs is not None:
            self.inputs = parse_ids(inputs, "inputs")
        if rate is not None and (time is None or not 0 < rate < math.inf):
            raise ValueError("rate is by how much the time item grows in a second")
        if epoch is not None and rate is None:
            raise ValueError("epoch needs the rate at which the time item grows")
        self._wanted, self._rate = Wanted(time, input, data), rate
        self._epoch_ns = None if epoch is None else _parse_epoch(epoch)
        self.clock = Clock(40, step or 1)
        self._usual: Usual | None = None
        self._gatherer, self._counts = Gatherer(), defaultdict[int, HeapCounts](HeapCounts)
        self._swapped: dict[int, int] = {}
        self._has_warned = False
        # The survey's.
        self._first_heaps, self._surveyed = Gatherer(), 0
        self._usuals: Counter[Usual] = Counter()
        self._full_sizes: dict[Usual, int] = {}  # Of their payloads, but for a heap's last.
        self._gathered: Counter[tuple[int, int]] = Counter()  # The bytes of heaps and packets.
        self._bare_sizes: set[int] = set()  # Of heaps that have packets with no items.
        self._lack = "a SPEAD heap of samples. Check --framing"

    # Before the ring is made.

    def survey(self, packet: bytes) -> None:
        if (self._surveyed > _SURVEYED and self.cell) or (found := Packet.of(packet)) is None:
            return
        self._surveyed += 1
        self.clock = Clock(found.address_bits, self.clock.step)
        is_last = found.offset + len(found.payload) == found.heap_bytes
        usual = Usual.of(found, self._wanted) if found.payload else None
        # A first packet has its heap's pointers whether or not the others do.
        if usual and len(self._usuals) < _MOST_KINDS:
            self._usuals[usual] += found.offset > 0 or is_last
            if not (found.offset and is_last):
                self._full_sizes[usual] = len(found.payload)
        if not found.items and len(self._bare_sizes) < _MOST_KINDS:
            self._bare_sizes.add(found.heap_bytes)
        if heap := self._first_heaps.add(found, 0, 0):
            try:
                contents = self._contents_of(heap)
            except Unclear as lack:
                self._lack = str(lack)
                return
            if contents and len(contents.data) and len(self._gathered) < _MOST_KINDS:
                self._gathered[len(contents.data), max(map(len, heap.payloads.values()))] += 1

    @property
    def awaited(self) -> str:
        return "" if self.cell else self._lack

    def describe(self, stated: SampleOptions) -> StreamInfo | None:
        info = super().describe(stated)
        usual = next((each for each, _ in (+self._usuals).most_common()), None)
        if usual in self._full_sizes and usual is not None:
            self.cell = usual.heap_bytes, self._full_sizes[usual]
            self._usual = None if usual.heap_bytes in self._bare_sizes or self._swapped else usual
        elif self._gathered:
            nbytes, piece_bytes = self._gathered.most_common(1)[0][0]
            self.cell = nbytes, min(nbytes, piece_bytes)
        return info if self.cell else None

    @property
    def steps_per_second(self) -> Fraction | None:
        return None if self._rate is None else Fraction(self._rate) / self.clock.step

    def first_notes(self, counter: int) -> dict[str, Any]:
        return {} if self._wanted.time is None else {"timestamp": counter}

    def time_ns(self, counter: int) -> int | None:
        if self._epoch_ns is None or self._rate is None:
            return None
        time_ns = self._epoch_ns + round(counter * 10**9 / Fraction(self._rate))
        return time_ns if abs(time_ns) < 2**63 else None

    def packet_bytes(self, datagram: bytes) -> int | None:
        pointers = read_pointers(datagram) or []
        sizes = [each.value for each in pointers if each.id == PAYLOAD_BYTES]
        return 8 + 8 * len(pointers) + sizes[0] if sizes else None

    # Receiving.

    def decode(self, datagrams: Packets) -> Decoded:
        decoded, is_usual, values = Decoded([]), np.zeros(len(datagrams), bool), None
        if (usual := self._usual) is not None:
            found, values = usual.read(datagrams)
            is_usual = is_usual if found is None else found
            if found is None:
                decoded.pieces.append(self._pieces(datagrams, None, usual, values))
                return decoded
        counts, whole, seen = self._counts[datagrams.socket * self.is_by_socket], [], 0
        for row in np.flatnonzero(~is_usual).tolist():
            if values is not None and self._wanted.time is None:
                counts.highest = max(
                    counts.highest, int(values[0][seen:row][is_usual[seen:row]].max(initial=-1))
                )
                seen = row
            sender = 0 if datagrams.senders is None else int(datagrams.senders[row])
            if contents := self._take(datagrams.packet(row), datagrams.socket, sender, decoded):
                whole.append((contents, sender))
        if whole:
            decoded.pieces.append(self._cut_up(whole, datagrams.socket))
        if usual is not None and values is not None and is_usual.any():
            rows = np.flatnonzero(is_usual)
            decoded.pieces.append(
                self._pieces(datagrams, rows, usual, [each[rows] for each in values])
            )
        decoded.bad += self.take_unfinished(are_all_over=False)
        return decoded

    def take_unfinished(self, *, are_all_over: bool) -> int:
        if are_all_over:
            self._gatherer.give_up_all()
        lost, self._gatherer.lost_packets = self._gatherer.lost_packets, 0
        return lost

    def _pieces(
        self, packets: Packets, rows: Any, usual: Usual, values: list[NDArray[Any]]
    ) -> Pieces:
        times, ids, offsets, sizes = values
        counters = self._counters(times, packets.socket)
        return Pieces(
            packets,
            rows,
            counters,
            usual.header_bytes,
            sizes,
            self._ids(ids, packets.socket),
            offsets,
        )

    def _ids(self, named: NDArray[np.int64], socket: int) -> NDArray[np.int64] | int:
        return socket * self.is_by_socket if self._wanted.input is None else named

    def _counters(self, times: NDArray[np.int64], socket: int) -> NDArray[np.uint64]:
        if self._wanted.time is None:
            counts = self._counts[socket * self.is_by_socket]
            counts.highest = max(counts.highest, int(times.max()))
            skipped = np.array(counts.skipped, np.int64)
            before = np.searchsorted(skipped, times)
            if len(skipped) and (skipped.take(before, mode="clip") == times).any():
                counts.forget(len(skipped))  # Its sender has started again.
                before[:] = 0
            times = times - (before + counts.skipped_before) * self.clock.step
        return times.view(np.uint64)

    def _take(self, datagram: bytes, socket: int, sender: int, decoded: Decoded) -> Contents | None:
        """Returns the samples of the heap that it completes."""
        if (packet := Packet.of(datagram)) is None:
            decoded.bad += 1
            return None
        if self._usual and not packet.items and packet.heap_bytes == self._usual.heap_bytes:
            self._usual = None  # Its first packets would pass for usual, and never be joined up.
        if (heap := self._gatherer.add(packet, socket, sender)) is None:
            return None
        contents = None
        try:
            contents = self._contents_of(heap)
        except Unclear as lack:
            self._refuse(heap, decoded, f"for want of {lack}")
            return None
        assert self.cell is not None
        if contents is None:
            decoded.control += heap.packets
            decoded.stopped += [sender] * heap.is_a_stop
            if self._wanted.time is None:
                self._counts[socket * self.is_by_socket].skip(heap.count)
        elif len(contents.data) != self.cell[0]:
            self._refuse(
                heap, decoded, f"with {len(contents.data):,} bytes of samples, not {self.cell[0]:,}"
            )
            return None
        elif self._wanted.time is None:
            counts = self._counts[socket * self.is_by_socket]
            counts.highest = max(counts.highest, heap.count)
        return contents

    def _contents_of(self, heap: Heap) -> Contents | None:
        found = heap.little_endian_items()
        self._swapped |= {key: found[key] for key in found.keys() & self._wanted[:2]}
        if self._swapped:
            self._usual = None
        return contents_of(heap, self._wanted, self._swapped)

    def _refuse(self, heap: Heap, decoded: Decoded, why: str) -> None:
        decoded.bad += heap.packets
        if not self._has_warned:
            self._has_warned = True
            log.warning("a heap is discarded, %s. Any more are only counted, as bad packets", why)

    def _cut_up(self, whole: list[tuple[Contents, int]], socket: int) -> Pieces:
        """As if they had come in the usual packets."""
        assert self.cell is not None
        cell_bytes, piece_bytes = self.cell
        offsets = np.arange(0, cell_bytes, piece_bytes)
        data = np.zeros((len(whole), len(offsets) * piece_bytes), np.uint8)
        for row, (contents, _) in zip(data, whole, strict=True):
            row[:cell_bytes] = contents.data
        numbers = np.array([(each.time, each.input, sender) for each, sender in whole], np.uint64)
        times, ids, senders = np.repeat(numbers, len(offsets), axis=0).T.copy()
        offsets = np.tile(offsets, len(whole))
        sizes = np.minimum(cell_bytes - offsets, piece_bytes)
        packets = Packets(data.reshape(-1, piece_bytes), sizes, None, senders, socket)
        counters = self._counters(times.view(np.int64), socket)
        return Pieces(
            packets, None, counters, 0, sizes, self._ids(ids.view(np.int64), socket), offsets
        )


def _parse_epoch(text: str) -> int:
    try:
        return (
            round(Fraction(text) * 10**9)
            if text.replace(".", "", 1).isdigit()
            else parse_time(text)
        )
    except ValueError:
        raise ValueError("epoch is Unix seconds, or a time such as 2024-05-06T07:08:09Z") from None
