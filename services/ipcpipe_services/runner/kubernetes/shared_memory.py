"""How large a host's /dev/shm must be.

The library's rule for a ring's depth and the layout of its segment are private, so the numbers
here are bounds on them. A test holds them against real rings.
"""

import re
from dataclasses import dataclass

from ...outcome import BadUsage
from ...sources.producer import SourceRequest
from ...stages.plans import StageRequest
from ..pipeline import NodeSpec, Pipeline

MIB = 1 << 20
ASSUMED_BLOCK_BYTES = 8 * MIB  # Up to this, a ring of the default depth is no larger for it.

_CPU_RING_BYTES, _GPU_RING_BYTES = 32 * MIB, 256 * MIB
_FEWEST_SLOTS, _MOST_SLOTS, _WORKER_SLOTS = 4, 256, 8
_LEAST_WORKER_BLOCK_BYTES = 1 << 16
_BYTES_OF_A_SLOT = 7 << 10  # Its descriptor and metadata, and each seat's words about it.
_BYTES_OF_A_RING = 2 * MIB  # Seats, semaphores, counters, and up to 1 MiB of metadata.
_PAYLOAD_PER_MASK_BYTE = 64  # A loss mask has a byte for each packet.
_ONE_SOCKET_BLOCK_BYTES, _SEVERAL_SOCKETS_BLOCK_BYTES = 4 * MIB, 16 * MIB
_OPEN_BLOCKS = 4  # A UDP source's, which come on top of the default depth.
_LEDGER_BYTES = 4 * MIB


@dataclass(frozen=True)
class Ring:
    block_bytes: int  # At most.
    slots: int | None
    is_on_a_gpu: bool
    open_blocks: int = 0

    @property
    def most_bytes(self) -> int:
        block = self.block_bytes
        if self.slots is None:
            slots = _MOST_SLOTS + self.open_blocks
            aim = _GPU_RING_BYTES if self.is_on_a_gpu else _CPU_RING_BYTES
            payload = min(max(aim, _FEWEST_SLOTS * block), _MOST_SLOTS * block)
            payload += self.open_blocks * block
        else:
            slots, payload = self.slots, self.slots * block
        payload += block * self.is_on_a_gpu  # The spare slot of a ring that is filled there.
        return (
            payload + payload // _PAYLOAD_PER_MASK_BYTE + slots * _BYTES_OF_A_SLOT
        ) + _BYTES_OF_A_RING


def size_for(rings: list[Ring]) -> int:
    """In whole MiB. The largest ring counts twice, since a ring is made shallower if it would take
    over half of the free room, and since readers keep a dead writer's until they have left it."""
    sizes = [ring.most_bytes for ring in rings]
    return -(-(sum(sizes) + max(sizes, default=0) + _LEDGER_BYTES) // MIB) * MIB


def writes_a_ring(node: NodeSpec) -> bool:
    """A stage of the user's own may turn out to be a sink, but that shows only as it runs."""
    request = node.request
    return isinstance(request, SourceRequest) or (
        isinstance(request, StageRequest) and request.to is not None
    )


def block_bytes_of(pipeline: Pipeline, stated: dict[str, int]) -> dict[str, int | None]:
    """The most that a block of each ring can be. None where only a run would tell."""
    known = {name: _known(node) for name, node in pipeline.nodes.items() if writes_a_ring(node)}
    for name in stated.keys() - known.keys():
        raise BadUsage(
            f"--block-bytes names {name!r}, which writes no ring. Use {', '.join(known)}."
        )
    return known | stated


def _known(node: NodeSpec) -> int | None:
    request = node.request
    if not isinstance(request, SourceRequest):
        return None
    if request.ring_options.block_bytes:
        return request.ring_options.block_bytes
    if _is_udp(node):
        may_be_several = re.search(r"[\s+-]", node.what)
        return _SEVERAL_SOCKETS_BLOCK_BYTES if may_be_several else _ONE_SOCKET_BLOCK_BYTES
    return MIB if request.source in ("tone", "pattern") else None


def rings_of(node: NodeSpec, block_bytes: dict[str, int], *, is_on_a_gpu: bool) -> list[Ring]:
    """Its own, and its workers'."""
    if not writes_a_ring(node):
        return []
    request, block = node.request, block_bytes[node.name]
    if isinstance(request, SourceRequest):
        return [Ring(block, request.ring_options.slots, is_on_a_gpu, _OPEN_BLOCKS * _is_udp(node))]
    assert isinstance(request, StageRequest)
    # A class's workers send blocks of its output, and a function's send pieces like its input's.
    piece = max(block, block_bytes[node.inputs[0]], _LEAST_WORKER_BLOCK_BYTES)
    workers = [Ring(piece, _WORKER_SLOTS, is_on_a_gpu)] * node.workers
    return [Ring(block, request.slots, is_on_a_gpu), *workers]


def _is_udp(node: NodeSpec) -> bool:
    return node.what.lower().startswith("udp://")
