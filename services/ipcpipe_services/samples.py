"""SigMF's sample formats, and how a stream of samples is laid out in a ring."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import ipcpipe

MAX_CHANNELS = 1 << 16
MAX_HERTZ = 1e12  # SigMF's own limit.
MAX_BLOCK_METADATA_BYTES = 4096  # The ring's.
MAX_PAIRS = 150  # In a block's `missing`: as many as fit in its metadata.
# In a ring's metadata: the samples are published as they are made, so where a block has no time
# of its own, the time of its publish may stand in for it.
LIVE = "live"
TIME_JITTER = "time_jitter"  # In a ring's too: by how many seconds its known times wobble.
AFTER_PAUSE = "after_pause"  # In a block's: its time is when it came, after a long silence.
RESTARTED = "sender_restarted"  # In a block's: an unknown stretch of time lies before it.
VDIF_ENCODING = "vdif"  # In a ring's `packed`: offset binary, the earliest in the lowest bits.
_DATATYPE = re.compile(r"([rc])(?:([iu])(8)(_le|_be)?|([iu](?=16|32)|f(?=32|64))(\d\d)(_le|_be))")


@dataclass(frozen=True)
class SampleFormat:
    name: str
    is_complex: bool
    scalar: np.dtype[Any]  # In the host's byte order.
    big_endian: bool
    is_sigmf: bool = True  # Otherwise `name` is NumPy's.

    @classmethod
    def parse(cls, name: object) -> "SampleFormat":
        match = _DATATYPE.fullmatch(name.strip().lower()) if isinstance(name, str) else None
        if match is None:
            raise ValueError(
                f"{name!r} is not a SigMF datatype. Use one such as cu8, ci8, ci16_le, ri16_be "
                "or cf32_le."
            )
        domain, kind, bits, *order = filter(None, match.groups())
        suffix = "" if bits == "8" else order[0]
        scalar = np.dtype(f"{kind}{int(bits) // 8}")
        return cls(f"{domain}{kind}{bits}{suffix}", domain == "c", scalar, suffix == "_be")


@dataclass(frozen=True)
class StreamInfo:
    """What a source sends. A row is one sample of every channel."""

    format: SampleFormat
    channels: int = 1
    sample_rate: float | None = None
    extras: dict[str, Any] = field(default_factory=dict)
    frame: tuple[int, ...] | None = None  # How the channels are arranged, if not in a line.
    inputs: tuple[str, ...] = ()  # The names of those that a block's loss mask tells apart.
    packet_rows: int = 1  # How many rows each line of that mask covers.
    packing: dict[str, Any] = field(default_factory=dict)  # How its packets held the samples.

    @property
    def row_bytes(self) -> int:
        return self.channels * self.format.scalar.itemsize * (1 + self.format.is_complex)

    @property
    def dtype(self) -> np.dtype[Any]:
        scalar = self.format.scalar
        if self.format.is_complex and scalar.kind == "f":
            return np.dtype(f"c{2 * scalar.itemsize}")
        return scalar

    @property
    def row_shape(self) -> tuple[int, ...]:
        """NumPy has no complex integers, so their I and Q get an axis."""
        packed_pairs = self.format.is_complex and self.format.scalar.kind != "f"
        frame = (self.channels,) if self.frame is None else self.frame
        return (*frame, 2) if packed_pairs else frame

    @property
    def metadata(self) -> dict[str, Any]:
        known = {
            "datatype": self.format.name if self.format.is_sigmf else None,
            "channels": self.channels,
            "sample_rate": self.sample_rate,
            "inputs": list(self.inputs) or None,
            **self.extras,
        }
        return {key: value for key, value in known.items() if value is not None}

    def to_host_order(self, array: Any) -> None:
        if self.format.big_endian:
            array.byteswap(inplace=True)


def are_the_missing_rows(pairs: Any, block_rows: int, missing_rows: int) -> bool:
    """Whether a block's `missing` is a true list of [first, rows]."""
    end = total = 0
    try:
        for first, rows in sorted(pairs):
            if type(first) is not int or type(rows) is not int or first < end or rows < 1:
                return False
            end, total = first + rows, total + rows
    except (TypeError, ValueError):
        return False
    return end <= block_rows and total == missing_rows


def row_bytes_of(ring: ipcpipe.Reader | ipcpipe.Writer | ipcpipe.Spec) -> int:
    return math.prod(ring.shape[1:]) * ring.dtype.itemsize


def as_bytes(array: Any) -> Any:
    """A flat view of a NumPy or CuPy block's bytes."""
    return array.reshape(-1).view(np.uint8)


def format_of(dtype: np.dtype[Any], *, paired: bool = False) -> SampleFormat:
    """`paired` takes real numbers as I and Q. A ValueError if SigMF has no such datatype."""
    bits = dtype.itemsize * (4 if dtype.kind == "c" else 8)
    scalar = f"{dtype.kind.replace('c', 'f')}{bits}_{'be' if dtype.str[0] == '>' else 'le'}"
    return SampleFormat.parse(("c" if paired or dtype.kind == "c" else "r") + scalar)


def any_format_of(dtype: np.dtype[Any]) -> SampleFormat:
    """For every dtype that a ring can hold, whether SigMF has it or not."""
    try:
        return format_of(dtype)
    except ValueError:
        return SampleFormat(dtype.name, False, dtype.newbyteorder("="), dtype.str[0] == ">", False)
