"""A ring that the host fills: each publish is uploaded at once, or with its neighbours."""

import threading
from typing import NamedTuple

import cupy
import numpy as np

from ..._faults import Point, armed, reach
from ..._protocol.description import Description
from ..._protocol.records import RecordLog
from ..._protocol.segment import Segment
from ..cpu import HostExporter
from ..interface import Array, Streams
from .context import CudaError, failed, on_gpu, runtime
from .exports import Exports
from .flush_timer import FlushTimer

# A block waits for its neighbours only behind a backlog that outlasts the longest such wait.
BACKLOG_BYTES = 32 << 20
_LONGEST_WAIT = 0.0005
_MOST_BLOCKS = 16


def uploading_exporter(ordinal: int, segment: Segment, stream: object) -> "UploadingExporter":
    ring = segment.description
    # On the user's stream, something may be queued behind an upload and count on its being there.
    if stream is None and _most_blocks(ring) > 1 and _backlog(ring) <= ring.slots // 2:
        return MergingExporter(ordinal, segment)
    return UploadingExporter(ordinal, segment, stream)


def _backlog(ring: Description) -> int:
    return max(ring.slots // 4, -(-BACKLOG_BYTES // ring.block_bytes))


def _most_blocks(ring: Description) -> int:
    return min(ring.slots // 8, _MOST_BLOCKS)


class UploadingExporter(HostExporter):
    def __init__(self, ordinal: int, segment: Segment, stream: object) -> None:
        super().__init__(segment)
        ring = segment.description
        self._slots, self._block_bytes = ring.slots, ring.block_bytes
        self._exports = exports = Exports(ordinal, segment, stream)
        self.handles = exports.handles
        self._log = RecordLog(exports.ready_log, exports.ready, runtime.eventRecord, ring.slots)

    def copy_in(self, row: int, array: Array, streams: Streams) -> None:
        own = self._exports.streams
        if own.named and not isinstance(array, np.ndarray):
            with on_gpu(own.ordinal, "copy an array into the ring"):
                own.order(self._exports.upload_stream, cupy.cuda.get_current_stream().ptr)
        super().copy_in(row, array, streams)

    def submit(self, first: int, stop: int, nbytes: int, streams: Streams) -> None:
        exports = self._exports
        if armed:
            reach(Point.BEFORE_UPLOAD, exports.upload_stream, first, stop)
        try:
            exports.upload(first % self._slots * self._block_bytes, nbytes)
            self._log.record(stop, exports.upload_stream)
        except CudaError as error:
            raise failed(error) from error

    def blocks_done(self, head: int) -> int:
        return self._exports.blocks_ready()

    def is_idle(self) -> bool:
        return self._log.is_idle()

    def check_health(self) -> None:
        self._exports.streams.check_health()

    def close(self) -> None:
        self._exports.unpin()
        super().close()


class _Upload(NamedTuple):
    first: int
    stop: int
    nbytes: int


class MergingExporter(UploadingExporter):
    """Each copy and its record leave the link idle for some microseconds, so fewer is faster."""

    def __init__(self, ordinal: int, segment: Segment) -> None:
        super().__init__(ordinal, segment, None)
        self._backlog = _backlog(segment.description)
        self._most_blocks = _most_blocks(segment.description)
        self._put_off: _Upload | None = None
        self._lock = threading.RLock()  # The collector may close a writer on the timer's thread.
        self._timer = FlushTimer(ordinal, _LONGEST_WAIT)

    def submit(self, first: int, stop: int, nbytes: int, streams: Streams) -> None:
        is_backed_up = self._exports.blocks_ready() <= first - self._backlog
        if not is_backed_up and self._put_off is None:
            super().submit(first, stop, nbytes, streams)
            return
        with self._lock:
            if (earlier := self._put_off) is not None:
                first, nbytes = earlier.first, earlier.nbytes + nbytes
            self._put_off = _Upload(first, stop, nbytes)
            touches_next = nbytes == (stop - first) * self._block_bytes and stop % self._slots
            if is_backed_up and touches_next and stop - first < self._most_blocks:
                self._timer.set(self.flush)
            else:
                self.flush()

    def is_idle(self) -> bool:
        return self._put_off is None and super().is_idle()

    def flush(self) -> None:
        with self._lock:
            if self._put_off is not None:
                super().submit(*self._put_off, {})
                self._put_off = None

    def close(self) -> None:
        with self._lock:
            self._put_off = None
        self._timer.close()
        super().close()
