"""Writing WAV, which turns into RF64 as it passes 4 GiB."""

import struct

import numpy as np

from ...samples import StreamInfo
from ...source import Rows
from ..plain import PlainEncoding
from ..writing import CannotHold, Capture
from .auxi import pack_auxi
from .layout import OWN_CHUNK, OwnChunk, columns_of, flip_sign, has_other_sign, pack_format

# libsndfile's limits, which most programs read WAV through.
_MAX_COLUMNS = 1024
_MAX_RATE = 2**31 - 1
_IN_DS64 = 0xFFFFFFFF
_DS64 = struct.Struct("<QQQ4x")


class WavEncoding(PlainEncoding):
    holds_frequency = True
    counts_ahead = True  # Readers stop at the end of the file, but never go past the count.

    def __init__(self, info: StreamInfo) -> None:
        super().__init__(info)
        self._rate = _checked_rate(info)
        self._fmt = _chunk(b"fmt ", pack_format(info, self._rate))
        self._own: tuple[Capture, bytes] | None = None

    def header(self, first: Capture, rows: int) -> bytes:
        chunks = self._fmt
        if first.frequency is not None or first.time_ns is not None:
            duration_ns = rows * 10**9 // self._rate
            chunks += _chunk(b"auxi", pack_auxi(first.frequency, first.time_ns, duration_ns))
        chunks += self._own_chunk(first)
        data_bytes = rows * self.row_bytes
        riff_bytes = 4 + len(chunks) + 8 + _DS64.size + 8 + data_bytes + data_bytes % 2
        if riff_bytes < _IN_DS64:
            # The room for ds64 is kept last, since SDR programs expect fmt to come first.
            chunks += _chunk(b"JUNK", bytes(_DS64.size))
            return _start(b"RIFF", riff_bytes) + b"WAVE" + chunks + _start(b"data", data_bytes)
        chunks = _chunk(b"ds64", _DS64.pack(riff_bytes, data_bytes, rows)) + chunks
        return _start(b"RF64", _IN_DS64) + b"WAVE" + chunks + _start(b"data", _IN_DS64)

    def encode(self, samples: Rows) -> Rows:
        if not has_other_sign(self.info.format):
            return samples
        flipped = np.empty_like(samples)
        flip_sign(samples, flipped)
        return flipped

    def trailer(self, rows: int) -> bytes:
        return bytes(rows * self.row_bytes % 2)

    def _own_chunk(self, first: Capture) -> bytes:
        if self._own is None or self._own[0] is not first:
            body = OwnChunk(self.info.format, first.frequency, first.time_ns).pack()
            # SDRangel looks for the data chunk in steps of 8 bytes, and JUNK takes 36.
            self._own = first, _chunk(OWN_CHUNK, body + b" " * ((4 - len(body)) % 8))
        return self._own[1]


def _checked_rate(info: StreamInfo) -> int:
    rate = info.sample_rate
    if not info.format.is_sigmf:
        raise CannotHold(f"holds {info.format.name}, which WAV cannot. Record it to .npy.")
    if columns_of(info) > _MAX_COLUMNS:
        raise CannotHold(
            f"has {columns_of(info):,} numbers in a row, and programs read no WAV with more than "
            f"{_MAX_COLUMNS:,} channels. Record it to .sigmf-data."
        )
    if rate is None:
        raise CannotHold(
            "has no sample rate, which WAV needs. Give its producer --sample-rate, or record it "
            "to .sigmf-data."
        )
    if not 1 <= rate <= _MAX_RATE or rate != int(rate):
        raise CannotHold(
            f"has a sample rate of {rate:,} Hz, and WAV holds only whole numbers up to "
            f"{_MAX_RATE:,}. Record it to .sigmf-data."
        )
    return int(rate)


def _start(name: bytes, size: int) -> bytes:
    return name + size.to_bytes(4, "little")


def _chunk(name: bytes, body: bytes) -> bytes:
    return _start(name, len(body)) + body
