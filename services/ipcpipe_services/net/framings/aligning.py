"""What a framing tells the assembler of several inputs, `net.aligned`. None of it is public."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...samples import StreamInfo
from ..packets import Mask, Packets


@dataclass
class Pieces:
    """Data packets, as the assembler of several inputs takes them. Each array has an entry for
    each of `rows`, which are those of `packets`, or else all of them."""

    packets: Packets
    rows: NDArray[np.int64] | None
    counter: NDArray[np.uint64]
    start: int  # Of each payload in its packet.
    nbytes: NDArray[np.int64] | int
    input: NDArray[np.int64] | int = 0  # Its ID.
    offset: NDArray[np.int64] | int = 0  # Of the payload, in all that its input sends at that time.
    blank: Mask | None = None  # Its sender says that the samples are no good.


@dataclass
class Decoded:
    """Some datagrams: those with samples, and counts of the rest."""

    pieces: list[Pieces]
    control: int = 0
    bad: int = 0
    other: int = 0
    stopped: list[int] = field(default_factory=list)  # Senders that have said so.
    # Metadata for every block from a counter on, or else from the next packet.
    news: list[tuple[int | None, dict[str, Any]]] = field(default_factory=list)


class Aligning:
    """The defaults suit a framing with one input, and one packet for each time."""

    is_aligned = False  # Whether it needs that even for one socket and the layout of samples.
    inputs: list[int] | None = None  # Their IDs, or None to find them in the first packets.
    is_by_socket = False  # Each socket is an input.
    heard_of: Sequence[int] = ()  # IDs that the first packets had, if none was ours.
    cell: tuple[int, int] | None = None  # Its bytes, and a packet's, if a time takes several.
    needs_a_format = True
    always_unpacks = False
    has_stops = False
    clash_remedy = (
        "Tell them apart with --framing counter and its input-offset, or give each a socket and "
        "inputs=sockets."
    )

    def name_sockets(self, count: int) -> None:
        self.inputs = list(range(count))

    def note_silence(self) -> None:
        """The survey may have no more packets for a long time."""

    def take_unfinished(self, *, are_all_over: bool) -> int:
        """How many more packets it has given up on, of those that `decode` kept for later."""
        return 0

    def label(self, input: int) -> str:
        return str(input)

    @property
    def steps_per_second(self) -> Fraction | None:
        """If it knows that without the sample rate."""
        return None

    def packing(self, one: StreamInfo) -> dict[str, Any]:
        """What whole payloads hold, for the ring's metadata."""
        return {"datatype": one.format.name, "channels": one.channels}

    def first_notes(self, counter: int) -> dict[str, Any]:
        """For the ring's metadata, and a block's after a restart, from its first counter."""
        return {}

    def packet_bytes(self, datagram: bytes) -> int | None:
        """The length of the first packet in a burst, if its header says."""
        return None

    def step_remedy(self, ticks: int) -> str:
        return f"Give step={ticks} in --framing, or listen to the ports that the other times go to."
