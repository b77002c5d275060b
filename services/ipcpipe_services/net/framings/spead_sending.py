"""The half of the SPEAD framing that `send` uses. Every packet repeats its heap's pointers."""

import math
import struct
import time
from fractions import Fraction
from itertools import accumulate

import numpy as np

from ...outcome import BadUsage, Failure
from ..packets import Bytes
from .packing import Cells, Job, Packer, Packing, header_field
from .spead_heaps import MAX_HEAP_BYTES, Wanted
from .spead_layout import (
    CONTROL,
    DESCRIPTOR,
    HEAP_BYTES,
    HEAP_COUNT,
    HEAP_OFFSET,
    IMMEDIATE,
    MAGIC,
    PAYLOAD_BYTES,
    STOP,
)

_USUAL_DATA = 0x4300  # MeerKAT's.
_NAME, _DESCRIPTION, _SHAPE, _FORMAT, _ID, _DTYPE = range(0x10, 0x16)  # A descriptor's items.
_FIRST_COUNT = 2  # Of the samples' heaps. Descriptors may take 1.


class SpeadSending(Packing):
    _wanted: Wanted
    _rate: float | None
    _epoch_ns: int | None

    @property
    def sends_time(self) -> bool:  # type: ignore[override]
        return self._epoch_ns is not None

    def packer(self, job: Job) -> Packer:
        return _Heaps(self, job, self._wanted, self._rate, self._epoch_ns)


