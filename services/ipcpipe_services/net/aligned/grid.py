"""What is fixed for a stream: its inputs, its cells, and how those become a ring's rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..packets import Bytes, Mask

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Grid:
    inputs: tuple[int, ...]  # Their IDs, in the ring's order.
    cell_bytes: int
    piece_bytes: int  # A cell's last piece may be shorter.
    ticks: int  # By how much the counter grows in a step.
    bits: int  # Of the counter.
    window: int  # By how many steps a packet may follow the newest.

    @cached_property
    def pieces(self) -> int:
        """In a cell."""
        return -(-self.cell_bytes // self.piece_bytes)

    @cached_property
    def keys_per_step(self) -> int:
        return len(self.inputs) * self.pieces

    @cached_property
    def tail_bytes(self) -> int:
        """Of a last piece that is shorter than the others. Otherwise 0."""
        return self.cell_bytes % self.piece_bytes

    def indexes_of(self, ids: Numbers) -> tuple[Numbers, Mask]:
        """Where these inputs are in the ring's order, and whether they are ours at all."""
        if self._is_a_range:
            indexes = ids - self.inputs[0]
            return indexes, indexes.view(np.uint64) < len(self.inputs)
        known, order = self._sorted
        at = np.searchsorted(known, ids).clip(max=len(known) - 1)
        return order[at], known[at] == ids

    @cached_property
    def _is_a_range(self) -> bool:
        return self.inputs == tuple(range(self.inputs[0], self.inputs[0] + len(self.inputs)))

    @cached_property
    def _sorted(self) -> tuple[Numbers, Numbers]:
        order = np.argsort(self.inputs)
        return np.array(self.inputs)[order], order


@dataclass(frozen=True)
class Rows:
    """A cell is `count` rows of the ring, and `nbytes` of each. Its input says which bytes."""

    count: int
    nbytes: int
    unpack: Callable[[Bytes], Bytes] | None = None

    def are_like_cells(self, inputs: int) -> bool:
        """Whether packets can land in the ring itself."""
        return self.unpack is None and 1 in (self.count, inputs)

    def fill(self, block: Bytes, cells: Bytes) -> None:
        """`cells` is (step, input, byte)."""
        steps, inputs, _ = cells.shape
        if self.unpack is not None:
            cells = self.unpack(cells.reshape(steps * inputs, -1))
        given = cells.reshape(steps, inputs, -1).view(self._unit)
        self._of(block, steps, inputs)[...] = given.transpose(0, 2, 1)

    def zero(self, block: Bytes, lost: Mask) -> None:
        steps, inputs = np.nonzero(lost)
        if self.count == 1 or lost.shape[1] == 1:
            block[: lost.size * self.count * self.nbytes].reshape(*lost.shape, -1)[lost] = 0
        else:
            self._of(block, *lost.shape)[steps, :, inputs] = np.zeros((), self._unit)

    @cached_property
    def _unit(self) -> np.dtype[Any]:
        """One input's part of a row, as one element, so that NumPy moves it at once."""
        return np.dtype(f"{'u' if self.nbytes in (1, 2, 4, 8) else 'V'}{self.nbytes}")

    def _of(self, block: Bytes, steps: int, inputs: int) -> NDArray[Any]:
        used = block[: steps * self.count * inputs * self.nbytes]
        return used.view(self._unit).reshape(steps, self.count, inputs)
