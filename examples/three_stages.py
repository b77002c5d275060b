"""Upload, compute and download at once, in three processes.

A periodic producer fills one ring. A stage runs two kernels per block into a second ring, and a
process with no CUDA takes the results. No process ever waits for its own GPU work.
"""

import argparse
import multiprocessing
import os
import time

import numpy as np

import ipcpipe

RAW, RESULTS = f"raw-{os.getpid()}", f"results-{os.getpid()}"


def produce(device: str, blocks: int, rows: int, period: float) -> None:
    with ipcpipe.create(RAW, rows, "int32", device=device) as writer:
        writer.wait_for_readers(1, timeout=60)
        for seq in range(blocks):
            with writer.claim() as block:
                if seq < writer.slots:  # One core cannot refill slots at the speed of the link.
                    block.array[:] = np.arange(rows)
                block.array[[0, -1]] = seq
            if period:
                time.sleep(period)


def compute(device: str) -> None:
    with (
        ipcpipe.attach(RAW, timeout=60) as reader,
        ipcpipe.create(RESULTS, reader.shape, "int32", device=device, fill="device") as writer,
    ):
        writer.wait_for_readers(1, timeout=60)
        for block in reader:  # Asleep until the next block is on the GPU.
            with writer.claim() as result:
                np.multiply(block.array, 2, out=result.array)  # NumPy hands these to CuPy.
                np.add(result.array, 1, out=result.array)


def take_results(blocks: int, rows: int, stride: int) -> None:
    expected = (2 * np.arange(rows) + 1)[1:-1:stride]
    warm_up, started = blocks // 4, 0.0
    with ipcpipe.attach(RESULTS, device="cpu", timeout=60) as reader:
        for block in reader:
            assert block.array[0] == block.array[-1] == 2 * block.seq + 1
            assert np.array_equal(block.array[1:-1:stride], expected)
            finished = time.monotonic()
            if block.seq == warm_up:
                started = finished
    rate = (blocks - warm_up - 1) * rows * 4 / (finished - started)
    print(f"{reader.totals.blocks} results are right, at {rate / 1e9:.2f} GB/s each way")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--blocks", type=int, default=300)
    parser.add_argument("--rows", type=int, default=1 << 18, help="of 4 bytes, per block")
    parser.add_argument("--period", type=float, default=0.005, help="0 runs flat out")
    args = parser.parse_args()
    fork = multiprocessing.get_context("fork")  # Safe: nothing has touched CUDA yet.
    stages = [
        fork.Process(target=produce, args=(args.device, args.blocks, args.rows, args.period)),
        fork.Process(target=compute, args=(args.device,)),
    ]
    for stage in stages:
        stage.start()
    take_results(args.blocks, args.rows, stride=1 if args.period else 16381)
