"""A reader's end on a GPU: the writer's slab and ready events, and private copies of rows."""

from typing import NamedTuple

import numpy as np

from ..._protocol.reader_table import PeerEvents
from ..._protocol.segment import Segment
from ..interface import Array, DeviceError, Streams, StreamTracker, cut_into_slots
from .context import on_gpu, runtime
from .events import ImportedEvents, LocalEvents
from .memory import Slab
from .releases import Releases
from .streams import CudaStreams


class _Buffer(NamedTuple):
    rows: Array
    last_use: LocalEvents


class CudaImporter:
    def __init__(self, ordinal: int, segment: Segment, stream: object, lease: object) -> None:
        ring, self._ordinal = segment.description, ordinal
        self._slots, self._row_bytes = ring.slots, ring.row_bytes
        self._streams = CudaStreams(ordinal, stream)
        self.tracker: StreamTracker = self._streams
        memory, *events = segment.writer_handles()
        slab = Slab.open(ordinal, memory, lease)
        self._lease = lease  # In the writer's process, it keeps the ready events from reuse.
        self._address = slab.address
        self._ready = ImportedEvents(ordinal, events)
        if problem := self._ready.check():
            raise DeviceError(problem)
        self.ready: PeerEvents | None = self._ready
        shape = (ring.slots * ring.shape[0], *ring.shape[1:])
        self.all_rows = slab.view(shape, np.dtype(ring.dtype))
        self.views = cut_into_slots(self.all_rows, ring.shape[0])
        self._buffers: dict[int, _Buffer] = {}
        self._copies: CudaStreams | None = None

    def release_recorder(self, log: memoryview) -> Releases:
        # A writer in this process may take turns with us, and want a slot back at once.
        with on_gpu(self._ordinal, "make the reader's events"):
            return Releases(self._streams, log, self._slots, may_merge=not self._ready.are_our_own)

    def copy_rows(self, index: int, capacity: int, parts: list[range]) -> Array:
        with on_gpu(self._ordinal, "copy a block"):
            # Not the tracker's stream: that one waits behind the user's kernels.
            self._copies = self._copies or CudaStreams(self._ordinal, None)
            if index not in self._buffers:
                slab = Slab.allocate(self._ordinal, capacity * self._row_bytes)
                rows = slab.view((capacity, *self.all_rows.shape[1:]), self.all_rows.dtype)
                self._buffers[index] = _Buffer(rows, LocalEvents(self._ordinal, 1))
            buffer, filled = self._buffers[index].rows, 0
            for part in parts:
                runtime.memcpyAsync(
                    buffer.data.ptr + filled * self._row_bytes,
                    self._address + part.start * self._row_bytes,
                    len(part) * self._row_bytes,
                    runtime.memcpyDeviceToDevice,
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
        self._ready.close()
        self.all_rows = self._lease = None
        self.views, self._buffers = [], {}
