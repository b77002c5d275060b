"""What each host of a pipeline needs of a cluster."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ...outcome import BadUsage
from ...sources import is_live
from ...sources.producer import SourceRequest
from ..devices import device_of
from ..file import check_it_fits_one_host
from ..hosts import Placement, crossings, share_of
from ..pipeline import NodeSpec, Pipeline
from . import names, network, shared_memory
from .files import check_files, check_shared_volumes, uses_files
from .modules import local_modules
from .shared_memory import ASSUMED_BLOCK_BYTES, MIB


@dataclass(frozen=True)
class ExportOptions:
    name: str | None = None
    image: str | None = None
    device: str | None = None
    block_bytes: dict[str, int] = field(default_factory=dict)  # By ring.
    claims: dict[str | None, str] = field(default_factory=dict)  # By host. None is any other.


@dataclass(frozen=True)
class Pod:
    name: str  # Of its workload too, and of its bridges' Service.
    host: str | None  # None if the file has no hosts.
    processes: int
    gpus: int
    shm_bytes: int
    claim: str | None
    secret: str | None
    bridge_ports: list[int]
    servers: dict[str, str]  # The Service of each host that it subscribes to.
    udp_ports: list[int]
    udp_service: str
    machine_label: str | None  # Marks the machine whose own network it needs.


@dataclass(frozen=True)
class Plan:
    name: str
    image: str | None
    device: str | None
    text: str
    modules: dict[str, bytes]
    is_endless: bool
    pods: list[Pod]
    unsized_rings: list[str]

    def notes(self) -> Iterator[str]:
        """What the manifests assume, and what they refer to but do not make."""
        if self.unsized_rings:
            yield (
                f"only a run can tell the block size of {', '.join(self.unsized_rings)}. /dev/shm "
                f"has room for {ASSUMED_BLOCK_BYTES // MIB} MiB blocks. For another size, give "
                f"--block-bytes {self.unsized_rings[0]}=SIZE."
            )
        for secret in dict.fromkeys(pod.secret for pod in self.pods if pod.secret):
            yield (
                "the bridges need keys: ipcpipe keygen keys && kubectl create secret generic "
                f"{secret} --from-file=keys"
            )
        for pod in self.pods:
            if pod.claim:
                yield f"{pod.name} keeps its files on a PersistentVolumeClaim named {pod.claim}."
            if pod.machine_label:
                yield (
                    f"{pod.name} uses its machine's own network, which needs a privileged "
                    f"namespace. Choose it: kubectl label node NODE {pod.machine_label}=true"
                )
            if pod.udp_ports:
                yield f"{pod.name} takes UDP from inside the cluster, at Service {pod.udp_service}."


def plan_for(pipeline: Pipeline, options: ExportOptions) -> Plan:
    name = names.pipeline_name(pipeline.path, options.name)
    is_endless = all(_never_ends(node) for node in pipeline.nodes.values() if not node.inputs)
    check_files(pipeline, is_restarted=is_endless)
    _check_claims(pipeline, options.claims)
    sizes = shared_memory.block_bytes_of(pipeline, options.block_bytes)
    block_bytes = {ring: size or ASSUMED_BLOCK_BYTES for ring, size in sizes.items()}
    hosts = dict.fromkeys(node.host for node in pipeline.nodes.values())
    pods = [_pod(pipeline, host, name, options, block_bytes) for host in hosts]
    names.refuse_collisions(
        [(pod.name, str(pod.host)) for pod in pods]
        + [(pod.udp_service, str(pod.host)) for pod in pods if pod.udp_ports]
    )
    check_shared_volumes(pipeline, {pod.host: pod.claim for pod in pods})
    unsized = [ring for ring, size in sizes.items() if size is None]
    modules = local_modules(pipeline)
    return Plan(
        name, options.image, options.device, pipeline.text, modules, is_endless, pods, unsized
    )


def _pod(
    pipeline: Pipeline,
    host: str | None,
    prefix: str,
    options: ExportOptions,
    block_bytes: dict[str, int],
) -> Pod:
    share = _share_for(pipeline, host)
    own = [node for node in pipeline.nodes.values() if node.host == host]
    bridged = crossings(pipeline)
    served = [each for each in bridged if each.host == host]
    servers = [each.host for each in bridged if host in each.to]
    needs_keys = (served or servers) and (
        pipeline.bridges.keys or not pipeline.bridges.trusted_network
    )
    name = prefix if host is None else names.dns_name(prefix, host)
    gpus = max(_gpus_for(share, node) for node in share.nodes.values())
    rings = [
        ring
        for node in share.nodes.values()
        for ring in shared_memory.rings_of(
            node, block_bytes, is_on_a_gpu=gpus > 0 and device_of(share, node) != "cpu"
        )
    ]
    default_claim = name if any(uses_files(pipeline, node) for node in own) else None
    is_on_a_machine = any(map(network.needs_the_machines_network, own))
    udp_ports = sorted({port for node in own for port in network.udp_ports(node)})
    return Pod(
        name=name,
        host=host,
        processes=len(share.processes),
        gpus=gpus,
        shm_bytes=shared_memory.size_for(rings),
        claim=options.claims.get(host, options.claims.get(None, default_claim)),
        secret=f"{prefix}-keys" if needs_keys else None,
        bridge_ports=[each.port for each in served],
        servers={server: names.dns_name(prefix, server) for server in servers},
        udp_ports=udp_ports,
        udp_service=f"{name}-udp",
        machine_label=f"ipcpipe/{name}" if is_on_a_machine else None,
    )


def _share_for(pipeline: Pipeline, host: str | None) -> Pipeline:
    share = pipeline if host is None else share_of(pipeline, Placement(host))
    try:
        check_it_fits_one_host(share)
    except BadUsage as error:
        raise (error if host is None else BadUsage(f"host {host!r}: {error}")) from None
    return share


def _never_ends(source: NodeSpec) -> bool:
    """Whether it goes on until it is stopped, so that starting it again repeats nothing."""
    request = source.request
    assert isinstance(request, SourceRequest)
    limits = request.ring_options.blocks, request.options.get("idle_timeout")
    return is_live(request.source) and limits == (None, None)


def _gpus_for(share: Pipeline, node: NodeSpec) -> int:
    """A pod's GPUs are numbered from 0. A source alone is no reason to take one for "auto"."""
    kind, _, index = device_of(share, node).partition(":")
    return int(index or 0) + 1 if kind == "cuda" else int(kind == "auto" and bool(node.inputs))


def _check_claims(pipeline: Pipeline, claims: dict[str | None, str]) -> None:
    for host, claim in claims.items():
        names.check_claim_name(claim)
        if host is not None and host not in pipeline.hosts:
            remedy = f"Use {', '.join(pipeline.hosts)}." if pipeline.hosts else "Give just a name."
            raise BadUsage(f"--claim names host {host!r}, which the file does not have. {remedy}")
