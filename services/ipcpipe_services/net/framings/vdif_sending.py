"""The half of the VDIF framing that `send` uses. It packs widened levels back into their codes."""

import math
import time
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ...outcome import BadUsage, Failure
from ...terminal import log
from ..packets import MAX_DATAGRAM, Bytes, Mask
from .packing import Cells, Job, Packer, Packing, header_field
from .vdif_layout import (
    EPOCHS,
    HEADER_BYTES,
    INVALID,
    LEGACY,
    VTP_BYTES,
    WIDENED_BITS,
    seconds_since_2000,
)

_THREADS, _FRAMES = 1 << 10, 1 << 24
_SYNC = 0xACABFEED  # Word 5 of extension 1.
_ZERO, _NO_LEVEL = 0x100, 0x200  # Above any code.


class VdifSending(Packing):
    sends_time = True
    _threads: list[int] | None
    _stations: list[int] | None

    def packer(self, job: Job) -> Packer:
        """An input's ID is its station and its thread. By default a VDIF source's are kept."""
        own = list(map(_id_of, job.info.inputs)) if _is_from_frames(job) else None
        if self._threads is None and self._stations is None:
            return _Frames(self, job, own)
        threads = self._threads or list(dict.fromkeys(each % _THREADS for each in own or [0]))
        stations = self._stations or [0]
        return _Frames(self, job, [s * _THREADS + t for s in stations for t in threads])


