"""Samples that are stored column by column, turned into rows in bounded memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..samples import as_bytes

_TILE_BYTES = 1 << 20
_LARGEST_TILE_BYTES = 16 << 20


@dataclass(frozen=True)
class Heaps:
    """The file is a series of heaps. Each is an array of (rows, *columns) in Fortran order."""

    rows: int
    columns: tuple[int, ...]
    item_bytes: int

    @property
    def row_bytes(self) -> int:
        return math.prod(self.columns) * self.item_bytes

    @property
    def nbytes(self) -> int:
        return self.rows * self.row_bytes


class ColumnReader:
    """Reads a tile at a time: several small heaps, or some rows of a large one. A block may be
    far shorter than a heap, and reading each column for each block would be slow."""

    def __init__(
        self, read_bytes: Callable[[Any, int], None], start_byte: int, rows: int, heaps: Heaps
    ) -> None:
        self._read_bytes = read_bytes
        self._start_byte, self._rows, self._heaps = start_byte, rows, heaps
        size = heaps.item_bytes
        self._item = np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
        self._tile: Any = ()
        self._tile_row = 0

    def read_rows(self, out: Any, first: int) -> None:
        out = as_bytes(out).view(self._item).reshape(-1, *self._heaps.columns)
        while len(out):
            if not 0 <= first - self._tile_row < len(self._tile):
                self._load(first)
            part = self._tile[first - self._tile_row :][: len(out)]
            out[: len(part)] = part
            out, first = out[len(part) :], first + len(part)

    def _load(self, first: int) -> None:
        heaps = self._heaps
        self._tile = ()  # Never hold two.
        number, within = divmod(first, heaps.rows)
        position = self._start_byte + number * heaps.nbytes
        if heaps.nbytes <= _LARGEST_TILE_BYTES:
            count = min(max(1, _TILE_BYTES // heaps.nbytes), self._rows // heaps.rows - number)
            stored = np.empty((count, *heaps.columns[::-1], heaps.rows), self._item)
            self._read_bytes(as_bytes(stored), position)
            self._tile_row = first - within
        else:
            rows = min(max(1, _LARGEST_TILE_BYTES // heaps.row_bytes), heaps.rows - within)
            stored = np.empty((1, *heaps.columns[::-1], rows), self._item)
            for index, column in enumerate(stored.reshape(-1, rows)):
                item = index * heaps.rows + within
                self._read_bytes(as_bytes(column), position + item * heaps.item_bytes)
            self._tile_row = first
        by_row = stored.transpose(0, *range(stored.ndim - 1, 0, -1))
        self._tile = by_row.reshape(-1, *heaps.columns)
