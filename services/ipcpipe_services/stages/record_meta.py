"""A .sigmf-meta file that is valid JSON at every instant, and takes constant time to add to.

Each of its two lists has blank lines in reserve, and an entry replaces one of them. No line
crosses a page, so a kill cannot tear that write, and it needs no new space on the disk. When a
reserve runs out, a copy with twice the room is renamed over the file.
"""

import json
import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..formats.sigmf import extension

Entry = dict[str, Any]

MAX_ENTRIES = 500_000  # In each list, which keeps the file within what the source will open.
_LINE_BYTES = 256
_FIRST_ROOM = 8


class TooManyEntries(Exception):
    pass


@dataclass
class _List:
    opening: str
    start: int = 0
    used: int = 0
    room: int = _FIRST_ROOM


class MetaFile:
    def __init__(self, path: Path, header: dict[str, Any]) -> None:
        """Raises FileExistsError rather than replace a file."""
        self._path = path
        self._header = json.dumps(header)[1:]
        self._rows = 0
        self._lists = {
            "captures": _List('"captures": ['),
            "annotations": _List('], "annotations": ['),
        }
        self._fd = -1
        self._fd = self._write_copy(path, self._lists, padded=True)

    def add(self, name: str, entry: Entry) -> None:
        entries = self._lists[name]
        if entries.used == MAX_ENTRIES:
            raise TooManyEntries(f"it has reached the limit of {MAX_ENTRIES:,} {name}")
        if entries.used == entries.room:
            self._rewrite({name: min(2 * entries.room, MAX_ENTRIES)}, padded=True)
            entries = self._lists[name]
        text = ("," if entries.used else " ") + json.dumps(entry)
        assert len(text) < _LINE_BYTES
        self._put(entries.start + entries.used * _LINE_BYTES, text)
        entries.used += 1

    def remove_last(self, name: str) -> None:
        entries = self._lists[name]
        self._put(entries.start + (entries.used - 1) * _LINE_BYTES, "")
        entries.used -= 1

    def set_rows(self, rows: int) -> None:
        self._put(0, _first_line(rows))
        self._rows = rows

    def close(self) -> None:
        try:
            self._rewrite({}, padded=False)
        except OSError:  # With no room for a tidy copy, the padded one says the same.
            os.fsync(self._fd)
        finally:
            os.close(self._fd)

    def _put(self, position: int, text: str) -> None:
        os.pwrite(self._fd, _padded(text), position)

    def _rewrite(self, rooms: dict[str, int], *, padded: bool) -> None:
        lists = {k: replace(v, room=rooms.get(k, v.room)) for k, v in self._lists.items()}
        draft = self._path.with_name(f".ipcpipe-{secrets.token_hex(8)}.tmp")
        fd = self._write_copy(draft, lists, padded=padded)
        try:
            if not padded:
                os.fsync(fd)
            os.replace(draft, self._path)
            fd, self._fd, self._lists = self._fd, fd, lists
        finally:
            os.close(fd)
            draft.unlink(missing_ok=True)

    def _write_copy(self, path: Path, lists: dict[str, _List], *, padded: bool) -> int:
        """Sets each list's `start` to its place in the copy, and returns that open."""
        line = _padded if padded else lambda text: f"{text}\n".encode()
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            with open(fd, "wb", closefd=False) as file:
                file.write(line(_first_line(self._rows)) + line(f" {self._header},"))
                for entries in lists.values():
                    file.write(line(entries.opening))
                    old_start, entries.start = entries.start, file.tell()
                    for text in self._lines(old_start, entries.used):
                        file.write(text if padded else text.rstrip() + b"\n")
                    if padded:
                        file.writelines([line("")] * (entries.room - entries.used))
                file.write(b"]}\n")
        except OSError:
            os.close(fd)
            path.unlink()
            raise
        return fd

    def _lines(self, start: int, count: int) -> Iterator[bytes]:
        if count:
            with open(self._fd, "rb", closefd=False) as file:
                file.seek(start)
                yield from (file.read(_LINE_BYTES) for _ in range(count))


def _first_line(rows: int) -> str:
    return f'{{"global": {{"{extension.ROWS}": {rows},'


def _padded(text: str) -> bytes:
    return f"{text.ljust(len(text) // _LINE_BYTES * _LINE_BYTES + _LINE_BYTES - 1)}\n".encode()
