"""Where the fields of a VITA-49 packet lie, and what its context packets say."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache

import numpy as np

from ..packets import Packets, every

DIFI_OUI = 0x6A621E
NO_ID = -1
EXTENSION, CONTEXT = 2, 4  # Kinds of packet. Signal data comes first, and all below 4 are data.
UTC, OTHER_SECONDS = 1, 3  # Kinds of whole seconds.
SAMPLES_IN_SECOND, PICOSECONDS = 1, 2  # Kinds of fraction. The third counts samples freely.
FRAME_MAGIC = b"VRLP"

# The words of each context field up to the payload format, from indicator bit 30 down.
_FIELD_WORDS = (1, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 1, 1, 2, 1, 2)
_RF_REFERENCE, _RF_OFFSET, _SAMPLE_RATE, _PAYLOAD_FORMAT = 27, 26, 21, 15
_MORE_INDICATORS = 0b10001110
_HAS_ATTRIBUTES, _VALUE_ALONE = 1 << 7, b"\x80\0\0\0"
_ITEM_KINDS = {0x00: "i", 0x07: "i", 0x10: "u", 0x17: "u", 0x0E: "f", 0x0F: "f"}


@dataclass(frozen=True)
class Layout:
    """What a packet's first word says."""

    word: int

    @staticmethod
    def of(packet: bytes) -> "Layout | None":
        """None unless it is a whole packet."""
        layout = _layout_of(int.from_bytes(packet[:4]))
        is_whole = layout.nbytes <= len(packet) == 4 * (layout.word & 0xFFFF)
        return layout if is_whole and layout.kind < 8 else None

    @cached_property
    def kind(self) -> int:
        return self.word >> 28

    @cached_property
    def class_at(self) -> int:
        return 4 if self.kind in (0, 2) else 8

    @cached_property
    def has_class(self) -> bool:
        return bool(self.word >> 27 & 1)

    @cached_property
    def seconds_kind(self) -> int:
        return self.word >> 22 & 3

    @cached_property
    def fraction_kind(self) -> int:
        return self.word >> 20 & 3

    @cached_property
    def seconds_at(self) -> int:
        return self.class_at + 8 * self.has_class

    @cached_property
    def fraction_at(self) -> int:
        return self.seconds_at + 4 * bool(self.seconds_kind)

    @cached_property
    def nbytes(self) -> int:
        return self.fraction_at + 8 * bool(self.fraction_kind)

    def stream_of(self, packet: bytes) -> int:
        return int.from_bytes(packet[4:8]) if self.class_at == 8 else NO_ID

    def tells_unix_time(self, packet: bytes) -> bool:
        """DIFI gives "other" seconds that meaning. Anyone else's could count from anything."""
        oui = int.from_bytes(packet[self.class_at + 1 : self.class_at + 4])
        is_difi = self.has_class and oui == DIFI_OUI
        return self.seconds_kind == UTC or (self.seconds_kind == OTHER_SECONDS and is_difi)


_layout_of = lru_cache(maxsize=256)(Layout)  # A stream has only a few first words.


class Usual:
    """A data packet that has been checked. A batch of others like it needs no more checks."""

    def __init__(self, packet: bytes, layout: Layout, stop: int) -> None:
        self.stop = stop  # Where its samples end.
        self._layout, self._length = layout, len(packet)
        # The first word without its count, and the stream ID.
        self._mask = np.uint64(0xFFF0FFFF << 32 | 0xFFFFFFFF * (layout.class_at == 8))
        self._head = np.uint64(int.from_bytes(packet[:8].ljust(8, b"\0"))) & self._mask
        self._pad = packet[layout.class_at] if layout.has_class else None

    def is_like(self, packets: Packets) -> bool:
        return (
            every(packets.lengths == self._length)
            and every(packets.field(0, ">u8") & self._mask == self._head)
            and (
                self._pad is None or every(packets.field(self._layout.class_at, "u1") == self._pad)
            )
        )


def packets_in(datagram: bytes) -> Iterator[bytes]:
    """A VRL frame (VITA-49.1), or a burst, holds several. A damaged one is given back whole."""
    found, at, end = [], 0, None
    while at < len(datagram):
        if end is None and datagram[at : at + 4] == FRAME_MAGIC:
            frame_words = int.from_bytes(datagram[at + 4 : at + 8]) & 0xFFFFF
            at, end = at + 8, at + 4 * frame_words - 4  # Its last word is a checksum, or VEND.
        size = 4 * int.from_bytes(datagram[at + 2 : at + 4])
        if not size or at + size > (len(datagram) if end is None else end):
            break
        found.append(datagram[at : at + size])
        at += size
        if at == end:
            at, end = at + 4, None
    return iter(found if found and at == len(datagram) and end is None else [datagram])


@dataclass(frozen=True)
class Context:
    """What context packets have said. None is what they have not."""

    sample_rate: float | None = None
    rf_reference: float | None = None
    rf_offset: float | None = None
    datatype: str | None = None  # A SigMF name, ci12, or words for a format that has no name.
    channels: int | None = None

    @classmethod
    def of(cls, packet: bytes, layout: Layout) -> "Context":
        """A damaged packet says nothing."""
        present = int.from_bytes(packet[layout.nbytes : layout.nbytes + 4])
        at = layout.nbytes + 4 + 4 * (present & _MORE_INDICATORS).bit_count()
        if present & _HAS_ATTRIBUTES and packet[at - 4 : at] != _VALUE_ALONE:
            return cls()  # Each field then has its limits, mean and so on beside it.
        values = {}
        for bit, words in zip(range(30, 14, -1), _FIELD_WORDS, strict=True):
            if present >> bit & 1:
                values[bit] = int.from_bytes(packet[at : at + 4 * words], signed=True)
                at += 4 * words
        if at > len(packet) or layout.kind != CONTEXT:
            return cls()
        rate, reference, offset = (
            values[bit] / 2**20 if bit in values else None
            for bit in (_SAMPLE_RATE, _RF_REFERENCE, _RF_OFFSET)
        )
        payload = values.get(_PAYLOAD_FORMAT) or None  # Some senders leave it blank.
        return cls(
            rate if rate and rate > 0 else None,
            reference,
            offset,
            None if payload is None else _datatype(payload >> 32, payload >> 16 & 0xFFFF),
            None if payload is None else (payload & 0xFFFF) + 1,
        )

    @property
    def frequency(self) -> float | None:
        return None if self.rf_reference is None else self.rf_reference + (self.rf_offset or 0)

    def then(self, later: "Context") -> "Context":
        said = {each.name: getattr(later, each.name) for each in fields(later)}
        return replace(self, **{key: value for key, value in said.items() if value is not None})


def _datatype(word: int, repeats: int) -> str:
    bits, field_bits = (word & 63) + 1, (word >> 6 & 63) + 1
    domain = {0: "r", 1: "c"}.get(word >> 29 & 3, "polar ")
    kind = _ITEM_KINDS.get(word >> 24 & 31, f"item format {word >> 24 & 31} of ")
    oddities = {
        f" in {field_bits} bits": field_bits != bits,
        " padded to whole words": not word >> 31 and bits < 32 and 32 % bits,
        " with tags": word >> 16 & 0x7F,
        " in repeated groups": repeats,
    }
    name = f"{domain}{kind}{bits}{'_be' if bits > 12 else ''}"
    return name + "".join(words for words, is_so in oddities.items() if is_so)
