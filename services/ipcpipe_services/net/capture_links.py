"""From a captured frame to the UDP datagram, or the fragment of one, that it carries."""

import struct
from typing import Any, NamedTuple

import dpkt

from .capture_file import Frame

_ETHERNET, _ANY, _ANY_2 = 1, 113, 276
_BARE_IP_AT = {0: 4, 108: 4, 12: 0, 101: 0, 228: 0, 229: 0}  # Loopback, and raw IP.
LINKS = {_ETHERNET, _ANY, _ANY_2, *_BARE_IP_AT}
_LOWEST_ETHERTYPE = b"\x06\x00"
_IPV4, _UDP = b"\x08\x00", 17
_PLAIN_HEADER = struct.Struct(">BxHHHBB2x8s")  # IPv4 with no options.


class Place(NamedTuple):
    """Where on its way a packet was seen, as far as the capture tells."""

    interface: int
    side: bytes  # From Linux's "any": the direction and, in its second form, the interface.
    vlans: tuple[int, ...]
    hops: int
    may_be_several: bool  # The first form of Linux's "any" does not say which interface.


class Piece(NamedTuple):
    """An IP packet. Its `data` is the part of a datagram, header and all, from `offset` on."""

    place: Place
    addresses: bytes  # The source's, then the destination's.
    ip_id: int  # IPv6 gives one only to fragments.
    offset: int
    is_last: bool
    data: bytes
    length: int  # More than `data` has, if the snap length cut it.

    @property
    def is_fragment(self) -> bool:
        return self.offset > 0 or not self.is_last


def piece_in(frame: Frame) -> Piece | None:
    side, kind, data = _without_link_header(frame.link, frame.data)
    vlans: tuple[int, ...] = ()
    try:
        found = _plain_udp(data) if kind in (_IPV4, None) else None
        if found is None:
            packet, vlans = _parsed(kind, data)
            found = _any_udp(packet)
    except Exception:  # dpkt raises all sorts on other protocols' frames, and those are not ours.
        return None
    if found is None:
        return None
    hops, *rest = found
    return Piece(Place(frame.interface, side, vlans, hops, frame.link == _ANY), *rest)


def _without_link_header(link: int, data: bytes) -> tuple[bytes, bytes | None, bytes]:
    """Its `Place.side`, its EtherType or None for bare IP, and what follows."""
    if link == _ETHERNET:
        return b"", data[12:14], data[14:]
    if link in _BARE_IP_AT:
        return b"", None, data[_BARE_IP_AT[link] :]
    if link == _ANY:
        side, kind, data = data[:4], data[14:16], data[16:]
    else:
        side, kind, data = data[4:11], data[:2], data[20:]
    return side, kind if kind >= _LOWEST_ETHERTYPE else None, data


def _plain_udp(data: bytes) -> tuple[Any, ...] | None:
    """Most packets, several times quicker than dpkt: the hops left, and the rest of a Piece."""
    start, end, ip_id, fragment, hops, protocol, addresses = _PLAIN_HEADER.unpack_from(data)
    if start != 0x45 or protocol != _UDP or end < 20:
        return None
    offset, is_last = 8 * (fragment & 0x1FFF), not fragment & 0x2000
    return hops, addresses, ip_id, offset, is_last, data[20:end], end - 20


def _parsed(kind: bytes | None, data: bytes) -> tuple[Any, tuple[int, ...]]:
    if kind is None:
        return (dpkt.ip6.IP6 if data[0] >> 4 == 6 else dpkt.ip.IP)(data), ()
    ethernet = dpkt.ethernet.Ethernet(bytes(12) + kind + data)
    return ethernet.data, tuple(tag.id for tag in getattr(ethernet, "vlan_tags", ()))


def _any_udp(packet: Any) -> tuple[Any, ...] | None:
    if not isinstance(packet, dpkt.ip.IP | dpkt.ip6.IP6) or getattr(packet, "p", None) != _UDP:
        return None
    ip_id, offset, more = 0, 0, False
    if isinstance(packet, dpkt.ip.IP):
        ip_id, offset, more = packet.id, packet.offset, packet.mf
        hops, length = packet.ttl, packet.len - 4 * packet.hl
    else:
        hops = packet.hlim
        length = packet.plen - sum(each.length for each in packet.all_extension_headers)
        if (header := packet.extension_hdrs.get(dpkt.ip.IP_PROTO_FRAGMENT)) is not None:
            ip_id, offset, more = header.id, header.frag_off, header.m_flag
    return hops, packet.src + packet.dst, ip_id, 8 * offset, not more, bytes(packet.data), length
