"""Where the fields of a VDIF frame lie, and what its time and its samples mean."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ..packets import Bytes

VTP_BYTES = 8  # A sequence number that may come before each frame.
LEGACY_BYTES, HEADER_BYTES = 16, 32
INVALID, LEGACY = 1 << 31, 1 << 30  # In word 0.
# Words 2 and 3 as one number: the length, the channels, the bits and whether they are complex.
FORMAT_BITS = 0xFC000000_1FFFFFFF
WIDENED_BITS = (1, 2, 4, 8)

_Y2K = 946684800
# Unix times that follow a leap second. None has been announced since, and they end by 2035.
_AFTER_LEAPS = tuple(
    int(datetime(year, month, 1, tzinfo=UTC).timestamp())
    for year, month in ((2006, 1), (2009, 1), (2012, 7), (2015, 7), (2017, 1))
)


def seconds_since_2000(unix_seconds: int) -> int:
    """VDIF counts the leap seconds that Unix leaves out."""
    return unix_seconds - _Y2K + sum(unix_seconds >= each for each in _AFTER_LEAPS)


def unix_seconds(since_2000: int) -> int:
    """A leap second is given the time of the second before it."""
    leaps = sum(since_2000 >= seconds_since_2000(each) - 1 for each in _AFTER_LEAPS)
    return since_2000 + _Y2K - leaps


# When each half-year starts, in seconds since 2000.
EPOCHS = np.array(
    [
        seconds_since_2000(int(datetime(2000 + n // 2, 1 + n % 2 * 6, 1, tzinfo=UTC).timestamp()))
        for n in range(64)
    ]
)


@dataclass(frozen=True)
class FrameFormat:
    """What all the frames of a stream have in common."""

    prefix_bytes: int
    is_legacy: bool
    words: int  # 2 and 3, with only their FORMAT_BITS.

    @property
    def packet_bytes(self) -> int:
        return self.prefix_bytes + 8 * (self.words & 0xFFFFFF)

    @property
    def samples_at(self) -> int:
        return self.prefix_bytes + (LEGACY_BYTES if self.is_legacy else HEADER_BYTES)

    @property
    def payload_bytes(self) -> int:
        return self.packet_bytes - self.samples_at

    @property
    def channels(self) -> int:
        return 1 << (self.words >> 24 & 31)

    @property
    def bits(self) -> int:
        return (self.words >> 58 & 31) + 1

    @property
    def is_complex(self) -> bool:
        return bool(self.words >> 63)

    @property
    def row_bits(self) -> int:
        return self.channels * self.bits * (1 + self.is_complex)

    def sample_rate_in(self, word_4: int) -> int | None:
        """Two of the extensions state it."""
        if self.is_legacy or word_4 >> 24 not in (1, 3):
            return None
        unit = 10**6 if word_4 >> 23 & 1 else 10**3
        return (word_4 & 0x7FFFFF) * unit * (1 if self.is_complex else 2) or None


def widen(payloads: Bytes, bits: int) -> Bytes:
    """Each code v as 2v - (2^bits - 1), so that 0 is silence."""
    return _levels(bits).take(payloads).view(np.uint8)


@cache
def _levels(bits: int) -> NDArray[np.unsignedinteger]:
    """For each byte, all its samples as one number."""
    codes = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (2**bits - 1)
    levels = (2 * codes - (2**bits - 1)).astype(np.int16 if bits == 8 else np.int8)
    table: NDArray[np.unsignedinteger] = levels.view(f"u{levels[0].nbytes}").reshape(-1)
    return table
