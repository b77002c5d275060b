"""Endless test signals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import pattern
from ..paced_writer import PacedWriter
from ..samples import SampleFormat, StreamInfo, as_bytes
from .base import Source, SourceOptions

_DEFAULT_FORMAT = SampleFormat.parse("ci8")
_DEFAULT_TONE_RATE = 1e6
_TONE_PERIOD = 64


class Pattern(Source):
    def __init__(self, options: SourceOptions) -> None:
        self.info = StreamInfo(
            options.format or _DEFAULT_FORMAT, options.channels or 1, options.sample_rate
        )

    def run(self, paced: PacedWriter) -> None:
        while block := paced.claim():
            with block:
                pattern.fill(as_bytes(block.array), block.seq * block.array.nbytes)


class Tone(Source):
    """Channel 0 is at an eighth of the sample rate, and each next one a 64th of it higher."""

    def __init__(self, options: SourceOptions) -> None:
        self.info = StreamInfo(
            options.format or _DEFAULT_FORMAT,
            options.channels or 1,
            options.sample_rate or _DEFAULT_TONE_RATE,
        )

    def run(self, paced: PacedWriter) -> None:
        rows = paced.writer.shape[0]
        table = np.resize(self._one_period(), (rows + _TONE_PERIOD, *self.info.row_shape))
        while block := paced.claim():
            with block:
                phase = block.seq * rows % _TONE_PERIOD
                block.array[:] = table[phase : phase + rows]

    def _one_period(self) -> NDArray[Any]:
        scalar = self.info.format.scalar
        cycles = 8 + np.arange(self.info.channels) % 24  # Below half the rate on every channel.
        angle = 2 * np.pi * np.outer(np.arange(_TONE_PERIOD), cycles) / _TONE_PERIOD
        parts = [np.cos(angle), np.sin(angle)][: 1 + self.info.format.is_complex]
        wave = 0.75 * np.stack(parts, axis=-1)
        if scalar.kind != "f":
            limits = np.iinfo(scalar)
            centre = (limits.max / 2) if scalar.kind == "u" else 0
            wave = np.rint(centre + wave * (limits.max - centre))
        return np.reshape(wave.astype(scalar).view(self.info.dtype), (-1, *self.info.row_shape))
