"""Where the bins of a ring of spectra lie, as its metadata states it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_KEY = "frequency_axis"
_HERTZ, _CYCLES = "Hz", "cycles/sample"


@dataclass(frozen=True)
class FrequencyAxis:
    """It is relative to the tuning, so a retune does not change it."""

    bins: int
    first: float
    step: float  # Negative if the band is mirrored.
    in_hertz: bool  # Or else in cycles per sample, to which no tuning can be added.

    @classmethod
    def stated_in(cls, metadata: Mapping[str, Any], bins: int) -> Self | None:
        """None unless it fits: a later stage inherits the key, whatever it does to the rows."""
        stated = metadata.get(_KEY)
        if not isinstance(stated, dict) or stated.get("bins") != bins:
            return None
        first: Any = stated.get("first")
        step: Any = stated.get("step")
        if not all(type(each) in (int, float) and math.isfinite(each) for each in (first, step)):
            return None
        if not step or stated.get("unit") not in (_HERTZ, _CYCLES):
            return None
        return cls(bins, float(first), float(step), stated["unit"] == _HERTZ)

    @property
    def metadata(self) -> dict[str, Any]:
        unit = _HERTZ if self.in_hertz else _CYCLES
        return {_KEY: {"bins": self.bins, "first": self.first, "step": self.step, "unit": unit}}

    def values(self) -> NDArray[np.float64]:
        return self.first + self.step * np.arange(self.bins, dtype=np.float64)
