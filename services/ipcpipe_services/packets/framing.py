"""How samples are wrapped in datagrams. Each method works on a whole batch, one row a packet."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]
MAX_DATAGRAM = 65507

_COUNTER_TYPE = re.compile(r"u(16|32|64)(le|be)")
_COUNTER_USAGE = "Write it like counter:header=8,offset=0,type=u64le[,step=1]."


@dataclass(frozen=True)
class Shape:
    """A stream's data packets, as the first one had it."""

    header: int
    payload: int
    total: int


@dataclass(frozen=True)
class Clock:
    """How counters grow: by `step` a packet, exactly or give or take some jitter."""

    bits: int
    step: int
    exact: bool = True


def field(data: Bytes, offset: int, dtype: Any) -> NDArray[Any]:
    """One number from each packet."""
    return np.asarray(data[:, offset : offset + np.dtype(dtype).itemsize].view(dtype)[:, 0])


class Framing:
    """This one is `raw`: samples only."""

    name = "raw"
    header_bytes = 0  # When sending.
    end_markers = 0  # How many empty datagrams end a stream.

    def is_control(self, data: Bytes, lengths: NDArray[Any]) -> Mask:
        """Which packets belong to the protocol but carry no samples."""
        return np.asarray(lengths == 0) if self.end_markers else np.zeros(len(lengths), bool)

    def shape_of(self, packet: bytes) -> Shape | None:
        """None if it cannot be a data packet."""
        raise NotImplementedError

    def follow(self, packet: bytes) -> None:
        """Take a data packet as the model that others must match."""

    def matches(self, data: Bytes) -> Mask | bool:
        return True

    def clock(self, rows_per_packet: int) -> Clock:
        raise NotImplementedError

    def counters(self, data: Bytes) -> NDArray[np.uint64]:
        raise NotImplementedError

    def time_ns(self, counter: int) -> int | None:
        return None

    def write_headers(self, packets: Bytes, first: int, rows_per_packet: int) -> None:
        pass


class Counter(Framing):
    name = "counter"

    def __init__(self, header: int, offset: int, dtype: str, step: int = 1) -> None:
        self.header_bytes = header
        self._offset, self._dtype, self._step = offset, np.dtype(dtype), step
        self._first = 0

    def shape_of(self, packet: bytes) -> Shape | None:
        payload = len(packet) - self.header_bytes
        return Shape(self.header_bytes, payload, len(packet)) if payload > 0 else None

    def clock(self, rows_per_packet: int) -> Clock:
        return Clock(8 * self._dtype.itemsize, self._step)

    def counters(self, data: Bytes) -> NDArray[np.uint64]:
        return field(data, self._offset, self._dtype).astype(np.uint64)

    def write_headers(self, packets: Bytes, first: int, rows_per_packet: int) -> None:
        numbers = np.arange(len(packets), dtype=np.uint64) + np.uint64(first + self._first)
        field(packets, self._offset, self._dtype)[:] = numbers * np.uint64(self._step)


class GnuRadio(Counter):
    name = "gnuradio"
    end_markers = 3

    def __init__(self) -> None:
        super().__init__(8, 0, "<u8")
        self._first = 1


def parse_counter(settings: str) -> Counter:
    pairs = [item.strip().partition("=") for item in settings.split(",")]
    given = {key.strip(): value.strip() for key, _, value in pairs}
    kind = _COUNTER_TYPE.fullmatch(given.pop("type", ""))
    numbers = {"step": "1", **given}
    if (
        kind is None
        or len(given) + 1 != len(pairs)
        or numbers.keys() != {"header", "offset", "step"}
        or not all(re.fullmatch(r"[0-9]{1,19}", value) for value in numbers.values())
    ):
        raise ValueError(f"{settings!r} does not describe a counter. {_COUNTER_USAGE}")
    header, offset, step = (int(numbers[key]) for key in ("header", "offset", "step"))
    bits = int(kind[1])
    if not offset + bits // 8 <= header < MAX_DATAGRAM:
        raise ValueError(f"a {kind[0]} at byte {offset} is not inside a header of {header} bytes.")
    largest_step = 2 ** (min(bits, 48) - 4)
    if not 1 <= step <= largest_step:
        raise ValueError(f"the step of a {kind[0]} must be from 1 to {largest_step:,}.")
    return Counter(header, offset, f"{'<' if kind[2] == 'le' else '>'}u{bits // 8}", step)