class _Heaps(Packer):
    options = ("heap_bytes",)

    def __init__(
        self, framing: Packing, job: Job, wanted: Wanted, rate: float | None, epoch_ns: int | None
    ) -> None:
        self._wanted, self._rate, self._epoch_ns = wanted, rate, epoch_ns
        self._data, self._ticks = wanted.data or _USUAL_DATA, framing.clock.step
        self._numbers = [each for each in (wanted.time, wanted.input) if each is not None]
        self._bits = 48 if max([self._data, *self._numbers]) < 1 << 15 else 40
        self._destinations, self._first_tick = job.destinations, 0
        super().__init__(framing, job, framing.inputs)

    def measure(self, job: Job) -> None:
        if len({self._data, *self._numbers}) <= len(self._numbers):
            raise BadUsage("time, input and data each need an item of their own in --framing.")
        if self.ids.max() >> self._bits:
            raise BadUsage(f"a SPEAD item holds {self._bits} bits. List smaller inputs.")
        if self._wanted.time is None and len(self.ids) < job.destinations:
            raise BadUsage(
                "heaps that go to several addresses are put in order by their time. Add "
                "time=ID,step=N to --framing, or inputs=sockets."
            )
        self.header_bytes = 8 * (6 + len(self._numbers))
        row_bytes, nbytes = self.one.row_bytes, job.wrapping.heap_bytes
        self.check_payload(1 if nbytes else row_bytes)
        nbytes = nbytes or self.piece_bytes
        if nbytes % (unit := math.lcm(self.piece_bytes, row_bytes)) or nbytes > MAX_HEAP_BYTES:
            raise BadUsage(
                f"a heap is whole packets and whole rows, so --heap-bytes must be a multiple of "
                f"{unit}, and at most {MAX_HEAP_BYTES}. Change it, or --payload-bytes."
            )
        self.rows, self.pieces = nbytes // row_bytes, nbytes // self.piece_bytes
        if self._rate is not None:
            implied = self._rate / self._ticks * self.rows
            if self.sample_rate and not math.isclose(implied, self.sample_rate, rel_tol=1e-9):
                raise BadUsage(
                    f"heaps of {self.rows} rows, with the step and rate in --framing, make "
                    f"{implied:.12g} samples a second, and the source has {self.sample_rate:.12g}. "
                    "Change step, rate, --heap-bytes or --sample-rate."
                )
            self.sample_rate = implied

    def start(self, time_ns: int | None) -> int:
        """Samples with no time are stamped by the clock, as a digitiser would stamp them."""
        if self._epoch_ns is not None and self._rate is not None:
            since_ns = (time.time_ns() if time_ns is None else time_ns) - self._epoch_ns
            tick = round(since_ns * Fraction(self._rate) / 10**9)
            if not 0 <= tick < 1 << self._bits:
                raise Failure(
                    f"the time item holds {2**self._bits / self._rate:,.0f} seconds from the "
                    "epoch, and the samples are outside those. Change the epoch or --start-time."
                )
            self._first_tick = tick - tick % self._ticks if time_ns is None else tick
        return 0

    def write_headers(self, packets: Bytes, cells: Cells) -> None:
        steps = cells.steps[:, None, None]
        if self._wanted.time is None:  # Then the count is the time.
            counts = (_FIRST_COUNT + steps) * self._ticks
        else:
            indexes = np.arange(len(self.ids))[cells.inputs, None]
            counts = _FIRST_COUNT + steps * len(self.ids) + indexes
        values = {
            HEAP_COUNT: counts,
            HEAP_OFFSET: np.arange(self.pieces) * self.piece_bytes,
            self._wanted.time: self._first_tick + steps * self._ticks,
            self._wanted.input: self.ids[cells.inputs, None],
        }
        items = {HEAP_COUNT: 0, HEAP_BYTES: self.pieces * self.piece_bytes, HEAP_OFFSET: 0}
        items |= {PAYLOAD_BYTES: self.piece_bytes} | dict.fromkeys(self._numbers, 0)
        header = self._header(items, [(self._data, 0)])
        packets[..., : len(header)] = np.frombuffer(header, np.uint8)
        for place, key in enumerate(items, 1):
            if key in values:
                low = (values[key] & (1 << self._bits) - 1).astype(np.uint64)
                high = np.uint64(IMMEDIATE | key << self._bits)
                header_field(packets, 8 * place, ">u8")[...] = low | high

    def announcements(self, destination: int, serial: int) -> list[bytes]:
        if self._wanted.time is None and serial:
            return []  # It would take a count, and leave a gap among the samples' heaps.
        number = b"u" + self._bits.to_bytes(8 - self._bits // 8)
        names = {self._wanted.time: "timestamp", self._wanted.input: "input"}
        described = [self._descriptor(key, names[key], _FORMAT, number) for key in self._numbers]
        dtype = self.one.dtype.newbyteorder(">") if self.one.format.big_endian else self.one.dtype
        shape = (self.rows, *self.one.row_shape)
        array = repr({"descr": dtype.str, "fortran_order": False, "shape": shape})
        described.append(self._descriptor(self._data, "samples", _DTYPE, array.encode()))
        count = 1 if self._wanted.time is None else self._spare_count(destination, 1 + serial)
        return [self._heap(count, {}, [(DESCRIPTOR, each) for each in described])]

    def farewells(self, destination: int) -> list[bytes]:
        return [self._heap(self._spare_count(destination, 0), {CONTROL: STOP}, [])]

    def _spare_count(self, destination: int, serial: int) -> int:
        """Down from the top, where the samples' counts never come."""
        return (1 << self._bits) - 1 - serial * self._destinations - destination

    def _descriptor(self, key: int, name: str, kind: int, text: bytes) -> bytes:
        fields = {_NAME: name.encode(), _DESCRIPTION: b"", _FORMAT: b"", _SHAPE: b"", kind: text}
        return self._heap(1, {_ID: key}, list(fields.items()))

    def _heap(self, count: int, numbers: dict[int, int], arrays: list[tuple[int, bytes]]) -> bytes:
        """Of one packet."""
        payload = b"".join(data for _, data in arrays)
        starts = accumulate((len(data) for _, data in arrays), initial=0)
        items = {HEAP_COUNT: count, HEAP_BYTES: len(payload), HEAP_OFFSET: 0}
        items |= {PAYLOAD_BYTES: len(payload)} | numbers
        places = [(key, start) for (key, _), start in zip(arrays, starts, strict=False)]
        return self._header(items, places) + payload

    def _header(self, numbers: dict[int, int], places: list[tuple[int, int]]) -> bytes:
        bits = self._bits
        words = [IMMEDIATE | key << bits | value for key, value in numbers.items()]
        words += [key << bits | start for key, start in places]
        layout = f">2s2B2xH{len(words)}Q"
        return struct.pack(layout, MAGIC, 8 - bits // 8, bits // 8, len(words), *words)
