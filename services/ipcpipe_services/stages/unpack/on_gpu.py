"""Widening packets on the GPU: one kernel decodes, interleaves the inputs and zeroes the lost."""

from typing import Any

import numpy as np

from ...source import LossMask
from .packing import Coding, Packing

_THREADS, _MOST_BLOCKS = 256, 1 << 16
# Plain values are only moved, so their size is all that matters.
_WORDS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned int", 8: "unsigned long long"}

_KERNEL = r"""
typedef unsigned long long u64;
extern "C" __global__ void widen(const unsigned char* packets, const unsigned char* lost,
                                 long long has_lost, const WORD* levels, long long count,
                                 WORD* out) {
    const u64 all = (u64)gridDim.x * blockDim.x;
    for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < (u64)count; i += all) {
        const u64 row = i / (VALUES * INPUTS);
        const u64 cell = row / ROWS * INPUTS + i / VALUES % INPUTS;
        const u64 bit = (row % ROWS * VALUES + i % VALUES) * BITS;
        const unsigned char* at = packets + cell * CELL_BYTES + bit / 8;
        const int skipped = (int)(bit % 8);
        WORD value = 0;
        if (!(has_lost && lost[cell])) {
#if IS_VDIF
            value = levels[(at[0] >> skipped) & ((1 << BITS) - 1)];
#elif IS_SIGNED
            unsigned int word = (unsigned int)at[0] << 24;
            if (skipped + BITS > 8) word |= (unsigned int)at[1] << 16;
            if (skipped + BITS > 16) word |= (unsigned int)at[2] << 8;
            value = (WORD)((int)(word << skipped) >> (32 - BITS));
#else
            for (int byte = 0; byte < BITS / 8; byte++)
                value |= (WORD)((u64)at[IS_SWAPPED ? BITS / 8 - 1 - byte : byte] << (8 * byte));
#endif
        }
        out[i] = value;
    }
}
"""


def source_for(packing: Packing) -> str:
    sample_format = packing.output.format
    constants = {
        "WORD": _WORDS[sample_format.scalar.itemsize],
        "IS_VDIF": int(packing.coding is Coding.VDIF),
        "IS_SIGNED": int(packing.coding is Coding.SIGNED),
        "IS_SWAPPED": int(sample_format.big_endian),
        "BITS": packing.bits,
        "INPUTS": f"{packing.inputs}ULL",
        "CELL_BYTES": f"{packing.cell_bytes}ULL",
        "ROWS": f"{packing.rows}ULL",
        "VALUES": f"{packing.values}ULL",
    }
    return "".join(f"#define {name} {value}\n" for name, value in constants.items()) + _KERNEL


class GpuWidener:
    """Queues a kernel for each block on the current stream."""

    def __init__(self, packing: Packing) -> None:
        import cupy

        self._upload, self._value_bytes = cupy.asarray, packing.output.format.scalar.itemsize
        self._kernel = cupy.RawKernel(source_for(packing), "widen")
        self._kernel.compile()
        self._unused = cupy.zeros(8, np.uint8)
        is_vdif = packing.coding is Coding.VDIF
        self._levels = cupy.asarray(packing.levels()) if is_vdif else self._unused

    def __call__(self, packets: Any, lost: LossMask | None, out: Any) -> None:
        mask = self._unused if lost is None else self._upload(np.ascontiguousarray(lost, np.uint8))
        count = out.nbytes // self._value_bytes
        blocks = min(-(-count // _THREADS), _MOST_BLOCKS)
        arguments = (packets, mask, np.int64(lost is not None), self._levels, np.int64(count), out)
        self._kernel((blocks,), (_THREADS,), arguments)
