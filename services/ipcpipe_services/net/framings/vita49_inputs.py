"""Several VITA-49 streams as inputs. They need packets of one size, stamped on one grid."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from ...options import SampleOptions
from ...outcome import Failure
from ...samples import StreamInfo
from ...source import IncompleteInput
from ..packets import Bytes, Packets, every
from .aligning import Decoded, Pieces
from .base import Framing
from .vita49_layout import CONTEXT, EXTENSION, NO_ID, Context, Layout, packets_in
from .vita49_order import BY_TIME, Order

_LAYOUT_BITS = 0xFCF0FFFF  # Of word 0: all but the count, and the bits that only flag a mode.
_FIXED = ("datatype", "channels", "sample_rate")


class Vita49Inputs(Framing):
    clock = BY_TIME
    needs_a_format = False
    clash_remedy = "Give each sender a stream ID of its own."

    def __init__(self, streams: list[int] | None, make: Callable[[int | None], Any]) -> None:
        """`make` gives the framing for one stream, which knows how to describe it."""
        self.inputs, self._make = streams, make
        self._each = {stream: make(stream) for stream in streams or ()}
        self._first: bytes | None = None
        self._contexts: dict[int, Context] = {}
        self._described: Any = make(None)

    def survey(self, packet: bytes) -> None:
        for each in packets_in(packet):
            if (layout := Layout.of(each)) is None:
                continue
            stream = layout.stream_of(each)
            if self.inputs is None and layout.kind < EXTENSION:
                self.inputs, self._each = [stream], {stream: self._described}
            if self.inputs is None or self.inputs == [NO_ID]:
                self._described.survey(each)
            elif stream in self._each:
                self._each[stream].survey(each)
            if stream in self._each and layout.kind < EXTENSION:
                self._first = self._first or each

    @property
    def awaited(self) -> str:
        if self._first is None:
            return "a data packet of the chosen streams. Check --framing"
        return str(self._make(None).awaited)

    def describe(self, stated: SampleOptions) -> StreamInfo | None:
        self._make(None).describe(stated)
        found: dict[int, StreamInfo] = {
            key: info for key, each in self._each.items() if (info := each.describe(stated))
        }
        if not found or self._first is None:
            return None
        (stream, info), layout = next(iter(found.items())), Layout.of(self._first)
        for other, each in found.items():
            if replace(each, extras={}) != replace(info, extras={}):
                raise Failure(
                    f"streams {self.label(stream)} and {self.label(other)} differ in their format "
                    "or rate, so they cannot share a ring. Run a producer for each."
                )
        assert layout is not None
        if not layout.fraction_kind:
            raise Failure(
                "these VITA-49 packets have no timestamps finer than a second, so they cannot be "
                "aligned. Read one stream from one socket, in the layout of samples."
            )
        self._described, self._layout = self._each[stream], layout
        self._order = Order(self._first, layout, info.sample_rate or 1.0)
        self._contexts = {key: each.context for key, each in self._each.items()}
        return replace(info, extras=info.extras | self._tuning())

    def _tuning(self) -> dict[str, Any]:
        """A ring has one frequency only if its inputs do."""
        tunings = [each.frequency for each in self._contexts.values()]
        known = set(tunings) - {None}
        if len(known) > 1:
            return {"frequency": None, "frequencies": tunings[:128]}
        return {"frequency": min(known, default=None)}  # type: ignore[type-var]

    def label(self, input: int) -> str:
        return "0" if input == NO_ID else f"{input:#x}"

    def rows_in(self, payload_bytes: int, row_bytes: int) -> Fraction:
        return Fraction(payload_bytes, self._described.packed_bytes(row_bytes))

    def unpacker(self) -> Callable[[Bytes], Bytes]:
        unpack: Callable[[Bytes], Bytes] = self._described.unpack
        return unpack

    def packing(self, one: StreamInfo) -> dict[str, Any]:
        is_packed = self._described.packed_bytes(4) != 4
        return super().packing(one) | ({"datatype": "ci12"} if is_packed else {})

    def step_remedy(self, ticks: int) -> str:
        return "Check --sample-rate, --format and --channels."

    def time_ns(self, counter: int) -> int | None:
        return self._order.time_ns(counter)

    def decode(self, datagrams: Packets) -> Decoded:
        decoded = Decoded([])
        if every(4 * datagrams.field(2, ">u2").astype(int) == datagrams.lengths):
            self._decode(datagrams, decoded)
        else:
            cut = (each for datagram in datagrams.each() for each in packets_in(datagram))
            for packets in Packets.batches_of(cut):
                self._decode(packets, decoded)
        return decoded

    def _decode(self, packets: Packets, decoded: Decoded) -> None:
        layout, words = self._layout, packets.field(0, ">u4").astype(np.int64)
        is_whole = (words & 0xFFFF) * 4 == packets.lengths
        is_usual = (words & _LAYOUT_BITS == layout.word & _LAYOUT_BITS) & is_whole
        ids = (
            np.full(len(words), NO_ID)
            if layout.class_at == 4
            else packets.field(4, ">u4").astype(np.int64)
        )
        rows = None if every(is_usual) else np.flatnonzero(is_usual)
        if rows is not None:
            is_control = ~is_usual & is_whole & (words >> 28 >= EXTENSION) & (words >> 28 < 8)
            is_other = ~is_usual & ~is_control & is_whole & ~np.isin(ids, self.inputs or [])
            decoded.control += int(is_control.sum())
            decoded.other += int(is_other.sum())
            decoded.bad += int((~is_usual & ~is_control & ~is_other).sum())
            for row in np.flatnonzero(is_control & (words >> 28 == CONTEXT)).tolist():
                self._note_context(packets.packet(row), decoded)
        chosen = slice(None) if rows is None else rows
        if len(ids := ids[chosen]):
            sizes = self._described.stops(packets, layout)[chosen] - layout.nbytes
            stamps = self._order.stamps_of(packets, chosen)
            decoded.pieces.append(Pieces(packets, rows, stamps, layout.nbytes, sizes, ids))

    def _note_context(self, packet: bytes, decoded: Decoded) -> None:
        layout = Layout.of(packet)
        if layout is None or not self._described.uses_context:
            return
        stream = NO_ID if self.inputs == [NO_ID] else layout.stream_of(packet)
        if stream not in self._contexts:
            return
        said, before = Context.of(packet, layout), self._tuning()
        for key in _FIXED:
            ours, theirs = getattr(self._described.context, key), getattr(said, key)
            if None not in (ours, theirs) and ours != theirs:
                raise IncompleteInput(
                    f"the {key} of stream {self.label(stream)} is now {theirs}, not {ours}, and a "
                    "ring's cannot change, so the stream ends there. Start the producer again."
                )
        self._contexts[stream] = self._contexts[stream].then(said)
        if (tuning := self._tuning()) != before:
            news = {"frequencies": None} | tuning if "frequencies" in before else tuning
            decoded.news.append((self._order.counter_of_context(packet, layout), news))
