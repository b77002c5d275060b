"""Running out of descriptors or inodes. It can strike at any open, so it is explained here, once.

Only the standard library is imported, since it can strike at an import too.
"""

import errno
import os
import resource
from contextlib import suppress

_FEW_INODES = 4  # A failed command has by now removed the files that it did make.


def explain_shortage(error: BaseException) -> str | None:
    """A whole message, if a shortage caused `error`. Its own remedy would be the wrong one."""
    cause: BaseException | None = error
    while cause is not None:
        if found := _diagnose(cause):
            symptom, advice = found
            return f"{_what_failed(error, symptom)}. {advice}"
        cause = cause.__cause__ or cause.__context__
    return None


def _diagnose(error: BaseException) -> tuple[str, str] | None:
    """The system's words for the error, and ours."""
    code = error.errno if isinstance(error, OSError) else None
    if isinstance(error, ImportError) and str(error).endswith(os.strerror(errno.EMFILE)):
        code = errno.EMFILE  # The loader of shared libraries gives only the words.
    if code == errno.EMFILE:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return os.strerror(code), (
            f"This process has reached its limit of {limit} open files. Raise it with `ulimit -n` "
            "(in systemd, LimitNOFILE; in Docker, ulimits)."
        )
    if code == errno.ENFILE:
        return os.strerror(code), "Raise the sysctl fs.file-max."
    if code == errno.ENOSPC and (folder := _folder_without_inodes(error)):
        return os.strerror(code), (
            f"The file system of {folder} has run out of inodes. Remove files there, however "
            "small, or write to another file system."
        )
    return None


def _folder_without_inodes(error: BaseException) -> str | None:
    if path := getattr(error, "filename", None):  # A failed write names none.
        with suppress(OSError, TypeError):
            folder = os.path.dirname(os.path.abspath(path))
            usage = os.statvfs(folder)
            if usage.f_files and usage.f_favail < _FEW_INODES and usage.f_bavail:
                return str(folder)
    return None


def _what_failed(error: BaseException, symptom: str) -> str:
    if isinstance(error, OSError):
        return f"cannot open {error.filename or 'a file, pipe or socket'}: {symptom}"
    before, found, after = str(error).partition(symptom)
    if not found or isinstance(error, ImportError):
        return f"cannot open a file: {symptom}"
    # A message's last sentence is its remedy. Those before it may say what was saved.
    return before + symptom + after.rpartition(". ")[0]
