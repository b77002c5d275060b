"""VITA-49 and DIFI: signal data packets, placed by their timestamps, and context packets."""

import struct
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .framing import Bytes, Clock, Framing, Mask, Shape, field

_PICOSECONDS = 2  # A kind of fractional timestamp. The others count samples.
_SAMPLES_IN_SECOND = 1
_UNIX_SECONDS = (1, 3)  # UTC, and what DIFI makes of "other".
_FIXED_BITS = 0xFCF0FFFF  # Of word 0: all but the count and two flags.

# The words of each context field up to the payload format, from indicator bit 30 down.
_FIELD_WORDS = (1, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 1, 1, 2, 1, 2)
_FREQUENCY, _SAMPLE_RATE, _PAYLOAD_FORMAT = 27, 21, 15
_MORE_INDICATORS = 0b10001110


@dataclass(frozen=True)
class _Header:
    word: int

    @property
    def kind(self) -> int:
        return self.word >> 28

    @property
    def has_stream_id(self) -> bool:
        return self.kind not in (0, 2)

    @property
    def seconds_kind(self) -> int:
        return self.word >> 22 & 3

    @property
    def fraction_kind(self) -> int:
        return self.word >> 20 & 3

    @property
    def seconds_at(self) -> int:
        return 4 + 4 * self.has_stream_id + 8 * (self.word >> 27 & 1)

    @property
    def fraction_at(self) -> int:
        return self.seconds_at + 4 * bool(self.seconds_kind)

    @property
    def nbytes(self) -> int:
        return self.fraction_at + 8 * bool(self.fraction_kind)


@dataclass
class Context:
    """What context packets have said so far."""

    sample_rate: float | None = None
    frequency: float | None = None
    datatype: str | None = None

    def update(self, packet: bytes) -> None:
        """Anything that is not a whole context packet changes nothing."""
        header = _Header(int.from_bytes(packet[:4]))
        if len(packet) < header.nbytes + 4 or header.kind != 4:
            return
        present = int.from_bytes(packet[header.nbytes : header.nbytes + 4])
        at = header.nbytes + 4 + 4 * (present & _MORE_INDICATORS).bit_count()
        values = {}
        for bit, words in zip(range(30, 14, -1), _FIELD_WORDS, strict=True):
            if present >> bit & 1:
                values[bit] = int.from_bytes(packet[at : at + 4 * words], signed=True)
                at += 4 * words
        if at > len(packet):
            return
        if values.get(_SAMPLE_RATE, 0) > 0:
            self.sample_rate = values[_SAMPLE_RATE] / 2**20
        if _FREQUENCY in values:
            self.frequency = values[_FREQUENCY] / 2**20
        if _PAYLOAD_FORMAT in values:
            self.datatype = _datatype(values[_PAYLOAD_FORMAT] >> 32)


def _datatype(word: int) -> str:
    """A SigMF name, or ci12. A format that has neither gets a name that will be refused."""
    bits, packed_in = (word & 63) + 1, (word >> 6 & 63) + 1
    domain = {0: "r", 1: "c"}.get(word >> 29 & 3, "polar ")
    kind = {0: "i", 0x0E: "f", 0x0F: "f", 0x10: "u"}.get(word >> 24 & 31, "other")
    padding = f" in {packed_in} bits" if packed_in != bits else ""
    return f"{domain}{kind}{bits}{'_be' if bits > 12 else ''}{padding}"


