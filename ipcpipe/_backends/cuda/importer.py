"""A reader's end on a GPU: the writer's slab and ready events, and its own release events."""

from ..._protocol.ordering import keep_order
from ..interface import Array, HostSlots, ReleaseRecorder, StreamTracker
from .context import on_gpu, runtime
from .events import ImportedEvents
from .memory import Slab
from .releases import Releases
from .streams import CudaStreams
from .uploads import UNSENT


class CudaImporter:
    def __init__(
        self,
        ordinal: int,
        slots: HostSlots,
        handles: list[bytes],
        stream: object,
        lease: object,
        unrecorded: memoryview,
    ) -> None:
        self._ordinal = ordinal
        self._block_bytes = slots.block_bytes
        self._row_bytes = slots.block_bytes // slots.shape[0]
        self._streams = CudaStreams(ordinal, stream)
        self.tracker: StreamTracker = self._streams
        slab = Slab.open(ordinal, handles[0], lease)
        self._lease = lease  # In the writer's process, it keeps the ready events from reuse.
        self._address = slab.address
        self._ready = ImportedEvents(ordinal, handles[1:])
        for slot in range(slots.count):  # Now, while the writer is known to be alive.
            self._ready.open(slot)
        rows = slots.shape[0]
        self.all_rows = slab.view((slots.count * rows, *slots.shape[1:]), slots.dtype)
        self.views = [self.all_rows[slot * rows : (slot + 1) * rows] for slot in range(slots.count)]
        self._buffers: dict[int, Array] = {}
        self._copies: CudaStreams | None = None
        self._covers = slots.covers.data
        # A writer in this process may take turns with us, and want a slot back at once.
        releases = Releases(
            self._streams, slots.count, unrecorded, may_merge=not self._ready.are_our_own
        )
        self.releases: ReleaseRecorder = releases
        self.handles = releases.handles

    def is_ready(self, slot: int) -> bool:
        cover = self._covers[slot]
        keep_order()
        return cover != UNSENT and self._ready.is_done(cover - 1 if cover else slot)

    def copy_rows(self, index: int, capacity: int, parts: list[tuple[int, int]]) -> Array:
        with on_gpu(self._ordinal, "copy a block"):
            # Not the tracker's stream: that one waits behind the user's kernels.
            self._copies = self._copies or CudaStreams(self._ordinal, None)
            if index not in self._buffers:
                slab = Slab.allocate(self._ordinal, capacity * self._row_bytes)
                shape = (capacity, *self.all_rows.shape[1:])
                self._buffers[index] = slab.view(shape, self.all_rows.dtype)
            buffer, filled = self._buffers[index], 0
            for slot, rows in parts:
                runtime.memcpyAsync(
                    buffer.data.ptr + filled * self._row_bytes,
                    self._address + slot * self._block_bytes,
                    rows * self._row_bytes,
                    runtime.memcpyDeviceToDevice,
                    self._copies.own,
                )
                filled += rows
            runtime.streamSynchronize(self._copies.own)
        return buffer[:filled]

    def check_health(self) -> None:
        self._streams.check_health()
        self.releases.flush()  # An error may have kept the alarm from it.

    def close(self) -> None:
        self._covers.release()
        self._ready.close()
        self.releases.close()
        self.views, self._buffers = [], {}
        self.all_rows = self._lease = None
