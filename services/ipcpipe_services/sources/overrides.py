"""`--frequency`, `--start-time` and `--metadata`, which outrank whatever a source says."""

import time
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Literal

from ..outcome import Failure, Summary
from ..samples import AFTER_PAUSE, RESTARTED, StreamInfo
from ..source import LossMask, Output, Relay, Rows, Source


@dataclass(frozen=True)
class Overrides:
    frequency: float | None = None
    start_time: int | Literal["now"] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


class Overridden(Source):
    def __init__(self, source: Source, overrides: Overrides) -> None:
        self._source, self._overrides = source, overrides
        tuning = {} if overrides.frequency is None else {"frequency": overrides.frequency}
        self.info = replace(source.info, extras=source.info.extras | overrides.metadata | tuning)
        self.default_readers, self.block_rows = source.default_readers, source.block_rows

    def run(self, output: Output) -> None:
        self._source.run(_Relabelling(output, self._source.info, self._overrides))

    def claims_for(self, block_rows: int) -> int:
        return self._source.claims_for(block_rows)

    def summary(self) -> Summary:
        return self._source.summary()

    def close(self) -> None:
        self._source.close()


class _Relabelling(Relay):
    """The user gives the first row's frequency and time. Later ones that the source knows keep
    their distance from its first, so retunes and pauses are not lost."""

    def __init__(self, output: Output, info: StreamInfo, overrides: Overrides) -> None:
        super().__init__(output)
        self._frequency = overrides.frequency
        self._first_frequency = info.extras.get("frequency")
        self._clock = None
        if overrides.start_time is not None:
            self._clock = _ShiftedClock(overrides.start_time, info.sample_rate)

    def claim_ahead(self) -> Rows | None:
        return self._output.claim_ahead()

    def give_back(self) -> None:
        self._output.give_back()

    def skip(self, rows: int) -> None:
        if self._clock is not None:
            self._clock.count(rows)
        super().skip(rows)

    def publish(
        self,
        rows: int,
        *,
        missing_rows: int = 0,
        time_ns: int | None = None,
        metadata: dict[str, Any] | None = None,
        loss_mask: LossMask | None = None,
    ) -> None:
        metadata = dict(metadata or {})
        if self._frequency is not None and isinstance(metadata.get("frequency"), int | float):
            if self._first_frequency is None:
                self._first_frequency = metadata["frequency"]
            retune = metadata["frequency"] - self._first_frequency
            metadata["frequency"] = self._frequency + retune
        if self._clock is not None:
            time_ns = self._clock.time_of(rows, time_ns, metadata)
            self._clock.count(rows)
        super().publish(
            rows, missing_rows=missing_rows, time_ns=time_ns, metadata=metadata, loss_mask=loss_mask
        )


class _ShiftedClock:
    """Counts rows on from the last time that is known, until something breaks the count."""

    def __init__(self, start: int | Literal["now"], rate: float | None) -> None:
        self._start, self._rate = start, rate
        self._known: int | None = None
        self._rows_since = 0
        self._own_shift: int | None = None  # From the source's times to the user's.
        self._wall_shift: int | None = None  # And from this host's clock. Set by the first block.

    def count(self, rows: int) -> None:
        self._rows_since += rows

    def time_of(self, rows: int, own: int | None, metadata: dict[str, Any]) -> int | None:
        if self._wall_shift is None:
            # By the time that a block is whole, its first row is as old as the block is long.
            now = time.time_ns() - (self._duration(rows) or 0)
            self._set(self._start if isinstance(self._start, int) else now)
            self._wall_shift = (self._known or 0) - now
        elif own is not None and metadata.get(AFTER_PAUSE):
            self._set(own + self._wall_shift)
        elif metadata.get(RESTARTED):
            # Only a clock that ran on through the restart can say how long that took.
            if own is None or own + (self._own_shift or 0) <= (self._known or 0):
                self._own_shift = None
            self._set(None)
        if own is not None and not metadata.get(AFTER_PAUSE):
            if self._own_shift is not None:
                self._set(own + self._own_shift)
            elif (counted := self._counted()) is not None:
                self._own_shift = counted - own
        time_ns = self._counted()
        if abs(time_ns or 0) >= 2**63:
            raise Failure("the times pass the year 2262. Correct --start-time or --sample-rate.")
        return time_ns

    def _set(self, known: int | None) -> None:
        self._known, self._rows_since = known, 0

    def _counted(self) -> int | None:
        elapsed = self._duration(self._rows_since)
        return None if self._known is None or elapsed is None else self._known + elapsed

    def _duration(self, rows: int) -> int | None:
        if not rows:
            return 0
        return round(rows * 10**9 / Fraction(self._rate)) if self._rate else None
