"""How `send` makes packets of rows. None of it is public.

A *step* is the rows that every input sends at one time, and a *cell* is one input's share of it.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...outcome import BadUsage
from ...samples import StreamInfo
from ..packets import MAX_DATAGRAM, Bytes, Mask
from .base import Framing

USUAL_PAYLOAD_BYTES = 1024
Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Wrapping:
    """What the user has asked for."""

    payload_bytes: int | None = None
    heap_bytes: int | None = None
    bits: int | None = None
    vtp: bool = False


@dataclass(frozen=True)
class Job:
    info: StreamInfo
    wrapping: Wrapping
    destinations: int
    packed: dict[str, Any] = field(default_factory=dict)  # How the source's own packets held it.


@dataclass(frozen=True)
class Cells:
    """Which cells some packets hold. The packets are by step, input, piece and byte."""

    steps: Numbers
    inputs: slice  # Of the packer's.
    serial: int  # How many packets were made for their destination before them.
    lacking: Mask | None = None  # By step and input.


class Packer:
    """For a framing with one packet to a cell. Several threads use it at once."""

    options: tuple[str, ...] = ()  # Which of `Wrapping` it takes, besides the payload's size.
    keeps_byte_order = True  # Samples go in the source's, not the host's.

    def __init__(self, framing: Framing, job: Job, ids: list[int] | None) -> None:
        """With no `ids`, the inputs are as many as the source has."""
        for name, value in vars(job.wrapping).items():
            if value and name not in ("payload_bytes", *self.options):
                flag = name.replace("_", "-")
                raise BadUsage(f"--{flag} means nothing to this framing. Leave it out.")
        if framing.is_by_socket:
            ids = list(range(job.destinations))
        self.ids = np.array(ids or range(len(job.info.inputs) or 1), np.int64)
        self.framing, self.header_bytes = framing, framing.header_bytes or 0
        self.one = _share_of(job.info, len(self.ids))
        self.sample_rate = job.info.sample_rate
        self.piece_bytes = job.wrapping.payload_bytes or USUAL_PAYLOAD_BYTES
        self.pieces = self.rows = 1  # Of a cell.
        self.measure(job)

    def measure(self, job: Job) -> None:
        """Settle `rows`, `pieces` and `piece_bytes`. Raises BadUsage."""
        self.check_payload(self.framing.payload_unit(self.one))
        self.rows = self.piece_bytes // self.one.row_bytes

    def check_payload(self, unit: int) -> None:
        largest = MAX_DATAGRAM - self.header_bytes
        if self.piece_bytes % unit or self.piece_bytes > largest:
            raise BadUsage(f"--payload-bytes must be a multiple of {unit}, and at most {largest}.")

    def label(self, index: int) -> str:
        return self.framing.label(int(self.ids[index]))

    def start(self, time_ns: int | None) -> int:
        """Returns how far into its step the first row lies. Raises Failure."""
        self.framing.start_sending(self.one, time_ns)
        return 0

    def encode(self, cells: Bytes) -> tuple[Bytes, Mask | None]:
        """By step, input and byte. Also returns which have gaps. Raises Failure."""
        return cells, None

    def flag(self, lacking: Mask | None, is_padded: Mask) -> Mask | None:
        """Which cells go out as invalid, given the steps that zeros fill out."""
        return None

    def write_headers(self, packets: Bytes, cells: Cells) -> None:
        if not self.header_bytes:
            return
        first, last = int(cells.steps[0]), int(cells.steps[-1])
        size = packets.shape[-1]
        # Only the pages that hold headers are touched.
        model = np.empty((last - first + 1, size), np.uint8)
        model[:, : self.header_bytes] = 0
        self.framing.write_headers(model, first, self.rows)
        packets[..., : self.header_bytes] = model[
            cells.steps - first, None, None, : self.header_bytes
        ]

    def announcements(self, destination: int, serial: int) -> list[bytes]:
        """What goes before the samples, with a `serial` of 0, and then about once a second."""
        return []

    def farewells(self, destination: int) -> list[bytes]:
        return [b""] * self.framing.end_markers


class PackerWithIds(Packer):
    """The inputs' headers differ in one field."""

    def __init__(
        self, framing: Framing, job: Job, ids: list[int] | None, place: tuple[int, np.dtype[Any]]
    ) -> None:
        super().__init__(framing, job, ids)
        self._place = place
        if self.ids.max() > np.iinfo(place[1]).max:
            raise BadUsage(f"{len(self.ids)} inputs do not fit their field. Give a wider type.")

    def write_headers(self, packets: Bytes, cells: Cells) -> None:
        super().write_headers(packets, cells)
        header_field(packets, *self._place)[...] = self.ids[cells.inputs, None]


class Packing(Framing):
    """A framing that needs more than the plain `Packer`."""

    def packer(self, job: Job) -> Packer:
        raise NotImplementedError


def packer_for(framing: Framing, job: Job) -> Packer:
    if isinstance(framing, Packing):
        return framing.packer(job)
    if framing.header_bytes is None:
        raise BadUsage("this framing can only receive. Send with another, or with its own sender.")
    return Packer(framing, job, [0])


def header_field(packets: Bytes, offset: int, dtype: Any) -> NDArray[Any]:
    """A view of one number in each packet, by step, input and piece."""
    found: NDArray[Any] = packets[..., offset : offset + np.dtype(dtype).itemsize].view(dtype)
    return found[..., 0]


def _share_of(info: StreamInfo, inputs: int) -> StreamInfo:
    """A lone channel goes to every input."""
    if info.channels > 1 and info.channels % inputs:
        raise BadUsage(
            f"the source's {info.channels} channels cannot be split evenly among {inputs} inputs. "
            "Check --channels, and the inputs in --framing."
        )
    return replace(info, channels=max(1, info.channels // inputs), frame=None)
