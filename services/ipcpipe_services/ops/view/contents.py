"""What a ring holds, and so how to draw it: judged from its shape, dtype and metadata."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ...frequency_axis import FrequencyAxis

_FEWEST_SAMPLES = 64  # In a block, for a spectrum to be worth drawing.
_FEWEST_BINS = 16  # For a row to be taken as a spectrum when no axis is stated.
_SMALLEST_IMAGE = 16
_MOST_NAMES = 256


@dataclass(frozen=True)
class Contents:
    kind: Literal["samples", "spectra", "image", "values"]
    channels: int = 1  # Those to choose from. For images, the fields that hold one.
    names: tuple[str, ...] = ()  # Of the channels, if they have any.
    rate: float | None = None  # Rows a second.
    note: str = ""
    is_complex: bool = False
    bandwidth: float | None = None  # Negative if the band is mirrored.
    bins: int = 0  # Of each spectrum, in a ring of spectra.
    axis: FrequencyAxis | None = None  # Where those lie, if the ring says.

    @property
    def may_be_spectra(self) -> bool:
        return self.kind == "samples" and not self.is_complex and self.channels >= _FEWEST_BINS


def number(value: object) -> float | None:
    """Metadata can hold anything."""
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e30:
        return float(value)
    return None


def contents_of(shape: tuple[int, ...], dtype: np.dtype[Any], metadata: dict[str, Any]) -> Contents:
    rate = number(metadata.get("sample_rate"))
    rate = rate if rate and rate > 1e-30 else None
    bandwidth = number(metadata.get("bandwidth")) if rate else None
    plain = Contents("values", rate=rate, bandwidth=bandwidth)
    row, values = shape[1:], math.prod(shape[1:])
    if "packed" in metadata:
        note = "These are whole packets, not samples. Stage unpack makes a ring with a spectrum."
        return replace(plain, note=note)
    if dtype.names:
        images = [name for name in dtype.names if _is_image(row + dtype[name].shape, dtype[name])]
        if images:
            return replace(plain, kind="image", channels=len(images), names=tuple(images))
        return plain
    datatype = metadata.get("datatype")
    if isinstance(datatype, str):
        is_paired = datatype.strip().lower().startswith("c") and values % 2 == 0
    else:
        is_paired = row[-1:] == (2,)
    is_paired = is_paired and dtype.kind != "c"
    if row and not is_paired and dtype.kind != "c":
        axis = FrequencyAxis.stated_in(metadata, row[-1])
        if axis or _is_too_slow_for_samples(plain, row):
            channels = values // row[-1]
            names = _names(metadata.get("inputs"), channels)
            return replace(
                plain, kind="spectra", channels=channels, names=names, bins=row[-1], axis=axis
            )
    if not is_paired and _is_image(row, dtype):
        return replace(plain, kind="image")
    if shape[0] < _FEWEST_SAMPLES or dtype.kind == "b":
        return plain
    channels = values // (1 + is_paired)
    is_assumed = is_paired and not isinstance(datatype, str)
    return replace(
        plain,
        kind="samples",
        channels=channels,
        names=_names(metadata.get("inputs"), channels),
        is_complex=is_paired or dtype.kind == "c",
        note="It has no datatype, so its last axis is taken as I and Q." * is_assumed,
    )


def _is_image(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    has_pixels = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    return has_pixels and min(shape[:2]) >= _SMALLEST_IMAGE and dtype.base.kind != "c"


def _names(inputs: object, channels: int) -> tuple[str, ...]:
    if not isinstance(inputs, list) or not inputs or channels > _MOST_NAMES:
        return ()
    each, rest = divmod(channels, len(inputs))
    if rest:
        return ()
    suffixes = [""] if each == 1 else [f", channel {index}" for index in range(each)]
    return tuple(f"input {str(name)[:40]}{suffix}" for name in inputs for suffix in suffixes)


def _is_too_slow_for_samples(plain: Contents, row: tuple[int, ...]) -> bool:
    """Real samples of a band take twice its width in numbers a second. Fewer must be powers."""
    if not (plain.rate and plain.bandwidth) or row[-1] < _FEWEST_BINS:
        return False
    return plain.rate * row[-1] < 1.9 * abs(plain.bandwidth)
