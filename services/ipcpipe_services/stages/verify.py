"""Checking every byte of the test pattern, where the block lies."""

from typing import Any

import numpy as np

import ipcpipe

from .. import pattern
from ..engine.plan import BuiltIn
from ..outcome import Failure
from ..samples import as_bytes, row_bytes_of

# state[0] is the last block found bad, so that each is counted once, and state[1] the count.
_KERNEL = r"""
typedef unsigned long long u64;
extern "C" __global__ void check(const unsigned char* data, u64 nbytes, u64 position, u64 id,
                                 u64* state) {
    const u64 first = blockIdx.x * (u64)blockDim.x + threadIdx.x, all = gridDim.x * blockDim.x;
    const u64 words = ((u64)data | position) % 8 ? 0 : nbytes / 8;
    bool bad = false;
    for (u64 i = first; i < words; i += all)
        bad |= ((const u64*)data)[i] != (position / 8 + i + 1) * STEP;
    for (u64 i = words * 8 + first; i < nbytes; i += all) {
        const u64 at = position + i;
        bad |= data[i] != (unsigned char)((at / 8 + 1) * STEP >> (at % 8 * 8));
    }
    if (bad && atomicExch(&state[0], id) != id) atomicAdd(&state[1], 1);
}
""".replace("STEP", f"{pattern.STEP}ULL")


class CpuChecker:
    def __init__(self) -> None:
        self._bad = 0
        self._expected = np.empty(1 << 18, np.uint8)

    def check(self, array: Any, position: int) -> None:
        data, step = as_bytes(array), len(self._expected)
        for start in range(0, len(data), step):
            found = data[start : start + step]
            expected = self._expected[: len(found)]
            pattern.fill(expected, position + start)
            if not np.array_equal(found, expected):
                self._bad += 1
                return

    def bad_blocks(self) -> int:
        return self._bad


class GpuChecker:
    """Queues a kernel per block on the current stream. Only `bad_blocks` waits."""

    def __init__(self) -> None:
        import cupy

        self._kernel = cupy.RawKernel(_KERNEL, "check")
        self._kernel.compile()
        self._state = cupy.zeros(2, np.uint64)
        self._checked = 0

    def check(self, array: Any, position: int) -> None:
        self._checked += 1
        nbytes = array.nbytes
        grid = min(nbytes // 8192 + 1, 2048)
        self._kernel((grid,), (256,), (array, nbytes, position, self._checked, self._state))

    def bad_blocks(self) -> int:
        return int(self._state.get()[1])


def checker_for(device: str) -> CpuChecker | GpuChecker:
    return CpuChecker() if device == "cpu" else GpuChecker()


class Verify(BuiltIn):
    def __init__(self) -> None:
        super().__init__()
        self.summary["bad_blocks"] = 0
        self._checker: CpuChecker | GpuChecker = CpuChecker()

    def start(self, source: ipcpipe.Spec) -> None:
        self._checker = checker_for(self.reader.device)
        self._row_bytes = row_bytes_of(source)

    def process(self, block: ipcpipe.ReadBlock, out: ipcpipe.WriteBlock | None) -> None:
        self._checker.check(block.array, block.offset * self._row_bytes)

    def finish(self) -> None:
        bad = self.summary["bad_blocks"] = self._checker.bad_blocks()
        if bad:
            raise Failure(
                f"{bad:,} blocks differ from the test pattern. Unless the producer's source is "
                "something other than `pattern`, data is being corrupted."
            )
