"""A search for dispersed radio pulses. Run it with `ipcpipe run pipeline.toml`."""

import numpy as np

import ipcpipe

RATE, CHANNELS, BLOCK = 2**20, 64, 2**17  # Samples a second; channels; samples in a block.
SWEEP = 2**14  # How many samples later a pulse reaches the bottom of the band than the top.


def sky(seconds: float = 4.0, pulses=(0.55, 1.8, 3.3), seed: int = 1):
    """Noise, with pulses that sweep down the band. A real one would read a digitiser."""
    samples = np.random.default_rng(seed).normal(size=(int(seconds * RATE), 2)) @ [1, 1j]
    time = np.arange(SWEEP)
    for start in (np.array(pulses) * RATE).astype(int):
        samples[start : start + SWEEP] += 0.6 * np.exp(1j * np.pi * (time - time**2 / SWEEP))
    yield from samples.astype("complex64").reshape(-1, BLOCK)


def channelise(x):
    """The power in each channel, from the top of the band down. NumPy hands GPU arrays to CuPy."""
    spectra = np.fft.fftshift(np.fft.fft(x.reshape(-1, CHANNELS)), axes=1)[:, ::-1]
    return (np.abs(spectra) ** 2).astype("float32")


class Dedisperse(ipcpipe.Stage):
    """Adds up the channels, each at its own delay. A pulse may run on into the next block."""

    lookahead = SWEEP // CHANNELS

    def start(self, source):
        return ipcpipe.Spec(source.shape[0], "float32")

    def process(self, block, out):
        power, step = block.extended, self.lookahead // CHANNELS
        out.rows = min(block.rows, len(power) - self.lookahead + step)
        shifted = (power[c * step :][: out.rows, c] for c in range(CHANNELS))
        out.array[: out.rows] = sum(shifted)


class Detect(ipcpipe.Stage):
    """Publishes the time of a block's peak, if that stands out from the noise."""

    stateless = True

    def __init__(self, sigma: float = 8.0):
        self.sigma = sigma

    def start(self, source):
        self.rate = source.metadata["sample_rate"]
        return ipcpipe.Spec(1, "int64")

    def process(self, block, out):
        x = block.array
        out.rows = int(x.max() > x.mean() + self.sigma * x.std())
        out.array[0] = block.time_ns + round(int(x.argmax()) * 1e9 / self.rate)
