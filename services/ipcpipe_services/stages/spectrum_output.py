"""Saving a spectrum, so that a viewer never finds half a file."""

import importlib.util
import os
import secrets
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..frequency_axis import FrequencyAxis
from ..outcome import BadUsage, Failure
from .outputs import check_new_output

_PLOTTED_CHANNELS = 10
_UNITS = ((1e6, "MHz"), (1e3, "kHz"), (1, "Hz"))


class SpectrumOutput:
    def __init__(self, path: Path, overwrite: bool) -> None:
        self._path = path
        self._is_plot = path.suffix.lower() == ".png"
        if not self._is_plot and path.suffix.lower() != ".npz":
            raise BadUsage(f"a spectrum cannot be saved as {path}. End --output in .npz or .png.")
        if self._is_plot and importlib.util.find_spec("matplotlib") is None:
            raise Failure("a plot needs matplotlib. Install the `plot` extra, or save as .npz.")
        check_new_output(path, overwrite)

    def write(
        self, freq: NDArray[Any], psd: NDArray[Any], axis: FrequencyAxis, frequency: float | None
    ) -> None:
        tuned: dict[str, Any] = {} if frequency is None else {"frequency": frequency}
        if frequency is not None and axis.in_hertz:
            tuned["real_freq"] = frequency + axis.values()
        draft = self._path.with_name(f".ipcpipe-{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("xb") as file:
                if self._is_plot:
                    _plot(
                        file, tuned.get("real_freq", freq), psd, axis.in_hertz, "real_freq" in tuned
                    )
                else:
                    np.savez(file, freq=freq, psd=psd, **tuned)
            os.replace(draft, self._path)
        except OSError as error:
            raise Failure(f"cannot write {self._path}: {error.strerror}.") from None
        finally:
            draft.unlink(missing_ok=True)


def _plot(
    file: BinaryIO, freq: NDArray[Any], psd: NDArray[Any], in_hertz: bool, is_tuned: bool
) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(9, 3.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    shown = psd[:_PLOTTED_CHANNELS]
    floor = max(float(np.nan_to_num(shown).max()) * 1e-14, 1e-300)
    for channel, density in enumerate(shown):
        decibels = 10 * np.log10(np.maximum(density, floor))
        axes.plot(freq, decibels, linewidth=0.9, label=f"channel {channel}")
    if is_tuned:
        # One unit for all ticks, with as many digits as tell a narrow band's ticks apart.
        size, unit = next(each for each in _UNITS if np.abs(freq).max() >= each[0] or each[0] == 1)
        axes.xaxis.set_major_formatter(lambda hertz, _: f"{hertz / size:.12g}")
        axes.set_xlabel(f"Frequency ({unit})")
    elif in_hertz:
        axes.xaxis.set_major_formatter(EngFormatter(unit="Hz"))
        axes.set_xlabel("Baseband frequency")
    else:
        axes.set_xlabel("Cycles per sample")
    axes.set_ylabel("Density (dB/Hz)" if in_hertz else "Density (dB)")
    axes.margins(x=0)
    axes.grid(alpha=0.3)
    if len(psd) > 1:
        axes.legend(title=None if len(shown) == len(psd) else f"{len(shown)} of {len(psd)}")
    figure.savefig(file, format="png")
