"""What every open in /dev/shm needs: a safe descriptor number, and a reason if there is none."""

import errno
import fcntl
import os
import resource

from .._errors import RingError

_STANDARD_DESCRIPTORS = (0, 1, 2)


class Shortage(RingError):
    """Descriptors or inodes have run out, which says nothing about the ring itself."""


class Opening:
    """Goes around anything that takes a descriptor for `path`, even for a moment.

    In a process started with standard error closed, the next file opened would get its number,
    and the next log line would be written over that file.
    """

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        for number in _STANDARD_DESCRIPTORS:
            try:
                fcntl.fcntl(number, fcntl.F_GETFD)
            except OSError:
                _hold_lowest_number()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, OSError) and (reason := _explain(error)):
            raise Shortage(f"cannot open {self._path}: {reason}") from None


def _hold_lowest_number() -> None:
    # It can be neither read nor written, and is not inherited, so it still acts as a closed one.
    holder = os.open("/", os.O_PATH)
    if holder not in _STANDARD_DESCRIPTORS:  # Another thread was quicker.
        os.close(holder)


def _explain(error: OSError) -> str | None:
    code = error.errno
    if code is None:  # posix_ipc reports these two in words alone.
        code = errno.ENFILE if "system limit" in str(error) else errno.EMFILE
    if code == errno.EMFILE:
        return (
            f"this process has reached its limit of {resource.getrlimit(resource.RLIMIT_NOFILE)[0]}"
            " open files. Raise it with `ulimit -n` (in systemd, LimitNOFILE; in Docker, ulimits)."
        )
    if code == errno.ENFILE:
        return "the system has reached its limit of open files. Raise the sysctl fs.file-max."
    if code == errno.ENOSPC:  # An empty file takes no bytes of a tmpfs.
        return (
            "its file system has no free inodes, and a ring needs 66. Run `ipcpipe clean`, remove "
            "other files there, or remount it with a larger nr_inodes."
        )
    return None
