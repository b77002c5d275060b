"""Saving a spectrum, so that a viewer never finds half a file."""

import importlib.util
import os
import secrets
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..outcome import BadUsage, Failure
from .outputs import check_new_output

_PLOTTED_CHANNELS = 10


class SpectrumOutput:
    def __init__(self, path: Path, overwrite: bool) -> None:
        self._path = path
        self._is_plot = path.suffix.lower() == ".png"
        if not self._is_plot and path.suffix.lower() != ".npz":
            raise BadUsage(f"a spectrum cannot be saved as {path}. End --output in .npz or .png.")
        if self._is_plot and importlib.util.find_spec("matplotlib") is None:
            raise Failure("a plot needs matplotlib. Install the `plot` extra, or save as .npz.")
        check_new_output(path, overwrite)

    def write(self, freq: NDArray[Any], psd: NDArray[Any], *, in_hertz: bool) -> None:
        draft = self._path.with_name(f".ipcpipe-{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("xb") as file:
                if self._is_plot:
                    _plot(file, freq, psd, in_hertz)
                else:
                    np.savez(file, freq=freq, psd=psd)
            os.replace(draft, self._path)
        except OSError as error:
            raise Failure(f"cannot write {self._path}: {error.strerror}.") from None
        finally:
            draft.unlink(missing_ok=True)


def _plot(file: BinaryIO, freq: NDArray[Any], psd: NDArray[Any], in_hertz: bool) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(9, 3.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    shown = psd[:_PLOTTED_CHANNELS]
    floor = max(float(np.nan_to_num(shown).max()) * 1e-14, 1e-300)
    for channel, density in enumerate(shown):
        decibels = 10 * np.log10(np.maximum(density, floor))
        axes.plot(freq, decibels, linewidth=0.9, label=f"channel {channel}")
    if in_hertz:
        axes.xaxis.set_major_formatter(EngFormatter(unit="Hz"))
    axes.set_xlabel("Baseband frequency" if in_hertz else "Cycles per sample")
    axes.set_ylabel("Density (dB/Hz)" if in_hertz else "Density (dB)")
    axes.margins(x=0)
    axes.grid(alpha=0.3)
    if len(psd) > 1:
        axes.legend(title=None if len(shown) == len(psd) else f"{len(shown)} of {len(psd)}")
    figure.savefig(file, format="png")
