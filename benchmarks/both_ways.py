"""examples/three_stages.py flat out, beside bare pinned copies in both directions at once."""

import re
import subprocess
import sys
import time
from pathlib import Path

import cupy
import cupyx

BLOCK_BYTES, SLOTS = 16 << 20, 16
EXAMPLE = Path(__file__).parents[1] / "examples" / "three_stages.py"


def bare_rate(blocks: int) -> float:
    runtime = cupy.cuda.runtime
    up, down = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    host = cupyx.empty_pinned((2, SLOTS, BLOCK_BYTES), "uint8")
    host[:] = 0x5A
    device = cupy.asarray(host)
    runtime.deviceSynchronize()
    started = time.monotonic()
    for seq in range(blocks):
        there, here = device.data.ptr, host.ctypes.data
        at, back = seq % SLOTS * BLOCK_BYTES, (SLOTS + seq % SLOTS) * BLOCK_BYTES
        runtime.memcpyAsync(there + at, here + at, BLOCK_BYTES, runtime.memcpyDefault, up.ptr)
        runtime.memcpyAsync(here + back, there + back, BLOCK_BYTES, runtime.memcpyDefault, down.ptr)
    runtime.deviceSynchronize()
    return blocks * BLOCK_BYTES / (time.monotonic() - started)


def pipeline_rate(blocks: int) -> float:
    options = f"--device cuda --period 0 --rows {BLOCK_BYTES // 4} --blocks {blocks}"
    printed = subprocess.check_output([sys.executable, EXAMPLE, *options.split()], text=True)
    return float(re.findall(r"([\d.]+) GB/s", printed)[0]) * 1e9


if __name__ == "__main__":
    bare_rate(100)
    bare, pipeline = bare_rate(4000), pipeline_rate(8000)
    print(
        f"each way: bare {bare / 1e9:.1f} GB/s, three stages {pipeline / 1e9:.1f} GB/s, "
        f"{100 * pipeline / bare:.1f}%"
    )
