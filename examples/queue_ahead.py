"""The loop never waits for its own kernels, and makes no event or buffer. Needs a GPU."""

import multiprocessing
import os

import cupy
import cupyx
import numpy as np

import ipcpipe

RING, BLOCKS, ROWS = f"ahead-{os.getpid()}", 64, 1024

SLOW_SUM = r"""
__device__ long long now() {  // clock64 differs between SMs, and a pre-empted kernel may move.
    long long ns;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(ns));
    return ns;
}
extern "C" __global__ void slow_sum(const int* data, long long rows, long long* total,
                                    volatile int* finished) {
    for (const long long end = now() + 10000000; now() < end;) {}  // 10 ms.
    for (long long row = 0; row < rows; ++row) *total += data[row];
    *finished = *finished + 1;
}
"""


def produce() -> None:
    with ipcpipe.create(RING, ROWS, "int32", slots=8, device="cuda") as writer:
        writer.wait_for_readers(1, timeout=60)
        for seq in range(BLOCKS):
            writer.write(np.full(ROWS, seq, "int32"))


def consume() -> None:
    slow_sum = cupy.RawKernel(SLOW_SUM, "slow_sum")
    total = cupy.zeros(1, "int64")
    finished = cupyx.zeros_pinned(1, "int32")  # The host can watch this without synchronising.
    deepest = 0
    with ipcpipe.attach(RING, timeout=60) as reader:
        for block in reader:  # Each step releases a block whose kernel is still queued.
            slow_sum((1,), (1,), (block.array, block.rows, total, finished.ctypes.data))
            deepest = max(deepest, block.seq + 1 - int(finished[0]))
    assert total.get()[0] == ROWS * sum(range(BLOCKS))
    print(f"the sum is right, with up to {deepest} kernels queued")


if __name__ == "__main__":
    multiprocessing.get_context("fork").Process(target=produce).start()
    consume()
