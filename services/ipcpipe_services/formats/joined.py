"""Noticing files that were joined with `cat`, where no stated length would show it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..outcome import Failure
from ..samples import StreamInfo
from .recording import Recording, Span

_WORD = np.dtype("u8")


def joined_at(path: Path, position: int) -> Failure:
    return Failure(
        f"{path} has another header at byte {position:,}, so files were joined. Cut it in two, "
        f"with `head -c {position}` and `tail -c +{position + 1}`, and read each part."
    )


class OneHeader(Recording):
    """Fails at a row that starts as the file does, if `is_header` agrees on the bytes there."""

    def __init__(
        self, path: Path, info: StreamInfo, span: Span, is_header: Callable[[bytes], bool] | None
    ) -> None:
        """`is_header` is None if the file has the length that it states."""
        self._start_byte, self._is_header = span.start_byte, is_header
        self._first_word = np.fromfile(path, _WORD, 1)
        super().__init__(path, info, [span])

    def read_bytes(self, out: Any, position: int) -> None:
        super().read_bytes(out, position)
        if self._is_header is None:
            return
        step = self.info.row_bytes
        skip = (self._start_byte - position) % step
        count = max(0, (len(out) - skip - _WORD.itemsize) // step + 1)
        words = np.ndarray((count,), _WORD, out, min(skip, len(out)), (step,))
        suspects = (skip + step * np.flatnonzero(words == self._first_word)).tolist()
        # The last rows may be too short to hold a whole word.
        start = self._first_word.tobytes()
        last_rows = range(skip + count * step, len(out), step)
        suspects += [at for at in last_rows if start.startswith(out[at:].tobytes())]
        for at in suspects:
            if self._is_header(np.fromfile(self.path, "u1", 4096, offset=position + at).tobytes()):
                raise joined_at(self.path, position + at)
