"""A kernel that stays on the GPU and finds pulses, with no launch per block. Needs a GPU.

The producer waits for no answer. The kernel writes the place of each pulse to pinned memory,
where the host sees it microseconds after the publish.
"""

import multiprocessing
import os

import cupy
import cupyx
import numpy as np

import ipcpipe

ROWS, BLOCKS = 2048, 1000
PULSES = [5, 70_000, 1_234_567]

SOURCE = r"""
extern "C" __global__ void trigger(ipcpipe::Seat* seat, int threshold, volatile long long* found) {
    __shared__ unsigned count;
    if (threadIdx.x == 0) count = 0;
    ipcpipe::Reader reader(seat);
    while (const ipcpipe::Block* block = reader.next()) {
        const short* samples = (const short*)block->data;
        for (unsigned i = threadIdx.x; i < block->rows; i += blockDim.x)
            if (samples[i] > threshold) found[atomicAdd(&count, 1) % 16] = block->offset + i;
    }
}
"""


def produce(name):
    stream = np.random.default_rng(0).integers(-100, 100, BLOCKS * ROWS, dtype="int16")
    stream[PULSES] = 5000
    # The kernel reads the host's slots, so a ring that only it reads needs no upload.
    with ipcpipe.create(name, ROWS, "int16", device="cpu") as writer:
        writer.wait_for_readers(1, timeout=60)
        for rows in stream.reshape(BLOCKS, ROWS):
            writer.write(rows)


if __name__ == "__main__":
    name = f"trigger-{os.getpid()}"
    producer = multiprocessing.get_context("spawn").Process(target=produce, args=(name,))
    producer.start()
    kernel = cupy.RawKernel(ipcpipe.resident_header() + SOURCE, "trigger")
    found = cupyx.zeros_pinned(16, "int64")
    args = (np.int32(1000), found.ctypes.data)
    with ipcpipe.resident(name, kernel, args, seconds=30, threads=1024, timeout=60) as running:
        running.wait()  # Or watch `found` for as long as `running.running` is true.
    producer.join()
    print(f"pulses at {found[found > 0].tolist()} in {running.totals.blocks} blocks")
