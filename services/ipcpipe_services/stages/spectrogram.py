"""The `spectrogram` stage: one averaged spectrum after another, in a ring."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import ipcpipe

from ..engine.plan import Placed, Windowed
from ..outcome import BadUsage, Failure
from ..samples import SampleFormat, StreamInfo
from ..terminal import log
from . import DEFAULT_AVERAGE, DEFAULT_NFFT, MAX_AVERAGE, MAX_NFFT
from .spectral_input import Runs, Signal, signal_of
from .welch import Averages, CpuRowEngine, RowEngine


class Spectrogram(Windowed):
    def __init__(self, nfft: int = DEFAULT_NFFT, average: int = DEFAULT_AVERAGE) -> None:
        super().__init__()
        if not (2 <= nfft <= MAX_NFFT and 1 <= average <= MAX_AVERAGE):
            raise BadUsage(
                f"stage spectrogram cannot average {average:,} segments of {nfft:,} rows. Give "
                f"--nfft from 2 to {MAX_NFFT:,}, and --average from 1 to {MAX_AVERAGE:,}."
            )
        self._nfft, self._average = nfft, average
        self._next_row = 0  # The offset at which the row that is being averaged starts.
        self._marks: dict[str, Any] = {}
        self.summary["spectra"] = 0

    def start(self, source: ipcpipe.Spec) -> ipcpipe.Spec:
        signal = self._signal = signal_of(self.reader, self._nfft, "spectrogram")
        plan = signal.plan
        self._stride, self.overlap = self._average * plan.hop, plan.nfft - plan.hop
        engine = _engine(signal, self._average, source.shape[0], self.reader.device)
        self._averages, self._runs = Averages(plan, engine, self._average), Runs(self.reader)
        if self._runs.frequency is not None:
            self._marks = {"frequency": self._runs.frequency}
        extras = signal.axis.metadata | {"nfft": self._nfft, "average": self._average}
        row = (plan.channels, plan.bins)
        info = StreamInfo(SampleFormat.parse("rf32_le"), row[0] * row[1], None, extras, row)
        shape = (-(-source.shape[0] // self._stride), *row)
        return ipcpipe.Spec(shape, np.float32, info.metadata, self._stride)

    def results(self, block: ipcpipe.ReadBlock, origin: int) -> Iterator[Placed]:
        if block.restarted and signal_of(self.reader, self._nfft, "spectrogram") != self._signal:
            raise Failure(
                f"the new writer of ring {self.reader.name!r} has other samples, or another rate "
                "or bandwidth, than the last. Start stage spectrogram again."
            )
        for run in self._runs.of(block, self._signal.plan):
            if not run.follows_on:
                self._averages.mark_gap()
                # Rows stay a whole number of strides apart, so that their offsets give their times.
                self._next_row = run.offset + (origin - run.offset) % self._stride
            if run.frequency is not None or self._marks:
                # On every block, for a reader that comes late or takes only the newest.
                self._marks = {"frequency": run.frequency}
            early = self._next_row - run.offset
            spectra = self._averages.rows_from(run.rows[early:] if early > 0 else run.rows)
            if spectra is not None:
                yield Placed(self._next_row, spectra, self._marks)
                self._next_row += len(spectra) * self._stride
                self.summary["spectra"] += len(spectra)

    def finish(self) -> None:
        if not (self.summary["spectra"] or self.stopped or self.node.is_restarted):
            log.warning(
                "the stream never had the %s rows in a row that one spectrum takes, so there is "
                "none. Use a smaller --nfft or --average",
                f"{self._stride + self.overlap:,}",
            )


def _engine(signal: Signal, average: int, block_rows: int, device: str) -> RowEngine:
    scale = signal.plan.density_scale(signal.rate or 1.0) / average
    if device == "cpu":
        return CpuRowEngine(signal.plan, average, scale)
    from .welch_gpu import GpuRowEngine

    return GpuRowEngine(signal.plan, average, scale, block_rows)
