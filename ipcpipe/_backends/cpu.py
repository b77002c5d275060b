"""The CPU back end: the same protocol with no upload. Also any ring's CPU readers."""

from typing import Any

import numpy as np

from .interface import Array, HostSlots, PeerEvents, ReleaseRecorder, Streams, StreamTracker


class HostTracker:
    def note_current(self, streams: Streams) -> None:
        pass

    def note(self, streams: Streams, stream: object) -> None:
        _refuse_stream(stream)

    def export_dlpack(self, array: Array, streams: Streams, options: dict[str, Any]) -> Any:
        if options.get("max_version") is None and not array.flags.writeable:
            # DLPack before 1.0 cannot say "read-only", so NumPy would refuse the export.
            array = array.view()
            array.flags.writeable = True
        given = {key: value for key, value in options.items() if value is not None}
        return array.__dlpack__(**given)

    def dlpack_device(self) -> tuple[int, int]:
        return (1, 0)


class CpuExporter:
    def __init__(self, slots: HostSlots) -> None:
        self.handles: list[bytes] = []
        self.views = list(slots.blocks())
        self.tracker: StreamTracker = HostTracker()

    def submit(self, slot: int, nbytes: int, streams: Streams, until_flush: bool) -> None:
        pass

    def submit_array(self, slot: int, array: Array, until_flush: bool) -> None:
        copy_to_host(self.views[slot], array)

    def flush(self) -> None:
        pass

    def abandon(self, slot: int, streams: Streams) -> None:
        pass

    def download(self, slot: int, nbytes: int) -> None:
        pass

    def is_idle(self, slot: int) -> bool:
        return True

    def import_events(self, handles: list[bytes]) -> PeerEvents:
        raise AssertionError("a CPU ring seats only CPU readers")

    def check_health(self) -> None:
        pass

    def close(self) -> None:
        self.views = []


class CpuReleases:
    """Nothing is queued on the CPU, so a release is complete at once."""

    def release(self, index: int, streams: Streams, may_wait: bool) -> None:
        pass

    def flush(self) -> None:
        pass

    def is_done(self, index: int) -> bool:
        return True

    def close(self) -> None:
        pass


class CpuImporter:
    def __init__(self, slots: HostSlots) -> None:
        blocks = _read_only(slots.blocks())
        self.handles: list[bytes] = []
        self.views = list(blocks)
        self.all_rows: Array = blocks.reshape(-1, *slots.shape[1:])
        self.tracker: StreamTracker = HostTracker()
        self.releases: ReleaseRecorder = CpuReleases()
        self._download_flags = slots.download_flags if slots.filled_on_gpu else None
        self._buffers: dict[int, Array] = {}

    def is_ready(self, slot: int) -> bool:
        return self._download_flags is None or bool(self._download_flags[slot])

    def copy_rows(self, index: int, capacity: int, parts: list[tuple[int, int]]) -> Array:
        if index not in self._buffers:
            self._buffers[index] = np.empty_like(self.all_rows[:capacity])
        joined = self._buffers[index][: sum(rows for _, rows in parts)]
        np.concatenate([self.views[slot][:rows] for slot, rows in parts], out=joined)
        return _read_only(joined)

    def check_health(self) -> None:
        pass

    def close(self) -> None:
        self.views, self._buffers = [], {}
        self.all_rows = self._download_flags = None


class CpuDevice:
    name = "cpu"
    uuid: str | None = None

    def exporter(self, slots: HostSlots, stream: object) -> CpuExporter:
        _refuse_stream(stream)
        return CpuExporter(slots)

    def importer(
        self,
        slots: HostSlots,
        handles: list[bytes],
        stream: object,
        lease: object,
        unrecorded: memoryview,
    ) -> CpuImporter:
        _refuse_stream(stream)
        return CpuImporter(slots)

    def begin_range(self, label: str) -> None:
        pass

    def end_range(self) -> None:
        pass


def copy_to_host(view: Array, array: Array) -> None:
    """Fill the first rows of a host view from an array anywhere, and wait for it."""
    if isinstance(array, np.ndarray):
        view[: len(array)] = array
    elif len(array):
        from .cuda.arrays import download

        download(array, view[: len(array)])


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
