"""Putting IP fragments together, in the order in which their datagrams began."""

import struct
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .capture_links import Piece, Place

UDP_HEADER = 8
_WINDOW = 256  # Datagrams that may begin while one waits for a fragment.
_LONGEST = 65535
_MOST_ROUTES, _MOST_PORTS = 4096, 16


class Datagram(NamedTuple):
    place: Place
    addresses: bytes
    ip_id: int
    ports: frozenset[int]  # Its destination. If its first fragment is lost, those it may have had.
    payload: bytes | None  # None if a fragment is lost.
    size: int | None  # Of the payload, if that is known.
    was_fragmented: bool


def port_and_length(piece: Piece) -> tuple[int, int] | None:
    """From the UDP header, if it has one that a receiver would accept."""
    if piece.offset or len(piece.data) < UDP_HEADER:
        return None
    port, length = struct.unpack_from(">2xHH", piece.data)
    return (port, length) if length >= UDP_HEADER else None


def reassembled(pieces: Iterable[Piece]) -> Iterator[Datagram]:
    queue = _Queue()
    for piece in pieces:
        queue.add(piece)
        yield from queue.settled(_WINDOW)
    yield from queue.settled(0)


class _Queue:
    def __init__(self) -> None:
        self._entries: deque[Datagram | _Assembly] = deque()
        self._latest: OrderedDict[tuple[bytes, int], _Assembly] = OrderedDict()
        self._ports: dict[bytes, set[int]] = {}  # Of fragmented datagrams, by their addresses.

    def add(self, piece: Piece) -> None:
        header = port_and_length(piece)
        if piece.is_fragment:
            self._add_fragment(piece)
            if header and (piece.addresses in self._ports or len(self._ports) < _MOST_ROUTES):
                ports = self._ports.setdefault(piece.addresses, set())
                if len(ports) < _MOST_PORTS:
                    ports.add(header[0])
        elif header:
            payload, port = piece.data[UDP_HEADER : header[1]], frozenset(header[:1])
            self._entries.append(Datagram(*piece[:3], port, payload, len(payload), False))

    def _add_fragment(self, piece: Piece) -> None:
        key = (piece.addresses, piece.ip_id)
        known = self._latest.get(key)
        if known is None or not known.is_open or not known.took(piece):
            self._latest[key] = assembly = _Assembly(piece, known.whole if known else None)
            self._latest.move_to_end(key)
            self._entries.append(assembly)
            if len(self._latest) > _WINDOW + 1:
                self._latest.popitem(last=False)

    def settled(self, most_left: int) -> Iterator[Datagram]:
        while self._entries:
            entry = self._entries[0]
            if isinstance(entry, _Assembly) and entry.is_open and len(self._entries) <= most_left:
                return
            self._entries.popleft()
            if isinstance(entry, Datagram):
                yield entry
            elif datagram := entry.close(self._ports.get(entry.addresses, set())):
                yield datagram


class _Assembly:
    """`earlier` is the last datagram that had this ID, of which a stray fragment may be a copy."""

    def __init__(self, piece: Piece, earlier: bytearray | None) -> None:
        self._place, self.addresses, self._ip_id = piece[:3]
        self.is_open = True
        self.whole: bytearray | None = None
        self._earlier, self._data = earlier, bytearray()
        self._units = 0  # A bit for each 8 bytes that have come.
        self._port: int | None = None
        self._length: int | None = None
        self.took(piece)

    def took(self, piece: Piece) -> bool:
        """False if the piece cannot be of this datagram."""
        start, end = piece.offset, piece.offset + len(piece.data)
        is_cut = len(piece.data) < piece.length or (end % 8 and not piece.is_last)
        if is_cut or not start < end <= _LONGEST:
            return True  # It is as good as lost.
        units = (1 << -(-end // 8)) - (1 << start // 8)
        if self._units & units:
            return self._units & units == units and self._data[start:end] == piece.data
        header = port_and_length(piece)
        length = header[1] if header else end if piece.is_last else self._length
        if length is not None and (
            self._length not in (None, length) or max(end, len(self._data)) > length
        ):
            return False
        self._data += bytes(max(0, end - len(self._data)))
        self._data[start:end] = piece.data
        if length == len(self._data) and self._units | units == (1 << -(-length // 8)) - 1:
            if (header is None and self._port is None) or not self._has_right_checksum():
                return False
            self.is_open, self.whole, self._earlier = False, self._data, None
        elif self._earlier is not None and self._earlier[start:end] != piece.data:
            self._earlier = None
        self._units |= units
        self._length, self._port = length, header[0] if header else self._port
        return True

    def _has_right_checksum(self) -> bool:
        """This tells apart two datagrams with one ID. Offloading leaves a false checksum only on
        datagrams that were never cut up."""
        data = self._data
        words = self.addresses + b"\0\x11" + data[4:6] + data + bytes(len(data) % 2)
        return data[6:8] == b"\0\0" or int.from_bytes(words) % 0xFFFF == 0

    def close(self, likely_ports: set[int]) -> Datagram | None:
        self.is_open = False
        if self._earlier is not None:
            return None
        ports = frozenset(likely_ports if self._port is None else [self._port])
        payload = None if self.whole is None else bytes(self.whole[UDP_HEADER:])
        size = self._length - UDP_HEADER if self._length and len(ports) == 1 else None
        return Datagram(self._place, self.addresses, self._ip_id, ports, payload, size, True)
