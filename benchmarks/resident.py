"""From a publish to a resident kernel's answer on the host, and what that kernel costs others."""

import mmap
import multiprocessing
import os
import time
from collections.abc import Callable
from time import monotonic_ns
from typing import Any

import cupy
import cupyx
import numpy as np

import ipcpipe

RING, WORDS, BLOCKS, PAUSE_NS = f"resident-{os.getpid()}", 512, 3000, 500_000
SOURCE = r"""
extern "C" __global__ void answer(ipcpipe::Seat* seat, volatile long long* answered) {
    ipcpipe::Reader reader(seat);
    while (const ipcpipe::Block* block = reader.next()) {
        const ulonglong2 pair = ((const ulonglong2*)block->data)[threadIdx.x];
        const bool right = __syncthreads_and(pair.x == block->seq && pair.y == block->seq);
        if (threadIdx.x == 0) *answered = right ? (long long)block->seq + 1 : -1;
    }
}
"""

context = multiprocessing.get_context("fork")
# When the consumer's host last saw an answer.
shared = memoryview(mmap.mmap(-1, 4096)).cast("q")
SEEN = 0


def consume() -> None:
    kernel = cupy.RawKernel(ipcpipe.resident_header() + SOURCE, "answer")
    pinned = cupyx.zeros_pinned(1, "int64")
    answered, last = memoryview(pinned), 0
    with ipcpipe.resident(RING, kernel, (pinned.ctypes.data,), seconds=30, timeout=30) as running:
        while running.running:
            for _ in range(1000):
                if answered[0] != last:
                    shared[SEEN], last = monotonic_ns(), answered[0]
                    assert last > 0, "the kernel found a wrong byte"


def latency(writer: ipcpipe.Writer, blocks: int) -> str:
    times = []
    for _ in range(blocks):
        while monotonic_ns() < shared[SEEN] + PAUSE_NS:
            pass
        block = writer.claim()
        block.array[:] = block.seq
        sent = monotonic_ns()
        block.publish()
        while shared[SEEN] < sent:
            assert monotonic_ns() - sent < 5e9, "no answer"
        times.append((shared[SEEN] - sent) / 1e3)
    return "p50 {:.1f} us, p99 {:.1f} us".format(*np.percentile(times, [50, 99]))


def neighbour(orders: Any) -> None:
    """Another process's kernels: queued back to back, then one at a time."""
    data, wait = cupy.ones(1 << 26, "float32"), cupy.cuda.Stream.null.synchronize
    data += 1
    while when := orders.recv_bytes().decode():
        started, times = time.monotonic(), []
        for _ in range(4000):
            data += 1
        wait()
        rate = 4000 / (time.monotonic() - started)
        for _ in range(200):
            started = time.monotonic()
            data[:1] += 1
            wait()
            times.append(time.monotonic() - started)
        delay = np.median(times) * 1e6
        print(f"a neighbour {when}: {rate:.0f} large kernels/s, {delay:.0f} us for a tiny one")
        orders.send_bytes(b"done")


def start(target: Callable[..., None], *args: Any) -> Any:
    process = context.Process(target=target, args=args, daemon=True)
    process.start()
    return process


def main() -> None:
    orders, theirs = context.Pipe()
    helper = start(neighbour, theirs)
    orders.send_bytes(b"alone")
    assert orders.poll(30)
    orders.recv_bytes()
    for device in ("cpu", "cuda"):  # In this order: the consumer forks before CUDA starts here.
        consumer = start(consume)
        with ipcpipe.create(RING, WORDS, "uint64", device=device) as writer:
            writer.wait_for_readers(1, timeout=30)
            latency(writer, 300)
            print(f"4 KiB, ring on {device}: {latency(writer, BLOCKS)}")
            if device == "cuda":
                orders.send_bytes(b"beside it")
                print(f"beside a busy neighbour: {latency(writer, 150)}")
                assert orders.poll(30)
        consumer.join(30)
        assert consumer.exitcode == 0
    orders.send_bytes(b"")
    helper.join(30)


if __name__ == "__main__":
    main()
