"""Readers on a GPU that pin the host's slots for themselves. They need no CUDA IPC."""

from ..._faults import Point, armed, reach
from ..._protocol.own_gpu import MappedCursor, UploadingCursor
from ..._protocol.read_cursor import ReadCursor
from ..._protocol.records import RecordLog, RecordWatcher, blocks_recorded, private_log
from ..._protocol.seats import Seat
from ..._protocol.segment import Segment
from ..._shm.semaphores import Notifier
from .context import CudaError, failed, on_gpu, runtime
from .events import LocalEvents
from .importer import GpuRows
from .memory import Slab, pin
from .private_releases import PrivateReleases, WatchedReleases
from .streams import CudaStreams


class UploadingImporter(GpuRows):
    """It has a ring of its own on the GPU, and uploads into that as far ahead as it can."""

    def __init__(self, ordinal: int, segment: Segment, stream: object) -> None:
        payload, slots = segment.payload(), segment.description.slots
        streams = CudaStreams(ordinal, stream)
        super().__init__(segment, streams, Slab.allocate(ordinal, payload.nbytes))
        self._host_address, self._unpin = payload.ctypes.data, pin(self, ordinal, payload)
        self._uploads = CudaStreams(ordinal, None)
        self._words, events = private_log(slots), LocalEvents(ordinal, slots)
        self._log = RecordLog(self._words, events, runtime.eventRecord, slots)
        self._watcher = RecordWatcher(self._words, events)
        self._releases = PrivateReleases(streams, slots)

    def release_recorder(self, log: memoryview) -> PrivateReleases:
        return self._releases

    def cursor(self, seat: Seat, start: int, writer: Notifier) -> ReadCursor:
        return UploadingCursor(self._segment, seat, start, writer, self)

    def upload(self, first: int, stop: int, rows: int) -> None:
        ring, stream = self._ring, self._uploads.own
        offset, nbytes = first % ring.slots * ring.block_bytes, rows * ring.row_bytes
        target, source = self._copy_from + offset, self._host_address + offset
        if armed:
            reach(Point.BEFORE_OWN_UPLOAD, stream, first, stop)
        try:
            runtime.memcpyAsync(target, source, nbytes, runtime.memcpyHostToDevice, stream)
            self._log.record(stop, stream)
        except CudaError as error:
            raise failed(error) from error

    def blocks_queued(self) -> int:
        return blocks_recorded(self._words)

    def blocks_uploaded(self) -> int:
        return self._watcher.blocks_done()

    def blocks_finished(self) -> int:
        return self._releases.blocks_finished()

    def close(self) -> None:
        super().close()
        self._unpin()  # Like freeing, it first waits for the uploads that are left.


class MappedImporter(GpuRows):
    """Kernels read the host's slots in place. A lossy reader uploads its copies from them."""

    def __init__(self, ordinal: int, segment: Segment, stream: object) -> None:
        payload = segment.payload()
        super().__init__(segment, CudaStreams(ordinal, stream), Slab.map(ordinal, payload))
        self._copy_from, self._copy_kind = payload.ctypes.data, runtime.memcpyHostToDevice
        self._releases: WatchedReleases | None = None

    def release_recorder(self, log: memoryview) -> WatchedReleases:
        with on_gpu(self._ordinal, "make the reader's events"):
            self._releases = WatchedReleases(self._streams, self._ring.slots)
        return self._releases

    def cursor(self, seat: Seat, start: int, writer: Notifier) -> ReadCursor:
        if self._releases is None:
            return ReadCursor(self._segment, seat, start, None, writer)
        cursor = MappedCursor(self._segment, seat, start, writer, self._releases.flush)
        self._releases.pass_on = cursor.pass_on
        return cursor
