"""A filter that needs the start of the next block: `lookahead` makes the edges vanish.

Every block but the last must have at least as many rows as the lookahead.
"""

import argparse
import multiprocessing
import os

import numpy as np
import scipy.signal

import ipcpipe

RING = f"fir-{os.getpid()}"
TAPS = scipy.signal.firwin(65, 0.2)
SIZES = [4096] * 5 + [1000, 64] + [4096] * 4 + [10]  # Three laps, short blocks and a stub.
SIGNAL = np.random.default_rng(1).standard_normal(sum(SIZES))


def produce(device: str) -> None:
    with ipcpipe.create(RING, 4096, "float64", slots=4, device=device) as writer:
        writer.wait_for_readers(1, timeout=60)
        for piece in np.split(SIGNAL, np.cumsum(SIZES)[:-1]):
            writer.write(piece)


def filter_stream() -> np.ndarray:
    with ipcpipe.attach(RING, lookahead=len(TAPS) - 1, timeout=60) as reader:
        if reader.device == "cpu":
            xp = np
        else:
            import cupy as xp
        taps = xp.asarray(TAPS)
        pieces = [
            xp.convolve(block.extended, taps, "valid")
            for block in reader
            if len(block.extended) >= len(taps)
        ]
        filtered = xp.concatenate(pieces)
        return filtered if xp is np else filtered.get()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    device = parser.parse_args().device
    multiprocessing.get_context("fork").Process(target=produce, args=(device,)).start()
    filtered = filter_stream()
    np.testing.assert_allclose(filtered, scipy.signal.convolve(SIGNAL, TAPS, "valid"), atol=1e-12)
    print(f"{len(filtered)} outputs equal SciPy's for the whole stream")
