"""`udp://HOST:PORT[?interface=NAME]`, for unicast and multicast over IPv4 and IPv6."""

import errno
import ipaddress
import os
import re
import socket
import struct
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ..outcome import BadUsage, Failure

MAX_SOCKETS = 64
_IP_MULTICAST_ALL = 49
# The groups are written as FIRST+MORE, as MeerKAT does, or as FIRST-LAST.
_RANGES = re.compile(
    r"udp://(?:(?P<group>[0-9.]+)(?:\+(?P<more>[0-9]{1,5})|-(?P<last>[0-9.]+))|(?P<host>.*))"
    r":(?P<port>[0-9]{1,5})(?:-(?P<last_port>[0-9]{1,5}))?(?P<query>\?.*)?"
)


@dataclass(frozen=True)
class Address:
    text: str
    family: socket.AddressFamily
    sockaddr: tuple[Any, ...]
    interface: int  # 0 is any, or whichever the routing table chooses.

    @classmethod
    def parse(cls, text: str) -> "Address":
        try:
            url = urlsplit(text)
            host, port, query = url.hostname, url.port, parse_qsl(url.query, True)
            has_extras = url.path or url.fragment or url.username is not None
            is_valid = url.scheme == "udp" and not has_extras
            is_valid &= [key for key, _ in query] in ([], ["interface"])
        except ValueError:
            is_valid = False
        if not is_valid or not host or port is None:
            raise BadUsage(
                f"{text!r} is not a UDP address. Write it like udp://127.0.0.1:5000, "
                "udp://[::1]:5000 or udp://239.1.2.3:5000?interface=eth0."
            )
        try:
            interface = socket.if_nametoindex(query[0][1]) if query else 0
            found = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
        except (OSError, ValueError) as error:
            raise Failure(f"cannot use {text}: {error}. Check the host and interface.") from None
        family, *_, sockaddr = min(found, key=lambda each: each[0] != socket.AF_INET)
        if family == socket.AF_INET6 and interface:
            sockaddr = (*sockaddr[:3], interface)  # type: ignore[assignment]
        return cls(text, family, sockaddr, interface)

    @classmethod
    def parse_several(cls, text: str) -> "list[Address]":
        """Apart by spaces. Each may have a range of ports, or of IPv4 multicast groups."""
        texts = [each for word in text.split() or [text] for each in _spelt_out(word)]
        if len(texts) > MAX_SOCKETS:
            raise BadUsage(
                f"that is over {MAX_SOCKETS} sockets. Share them among several producers."
            )
        addresses = list(map(cls.parse, texts))
        places = [(each.sockaddr, each.interface) for each in addresses if each.sockaddr[1]]
        if len(set(places)) < len(places):
            raise BadUsage(f"{text} has one address twice. Give each once.")
        return addresses

    def __str__(self) -> str:
        return self.text

    @property
    def _group(self) -> bytes | None:
        host = ipaddress.ip_address(self.sockaddr[0])
        return host.packed if host.is_multicast else None

    def listen(self, udp: socket.socket) -> None:
        self._keep_to_interface(udp)
        group = self._group
        if group is not None:
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # Others may listen too.
            if self.family == socket.AF_INET:
                request = struct.pack("4s4xi", group, self.interface)
                udp.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)
                # Or it would get the group from every interface where any program has joined it.
                udp.setsockopt(socket.IPPROTO_IP, _IP_MULTICAST_ALL, 0)
            else:
                request = struct.pack("16si", group, self.interface)
                udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, request)
        udp.bind(self.sockaddr)

    def aim(self, udp: socket.socket) -> None:
        self._keep_to_interface(udp)
        if self._group is not None and self.interface:
            if self.family == socket.AF_INET:
                request = struct.pack("8xi", self.interface)
                udp.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, request)
            else:
                udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_IF, self.interface)

    def _keep_to_interface(self, udp: socket.socket) -> None:
        if self.interface:
            name = os.fsencode(socket.if_indextoname(self.interface))
            try:
                udp.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, name)
            except PermissionError:
                # Before Linux 5.7. An IPv4 group keeps to its interface all the same.
                if self._group is None or self.family != socket.AF_INET:
                    raise OSError(errno.EPERM, "?interface= needs Linux 5.7, or root") from None


def _spelt_out(text: str) -> list[str]:
    found = _RANGES.fullmatch(text)
    if found is None or not (found["group"] or found["last_port"]):
        return [text]
    hosts, ports = (
        [found["host"]],
        range(int(found["port"]), int(found["last_port"] or found["port"]) + 1),
    )
    try:
        if found["group"]:
            first, last = ipaddress.IPv4Address(found["group"]), found["last"]
            if last and "." not in last:
                last = f"{found['group'].rpartition('.')[0]}.{last}"
            more = int(ipaddress.IPv4Address(last)) - int(first) if last else int(found["more"])
            hosts = [str(first + n) for n in range(min(more, MAX_SOCKETS) + 1)]
    except ValueError:
        hosts = []
    if not hosts or not ports:
        raise BadUsage(
            f"{text!r} is not a range of addresses. Write it like udp://0.0.0.0:5000-5003 or "
            "udp://239.1.2.0+3:7148."
        )
    query = found["query"] or ""
    return [f"udp://{host}:{port}{query}" for host in hosts for port in ports[: MAX_SOCKETS + 1]]
