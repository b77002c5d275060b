"""The file that a recording's samples go into, whatever its format."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..outcome import Failure


class SampleFile:
    """`rows` counts the whole rows that it has, even after a write has failed."""

    def __init__(self, path: Path, header_bytes: int, row_bytes: int) -> None:
        self.path, self.rows = path, 0
        self._header_bytes, self._row_bytes = header_bytes, row_bytes
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        with suppress(OSError):  # It tells --overwrite that this recording is live.
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)

    @property
    def nbytes(self) -> int:
        return self._header_bytes + self.rows * self._row_bytes

    def put(self, data: bytes, position: int) -> None:
        while data:
            count = os.pwrite(self._fd, data, position)
            data, position = data[count:], position + count

    def append(self, samples: Any) -> None:
        left, position = memoryview(samples), self.nbytes
        while left:
            count = os.pwrite(self._fd, left, position)
            left, position = left[count:], position + count
            self.rows = (position - self._header_bytes) // self._row_bytes

    def append_zeros(self, rows: int) -> None:
        """As a hole, which takes no time, and on most disks no room."""
        self.resize(self.rows + rows)
        self.rows += rows

    def resize(self, rows: int) -> None:
        os.ftruncate(self._fd, self._header_bytes + rows * self._row_bytes)

    def close(self) -> None:
        """An empty one is removed, since other tools cannot open it."""
        try:
            if self.rows:
                os.fsync(self._fd)
            else:
                self.path.unlink(missing_ok=True)
        finally:
            os.close(self._fd)

    def cut_short(self, error: OSError) -> Failure:
        return Failure(
            f"cannot write more of {self.path}: {error.strerror}. Its first {self.rows:,} rows "
            "are kept. Make room, or record elsewhere."
        )


@contextmanager
def creating(paths: list[Path], overwrite: bool) -> Iterator[ExitStack]:
    """Around the making of a recording's files, the samples' first. The stack that it gives is
    unwound only if that fails."""
    with ExitStack() as turn, ExitStack() as undo:
        # Recorders take turns, so that none ends up with half of another's files.
        with suppress(OSError):  # Not every file system has locks.
            folder = os.open(paths[0].parent, os.O_RDONLY)
            turn.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        if overwrite:
            _remove_old(paths[0], reversed(paths))
        yield undo
        undo.pop_all()


def _remove_old(samples: Path, paths: Iterable[Path]) -> None:
    """Unlinked, not truncated: the old recording may be the very one being replayed."""
    with ExitStack() as held:
        try:
            old = os.open(samples, os.O_RDWR | os.O_NONBLOCK)
            held.callback(os.close, old)
            fcntl.flock(old, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure(
                f"another recorder is writing {samples}. Give another --output."
            ) from None
        except OSError:
            pass
        for path in paths:
            path.unlink(missing_ok=True)
