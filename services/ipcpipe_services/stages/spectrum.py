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
from .ring_samples import holds_pairs, refuse_fields, sample_rate_of
from .spectrum_output import SpectrumOutput
from .welch import CpuEngine, Engine, Plan, Welch

_MAX_BINS = 1 << 26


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
        self._meaning: tuple[Plan, float | None] | None = None
        self.summary["peak_hz"] = None

    def start(self, source: ipcpipe.Spec) -> None:
        self._prepared = self._prepare(self.reader)
        self._next_offset, self._next_report = 0, time.monotonic() + self._interval

    def process(self, block: ipcpipe.ReadBlock, out: ipcpipe.WriteBlock | None) -> None:
        if block.restarted:
            self._prepared = self._prepare(self.reader)
        welch, plan = self._prepared
        if block.restarted or block.offset != self._next_offset:
            welch.mark_gap()
        self._next_offset = block.offset + block.rows
        if block.rows:
            welch.add(block.array.reshape(-1).view(plan.scalar).reshape(-1, *plan.row_shape))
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
        refuse_fields(reader, "spectrum")
        if "packed" in reader.metadata:
            raise Failure(
                f"ring {reader.name!r} holds whole packets, whose bytes are not samples. Put stage "
                "unpack before spectrum, or leave out the producer's --layout packets."
            )
        meaning = (_plan_for(reader, self._nfft), sample_rate_of(reader))
        if self._welch is None or meaning != self._meaning:
            if self._welch is not None:
                log.warning("the new producer's samples differ, so the average starts again")
            self._welch = Welch(meaning[0], _engine(meaning[0], reader.device))
            self._meaning = meaning
        return self._welch, meaning[0]

    def _report(self) -> bool:
        if self._welch is None or self._meaning is None or not self._welch.segments:
            return False
        sample_rate = self._meaning[1]
        freq, psd = self._welch.density(sample_rate or 1.0)
        peaks = np.where(np.isfinite(psd).all(axis=1), freq[psd.argmax(axis=1)], np.nan)
        self.summary["peak_hz"] = peaks.tolist()
        if self._output:
            self._output.write(freq, psd, in_hertz=sample_rate is not None)
        return True


def _engine(plan: Plan, device: str) -> Engine:
    if device == "cpu":
        return CpuEngine(plan)
    from .welch_gpu import GpuEngine

    return GpuEngine(plan)


def _plan_for(reader: ipcpipe.Reader, nfft: int) -> Plan:
    dtype, values = reader.dtype, math.prod(reader.shape[1:])
    if dtype.kind == "c":
        plan = Plan(nfft, values, True, np.dtype(f"f{dtype.itemsize // 2}"))
    else:
        paired = holds_pairs(reader)
        plan = Plan(nfft, values // (1 + paired), paired, dtype)
    if plan.channels * nfft > _MAX_BINS:
        raise Failure(
            f"{plan.channels:,} channels of {nfft:,} bins are more than the limit of "
            f"{_MAX_BINS:,}. Use a smaller --nfft."
        )
    return plan
