"""Taking a ring's name, from nobody or from the dead, and giving it up."""

import errno
import os

from .._errors import RingError, RingExists
from .._faults import Point, reach
from .._shm.files import free_bytes, is_private, map_file, open_file, still_has_name, unlink_file
from .._shm.locks import LockFile
from .._shm.names import SHM, segment_path, semaphore_name, semaphores_of
from .._shm.semaphores import create_semaphore, remove_semaphore
from . import layout
from .description import Description
from .layout import PAGE, SEATS, Layout
from .segment import Segment, read_first_page
from .snapshots import SNAPSHOTS

_SEMAPHORE_BYTES = (SEATS + 2) * PAGE


def try_to_take_name(ring: str, file: LockFile, *, is_last_try: bool) -> bool:
    """Lock the file that has the ring's name as its live owner's, if that file is new and empty.

    After False, close the file, open the name again and try that.
    """
    reach(Point.BEFORE_OWNER_LOCK)
    if not file.try_lock(layout.OWNER_LOCK):
        if is_last_try or file.held_by_another(layout.LIVE_LOCK):
            raise RingExists(
                f"ring {ring!r} already has a live writer{_pid_note(ring, file)}. "
                "Stop that writer, or use another name."
            )
        return False  # Another process is removing a dead ring.
    if not still_has_name(ring, file):
        return False
    if read_first_page(ring, file) or not is_private(file):
        remove_ring(ring, file)  # Readers may still map a used file, so it is never used again.
        return False
    file.try_lock(layout.LIVE_LOCK)
    reach(Point.NAME_TAKEN)
    return True


def give_up_name(file: LockFile) -> None:
    file.unlock(layout.LIVE_LOCK)
    file.unlock(layout.OWNER_LOCK)


def is_imported(file: LockFile) -> bool:
    """Whether any reader may still have the GPU memory of this file's ring open."""
    return file.held_by_another(layout.IMPORTER_LOCK)


def remove_if_dead(ring: str) -> bool:
    # Created if need be: even semaphores with no segment are removed only under the owner lock.
    file = open_file(ring, create=True)
    if file is None:
        return False
    try:
        is_ours = os.geteuid() == os.fstat(file.fd).st_uid or not os.geteuid()
        reach(Point.BEFORE_OWNER_LOCK)
        if not (is_ours and file.try_lock(layout.OWNER_LOCK) and still_has_name(ring, file)):
            return False
        read_first_page(ring, file)
        remove_ring(ring, file)
        return True
    finally:
        file.close()


def remove_ring(ring: str, file: LockFile) -> None:
    """Unlink the ring, if the name is still this file's. The caller holds the owner lock."""
    if not still_has_name(ring, file):
        return
    # The segment goes last: while anything is left, the next owner finds it by that.
    for name in semaphores_of(ring):
        remove_semaphore(name)
    reach(Point.SEMAPHORES_REMOVED)
    unlink_file(ring)


def build_segment(file: LockFile, description: Description, mode: int) -> Segment:
    """Fill a file whose name we have taken with a ring that is STARTING, and make semaphores."""
    ring, encoded = description.name, description.encode()
    regions = Layout.of(*description.sizes, len(encoded))
    needed, free = regions.size + _SEMAPHORE_BYTES, free_bytes()
    if free is not None and needed > free:
        raise _no_room(description, needed)
    try:
        os.fchmod(file.fd, mode)
        os.pwrite(file.fd, _first_page(description, len(encoded)), 0)
        reach(Point.HEADER_WRITTEN)
        os.posix_fallocate(file.fd, 0, regions.size)  # Or a full /dev/shm would be SIGBUS later.
        os.pwrite(file.fd, encoded, regions.description)
        for seat in (None, *range(SEATS), *[SNAPSHOTS] * description.spare_slots):
            create_semaphore(semaphore_name(ring, description.generation, seat), mode)
        reach(Point.SEMAPHORES_MADE)
        mapping = map_file(ring, file, regions.size)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.ENOMEM, errno.EFBIG, errno.EDQUOT):
            raise _no_room(description, needed) from None
        raise
    if mapping is None:
        raise RingError(f"{segment_path(ring)} was removed while it was being made. Try again.")
    return Segment(file, mapping, description, regions)


def _first_page(description: Description, description_bytes: int) -> bytearray:
    page = bytearray(layout.MAGIC.ljust(PAGE, b"\0"))
    words = memoryview(page).cast("Q")
    words[layout.VERSION_WORD] = layout.VERSION
    words[layout.SLOTS] = description.slots
    words[layout.BLOCK_BYTES] = description.block_bytes
    words[layout.MASK_BYTES] = description.mask_bytes
    words[layout.SPARE_SLOTS] = description.spare_slots
    words[layout.COUNTED_INPUTS] = description.counted_inputs
    words[layout.DESCRIPTION_BYTES] = description_bytes
    words[layout.PID] = os.getpid()
    return page


def _no_room(description: Description, needed: int) -> RingError:
    free = free_bytes()
    room = "cannot supply that" if free is None else f"has {free:,} free"
    return RingError(
        f"ring {description.name!r} needs {needed:,} bytes for {description.slots} slots of "
        f"{description.block_bytes:,}, and {SHM} {room}. Use fewer slots or smaller blocks, "
        f"or enlarge {SHM} (in Docker, shm_size)."
    )


def _pid_note(ring: str, file: LockFile) -> str:
    page = read_first_page(ring, file)
    return f" (pid {memoryview(page).cast('Q')[layout.PID]})" if len(page) == PAGE else ""
