"""Where a block's time goes: each call on the host, and a reader's work on the GPU."""

import os
import time
from collections.abc import Callable

import cupy
import cupyx
import numpy as np

import ipcpipe
from tests.support.gpu import Gate

from .peers.job import Checker

runtime = cupy.cuda.runtime
COUNT, LARGE = 200, 1 << 20
UPLOAD = runtime.memcpyHostToDevice


def on_the_host(**steps: Callable[[], object]) -> None:
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(50):
        for name, step in steps.items():
            started = time.perf_counter()
            for _ in range(COUNT):
                step()
            times[name].append((time.perf_counter() - started) / COUNT * 1e6)
            runtime.deviceSynchronize()
    print("host, us:", {name: round(float(np.median(each)), 1) for name, each in times.items()})


def on_the_gpu(step: Callable[[], object], meanwhile: Callable[[], object]) -> float:
    """Queued behind a gate, so that the host's pace plays no part."""
    gate, start, end = Gate(cupy.cuda.Stream.null), cupy.cuda.Event(), cupy.cuda.Event()
    times = []
    for _ in range(9):
        with gate:
            start.record()
            for _ in range(COUNT):
                step()
            end.record()
            meanwhile()
        runtime.deviceSynchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / COUNT * 1e3)
    return round(float(np.median(times)), 1)


def main() -> None:
    checker, stream = Checker(), cupy.cuda.Stream(non_blocking=True)
    event = cupy.cuda.Event(disable_timing=True, interprocess=True)
    local_event = cupy.cuda.Event(disable_timing=True)
    pinned, memory = cupyx.zeros_pinned(256 << 20, "uint8"), cupy.ones(257 << 20, "uint8")
    host, device = pinned.ctypes.data, memory.data.ptr
    with (
        ipcpipe.create(f"costs-{os.getpid()}", 4096, "uint8", device="cuda") as writer,
        ipcpipe.attach(writer.name) as reader,
    ):
        on_the_host(
            claim_and_publish=lambda: writer.claim().publish(),
            receive_and_release=lambda: next(reader).array,
            copy=lambda: runtime.memcpy2DAsync(
                device, 2048, host, 2048, 2048, 2, UPLOAD, stream.ptr
            ),
            record=lambda: runtime.eventRecord(event.ptr, stream.ptr),
            launch=lambda: checker.check(device, 4096, 0),
        )

    def kernel() -> None:
        checker.check(device, LARGE, 0)

    def and_a_local_record() -> None:
        kernel()
        runtime.eventRecord(local_event.ptr, 0)

    def and_an_interprocess_record() -> None:
        kernel()
        runtime.eventRecord(event.ptr, 0)

    def upload() -> None:
        runtime.memcpyAsync(device + LARGE, host, pinned.nbytes, UPLOAD, stream.ptr)

    for link, meanwhile in (("idle", int), ("busy", upload)):
        steps = (kernel, and_a_local_record, and_an_interprocess_record)
        found = {step.__name__: on_the_gpu(step, meanwhile) for step in steps}
        print(f"GPU, 1 MiB, link {link}, us:", found)


if __name__ == "__main__":
    main()
