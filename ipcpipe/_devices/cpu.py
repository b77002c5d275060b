"""The CPU back end: the same protocol with no upload. Also any ring's CPU readers."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from .._protocol.read_cursor import ReadCursor
from .._protocol.reader_table import PeerEvents
from .._protocol.seats import Seat, Source
from .._protocol.segment import Segment
from .._protocol.snapshots import SnapshotCursor, SnapshotSource
from .._shm.semaphores import Notifier
from .interface import Array, Streams, StreamTracker, cut_into_slots, host_rows


class HostTracker:
    def __init__(self) -> None:
        self.follows_streams = False

    def note_current(self, streams: Streams) -> None:
        pass

    def note(self, streams: Streams, stream: object) -> None:
        _refuse_stream(stream)

    def complete(self, streams: Streams) -> None:
        pass

    def field_of(self, array: Array, dtype: np.dtype[Any], name: str) -> Array:
        return array[name]

    def bring_here(self, values: Any, dtype: np.dtype[Any]) -> Any:
        return values

    def export_dlpack(self, array: Array, streams: Streams, options: dict[str, Any]) -> Any:
        if options.get("max_version") is None and not array.flags.writeable:
            # DLPack before 1.0 cannot say "read-only", so NumPy would refuse the export.
            array = array.view()
            array.flags.writeable = True
        given = {key: value for key, value in options.items() if value is not None}
        return array.__dlpack__(**given)

    def dlpack_device(self) -> tuple[int, int]:
        return (1, 0)


class HostExporter:
    """Slots that the host fills, with nothing queued on them afterwards."""

    def __init__(self, segment: Segment) -> None:
        self.handles: list[bytes] = []
        self.all_rows: Array = host_rows(segment)
        self.views = cut_into_slots(self.all_rows, segment.description.shape[0])
        self.tracker: StreamTracker = HostTracker()

    def copy_in(self, row: int, array: Array, streams: Streams) -> None:
        copy_to_host(self.all_rows, row, array)

    def submit(self, first: int, stop: int, nbytes: int, streams: Streams) -> None:
        pass

    def download(self, first: int, stop: int, nbytes: int) -> None:
        pass

    def snapshot_source(self) -> SnapshotSource:
        raise AssertionError("a ring that the host fills has no snapshots")

    def abandon(self, streams: Streams) -> None:
        pass

    def blocks_done(self, head: int) -> int:
        return head

    def is_idle(self) -> bool:
        return True

    def flush(self) -> None:
        pass

    def check_health(self) -> None:
        pass

    def close(self) -> None:
        self.all_rows, self.views = None, []


class CpuImporter:
    ready: PeerEvents | None = None

    def __init__(self, segment: Segment, source: Source) -> None:
        self._source = source
        self.all_rows: Array = _read_only(host_rows(segment, spare=source == Source.SNAPSHOT))
        self.views = cut_into_slots(self.all_rows, segment.description.shape[0])
        self.tracker: StreamTracker = HostTracker()
        self._segment = segment
        self._buffers: dict[int, Array] = {}

    def release_recorder(self, log: memoryview) -> None:
        return None

    def watch_kernels(self, pass_on: Callable[[int], None]) -> None:
        return None

    def cursor(self, seat: Seat, start: int, writer: Notifier) -> ReadCursor:
        kind = SnapshotCursor if self._source == Source.SNAPSHOT else ReadCursor
        return kind(self._segment, seat, start, None, writer)

    def copy_rows(self, index: int, capacity: int, parts: list[range]) -> Array:
        if index not in self._buffers:
            self._buffers[index] = np.empty_like(self.all_rows[:capacity])
        joined = self._buffers[index][: sum(map(len, parts))]
        pieces = [_as_bytes(self.all_rows[part.start : part.stop]) for part in parts]
        np.concatenate(pieces, out=_as_bytes(joined))
        return _read_only(joined)

    def protect_copy(self, index: int, streams: Streams) -> None:
        pass

    def is_copy_free(self, index: int) -> bool:
        return True

    def check_health(self) -> None:
        pass

    def close(self) -> None:
        self.all_rows, self.views, self._buffers = None, [], {}


class CpuDevice:
    name = "cpu"
    uuid: str | None = None

    def exporter(self, segment: Segment, stream: object) -> HostExporter:
        _refuse_stream(stream)
        return HostExporter(segment)

    def importer(
        self, segment: Segment, source: Source, stream: object, lease: object
    ) -> CpuImporter:
        _refuse_stream(stream)
        return CpuImporter(segment, source)

    def import_events(self, handles: list[bytes]) -> PeerEvents:
        raise AssertionError("no reader of a CPU ring shares its events")

    def prepare_thread(self) -> None:
        pass

    def make_current(self) -> None:
        pass

    def beside_any_capture(self) -> AbstractContextManager[None]:
        return nullcontext()

    def begin_range(self, label: str) -> None:
        pass

    def end_range(self) -> None:
        pass


def copy_to_host(rows: Array, start: int, array: Array) -> None:
    """Fill some host rows from a NumPy array or a GpuSource, and wait for it."""
    if isinstance(array, np.ndarray):
        rows[start : start + len(array)] = array
    elif len(array):
        array.download(
            _as_bytes(rows[start : start + len(array)]).view(array.dtype).reshape(array.shape)
        )


def _as_bytes(rows: Array) -> Array:
    """NumPy would copy a structured array field by field."""
    return rows.reshape(-1).view(np.uint8)


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _refuse_stream(stream: object) -> None:
    if stream is not None:
        raise ValueError(
            "a CUDA stream was given for blocks that are in host memory, where nothing would "
            "wait for it. Leave the stream out and synchronise it yourself, or use a CUDA device."
        )
