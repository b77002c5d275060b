"""The open blocks, and which of their pieces have come."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..packets import Bytes
from .grid import Grid, Numbers

# The states of a piece.
EMPTY = 0
RESERVED = 1  # An intake may be writing there, without the lock.
HAVE = 2
BLANK = 3  # Its sender has flagged it.
DOUBTED = 4  # Two packets have claimed its place, with different samples.


@dataclass
class Block:
    """Whole cells, by step and then by input."""

    memory: Bytes
    is_claimed: bool  # Otherwise it stands in for a slot of the ring.

    def __post_init__(self) -> None:
        self.address = self.memory.ctypes.data


class Places:
    """Where some pieces lie. It needs no lock, as long as they are reserved."""

    def __init__(self, grid: Grid, blocks: Sequence[Bytes], at: Numbers) -> None:
        self._grid, self._blocks, self._at = grid, blocks, at

    def __getitem__(self, chosen: Any) -> "Places":
        return Places(self._grid, self._blocks, self._at[chosen])

    def fill(self, payloads: Bytes, rows: Numbers) -> None:
        for memory, index, chosen in self._groups():
            memory[index] = payloads[_as_slice(rows[chosen]), : memory.shape[-1]]

    def fetch(self, payloads: Bytes, rows: Numbers) -> None:
        for memory, index, chosen in self._groups():
            payloads[_as_slice(rows[chosen]), : memory.shape[-1]] = memory[index]

    def _groups(self) -> Iterator[tuple[Bytes, Any, Numbers]]:
        """Those of one size in one block: a view of it, their indexes there, and which they are."""
        grid = self._grid
        if not len(self._at):
            return
        cells_per_block, whole = (
            len(self._blocks[0]) // grid.cell_bytes,
            grid.cell_bytes // grid.piece_bytes,
        )
        cell, piece = np.divmod(self._at, grid.pieces)
        number, cell = np.divmod(cell, cells_per_block)
        groups = 2 * number + (piece == whole)
        for group in np.flatnonzero(np.bincount(groups)).tolist():
            chosen = np.flatnonzero(groups == group)
            cells = self._blocks[group // 2].reshape(cells_per_block, -1)
            if group % 2:
                yield cells[:, whole * grid.piece_bytes :], cell[chosen], chosen
            else:
                pieces = cells[:, : whole * grid.piece_bytes].reshape(cells_per_block, whole, -1)
                yield pieces, (cell[chosen], piece[chosen]), chosen


def _as_slice(rows: Numbers) -> Numbers | slice:
    """They are in order. A slice saves a copy."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows


class Window:
    """`at` is a piece's key less `first_key`, so it changes whenever a block is sent."""

    def __init__(self, grid: Grid, steps_per_block: int, most_blocks: int) -> None:
        self.steps_per_block, self.most_blocks = steps_per_block, most_blocks
        self.keys_per_block = steps_per_block * grid.keys_per_step
        self.block_bytes = steps_per_block * len(grid.inputs) * grid.cell_bytes
        self.first_step = 0
        self.blocks: deque[Block] = deque()
        self.states = np.zeros(most_blocks * self.keys_per_block, np.uint8)
        self._grid = grid
        # What `places` and `addresses` need of the blocks, made anew when they have changed.
        self._view: tuple[tuple[Bytes, ...], Numbers] | None = None

    @property
    def first_key(self) -> int:
        return self.first_step * self._grid.keys_per_step

    @property
    def open_keys(self) -> int:
        return len(self.blocks) * self.keys_per_block

    @property
    def stop_step(self) -> int:
        return self.first_step + len(self.blocks) * self.steps_per_block

    def states_at(self, at: Numbers) -> Bytes:
        """What is not open cannot be written, as if it were reserved."""
        is_open = at.view(np.uint64) < self.open_keys
        return np.where(is_open, self.states.take(at, mode="clip"), np.uint8(RESERVED))

    def of_steps(self, steps: int) -> Bytes:
        """The states of the oldest steps."""
        return self.states[: steps * self._grid.keys_per_step]

    def of_block(self, number: int) -> Bytes:
        return self.states[number * self.keys_per_block : (number + 1) * self.keys_per_block]

    def places(self, at: Numbers) -> Places:
        return Places(self._grid, self._look()[0], at)

    def addresses(self, at: Numbers) -> Numbers:
        grid = self._grid
        offsets = at * grid.piece_bytes
        if grid.tail_bytes:
            offsets -= at // grid.pieces * (grid.piece_bytes - grid.tail_bytes)
        found: Numbers = self._look()[1].take(at // self.keys_per_block, mode="clip") + offsets
        return found

    def add(self, block: Block) -> None:
        self.blocks.append(block)
        self._view = None

    def replace(self, number: int, block: Block) -> Block:
        old, self.blocks[number] = self.blocks[number], block
        if self.of_block(number).any():
            block.memory[:] = old.memory
        self._view = None
        return old

    def pop(self, steps: int) -> tuple[Block, Bytes]:
        """The oldest block, and the states of its first steps. If it has more, `take_out` first."""
        states, block = self.of_steps(steps).copy(), self.blocks.popleft()
        used = self.open_keys + self.keys_per_block
        self.states[: used - len(states)] = self.states[len(states) : used]
        self.states[used - len(states) : used] = EMPTY
        self.first_step += steps
        self._view = None
        return block, states

    def take_out(self, from_step: int) -> tuple[Numbers, Bytes, Bytes]:
        """Remove every piece from that step on. Returns their keys, states and payloads."""
        start = (from_step - self.first_step) * self._grid.keys_per_step
        at = start + np.flatnonzero(self.states[start:])
        states, payloads = self.states[at], np.empty((len(at), self._grid.piece_bytes), np.uint8)
        self.places(at).fetch(payloads, np.arange(len(at)))
        self.states[start:] = EMPTY
        return at + self.first_key, states, payloads

    def put_back(self, keys: Numbers, states: Bytes, payloads: Bytes) -> None:
        self.places(keys - self.first_key).fill(payloads, np.arange(len(keys)))
        self.states[keys - self.first_key] = states

    def close_all(self) -> list[Block]:
        """They hold nothing."""
        blocks, self.blocks = list(self.blocks), deque()
        self._view = None
        return blocks

    def _look(self) -> tuple[tuple[Bytes, ...], Numbers]:
        if self._view is None:
            # As if the blocks lay side by side, so that `at` alone gives the rest.
            starts = [each.address - n * self.block_bytes for n, each in enumerate(self.blocks)]
            self._view = tuple(each.memory for each in self.blocks), np.array(starts, np.int64)
        return self._view
