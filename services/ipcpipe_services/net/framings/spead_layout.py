"""Where the fields of a SPEAD packet lie."""

import struct
from typing import NamedTuple

MAGIC = b"\x53\x04"
ADDRESS_BYTES = (5, 6)  # Of the flavours 64-40 and 64-48.
PADDING, HEAP_COUNT, HEAP_BYTES, HEAP_OFFSET, PAYLOAD_BYTES, DESCRIPTOR, CONTROL = range(7)
STOP = 2  # A value of CONTROL.
IMMEDIATE = 1 << 63  # The pointer holds its item's value, and not its address in the heap.
_OF_EVERY_PACKET = (HEAP_COUNT, HEAP_BYTES, HEAP_OFFSET, PAYLOAD_BYTES)


class Pointer(NamedTuple):
    is_immediate: bool
    id: int
    value: int


class Packet(NamedTuple):
    """One packet, for when there are few."""

    address_bits: int
    pointers: list[Pointer]
    heap: int
    heap_bytes: int
    offset: int
    payload: bytes

    @classmethod
    def of(cls, datagram: bytes) -> "Packet | None":
        """None if it is not a whole packet of a heap whose size is known."""
        if (found := read_pointers(datagram)) is None:
            return None
        pointers, start = found, 8 + 8 * len(found)
        values = {each.id: each.value for each in pointers if each.is_immediate}
        if not all(key in values for key in _OF_EVERY_PACKET):
            return None
        heap, heap_bytes, offset, nbytes = (values[key] for key in _OF_EVERY_PACKET)
        if start + nbytes != len(datagram) or offset + nbytes > heap_bytes:
            return None
        return cls(8 * datagram[3], pointers, heap, heap_bytes, offset, datagram[start:])

    @property
    def items(self) -> list[Pointer]:
        """The heap's own."""
        return [each for each in self.pointers if each.id not in _OF_EVERY_PACKET]


def read_pointers(datagram: bytes) -> list[Pointer] | None:
    if len(datagram) < 8 or datagram[:2] != MAGIC or datagram[3] not in ADDRESS_BYTES:
        return None
    count, bits = int.from_bytes(datagram[6:8]), 8 * datagram[3]
    if datagram[2] + datagram[3] != 8 or len(datagram) < 8 + 8 * count:
        return None
    return [
        Pointer(word >= IMMEDIATE, word % IMMEDIATE >> bits, word % (1 << bits))
        for word in struct.unpack_from(f">{count}Q", datagram, 8)
    ]
