"""The `unpack` stage: whole packets, as `--layout packets` keeps them, widened to samples."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import ipcpipe

from ...engine.plan import Transform
from ...outcome import Failure
from ...source import LossMask
from .on_cpu import widen
from .packing import Packing, Wishes, packing_of


class Unpack(Transform):
    stateless = keeps_inputs = True

    def __init__(
        self,
        levels: str = "integers",
        bits: int | None = None,
        datatype: str | None = None,
        channels: int | None = None,
    ) -> None:
        super().__init__()
        self._wishes = Wishes(levels, bits, datatype, channels)

    def start(self, source: ipcpipe.Spec) -> ipcpipe.Spec:
        packing = self._packing = packing_of(self.reader, self._wishes)
        self._widen = _widener(packing, self.reader.device)
        info = packing.output
        shape = (source.shape[0] * packing.rows, *info.row_shape)
        return ipcpipe.Spec(shape, info.dtype, info.metadata, Fraction(1, packing.rows))

    def process(self, block: ipcpipe.ReadBlock, out: ipcpipe.WriteBlock | None) -> None:
        assert out is not None
        if block.restarted and packing_of(self.reader, self._wishes) != self._packing:
            raise Failure(
                f"the new writer of ring {self.reader.name!r} sends other samples than the last. "
                "Start stage unpack again."
            )
        lost, shape = block.loss_mask, self.reader.loss_mask_shape
        if lost is not None and shape is not None:
            lost = lost.repeat(self.reader.shape[0] // shape[0], axis=0)[: block.rows]
        out.rows = block.rows * self._packing.rows
        self._widen(block.array, lost, out.array[: out.rows])


def _widener(packing: Packing, device: str) -> Callable[[Any, LossMask | None, Any], None]:
    if device == "cpu":
        return partial(widen, packing)
    from .on_gpu import GpuWidener

    return GpuWidener(packing)
