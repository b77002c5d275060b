"""The band that a filterbank's keys describe."""

import math
from typing import Any

UNKNOWN_FOFF = 1e-9  # What `record` writes for no bandwidth. Some readers divide by it.


def band_of(keys: dict[str, Any]) -> dict[str, float]:
    """Its centre and its width, in Hz. The width is negative if the highest channel is first."""
    first, step, bins = keys.get("fch1"), keys.get("foff"), keys.get("nchans", 1)
    megahertz = {}
    if table := keys.get("fchannel"):
        if None not in table:
            megahertz["frequency"] = (min(table) + max(table)) / 2
    elif step == UNKNOWN_FOFF:
        megahertz = {"frequency": first} if first else {}
    else:
        if first and (step or bins == 1):
            megahertz["frequency"] = first + (step or 0) * (bins - 1) / 2
        if step:
            megahertz["bandwidth"] = step * bins
    # Fifteen digits are all that a float holds. The rest is the error of this arithmetic.
    hertz = {key: float(f"{value * 1e6:.15g}") for key, value in megahertz.items()}
    return {key: value for key, value in hertz.items() if math.isfinite(value)}
