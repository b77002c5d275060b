"""Gathering a heap packet by packet, where a packet does not say by itself where it belongs."""

import re
from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from .spead_layout import CONTROL, DESCRIPTOR, PADDING, STOP, Packet, Pointer, read_pointers

MAX_HEAP_BYTES = 256 << 20
_MOST_OPEN, _MOST_OPEN_BYTES = 2048, 512 << 20
_MOST_POINTERS = 4096
_REMEMBERED = 4096
_DESCRIBED = 0x14  # The item of a descriptor that says which ID it describes.
_LITTLE_ENDIAN = re.compile(rb"'descr': '<[iu]([248])'")


class Wanted(NamedTuple):
    """The IDs of the items that the user has named."""

    time: int | None
    input: int | None
    data: int | None


@dataclass
class Heap:
    count: int
    nbytes: int
    packets: int = 0
    got: int = 0
    pointers: dict[Pointer, None] = field(default_factory=dict)  # In order, and each once.
    payloads: dict[int, bytes] = field(default_factory=dict)

    @property
    def is_a_stop(self) -> bool:
        return Pointer(True, CONTROL, STOP) in self.pointers

    def values(self) -> dict[int, int | memoryview]:
        """An item that is not immediate runs up to the next one."""
        data = memoryview(self._bytes())
        addressed = sorted(
            (each for each in self.pointers if not each.is_immediate), key=lambda each: each.value
        )
        found: dict[int, int | memoryview] = {
            each.id: data[each.value : following.value]
            for each, following in pairwise([*addressed, Pointer(False, PADDING, self.nbytes)])
        }
        found |= {each.id: each.value for each in self.pointers if each.is_immediate}
        return {
            key: value for key, value in found.items() if key not in (PADDING, DESCRIPTOR, CONTROL)
        }

    def little_endian_items(self) -> dict[int, int]:
        """By its descriptors: their IDs, and their bytes. SPEAD's own numbers are big-endian."""
        starts = [
            each.value for each in self.pointers if each.id == DESCRIPTOR and not each.is_immediate
        ]
        data, found = self._bytes() if starts else b"", {}
        for start, stop in pairwise([*sorted(starts), self.nbytes]):
            ids = [
                each.value
                for each in read_pointers(data[start:stop]) or ()
                if each.id == _DESCRIBED
            ]
            if ids and (dtype := _LITTLE_ENDIAN.search(data, start, stop)):
                found[ids[0]] = int(dtype[1])
        return found

    def _bytes(self) -> bytes:
        return b"".join(self.payloads[at] for at in sorted(self.payloads))

    def is_whole(self) -> bool:
        ends = (at + len(self.payloads[at]) for at in sorted(self.payloads))
        return self.got == self.nbytes and [0, *ends] == [*sorted(self.payloads), self.nbytes]


class Contents(NamedTuple):
    time: int
    input: int
    data: memoryview


class Unclear(Exception):
    """Its text says what the heap lacks."""


def contents_of(heap: Heap, wanted: Wanted, swapped: dict[int, int]) -> Contents | None:
    """None for a heap with no samples, such as one of descriptors. `swapped` is as
    `little_endian_items` gives it."""
    values = heap.values()
    arrays = {
        key: each
        for key, each in values.items()
        if isinstance(each, memoryview) and key not in wanted[:2] and wanted.data in (None, key)
    }
    if not arrays:
        return None
    if len(arrays) > 1:
        sizes = ", ".join(
            f"{key:#x} ({len(each):,} bytes)" for key, each in list(arrays.items())[:8]
        )
        raise Unclear(f"a heap with one array. These have {sizes}: add data=ID to --framing")
    numbers = []
    for key, otherwise in ((wanted.time, heap.count), (wanted.input, 0)):
        value = otherwise if key is None else values.get(key)
        if value is None or (isinstance(value, memoryview) and not 0 < len(value) <= 8):
            listed = ", ".join(f"{each:#x}" for each in list(values)[:16])
            raise Unclear(
                f"a heap with a number in item {key:#x}. These have {listed}: check --framing"
            )
        raw = bytes(value) if isinstance(value, memoryview) else value.to_bytes(8)
        size = swapped.get(key or 0)
        numbers.append(int.from_bytes(raw[-size:], "little") if size else int.from_bytes(raw))
    return Contents(numbers[0], numbers[1] % 2**63, *arrays.values())


class Gatherer:
    def __init__(self) -> None:
        self.lost_packets = 0  # They will be in no heap.
        self._open: OrderedDict[tuple[int, int, int], Heap] = OrderedDict()
        self._open_bytes = 0

    def add(self, packet: Packet, socket: int, sender: int) -> Heap | None:
        """Returns its heap, if that is now whole."""
        key = (socket, sender, packet.heap)
        heap = self._open.get(key)
        if heap is not None and (
            heap.nbytes != packet.heap_bytes
            or heap.payloads.get(packet.offset, packet.payload) != packet.payload
        ):
            self._give_up(key)  # Its sender has started again.
            heap = None
        if packet.heap_bytes > MAX_HEAP_BYTES or (heap and len(heap.pointers) > _MOST_POINTERS):
            self.lost_packets += 1
            return None
        if heap is None:
            heap = self._open[key] = Heap(packet.heap, packet.heap_bytes)
        heap.packets += 1
        heap.pointers |= dict.fromkeys(packet.items)
        if packet.payload and packet.offset not in heap.payloads:
            heap.payloads[packet.offset] = packet.payload
            heap.got += len(packet.payload)
            self._open_bytes += len(packet.payload)
        if heap.got >= heap.nbytes and heap.is_whole():
            self._open_bytes -= self._open.pop(key).got
            return heap
        while len(self._open) > _MOST_OPEN or self._open_bytes > _MOST_OPEN_BYTES:
            self._give_up(next(iter(self._open)))
        return None

    def give_up_all(self) -> None:
        for key in list(self._open):
            self._give_up(key)

    def _give_up(self, key: tuple[int, int, int]) -> None:
        heap = self._open.pop(key)
        self._open_bytes -= heap.got
        self.lost_packets += heap.packets


class HeapCounts:
    """Heaps of descriptors take counts too, and would otherwise leave gaps among the samples."""

    def __init__(self) -> None:
        self.highest = -1
        self.skipped: list[int] = []
        self.skipped_before = 0

    def skip(self, count: int) -> None:
        """One that has been overtaken is left as a gap, since later heaps are in their places."""
        if count > self.highest:
            self.skipped.append(count)
        elif count < self.highest - 64:  # Its sender has started again.
            self.forget(len(self.skipped))
            self.skipped.append(count)
        else:
            return
        self.highest = count
        self.forget(len(self.skipped) - _REMEMBERED)

    def forget(self, oldest: int) -> None:
        self.skipped_before += max(0, oldest)
        del self.skipped[: max(0, oldest)]
