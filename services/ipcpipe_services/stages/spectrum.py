"""The `spectrum` stage: the stream's mean power spectral density."""

import math
import time
from pathlib import Path

import numpy as np

import ipcpipe

from ..engine.plan import BuiltIn
from ..outcome import BadUsage, Failure
from ..terminal import log
from . import DEFAULT_NFFT
from .spectral_input import Runs, Signal, signal_of
from .spectrum_output import SpectrumOutput
from .welch import CpuEngine, Engine, Plan, Welch


class Spectrum(BuiltIn):
    def __init__(
        self,
        output: Path | None = None,
        overwrite: bool = False,
        nfft: int = DEFAULT_NFFT,
        interval: float | None = None,
    ) -> None:
        super().__init__()
        if interval is not None and output is None:
            raise BadUsage("--interval replaces the output as it runs, so give --output too.")
        self._nfft, self._interval = nfft, interval or math.inf
        self._output = output and SpectrumOutput(output, overwrite)
        self._welch: Welch | None = None
        self._signal: Signal | None = None
        self.summary["peak_hz"] = self.summary["frequency"] = None

    def start(self, source: ipcpipe.Spec) -> None:
        self._prepared, self._runs = self._prepare(self.reader), Runs(self.reader)
        self._next_report = time.monotonic() + self._interval

    def process(self, block: ipcpipe.ReadBlock, out: ipcpipe.WriteBlock | None) -> None:
        if block.restarted:
            self._prepared = self._prepare(self.reader)
        welch, plan = self._prepared
        for run in self._runs.of(block, plan):
            if not run.follows_on:
                welch.mark_break(run.frequency)
            if len(run.rows):
                welch.add(run.rows)
        if time.monotonic() >= self._next_report:
            self._report()
            self._next_report = time.monotonic() + self._interval

    def finish(self) -> None:
        if not self._report() and not (self.stopped or self.node.is_restarted):
            raise Failure(
                f"the stream never had {self._nfft:,} rows in a row, so there is no spectrum. "
                "Use a smaller --nfft, or start the producer with --readers."
            )

    def _prepare(self, reader: ipcpipe.Reader) -> tuple[Welch, Plan]:
        signal = signal_of(reader, self._nfft, "spectrum")
        if self._welch is None or signal != self._signal:
            if self._welch is not None:
                log.warning("the new producer's samples differ, so the average starts again")
            self._welch = Welch(signal.plan, _engine(signal.plan, reader.device))
            self._signal = signal
        return self._welch, signal.plan

    def _report(self) -> bool:
        if self._welch is None or self._signal is None or not self._welch.segments:
            return False
        sample_rate, frequency = self._signal.rate, self._welch.frequency
        freq, psd = self._welch.density(sample_rate or 1.0)
        peaks = np.where(np.isfinite(psd).all(axis=1), freq[psd.argmax(axis=1)], np.nan)
        self.summary["peak_hz"] = peaks.tolist()
        self.summary["frequency"] = frequency
        if self._output:
            self._output.write(freq, psd, self._signal.axis, frequency)
        return True


def _engine(plan: Plan, device: str) -> Engine:
    if device == "cpu":
        return CpuEngine(plan)
    from .welch_gpu import GpuEngine

    return GpuEngine(plan)
