"""Writing a recording's two files in an order that leaves them true wherever it is cut off."""

import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..formats.sigmf import extension
from ..outcome import Failure
from .record_meta import Entry, MetaFile, TooManyEntries


class RecordingFiles:
    def __init__(self, path: Path, header: dict[str, Any], row_bytes: int, overwrite: bool) -> None:
        self.rows = 0
        self._path, self._meta_path = path, path.with_suffix(".sigmf-meta")
        self._row_bytes = row_bytes
        try:
            with _turn_in(path.parent), ExitStack() as undo:
                if overwrite:
                    self._remove_old()
                self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
                undo.callback(os.close, self._fd)
                undo.callback(path.unlink)
                with suppress(OSError):  # It tells --overwrite that this recording is live.
                    fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._meta = MetaFile(self._meta_path, header)
                undo.pop_all()
        except FileExistsError as error:
            raise Failure(
                f"{error.filename} exists. Give another --output, or --overwrite."
            ) from None
        except OSError as error:
            raise Failure(f"cannot write {path}: {error.strerror}. Change --output.") from None

    def append(self, samples: Any, captures: list[Entry], annotations: list[Entry]) -> None:
        """Marks go first and the count of rows last, so no row is ever there unmarked."""
        marked: list[Entry] = []
        try:
            try:
                for capture in captures:
                    self._meta.add("captures", capture)
                for annotation in annotations:
                    self._meta.add("annotations", annotation)
                    marked.append(annotation)
                self._write(memoryview(samples))
            except (OSError, TooManyEntries):
                with suppress(OSError):
                    self._cut_back(marked)
                raise
            self._meta.set_rows(self.rows)
        except OSError as error:
            raise self._cut_short(str(error.strerror), "Make room, or record elsewhere") from None
        except TooManyEntries as error:
            raise self._cut_short(str(error), "Record the rest to another file") from None

    def close(self) -> None:
        try:
            with ExitStack() as steps:
                steps.callback(os.close, self._fd)
                if not self.rows:  # Other tools cannot open an empty dataset.
                    steps.callback(self._path.unlink)
                    steps.callback(self._meta_path.unlink)
                steps.callback(self._meta.close)
                os.fsync(self._fd)
        except OSError as error:
            raise Failure(f"cannot finish {self._path}: {error.strerror}. Check it.") from None

    def _remove_old(self) -> None:
        """Unlinked, not truncated: the old recording may be the very one being replayed."""
        with ExitStack() as held:
            try:
                old = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
                held.callback(os.close, old)
                fcntl.flock(old, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Failure(
                    f"another recorder is writing {self._path}. Give another --output."
                ) from None
            except OSError:
                pass
            self._meta_path.unlink(missing_ok=True)
            self._path.unlink(missing_ok=True)

    def _write(self, samples: memoryview) -> None:
        position = self.rows * self._row_bytes
        if mmap.PAGESIZE % self._row_bytes:
            # A kill cuts a write at a page, which for these rows would leave part of one.
            with suppress(OSError):  # The write will meet the same limit, and keep what fits.
                os.ftruncate(self._fd, position + len(samples))
        while samples:
            count = os.pwrite(self._fd, samples, position)
            samples, position = samples[count:], position + count
            self.rows = position // self._row_bytes

    def _cut_back(self, marked: list[Entry]) -> None:
        """Keep the whole rows that were written, and what the annotations say of those."""
        os.ftruncate(self._fd, self.rows * self._row_bytes)
        self._meta.set_rows(self.rows)
        for annotation in reversed(marked):
            kept = self.rows - annotation["core:sample_start"]
            if kept < annotation["core:sample_count"]:
                self._meta.remove_last("annotations")
                if kept > 0:
                    shorter = annotation | {"core:sample_count": kept}
                    if extension.MISSING_ROWS in shorter:
                        shorter[extension.MISSING_ROWS] = min(shorter[extension.MISSING_ROWS], kept)
                    self._meta.add("annotations", shorter)

    def _cut_short(self, cause: str, remedy: str) -> Failure:
        return Failure(
            f"cannot write more of {self._path}: {cause}. Its first {self.rows:,} rows are kept. "
            f"{remedy}."
        )


@contextmanager
def _turn_in(folder: Path) -> Iterator[None]:
    """Recorders make their pairs one at a time, so that none ends up with half of another's."""
    with ExitStack() as held:
        with suppress(OSError):  # Not every file system has locks.
            fd = os.open(folder, os.O_RDONLY)
            held.callback(os.close, fd)
            fcntl.flock(fd, fcntl.LOCK_EX)
        yield
