"""What `spectrum` and `spectrogram` need to know of their input: its samples, and its tuning."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import ipcpipe

from ..frequency_axis import FrequencyAxis
from ..outcome import Failure
from ..samples import AFTER_PAUSE, MAX_HERTZ, RESTARTED
from ..terminal import log
from .ring_samples import holds_pairs, refuse_fields, sample_rate_of
from .welch import Plan

_MAX_BINS = 1 << 26


class Signal(NamedTuple):
    plan: Plan
    rate: float | None
    bandwidth: float | None  # Negative if the band is mirrored.

    @property
    def axis(self) -> FrequencyAxis:
        plan = self.plan
        step = math.copysign((self.rate or 1.0) / plan.nfft, self.bandwidth or 1)
        # A stated band has the tuning at its centre, and real samples start at its edge.
        first = -(plan.nfft // 2) * step if plan.is_complex else -(self.bandwidth or 0) / 2
        return FrequencyAxis(plan.bins, first + 0.0, step, self.rate is not None)


def signal_of(reader: ipcpipe.Reader, nfft: int, stage: str) -> Signal:
    refuse_fields(reader, stage)
    if "packed" in reader.metadata:
        raise Failure(
            f"ring {reader.name!r} holds whole packets, whose bytes are not samples. Put stage "
            f"unpack before {stage}, or leave out the producer's --layout packets."
        )
    plan, rate = _plan_for(reader, nfft), sample_rate_of(reader)
    return Signal(plan, rate, _hertz(reader.metadata.get("bandwidth")) if rate else None)


class Run(NamedTuple):
    """Some of a block's rows, which have one tuning and no break among them."""

    offset: int
    rows: Any  # As (row, channel, part).
    frequency: float | None
    follows_on: bool  # From the run before, so that a segment may span the two.


class Runs:
    """Cuts blocks wherever the stream has a gap, a restart or a retune."""

    def __init__(self, reader: ipcpipe.Reader) -> None:
        self._reader, self._has_warned = reader, False
        self.frequency = self._checked(reader.metadata.get("frequency"))
        self._next_offset: int | None = None

    def of(self, block: ipcpipe.ReadBlock, plan: Plan) -> Iterator[Run]:
        if block.restarted:
            self.frequency = self._checked(self._reader.metadata.get("frequency"))
        follows_on = not block.restarted and block.offset == self._next_offset
        rows: Any = ()
        if block.rows:
            rows = block.array.reshape(-1).view(plan.scalar).reshape(-1, *plan.row_shape)
        start = 0
        for part in block.parts if block.count > 1 else (block,):
            marks, frequency = part.metadata, self.frequency
            if "frequency" in marks:
                frequency = self._checked(marks["frequency"])
            if frequency != self.frequency or marks.get(RESTARTED) or marks.get(AFTER_PAUSE):
                if (stop := part.offset - block.offset) > start:
                    yield Run(block.offset + start, rows[start:stop], self.frequency, follows_on)
                start, follows_on, self.frequency = stop, False, frequency
        self._next_offset = block.offset + block.rows
        yield Run(block.offset + start, rows[start:] if start else rows, self.frequency, follows_on)

    def _checked(self, stated: object) -> float | None:
        frequency = _hertz(stated)
        if frequency is None and stated is not None and not self._has_warned:
            self._has_warned = True
            log.warning("a frequency is left out: it must be hertz, up to %g", MAX_HERTZ)
        return frequency


def _hertz(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and abs(value) <= MAX_HERTZ else None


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
