"""Taking a ring's name, from nobody or from the dead, and giving it up."""

import errno
import os
import time

import posix_ipc

from . import layout
from .bells import create_semaphore, remove_semaphore
from .description import Description
from .errors import RingError, RingExists
from .layout import PAGE, SEATS, Layout
from .locks import LockFile
from .names import SHM, segment_name, segment_path, semaphore_name, semaphores_of
from .segment import Segment, map_file, open_file, read_first_page

_TAKEOVER_SECONDS = 2.0  # How long another process may take to remove a dead ring.
_SEMAPHORE_BYTES = (SEATS + 1) * PAGE


def take_name(ring: str) -> LockFile:
    """Return a new, empty file under the ring's name, locked as its live owner's."""
    give_up = time.monotonic() + _TAKEOVER_SECONDS
    while True:
        file = open_file(ring, create=True)
        if file is None:
            raise RingError(f"cannot create {segment_path(ring)}. Mount a tmpfs on {SHM}.")
        try:
            if file.try_lock(layout.OWNER_LOCK):
                if _still_named(ring, file):
                    if not read_first_page(ring, file) and _is_private(file):
                        file.try_lock(layout.LIVE_LOCK)
                        return file
                    # Readers may still map a used file, so it is never initialised again.
                    remove_ring(ring, file)
            elif file.held_by_another(layout.LIVE_LOCK) or time.monotonic() > give_up:
                raise RingExists(
                    f"ring {ring!r} already has a live writer{_pid_note(ring, file)}. "
                    "Stop that writer, or use another name."
                )
            else:
                time.sleep(0.002)
        except BaseException:
            file.close()
            raise
        file.close()


def remove_if_dead(ring: str) -> bool:
    # Created if need be: even semaphores with no segment are removed only under the owner lock.
    file = open_file(ring, create=True)
    if file is None:
        return False
    try:
        is_ours = os.geteuid() == os.fstat(file.fd).st_uid or not os.geteuid()
        if not (is_ours and file.try_lock(layout.OWNER_LOCK) and _still_named(ring, file)):
            return False
        read_first_page(ring, file)
        remove_ring(ring, file)
        return True
    finally:
        file.close()


def remove_ring(ring: str, file: LockFile) -> None:
    """Unlink the ring, if the name is still this file's. The caller holds the owner lock."""
    if not _still_named(ring, file):
        return
    # The segment goes last: while anything is left, the next owner finds it by that.
    for name in semaphores_of(ring):
        remove_semaphore(name)
    try:
        posix_ipc.unlink_shared_memory(segment_name(ring))
    except posix_ipc.PermissionsError:
        raise RingError(
            f"{segment_path(ring)} was left by another user. Have them remove it, or use "
            "another name."
        ) from None


def free_bytes() -> int | None:
    """The room in /dev/shm, or None where it has no limit."""
    usage = os.statvfs(SHM)
    return usage.f_bavail * usage.f_frsize if usage.f_blocks else None


def build_segment(file: LockFile, description: Description, mode: int) -> Segment:
    """Fill the file from `take_name` with a ring that is STARTING, and make its semaphores."""
    ring, encoded = description.name, description.encode()
    regions = Layout.of(description.slots, description.block_bytes, len(encoded))
    needed, free = regions.size + _SEMAPHORE_BYTES, free_bytes()
    if free is not None and needed > free:
        raise _no_room(description, needed)
    try:
        os.fchmod(file.fd, mode)
        os.pwrite(file.fd, _first_page(description, len(encoded)), 0)
        os.posix_fallocate(file.fd, 0, regions.size)  # Or a full /dev/shm would be SIGBUS later.
        os.pwrite(file.fd, encoded, regions.description)
        for seat in (None, *range(SEATS)):
            create_semaphore(semaphore_name(ring, description.generation, seat), mode)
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


def _still_named(ring: str, file: LockFile) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fd), os.stat(segment_path(ring)))
    except FileNotFoundError:
        return False


def _is_private(file: LockFile) -> bool:
    status = os.fstat(file.fd)
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _pid_note(ring: str, file: LockFile) -> str:
    page = read_first_page(ring, file)
    return f" (pid {memoryview(page).cast('Q')[layout.PID]})" if len(page) == PAGE else ""
