"""Opening a .npy file: what its shape means, and whether the file is as long as that."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...options import SampleOptions
from ...outcome import Failure
from ...samples import MAX_CHANNELS, SampleFormat, StreamInfo, any_format_of, format_of
from ...terminal import log
from ..columns import ColumnReader, Heaps
from ..joined import OneHeader
from ..recording import Recording, Span, paired_as_asked
from .header import MAGIC, Header, read_header

_MAX_AXES = 16  # A ring's.
_MAX_ROW_BYTES = 1 << 30


def open_npy(path: Path, options: SampleOptions) -> Recording:
    header = read_header(path)
    info = _stream_info(path, header, options)
    rows = _rows(path, header, info.row_bytes)
    _warn_of_other_meanings(path, header, info, options)
    if header.by_column and len(header.shape) > 1:
        return _ByColumn(path, info, header)
    is_header = None if rows == header.shape[0] else _is_header
    return OneHeader(path, info, Span(header.nbytes, rows), is_header)


def _is_header(head: bytes) -> bool:
    return head.startswith(MAGIC)


def _stream_info(path: Path, header: Header, options: SampleOptions) -> StreamInfo:
    found, row = _sample_format(path, header), _row_shape(path, header)
    # NumPy has no complex integers. It has complex floats, and `record` uses them.
    may_be_pairs = found.is_sigmf and not found.is_complex
    may_be_pairs &= not (header.is_recorded and found.scalar.kind == "f")
    if may_be_pairs and row[1:] == (2,):
        found, row = format_of(header.dtype, paired=True), row[:1]
    info = paired_as_asked(StreamInfo(found, math.prod(row)), options)
    if info.format.is_complex and not found.is_complex:
        row = row[:-1] if row[-1] == 2 else ()
    elif found.is_complex and not info.format.is_complex:
        row = ()
    return replace(info, frame=row) if len(row) > 1 else info


def _sample_format(path: Path, header: Header) -> SampleFormat:
    dtype = header.dtype
    if dtype.names:
        raise Failure(
            f"{path} holds records with named fields. Save one field, or make an axis of them "
            "with numpy.lib.recfunctions.structured_to_unstructured."
        )
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise Failure(
            f"{path} holds {str(dtype)[:100]}, which is not a type of sample. Convert it with "
            "astype, to an integer, float32, float64, complex64 or complex128."
        )
    return any_format_of(dtype)


def _row_shape(path: Path, header: Header) -> tuple[int, ...]:
    shape, row = header.shape, header.shape[1:] or (1,)
    # In anyone else's file, so long an axis is most likely time.
    is_too_long = max(row) > MAX_CHANNELS and not header.is_recorded
    row_bytes = math.prod(row) * header.dtype.itemsize
    if is_too_long or not (0 < len(shape) <= _MAX_AXES and 0 < row_bytes <= _MAX_ROW_BYTES):
        raise Failure(
            f"{path} has the shape {str(shape)[:100]}. Save it with time as its first axis, each "
            f"other from 1 to {MAX_CHANNELS:,} long, and up to {_MAX_AXES} axes and 1 GiB in a row."
        )
    return row


def _rows(path: Path, header: Header, row_bytes: int) -> int:
    rows = header.shape[0]
    expected, found = rows * row_bytes, path.stat().st_size - header.nbytes
    if found < expected:
        raise Failure(
            f"{path} is truncated: it has {found:,} of the {expected:,} bytes that its shape "
            f"{header.shape} needs. Copy or save it again."
        )
    if found == expected:
        return rows
    with path.open("rb") as file:
        file.seek(header.nbytes + expected)
        if not header.is_recorded or _is_header(file.read(len(MAGIC))):
            raise Failure(
                f"{path} has {found - expected:,} bytes after its array, perhaps more arrays. Call "
                "numpy.load on the open file once for each, and save them as one."
            )
    log.warning(
        "the recorder of %s did not finish it. It has %s whole rows, and numpy.load sees %s",
        *(path, f"{found // row_bytes:,}", f"{rows:,}"),
    )
    return found // row_bytes


def _warn_of_other_meanings(
    path: Path, header: Header, info: StreamInfo, options: SampleOptions
) -> None:
    rows, *row = header.shape
    is_said = options.format or options.channels
    if not (header.is_recorded or info.frame) and info.channels > rows > 0:
        log.warning(
            "%s has more channels than rows. If time is its second axis, save x.swapaxes(0, 1)",
            path,
        )
    elif row[-1:] == [2] and info.format.is_sigmf and not (info.format.is_complex or is_said):
        log.warning(
            "taking the last axis of %s as two real channels. If it is I and Q, give --format c%s",
            path,
            info.format.name[1:],
        )
    elif info.frame and not header.is_recorded:
        log.info("taking %s as %d frames of the shape %s", path, rows, info.frame)


class _ByColumn(Recording):
    """Fortran order, in which NumPy saves a transposed array: each column lies in one piece."""

    def __init__(self, path: Path, info: StreamInfo, header: Header) -> None:
        rows = header.shape[0]
        super().__init__(path, info, [Span(header.nbytes, rows)])
        heap = Heaps(rows, header.shape[1:], header.dtype.itemsize)
        self._columns = ColumnReader(self.read_bytes, header.nbytes, rows, heap)

    def read_rows(self, out: Any, span: Span, first: int) -> None:
        self._columns.read_rows(out, first)
