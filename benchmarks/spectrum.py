"""`spectrum` and `spectrogram` on ci8 noise in 16 MiB blocks, fed as fast as they take them."""

import argparse
import os
import time
from contextlib import ExitStack

import numpy as np

import ipcpipe
from ipcpipe_services.ops.children import Child

RING, LINK_SLOTS, TARGET = f"spectrum-{os.getpid()}", 8, 0.9


def link_rate(block_bytes: int, seconds: float) -> float:
    """Bare uploads from pinned memory."""
    import cupy
    import cupyx

    runtime, stream = cupy.cuda.runtime, cupy.cuda.Stream(non_blocking=True)
    host = cupyx.empty_pinned((LINK_SLOTS, block_bytes), "uint8")
    host[:] = 0x5A
    device = cupy.asarray(host)
    runtime.deviceSynchronize()
    there, here = device.data.ptr, host.ctypes.data
    started, blocks = time.monotonic(), 0
    while time.monotonic() - started < seconds:
        for seq in range(100):
            at = seq % LINK_SLOTS * block_bytes
            runtime.memcpyAsync(
                there + at, here + at, block_bytes, runtime.memcpyDefault, stream.ptr
            )
        stream.synchronize()
        blocks += 100
    return blocks * block_bytes / (time.monotonic() - started) / 1e9


def rate(writer: ipcpipe.Writer, seconds: float) -> float:
    """The ring is full both before and after, so this many blocks were transformed meanwhile."""
    started, blocks = time.monotonic(), 0
    while time.monotonic() - started < seconds:
        writer.claim(timeout=20).publish()
        blocks += 1
    return blocks * writer.shape[0] * 2 / (time.monotonic() - started) / 1e9


def rates_of(stage: str, given: argparse.Namespace) -> list[float]:
    noise = np.random.default_rng(0).integers(-100, 100, (given.block_bytes // 2, 1, 2), "int8")
    metadata = {"datatype": "ci8", "sample_rate": 1e9, "frequency": 1.4e9}
    ring, options, reader = f"{RING}-{stage}", ["--nfft", 1024], None
    with ExitStack() as stack:
        if stage == "spectrogram":
            options += ["--average", 16, "--to", f"{ring}-out"]
            where = given.reader_device
            reader = stack.enter_context(Child("consume", f"{ring}-out", "null", "--device", where))
        consumer = stack.enter_context(Child("consume", ring, stage, *options))
        writer = stack.enter_context(
            ipcpipe.create(ring, noise.shape, "int8", device=given.device, metadata=metadata)
        )
        writer.wait_for_readers(1, timeout=20)
        for _ in range(3 * writer.slots):
            writer.write(noise, timeout=20)
        rate(writer, given.seconds / 2)
        rates = sorted(rate(writer, given.seconds) for _ in range(3))
        writer.close()
        summary = consumer.summary()
        assert summary["blocks"] == writer.totals.blocks
        assert reader is None or reader.summary()["rows"] == summary["spectra"] > 0
    return rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--reader-device", default="auto", help="Of the spectrogram's reader.")
    parser.add_argument("--block-bytes", type=int, default=16 << 20)
    parser.add_argument("--seconds", type=float, default=0.5, help="Of each of three timings.")
    parser.add_argument("--stages", nargs="+", default=["spectrum", "spectrogram"])
    given = parser.parse_args()
    link = None
    if given.device != "cpu":
        link = max(link_rate(given.block_bytes, given.seconds) for _ in range(2))
        print(f"link: {link:.1f} GB/s")
    for stage in given.stages:
        low, middle, high = rates_of(stage, given)
        share = f", {middle / link:.1%} of the link (target {TARGET:.0%})" if link else ""
        print(f"{stage}: {middle:.3g} GB/s of input ({low:.3g} to {high:.3g}){share}")
