"""Endless test signals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import pattern
from ..options import Options, SampleOptions
from ..samples import LIVE, SampleFormat, StreamInfo, as_bytes
from ..source import Output, Source

_DEFAULT_FORMAT = SampleFormat.parse("ci8")
_DEFAULT_TONE_RATE = 1e6
_TONE_PERIOD = 64


def _signal_info(options: Options, default_rate: float | None) -> StreamInfo:
    stated = options.take(SampleOptions)
    rate = stated.sample_rate or default_rate
    return StreamInfo(stated.datatype or _DEFAULT_FORMAT, stated.channels or 1, rate, {LIVE: True})


class Pattern(Source):
    def __init__(self, options: Options) -> None:
        self.info = _signal_info(options, None)

    def run(self, output: Output) -> None:
        position = output.first_offset * self.info.row_bytes
        while (block := output.claim()) is not None:
            pattern.fill(as_bytes(block), position)
            position += block.nbytes
            output.publish(len(block))


class Tone(Source):
    """Channel 0 is at an eighth of the sample rate, and each next one a 64th of it higher."""

    def __init__(self, options: Options) -> None:
        self.info = _signal_info(options, _DEFAULT_TONE_RATE)

    def run(self, output: Output) -> None:
        rows, phase = output.rows, output.first_offset % _TONE_PERIOD
        table = np.resize(self._one_period(), (rows + _TONE_PERIOD, *self.info.row_shape))
        while (block := output.claim()) is not None:
            block[:] = table[phase : phase + rows]
            phase = (phase + rows) % _TONE_PERIOD
            output.publish(rows)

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