class Vita49(Framing):
    name = "vita49"
    header_bytes = 28

    def __init__(self) -> None:
        self.sample_rate = 0.0
        self._model = _Header(0)
        self._stream_id = 0
        self._epoch = 0  # Seconds. Counting from here keeps sample counts exact in a double.

    def is_control(self, data: Bytes, lengths: NDArray[Any]) -> Mask:
        return np.asarray((data[:, 0] >> 5 == 2) & (lengths >= 8))  # Types 4 and 5.

    def shape_of(self, packet: bytes) -> Shape | None:
        header = _Header(int.from_bytes(packet[:4]))
        payload = len(packet) - header.nbytes - 4 * (header.word >> 26 & 1)
        if header.kind > 3 or payload <= 0 or 4 * (header.word & 0xFFFF) != len(packet):
            return None
        return Shape(header.nbytes, payload, len(packet))

    def follow(self, packet: bytes) -> None:
        header = _Header(int.from_bytes(packet[:4]))
        self._model, self._stream_id = header, int.from_bytes(packet[4:8])
        has_seconds = bool(header.seconds_kind)
        self._epoch = struct.unpack_from(">I", packet, header.seconds_at)[0] if has_seconds else 0

    def matches(self, data: Bytes) -> Mask:
        same: Mask = field(data, 0, ">u4") & _FIXED_BITS == self._model.word & _FIXED_BITS
        if self._model.has_stream_id:
            same &= field(data, 4, ">u4") == self._stream_id
        return same

    def clock(self, rows_per_packet: int) -> Clock:
        return Clock(64, rows_per_packet, exact=False) if self._model.fraction_kind else Clock(4, 1)

    def counters(self, data: Bytes) -> NDArray[np.uint64]:
        """Samples since the epoch; or with no timestamps, the header's count."""
        model = self._model
        if not model.fraction_kind:
            return (data[:, 1] & 15).astype(np.uint64)
        fraction = field(data, model.fraction_at, ">u8")
        if not self._has_seconds_and_fraction() and model.fraction_kind != _PICOSECONDS:
            return fraction.astype(np.uint64)
        samples = fraction * (
            self.sample_rate / 1e12 if model.fraction_kind == _PICOSECONDS else 1.0
        )
        if model.seconds_kind:
            seconds = field(data, model.seconds_at, ">u4") - np.float64(self._epoch)
            samples += seconds * self.sample_rate
        return np.asarray(np.rint(samples).clip(-(2**62), 2**62), np.int64).view(np.uint64)

    def time_ns(self, counter: int) -> int | None:
        if self._model.seconds_kind not in _UNIX_SECONDS or not self._has_seconds_and_fraction():
            return None
        samples = (counter + 2**63) % 2**64 - 2**63
        time_ns = self._epoch * 10**9 + round(samples * 10**9 / Fraction(self.sample_rate))
        return time_ns if abs(time_ns) < 2**63 else None

    def _has_seconds_and_fraction(self) -> bool:
        model = self._model
        return bool(model.seconds_kind) and model.fraction_kind in (
            _SAMPLES_IN_SECOND,
            _PICOSECONDS,
        )

    def start_sending(self, sample_rate: float, unix_seconds: int) -> None:
        self.sample_rate, self._epoch = sample_rate, unix_seconds

    def write_headers(self, packets: Bytes, first: int, rows_per_packet: int) -> None:
        numbers = first + np.arange(len(packets))
        seconds, samples = np.divmod(numbers * rows_per_packet, self.sample_rate)
        field(packets, 0, ">u4")[:] = 0x18E00000 | numbers % 16 << 16 | packets.shape[1] // 4
        field(packets, 8, ">u4")[:] = 0x6A621E  # DIFI's organisation number.
        field(packets, 16, ">u4")[:] = self._epoch + seconds
        field(packets, 20, ">u8")[:] = np.rint(samples / self.sample_rate * 1e12)


def unpack_12_bits(payloads: Bytes) -> Bytes:
    """Packed pairs, most significant bit first, as pairs of int16 in the host's order."""
    triples = payloads.reshape(len(payloads), -1, 3).astype(np.uint16)
    first, middle, last = triples[..., 0], triples[..., 1], triples[..., 2]
    pairs = np.stack([first << 8 | middle, middle << 12 | last << 4], axis=-1)
    return np.reshape(pairs.view(np.int16) >> 4, (len(payloads), -1)).view(np.uint8)
