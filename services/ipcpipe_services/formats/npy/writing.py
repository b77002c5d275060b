"""Writing a ring's blocks as one array, whose shape grows."""

from ...samples import StreamInfo
from ..plain import PlainEncoding
from ..writing import Capture
from .header import recorded_header


class NpyEncoding(PlainEncoding):
    counts_ahead = False  # NumPy passes over bytes after its array, and refuses one that is short.

    def __init__(self, info: StreamInfo) -> None:
        super().__init__(info)
        self._descr, self._row_shape = info.dtype.str, info.row_shape

    def header(self, first: Capture, rows: int) -> bytes:
        return recorded_header(self._descr, (rows, *self._row_shape))
