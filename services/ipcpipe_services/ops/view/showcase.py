"""What `ipcpipe demo --view` shows: a made-up radio band and a made-up camera."""

import threading
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ipcpipe

RATE, ROWS = 1_024_000, 1 << 15
CENTRE, RETUNE = 433.92e6, 120e3
_BEACON = [mark == "=" for mark in "=.=...=.===.===.=...===.=.===.=......."]  # IPC, in Morse.
_HEIGHT, _WIDTH = 180, 240


class Band:
    """Stations stay at their own frequencies while the receiver retunes every 20 s."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._noise = self._random.normal(0, 0.02, (4 * ROWS, 2)).astype("f4").view("c8")[:, 0]
        frequencies = np.fft.fftfreq(len(self._noise), 1 / RATE)
        passed = np.fft.fft(self._noise[::-1]) * (abs(frequencies) < 45e3)
        self._wide = (4 * np.fft.ifft(passed)).astype("c8")

    def block(self, index: int) -> tuple[NDArray[np.int16], float]:
        t = (index * ROWS + np.arange(ROWS)) / RATE
        now, sway = t[0], np.sin(0.45 * t[0])
        tuned = RETUNE * (now % 40 >= 20)

        def station(level: float, hertz: float, cycles: Any = 0.0) -> Any:
            turns = (hertz - tuned) * t + cycles
            phase = (2 * np.pi * (turns - np.floor(turns))).astype("f4")
            return level * (np.cos(phase) + 1j * np.sin(phase))

        def excerpt(noise: NDArray[Any]) -> NDArray[Any]:
            return noise[self._random.integers(3 * ROWS) :][:ROWS]

        voice = (5 + 4 * np.sin(2.3 * now) * np.sin(0.9 * now)) * np.sin(2 * np.pi * 375 * t)
        signal = excerpt(self._noise) + station(0.2, 100e3)
        signal += station(0.03, -230e3, 90e3 / 0.4 * np.sin(0.4 * t))  # A drifting carrier.
        signal += station(0.08, -60e3, voice)
        signal += station(0.04 * _BEACON[int(now / 0.3) % len(_BEACON)], 30e3)
        signal += station(0.05, 340e3 + 22e3 * (int(now / 0.6) ** 2 * 3 % 7))  # It hops.
        signal += excerpt(self._wide) * station((now % 5 < 3) * (1 + 0.4 * sway), 220e3)
        samples = (signal.astype("c8").view("f4") * 32767).astype(np.int16)
        return samples.reshape(ROWS, 1, 2), CENTRE + tuned


def _frame(now: float) -> NDArray[np.uint8]:
    y, x = np.ogrid[:_HEIGHT, :_WIDTH]
    first = np.hypot(x - 120 - 70 * np.sin(0.5 * now), y - 90 - 40 * np.cos(0.3 * now))
    waves = np.cos(first / 4 - 3 * now) + np.cos(np.hypot(x - 120, y - 90) / 4 - 3 * now)
    return np.asarray((waves[None, ..., None] + 2) * [20, 50, 63], np.uint8)


def play(radio: ipcpipe.Writer, camera: ipcpipe.Writer, ended: threading.Event) -> None:
    """In real time. Like a receiver, it drops what it has no time or room for."""
    band, began, index = Band(), time.monotonic(), 0
    while not ended.wait(began + index * ROWS / RATE - time.monotonic()):
        if (late := int((time.monotonic() - began) * RATE / ROWS) - index) > RATE // ROWS:
            radio.skip(late * ROWS)
            index += late
        samples, frequency = band.block(index)
        try:
            radio.write(samples, timeout=0.1, metadata={"frequency": frequency})
        except ipcpipe.RingTimeout:
            radio.skip(ROWS)
        if index % 3 == 0:
            try:
                camera.write(_frame(index * ROWS / RATE), timeout=0)
            except ipcpipe.RingTimeout:
                camera.skip(1)
        index += 1


def create_radio(name: str, device: str) -> ipcpipe.Writer:
    metadata = {"datatype": "ci16_le", "channels": 1, "sample_rate": RATE, "frequency": CENTRE}
    return ipcpipe.create(name, (ROWS, 1, 2), "int16", slots=32, device=device, metadata=metadata)


def create_camera(name: str) -> ipcpipe.Writer:
    return ipcpipe.create(name, (1, _HEIGHT, _WIDTH, 3), "uint8", slots=8, device="cpu")
