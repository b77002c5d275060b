"""`--keep-bytes`: the list of the files that a recorder made, and deleting the oldest.

Each line is a JSON object, and a later one for a name replaces an earlier one. A file is deleted
only while it is still as its line describes it, so a lost or damaged line costs room, never data.
"""

import fcntl
import json
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...formats.base import Format
from ...formats.marks import marks_path
from ...formats.template import Template
from ...outcome import Failure
from ...terminal import log

_PROBE_BYTES = 4096
_MAX_LINE_BYTES = 1 << 16
_SPARE_LINES = 16
_NOT_A_FILE = [0, -1]

_Stamps = list[list[int] | None]  # For each of a recording's files: its size and its mtime.


class KeptFiles:
    def __init__(self, template: Template, format: Format, limit: int) -> None:
        self._template, self._format, self._limit = template, format, limit
        self._path = template.path.with_name(f".{template.path.name}.kept.jsonl")
        self._finished: dict[str, _Stamps] = {}  # Oldest first.
        self._started: dict[str, list[int]] = {}
        self._nbytes = self._lines = self._end = 0
        with self._as_failure():
            self._fd = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            try:
                self._lock()
                self.paths = self._load()
                self._compact()
            except BaseException:
                os.close(self._fd)
                raise

    def add_started(self, path: Path, sample_bytes: int) -> None:
        """Its size and time will change, so after a kill it is known by some of its samples."""
        with self._as_failure():
            length = min(sample_bytes, _PROBE_BYTES)
            self._started[path.name] = _probe(path, path.stat().st_size - length, length)
            self._write({"name": path.name, "started": self._started[path.name]})

    def add_finished(self, path: Path) -> None:
        if self._started.pop(path.name, None):
            with self._as_failure():
                self._list(path.name, self._stamps(path.name))
                self._write({"name": path.name, "finished": self._finished[path.name]})
                if self._lines > 2 * len(self._finished) + _SPARE_LINES:
                    self._compact()

    def make_room(self, nbytes: int) -> None:
        """With no room to make, the newest file stays even if it is over the limit by itself."""
        while self._nbytes + nbytes > self._limit and len(self._finished) > (not nbytes):
            name = next(iter(self._finished))
            self._delete(name, self._forget(name))

    def close(self) -> None:
        try:
            with self._as_failure():
                self._compact()
                os.fsync(self._fd)
        finally:
            os.close(self._fd)

    def _delete(self, name: str, listed: _Stamps) -> None:
        found = self._stamps(name)
        if any(now not in (None, then) for now, then in zip(found, listed, strict=True)):
            log.warning("%s has changed since it was recorded, so it is left alone", name)
            return
        for path, stamp in zip(self._files_of(name), found, strict=True):
            try:
                if stamp:
                    path.unlink(missing_ok=True)
            except OSError as error:
                self._list(name, listed)
                raise Failure(
                    f"cannot delete {path}: {error.strerror}. Delete it yourself, or leave out "
                    "--keep-bytes."
                ) from None

    def _files_of(self, name: str) -> list[Path]:
        path = self._path.with_name(name)
        return [*self._format.files_of(path), marks_path(path)]

    def _stamps(self, name: str) -> _Stamps:
        return [_stamp(path) for path in self._files_of(name)]

    def _list(self, name: str, stamps: _Stamps) -> None:
        self._forget(name)
        self._finished[name] = stamps
        self._nbytes += _size(stamps)

    def _forget(self, name: str) -> _Stamps:
        stamps = self._finished.pop(name, [])
        self._nbytes -= _size(stamps)
        return stamps

    def _lock(self) -> None:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure(
                f"another recorder is writing {self._template.path}. Give another --output."
            ) from None
        except OSError:  # Not every file system has locks.
            pass

    def _load(self) -> list[Path]:
        entries: dict[str, Any] = {}
        with open(self._fd, "rb", closefd=False) as file:
            while line := file.readline(_MAX_LINE_BYTES):
                with suppress(ValueError, TypeError, KeyError, RecursionError):
                    entry = json.loads(line)
                    if self._template.matches(entry["name"]):
                        entries[entry["name"]] = entry
        for name, entry in entries.items():
            found = self._stamps(name)
            if _is_intact(self._path.with_name(name), entry, found):
                self._list(name, found)
        return [self._path.with_name(name) for name in entries]

    def _compact(self) -> None:
        """In place, which needs no room on the disk, and keeps the lock."""
        entries: list[dict[str, Any]] = [
            *({"name": name, "finished": stamps} for name, stamps in self._finished.items()),
            *({"name": name, "started": probe} for name, probe in self._started.items()),
        ]
        self._lines = self._end = 0
        self._write(*entries)
        os.ftruncate(self._fd, self._end)

    def _write(self, *entries: dict[str, Any]) -> None:
        text = "".join(f"{json.dumps(entry)}\n" for entry in entries).encode()
        while text:
            count = os.pwrite(self._fd, text, self._end)
            text, self._end = text[count:], self._end + count
        self._lines += len(entries)

    @contextmanager
    def _as_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Failure(
                f"cannot keep the list {self._path}: {error.strerror}. Make room, or change "
                "--output."
            ) from None


def _is_intact(path: Path, entry: dict[str, Any], found: _Stamps) -> bool:
    with suppress(OSError, ValueError, TypeError, KeyError, OverflowError):
        if "finished" in entry:
            pairs = zip(found, entry["finished"], strict=True)
            return any(found) and all(now in (None, then) for now, then in pairs)
        _, start, length, _ = entry["started"]
        is_sane = found[0] not in (None, _NOT_A_FILE) and 0 < length <= _PROBE_BYTES
        return is_sane and bool(_probe(path, start, length) == entry["started"])
    return False


def _probe(path: Path, start: int, length: int) -> list[int]:
    with path.open("rb") as file:
        checksum = zlib.crc32(os.pread(file.fileno(), length, start))
        return [os.fstat(file.fileno()).st_ino, start, length, checksum]


def _stamp(path: Path) -> list[int] | None:
    try:
        found = path.lstat()
    except OSError:
        return None
    return [found.st_size, found.st_mtime_ns] if stat.S_ISREG(found.st_mode) else _NOT_A_FILE


def _size(stamps: _Stamps) -> int:
    return sum(stamp[0] for stamp in stamps if stamp)
