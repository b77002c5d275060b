"""Which inputs lack which rows of a recording, and how that is stored.

Stored recordings depend on the keys and the coding: never change one.
"""

import base64
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..source import LossMask
from .zero_fills import ZeroFill

_MOST_CODED_BYTES = 3000  # So that an entry fits in a page.
_MOST_ENTRIES = 1 << 20  # A ring's own limit.
_MOST_RUNS = 8


class Lost(NamedTuple):
    """A loss mask for `rows` rows. A file may start within a packet time, so `skipped` rows of
    the first one lie before them."""

    mask: LossMask
    packet_rows: int
    rows: int
    skipped: int = 0

    def between(self, start: int, stop: int) -> "Lost":
        stop = min(stop, self.rows)
        first, skipped = divmod(self.skipped + start, self.packet_rows)
        end = -(-(self.skipped + stop) // self.packet_rows) if start < stop else first
        return Lost(self.mask[first:end], self.packet_rows, max(0, stop - start), skipped)

    def zero_fills(self) -> list[ZeroFill]:
        """Only the rows that lack every input, since whoever reads these takes them for zeros."""
        lines = np.flatnonzero(np.diff(self.mask.all(axis=1), prepend=False, append=False))
        runs = np.clip(lines * self.packet_rows - self.skipped, 0, self.rows).reshape(-1, 2)
        if len(runs) > _MOST_RUNS:
            return [ZeroFill(0, self.rows, int((runs[:, 1] - runs[:, 0]).sum()))]
        return [ZeroFill(start, end) for start, end in runs.tolist()]

    def stored(self, row: int) -> Iterator[tuple[int, int, dict[str, Any]]]:
        """Each entry's first row, its rows, and its JSON. `row` is the first one's."""
        bits = base64.b64encode(zlib.compress(np.packbits(self.mask.T).tobytes())).decode()
        if len(bits) > _MOST_CODED_BYTES and len(self.mask) > 1:
            middle = len(self.mask) // 2 * self.packet_rows - self.skipped
            yield from self.between(0, middle).stored(row)
            yield from self.between(middle, self.rows).stored(row + middle)
        else:
            skipped = {"skipped_rows": self.skipped} if self.skipped else {}
            yield row, self.rows, {"shape": list(self.mask.shape), **skipped, "bits": bits}

    @classmethod
    def read(cls, stored: Any, rows: int, inputs: int, packet_rows: int) -> "Lost":
        """Raises ValueError for what `stored` could not have given."""
        try:
            (times, width), skipped = stored["shape"], stored.get("skipped_rows", 0)
            if (
                any(type(each) is not int for each in (times, width, skipped))
                or width != inputs
                or not 0 < times * inputs <= _MOST_ENTRIES
                or not 0 <= skipped < packet_rows
                or skipped + rows > times * packet_rows
            ):
                raise ValueError
            nbytes = -(-times * inputs // 8)
            inflating = zlib.decompressobj()
            data = inflating.decompress(base64.b64decode(stored["bits"]), nbytes + 1)
            if len(data) != nbytes or not inflating.eof:
                raise ValueError
        except (ValueError, TypeError, KeyError, zlib.error):
            raise ValueError("a loss mask is damaged, or does not fit its inputs") from None
        flat = np.unpackbits(np.frombuffer(data, np.uint8), count=times * inputs)
        return cls(flat.view(np.bool_).reshape(inputs, times).T, packet_rows, rows, skipped)


def check_inputs(labels: Any, packet_rows: Any) -> None:
    if not (isinstance(labels, list) and labels and all(isinstance(each, str) for each in labels)):
        raise ValueError("its inputs must be a list of names")
    if len(labels) > _MOST_ENTRIES or type(packet_rows) is not int or not 0 < packet_rows < 2**40:
        raise ValueError("its inputs or their packet_rows are out of range")
