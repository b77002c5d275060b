"""A .npy header, as NumPy writes it and as `record` does."""

import io
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...outcome import Failure

MAGIC = b"\x93NUMPY"
_LENGTH_BYTES = {b"\1\0": 2, b"\2\0": 4, b"\3\0": 4}  # By version.
_MAX_HEADER_BYTES = 10_000  # As in numpy.load.
_RECORDED_TEXT_BYTES = 4096 - 10  # With what comes before the text, one page.
_RECORDED_START = MAGIC + b"\1\0" + _RECORDED_TEXT_BYTES.to_bytes(2, "little")


class Header(NamedTuple):
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype[Any]
    nbytes: int
    is_recorded: bool  # By `record`.


def recorded_header(descr: str, shape: tuple[int, ...]) -> bytes:
    """Its length tells it from NumPy's own. Stored recordings depend on that: never change it."""
    text = f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': {shape}, }}"
    return _RECORDED_START + text.encode().ljust(_RECORDED_TEXT_BYTES - 1) + b"\n"


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        head = file.read(12 + _MAX_HEADER_BYTES)
    if not MAGIC.startswith(head[: len(MAGIC)]):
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


def _parse_header(head: bytes) -> Header:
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
    is_recorded = head.startswith(recorded_header(dtype.str, shape))
    return Header(tuple(map(int, shape)), by_column, dtype, 8 + width + length, is_recorded)
