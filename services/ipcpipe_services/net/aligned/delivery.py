"""From a block of cells to a block of the ring, with zeros and a mask for what is lacking."""

from typing import Any

import numpy as np

from ...samples import StreamInfo, as_bytes
from ...source import Output
from ...terminal import log
from ..packets import Bytes
from . import tally as kinds
from .grid import Grid, Rows
from .tally import Tally
from .window import BLANK, DOUBTED, EMPTY, HAVE, Block


class Delivery:
    """Only the publisher's thread uses it."""

    def __init__(
        self,
        output: Output,
        info: StreamInfo,
        grid: Grid,
        rows: Rows,
        tally: Tally,
        *,
        may_wait: bool,
    ) -> None:
        self.may_wait = may_wait  # A file can wait for a slot. A socket cannot.
        self.steps_per_block = output.rows // rows.count
        self._output, self._info, self._grid, self._rows = output, info, grid, rows
        self._tally, self._is_direct = tally, rows.are_like_cells(len(grid.inputs))
        self._block_bytes = self.steps_per_block * len(grid.inputs) * grid.cell_bytes
        self._spare: list[Block] = []
        self._has_warned = False

    @property
    def has_enough(self) -> bool:
        return self._output.has_enough

    def claim(self) -> Block | None:
        slot = self._output.claim_ahead() if self._is_direct else None
        return None if slot is None else Block(as_bytes(slot)[: self._block_bytes], True)

    def stand_in(self) -> Block:
        if self._spare:
            return self._spare.pop()
        return Block(np.empty(self._block_bytes, np.uint8), False)

    def reuse(self, stand_in: Block) -> None:
        self._spare.append(stand_in)

    def give_back(self, blocks: list[Block]) -> None:
        self._output.give_back()
        self._spare += [each for each in blocks if not each.is_claimed]

    def send(
        self, block: Block, cells: Bytes, time_ns: int | None, metadata: dict[str, Any]
    ) -> bool:
        """`cells` has the states, by step, input and piece. False if the ring was full."""
        steps, inputs, _ = cells.shape
        output, rows = self._output, steps * self._rows.count
        slot = output.claim() if self.may_wait and not block.is_claimed else None
        slot = output.claim_now() if slot is None else slot
        if not block.is_claimed:
            self._spare.append(block)
        if slot is None:
            output.skip(rows)
            return False
        if not block.is_claimed:
            given = block.memory[: steps * inputs * self._grid.cell_bytes]
            self._rows.fill(as_bytes(slot), given.reshape(steps, inputs, -1))
        lost = (cells != HAVE).any(axis=2)
        if has_losses := bool(lost.any()):
            self._rows.zero(as_bytes(slot), lost)
        self._info.to_host_order(slot[:rows])
        output.publish(
            rows, time_ns=time_ns, metadata=metadata, loss_mask=lost if has_losses else None
        )
        return True

    def skip(self, steps: int) -> None:
        self._output.skip(steps * self._rows.count)
        self._tally.counts[kinds.MISSING] += steps * self._grid.pieces

    def count(self, cells: Bytes, was_sent: bool) -> None:
        counts = self._tally.counts
        if was_sent and cells.min() == cells.max() == HAVE:
            return
        counts[kinds.MISSING] += (cells == EMPTY).sum(axis=(0, 2))
        if not was_sent:
            counts[kinds.OVERRUN] += (cells != EMPTY).sum(axis=(0, 2))
            return
        counts[kinds.FLAGGED] += (cells == BLANK).sum(axis=(0, 2))
        counts[kinds.MISSING_ROWS] += (cells != HAVE).any(axis=2).sum(axis=0) * self._rows.count
        if not self._has_warned and (cells == DOUBTED).any():
            self._has_warned = True
            log.warning(
                "packets with the same time and input have different samples, so their rows are "
                "zeros. If there are several senders, have --framing tell their inputs apart."
            )
