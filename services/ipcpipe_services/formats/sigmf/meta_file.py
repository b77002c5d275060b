"""A .sigmf-meta file that is valid JSON at every instant, and takes constant time to add to.

Each of its two lists has blanks in reserve, and an entry replaces some of them. No entry crosses
a page, so a kill cannot tear that write, and it needs no new space on the disk. When a reserve
runs out, a copy with more room is renamed over the file.
"""

import json
import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from . import extension

PAGE_BYTES = 4096  # The smallest that Linux has.
MAX_ENTRY_BYTES = PAGE_BYTES - len(",\n")
_FIRST_LINE_BYTES = 64
_FIRST_ROOM = 2048
_MOST_ROOM = 16 << 20


@dataclass
class _List:
    opening: bytes
    count: int = 0
    start: int = 0
    end: int = 0  # Of its last entry.
    limit: int = 0  # The end of its reserve.


class MetaFile:
    def __init__(self, path: Path, header: dict[str, Any]) -> None:
        """Raises FileExistsError rather than replace a file."""
        self.path = path
        self._header = f" {json.dumps(header)[1:]},\n".encode()
        self._rows = 0
        self._lists = {
            "captures": _List(b'"captures": [\n'),
            "annotations": _List(b'\n], "annotations": [\n'),
        }
        self._added: list[tuple[int, int]] = []  # By the last `add`: each entry's place and size.
        self._fd = -1
        self._fd = self._write_copy(path, self._lists, needed=0)

    @property
    def nbytes(self) -> int:
        return self._lists["annotations"].limit

    def count(self, name: str) -> int:
        return self._lists[name].count

    def add(self, name: str, entries: list[str]) -> None:
        """Each is JSON in ASCII, of up to MAX_ENTRY_BYTES."""
        self._added = []
        # An entry that moves on to the next page passes over less than its own size.
        needed = 2 * sum(len(entry) + 2 for entry in entries)
        if self._lists[name].end + needed > self._lists[name].limit:
            self._rewrite(needed)
        listed = self._lists[name]
        for entry in entries:
            line = f"{',' if listed.count else ' '}{entry}\n".encode()
            place = _place_for(line, listed.end)
            os.pwrite(self._fd, line, place)
            self._added.append((place, len(line)))
            listed.count, listed.end = listed.count + 1, place + len(line)

    def take_back(self, name: str) -> None:
        """Undo the last `add`, which was to this list."""
        listed = self._lists[name]
        while self._added:
            place, size = self._added.pop()
            os.pwrite(self._fd, b" " * size, place)
            listed.count, listed.end = listed.count - 1, place

    def set_rows(self, rows: int) -> None:
        os.pwrite(self._fd, _first_line(rows).ljust(_FIRST_LINE_BYTES - 1), 0)
        self._rows = rows

    def close(self) -> None:
        try:
            self._rewrite(needed=None)
        except OSError:  # With no room for a tidy copy, the padded one says the same.
            os.fsync(self._fd)
        finally:
            os.close(self._fd)

    def _rewrite(self, needed: int | None) -> None:
        lists = {name: replace(listed) for name, listed in self._lists.items()}
        draft = self.path.with_name(f".ipcpipe-{secrets.token_hex(8)}.tmp")
        fd = self._write_copy(draft, lists, needed)
        try:
            if needed is None:
                os.fsync(fd)
            os.replace(draft, self.path)
            fd, self._fd, self._lists = self._fd, fd, lists
        finally:
            os.close(fd)
            draft.unlink(missing_ok=True)

    def _write_copy(self, path: Path, lists: dict[str, _List], needed: int | None) -> int:
        """Moves each list to its place in the copy, and returns that open. With `needed` None
        it is the finished file, which has no blanks."""
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            with open(fd, "wb", closefd=False) as file:
                width = 0 if needed is None else _FIRST_LINE_BYTES - 1
                file.write(_first_line(self._rows).ljust(width) + b"\n" + self._header)
                for listed in lists.values():
                    file.write(listed.opening.lstrip() if needed is None else listed.opening)
                    self._copy_list(listed, file, needed)
                file.write(b"]}\n")
        except OSError:
            os.close(fd)
            path.unlink()
            raise
        return fd

    def _copy_list(self, listed: _List, file: BinaryIO, needed: int | None) -> None:
        start = file.tell()
        file.writelines(self._entries(listed.start, listed.count))
        listed.start, listed.end = start, file.tell()
        if needed is not None:
            room = max(needed, _FIRST_ROOM) + min(listed.end - start, _MOST_ROOM)
            file.write(b" " * room)
        listed.limit = file.tell()

    def _entries(self, start: int, count: int) -> Iterator[bytes]:
        if count:
            with open(self._fd, "rb", closefd=False) as file:
                file.seek(start)
                for number in range(count):
                    yield (b"" if number else b" ") + file.readline().lstrip()


def _first_line(rows: int) -> bytes:
    return f'{{"global": {{"{extension.ROWS}": {rows},'.encode()


def _place_for(line: bytes, end: int) -> int:
    left_in_page = -end % PAGE_BYTES
    return end if len(line) <= left_in_page else end + left_in_page
