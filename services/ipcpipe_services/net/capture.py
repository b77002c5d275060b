"""The UDP datagrams in a pcap or pcapng file.

The containers are read here because dpkt's readers pass over a truncated end in silence.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import dpkt

from ..outcome import Failure
from ..stopping import Stop

_PCAP_ORDERS = {
    b"\xd4\xc3\xb2\xa1": "<",
    b"\x4d\x3c\xb2\xa1": "<",
    b"\xa1\xb2\xc3\xd4": ">",
    b"\xa1\xb2\x3c\x4d": ">",
}
_SECTION = b"\x0a\x0d\x0d\x0a"
_INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 1, 2, 3, 6
_LONGEST_RECORD = 16 << 20
_ETHERNET = 1
# Link types with a fixed header before IP: loopback, raw IP, and Linux's "any" device.
_LINK_HEADER_BYTES = {0: 4, 108: 4, 12: 0, 101: 0, 228: 0, 229: 0, 113: 16, 276: 20}


def is_capture(head: bytes) -> bool:
    return head[:4] in (*_PCAP_ORDERS, _SECTION)


def datagrams(
    path: Path, port: int | None = None, stop: Stop | None = None
) -> Iterator[tuple[int, bytes]]:
    """Each one's destination port and payload; with `port`, only those sent to it."""
    with path.open("rb") as file:
        magic = file.read(4)
        frames = _pcapng(file) if magic == _SECTION else _pcap(file, _PCAP_ORDERS[magic])
        try:
            for number, (link, frame) in enumerate(frames, start=1):
                if stop is not None and stop.requested:
                    raise InterruptedError
                udp = _udp_in(link, frame)
                if udp is None or port not in (None, udp.dport):
                    continue
                if len(udp.data) < udp.ulen - 8:
                    raise ValueError(
                        f"frame {number} holds {len(udp.data)} of its datagram's {udp.ulen - 8} "
                        "bytes. Capture with no snap length, and an MTU that avoids fragments"
                    )
                yield udp.dport, bytes(udp.data[: max(0, udp.ulen - 8)])
        except (struct.error, IndexError):
            raise Failure(f"{path} is damaged near byte {file.tell():,}. Copy it again.") from None
        except ValueError as error:
            raise Failure(f"{path}: {error}.") from None


def _read(file: BinaryIO, count: int) -> bytes:
    if not 0 <= count <= _LONGEST_RECORD:
        raise IndexError
    data = file.read(count)
    if len(data) < count:
        raise ValueError("it is truncated. To keep its whole packets, copy it with editcap")
    return data


def _pcap(file: BinaryIO, order: str) -> Iterator[tuple[int, bytes]]:
    (link,) = struct.unpack(f"{order}16xI", _read(file, 20))
    while first := file.read(1):
        (length,) = struct.unpack(f"{order}8xI4x", first + _read(file, 15))
        yield link & 0xFFFF, _read(file, length)


def _pcapng(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    file.seek(0)
    order = "<"
    links: list[int] = []
    while first := file.read(1):
        start = first + _read(file, 11)
        if start[:4] == _SECTION:
            order, links = ">" if start[8] == 0x1A else "<", []
        kind, length = struct.unpack(f"{order}II4x", start)
        body = (start[8:] + _read(file, length - 12))[:-4]
        if kind == _INTERFACE:
            links += struct.unpack_from(f"{order}H", body)
        elif kind == _SIMPLE_PACKET:
            yield links[0], body[4:]
        elif kind in (_PACKET, _OLD_PACKET):
            layout = "I8xI" if kind == _PACKET else "H10xI"
            interface, captured = struct.unpack_from(order + layout, body)
            yield links[interface], body[20 : 20 + captured]


def _udp_in(link: int, frame: bytes) -> Any:
    if link != _ETHERNET and link not in _LINK_HEADER_BYTES:
        raise ValueError(f"its link type, {link}, is not supported. Capture Ethernet or raw IP")
    try:
        if link == _ETHERNET:
            packet = dpkt.ethernet.Ethernet(frame).data
        else:
            frame = frame[_LINK_HEADER_BYTES[link] :]
            packet = (dpkt.ip6.IP6 if frame[0] >> 4 == 6 else dpkt.ip.IP)(frame)
    except Exception:  # dpkt raises all sorts on other protocols' frames, and those are not ours.
        return None
    is_ip = isinstance(packet, dpkt.ip.IP | dpkt.ip6.IP6)
    return packet.data if is_ip and isinstance(packet.data, dpkt.udp.UDP) else None
