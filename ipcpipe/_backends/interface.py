"""What the library needs of a device: memory, copies and events, for each end of a ring."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = Any  # A NumPy or CuPy array.

# The streams that touched a block: each handle, with an object that keeps it valid.
Streams = dict[int, object]


class DeviceError(Exception):
    """A device is absent or has failed. The library adds the ring's name and reports it."""


@dataclass(frozen=True)
class HostSlots:
    """A ring's slots in shared memory."""

    payload: NDArray[np.uint8]
    download_flags: NDArray[np.uint64]  # Set by the GPU, for readers that cannot query events.
    covers: NDArray[np.uint64]  # Which slot's ready event stands for each, when uploads merge.
    count: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    filled_on_gpu: bool

    @property
    def block_bytes(self) -> int:
        return self.payload.nbytes // self.count

    def blocks(self) -> NDArray[Any]:
        return self.payload.view(self.dtype).reshape(self.count, *self.shape)


class StreamTracker(Protocol):
    """Collects the streams that a block's release or publish must cover."""

    def note_current(self, streams: Streams) -> None: ...
    def note(self, streams: Streams, stream: object) -> None: ...
    def export_dlpack(self, array: Array, streams: Streams, options: dict[str, Any]) -> Any: ...
    def dlpack_device(self) -> tuple[int, int]: ...


class PeerEvents(Protocol):
    def is_done(self, slot: int) -> bool: ...
    def close(self) -> None: ...


class Exporter(Protocol):
    """The writer's end. No call waits for the device, unless it says so."""

    handles: list[bytes]  # The memory, then a ready event per slot; none on the CPU.
    views: list[Array]  # What a claim hands out, by slot.
    tracker: StreamTracker  # For those views.

    def submit(self, slot: int, nbytes: int, streams: Streams, until_flush: bool) -> None:
        """Queue what brings a claimed view to the readers, and record that it is ready.

        With `until_flush` an upload is put off, and the slot is shown as not ready meanwhile.
        """

    def submit_array(self, slot: int, array: Array, until_flush: bool) -> None:
        """As `submit`, copying from an array first. May wait for that copy."""

    def flush(self) -> None:
        """Queue the uploads that were put off."""

    def abandon(self, slot: int, streams: Streams) -> None:
        """Keep the slot busy until the work queued on a discarded block is over."""

    def download(self, slot: int, nbytes: int) -> None:
        """Bring the block just submitted to CPU readers, if it was made on the GPU."""

    def is_idle(self, slot: int) -> bool: ...
    def import_events(self, handles: list[bytes]) -> PeerEvents: ...
    def check_health(self) -> None: ...
    def close(self) -> None:
        """Let go of shared memory. What readers import lasts until this object is dropped."""


class ReleaseRecorder(Protocol):
    def release(self, index: int, streams: Streams, may_wait: bool) -> None:
        """With `may_wait`, the record may be shared with the blocks that follow this one."""

    def flush(self) -> None:
        """Make the record that is waiting, if there is one."""

    def is_done(self, index: int) -> bool: ...
    def close(self) -> None:
        """Store nothing more in the seat. May be repeated."""


class Importer(Protocol):
    """A reader's end. `index` is a slot, or for a lossy reader a private buffer."""

    handles: list[bytes]  # A release event per index; none on the CPU.
    views: list[Array]
    all_rows: Array  # Every slot's rows, end to end.
    tracker: StreamTracker
    releases: ReleaseRecorder

    def is_ready(self, slot: int) -> bool:
        """Whether the latest record is complete. Meaningless until the writer announces it."""

    def copy_rows(self, index: int, capacity: int, parts: list[tuple[int, int]]) -> Array:
        """Join the first rows of some slots, (slot, rows), in a private buffer, and wait."""

    def check_health(self) -> None: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class MappedRing:
    """A ring's shared memory, the byte offsets in it that a resident kernel needs, and sizes."""

    memory: NDArray[np.uint8]
    head: int
    cursor: int
    descriptors: int
    payload: int
    slots: int
    block_bytes: int
    row_bytes: int
    start: int


class ResidentKernel(Protocol):
    def launch(self, ring: MappedRing, seconds: float, args: Sequence[Any]) -> None: ...
    def stop_at(self, seq: int) -> None:
        """Have it end instead of reading this block or a later one. Only stores a word."""

    def wait(self) -> None:
        """Sleep until it has ended. For a thread of its own."""

    def ran_out_of_time(self) -> bool: ...
    def counts(self) -> list[int]:
        """Blocks, rows, missing rows and dropped rows."""

    def halt(self) -> None:
        """Stop it, and wait."""

    def close(self) -> None: ...


class Device(Protocol):
    name: str
    uuid: str | None

    def exporter(self, slots: HostSlots, stream: object) -> Exporter: ...
    def importer(
        self,
        slots: HostSlots,
        handles: list[bytes],
        stream: object,
        lease: object,
        unrecorded: memoryview,
    ) -> Importer:
        """`lease` is kept until the last view of the imported memory has gone.

        `unrecorded` is the seat's word that tells the writer of a release whose record is waiting.
        """

    def begin_range(self, label: str) -> None:
        """Open a range on a profiler's timeline."""

    def end_range(self) -> None: ...
