"""A recording's files, one after another: when the next one starts, and what it is called."""

import itertools
import math
import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ...formats.base import Format
from ...formats.template import Template
from ...formats.writing import CannotHold, Capture, Encoding, OpenFile, Piece
from ...outcome import BadUsage, Failure
from ...terminal import log
from .kept import KeptFiles
from .timeline import Place

_NO_END = 1 << 63
_MAX_EARLY = 10_000
_GIVE_A_TIME = "Give produce --start-time, or set time_ns in your own writer"


@dataclass(frozen=True)
class Limits:
    split_seconds: float | None
    split_bytes: int | None
    keep_bytes: int | None

    @property
    def splits(self) -> bool:
        return bool(self.split_seconds or self.split_bytes)


class Series:
    """The first file appears with the first row, so --overwrite never leaves an empty one."""

    def __init__(
        self,
        template: Template,
        format: Format,
        encoding: Encoding,
        limits: Limits,
        overwrite: bool,
    ) -> None:
        self.count = 0
        self._template, self._encoding, self._overwrite = template, encoding, overwrite
        self._rate = encoding.info.sample_rate
        self._most_rows = self._longest = _NO_END  # In a file; and of the stream, lost ones too.
        self._longest_ns = math.inf  # With no rate, only the blocks' own times can tell.
        self._set_limits(limits)
        self._file: OpenFile | None = None
        self._end_index = self._first_stamp_ns = 0
        self._early: list[Piece] = []  # Empty blocks with metadata, from before the first row.
        self._kept = KeptFiles(template, format, limits.keep_bytes) if limits.keep_bytes else None
        earlier = template.existing() if template.varies else []
        self._follows_another = bool(earlier)
        self._index = template.next_index([*earlier, *(self._kept.paths if self._kept else ())])
        self._repeat, self._is_asked_for = 0, False
        # Syncing a file takes long, and the stream does not wait.
        self._finisher = ThreadPoolExecutor(1)
        self._finishing: Future[None] | None = None

    def _set_limits(self, limits: Limits) -> None:
        row_bytes = self._encoding.row_bytes
        if limits.split_bytes:
            self._most_rows = limits.split_bytes // row_bytes
            if not self._most_rows:
                raise BadUsage(f"--split-bytes is less than one row. Give {row_bytes} or more.")
        if limits.split_seconds and self._rate:
            self._longest = max(1, round(min(limits.split_seconds * self._rate, _NO_END)))
        elif limits.split_seconds:
            self._longest_ns = limits.split_seconds * 1e9
        rows = min(self._most_rows, self._longest)
        self._file_bytes = 0 if rows == _NO_END else rows * row_bytes
        if limits.keep_bytes and limits.keep_bytes < self._file_bytes:
            raise BadUsage(
                f"--keep-bytes is less than one file, which has {self._file_bytes:,} bytes of "
                "samples. Keep more, or split sooner."
            )

    def add(self, piece: Piece, place: Place) -> None:
        if not len(piece.samples):
            self._add_empty(piece)
            return
        if self._finishing is not None and self._finishing.done():
            self._wait()  # To hear at once if it failed.
        index = place.row
        while (room := self._room_for(piece, index, place)) < len(piece.samples):
            if room <= 0:
                room = min(self._most_rows, self._longest)
                head, rest = piece.split(room) if room < len(piece.samples) else (piece, None)
                self._start_file(head, index, place)
            else:
                head, rest = piece.split(room)
                self._append(head)
            if rest is None:
                return
            piece, index = rest, index + room
        self._append(piece)

    def mark_end(self, drop: Capture | None) -> None:
        if drop is not None and self._file is not None:
            self._file.mark_end(drop)

    def end_file(self) -> None:
        """The next rows have nothing to do with those before."""
        self._wait()
        last, self._file, self._is_asked_for = self._file, None, True
        if last is not None:
            self._finish(last, room=None)

    def close(self) -> None:
        last, self._file = self._file, None
        with ExitStack() as steps:
            if self._kept:
                steps.callback(self._kept.close)
            steps.callback(self._finisher.shutdown)
            if last is not None:
                steps.callback(self._finish, last, room=None)
            self._wait()

    def _append(self, piece: Piece) -> None:
        assert self._file is not None
        self._file.append(piece)

    def _add_empty(self, piece: Piece) -> None:
        if piece.metadata and self._file is not None:
            self._file.append(piece)
        elif piece.metadata and len(self._early) < _MAX_EARLY:
            self._early.append(piece._replace(samples=piece.samples.copy()))
            if len(self._early) == _MAX_EARLY:
                log.warning("only %d empty blocks before the first row are kept", _MAX_EARLY)

    def _room_for(self, piece: Piece, index: int, place: Place) -> int:
        """How many of its rows the open file can take."""
        if self._file is None or abs(place.stamp_ns - self._first_stamp_ns) >= self._longest_ns:
            return 0
        zeros = self._file.zeros_before(piece)
        if zeros is None:
            return 0
        return min(self._most_rows - self._file.rows - zeros, self._end_index - index)

    def _start_file(self, piece: Piece, index: int, place: Place) -> None:
        first = piece.capture or place.capture_at(index)
        if not self.count and self._follows_another:
            first = replace(first, restarted=True)
        name_ns = place.capture_at(place.row).time_ns
        name_ns = name_ns if first.time_ns is None else first.time_ns
        self._check_time(first, name_ns)
        self._wait()
        previous, self._file = self._file, None
        room = max(self._file_bytes, previous.nbytes if previous else 0)
        try:
            if self._kept and previous is None:
                self._kept.make_room(room)  # The disk may be full of an earlier run's files.
            file = self._file = self._create(first, name_ns)
            self.count += 1
            self._end_index, self._first_stamp_ns = index + self._longest, place.stamp_ns
            while self._early:
                file.append(self._early.pop(0))
            try:
                file.append(piece._replace(capture=first))
            finally:
                if self._kept and file.rows:
                    self._kept.add_started(file.path, file.rows * self._encoding.row_bytes)
        finally:
            if previous is not None:
                self._finishing = self._finisher.submit(self._finish, previous, room)

    def _check_time(self, first: Capture, name_ns: int | None) -> None:
        if first.time_ns is None and self._encoding.needs_time:
            suffix = self._template.path.suffix
            raise CannotHold(
                f"does not say when its samples were taken, which a {suffix} file must. "
                f"{_GIVE_A_TIME}."
            )
        if name_ns is None and self._template.has_time:
            raise CannotHold(
                "does not say when its samples were taken, so {time} cannot be filled in. "
                f"{_GIVE_A_TIME}, or name the files by {{index}}."
            )

    def _create(self, first: Capture, name_ns: int | None) -> OpenFile:
        template = self._template
        for attempt in itertools.count():
            repeat = attempt if template.varies else self._repeat
            path = template.fill(self._index, name_ns, 0 if template.has_index else repeat)
            self._index, self._repeat = self._index + 1, self._repeat + 1
            try:
                file = self._encoding.create(path, first, self._overwrite and not self.count)
                break
            except FileExistsError as error:
                if not (self.count or template.varies):
                    raise Failure(
                        f"{error.filename} exists. Give another --output, or --overwrite."
                    ) from None
            except OSError as error:
                raise Failure(
                    f"cannot write {path}: {error.strerror}. Make room, or change --output."
                ) from None
        if self.count and not (template.varies or self._is_asked_for):
            log.warning("the last file cannot hold what comes next, so it goes on in %s", path)
        return file

    def _wait(self) -> None:
        finishing, self._finishing = self._finishing, None
        if finishing is not None:
            finishing.result()

    def _finish(self, file: OpenFile, room: int | None) -> None:
        """`room` is what the next file will need, if there is one."""
        try:
            with ExitStack() as steps:
                steps.callback(_sync_folder, file.path.parent)
                if self._kept:
                    steps.callback(self._kept.make_room, room or 0)
                    steps.callback(self._kept.add_finished, file.path)
                steps.callback(file.close)
                if self._kept and room:
                    self._kept.make_room(room + file.nbytes)  # Before the sync, which is slow.
        except OSError as error:
            raise Failure(f"cannot finish {file.path}: {error.strerror}. Check it.") from None


def _sync_folder(folder: Path) -> None:
    """Or a power cut could lose the name of a file that was synced."""
    with suppress(OSError), ExitStack() as held:  # Not every file system can.
        fd = os.open(folder, os.O_RDONLY)
        held.callback(os.close, fd)
        os.fsync(fd)
