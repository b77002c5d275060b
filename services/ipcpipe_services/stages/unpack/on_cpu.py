"""Widening packets with NumPy."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...source import LossMask, Rows
from .packing import Coding, Packing


def widen(packing: Packing, packets: Rows, lost: LossMask | None, out: Rows) -> None:
    """`lost` is by step and input."""
    values = _values(packing, packets.reshape(-1))
    shape = (len(packets), packing.rows, packing.inputs, packing.values)
    by_input = out.reshape(-1).view(packing.output.format.scalar).reshape(shape).swapaxes(1, 2)
    by_input[...] = values.reshape(by_input.shape)
    if lost is not None:
        by_input[lost] = 0


def _values(packing: Packing, data: NDArray[np.uint8]) -> NDArray[Any]:
    bits, sample_format = packing.bits, packing.output.format
    if packing.coding is Coding.PLAIN:
        return data.view(
            sample_format.scalar.newbyteorder(">" if sample_format.big_endian else "<")
        )
    if packing.coding is Coding.VDIF:
        codes = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (2**bits - 1)
        table: NDArray[Any] = packing.levels()[codes]
        return table.take(data, axis=0)
    # A group is the fewest bytes that hold whole values.
    groups = data.reshape(-1, math.lcm(bits, 8) // 8)
    values = np.empty((len(groups), 8 * groups.shape[1] // bits), sample_format.scalar)
    for index in range(values.shape[1]):
        first, skipped = divmod(index * bits, 8)
        word = np.zeros(len(groups), np.uint32)
        for byte in range(-(-(skipped + bits) // 8)):
            word |= groups[:, first + byte].astype(np.uint32) << (24 - 8 * byte)
        values[:, index] = (word << skipped).view(np.int32) >> (32 - bits)
    return values
