"""What the tags rx_freq, rx_rate and rx_time have said so far."""

import math

from ...outcome import Failure
from ...samples import MAX_HERTZ
from ...terminal import log
from ..pieces import Clock, Labels
from .tags import Tag

# A radio whose clock was never set counts from when it was switched on.
_EARLIEST_SECONDS = 946_684_800  # The year 2000.
_LATEST_SECONDS = 9_000_000_000  # Nanoseconds must fit in 63 bits.
KEYS = ("rx_freq", "rx_rate", "rx_time")


class RadioState:
    def __init__(self, name: str, stated_rate: float | None) -> None:
        self.labels = Labels()
        self._name = name
        self._stated_rate = stated_rate
        self._tagged_rate: float | None = None
        self._clock: Clock | None = None  # Whether or not it tells the date.
        self._warnings: set[str] = set()

    @property
    def rate(self) -> float | None:
        return self._stated_rate or self._tagged_rate

    def restart(self) -> None:
        self._clock = None
        self.labels = self.labels._replace(breaks=self.labels.breaks + 1, clock=None)

    def follow(self, tag: Tag, row: int) -> None:
        match tag.key, tag.value:
            case "rx_freq", int() | float() as hertz if abs(hertz) <= MAX_HERTZ:
                self.labels = self.labels._replace(frequency=float(hertz))
            case "rx_rate", int() | float() as hertz if 0 < hertz <= MAX_HERTZ:
                self._follow_rate(float(hertz))
            case "rx_time", (whole, part) if 0 <= whole < _LATEST_SECONDS and abs(part) < 2:
                seconds = math.floor(whole)
                self._follow_time(row, seconds * 10**9 + round((whole - seconds + part) * 1e9))
            case _:
                self.warn_once(f"sent an {tag.key} tag whose value makes no sense; it is ignored")

    def warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            log.warning("%s %s", self._name, text)

    def _follow_rate(self, rate: float) -> None:
        if self._tagged_rate is not None:
            if not math.isclose(rate, self._tagged_rate):
                raise Failure(
                    f"{self._name} changed its rx_rate from {self._tagged_rate:.12g} to "
                    f"{rate:.12g} Hz, and a ring has one rate. Keep it steady in the flowgraph."
                )
            return
        self._tagged_rate = rate
        if self._stated_rate and not math.isclose(rate, self._stated_rate):
            self.warn_once(f"has rx_rate {rate:.12g} Hz, which --sample-rate replaces")
        if self._clock is not None:
            self._set_clock(self._clock._replace(rate=self.rate))

    def _follow_time(self, row: int, time_ns: int) -> None:
        expected = None if self._clock is None else self._clock.time_of(row)
        if expected is not None and abs(time_ns - expected) <= 1:
            return
        if time_ns < _EARLIEST_SECONDS * 10**9:
            self.warn_once("has an rx_time before 2000, which is no date. Give --start-time")
            # With no date on the blocks, only a mark can show that the radio lost samples.
            half_row_ns = 0.5e9 / (self.rate or math.inf)
            is_on_time = expected is not None and abs(time_ns - expected) < half_row_ns
            if self._clock is not None and not is_on_time:
                self.restart()
        self._set_clock(Clock(row, time_ns, self.rate))

    def _set_clock(self, clock: Clock) -> None:
        self._clock = clock
        is_dated = clock.time_ns >= _EARLIEST_SECONDS * 10**9
        self.labels = self.labels._replace(clock=clock if is_dated else None)
