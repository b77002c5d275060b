"""Opening, mapping and unlinking the file in /dev/shm that carries a ring's name."""

import mmap
import os

import posix_ipc

from .._errors import RingError
from .locks import LockFile
from .names import SHM, segment_name, segment_path
from .opening import Opening


def open_file(ring: str, *, create: bool = False) -> LockFile | None:
    """Open the file that has the ring's name, whatever is in it."""
    flags = posix_ipc.O_CREAT if create else 0
    try:
        with Opening(segment_path(ring)):
            return LockFile(lambda: posix_ipc.SharedMemory(segment_name(ring), flags, 0o600).fd)
    except posix_ipc.ExistentialError:
        return None
    except posix_ipc.PermissionsError:
        raise RingError(
            f"no permission to open {segment_path(ring)}. Run as the user who made ring "
            f"{ring!r}, or use another name."
        ) from None
    except (OSError, ValueError, MemoryError) as error:
        raise RingError(
            f"cannot open {segment_path(ring)}: {error}. Check what has that path, or use "
            "another name."
        ) from None


def reopen_file(ring: str, file: LockFile) -> LockFile | None:
    """The same file with locks of its own. None if the name has gone to another meanwhile."""
    twin = open_file(ring)
    if twin is not None and not os.path.sameopenfile(twin.fd, file.fd):
        twin.close()
        return None
    return twin


def map_file(ring: str, file: LockFile, nbytes: int) -> mmap.mmap | None:
    """Map through a second descriptor, since a mapping keeps its descriptor's locks alive."""
    twin = reopen_file(ring, file)
    if twin is None:
        return None
    try:
        with Opening(segment_path(ring)):  # The mapping keeps a descriptor of its own.
            return mmap.mmap(twin.fd, nbytes)
    finally:
        twin.close()


def unlink_file(ring: str) -> None:
    try:
        posix_ipc.unlink_shared_memory(segment_name(ring))
    except posix_ipc.PermissionsError:
        raise RingError(
            f"{segment_path(ring)} was left by another user. Have them remove it, or use "
            "another name."
        ) from None


def still_has_name(ring: str, file: LockFile) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fd), os.stat(segment_path(ring)))
    except FileNotFoundError:
        return False


def is_private(file: LockFile) -> bool:
    status = os.fstat(file.fd)
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def free_bytes() -> int | None:
    """The room in /dev/shm, or None where it has no limit."""
    usage = os.statvfs(SHM)
    return usage.f_bavail * usage.f_frsize if usage.f_blocks else None
