"""From a captured frame to the UDP datagram, or the fragment of one, that it carries."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import dpkt

from .capture_file import Frame

_ETHERNET, _ANY, _ANY_2 = 1, 113, 276
_BARE_IP_AT = {0: 4, 108: 4, 12: 0, 101: 0, 228: 0, 229: 0}  # Loopback, and raw IP.
LINKS = {_ETHERNET, _ANY, _ANY_2, *_BARE_IP_AT}
_LOWEST_ETHERTYPE = b"\x06\x00"


class Place(NamedTuple):
    """Where on its way a packet was seen, as far as the capture tells."""

    interface: int
    details: Hashable  # The direction and the VLAN.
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
    try:
        packet, details = _unwrapped(frame.link, frame.data)
    except Exception:  # dpkt raises all sorts on other protocols' frames, and those are not ours.
        return None
    if not isinstance(packet, dpkt.ip.IP | dpkt.ip6.IP6) or getattr(packet, "p", None) != 17:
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
    place = Place(frame.interface, details, hops, frame.link == _ANY)
    addresses = packet.src + packet.dst
    return Piece(place, addresses, ip_id, 8 * offset, not more, bytes(packet.data), length)


def _unwrapped(link: int, data: bytes) -> tuple[Any, Hashable]:
    if link in _BARE_IP_AT:
        return _bare_ip(data[_BARE_IP_AT[link] :]), None
    details = b""
    if link != _ETHERNET:
        # Linux's "any" device gives the direction and, in its second form, the interface.
        if link == _ANY:
            details, kind, data = data[:4], data[14:16], data[16:]
        else:
            details, kind, data = data[4:11], data[:2], data[20:]
        if kind < _LOWEST_ETHERTYPE:
            return _bare_ip(data), details
        data = bytes(12) + kind + data
    ethernet = dpkt.ethernet.Ethernet(data)
    return ethernet.data, (details, *(tag.id for tag in getattr(ethernet, "vlan_tags", ())))


def _bare_ip(data: bytes) -> Any:
    return (dpkt.ip6.IP6 if data[0] >> 4 == 6 else dpkt.ip.IP)(data)
