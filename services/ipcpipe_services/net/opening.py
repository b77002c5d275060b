"""Choosing how to assemble packets: as one stream of any sizes, or as inputs that are aligned."""

from dataclasses import dataclass

from ..options import Options
from ..outcome import BadUsage
from ..source import Source
from ..stopping import Stop
from .address import Address
from .aligned.source import LayoutOptions
from .framings import make_framing
from .framings.base import Framing


@dataclass(frozen=True)
class PacketOptions:
    framing: str | None = None
    port: int | None = None


def open_sockets(text: str, options: Options, stop: Stop) -> Source:
    addresses, given = Address.parse_several(text), options.take(PacketOptions)
    framing = make_framing(given.framing)
    if given.port is not None and any(given.port != each.sockaddr[1] for each in addresses):
        raise BadUsage(f"--port {given.port} is not the port in {text}. Leave out --port.")
    if needs_aligning(framing, options, len(addresses)):
        from .aligned.sockets import AlignedSockets

        return AlignedSockets(addresses, framing, options, stop)
    from .udp_source import UdpSource

    return UdpSource(addresses[0], framing, options, stop)


def needs_aligning(framing: Framing, options: Options, sockets: int) -> bool:
    is_asked_for = sockets > 1 or options.take(LayoutOptions).keeps_packets
    if is_asked_for and not framing.is_numbered:
        raise BadUsage(
            "several sockets, or --layout packets, need a counter to put the packets in order. "
            "Give a --framing that has one, or run a producer for each socket."
        )
    return is_asked_for or framing.is_aligned
