"""`status` answers from a signal handler while another thread waits for the GPU."""

import argparse
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import ipcpipe

RING = f"timer-{os.getpid()}"

SLOW = r"""
__device__ long long now() {  // clock64 differs between SMs, and a pre-empted kernel may move.
    long long ns;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(ns));
    return ns;
}
extern "C" __global__ void slow() {
    for (const long long end = now() + 500000000; now() < end;) {}  // 0.5 s.
}
"""

waiting = False
answers: list[float] = []


def report(*_: object) -> None:
    asked = time.monotonic()
    status = ipcpipe.status(RING)  # Only shared memory: no lock, and no CUDA call.
    if waiting:
        answers.append(time.monotonic() - asked)
    os.write(1, f"{status.blocks} published, lag {status.readers[0].lag}\n".encode())


def work(reader: ipcpipe.Reader) -> None:
    global waiting
    for _ in reader:
        if reader.device == "cpu":
            waiting = True
            time.sleep(0.5)
        else:
            import cupy

            cupy.RawKernel(SLOW, "slow")((1,), (1,), ())
            waiting = True
            cupy.cuda.runtime.deviceSynchronize()
        waiting = False


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    with (
        ipcpipe.create(RING, 1024, "int8", device=parser.parse_args().device) as writer,
        ipcpipe.attach(RING) as reader,
        ThreadPoolExecutor() as threads,
    ):
        for _ in range(2):
            writer.claim().publish()
        working = threads.submit(work, reader)
        signal.signal(signal.SIGALRM, report)
        signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        try:
            while ipcpipe.status(RING).readers[0].lag and not working.done():
                time.sleep(0.01)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            reader.stop()
        working.result()
    print(f"{len(answers)} answers during the waits, the slowest in {max(answers) * 1e3:.1f} ms")
