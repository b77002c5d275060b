"""Which rings cross between a pipeline's hosts, and each host's share with its bridges."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ..net.bridge import SCHEME
from ..net.bridge.requests import MOST_SUBSCRIBERS, ServeRequest
from ..outcome import BadUsage
from ..sources.producer import SourceRequest
from ..sources.ring_life import ProducerOptions
from ..stages import find_stage
from ..stages.plans import StageRequest
from ..user_code import nearest
from .pipeline import NodeSpec, Pipeline

FIRST_PORT = 7460
_DRAIN_SECONDS = 5.0


@dataclass(frozen=True)
class Crossing:
    ring: str
    host: str  # That writes and serves it.
    port: int
    to: dict[str, bool]  # The hosts that subscribe, and whether each is lossy.


@dataclass(frozen=True)
class Placement:
    """Which host this is, and what the command line says in the file's place."""

    host: str
    listen: str | None = None
    addresses: dict[str, str] = field(default_factory=dict)
    keys: Path | None = None
    trusted_network: bool = False


def crossings(pipeline: Pipeline) -> list[Crossing]:
    found: list[Crossing] = []
    for ring in sorted(pipeline.nodes):  # So that moving a table about changes no port.
        home, to = pipeline.nodes[ring].host, dict[str, bool]()
        for reader in pipeline.readers_of(ring):
            if reader.host != home and reader.host is not None:
                to[reader.host] = to.get(reader.host, True) and _may_skip(reader, ring)
        if to and home is not None:
            found.append(Crossing(ring, home, _next_port(pipeline, home, found), to))
    return found


def check_hosts(pipeline: Pipeline) -> None:
    for name, units in pipeline.processes.items():
        if len({unit.node.host for unit in units}) > 1:
            raise BadUsage(f"process {name!r} has nodes on two hosts. Give each its own process.")
    for crossing in crossings(pipeline):
        if len(crossing.to) > MOST_SUBSCRIBERS:
            raise BadUsage(f"over {MOST_SUBSCRIBERS} hosts read {crossing.ring!r}. Use fewer.")


def share_of(pipeline: Pipeline, placement: Placement) -> Pipeline:
    here, nodes = placement.host, dict[str, NodeSpec]()
    if not pipeline.hosts:
        raise BadUsage(f"{pipeline.path.name} has no [hosts] table. Add one, or leave out --host.")
    for name in (each for each in (here, *placement.addresses) if each not in pipeline.hosts):
        raise BadUsage(f"[hosts] has no {name!r}. {nearest(name, list(pipeline.hosts))}")
    by_ring = {each.ring: each for each in crossings(pipeline)}
    for name, node in pipeline.nodes.items():
        crossing = by_ring.get(name)
        if node.host == here:
            nodes[name] = node
            if crossing is not None:
                server = _server(pipeline, placement, crossing)
                nodes[server.name] = server
        elif crossing is not None and here in crossing.to:
            nodes[name] = _subscriber(pipeline, placement, crossing)
    if not nodes:
        raise BadUsage(f'host {here!r} has no node. Give one host = "{here}".')
    return replace(pipeline, nodes=nodes)


def _may_skip(reader: NodeSpec, ring: str) -> bool:
    assert isinstance(reader.request, StageRequest)
    seat = reader.request.seat
    return seat.ring == ring and (seat.lossy or seat.latest)


def _next_port(pipeline: Pipeline, home: str, earlier: list[Crossing]) -> int:
    """Hosts may share an address, as they do in a trial on one machine."""
    host = pipeline.hosts[home]
    taken = {each.port for each in earlier if pipeline.hosts[each.host].address == host.address}
    for port in range(host.port or FIRST_PORT, 65536):
        if port not in taken:
            return port
    raise BadUsage(f"host {home!r} needs a port for each ring that it serves. Give a lower first.")


def _keys(pipeline: Pipeline, placement: Placement) -> Path | None:
    return placement.keys or (None if placement.trusted_network else pipeline.bridges.keys)


def _server(pipeline: Pipeline, placement: Placement, crossing: Crossing) -> NodeSpec:
    address = placement.listen or _address_of(pipeline, placement, crossing.host)
    request = ServeRequest(
        crossing.ring,
        f"tcp://{_with_port(address, crossing.port)}",
        _keys(pipeline, placement),
        placement.trusted_network or pipeline.bridges.trusted_network,
        pipeline.bridges.resume_seconds,
        reconnect="on_crash",
        hosts=crossing.to,
    )
    name = f"{crossing.ring}.serve"
    return NodeSpec(name, name, request, host=placement.host)


def _subscriber(pipeline: Pipeline, placement: Placement, crossing: Crossing) -> NodeSpec:
    options = {
        "keys": _keys(pipeline, placement),
        "lossy": crossing.to[placement.host],
        "connect_timeout": pipeline.bridges.connect_timeout,
        "as_host": placement.host,
        "comes_back_here": pipeline.source_of(pipeline.nodes[crossing.ring]).host == placement.host,
    }
    address = _with_port(_address_of(pipeline, placement, crossing.host), crossing.port)
    ring = ProducerOptions(
        device=_device_for(pipeline, placement.host, crossing.ring),
        readers=0,
        block_bytes=None,
        slots=None,
        blocks=None,
        bytes_per_second=None,
        drain_timeout=_DRAIN_SECONDS,
    )
    request = SourceRequest(crossing.ring, SCHEME + address, options, ring)
    # Its own process, under a name that none in the file can have.
    return NodeSpec(crossing.ring, f"{crossing.ring}.subscribe", request, host=placement.host)


def _device_for(pipeline: Pipeline, here: str, ring: str) -> str:
    """A stage with no device reads where its input is, so that must be as on one host.

    It is not `device_of`, which imports users' stages: this host may not have another's.
    """
    readers = [each for each in pipeline.readers_of(ring) if each.host == here]
    if all(_reads_on_the_cpu(each, ring) for each in readers):
        return "cpu"
    node = pipeline.nodes[ring]
    while isinstance(node.request, StageRequest) and node.request.seat.device == "auto":
        node = pipeline.nodes[node.inputs[0]]
    if isinstance(node.request, StageRequest):
        device = node.request.seat.device
    else:
        assert isinstance(node.request, SourceRequest)
        device = node.request.ring_options.device
    return device.partition(":")[0]  # Another host's GPUs are numbered as they please.


def _reads_on_the_cpu(reader: NodeSpec, ring: str) -> bool:
    assert isinstance(reader.request, StageRequest)
    seat = reader.request.seat
    if seat.device == "auto" and reader.request.is_built_in and not seat.mapped:
        return ring != seat.ring or find_stage(reader.what).device == "cpu"
    return ring != seat.ring or seat.device == "cpu"


def _address_of(pipeline: Pipeline, placement: Placement, host: str) -> str:
    return placement.addresses.get(host, pipeline.hosts[host].address)


def _with_port(address: str, port: int) -> str:
    return f"[{address.strip('[]')}]:{port}" if ":" in address else f"{address}:{port}"
