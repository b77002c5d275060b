"""What a framing does. It works on many packets a call, so Python's cost is shared among them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...options import SampleOptions
from ...outcome import BadUsage
from ...samples import StreamInfo
from ..packets import Bytes, Mask, Packets, every
from .aligning import Aligning, Decoded, Pieces


@dataclass(frozen=True)
class Clock:
    """How a framing's counter grows. It has `bits` bits, and wraps.

    It grows by `step` for each packet. With `counts_rows` it is instead the number of the
    packet's first row, give or take some jitter.
    """

    bits: int = 64
    step: int = 1
    counts_rows: bool = False


@dataclass
class Headers:
    """What some packets say. Each field is an array with an entry for each, or one value for all.

    `counter` gives their order, as the framing's `clock` describes. The samples lie from byte
    `start` to byte `stop`, which by default is the packet's end. A packet that is not `valid`
    is counted in `bad_packets`, and one that is not `wanted` in `other_packets`. A `control`
    packet belongs to the protocol, and has no samples.
    """

    counter: NDArray[Any]
    start: NDArray[Any] | int
    stop: NDArray[Any] | int | None = None
    valid: Mask | bool = True
    wanted: Mask | bool = True
    control: Mask | bool = False

    # The rest is not public.
    # By how much a second, small counter has grown since the packet before. 0 if it cannot tell.
    steps: NDArray[Any] | int = 0
    input: NDArray[np.int64] | int = 0  # Its ID.
    restarted: bool = False  # The next packet starts the stream afresh.
    # Metadata for every block from the next packet on, or from the counter `news_from`.
    news: dict[str, Any] = field(default_factory=dict)
    news_from: int | None = None


class Framing(Aligning):
    """Set `clock` and write `read`. The arguments of `__init__` are the framing's settings, as in
    `--framing NAME:KEY=VALUE`. They come as text, or as their annotation says if that is `int` or
    `float`. Raise ValueError for a bad one.
    """

    clock = Clock()

    def read(self, packets: Packets) -> Headers:
        """Decode the headers. Any bytes at all may arrive, so mark what is not `valid`."""
        raise NotImplementedError

    def time_ns(self, counter: int) -> int | None:
        """The Unix time of the packet that has this counter, if the counter tells it."""
        return None

    # The rest is not public. Ours may also `read` only the first few of the packets, and are then
    # given the others again, and they may change their `clock` from one call to the next.

    is_numbered = True  # If not, packets are bare samples, and are never `read`.
    sizes_vary = False  # If not, a packet of another size than the rest is bad.
    has_ended = False  # The sender has said so.

    @property
    def awaited(self) -> str:
        """What `describe` is waiting for, and what the user could do about it."""
        return ""

    def survey(self, packet: bytes) -> None:
        """Look at a packet before the ring is made. It will be `read` later too."""

    def end_survey(self, capture: str) -> None:
        """That was a whole capture. Raises Failure if it is ambiguous."""

    def describe(self, stated: SampleOptions) -> StreamInfo | None:
        """What the samples are. None while that depends on packets still to be surveyed."""
        if stated.datatype is None:
            raise BadUsage("these packets need --format, such as ci8 or ci16_be.")
        return StreamInfo(stated.datatype, stated.channels or 1, stated.sample_rate)

    def split(self, datagrams: Packets) -> Iterator[bytes] | None:
        """The packets in these, if any datagram holds several or has a wrapping."""
        return None

    def packed_bytes(self, row_bytes: int) -> int:
        """What a row takes in a packet. If that differs, `unpack` is used."""
        return row_bytes

    def unpack(self, payloads: Bytes) -> Bytes:
        return payloads

    # What `Aligning` needs of the above.

    def for_alignment(self, keeps_packets: bool) -> "Framing":
        if not self.is_aligned:
            self.inputs = [0]
        return self

    def decode(self, datagrams: Packets) -> Decoded:
        headers = self.read(datagrams)
        return _sorted(datagrams, headers, datagrams.socket if self.is_by_socket else headers.input)

    def survey_batch(self, packets: Packets) -> None:
        if type(self).survey is not Framing.survey:
            for packet in packets.each():
                self.survey(packet)

    @property
    def awaited_when_aligned(self) -> str:
        if self.heard_of and not self.awaited:
            others = ", ".join(map(self.label, self.heard_of[:8]))
            return f"a packet of the listed inputs. These are of {others}: check --framing"
        return self.awaited or "a packet with samples. Check --framing"

    def rows_in(self, payload_bytes: int, row_bytes: int) -> Fraction:
        return Fraction(payload_bytes, self.packed_bytes(row_bytes))

    def unpacker(self) -> Callable[[Bytes], Bytes]:
        return self.unpack

    # For `send`.

    header_bytes: int | None = None  # None if it cannot send.
    sends_time = False
    end_markers = 0  # How many empty datagrams end a stream.

    def payload_unit(self, info: StreamInfo) -> int:
        """A payload is a multiple of this many bytes. Raises BadUsage if it cannot send these."""
        return info.row_bytes

    def start_sending(self, info: StreamInfo, time_ns: int | None) -> None:
        pass

    def write_headers(self, packets: Bytes, first: int, rows_per_packet: int) -> None:
        pass


def _sorted(datagrams: Packets, headers: Headers, ids: Any) -> Decoded:
    lengths = datagrams.lengths
    counters = headers.counter.astype(np.uint64)
    stops = lengths if headers.stop is None else np.asarray(headers.stop, np.int64)
    starts = headers.start if isinstance(headers.start, int) else headers.start.astype(np.int64)
    sizes, flags = stops - starts, (headers.valid, headers.wanted, headers.control)
    is_plain = isinstance(starts, int) and starts >= 0 and headers.stop is None
    if (
        is_plain
        and all(a is b for a, b in zip(flags, (True, True, False), strict=True))
        and every(sizes > 0)
    ):
        return Decoded([Pieces(datagrams, None, counters, int(starts), sizes, ids)])
    starts, sizes, ids, is_control = (
        np.broadcast_to(each, lengths.shape) for each in (starts, sizes, ids, headers.control)
    )
    is_valid = ~is_control & headers.valid & (starts >= 0) & (sizes > 0) & (stops <= lengths)
    is_ours = is_valid & headers.wanted
    decoded = Decoded(
        [],
        int(is_control.sum()),
        int((~is_control & ~is_valid).sum()),
        int((is_valid & ~is_ours).sum()),
    )
    for start in np.unique(starts[is_ours]).tolist():
        rows = np.flatnonzero(is_ours & (starts == start))
        decoded.pieces.append(
            Pieces(datagrams, rows, counters[rows], start, sizes[rows], ids[rows])
        )
    if len(decoded.pieces) > 1:
        datagrams.make_whole()
    return decoded
