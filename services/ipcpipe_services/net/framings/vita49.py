"""VITA-49 and DIFI: one stream's signal data packets, as its context packets describe them."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import numpy as np

from ...options import SampleOptions
from ...outcome import BadUsage, Failure
from ...samples import TIME_JITTER, SampleFormat, StreamInfo
from ...source import IncompleteInput
from ...terminal import log
from ..packets import Bytes, Mask, Packets, every
from .base import Framing, Headers
from .ids import parse_ids
from .vita49_inputs import Vita49Inputs
from .vita49_layout import CONTEXT, FRAME_MAGIC, NO_ID, Context, Layout, Usual, packets_in
from .vita49_order import Order
from .vita49_sending import Vita49Sending
from .vita49_streams import Streams, named

_PACKED = "ci12"  # SigMF has no name for these pairs. They are widened to 16 bits.
_LAYOUT_BITS = 0xF8F00000  # Of word 0: its kind, and which fields come before the samples.
_JUMBO_BYTES = 9000
_RELEARN_AFTER = 16  # This many of our stream's packets in a row with a new layout.
_FIXED = ("datatype", "channels", "sample_rate")  # For the life of a ring.
_DISBELIEVE = "If the context packets are wrong, give --framing vita49:context=ignore"


class Vita49(Vita49Sending):
    sizes_vary = True

    def __init__(
        self, stream: str | None = None, context: Literal["use", "ignore"] = "use"
    ) -> None:
        self.inputs = None if stream is None else parse_ids(stream, "stream", 2**32)
        self.is_aligned = len(self.inputs or ()) > 1
        if context not in ("use", "ignore"):
            raise ValueError("context is use or ignore")
        chosen = self.inputs[0] if self.inputs else None
        super().__init__(chosen or 0)
        self._streams, self.uses_context = Streams(chosen), context == "use"
        self._longest = 0  # Of the data packets surveyed.
        self._stated = SampleOptions()
        self._described = self._context = Context()
        self._rate, self._is_packed = 1.0, False
        self._model: tuple[Layout, Order] | None = None
        self._usual: Usual | None = None
        self._all_usual: Packets | None = None  # The batch that `split` last found to be so.
        self._fitting = self._misfits = 0
        self._is_relearning = False

    def for_alignment(self, keeps_packets: bool) -> Framing:
        return Vita49Inputs(self.inputs, partial(_for_one_stream, self.uses_context))

    @property
    def context(self) -> Context:
        return self._streams.context_of(self._streams.first)

    # Before the ring is made.

    def survey(self, packet: bytes) -> None:
        for each in packets_in(packet):
            if (layout := Layout.of(each)) is None:
                continue
            if layout.kind < CONTEXT:
                self._streams.note_data(layout.stream_of(each), layout)
                self._longest = max(self._longest, len(each))
            elif layout.kind == CONTEXT and self.uses_context:
                self._streams.note_context(layout.stream_of(each), Context.of(each, layout))

    def end_survey(self, capture: str) -> None:
        self._streams.refuse_if_unclear(capture)

    @property
    def awaited(self) -> str:
        streams = self._streams
        if streams.lacks_ours:
            return (
                f"any of stream {named(streams.ours)}. Choose from {streams.listed} with "
                "--framing vita49:stream=ID"
            )
        return (
            "a context packet with the format and rate. --format and --sample-rate would do instead"
        )

    def describe(self, stated: SampleOptions) -> StreamInfo | None:
        name = stated.format and stated.format.strip().lower()
        if name != _PACKED and stated.datatype is not None:  # A bad one raises before any waiting.
            name = stated.datatype.name
        self._stated = SampleOptions(name, stated.channels, stated.sample_rate)
        stream = self._streams.first
        context = self._streams.context_of(stream)
        self._check_format(context)
        name, rate = name or context.datatype, stated.sample_rate or context.sample_rate
        if name is None or rate is None:
            if not self.uses_context:
                raise BadUsage("with context=ignore, give both --format and --sample-rate.")
            return None
        self._streams.ours, self._rate, self._is_packed = stream, rate, name == _PACKED
        self._described = self._context = context
        channels = stated.channels or context.channels or 1
        self._stated = SampleOptions(name, channels, rate)
        self._warn_of_overrides(context)
        info = StreamInfo(SampleFormat.parse("ci16_le" if self._is_packed else name), channels)
        # A timestamp may be off by half a packet either way, and still be taken as in its place.
        jitter = (self._longest or _JUMBO_BYTES) / self.packed_bytes(info.row_bytes) / rate
        extras = {"frequency": context.frequency, TIME_JITTER: min(jitter, 86400.0)}
        return StreamInfo(info.format, channels, rate, extras)

    def _check_format(self, context: Context) -> None:
        try:
            if context.datatype not in (None, _PACKED):
                SampleFormat.parse(context.datatype)
        except ValueError:
            raise Failure(
                f"the context packets say that the samples are {context.datatype}, which ipcpipe "
                f"does not unpack. Set the sender to 8, 16 or 32 bits. {_DISBELIEVE}, with "
                "--format and --sample-rate."
            ) from None

    def _warn_of_overrides(self, context: Context) -> None:
        stated = self._stated
        for flag, ours, theirs in (
            ("--format", stated.format, context.datatype),
            ("--channels", stated.channels, context.channels),
            ("--sample-rate", stated.sample_rate, context.sample_rate),
        ):
            if None not in (ours, theirs) and ours != theirs:
                log.warning("using %s %s, though the context packets say %s", flag, ours, theirs)

    # Receiving.

    def split(self, datagrams: Packets) -> Iterator[bytes] | None:
        if self._usual is not None and self._usual.is_like(datagrams):
            self._all_usual = datagrams
            return None
        is_whole = 4 * datagrams.field(2, ">u2").astype(int) == datagrams.lengths
        if every(is_whole):
            return None
        odd = map(datagrams.packet, np.flatnonzero(~is_whole).tolist())
        if all(next(packets_in(datagram)) == datagram for datagram in odd):
            return None
        return (each for datagram in datagrams.each() for each in packets_in(datagram))

    def read(self, packets: Packets) -> Headers:
        if self._usual is not None and packets is self._all_usual:
            return self._read_data(packets, slice(None), len(packets), self._usual.stop)
        words = packets.field(0, ">u4").astype(np.int64)
        is_whole = (words & 0xFFFF) * 4 == packets.lengths
        fits = self._fitting_model(packets, words) & is_whole
        if every(fits):
            return self._read_data(packets, slice(None), len(packets))
        # Other streams' packets are passed over together. Ours that need a closer look come alone.
        kinds, known = words >> 28, self._streams
        streams = np.where((kinds == 0) | (kinds == 2), NO_ID, packets.field(4, ">u4").astype(int))
        is_control = (kinds >= known.first_control_kind) & (kinds < 8) & (packets.lengths >= 8)
        is_control &= is_whole | (kinds >= CONTEXT) & (words != int.from_bytes(FRAME_MAGIC))
        is_data = (kinds < CONTEXT) & ~is_control & is_whole & (packets.lengths >= 8)
        is_ours = (streams == known.ours) | (known.ours is None)
        if self._model is None and known.may_be_ours_with_no_id():
            is_ours |= streams == NO_ID
        is_ours |= is_control & (known.ours == NO_ID)
        special = (is_data | is_control) & is_ours & ~fits
        if special[0]:
            return self._read_control(packets) if is_control[0] else self._read_misfit(packets)
        count = int(special.argmax()) if special.any() else len(packets)
        ours = np.flatnonzero(fits[:count])
        headers = self._read_data(packets, ours, count) if len(ours) else _no_data(count)
        count = len(headers.counter)
        is_other = (is_data & ~is_ours)[:count]
        headers.control = is_control[:count]
        headers.valid = fits[:count] | (is_other & known.is_chosen)
        headers.wanted = ~is_other
        if is_other.any() and not (known.is_chosen and self._model is not None):
            known.pass_over(streams[:count][is_other].tolist())
        return headers

    def _fitting_model(self, packets: Packets, words: np.ndarray) -> Mask:
        if self._model is None:
            return np.zeros(len(packets), bool)
        fits: Mask = words & _LAYOUT_BITS == self._model[0].word & _LAYOUT_BITS
        if self._streams.ours != NO_ID:
            fits &= packets.field(4, ">u4") == self._streams.ours
        return fits

    def _read_data(
        self, packets: Packets, ours: np.ndarray | slice, count: int, stop: int | None = None
    ) -> Headers:
        assert self._model is not None
        layout, order = self._model
        if self._context is not self._described:
            self._accept_context()
        counters, steps, restarted = order.read(packets, ours)
        self.clock, self._misfits = order.clock, 0
        self._fitting += len(counters)
        if isinstance(ours, slice):
            count = len(counters)
        else:
            count = count if len(counters) == len(ours) else int(ours[len(counters)])
            spread = np.zeros((2, count), np.uint64)
            spread[0, ours[: len(counters)]], spread[1, ours[: len(counters)]] = counters, steps
            counters, steps = spread
        stops = self.stops(packets, layout)[:count] if stop is None else stop
        return Headers(counters, layout.nbytes, stops, steps=steps, restarted=restarted)

    def stops(self, packets: Packets, layout: Layout) -> np.ndarray:
        stops: np.ndarray = packets.lengths - (packets.field(0, "u1") & 4)  # Less any trailer.
        if layout.has_class:
            stops -= packets.field(layout.class_at, "u1") >> 6  # Whole bytes of pad bits.
        if self._is_packed:
            stops -= (stops - layout.nbytes) % 3  # Too few bits for a pair can only be padding.
        return stops

    def _read_misfit(self, packets: Packets) -> Headers:
        """Our stream's first data packet, or one with another layout."""
        packet = packets.packet(0)
        layout = Layout.of(packet)
        self._misfits += 1
        if layout is None or (self._fitting > 3 and self._misfits < _RELEARN_AFTER):
            return _no_data(1)
        if self._model is not None and not self._is_relearning:
            # First, and by itself, so that the rows so far are dated by the layout that they had.
            self._is_relearning = True
            return Headers(np.zeros(0, np.uint64), 0, restarted=True)
        stream, news = layout.stream_of(packet), {}
        if self._streams.ours is None:
            news = self._learn(self._streams.context_of(stream))
        self._streams.ours = stream
        self._streams.note_data(stream, layout)
        self._fitting, self._is_relearning = 0, False
        self._model = (layout, Order(packet, layout, self._rate))
        alone = Packets.of([packet])
        self._usual = Usual(packet, layout, int(self.stops(alone, layout)[0]))
        headers = self._read_data(alone, slice(None), 1)
        headers.news = news
        return headers

    def _read_control(self, packets: Packets) -> Headers:
        packet, headers, known = packets.packet(0), _no_data(1), self._streams
        headers.control = True
        if (layout := Layout.of(packet)) is None:
            return headers
        if self._model is not None:
            self._model[1].note_context(packet)
        if layout.kind == CONTEXT and self.uses_context:
            stream, said = layout.stream_of(packet), Context.of(packet, layout)
            known.note_context(stream, said)
            if stream == known.context_id(known.ours):
                headers.news = self._learn(said)
                if headers.news and self._model is not None:
                    headers.news_from = self._model[1].counter_of_context(packet, layout)
        return headers

    def _learn(self, said: Context) -> dict[str, float | None]:
        """Returns what readers must be told."""
        before, self._context = self._context, self._context.then(said)
        is_retuned = self._context.frequency != before.frequency
        return {"frequency": self._context.frequency} if is_retuned else {}

    def _accept_context(self) -> None:
        """Data has come under a new context. A ring's samples cannot change."""
        old, new = self._described, self._context
        for key in _FIXED:
            if getattr(old, key) not in (None, getattr(new, key)):
                raise IncompleteInput(
                    f"the sender's {key} changed from {getattr(old, key)} to {getattr(new, key)}, "
                    "and a ring's cannot, so the stream ends there. Start the producer again; in "
                    f"a capture, cut off what came before with editcap. {_DISBELIEVE}."
                )
        if any(getattr(old, key) != getattr(new, key) for key in _FIXED):
            self._check_format(new)
            self._warn_of_overrides(new)
        self._described = new

    def time_ns(self, counter: int) -> int | None:
        return None if self._model is None else self._model[1].time_ns(counter)

    def packed_bytes(self, row_bytes: int) -> int:
        return row_bytes * 3 // 4 if self._is_packed else row_bytes

    def unpack(self, payloads: Bytes) -> Bytes:
        """Packed pairs, most significant bit first, as pairs of int16 in the host's order."""
        if not self._is_packed:
            return payloads
        triples = payloads.reshape(len(payloads), -1, 3).astype(np.uint16)
        first, middle, last = triples[..., 0], triples[..., 1], triples[..., 2]
        pairs = np.stack([first << 8 | middle, middle << 12 | last << 4], axis=-1)
        return np.reshape(pairs.view(np.int16) >> 4, (len(payloads), -1)).view(np.uint8)


def _for_one_stream(uses_context: bool, stream: int | None) -> Vita49:
    return Vita49(None if stream is None else str(stream), "use" if uses_context else "ignore")


def _no_data(count: int) -> Headers:
    return Headers(np.zeros(count, np.uint64), 0, valid=False)
