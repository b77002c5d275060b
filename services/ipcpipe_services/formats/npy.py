"""Reading a NumPy .npy file whose first axis is time."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ..options import Options, SampleOptions
from ..outcome import Failure
from ..samples import MAX_CHANNELS, StreamInfo, as_bytes, format_of
from ..source import Source
from ..stopping import Stop
from ..terminal import log
from .base import Format
from .recording import Recording, Span, agreeing_with, paired_as_asked


class Npy(Format):
    suffixes = (".npy",)

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        return "a NumPy .npy file" if head.startswith(b"\x93NUMPY") else None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        stated = options.take(SampleOptions)
        return agreeing_with(stated, _open(path, stated))


def _open(path: Path, options: SampleOptions) -> Recording:
    shape, by_column, dtype, start = _read_header(path)
    info = paired_as_asked(_stream_info(path, shape, dtype), options)
    expected, found = shape[0] * info.row_bytes, path.stat().st_size - start
    if found < expected:
        raise Failure(
            f"{path} is truncated: it has {found:,} of the {expected:,} bytes that its shape "
            f"{shape} needs. Copy or save it again."
        )
    if found > expected:
        raise Failure(
            f"{path} has {found - expected:,} bytes after its array, perhaps more arrays. Save "
            "them as one."
        )
    if info.channels > shape[0] > 0:
        log.warning("%s has more channels than rows. If time is its last axis, save x.T", path)
    elif shape[1:] == (2,) and not (info.format.is_complex or options.format or options.channels):
        log.warning(
            "taking %s as two real channels. If its columns are I and Q, give --format c%s",
            path,
            info.format.name[1:],
        )
    if by_column:
        return _ByColumn(path, info, start, shape, dtype.itemsize)
    return Recording(path, info, [Span(start, shape[0])])


def _read_header(path: Path) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, by_column, dtype = np.lib.format.read_array_header_2_0(file)
        except Exception as error:  # NumPy lets through whatever Python's own parser raises.
            raise Failure(
                f"{path} is truncated or is not a .npy file ({' '.join(str(error).split())[:100]})."
                " Save it with numpy.save; name raw samples otherwise, and give --format."
            ) from None
        return tuple(map(int, shape)), by_column, dtype, file.tell()


def _stream_info(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> StreamInfo:
    paired = shape[2:] == (2,) and dtype.kind != "c"
    try:
        sample_format = format_of(dtype, paired=paired)
    except ValueError:
        raise Failure(
            f"{path} holds {dtype}, which is not a type of sample. Convert it with astype: to "
            "integers of up to 32 bits, float32, float64, complex64 or complex128."
        ) from None
    channels = math.prod(shape[1:2])
    if not 1 <= len(shape) <= 2 + paired or shape[0] < 0 or not 1 <= channels <= MAX_CHANNELS:
        raise Failure(
            f"{path} has the shape {shape}. Save it as (rows,), (rows, channels) or, for I and Q, "
            f"(rows, channels, 2), with time first and 1 to {MAX_CHANNELS:,} channels."
        )
    return StreamInfo(sample_format, channels)


class _ByColumn(Recording):
    """Fortran order, in which NumPy saves a transposed array: each column lies in one piece."""

    def __init__(
        self, path: Path, info: StreamInfo, start: int, shape: tuple[int, ...], itemsize: int
    ) -> None:
        super().__init__(path, info, [Span(start, shape[0])])
        self._shape = shape
        self._item = np.dtype(f"V{itemsize}")

    def read_rows(self, out: Any, span: Span, first: int) -> None:
        columns = as_bytes(out).view(self._item).reshape(-1, *self._shape[1:]).T
        column = np.empty(len(out), self._item)
        for number, index in enumerate(np.ndindex(columns.shape[:-1])):
            item = number * span.rows + first
            self.read_bytes(as_bytes(column), span.start_byte + item * self._item.itemsize)
            columns[index] = column
