"""Welch's method over a stream that arrives in blocks of any size."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

_CPU_BATCH_SAMPLES = 1 << 16


@dataclass(frozen=True)
class Plan:
    nfft: int
    channels: int
    is_complex: bool
    scalar: np.dtype[Any]

    @property
    def hop(self) -> int:
        return self.nfft - self.nfft // 2

    @property
    def row_shape(self) -> tuple[int, int]:
        return (self.channels, 1 + self.is_complex)

    @property
    def centre(self) -> float:
        return float(np.iinfo(self.scalar).max / 2) if self.scalar.kind == "u" else 0.0

    def window(self) -> NDArray[np.float64]:
        return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(self.nfft) / self.nfft)


class Engine(Protocol):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any: ...

    def add_segments(self, tail: Any, rows: Any, count: int) -> None:
        """Add the power of the first `count` segments of `tail` followed by `rows`."""

    def power(self) -> NDArray[np.float64]:
        """The sum so far, as (channel, bin) in the FFT's order. Waits for the device."""


class CpuEngine:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._window = plan.window()
        self._power = np.zeros((plan.channels, plan.nfft))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return np.empty(shape, dtype)

    def add_segments(self, tail: Any, rows: Any, count: int) -> None:
        plan, joined = self._plan, np.concatenate([tail, rows])
        batch = max(1, _CPU_BATCH_SAMPLES // (plan.nfft * plan.channels))
        for first in range(0, count, batch):
            last = min(first + batch, count) - 1
            raw = joined[first * plan.hop : last * plan.hop + plan.nfft]
            parts = raw.astype(np.float64) - plan.centre
            samples = (parts.view(np.complex128) if plan.is_complex else parts)[..., 0]
            windows = np.lib.stride_tricks.sliding_window_view(samples, plan.nfft, axis=0)
            spectra = np.fft.fft(windows[:: plan.hop] * self._window)
            self._power += (spectra.real**2 + spectra.imag**2).sum(axis=0)

    def power(self) -> NDArray[np.float64]:
        return self._power.copy()


class Welch:
    """Cuts the stream into segments, carrying the rows that the next one will need."""

    def __init__(self, plan: Plan, engine: Engine) -> None:
        self.segments = 0
        self._plan = plan
        self._engine = engine
        self._tail = engine.empty((plan.nfft, *plan.row_shape), plan.scalar)
        self._spare = engine.empty(self._tail.shape, plan.scalar)
        self._kept = 0

    def mark_gap(self) -> None:
        self._kept = 0

    def add(self, rows: Any) -> None:
        plan, kept = self._plan, self._kept
        total = kept + len(rows)
        if total < plan.nfft:
            self._tail[kept:total] = rows
            self._kept = total
            return
        count = (total - plan.nfft) // plan.hop + 1
        self._engine.add_segments(self._tail[:kept], rows, count)
        self.segments += count
        used = count * plan.hop
        still_kept = max(0, kept - used)
        if still_kept:
            self._spare[:still_kept] = self._tail[used:kept]
            self._tail, self._spare = self._spare, self._tail
        self._kept = total - used
        self._tail[still_kept : self._kept] = rows[max(0, used - kept) :]

    def density(self, sample_rate: float) -> tuple[NDArray[Any], NDArray[Any]]:
        """Ascending frequencies, and the mean density as (channel, bin)."""
        plan = self._plan
        psd = self._engine.power() / (self.segments * sample_rate * np.sum(plan.window() ** 2))
        if plan.is_complex:
            freq = np.fft.fftfreq(plan.nfft, 1 / sample_rate)
            return np.fft.fftshift(freq), np.fft.fftshift(psd, axes=1)
        psd = psd[:, : plan.nfft // 2 + 1]
        psd[:, 1 : (plan.nfft + 1) // 2] *= 2
        return np.fft.rfftfreq(plan.nfft, 1 / sample_rate), psd
