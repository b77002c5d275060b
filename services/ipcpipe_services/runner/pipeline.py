"""What a pipeline is: nodes, the rings between them, and the processes that they run in."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..net.bridge.requests import DEFAULT_RESUME_SECONDS, ServeRequest
from ..sources.producer import SourceRequest
from ..stages.plans import StageRequest

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")  # Of a node, a process or a host.


@dataclass(frozen=True)
class Host:
    address: str
    port: int | None  # The first that it serves on.


@dataclass(frozen=True)
class Bridges:
    keys: Path | None = None
    trusted_network: bool = False
    resume_seconds: float = DEFAULT_RESUME_SECONDS
    connect_timeout: float = math.inf


@dataclass(frozen=True)
class NodeSpec:
    name: str
    process: str
    request: SourceRequest | StageRequest | ServeRequest
    workers: int = 0  # None beside the node's own process.
    host: str | None = None

    @property
    def inputs(self) -> list[str]:
        """The stream that it works on comes first."""
        if isinstance(self.request, SourceRequest):
            return []
        if isinstance(self.request, ServeRequest):
            return [self.request.ring]
        triggers = self.request.flags.get("triggers") if self.request.is_built_in else None
        return [self.request.seat.ring, *filter(None, [triggers])]

    @property
    def what(self) -> str:
        request = self.request
        if isinstance(request, ServeRequest):
            return request.address
        return request.source if isinstance(request, SourceRequest) else request.stage

    @property
    def group_of_workers(self) -> str:
        return f"{self.name}.workers"


@dataclass(frozen=True)
class Unit:
    """A node, or one of its workers. It writes the ring of its name."""

    name: str
    node: NodeSpec
    index: int

    @property
    def is_worker(self) -> bool:
        return self.name != self.node.name

    @property
    def process(self) -> str:
        return self.name if self.is_worker else self.node.process


@dataclass(frozen=True)
class Pipeline:
    path: Path
    text: str
    nodes: dict[str, NodeSpec]  # Each after those that it reads.
    hosts: dict[str, Host] = field(default_factory=dict)
    bridges: Bridges = field(default_factory=Bridges)

    @cached_property
    def units(self) -> dict[str, Unit]:
        names = [
            (name, node)
            for node in self.nodes.values()
            for name in (node.name, *(f"{node.name}.worker-{n + 1}" for n in range(node.workers)))
        ]
        return {name: Unit(name, node, index) for index, (name, node) in enumerate(names)}

    @cached_property
    def processes(self) -> dict[str, list[Unit]]:
        processes: dict[str, list[Unit]] = {}
        for unit in self.units.values():
            processes.setdefault(unit.process, []).append(unit)
        return processes

    def readers_of(self, ring: str) -> list[NodeSpec]:
        return [node for node in self.nodes.values() if ring in node.inputs]

    def workers_of(self, node: NodeSpec) -> list[Unit]:
        return [unit for unit in self.units.values() if unit.node is node and unit.is_worker]

    def source_of(self, node: NodeSpec) -> NodeSpec:
        while node.inputs:
            node = self.nodes[node.inputs[0]]
        return node
