"""Reducing a block to what a page can draw. The work is bounded, however large the block is."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...frequency_axis import FrequencyAxis
from ...outcome import Summary
from .contents import Contents

# In place of a channel. Any ring can be shown as its newest values, and a stage of the user's own
# may write spectra without saying so.
VALUES, ROWS_AS_SPECTRA = -1, -2
BINS = 1024  # Of our own transforms.
_MOST_BINS = 2048  # Sent to a page.
_SEGMENTS = 64  # Transforms for one look.
_SPECTRA_VALUES = 1 << 18  # Read for one look at a ring of spectra.
_IMAGE_SIDE = 640
_TABLE_ROWS, _TABLE_COLUMNS, _CELL_VALUES = 16, 12, 8
_FLOOR_DB = 140  # Below the peak. A test tone has no noise, and its other bins are rounding errors.


class Picture(NamedTuple):
    header: Summary
    data: bytes = b""


class Look(NamedTuple):
    array: NDArray[Any]
    offset: int
    has_zero_fill: bool
    frequency: float | None
    lines: int  # How many lines of the waterfall the block should give.


def can_draw(contents: Contents, channel: int) -> bool:
    if channel == ROWS_AS_SPECTRA:
        return contents.may_be_spectra
    return VALUES <= channel < contents.channels


def draw(contents: Contents, look: Look, channel: int) -> Picture:
    with np.errstate(all="ignore"):  # NaN and overflow are the data's own, and are drawn as gaps.
        if channel == VALUES or contents.kind == "values":
            return _values(look)
        if contents.kind == "image":
            frames = look.array[contents.names[channel]] if contents.names else look.array
            return _image(frames[-1])
        if channel == ROWS_AS_SPECTRA:
            return _spectra(replace(contents, bins=contents.channels), look, 0)
        if contents.kind == "spectra":
            return _spectra(contents, look, channel)
        return _spectrum(contents, look, channel)


def _spectrum(contents: Contents, look: Look, channel: int) -> Picture:
    rows = len(look.array)
    size = min(BINS if contents.is_complex else 2 * BINS, 1 << rows.bit_length() - 1)
    if size < 16:
        return Picture({"kind": "nothing"})
    count = min(_SEGMENTS, rows // size)
    starts = np.linspace(0, rows - size, count).astype(int)
    raw = look.array.reshape(rows, contents.channels, -1)[:, channel]
    raw = raw[starts[:, None] + np.arange(size)]
    samples = _as_numbers(raw)
    window = np.hanning(size + 1)[:-1]
    if contents.is_complex:
        transform = np.fft.fftshift(np.fft.fft(samples * window), axes=-1)
    else:
        transform = 2 * np.fft.rfft(samples * window)[:, :-1]
    power = np.abs(transform / window.sum()) ** 2
    if look.has_zero_fill:
        power[~raw.any(axis=(1, 2))] = np.nan
    # The axis is the one that stage spectrogram would give these samples.
    step = math.copysign((contents.rate or 1.0) / size, contents.bandwidth or 1)
    first = -step * size / 2 if contents.is_complex else -(contents.bandwidth or 0) / 2
    axis = FrequencyAxis(power.shape[1], first, step, contents.rate is not None)
    unit = "dBFS" if raw.dtype.kind in "iu" else "dB"
    return _lines(_decibels(_averaged(power, look.lines)), unit, axis, look.frequency)


def _as_numbers(raw: NDArray[Any]) -> NDArray[Any]:
    """Integers are scaled so that their full range is -1 to 1. The last axis has I and Q."""
    values = raw.astype(np.complex128 if raw.dtype.kind == "c" else np.float64)
    if raw.dtype.kind in "iu":
        half = 2.0 ** (8 * raw.dtype.itemsize - 1)
        values = (values - (half - 0.5) * (raw.dtype.kind == "u")) / half
    return values[..., 0] + 1j * values[..., 1] if raw.shape[-1] == 2 else values[..., 0]


def _spectra(contents: Contents, look: Look, channel: int) -> Picture:
    rows, bins = len(look.array), contents.bins
    count = max(1, min(rows, _SPECTRA_VALUES // bins))
    chosen = np.linspace(rows - 1, 0, count).astype(int)[::-1]
    values = look.array.reshape(rows, -1, bins)[chosen, channel].astype(np.float32)
    if look.has_zero_fill:
        values[~values.any(axis=1)] = np.nan
    lines = _averaged(values, look.lines)
    # A later stage keeps the axis, and may have taken the logarithm already.
    if contents.axis and not (values < 0).any():
        return _lines(_decibels(lines), "dB", contents.axis, look.frequency)
    return _lines(lines, "", contents.axis, look.frequency)


def _averaged(spectra: NDArray[Any], lines: int) -> NDArray[Any]:
    """Into at most that many lines. What is not finite is left out."""
    lines = min(lines, len(spectra))
    starts, is_good = np.arange(lines) * len(spectra) // lines, np.isfinite(spectra)
    sums = np.add.reduceat(np.where(is_good, spectra, 0), starts, dtype=np.float64)
    return np.asarray(sums / np.add.reduceat(is_good, starts, dtype=np.int64))


def _decibels(power: NDArray[Any]) -> NDArray[Any]:
    peak = np.fmax.reduce(power, axis=1, keepdims=True)
    floor = np.where(peak > 0, peak * 10 ** (-_FLOOR_DB / 10), 1e-20)
    return np.asarray(10 * np.log10(np.maximum(power, floor)))


def _lines(
    lines: NDArray[Any], unit: str, axis: FrequencyAxis | None, frequency: float | None
) -> Picture:
    """With the lowest frequency first. `low` and `high` are the outer edges of the bins."""
    bins = lines.shape[1]
    first, step = (axis.first, axis.step) if axis else (0.0, 1.0)
    if step < 0:
        lines, first, step = lines[:, ::-1], first + step * (bins - 1), -step
    # The strongest of each few bins stands for them, so that a narrow line does not fade.
    merged = math.ceil(bins / _MOST_BINS)
    lines = np.fmax.reduceat(lines, np.arange(0, bins, merged), axis=1)
    centre = frequency if axis and axis.in_hertz else None
    low = (centre or 0.0) + first - step / 2
    header = {
        "kind": "lines",
        "lines": len(lines),
        "bins": lines.shape[1],
        "unit": unit,
        "axis": "bin" if axis is None else "Hz" if axis.in_hertz else "cycles",
        "centre": centre,
        "low": low,
        "high": low + step * merged * lines.shape[1],
    }
    return Picture(header, lines.astype("<f4").tobytes())


def _image(frame: NDArray[Any]) -> Picture:
    stride = math.ceil(max(frame.shape[:2]) / _IMAGE_SIDE)
    pixels = np.atleast_3d(frame[::stride, ::stride])[..., :3]
    low, high = 0.0, 255.0
    if pixels.dtype != np.uint8:
        values = pixels.astype(np.float64)
        some = values[np.isfinite(values)]
        low, high = (float(some.min()), float(some.max())) if some.size else (0.0, 0.0)
        if some.size > 1000:  # A hot pixel must not turn the rest black.
            trimmed = np.percentile(some[:: some.size // 10_000 + 1], [0.1, 99.9]).tolist()
            low, high = trimmed if trimmed[0] < trimmed[1] else (low, high)
        scaled = np.nan_to_num((values - low) / (high - low or 1))
        pixels = np.rint(255 * scaled.clip(0, 1)).astype(np.uint8)
    header = dict(zip(("height", "width", "colours"), pixels.shape, strict=True))
    about = {"kind": "image", "stride": stride, "size": frame.shape[:2], "low": low, "high": high}
    return Picture(header | about, pixels.tobytes())


def _values(look: Look) -> Picture:
    newest = look.array[-_TABLE_ROWS:][::-1]
    if names := newest.dtype.names:
        total, headings = len(names), list(names[:_TABLE_COLUMNS])
        columns = [newest[name] for name in headings]
    else:
        flat, total = newest.reshape(len(newest), -1), math.prod(newest.shape[1:])
        places = [np.unravel_index(i, newest.shape[1:]) for i in range(min(total, _TABLE_COLUMNS))]
        headings = [str(list(map(int, place))) if place else "value" for place in places]
        columns = list(flat.T[:_TABLE_COLUMNS])
    last = look.offset + len(look.array) - 1
    rows = [
        [f"{last - index:,}", *(_cell(column[index]) for column in columns)]
        for index in range(len(newest))
    ]
    table = {"headings": ["row", *headings], "rows": rows, "more": total - len(headings)}
    return Picture({"kind": "values"} | table)


def _cell(value: Any) -> str:
    values = np.asarray(value)
    style = ".6g" if values.dtype.kind in "fc" else ""
    words = [format(each.item(), style) for each in values.flat[:_CELL_VALUES]]
    return "  ".join(words + ["…"] * (values.size > _CELL_VALUES))
