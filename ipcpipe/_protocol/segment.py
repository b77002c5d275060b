"""A ring's shared memory: opening it safely, and its regions by name."""

import mmap
import os
import stat
from contextlib import ExitStack, suppress

import numpy as np
from numpy.typing import NDArray

from .._errors import RingError
from .._shm.fences import fence
from .._shm.files import map_file, open_file
from .._shm.locks import LockFile
from .._shm.names import segment_path, semaphore_name
from . import layout
from .description import Description
from .layout import HANDLE_BYTES, PAGE, STOPS, WORD, Layout, release_events_for, seat_word


class Segment:
    """A mapped ring. `file` holds this endpoint's locks, and is closed by whoever opened it."""

    def __init__(
        self, file: LockFile, mapping: mmap.mmap, description: Description, regions: Layout
    ) -> None:
        self.file = file
        self.description = description
        self.layout = regions
        self._mappings = [mapping]  # Empty once unmapped.
        self.bytes = memoryview(mapping)
        # Aligned stores through a cast view are whole; `struct.pack_into` would zero first.
        self.words = self.bytes.cast("Q")
        self._ranges: dict[tuple[int, int], memoryview] = {}
        self.own_seats: set[int] = set()  # Locked through `file`, which cannot see its own locks.

    def writer_lives(self) -> bool:
        return self.file.held_by_another(layout.LIVE_LOCK)

    def is_live(self) -> bool:
        return self.writer_lives() and self.words[layout.STATE] == layout.READY

    def is_draining(self) -> bool:
        """Whether the writer has closed it, and still waits for readers."""
        return self.writer_lives() and self.words[layout.STATE] == layout.CLOSED

    def writer_pid(self) -> int:
        return self.words[layout.PID]

    def semaphore_name(self, seat: int | str | None) -> str:
        return semaphore_name(self.description.name, self.description.generation, seat)

    def array(self, start: int, nbytes: int) -> NDArray[np.uint8]:
        """Bytes that stay mapped for as long as the array lives."""
        return np.frombuffer(self._mappings[0], np.uint8, nbytes, start)

    def payload(self) -> NDArray[np.uint8]:
        ring = self.description
        return self.array(self.layout.payload, ring.slots * ring.block_bytes)

    def spare_slot(self) -> NDArray[np.uint8]:
        return self.array(self.layout.spare_slot, self.description.block_bytes)

    def word_range(self, first: int, count: int) -> memoryview:
        """A view that stops working at `unmap`."""
        return self._ranges.setdefault((first, count), self.words[first : first + count])

    def ready_log(self) -> memoryview:
        return self.word_range(self.layout.ready_log // WORD, STOPS + self.description.slots)

    def release_log(self, seat: int) -> memoryview:
        events = release_events_for(self.description.slots)
        return self.word_range(seat_word(seat, layout.RELEASE_LOG), STOPS + events)

    def group_table_word(self, seat: int) -> int:
        return self.layout.group_tables // WORD + seat * self.description.slots * layout.GROUP_WORDS

    def writer_handles(self) -> list[bytes]:
        """The writer's GPU memory, then its ready events."""
        return self.handles(self.layout.writer_handles, 1 + self.description.slots)

    def handles(self, start: int, count: int) -> list[bytes]:
        return [self.load(start + index * HANDLE_BYTES, HANDLE_BYTES) for index in range(count)]

    def lock_for_import(self, lease: LockFile, *, while_draining: bool) -> bool:
        """Keep the writer from freeing its GPU memory while `lease` is open. False if too late."""
        lease.try_lock(layout.IMPORTER_LOCK, shared=True)
        fence()  # IMPORT: either the writer sees this lock, or we see that it has ended.
        # A writer gives up its own lock before it looks for this one, however the ring ended.
        return self.is_live() or (while_draining and self.is_draining())

    def load(self, offset: int, nbytes: int) -> bytes:
        return self.bytes[offset : offset + nbytes].tobytes()

    def store(self, offset: int, data: bytes) -> None:
        self.bytes[offset : offset + len(data)] = data

    def unmap(self) -> None:
        """May be repeated."""
        for view in (*self._ranges.values(), self.words, self.bytes):
            view.release()
        for mapping in self._mappings:
            with suppress(BufferError):  # A user's array is left, and the mapping goes with that.
                mapping.close()
        self._mappings.clear()


def read_first_page(ring: str, file: LockFile) -> bytes:
    """Empty if no writer has got that far. Refuses a file that is not ours."""
    if stat.S_ISREG(os.fstat(file.fd).st_mode):
        page = os.pread(file.fd, PAGE, 0)
        if layout.MAGIC.startswith(page[: len(layout.MAGIC)]):
            return page
    raise RingError(
        f"{segment_path(ring)} is not an ipcpipe ring. Remove that file, or use another name."
    )


def open_segment(ring: str) -> Segment | None:
    """Map a ring that has been ready, dead or alive. Nothing is mapped until it is checked."""
    with ExitStack() as undo:
        file = open_file(ring)
        if file is None:
            return None
        undo.callback(file.close)
        checked = _check_contents(ring, file)
        if checked is None:
            return None
        description, regions = checked
        mapping = map_file(ring, file, regions.size)
        if mapping is None:
            return None
        undo.pop_all()
        return Segment(file, mapping, description, regions)


def _check_contents(ring: str, file: LockFile) -> tuple[Description, Layout] | None:
    page = read_first_page(ring, file)
    if not page:
        return None
    if len(page) < PAGE:
        raise _unusable(ring, f"is truncated to {len(page)} bytes")
    words = memoryview(page).cast("Q")
    if words[layout.VERSION_WORD] != layout.VERSION:
        raise RingError(
            f"ring {ring!r} has layout version {words[layout.VERSION_WORD]}, and this ipcpipe "
            f"uses version {layout.VERSION}. Run the same release in every process, and "
            "restart the writer."
        )
    if words[layout.STATE] == layout.STARTING:
        return None
    slots, block_bytes = words[layout.SLOTS], words[layout.BLOCK_BYTES]
    spare, inputs = words[layout.SPARE_SLOTS], words[layout.COUNTED_INPUTS]
    sizes = slots, block_bytes, words[layout.MASK_BYTES], spare, inputs
    regions = Layout.of(*sizes, words[layout.DESCRIPTION_BYTES])
    size = os.fstat(file.fd).st_size
    if size < regions.size:
        raise _unusable(ring, f"is truncated to {size} of {regions.size} bytes")
    encoded = os.pread(file.fd, words[layout.DESCRIPTION_BYTES], regions.description)
    with suppress(ValueError, TypeError, LookupError):
        found = Description.decode(encoded)
        if found.name == ring and found.sizes == sizes:
            return found, regions
    raise _unusable(ring, "has a damaged header")


def _unusable(ring: str, fault: str) -> RingError:
    return RingError(f"{segment_path(ring)} {fault}. Restart the writer, which replaces it.")
