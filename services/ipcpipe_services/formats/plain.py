"""Writing a format that is a header and then rows, and has no way to mark a gap.

A drop becomes zeros, so that a row's place still gives its time. Where zeros cannot do that, a
new file starts. Both are listed in the marks beside the file.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, ClassVar

from ..samples import as_bytes
from ..source import Rows
from ..timestamps import format_time
from .marks import Mark, MarksFile, marks_of_inputs, marks_path
from .sample_file import SampleFile, creating
from .writing import Capture, Encoding, OpenFile, Piece

MAX_ZERO_BYTES = 1 << 30  # For one drop.


class PlainEncoding(Encoding):
    """A format's subclass gives the header, and changes the samples if it must."""

    holds_frequency: ClassVar[bool] = False
    """Whether the header has the tuning, so that a retune needs a new file."""

    counts_ahead: ClassVar[bool] = False
    """Whether the header's count goes up before the rows are written, or after. A kill may come
    between the two, so choose the mismatch that the format's readers forgive."""

    def header(self, first: Capture, rows: int) -> bytes:
        """As long for any number of rows. It is asked for with every block, so keep it quick."""
        return b""

    def encode(self, samples: Rows) -> Rows:
        """A contiguous array of the file's bytes for these rows, which it must not change."""
        return samples

    def trailer(self, rows: int) -> bytes:
        return b""

    def create(self, path: Path, first: Capture, overwrite: bool) -> OpenFile:
        return _PlainFile(self, path, first, overwrite)


class _PlainFile(OpenFile):
    def __init__(self, encoding: PlainEncoding, path: Path, first: Capture, overwrite: bool):
        self.path, self._encoding, self._first = path, encoding, first
        self._frequency = first.frequency
        self._header = encoding.header(first, 0)
        with creating([path, marks_path(path)], overwrite) as undo:
            self._file = SampleFile(path, len(self._header), encoding.row_bytes)
            undo.callback(self._file.close)
            self._marks = MarksFile(path)
            undo.callback(self._marks.close)
            undo.callback(self._marks.path.unlink, missing_ok=True)
            for mark in marks_of_inputs(encoding.info):
                self._marks.add(mark)
            self._file.put(self._header, 0)

    @property
    def rows(self) -> int:
        return self._file.rows

    @property
    def nbytes(self) -> int:
        return self._file.nbytes + self._marks.nbytes

    def zeros_before(self, piece: Piece) -> int | None:
        capture = piece.capture
        if capture is None or capture is self._first:
            return 0
        if (
            capture.restarted
            or capture.jumped
            or capture.dropped_rows * self._encoding.row_bytes > MAX_ZERO_BYTES
            or (self._encoding.holds_frequency and capture.frequency != self._frequency)
        ):
            return None
        return capture.dropped_rows

    def append(self, piece: Piece) -> None:
        """Marks go first, so no row is ever there unmarked."""
        try:
            if piece.capture:
                self._start(piece.capture)
            row, rows = self.rows, len(piece.samples)
            if piece.metadata:
                self._marks.add(Mark(row, rows, metadata=piece.metadata))
            for mark in sorted(_marks_of_losses(piece, row), key=lambda each: each.row):
                self._marks.add(mark)
            if rows:
                self._write(as_bytes(self._encoding.encode(piece.samples)), row + rows)
        except OSError as error:
            with suppress(OSError):
                self._file.resize(self.rows)
                self._count(self.rows)
            raise self._file.cut_short(error) from None

    def mark_end(self, capture: Capture) -> None:
        try:
            self._marks.add(Mark(self.rows, dropped_rows=capture.dropped_rows))
        except OSError as error:
            raise self._file.cut_short(error) from None

    def close(self) -> None:
        with ExitStack() as steps:
            steps.callback(self._marks.close)
            if not self.rows:
                steps.callback(self._marks.path.unlink, missing_ok=True)
            steps.callback(self._file.close)
            with suppress(OSError):  # On a full disk. Readers do without it.
                self._file.put(self._encoding.trailer(self.rows), self._file.nbytes)

    def _start(self, capture: Capture) -> None:
        lost, broken = capture.dropped_rows, capture.restarted or capture.jumped
        if capture is self._first:
            if lost or broken:
                time = None if capture.time_ns is None else format_time(capture.time_ns)
                self._marks.add(Mark(0, dropped_rows=lost, restarted=broken, time=time))
            return
        if lost:
            self._marks.add(Mark(self.rows, lost, missing_rows=lost))
            if self._encoding.counts_ahead:
                self._count(self.rows + lost)
            self._file.append_zeros(lost)
        if capture.frequency != self._frequency:
            self._marks.add(Mark(self.rows, frequency=capture.frequency))
            self._frequency = capture.frequency
        if capture.drifted and capture.time_ns is not None:
            self._marks.add(Mark(self.rows, time=format_time(capture.time_ns)))

    def _write(self, samples: Any, rows_after: int) -> None:
        if self._encoding.counts_ahead:
            self._count(rows_after)
        self._file.append(samples)
        if not self._encoding.counts_ahead:
            self._count(rows_after)

    def _count(self, rows: int) -> None:
        header = self._encoding.header(self._first, rows)
        if header != self._header:
            assert len(header) == len(self._header)
            self._file.put(header, 0)
            self._header = header


def _marks_of_losses(piece: Piece, row: int) -> Iterator[Mark]:
    for start, end, unplaced in piece.zero_fills:
        yield Mark(row + start, end - start, unplaced or end - start)
    for start, rows, stored in piece.lost.stored(row) if piece.lost else ():
        yield Mark(start, rows, loss_mask=stored)
