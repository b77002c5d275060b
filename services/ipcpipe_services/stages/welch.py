"""Welch's method over a stream that arrives in blocks of any size."""

from collections.abc import Iterator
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
    def bins(self) -> int:
        """Of a result. Real samples have no negative frequencies of their own."""
        return self.nfft if self.is_complex else self.nfft // 2 + 1

    @property
    def row_shape(self) -> tuple[int, int]:
        return (self.channels, 1 + self.is_complex)

    @property
    def centre(self) -> float:
        return float(np.iinfo(self.scalar).max / 2) if self.scalar.kind == "u" else 0.0

    def window(self) -> NDArray[np.float64]:
        return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(self.nfft) / self.nfft)

    def order(self) -> NDArray[Any]:
        """The FFT's bin for each of a result's, which ascend."""
        bins = np.arange(self.bins)
        return np.fft.fftshift(bins) if self.is_complex else bins

    def density_scale(self, sample_rate: float) -> NDArray[np.float64]:
        """For each bin of a result, what turns one segment's power into a density."""
        scale = np.full(self.bins, 1 / (sample_rate * np.sum(self.window() ** 2)))
        if not self.is_complex:
            scale[1 : (self.nfft + 1) // 2] *= 2
        return scale


class Memory(Protocol):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any: ...


class Engine(Memory, Protocol):
    """Keeps one sum of all segments."""

    def add_segments(self, tail: Any, rows: Any, count: int) -> None:
        """Add the power of the first `count` segments of `tail` followed by `rows`."""

    def clear(self) -> None: ...

    def power(self) -> NDArray[np.float64]:
        """The sum so far, as (channel, bin) in the FFT's order. Waits for the device."""


class RowEngine(Memory, Protocol):
    """Makes a row of every so many segments, and keeps the sum of those that are left over."""

    def average(self, tail: Any, rows: Any, count: int, summed: int, out: Any) -> None:
        """Fill `out` with the rows that `count` more segments complete, after `summed` kept."""


class _OnCpu:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._window = plan.window()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return np.empty(shape, dtype)

    def _powers(self, tail: Any, rows: Any, count: int) -> Iterator[NDArray[np.float64]]:
        """A few segments at a time, as (segment, channel, bin)."""
        plan, joined = self._plan, np.concatenate([tail, rows])
        batch = max(1, _CPU_BATCH_SAMPLES // (plan.nfft * plan.channels))
        for first in range(0, count, batch):
            last = min(first + batch, count) - 1
            raw = joined[first * plan.hop : last * plan.hop + plan.nfft]
            parts = raw.astype(np.float64) - plan.centre
            samples = (parts.view(np.complex128) if plan.is_complex else parts)[..., 0]
            windows = np.lib.stride_tricks.sliding_window_view(samples, plan.nfft, axis=0)
            spectra = np.fft.fft(windows[:: plan.hop] * self._window)
            yield spectra.real**2 + spectra.imag**2


class CpuEngine(_OnCpu):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._power = np.zeros((plan.channels, plan.nfft))

    def add_segments(self, tail: Any, rows: Any, count: int) -> None:
        for powers in self._powers(tail, rows, count):
            self._power += powers.sum(axis=0)

    def clear(self) -> None:
        self._power.fill(0)

    def power(self) -> NDArray[np.float64]:
        return self._power.copy()


class CpuRowEngine(_OnCpu):
    def __init__(self, plan: Plan, average: int, scale: NDArray[np.float64]) -> None:
        super().__init__(plan)
        self._average, self._scale, self._order = average, scale, plan.order()
        self._left_over = np.zeros((plan.channels, plan.nfft))

    def average(self, tail: Any, rows: Any, count: int, summed: int, out: Any) -> None:
        for powers in self._powers(tail, rows, count):
            starts = np.arange(-summed, len(powers), self._average).clip(0)
            sums = np.add.reduceat(powers, starts)
            if summed:
                sums[0] += self._left_over
            whole, summed = divmod(summed + len(powers), self._average)
            out[:whole] = sums[:whole, :, self._order] * self._scale
            out, self._left_over = out[whole:], sums[-1]


class _Segments:
    """Cuts the stream into segments, carrying the rows that the next one will need."""

    def __init__(self, plan: Plan, memory: Memory) -> None:
        self._plan = plan
        self._tail = memory.empty((plan.nfft, *plan.row_shape), plan.scalar)
        self._spare = memory.empty(self._tail.shape, plan.scalar)
        self._kept = 0

    def mark_gap(self) -> None:
        self._kept = 0

    def _take(self, tail: Any, rows: Any, count: int) -> None:
        raise NotImplementedError

    def add(self, rows: Any) -> None:
        plan, kept = self._plan, self._kept
        total = kept + len(rows)
        if total < plan.nfft:
            self._tail[kept:total] = rows
            self._kept = total
            return
        count = (total - plan.nfft) // plan.hop + 1
        self._take(self._tail[:kept], rows, count)
        used = count * plan.hop
        still_kept = max(0, kept - used)
        if still_kept:
            self._spare[:still_kept] = self._tail[used:kept]
            self._tail, self._spare = self._spare, self._tail
        self._kept = total - used
        self._tail[still_kept : self._kept] = rows[max(0, used - kept) :]


class Welch(_Segments):
    """The mean of all segments since the last retune."""

    def __init__(self, plan: Plan, engine: Engine) -> None:
        super().__init__(plan, engine)
        self.segments = 0
        self.frequency: float | None = None  # The tuning of those segments.
        self._engine = engine
        self._next_frequency: float | None = None

    def mark_break(self, frequency: float | None) -> None:
        """The old mean stays until another tuning has a segment, so there is always one to show."""
        self.mark_gap()
        self._next_frequency = frequency

    def density(self, sample_rate: float) -> tuple[NDArray[Any], NDArray[Any]]:
        """Ascending frequencies, and the mean density as (channel, bin)."""
        plan, order = self._plan, self._plan.order()
        psd = self._engine.power()[:, order] * plan.density_scale(sample_rate) / self.segments
        frequencies = np.fft.fftfreq if plan.is_complex else np.fft.rfftfreq
        return frequencies(plan.nfft, 1 / sample_rate)[order], np.ascontiguousarray(psd)

    def _take(self, tail: Any, rows: Any, count: int) -> None:
        if self._next_frequency != self.frequency:
            self._engine.clear()
            self.segments, self.frequency = 0, self._next_frequency
        self._engine.add_segments(tail, rows, count)
        self.segments += count


class Averages(_Segments):
    """The mean of every `average` segments in turn."""

    def __init__(self, plan: Plan, engine: RowEngine, average: int) -> None:
        super().__init__(plan, engine)
        self._engine, self._average = engine, average
        self._summed = 0  # Segments of the row that is not yet complete.
        self._complete: Any = None

    def mark_gap(self) -> None:
        super().mark_gap()
        self._summed = 0

    def rows_from(self, rows: Any) -> Any:
        """The densities that these rows complete, as (row, channel, bin), or None."""
        self._complete = None
        if len(rows):
            self.add(rows)
        return self._complete

    def _take(self, tail: Any, rows: Any, count: int) -> None:
        whole, left_over = divmod(self._summed + count, self._average)
        out = self._engine.empty((whole, self._plan.channels, self._plan.bins), np.dtype("f4"))
        self._engine.average(tail, rows, count, self._summed, out)
        self._summed, self._complete = left_over, out if whole else None
