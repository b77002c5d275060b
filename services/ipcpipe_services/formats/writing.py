"""What `record` asks of a format: to hold a stream, one file at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from ..samples import StreamInfo
from ..source import Rows
from .lost import Lost
from .zero_fills import ZeroFill


@dataclass(frozen=True)
class Capture:
    """The start of rows that follow each other with no break. The word is SigMF's."""

    index: int  # It counts the stream's rows, lost ones too, and runs on across restarts.
    time_ns: int | None = None
    frequency: float | None = None
    dropped_rows: int = 0  # Lost just before it.
    restarted: bool = False  # The sender, the writer or the recorder has started again.
    jumped: bool = False  # Its time is not what the count of rows predicts.
    drifted: bool = False  # Its time corrects that count, with no break in the rows.
    origin: "Capture | None" = None  # An earlier one, whose time and tuning still hold here.

    def at(self, index: int, sample_rate: float | None) -> "Capture":
        """Where a file starts, further along the same rows."""
        time_ns = None
        if self.time_ns is not None and sample_rate:
            time_ns = self.time_ns + round((index - self.index) * 10**9 / Fraction(sample_rate))
        return Capture(index, time_ns, self.frequency, origin=self.origin or self)

    def dated(self, time_ns: int | None) -> "Capture":
        return replace(self, time_ns=time_ns, origin=None)


class Piece(NamedTuple):
    """A block and any uneventful ones after it, or the part of those that goes into one file."""

    samples: Rows  # As the ring has them: in the host's byte order.
    capture: Capture | None  # Only if one starts here.
    zero_fills: Sequence[ZeroFill]  # Counted from the piece's first row.
    metadata: dict[str, Any]  # The writer's own keys.
    lost: Lost | None = (
        None  # From its first row on. `zero_fills` then has only whole rows of zeros.
    )

    def split(self, row: int) -> tuple["Piece", "Piece"]:
        if self.lost is not None:
            head, rest = self._replace(lost=None, zero_fills=()).split(row)
            return (
                head.lacking(self.lost.between(0, row)),
                rest.lacking(self.lost.between(row, self.lost.rows)),
            )
        before, after = [], []
        for start, end, unplaced in self.zero_fills:
            # Zeros that could be anywhere could be on either side, so each side gets a share.
            cut = min(row, end)
            early = None if unplaced is None else -(-unplaced * (cut - start) // (end - start))
            late = None if unplaced is None or early is None else unplaced - early
            if start < row:
                before.append(ZeroFill(start, cut, early))
            if end > row and late != 0:
                after.append(ZeroFill(max(start - row, 0), end - row, late))
        return (
            Piece(self.samples[:row], self.capture, before, self.metadata),
            Piece(self.samples[row:], None, after, self.metadata),
        )

    def lacking(self, lost: Lost) -> "Piece":
        return self._replace(lost=lost, zero_fills=lost.zero_fills()) if lost.mask.any() else self


class OpenFile:
    """A recording that is being written. It opens in other programs after any `append`."""

    path: Path  # Of the file with the samples.

    @property
    def rows(self) -> int:
        raise NotImplementedError

    @property
    def nbytes(self) -> int:
        """Of all its files."""
        raise NotImplementedError

    def zeros_before(self, piece: Piece) -> int | None:
        """How many rows of zeros `append` would put before the piece. None if only a new file
        can hold it truthfully."""
        raise NotImplementedError

    def append(self, piece: Piece) -> None:
        """The first piece with rows has a capture. After a Failure, the whole rows are kept."""
        raise NotImplementedError

    def mark_end(self, capture: Capture) -> None:
        """The stream ended with a drop, which reaches up to `capture`."""
        raise NotImplementedError

    def close(self) -> None:
        """Finish it and sync it. It may be called on another thread."""
        raise NotImplementedError


class Encoding:
    """One stream in one format. Making one raises `CannotHold` if the format cannot hold it."""

    needs_time: ClassVar[bool] = False

    def __init__(self, info: StreamInfo) -> None:
        self.info = info
        self.row_bytes = info.row_bytes  # In the file.

    def create(self, path: Path, first: Capture, overwrite: bool) -> OpenFile:
        """Raises FileExistsError rather than replace a file unasked."""
        raise NotImplementedError


class CannotHold(Exception):
    """Its message goes on from "ring 'x' ", as in "holds bool, which WAV cannot. Record ..."."""
