"""`consume spectrum` on ci8 noise in 16 MiB blocks, fed as fast as it takes them."""

import os
import time

import numpy as np

import ipcpipe
from ipcpipe_services.ops.children import Child

RING, ROWS = f"spectrum-{os.getpid()}", 8 << 20


def rate(writer: ipcpipe.Writer, blocks: int) -> float:
    """The ring is full both before and after, so this many blocks were transformed meanwhile."""
    started = time.monotonic()
    for _ in range(blocks):
        writer.claim(timeout=30).publish()
    return blocks * ROWS * 2 / (time.monotonic() - started) / 1e9


if __name__ == "__main__":
    noise = np.random.default_rng(0).integers(-100, 100, (ROWS, 1, 2), dtype="int8")
    metadata = {"datatype": "ci8", "sample_rate": 1e9}
    with (
        Child("consume", RING, "spectrum", "--nfft", 1024) as consumer,
        ipcpipe.create(RING, noise.shape, "int8", device="cuda", metadata=metadata) as writer,
    ):
        writer.wait_for_readers(1, timeout=60)
        for _ in range(3 * writer.slots):
            writer.write(noise, timeout=30)
        rate(writer, 200)
        rates = sorted(rate(writer, 1500) for _ in range(3))
        writer.close()
        assert consumer.summary()["blocks"] == writer.totals.blocks
    print("spectrum: {1:.1f} GB/s of input ({0:.1f} to {2:.1f})".format(*rates))
