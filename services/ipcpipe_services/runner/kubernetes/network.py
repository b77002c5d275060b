"""What a host's sources need of the network."""

import re

from ...net.address import MAX_SOCKETS
from ...outcome import BadUsage
from ...sources.producer import SourceRequest
from ..pipeline import NodeSpec

_ON_EVERY_ADDRESS = re.compile(r"udp://(?:0\.0\.0\.0|\[::\]):([0-9]{1,5})(?:-([0-9]{1,5}))?", re.I)
_ON_LOOPBACK = re.compile(r"\w+://(?:localhost|127\.[0-9.]+|\[::1\]):.*", re.I)


def udp_ports(node: NodeSpec) -> list[int]:
    """Those that it listens to on every address, so that a Service can stand in front."""
    ports: list[int] = []
    for found in filter(None, map(_ON_EVERY_ADDRESS.fullmatch, _addresses_of(node))):
        first, last = int(found[1]), int(found[2] or found[1])
        if not 0 < first <= last <= min(first + MAX_SOCKETS - 1, 65535):
            raise BadUsage(
                f"node {node.name!r}: no Service can lead to {found[0]}. Give a port from 1 to "
                f"65535, or a range of up to {MAX_SOCKETS}."
            )
        ports += range(first, last + 1)
    return ports


def needs_the_machines_network(node: NodeSpec) -> bool:
    """Whether it names a machine's own address, interface or loopback, or a multicast group."""
    return any(
        _ON_LOOPBACK.fullmatch(each)
        or (each.lower().startswith("udp://") and not _ON_EVERY_ADDRESS.fullmatch(each))
        for each in _addresses_of(node)
    )


def _addresses_of(node: NodeSpec) -> list[str]:
    is_address = isinstance(node.request, SourceRequest) and "://" in node.what
    return node.what.split() if is_address else []
