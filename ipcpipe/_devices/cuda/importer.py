"""A reader's end on a GPU: the ring's rows there, and private copies of some of them."""

from collections.abc import Callable
from typing import NamedTuple

from ..._protocol.read_cursor import ReadCursor
from ..._protocol.reader_table import PeerEvents
from ..._protocol.seats import Seat
from ..._protocol.segment import Segment
from ..._shm.semaphores import Notifier
from ..interface import Array, DeviceError, Streams, StreamTracker, cut_into_slots
from .context import on_gpu, runtime
from .events import ImportedEvents, LocalEvents
from .memory import Slab
from .private_releases import WatchedReleases
from .releases import Releases
from .streams import CudaStreams


class _Buffer(NamedTuple):
    rows: Array
    last_use: LocalEvents


class GpuRows:
    """What every importer on a GPU has, wherever its `slab` comes from."""

    ready: PeerEvents | None = None

    def __init__(self, segment: Segment, streams: CudaStreams, slab: Slab) -> None:
        ring = self._ring = segment.description
        self._segment, self._streams, self._ordinal = segment, streams, streams.ordinal
        self.tracker: StreamTracker = streams
        self.all_rows = slab.rows(ring, ring.slots * ring.shape[0])
        self.views = cut_into_slots(self.all_rows, ring.shape[0])
        self._copy_from, self._copy_kind = slab.address, runtime.memcpyDeviceToDevice
        self._buffers: dict[int, _Buffer] = {}
        self._copies: CudaStreams | None = None

    def watch_kernels(self, pass_on: Callable[[int], None]) -> WatchedReleases:
        with on_gpu(self._ordinal, "make the reader's events"):
            releases = WatchedReleases(self._streams, self._ring.slots)
        releases.pass_on = pass_on
        return releases

    def copy_rows(self, index: int, capacity: int, parts: list[range]) -> Array:
        row_bytes = self._ring.row_bytes
        with on_gpu(self._ordinal, "copy a block"):
            # Not the tracker's stream: that one waits behind the user's kernels.
            self._copies = self._copies or CudaStreams(self._ordinal, None)
            if index not in self._buffers:
                rows = Slab.allocate(self._ordinal, capacity * row_bytes).rows(self._ring, capacity)
                self._buffers[index] = _Buffer(rows, LocalEvents(self._ordinal, 1))
            buffer, filled = self._buffers[index].rows, 0
            for part in parts:
                runtime.memcpyAsync(
                    buffer.data.ptr + filled * row_bytes,
                    self._copy_from + part.start * row_bytes,
                    len(part) * row_bytes,
                    self._copy_kind,
                    self._copies.own,
                )
                filled += len(part)
            runtime.streamSynchronize(self._copies.own)
        return buffer[:filled]

    def protect_copy(self, index: int, streams: Streams) -> None:
        self._streams.complete(streams)
        if streams:
            self._streams.record_after(self._buffers[index].last_use.ids[0], streams)

    def is_copy_free(self, index: int) -> bool:
        buffer = self._buffers.get(index)
        return buffer is None or not runtime.eventQuery(buffer.last_use.ids[0])

    def check_health(self) -> None:
        self._streams.check_health()

    def close(self) -> None:
        self.all_rows = None
        self.views, self._buffers = [], {}


class CudaImporter(GpuRows):
    """The writer's own slab and ready events, through CUDA IPC."""

    def __init__(self, ordinal: int, segment: Segment, stream: object, lease: object) -> None:
        memory, *events = segment.writer_handles()
        super().__init__(segment, CudaStreams(ordinal, stream), Slab.open(ordinal, memory, lease))
        self._lease = lease  # In the writer's process, it keeps the ready events from reuse.
        self.ready = self._ready = ImportedEvents(ordinal, events)
        if problem := self._ready.check():
            raise DeviceError(problem)

    def release_recorder(self, log: memoryview) -> Releases:
        # A writer in this process may take turns with us, and want a slot back at once.
        with on_gpu(self._ordinal, "make the reader's events"):
            may_merge = not self._ready.are_our_own
            return Releases(self._streams, log, self._ring.slots, may_merge=may_merge)

    def cursor(self, seat: Seat, start: int, writer: Notifier) -> ReadCursor:
        return ReadCursor(self._segment, seat, start, self._ready, writer)

    def close(self) -> None:
        self._ready.close()
        super().close()
        self._lease = None
