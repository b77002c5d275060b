"""A header of fixed size, with a packet counter somewhere in it."""

import re
from typing import Any

import numpy as np

from ..packets import MAX_DATAGRAM, Bytes, Packets, field
from .base import Clock, Headers
from .ids import BY_SOCKET, parse_ids
from .packing import Job, Packer, PackerWithIds, Packing

_TYPE = re.compile(r"u(16|32|64)(le|be)")


class Counter(Packing):
    header_bytes: int
    first_counter = 0  # When sending.

    def __init__(
        self,
        header: int,
        offset: int,
        type: str,
        step: int = 1,
        input_offset: int | None = None,
        input_type: str | None = None,
        inputs: str | None = None,
    ) -> None:
        kind = _TYPE.fullmatch(type.lower())
        if kind is None:
            raise ValueError("its type must be u16le, u16be, u32le, u32be, u64le or u64be")
        bits = int(kind[1])
        if not 0 <= offset <= header - bits // 8 or header >= MAX_DATAGRAM:
            raise ValueError(f"a {type} at byte {offset} is not inside a header of {header} bytes")
        largest_step = 2 ** (min(bits, 48) - 4)
        if not 1 <= step <= largest_step:
            raise ValueError(f"the step of a {type} must be from 1 to {largest_step:,}")
        self.header_bytes, self.clock = header, Clock(bits, step)
        self._offset = offset
        self._dtype = _dtype_of(kind)
        self._input: tuple[int, np.dtype[Any]] | None = None  # Where its ID lies.
        self.is_by_socket = inputs == BY_SOCKET
        self.is_aligned = (input_offset, input_type, inputs) != (None, None, None)
        if self.is_by_socket and (input_offset, input_type) != (None, None):
            raise ValueError("inputs=sockets needs no input-offset or input-type")
        if self.is_aligned and not self.is_by_socket:
            self._input = _place_of_the_input(input_offset, input_type, header)
            limit = min(2 ** (8 * self._input[1].itemsize), 2**62)
            self.inputs = None if inputs is None else parse_ids(inputs, "inputs", limit)

    def read(self, packets: Packets) -> Headers:
        ids = 0 if self._input is None else packets.field(*self._input).astype(np.int64)
        return Headers(packets.field(self._offset, self._dtype), self.header_bytes, input=ids)

    def packer(self, job: Job) -> Packer:
        if self._input is None:
            return Packer(self, job, [0])
        return PackerWithIds(self, job, self.inputs, self._input)

    def write_headers(self, packets: Bytes, first: int, rows_per_packet: int) -> None:
        numbers = np.arange(len(packets), dtype=np.uint64) + np.uint64(first + self.first_counter)
        field(packets, self._offset, self._dtype)[:] = numbers * np.uint64(self.clock.step)


def _dtype_of(kind: re.Match[str]) -> np.dtype[Any]:
    return np.dtype(f"{'<' if kind[2] == 'le' else '>'}u{int(kind[1]) // 8}")


def _place_of_the_input(
    offset: int | None, type: str | None, header: int
) -> tuple[int, np.dtype[Any]]:
    if offset is None or type is None:
        raise ValueError("several inputs need input-offset and input-type, or else inputs=sockets")
    kind = _TYPE.fullmatch(type.lower())
    if kind is None and type.lower() != "u8":
        raise ValueError("its input-type must be u8, or one that type could be")
    dtype = np.dtype(np.uint8) if kind is None else _dtype_of(kind)
    if not 0 <= offset <= header - dtype.itemsize:
        raise ValueError(f"a {type} at byte {offset} is not inside a header of {header} bytes")
    return offset, dtype
