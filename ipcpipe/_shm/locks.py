"""Byte locks that the kernel drops when their holder dies: the only proof of life we trust."""

import fcntl
import os
import struct
import threading
import weakref
from collections.abc import Callable

_FLOCK = struct.Struct("hhqqi4x")

_open_files: "weakref.WeakSet[LockFile]" = weakref.WeakSet()
_no_fork = threading.RLock()


class LockFile:
    """One open file description. Never map it: a mapping would keep its locks alive."""

    fd = -1

    def __init__(self, opener: Callable[[], int]) -> None:
        with _no_fork:  # A child must know of every descriptor that it inherits.
            self.fd = opener()
            _open_files.add(self)

    def try_lock(self, byte: int, *, shared: bool = False, length: int = 1) -> bool:
        kind = fcntl.F_RDLCK if shared else fcntl.F_WRLCK
        try:
            self._request(fcntl.F_OFD_SETLK, kind, byte, length)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def unlock(self, byte: int, length: int = 1) -> None:
        self._request(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, byte, length)

    def held_by_another(self, byte: int) -> bool:
        return self._request(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, byte) != fcntl.F_UNLCK

    def _request(self, command: int, kind: int, byte: int, length: int = 1) -> int:
        answer = fcntl.fcntl(self.fd, command, _FLOCK.pack(kind, os.SEEK_SET, byte, length, 0))
        return int(_FLOCK.unpack(answer)[0])

    def close(self) -> None:
        if self.fd >= 0:  # Forgotten first: closing twice would hit another's descriptor.
            os.close(vars(self).pop("fd"))

    __del__ = close


def _close_inherited_files() -> None:
    # Unlocking would drop the parent's locks, and keeping the files would outlive its death.
    for file in list(_open_files):
        file.close()
    _no_fork.release()


os.register_at_fork(
    before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_close_inherited_files
)
