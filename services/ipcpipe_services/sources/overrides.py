"""`--frequency`, `--start-time` and `--metadata`, which outrank whatever a source says."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Literal

from ..outcome import Failure, Summary
from ..samples import StreamInfo
from ..source import Output, Rows, Source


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
        self.default_readers = source.default_readers

    def run(self, output: Output) -> None:
        self._source.run(_Relabelling(output, self._source.info, self._overrides))

    def summary(self) -> Summary:
        return self._source.summary()

    def close(self) -> None:
        self._source.close()


class _Relabelling(Output):
    """The user gives the first row's frequency and time. Later ones that the source knows keep
    their distance from its first, so retunes and pauses are not lost."""

    def __init__(self, output: Output, info: StreamInfo, overrides: Overrides) -> None:
        super().__init__(output.rows, output.stop)
        self._output, self._overrides, self._rate = output, overrides, info.sample_rate
        self._first_frequency = info.extras.get("frequency")
        self._start: int | None = None
        self._rows_since_start: int | None = None  # None too once the count has been broken.
        self._time_shift: int | None = None

    @property
    def has_enough(self) -> bool:
        return self._output.has_enough

    def claim(self) -> Rows | None:
        return self._output.claim()

    def claim_now(self) -> Rows | None:
        return self._output.claim_now()

    def show(self, counters: Mapping[str, int]) -> None:
        self._output.show(counters)

    def skip(self, rows: int) -> None:
        self._count(rows)
        self._output.skip(rows)

    def publish(
        self,
        rows: int,
        *,
        missing_rows: int = 0,
        time_ns: int | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        metadata = dict(metadata or {})
        if self._overrides.frequency is not None and metadata.get("frequency") is not None:
            if self._first_frequency is None:
                self._first_frequency = metadata["frequency"]
            retune = metadata["frequency"] - self._first_frequency
            metadata["frequency"] = self._overrides.frequency + retune
        if self._overrides.start_time is not None:
            time_ns = self._time_of(rows, time_ns, metadata.get("sender_restarted", False))
        self._count(rows)
        self._output.publish(rows, missing_rows=missing_rows, time_ns=time_ns, metadata=metadata)

    def _count(self, rows: int) -> None:
        if self._rows_since_start is not None:
            self._rows_since_start += rows

    def _time_of(self, rows: int, own: int | None, restarted: bool) -> int | None:
        if self._start is None:
            asked = self._overrides.start_time
            # By the time that a block is whole, its first row is as old as the block is long.
            now = time.time_ns() - (self._duration(rows) or 0)
            self._start, self._rows_since_start = asked if isinstance(asked, int) else now, 0
            self._time_shift = None if own is None else self._start - own
        elif restarted:
            self._rows_since_start = None  # Nothing says how long the sender was away.
        if own is not None and self._time_shift is not None:
            time_ns = own + self._time_shift
        elif (elapsed := self._duration(self._rows_since_start)) is not None:
            time_ns = self._start + elapsed
        else:
            return None
        if abs(time_ns) >= 2**63:
            raise Failure("the times pass the year 2262. Correct --start-time or --sample-rate.")
        return time_ns

    def _duration(self, rows: int | None) -> int | None:
        if not rows:
            return rows
        return round(rows * 10**9 / Fraction(self._rate)) if self._rate else None
