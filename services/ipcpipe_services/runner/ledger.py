"""What a run's processes leave for each other, and for their own next starts.

A ring goes with its writer, so it cannot say how far a dead node had got, or that a node has
finished for good. The ledger is one file in memory that does. Each field has one writer at a time,
and the small ones are each one write, which a kill cannot cut in two.
"""

import fcntl
import json
import os
import struct
from enum import IntEnum
from typing import Any

from ..node import Progress
from ..outcome import Failure
from ..terminal import log
from .file import MAX_FILE_BYTES
from .pipeline import Unit


class State(IntEnum):
    NEW = 0
    STARTING = 1
    RUNNING = 2
    ENDED = 3  # It has published all that it will, and waits for its readers.
    FINISHED = 4
    FAILED = 5  # For good.


_LENGTH, _PROGRESS = struct.Struct("I"), struct.Struct("qqq?qqqqq")
_TEXT_BYTES = MAX_FILE_BYTES * 2  # As JSON. Unwritten pages of the file take no memory.

# Places in the run's own part of the file, and in each unit's part.
_STOPPING, _STATE, _AT_PROGRESS = 0, 0, 8
CAUSE, PIPELINE, PULSE = _TEXT_BYTES, 2 * _TEXT_BYTES, 3 * _TEXT_BYTES
ERROR, SUMMARY, OUTPUT_KIND = _TEXT_BYTES, 2 * _TEXT_BYTES, 3 * _TEXT_BYTES
EARLIER_ERROR = 4 * _TEXT_BYTES  # ERROR is of the present start alone.
NOTES = 5 * _TEXT_BYTES
_PART_BYTES = 6 * _TEXT_BYTES


class Ledger:
    def __init__(self, fd: int) -> None:
        self.fd = fd

    @classmethod
    def open(cls, path: str) -> "Ledger":
        try:
            return cls(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        except OSError as error:
            raise Failure(f"cannot open the ledger {path}: {error.strerror}.") from None

    @property
    def is_stopping(self) -> bool:
        """Whether the sources are to end their streams."""
        return self._read(None, _STOPPING, 1) == b"\1"

    def stop_the_sources(self) -> None:
        os.pwrite(self.fd, b"\1", _STOPPING)

    def state(self, unit: Unit) -> State:
        return State(self._read(unit, _STATE, 1)[0])

    def set_state(self, unit: Unit, state: State) -> None:
        os.pwrite(self.fd, bytes([state]), _start_of(unit) + _STATE)

    def fail(self, unit: Unit, error: str) -> None:
        """The first failure is the run's cause. Others follow from it."""
        self.write(unit, ERROR, error)
        if self.read(None, CAUSE) is None:
            self.write(None, CAUSE, f"node {unit.name!r} failed: {error}")
        self.stop_the_sources()
        self.set_state(unit, State.FAILED)

    def progress(self, unit: Unit) -> Progress:
        return Progress(*_PROGRESS.unpack(self._read(unit, _AT_PROGRESS, _PROGRESS.size)))

    def save_progress(self, unit: Unit, progress: Progress) -> None:
        packed = _PROGRESS.pack(*vars(progress).values())
        os.pwrite(self.fd, packed, _start_of(unit) + _AT_PROGRESS)

    def read(self, unit: Unit | None, place: int) -> Any:
        """None if nothing whole is there."""
        (length,) = _LENGTH.unpack(self._read(unit, place, _LENGTH.size))
        try:
            return json.loads(self._read(unit, place + _LENGTH.size, length))
        except ValueError:
            return None

    def write(self, unit: Unit | None, place: int, value: Any) -> None:
        data = json.dumps(value).encode()
        if len(data) > _TEXT_BYTES - _LENGTH.size:
            log.warning("a summary of over %d bytes is left out", _TEXT_BYTES)
        else:
            os.pwrite(self.fd, _LENGTH.pack(len(data)) + data, _start_of(unit) + place)

    def try_to_own(self, unit: Unit | None) -> bool:
        """Until this process ends. None stands for the whole run."""
        try:
            fcntl.lockf(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _start_of(unit))
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _read(self, unit: Unit | None, place: int, nbytes: int) -> bytes:
        return os.pread(self.fd, nbytes, _start_of(unit) + place).ljust(nbytes, b"\0")


def _start_of(unit: Unit | None) -> int:
    return 0 if unit is None else (1 + unit.index) * _PART_BYTES
