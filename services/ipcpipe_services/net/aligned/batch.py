"""Data packets of our own inputs, with their headers decoded."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..framings.aligning import Pieces
from ..packets import Bytes, Mask, every
from .grid import Grid, Numbers


@dataclass
class Batch:
    """Each array has an entry for each packet, in the order that they came."""

    payloads: Bytes  # Of these and of other packets. Each is as wide as a full piece.
    rows: Numbers  # In `payloads`.
    counter: NDArray[np.uint64]
    input: Numbers  # Its index, not its ID.
    place: Numbers  # Its key, less that of its step's first piece.
    blank: Mask | None  # Its sender says that its samples are no good.
    socket: int

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Any) -> "Batch":
        blank = None if self.blank is None else self.blank[chosen]
        rows, counter = self.rows[chosen], self.counter[chosen]
        input, place = self.input[chosen], self.place[chosen]
        return Batch(self.payloads, rows, counter, input, place, blank, self.socket)

    def copy(self) -> "Batch":
        """One that outlasts the socket's buffer."""
        payloads, rows = self.payloads[self.rows], np.arange(len(self))
        return Batch(payloads, rows, self.counter, self.input, self.place, self.blank, self.socket)


@dataclass
class Misfits:
    others: Numbers  # The IDs of packets that are of other inputs.
    bad: Numbers  # The inputs of those that fit no place in a cell.


def sort_out(pieces: Pieces, grid: Grid) -> tuple[Batch, Misfits | None]:
    count = len(pieces.counter)
    fits: Mask | bool = True
    ids = np.full(count, pieces.input) if isinstance(pieces.input, int) else pieces.input
    input, is_ours = grid.indexes_of(ids)
    if grid.pieces == 1:
        place, fits = input, (pieces.nbytes == grid.cell_bytes) & (pieces.offset == 0)
    else:
        piece, rest = np.divmod(pieces.offset, grid.piece_bytes)
        left = np.minimum(grid.cell_bytes - pieces.offset, grid.piece_bytes)
        place, fits = (
            input * grid.pieces + piece,
            (rest == 0) & (left > 0) & (pieces.nbytes == left),
        )
    payloads = pieces.packets.data[:, pieces.start : pieces.start + grid.piece_bytes]
    if short := grid.piece_bytes - payloads.shape[1]:
        payloads = np.pad(payloads, ((0, 0), (0, short)))
    rows = np.arange(count) if pieces.rows is None else pieces.rows
    batch = Batch(payloads, rows, pieces.counter, input, place, pieces.blank, pieces.packets.socket)
    if every(is_ours) and every(fits):
        return batch, None
    return batch[is_ours & fits], Misfits(ids[~is_ours], input[is_ours & np.logical_not(fits)])
