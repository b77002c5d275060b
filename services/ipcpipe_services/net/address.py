"""`udp://HOST:PORT[?interface=NAME]`, for unicast and multicast over IPv4 and IPv6."""

import errno
import ipaddress
import os
import socket
import struct
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ..outcome import BadUsage, Failure

_IP_MULTICAST_ALL = 49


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
