"""What a ring's packets hold, from its metadata and the user's settings."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ipcpipe

from ...outcome import BadUsage, Failure
from ...samples import MAX_CHANNELS, VDIF_ENCODING, SampleFormat, StreamInfo
from ..ring_samples import sample_rate_of

# An `encoding` in a ring's metadata. Any writer may state it, whatever its framing.
_WHOLE_IN_A_BYTE = (1, 2, 4, 8)
_TWO_BIT_HIGH = 3.316505


class Coding(IntEnum):
    VDIF = 0  # Offset binary, with the earliest sample in a byte's lowest bits.
    SIGNED = 1  # Two's complement, with the highest bit first, across the bytes' edges.
    PLAIN = 2  # Whole numbers of bytes, in either order.


@dataclass(frozen=True)
class Wishes:
    levels: str
    bits: int | None
    datatype: str | None
    channels: int | None

    def __post_init__(self) -> None:
        if self.levels not in ("integers", "baseband"):
            raise BadUsage(f"stage unpack has no levels {self.levels!r}. Use integers or baseband.")
        if self.bits is not None and self.datatype is not None:
            raise BadUsage("bits and datatype each say what a sample is. Give stage unpack one.")
        if self.bits is not None and not 2 <= self.bits <= 16:
            raise BadUsage(f"stage unpack cannot widen {self.bits} bits. Give 2 to 16.")
        if self.channels is not None and not 1 <= self.channels <= MAX_CHANNELS:
            raise BadUsage(f"an input cannot have {self.channels} channels. Give 1 or more.")
        try:
            if self.datatype is not None:
                _named(self.datatype)
        except ValueError as error:
            raise BadUsage(f"stage unpack: {error}") from None


@dataclass(frozen=True)
class Packing:
    """A cell is one input's bytes for one step, and a value is a real sample, an I or a Q."""

    coding: Coding
    bits: int  # In a value.
    inputs: int
    cell_bytes: int
    rows: int  # In a cell.
    output: StreamInfo

    @property
    def values(self) -> int:
        """In one input's part of a row."""
        return 8 * self.cell_bytes // (self.bits * self.rows)

    def levels(self) -> NDArray[Any]:
        """What each of VDIF's codes stands for."""
        scalar, codes = self.output.format.scalar, np.arange(2**self.bits)
        if scalar.kind != "f" or self.bits == 1:
            return np.array(2 * codes - (2**self.bits - 1), scalar)
        if self.bits == 2:
            return np.array([-_TWO_BIT_HIGH, -1, 1, _TWO_BIT_HIGH], scalar)
        middle, scale = (8, 2.95) if self.bits == 4 else (127.5, 35.5)
        return np.array((codes - middle).astype(scalar) / scalar.type(scale), scalar)


def packing_of(reader: ipcpipe.Reader, wishes: Wishes) -> Packing:
    who, packed = f"ring {reader.name!r}", reader.metadata.get("packed", {})
    inputs, cell_bytes = _cells_of(reader)
    try:
        coding, bits, sample_format = _coding(who, packed, wishes)
        channels, stated_rate = wishes.channels or packed.get("channels", 1), _rate_in(packed)
        if type(channels) is not int or channels < 1:
            raise ValueError
    except (ValueError, TypeError, KeyError, AttributeError):
        raise Failure(
            f"{who} has packed {packed!r} in its metadata, which describes no samples. Have its "
            "writer give a datatype and channels there."
        ) from None
    rows, rest = divmod(8 * cell_bytes, bits * channels * (1 + sample_format.is_complex))
    if rest:
        raise Failure(
            f"each input of {who} has {cell_bytes:,} bytes at a time, which is not whole rows of "
            f"{channels:,} channels of {bits} bits. Check bits, datatype and channels."
        )
    steps_per_second = sample_rate_of(reader)
    rate = steps_per_second and steps_per_second * rows
    if rate and stated_rate and not math.isclose(rate, stated_rate):
        raise Failure(
            f"{who} has {steps_per_second:g} steps a second, so with {rows:,} rows in each its "
            f"sample rate is {rate:g}, but it says {stated_rate:g}. Check bits, datatype and "
            "channels, and leave out any --format of the producer's that the packets do not hold."
        )
    output = StreamInfo(sample_format, inputs * channels, stated_rate or rate)
    return Packing(coding, bits, inputs, cell_bytes, rows, output)


def _cells_of(reader: ipcpipe.Reader) -> tuple[int, int]:
    """How many are in a row, and their bytes. Most formats of file replay a row as one line."""
    row, mask = reader.shape[1:], reader.loss_mask_shape
    inputs = mask[1] if mask else row[0] if len(row) == 2 else 1
    is_packets = "packed" in reader.metadata or len(row) == 2
    if reader.dtype != np.uint8 or not is_packets or math.prod(row) % inputs:
        raise Failure(
            f"ring {reader.name!r} holds rows of {reader.dtype} {row}, and stage unpack takes "
            "whole packets. Give its producer --layout packets, or do without unpack."
        )
    return inputs, math.prod(row) // inputs


def _rate_in(packed: dict[str, Any]) -> float | None:
    rate = packed.get("sample_rate")
    if rate is not None and not rate > 0:
        raise ValueError
    return None if rate is None else float(rate)


def _coding(who: str, packed: dict[str, Any], wishes: Wishes) -> tuple[Coding, int, SampleFormat]:
    if packed.get("encoding") == VDIF_ENCODING:
        return Coding.VDIF, packed["bits"], _vdif_format(who, packed, wishes)
    if wishes.levels == "baseband":
        raise BadUsage(f"baseband's levels are for VDIF, which {who} is not. Leave out levels.")
    if wishes.bits is not None:
        return Coding.SIGNED, wishes.bits, SampleFormat.parse(_real_name(wishes.bits <= 8))
    if (datatype := wishes.datatype or packed.get("datatype")) is None:
        raise BadUsage(
            f"{who} does not say what its packets hold. Give stage unpack a setting such as "
            "datatype=ci8, or bits=10 for packed signed samples."
        )
    return _named(datatype)


def _named(datatype: str) -> tuple[Coding, int, SampleFormat]:
    if datatype == "ci12":
        return Coding.SIGNED, 12, SampleFormat.parse("ci16_le")
    found = SampleFormat.parse(datatype)
    return Coding.PLAIN, 8 * found.scalar.itemsize, found


def _vdif_format(who: str, packed: dict[str, Any], wishes: Wishes) -> SampleFormat:
    if (wishes.bits, wishes.datatype, wishes.channels) != (None, None, None):
        raise BadUsage("VDIF states its own samples, so leave out bits, datatype and channels.")
    if type(bits := packed["bits"]) is not int or bits not in _WHOLE_IN_A_BYTE:
        raise Failure(
            f"{who} holds VDIF of {bits!r} bits, and stage unpack widens 1, 2, 4 or 8. Use a "
            "stage of your own."
        )
    name = "rf32_le" if wishes.levels == "baseband" else _real_name(bits < 8)
    return SampleFormat.parse("c" + name[1:] if packed.get("complex") else name)


def _real_name(fits_a_byte: bool) -> str:
    return "ri8" if fits_a_byte else "ri16_le"
