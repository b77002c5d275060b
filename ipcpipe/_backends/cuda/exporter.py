"""The writer's end on a GPU: one exported slab, and a ready event per slot."""

from typing import Any

import cupy
import numpy as np

from ..cpu import HostTracker, copy_to_host
from ..interface import Array, HostSlots, Streams, StreamTracker
from .arrays import Borrowed, as_cupy
from .context import on_gpu, runtime, when_dropped
from .events import ImportedEvents, OwnEvents, local_events
from .memory import Slab
from .streams import CudaStreams
from .uploads import Uploads

_copy = runtime.memcpyAsync
_record = runtime.eventRecord
_query = runtime.eventQuery
_DOWNLOAD = runtime.memcpyDeviceToHost
_PORTABLE = 1
_FLAG_BYTES = 8


class CudaExporter:
    def __init__(self, ordinal: int, slots: HostSlots, stream: object) -> None:
        self._ordinal = ordinal
        self._streams = CudaStreams(ordinal, stream)
        self._filled_on_gpu = slots.filled_on_gpu
        self._block_bytes = slots.block_bytes
        self._host = slots.payload.ctypes.data
        self._host_views = list(slots.blocks())
        self._slab = Slab.allocate_for_export(ordinal, slots.payload.nbytes)
        self._device = self._slab.address
        self._own_events = OwnEvents(ordinal, slots.count)
        self._ready = self._own_events.events
        self._unpin = [self._pin(slots.payload)]
        self.handles = [self._slab.export(), *self._own_events.handles]
        self.views = self._host_views
        self.tracker: StreamTracker = HostTracker()
        if slots.filled_on_gpu:
            self._prepare_device_fill(slots)
        named = self._streams.named
        self._uploads = Uploads(
            ordinal,
            (self._host, self._device, next(iter(named), self._streams.own)),
            slots.block_bytes,
            self._ready,
            slots.covers.data,
            # Otherwise something may be queued behind an upload, and count on its being there.
            may_merge=not named and not slots.filled_on_gpu,
        )

    def _prepare_device_fill(self, slots: HostSlots) -> None:
        blocks = self._slab.view((slots.count, *slots.shape), slots.dtype)
        self.views = [blocks[slot] for slot in range(slots.count)]
        self.tracker = self._streams
        self._download_flags = slots.download_flags
        self._flag_address = slots.download_flags.ctypes.data
        self._unpin.append(self._pin(slots.download_flags))
        self._downloads = CudaStreams(self._ordinal, None)
        self._downloaded = local_events(self, self._ordinal, slots.count)
        self._sources: dict[int, Array] = {}
        self._last_stream = self._streams.own
        self._raised_flag = Slab.allocate(self._ordinal, _FLAG_BYTES)
        runtime.memsetAsync(self._raised_flag.address, 1, _FLAG_BYTES, self._downloads.own)

    def _pin(self, array: Array) -> Array:
        runtime.hostRegister(array.ctypes.data, array.nbytes, _PORTABLE)
        # The finalizer holds the array, so the memory is unpinned before it is unmapped.
        return when_dropped(self, self._ordinal, _unpin, array)

    def submit(self, slot: int, nbytes: int, streams: Streams, until_flush: bool) -> None:
        if not self._filled_on_gpu:
            self._uploads.submit(slot, nbytes, until_flush)
            return
        if streams:
            self._streams.note_current(streams)
        self._download_flags[slot] = 0
        self._last_stream = self._streams.record_after(self._ready[slot], streams)

    def submit_array(self, slot: int, array: Array, until_flush: bool) -> None:
        if not isinstance(array, np.ndarray):
            with on_gpu(self._ordinal, "copy an array into the ring"):
                current = cupy.cuda.get_current_stream()
                for stream in self._streams.named:
                    self._streams.order(stream, current.ptr)
                if self._filled_on_gpu:
                    self._copy_on_gpu(slot, array, current)
                    return
        view = self._host_views[slot]
        copy_to_host(view, array)
        self._uploads.submit(slot, view[: len(array)].nbytes, until_flush)
        if self._filled_on_gpu:
            self._download_flags[slot] = 0
            self._last_stream = self._uploads.stream

    def _copy_on_gpu(self, slot: int, array: Array, current: Any) -> None:
        cupy.copyto(self.views[slot][: len(array)], as_cupy(array))
        for stream in self._streams.named:
            self._streams.order(current.ptr, stream)
        if isinstance(array, Borrowed) and not self._streams.named:
            current.synchronize()  # We know of no stream to hold back its next write.
        self._sources[slot] = array  # Or its memory could be reused under the copy.
        self.submit(slot, 0, {current.ptr: current}, until_flush=False)

    def flush(self) -> None:
        self._uploads.flush()

    def abandon(self, slot: int, streams: Streams) -> None:
        if self._filled_on_gpu and streams:
            self._streams.note_current(streams)
            self._streams.record_after(self._ready[slot], streams)

    def download(self, slot: int, nbytes: int) -> None:
        if not self._filled_on_gpu:
            return
        offset, stream = slot * self._block_bytes, self._downloads.own
        flag = self._flag_address + slot * _FLAG_BYTES
        with on_gpu(self._ordinal, "download a block"):
            self._downloads.order(self._last_stream, stream)
            _copy(self._host + offset, self._device + offset, nbytes, _DOWNLOAD, stream)
            _copy(flag, self._raised_flag.address, _FLAG_BYTES, _DOWNLOAD, stream)
            _record(self._downloaded[slot], stream)

    def is_idle(self, slot: int) -> bool:
        if self._filled_on_gpu and _query(self._downloaded[slot]):
            return False
        return self._uploads.is_done(slot)

    def import_events(self, handles: list[bytes]) -> ImportedEvents:
        return ImportedEvents(self._ordinal, handles)

    def check_health(self) -> None:
        self._streams.check_health()
        self._uploads.flush()  # An interrupt or an error may have kept the alarm from it.

    def close(self) -> None:
        self._uploads.close()
        for unpin in self._unpin:
            unpin()
        self.views = self._host_views = []
        if self._filled_on_gpu:
            del self._download_flags
            self._sources.clear()


def _unpin(array: Array) -> None:
    runtime.hostUnregister(array.ctypes.data)
