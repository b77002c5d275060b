"""The list beside a recording of what its format cannot say: one JSON object for each line.

Stored recordings depend on the name and the keys: never change one.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..outcome import Failure
from ..samples import StreamInfo
from ..timestamps import parse_time
from .lost import check_inputs

SUFFIX = ".marks.jsonl"
_MAX_LINE_BYTES = 1 << 16
MAX_LABEL_LENGTH = 80
_LABELS_IN_A_LINE = 64  # Which then fit, however they are escaped.


class Mark(NamedTuple):
    """What holds for `rows` rows of a file from `row` on, or happened just before that row."""

    row: int
    rows: int = 0
    missing_rows: int = 0  # How many of the rows are zeros that stand in for lost ones.
    dropped_rows: int = 0  # Lost before the row, with nothing in their place.
    restarted: bool = False  # An unknown stretch of time lies before the row.
    time: str | None = None
    frequency: float | None = None  # From the row on.
    metadata: dict[str, Any] | None = None
    loss_mask: dict[str, Any] | None = None  # Of the rows, as `Lost` stores it.
    # These three are of the whole file, and come first.
    inputs: list[str] | None = None  # A long list goes on in the next line.
    packet_rows: int | None = None
    packed: dict[str, Any] | None = None  # What the bytes hold, if rows are whole packets.


def marks_of_inputs(info: StreamInfo) -> Iterator[Mark]:
    packed = info.extras.get("packed")
    if not isinstance(packed, dict) or len(json.dumps(packed)) > 1024:
        packed = None
    for start in range(0, len(info.inputs), _LABELS_IN_A_LINE):
        labels = list(info.inputs[start : start + _LABELS_IN_A_LINE])
        yield Mark(0, inputs=labels, packet_rows=info.packet_rows, packed=None if start else packed)


def marks_path(recording: Path) -> Path:
    return recording.with_name(recording.name + SUFFIX)


class MarksFile:
    """It is there while its recording is written, and afterwards only if it lists something."""

    def __init__(self, recording: Path) -> None:
        self.path = marks_path(recording)
        self.nbytes = 0
        self._fd = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)

    def add(self, mark: Mark) -> None:
        fields = {
            key: value
            for key, value in mark._asdict().items()
            if key not in Mark._field_defaults or value != Mark._field_defaults[key]
        }
        line, end = f"{json.dumps(fields)}\n".encode(), self.nbytes
        try:
            while line:
                count = os.pwrite(self._fd, line, end)
                line, end = line[count:], end + count
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._fd, self.nbytes)
            raise
        self.nbytes = end

    def close(self) -> None:
        try:
            if self.nbytes:
                os.fsync(self._fd)
            else:
                self.path.unlink(missing_ok=True)
        finally:
            os.close(self._fd)


def read_marks(path: Path) -> Iterator[Mark]:
    row, number = 0, 0
    with path.open("rb") as file:
        while line := file.readline(_MAX_LINE_BYTES):
            number += 1
            try:
                mark = _checked(json.loads(line), row)
            except (ValueError, TypeError, RecursionError):
                if not line.endswith(b"\n") and len(line) < _MAX_LINE_BYTES:
                    return  # The recorder died within this line, before it wrote those rows.
                if not line.strip():
                    continue
                raise Failure(
                    f"line {number} of {path} is not a mark that record wrote. Copy the file "
                    "again, or move it away to replay the samples with no gap marked."
                ) from None
            row = mark.row
            yield mark


def _checked(fields: Any, last_row: int) -> Mark:
    mark = Mark(**{key: fields[key] for key in Mark._fields if key in fields})
    counts = (mark.row, mark.rows, mark.missing_rows, mark.dropped_rows)
    if (
        not all(type(count) is int and 0 <= count < 2**62 for count in counts)
        or mark.row < last_row
        or mark.missing_rows > mark.rows
        or not isinstance(mark.frequency, int | float | None)
        or not isinstance(mark.metadata, dict | None)
        or not isinstance(mark.packed, dict | None)
    ):
        raise ValueError
    if mark.inputs is not None:
        check_inputs(mark.inputs, mark.packet_rows)
    if mark.time is not None:
        parse_time(mark.time)
    json.dumps(fields, allow_nan=False, ensure_ascii=False).encode()  # As a ring will demand.
    return mark
