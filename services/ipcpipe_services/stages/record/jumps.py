"""Telling a jump in a stream's known times from the wobble that they always have."""

from collections import deque
from enum import Enum, auto

_EXACT_NS = 2000  # Times that were rounded to microseconds.
_LEAST_WOBBLE_NS = 20_000_000  # Times that a host read from its clock, on a busy day.
_LEAST_PAUSE_NS = 10**9
_HISTORY, _ENOUGH_HISTORY = 16, 4
_MARGIN = 4


class Step(Enum):
    STEADY = auto()
    DRIFTED = auto()  # No one step was out of the ordinary, but the count of rows has gone wrong.
    JUMPED = auto()


class JumpFinder:
    """Follows one unbroken run of times. `jitter` is in seconds; with None it is learned."""

    def __init__(self, sample_rate: float | None, jitter: float | None) -> None:
        self._row_ns = 1e9 / sample_rate if sample_rate else None
        self._stated = None if jitter is None else jitter * 1e9
        self._floor = max(_EXACT_NS, self._row_ns or 0)
        self._surprises: deque[float] = deque(maxlen=_HISTORY)
        self._last: tuple[int, int] | None = None
        self._drift = 0.0

    def anchor(self) -> None:
        """The last time has been written down, and later ones are reckoned from it."""
        self._drift = 0.0

    def step_to(self, index: int, time_ns: int) -> Step:
        last, self._last = self._last, (index, time_ns)
        if last is None:
            return Step.STEADY
        surprise = time_ns - last[1] - (index - last[0]) * (self._row_ns or 0)
        self._drift += surprise
        step = Step.STEADY
        if self._row_ns is None:
            # A row's place says nothing of its time, so a pause or a step back is only noted.
            if not -self._tolerance() <= surprise <= max(_LEAST_PAUSE_NS, _MARGIN * self._usual()):
                step = Step.DRIFTED
        elif abs(self._drift) > self._floor and abs(self._drift) > (most := self._tolerance()):
            step = Step.JUMPED if abs(surprise) > most else Step.DRIFTED
        self._surprises.append(abs(surprise))
        return step

    def _tolerance(self) -> float:
        if self._stated is not None:
            return max(self._stated, self._floor)
        if self._row_ns is None:
            return _LEAST_WOBBLE_NS
        usual = self._usual()
        if self._surprises and usual <= self._floor:
            return self._floor
        is_learned = len(self._surprises) >= _ENOUGH_HISTORY
        return max(_LEAST_WOBBLE_NS, self._floor, _MARGIN * usual if is_learned else 0)

    def _usual(self) -> float:
        """The upper quartile, which a few jumps do not move."""
        ranked = sorted(self._surprises)
        return ranked[3 * (len(ranked) - 1) // 4] if ranked else 0.0
