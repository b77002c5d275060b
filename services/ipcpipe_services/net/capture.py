"""The UDP datagrams in a pcap or pcapng file, each once and whole, as its sender sent them."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ..outcome import Failure
from ..stopping import Stop
from .capture_copies import Places, mark_copied_fragments
from .capture_file import frames
from .capture_fragments import UDP_HEADER, Datagram, port_and_length, reassembled
from .capture_links import LINKS, Piece, piece_in

_FIRST_LOOK = 256  # Datagrams.


class Capture:
    """Each reading gives the same, even if the file has grown. A stop raises InterruptedError."""

    def __init__(
        self, path: Path, port: int | None, stop: Stop, *, drop_repeats: bool = False
    ) -> None:
        self.path, self._port, self.stop = path, port, stop
        self._size = path.stat().st_size
        self.copies = 0  # Datagrams left out of the latest reading.
        self.places = Places(list(islice(self._sightings(), _FIRST_LOOK)), drop_repeats)

    def __iter__(self) -> Iterator[Datagram]:
        self.copies = 0
        for datagram, is_copy in self.places.mark_copies(self._sightings()):
            self.copies += is_copy
            if not is_copy:
                yield datagram

    def _sightings(self) -> Iterator[Datagram]:
        for datagram in reassembled(self._new_pieces()):
            if datagram.ports and (self._port is None or self._port in datagram.ports):
                yield datagram

    def _new_pieces(self) -> Iterator[Piece]:
        for piece, is_copy in mark_copied_fragments(self._pieces()):
            if not is_copy:
                yield piece
            elif (header := port_and_length(piece)) and self._port in (None, header[0]):
                self.copies += 1

    def _pieces(self) -> Iterator[Piece]:
        for frame in frames(self.path, self._size, self.stop):
            if frame.link not in LINKS:
                raise Failure(
                    f"{self.path}: its link type, {frame.link}, is not supported. Capture "
                    "Ethernet, raw IP, or with `tcpdump -i any`."
                )
            if (piece := piece_in(frame)) is None:
                continue
            header = port_and_length(piece)
            if header and self._port in (None, header[0]):
                if len(piece.data) < (piece.length if piece.is_fragment else header[1]):
                    raise Failure(
                        f"{self.path}: frame {frame.number} holds {len(piece.data) - UDP_HEADER} "
                        f"of its datagram's {header[1] - UDP_HEADER} bytes. Capture with no snap "
                        "length (`tcpdump -s 0`) or, if that frame is other traffic, give --port."
                    )
            elif not piece.is_fragment:
                continue
            yield piece


def datagrams(path: Path, port: int | None = None) -> Iterator[tuple[int, bytes]]:
    """Each whole one's destination port and payload; with `port`, only those sent to it."""
    for each in Capture(path, port, Stop()):
        if each.payload is not None:
            yield min(each.ports), each.payload
