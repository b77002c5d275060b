"""A ring's shared memory: opening it safely, and its regions by name."""

import mmap
import os
import stat
from contextlib import ExitStack, suppress

import numpy as np
import posix_ipc
from numpy.typing import NDArray

from . import layout
from .description import Description
from .errors import RingError
from .layout import BLOCK_METADATA_BYTES, DESCRIPTOR, HANDLE_BYTES, PAGE, Descriptor, Layout
from .locks import LockFile
from .names import segment_name, segment_path, semaphore_name

_pack_descriptor, _unpack_descriptor = DESCRIPTOR.pack, DESCRIPTOR.unpack_from
_DESCRIPTOR_BYTES = DESCRIPTOR.size


class Segment:
    """A mapped ring. `file` holds this endpoint's locks, and is closed by whoever opened it."""

    def __init__(
        self, file: LockFile, mapping: mmap.mmap, description: Description, regions: Layout
    ) -> None:
        self.file = file
        self.description = description
        self.layout = regions
        self.bytes = mapping
        # Aligned stores through a cast view are whole; `struct.pack_into` would zero first.
        self.words = memoryview(mapping).cast("Q")
        self._descriptors = list(range(regions.descriptors, regions.downloaded, DESCRIPTOR.size))

    def writer_lives(self) -> bool:
        return self.file.held_by_another(layout.LIVE_LOCK)

    def semaphore_name(self, seat: int | None) -> str:
        return semaphore_name(self.description.name, self.description.generation, seat)

    def payload(self) -> NDArray[np.uint8]:
        nbytes = self.description.slots * self.description.block_bytes
        return np.frombuffer(self.bytes, np.uint8, nbytes, self.layout.payload)

    def slot_words(self, region: int) -> NDArray[np.uint64]:
        return np.frombuffer(self.bytes, np.uint64, self.description.slots, region)

    def descriptor(self, slot: int) -> Descriptor:
        return _unpack_descriptor(self.bytes, self._descriptors[slot])

    def block_metadata(self, slot: int, nbytes: int) -> bytes:
        start = self.layout.block_metadata + slot * BLOCK_METADATA_BYTES
        return self.bytes[start : start + nbytes]

    def describe_block(self, slot: int, descriptor: Descriptor, metadata: bytes) -> None:
        start = self._descriptors[slot]
        self.bytes[start : start + _DESCRIPTOR_BYTES] = _pack_descriptor(*descriptor)
        if metadata:
            self.store(self.layout.block_metadata + slot * BLOCK_METADATA_BYTES, metadata)

    def handles(self, seat: int | None) -> list[bytes]:
        """A seat's release events; or with None the writer's memory, then its ready events."""
        start = self._handles_offset(seat)
        stop = start + (self.description.slots + (seat is None)) * HANDLE_BYTES
        return [self.bytes[at : at + HANDLE_BYTES] for at in range(start, stop, HANDLE_BYTES)]

    def store_handles(self, seat: int | None, handles: list[bytes]) -> None:
        self.store(self._handles_offset(seat), b"".join(handles))

    def _handles_offset(self, seat: int | None) -> int:
        if seat is None:
            return self.layout.writer_handles
        return self.layout.reader_handles + seat * self.description.slots * HANDLE_BYTES

    def store(self, offset: int, data: bytes) -> None:
        self.bytes[offset : offset + len(data)] = data

    def unmap(self) -> None:
        self.words.release()
        with suppress(BufferError):  # A user's view is left, and the mapping goes with that.
            self.bytes.close()
        del self.bytes


def open_file(ring: str, *, create: bool = False) -> LockFile | None:
    """Open the file that has the ring's name, whatever is in it."""
    flags = posix_ipc.O_CREAT if create else 0
    try:
        file = LockFile(lambda: posix_ipc.SharedMemory(segment_name(ring), flags, 0o600).fd)
    except posix_ipc.ExistentialError:
        return None
    except posix_ipc.PermissionsError:
        raise RingError(
            f"no permission to open {segment_path(ring)}. Run as the user who made ring "
            f"{ring!r}, or use another name."
        ) from None
    except (OSError, ValueError, MemoryError) as error:
        raise RingError(
            f"cannot open {segment_path(ring)}: {error}. Check what has that path and the "
            "limit on open files, or use another name."
        ) from None
    return file


def read_first_page(ring: str, file: LockFile) -> bytes:
    """Empty if no writer has got that far. Refuses a file that is not ours."""
    if stat.S_ISREG(os.fstat(file.fd).st_mode):
        page = os.pread(file.fd, PAGE, 0)
        if layout.MAGIC.startswith(page[: len(layout.MAGIC)]):
            return page
    raise RingError(
        f"{segment_path(ring)} is not an ipcpipe ring. Remove that file, or use another name."
    )


def map_file(ring: str, file: LockFile, nbytes: int) -> mmap.mmap | None:
    """Map through a second descriptor. None if the name has gone to another file meanwhile."""
    twin = open_file(ring)
    if twin is None:
        return None
    try:
        return mmap.mmap(twin.fd, nbytes) if os.path.sameopenfile(twin.fd, file.fd) else None
    finally:
        twin.close()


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
    regions = Layout.of(slots, block_bytes, words[layout.DESCRIPTION_BYTES])
    size = os.fstat(file.fd).st_size
    if size < regions.size:
        raise _unusable(ring, f"is truncated to {size} of {regions.size} bytes")
    encoded = os.pread(file.fd, words[layout.DESCRIPTION_BYTES], regions.description)
    with suppress(ValueError, TypeError, LookupError):
        found = Description.decode(encoded)
        if (found.name, found.slots, found.block_bytes) == (ring, slots, block_bytes):
            return found, regions
    raise _unusable(ring, "has a damaged header")


def _unusable(ring: str, fault: str) -> RingError:
    return RingError(f"{segment_path(ring)} {fault}. Restart the writer, which replaces it.")
