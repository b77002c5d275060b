"""The frames in a pcap or pcapng file.

The containers are read here because dpkt's readers pass over a truncated end in silence.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..outcome import Failure
from ..stopping import Stop

_PCAP_ORDERS = {
    b"\xd4\xc3\xb2\xa1": "<",
    b"\x4d\x3c\xb2\xa1": "<",
    b"\xa1\xb2\xc3\xd4": ">",
    b"\xa1\xb2\x3c\x4d": ">",
}
_SECTION = b"\x0a\x0d\x0d\x0a"
_SECTION_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 1, 2, 3, 6
_LONGEST_RECORD = 16 << 20


class Frame(NamedTuple):
    number: int  # From 1, as Wireshark counts.
    interface: int
    link: int
    data: bytes


def is_capture(head: bytes) -> bool:
    return head[:4] in (*_PCAP_ORDERS, _SECTION)


def frames(path: Path, size: int, stop: Stop) -> Iterator[Frame]:
    """Those in the first `size` bytes. Raises InterruptedError on a stop."""
    with path.open("rb") as file:
        records = _Records(file, size, stop)
        try:
            magic = file.read(4)
            file.seek(0)
            found = _pcapng(records) if magic == _SECTION else _pcap(records, _PCAP_ORDERS[magic])
            for number, frame in enumerate(found, start=1):
                yield Frame(number, *frame)
        except (EOFError, struct.error, LookupError) as error:
            fault = "truncated" if isinstance(error, EOFError) else "damaged"
            remedy = "Copy it again"
            if records.start:
                remedy += f", or keep what is whole: cut a copy with `truncate -s {records.start}`"
            raise Failure(
                f"{path} is {fault}, in the record at byte {records.start:,} of {size:,}. {remedy}."
            ) from None


class _Records:
    def __init__(self, file: BinaryIO, size: int, stop: Stop) -> None:
        self._file, self._size, self._stop = file, size, stop
        self._at = self.start = 0

    def begin(self) -> bool:
        """Whether there is another record."""
        if self._stop.requested:
            raise InterruptedError
        self.start = self._at
        return self._at < self._size

    def read(self, count: int) -> bytes:
        if not 0 <= count <= _LONGEST_RECORD:
            raise IndexError
        self._at += count
        if self._at > self._size or len(data := self._file.read(count)) < count:
            raise EOFError
        return data


def _pcap(records: _Records, order: str) -> Iterator[tuple[int, int, bytes]]:
    (link,) = struct.unpack(f"{order}20xI", records.read(24))
    header = struct.Struct(f"{order}8xI4x")
    while records.begin():
        (length,) = header.unpack(records.read(16))
        yield 0, link & 0xFFFF, records.read(length)


def _pcapng(records: _Records) -> Iterator[tuple[int, int, bytes]]:
    order = "<"
    links: list[int] = []
    while records.begin():
        start = records.read(12)
        if start[:4] == _SECTION:
            order, links = _SECTION_ORDERS[start[8:]], []
        kind, length = struct.unpack(f"{order}II4x", start)
        block = start[8:] + records.read(length - 12)
        body = block[:-4]
        if block[-4:] != start[4:8]:  # A block ends with its length again.
            raise IndexError
        if kind == _INTERFACE:
            links += struct.unpack_from(f"{order}H", body)
        elif kind == _SIMPLE_PACKET:
            yield 0, links[0], body[4:]
        elif kind in (_PACKET, _OLD_PACKET):
            layout = "I8xI" if kind == _PACKET else "H10xI"
            interface, captured = struct.unpack_from(order + layout, body)
            yield interface, links[interface], body[20 : 20 + captured]
