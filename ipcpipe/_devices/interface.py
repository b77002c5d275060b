"""What the library needs of a device: memory, copies and events, for each end of a ring."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .._protocol.description import Description
from .._protocol.read_cursor import KernelOffsets, ReadCursor
from .._protocol.reader_table import PeerEvents
from .._protocol.seats import Seat, Source
from .._protocol.segment import Segment
from .._protocol.snapshots import SnapshotSource
from .._shm.semaphores import Notifier

Array = Any  # A NumPy or CuPy array.

# The streams that touched a block: each handle, with an object that keeps it valid.
Streams = dict[int, object]


WITHOUT_IPC = (
    "To do without CUDA IPC, make the ring with device 'cpu' and read it with device 'cuda': each "
    "reader then uploads for itself"
)


class DeviceError(Exception):
    """A device is absent or has failed. The library adds the ring's name and reports it."""


def host_rows(segment: Segment, *, spare: bool = False) -> NDArray[Any]:
    """The rows of every slot in shared memory, end to end. Or else those of the spare slot."""
    ring, memory = segment.description, segment.spare_slot() if spare else segment.payload()
    return memory.view(ring.dtype).reshape(-1, *ring.shape[1:])


def row_on_gpu(ring: Description) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and dtype of a row. CuPy cannot compute with fields, so there those are bytes."""
    if ring.dtype.names:
        return (*ring.shape[1:], ring.dtype.itemsize), np.dtype(np.uint8)
    return ring.shape[1:], ring.dtype


def cut_into_slots(rows: Array, block_rows: int) -> list[Array]:
    """Made once, since slicing a CuPy array takes as long as recording an event."""
    return [rows[start : start + block_rows] for start in range(0, len(rows), block_rows)]


class StreamTracker(Protocol):
    """Collects the streams that a block's release or publish must cover."""

    follows_streams: bool  # False for host memory, where the calls below do nothing.

    def note_current(self, streams: Streams) -> None: ...
    def note(self, streams: Streams, stream: object) -> None: ...
    def complete(self, streams: Streams) -> None:
        """Add those that every release or publish covers. None is left if nothing was touched."""

    def field_of(self, array: Array, dtype: np.dtype[Any], name: str) -> Array:
        """A view of one field of some rows of a structured `dtype`."""

    def bring_here(self, values: Any, dtype: np.dtype[Any]) -> Any:
        """Whatever a user assigns to a field, in a form that its array takes."""

    def export_dlpack(self, array: Array, streams: Streams, options: dict[str, Any]) -> Any: ...
    def dlpack_device(self) -> tuple[int, int]: ...


class Exporter(Protocol):
    """The writer's end. No call waits for the device, unless it says so."""

    handles: list[bytes]  # The memory, then the ready events; none on the CPU.
    all_rows: Array  # What claims hand out: every slot's rows, end to end.
    views: list[Array]  # The same, by slot.
    tracker: StreamTracker  # For those.

    def copy_in(self, row: int, array: Array, streams: Streams) -> None:
        """Fill claimed rows from an array anywhere. May wait for that copy."""

    def submit(self, first: int, stop: int, nbytes: int, streams: Streams) -> None:
        """Queue what brings these blocks to GPU readers, and the record that says it is done."""

    def download(self, first: int, stop: int, nbytes: int) -> None:
        """Bring the blocks just submitted to CPU readers, if they were made on the GPU."""

    def snapshot_source(self) -> SnapshotSource:
        """Only for a ring with a spare slot."""

    def abandon(self, streams: Streams) -> None:
        """Count no slot as free until the work queued on unpublished ones is over."""

    def blocks_done(self, head: int) -> int:
        """How many of the `head` submitted blocks have slots that our own work has left."""

    def is_idle(self) -> bool:
        """Whether nothing of ours is queued, or still to be."""

    def flush(self) -> None:
        """Queue the uploads that were put off. May be interrupted and repeated."""

    def check_health(self) -> None: ...
    def close(self) -> None:
        """Let go of shared memory. What readers import lasts until this object is dropped."""


class ReleaseRecorder(Protocol):
    """Tells the writer when a lossless reader's kernels have left the blocks that it released.

    Each call may be interrupted and repeated.
    """

    handles: list[bytes]

    def release(self, stop: int, streams: Streams, may_wait: bool) -> bool:
        """Every block below `stop` is released. False if `may_wait` let its record be put off."""

    def flush(self) -> bool:
        """Make the record that was put off. False if there was none."""

    def is_idle(self) -> bool: ...
    def close(self) -> None:
        """Store nothing more in the seat."""


class Importer(Protocol):
    """A reader's end. An `index` names a private buffer, for rows that cannot be lent in place."""

    ready: PeerEvents | None  # The writer's ready events.
    all_rows: Array
    views: list[Array]
    tracker: StreamTracker

    def release_recorder(self, log: memoryview) -> ReleaseRecorder | None:
        """None where nothing is ever queued, so that a release is complete at once."""

    def watch_kernels(self, pass_on: Callable[[int], None]) -> ReleaseRecorder | None:
        """The same, for releases that the writer is not shown. `pass_on` is told how many have had
        their kernels finish: at a later call, or from a timer."""

    def cursor(self, seat: Seat, start: int, writer: Notifier) -> ReadCursor: ...
    def copy_rows(self, index: int, capacity: int, parts: list[range]) -> Array:
        """Join some stretches of `all_rows` in a private buffer, and wait for the copy."""

    def protect_copy(self, index: int, streams: Streams) -> None:
        """Count the buffer as in use until the work queued on `streams` is over."""

    def is_copy_free(self, index: int) -> bool: ...
    def check_health(self) -> None: ...
    def close(self) -> None:
        """May be repeated."""


@dataclass(frozen=True)
class MappedRing:
    """A ring's shared memory, and what a resident kernel needs to find its way in it."""

    memory: NDArray[np.uint8]
    offsets: KernelOffsets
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

    def exporter(self, segment: Segment, stream: object) -> Exporter: ...
    def importer(self, segment: Segment, source: Source, stream: object, lease: object) -> Importer:
        """`lease` is kept until the last view of the imported memory has gone."""

    def import_events(self, handles: list[bytes]) -> PeerEvents: ...
    def prepare_thread(self) -> None:
        """Call this once in each thread that will use an exporter or an importer."""

    def make_current(self) -> None:
        """For a thread of our own, which would otherwise start a context on GPU 0."""

    def beside_any_capture(self) -> AbstractContextManager[None]:
        """For a clean-up, which the garbage collector may start in the middle of anything."""

    def begin_range(self, label: str) -> None:
        """Open a range on a profiler's timeline."""

    def end_range(self) -> None: ...
