"""An FX correlator that finds four antennas' delays. Run it with `ipcpipe run pipeline.toml`."""

import numpy as np

import ipcpipe

FRAME, NFFT = 4000, 250  # Samples in a frame; and in a spectrum.


def antennas(delays=(0, 3.25, -7.5, 12), frames: int = 256, seed: int = 1):
    """One noisy source, seen some samples later by each antenna, as payloads of 2-bit VDIF."""
    random, count = np.random.default_rng(seed), frames * FRAME
    turns = np.outer(delays, np.fft.rfftfreq(count))
    sky = np.fft.irfft(np.fft.rfft(random.normal(size=count)) * np.exp(-2j * np.pi * turns))
    codes = np.digitize(0.5 * sky + random.normal(size=sky.shape), [-1.1, 0, 1.1])
    payloads = codes.reshape(len(delays), frames, -1, 4) @ [1, 4, 16, 64]
    yield from np.array_split(payloads.swapaxes(0, 1).astype("uint8"), 8)


def channelise(x):
    """Rows of (channel, antenna). NumPy hands GPU arrays to CuPy."""
    return np.fft.rfft(x.reshape(-1, NFFT, x.shape[1]).astype("float32"), axis=1)


class CrossMultiply(ipcpipe.Stage):
    """Adds up each pair's product in each channel. A delay is a slope in that product's phase."""

    visibilities = 0

    def process(self, block, out):
        x = block.array
        self.visibilities += (x[:, :, :, None] * x[:, :, None, :].conj()).sum(axis=0)

    def finish(self):
        if isinstance(self.visibilities, int):  # No block came.
            return None
        with_the_first = np.array(self.visibilities[:, :, 0].tolist())
        lags = np.fft.irfft(with_the_first, 100 * NFFT, axis=0)  # In hundredths of a sample.
        delays = np.fft.fftfreq(len(lags), 1 / NFFT)[lags.argmax(axis=0)]
        return {"delays_in_samples": delays.round(2).tolist()}
