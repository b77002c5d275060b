"""Reading a NumPy .npy file whose first axis is time."""

import io
import math
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..options import Options, SampleOptions
from ..outcome import Failure
from ..samples import MAX_CHANNELS, SampleFormat, StreamInfo, format_of
from ..source import Source
from ..stopping import Stop
from ..terminal import log
from .base import Format
from .columns import ColumnReader, Heaps
from .recording import Recording, Span, agreeing_with, paired_as_asked

_MAGIC = b"\x93NUMPY"
_LENGTH_BYTES = {b"\1\0": 2, b"\2\0": 4, b"\3\0": 4}  # By version.
_MAX_HEADER_BYTES = 10_000  # As in numpy.load.


class Npy(Format):
    suffixes = (".npy",)

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        return "a NumPy .npy file" if head.startswith(_MAGIC) else None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        stated = options.take(SampleOptions)
        return agreeing_with(stated, _open(path, stated))


class _Header(NamedTuple):
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype[Any]
    nbytes: int


def _open(path: Path, options: SampleOptions) -> Recording:
    header = _read_header(path)
    shape = header.shape
    info = paired_as_asked(_stream_info(path, shape, header.dtype), options)
    expected, found = shape[0] * info.row_bytes, path.stat().st_size - header.nbytes
    if found < expected:
        raise Failure(
            f"{path} is truncated: it has {found:,} of the {expected:,} bytes that its shape "
            f"{shape} needs. Copy or save it again."
        )
    if found > expected:
        raise Failure(
            f"{path} has {found - expected:,} bytes after its array, perhaps more arrays. Call "
            "numpy.load on the open file once for each, and save them as one."
        )
    if info.channels > shape[0] > 0:
        log.warning(
            "%s has more channels than rows. If time is its second axis, save x.swapaxes(0, 1)",
            path,
        )
    elif shape[1:] == (2,) and not (info.format.is_complex or options.format or options.channels):
        log.warning(
            "taking %s as two real channels. If its columns are I and Q, give --format c%s",
            path,
            info.format.name[1:],
        )
    if header.by_column and len(shape) > 1:
        return _ByColumn(path, info, header)
    return Recording(path, info, [Span(header.nbytes, shape[0])])


def _read_header(path: Path) -> _Header:
    with path.open("rb") as file:
        head = file.read(12 + _MAX_HEADER_BYTES)
    if not _MAGIC.startswith(head[: len(_MAGIC)]):
        raise Failure(
            f"{path} is not a .npy file. If it holds nothing but samples, as `tofile` writes, "
            "give --file-format raw and --format."
        )
    try:
        return _parse_header(head)
    except Exception as error:  # NumPy lets through whatever Python's own parser raises.
        raise Failure(
            f"{path} has a truncated or damaged .npy header: "
            f"{' '.join(str(error).split())[:100].rstrip('.')}. Copy or save it again."
        ) from None


def _parse_header(head: bytes) -> _Header:
    width = _LENGTH_BYTES.get(head[6:8])
    if width is None:
        raise ValueError("its version is not 1.0, 2.0 or 3.0")
    length = int.from_bytes(head[8 : 8 + width], "little")
    if length > _MAX_HEADER_BYTES:
        raise ValueError(f"it claims {length:,} bytes, and the limit is {_MAX_HEADER_BYTES:,}")
    npy, rest = np.lib.format, io.BytesIO(head[8:])
    read = npy.read_array_header_1_0 if width == 2 else npy.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):
        shape, by_column, dtype = read(rest)
    if any(not 0 <= size < 2**63 for size in shape):
        raise ValueError("no array has its shape")
    return _Header(tuple(map(int, shape)), by_column, dtype, 8 + width + length)


def _stream_info(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> StreamInfo:
    paired = shape[2:] == (2,) and dtype.kind != "c"
    sample_format = _sample_format(path, dtype, paired)
    channels = math.prod(shape[1:2])
    if not 1 <= len(shape) <= 2 + paired or not 1 <= channels <= MAX_CHANNELS:
        raise Failure(
            f"{path} has the shape {str(shape)[:100]}. Save it as (rows,), (rows, channels) or, "
            f"for I and Q, (rows, channels, 2), with time first and 1 to {MAX_CHANNELS:,} channels."
        )
    return StreamInfo(sample_format, channels)


def _sample_format(path: Path, dtype: np.dtype[Any], paired: bool) -> SampleFormat:
    if dtype.names:
        raise Failure(
            f"{path} holds records with named fields. Save one field, or make an axis of them "
            "with numpy.lib.recfunctions.structured_to_unstructured."
        )
    if dtype.kind in "iufc":  # One character of text, "U1", would pass for an unsigned integer.
        with suppress(ValueError):
            return format_of(dtype, paired=paired)
    raise Failure(
        f"{path} holds {str(dtype)[:100]}, which is not a type of sample. Convert it with astype, "
        "to one that holds its values: an integer of up to 32 bits, float32, float64, complex64 "
        "or complex128."
    )


class _ByColumn(Recording):
    """Fortran order, in which NumPy saves a transposed array: each column lies in one piece."""

    def __init__(self, path: Path, info: StreamInfo, header: _Header) -> None:
        rows = header.shape[0]
        super().__init__(path, info, [Span(header.nbytes, rows)])
        heap = Heaps(rows, header.shape[1:], header.dtype.itemsize)
        self._columns = ColumnReader(self.read_bytes, header.nbytes, rows, heap)

    def read_rows(self, out: Any, span: Span, first: int) -> None:
        self._columns.read_rows(out, first)
