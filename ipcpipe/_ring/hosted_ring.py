"""Everything that a writer opens for its ring, and how it is given back."""

import os
import time
from contextlib import suppress
from dataclasses import replace

from .._devices.interface import Device, Exporter
from .._errors import RingError
from .._protocol import ownership
from .._protocol.description import Description
from .._protocol.layout import MAX_SLOTS
from .._protocol.segment import Segment
from .._protocol.write_cursor import WriteCursor
from .._shm.files import free_bytes, open_file
from .._shm.locks import LockFile
from .._shm.names import SHM, segment_path
from .._shm.semaphores import Listener
from .closers import Closers
from .snapshot_server import SnapshotServer

_TAKEOVER_SECONDS = 2.0  # How long another process may take to remove a dead ring.

# Processes share a GPU in time slices, and depth lets each get through many blocks per slice.
_GPU_RING_BYTES = 256 << 20
_CPU_RING_BYTES = 32 << 20
_FEWEST_DEFAULT_SLOTS, _MOST_DEFAULT_SLOTS = 4, 256

# Closed rings whose GPU memory a reader still has imported. Freeing that is undefined.
_retired: dict[LockFile, Exporter] = {}
# Closed rings whose copies never finished, so that their memory can never be unpinned.
_stuck: list[Exporter] = []


class HostedRing:
    """It starts empty, so that `close` can undo an `open` that stopped at any point."""

    segment: Segment
    exporter: Exporter
    cursor: WriteCursor
    listener: Listener
    snapshots: SnapshotServer

    def __init__(self, name: str) -> None:
        self._name = name
        self._file: LockFile | None = None
        self._closers = Closers()
        self.may_have_readers = False

    def open(self, wanted: Description, device: Device, stream: object, mode: int) -> None:
        """Make the ring, but let nobody in yet. No `slots` stands for the default."""
        free_retired_memory()
        self._closers.add(free_retired_memory, self._close_file)
        file = self._take_name()
        slots = wanted.slots or _default_slots(wanted.block_bytes, wanted.claims, device)
        description = replace(wanted, slots=slots, device=device.name, gpu_uuid=device.uuid)
        self.segment = ownership.build_segment(file, description, mode)
        self._closers.add(self.segment.unmap)
        self.exporter = device.exporter(self.segment, stream)
        self._closers.add(lambda: self._retire_exporter(file))
        self.cursor = WriteCursor(self.segment, device.import_events)
        self._closers.add(self.cursor.readers.close)
        self.listener = Listener(self.segment.semaphore_name(None))
        self._closers.add(self.listener.close)
        self.snapshots = SnapshotServer()
        self._closers.add(self.snapshots.close)
        if description.spare_slots:
            self.snapshots.open(self.segment, device, self.exporter.snapshot_source())

    def let_readers_in(self) -> None:
        self._closers.add(lambda: ownership.give_up_name(self.segment.file))
        self._closers.add(lambda: self.cursor.end(cleanly=False))  # Unless it has been ended.
        self.may_have_readers = True
        self.cursor.open(self.exporter.handles)

    def close(self) -> None:
        """May be interrupted and repeated."""
        self._closers.run()

    def _close_file(self) -> None:
        file = self._file
        if file is not None and not (self.may_have_readers and file in _retired):
            _retired.pop(file, None)
            file.close()
        if not self.may_have_readers:  # Otherwise the cursor's `end` has removed it.
            with suppress(RingError):
                ownership.remove_if_dead(self._name)

    def _take_name(self) -> LockFile:
        give_up = time.monotonic() + _TAKEOVER_SECONDS
        while True:
            file = self._file = open_file(self._name, create=True)
            if file is None:
                raise RingError(
                    f"cannot create {segment_path(self._name)}. Mount a tmpfs on {SHM}."
                )
            if ownership.try_to_take_name(self._name, file, is_last_try=time.monotonic() > give_up):
                return file
            file.close()
            time.sleep(0.001)

    def _retire_exporter(self, file: LockFile) -> None:
        if hasattr(self, "exporter"):
            if self.exporter.is_idle():
                self.exporter.close()
            else:
                _stuck.append(self.exporter)
            _retired[file] = self.exporter
            del self.exporter


def _default_slots(block_bytes: int, claims: int, device: Device) -> int:
    wanted = (_CPU_RING_BYTES if device.uuid is None else _GPU_RING_BYTES) // block_bytes
    slots = min(max(wanted, _FEWEST_DEFAULT_SLOTS), _MOST_DEFAULT_SLOTS)
    slots = min(slots + claims - 1, MAX_SLOTS)  # Open claims leave readers as much room as ever.
    free = free_bytes()
    return slots if free is None else min(slots, max(2, free // 2 // block_bytes))


def free_retired_memory() -> None:
    """Free the GPU memory of closed rings that no reader has imported any more."""
    for file, exporter in list(_retired.items()):
        with suppress(OSError, ValueError):  # Another thread has just done it.
            if not ownership.is_imported(file) and _retired.pop(file, None) is exporter:
                file.close()


os.register_at_fork(after_in_child=_retired.clear)