class _Frames(Packer):
    options = ("bits", "vtp")
    keeps_byte_order = False

    def measure(self, job: Job) -> None:
        one, self._prefix = self.one, VTP_BYTES * job.wrapping.vtp
        self.header_bytes = self._prefix + HEADER_BYTES
        self._bits = self._choose_bits(job)
        if one.channels.bit_count() != 1:
            raise BadUsage(
                f"a VDIF thread has 1, 2, 4, 8... channels, not {one.channels}. Check --channels, "
                "or list more threads in --framing."
            )
        if not one.sample_rate:
            raise BadUsage("VDIF frames are numbered within each second, so give --sample-rate.")
        self._rate = Fraction(one.sample_rate)
        self._choose_a_size(job, one.channels * self._bits * (1 + one.format.is_complex))
        self._frames = int(self._rate / self.rows)  # In a second.
        self._epoch = self._first = 0  # The first frame's number, from the start of the epoch.

    def _choose_bits(self, job: Job) -> int:
        scalar, bits = self.one.format.scalar, job.wrapping.bits
        if scalar not in (np.int8, np.int16, np.uint8):
            raise BadUsage(
                f"VDIF is sent from levels in int8 or int16, or from codes in uint8, and these "
                f"samples are {self.one.format.name}. Give such a source, or such a --format."
            )
        allowed = {"b": WIDENED_BITS[:-1], "h": WIDENED_BITS, "B": (8,)}[scalar.char]
        if bits is None:
            usual = 2 if scalar == np.int8 else 8
            return int(job.packed["bits"]) if _is_from_frames(job) else usual
        if bits not in allowed:
            listed = " or ".join(map(str, allowed))
            raise BadUsage(f"with {self.one.format.name} samples, --bits is {listed}.")
        return bits

    def _choose_a_size(self, job: Job, row_bits: int) -> None:
        """A second is a whole number of frames."""
        unit, given = math.lcm(64, row_bits) // 8, job.wrapping.payload_bytes
        if given:
            self.check_payload(unit)
        elif _is_from_frames(job):
            self.piece_bytes = job.info.packet_rows * row_bits // 8
        per_second = self._rate * row_bits / 8
        sizes = range(unit, MAX_DATAGRAM - self.header_bytes + 1, unit)
        whole = per_second.numerator if per_second.denominator == 1 else 1
        fitting = [size for size in sizes if whole % size == 0 and whole // size <= _FRAMES]
        if not fitting:
            raise BadUsage(
                f"{float(self._rate):.12g} samples a second are no whole number of VDIF frames "
                "of any size. Check --sample-rate."
            )
        best = max((size for size in fitting if size <= self.piece_bytes), default=fitting[0])
        if given and given != best:
            raise BadUsage(
                f"a second must be a whole number of VDIF frames, up to {_FRAMES:,}, and with "
                f"{given} bytes in each it is not. --payload-bytes {best} would do."
            )
        self.piece_bytes, self.rows = best, 8 * best // row_bits

    def label(self, index: int) -> str:
        station, thread = divmod(int(self.ids[index]), _THREADS)
        if len(np.unique(self.ids // _THREADS)) == 1 and not station:
            return str(thread)
        letters = station.to_bytes(2)
        return f"{letters.decode() if letters.isalpha() else station}/{thread}"

    def start(self, time_ns: int | None) -> int:
        """Samples with no time are stamped by the clock, as a digitiser would stamp them."""
        unix, rest = (int(time.time()), 0) if time_ns is None else divmod(time_ns, 10**9)
        second = seconds_since_2000(unix)
        self._epoch = int(np.searchsorted(EPOCHS, second, "right")) - 1
        if second < 0 or (second := second - int(EPOCHS[self._epoch])) >= LEGACY:
            raise Failure("VDIF holds times from 2000 to 2065. Give such a --start-time.")
        # A time is rounded to the nanosecond, which at a high rate is more than a sample.
        exact = rest * self._rate / 10**9
        frame = round(exact / self.rows)
        is_on_a_frame = abs(exact - frame * self.rows) <= self._rate / 10**9
        frame, lead = (frame, 0) if is_on_a_frame else divmod(round(exact), self.rows)
        self._first = second * self._frames + frame
        if lead:
            log.warning("the samples start within a VDIF frame, so that one is flagged as invalid")
        return lead

    def encode(self, cells: Bytes) -> tuple[Bytes, Mask | None]:
        """Zero is no level, but is what a gap holds. So its frame is flagged."""
        scalar, bits = self.one.format.scalar, self._bits
        if scalar == np.uint8:
            return cells, None
        found = _codes(bits, scalar.itemsize).take(cells.view(f"u{scalar.itemsize}"))
        worst = found.max(axis=2)
        if worst.max() >= _NO_LEVEL:
            value = cells.view(scalar)[found >= _NO_LEVEL][0]
            raise Failure(
                f"the source has the value {value}, and the levels of {bits}-bit VDIF are the odd "
                f"numbers from {1 - 2**bits} to {2**bits - 1}. Check --bits. For a test "
                "signal, give --format ru8 or cu8, which goes as 8-bit codes."
            )
        codes, per_byte = found.astype(np.uint8), 8 // bits
        packed = codes[..., ::per_byte]
        for place in range(1, per_byte):
            packed = packed | codes[..., place::per_byte] << np.uint8(place * bits)
        return packed, worst >= _ZERO

    def flag(self, lacking: Mask | None, is_padded: Mask) -> Mask | None:
        return is_padded[:, None] if lacking is None else lacking | is_padded[:, None]

    def write_headers(self, packets: Bytes, cells: Cells) -> None:
        seconds, frames = np.divmod(self._first + cells.steps[:, None], self._frames)
        stations, threads = np.divmod(self.ids[cells.inputs], _THREADS)
        one, length = self.one, (HEADER_BYTES + self.piece_bytes) // 8
        words = packets[:, :, 0, self._prefix : self.header_bytes].view("<u4")
        words[..., 0] = seconds if cells.lacking is None else seconds | cells.lacking * INVALID
        words[..., 1] = self._epoch << 24 | frames
        words[..., 2] = 1 << 29 | one.channels.bit_length() - 1 << 24 | length
        words[..., 3] = (
            one.format.is_complex << 31 | self._bits - 1 << 26 | threads << 16 | stations
        )
        words[..., 4:] = self._extension()
        if self._prefix:
            serials = header_field(packets, 0, "<u8")
            serials[...] = cells.serial + np.arange(serials.size).reshape(serials.shape)

    def _extension(self) -> tuple[int, int, int, int]:
        """Version 1 states the rate, if that can be said exactly."""
        bandwidth = self._rate / (1 if self.one.format.is_complex else 2)
        for is_in_mhz, unit in ((1, 10**6), (0, 10**3)):
            if bandwidth % unit == 0 and bandwidth // unit < 1 << 23:
                return 1 << 24 | is_in_mhz << 23 | bandwidth // unit, _SYNC, 0, 0
        return 0, 0, 0, 0


def _is_from_frames(job: Job) -> bool:
    return job.packed.get("encoding") == "vdif"


def _id_of(label: str) -> int:
    """Of an input that is named as `3`, `Ef/3` or `17/3`."""
    station, _, thread = label.rpartition("/")
    number = int.from_bytes(station.encode()) if station.isalpha() else int(station or 0)
    return number * _THREADS + int(thread)


@cache
def _codes(bits: int, itemsize: int) -> NDArray[np.uint16]:
    """For each bit pattern of a level."""
    table = np.full(256**itemsize, _NO_LEVEL, np.uint16)
    table[2 * np.arange(2**bits) - (2**bits - 1)] = np.arange(2**bits)
    table[0] = _ZERO
    return table
