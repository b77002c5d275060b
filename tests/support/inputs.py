"""Several inputs as their senders make them, and what a source makes of those, with no ring."""

import ctypes
import re
import socket
import struct
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np

from ipcpipe_services.net.packets import Packets
from ipcpipe_services.options import Options
from ipcpipe_services.source import Output
from ipcpipe_services.sources import open_source
from ipcpipe_services.stopping import Stop
from tests.support.rings import wait_until

PATIENCE = 60
COUNTER = "counter:header=12,offset=0,type=u64be,input-offset=8,input-type=u16be"
SPEAD = "spead:time=0x1600,step=4096,input=0x4101"


def cell(step, input, nbytes=16, run=0):
    """Bytes that no other cell has, and none of them 0."""
    words = np.arange(-(-nbytes // 8), dtype="u8") + (
        run << 50 | int(step) % 2**24 << 26 | int(input) << 14
    )
    return (words * np.uint64(0x9E3779B97F4A7C15)).view("u1")[:nbytes] % 255 + 1


def counted(step, input, nbytes=16, run=0):
    return struct.pack(">QH2x", step, input) + cell(step, input, nbytes, run).tobytes()


def spead_packet(count, heap_bytes, offset, payload, items=(), addressed=()):
    immediate = {1: count, 2: heap_bytes, 3: offset, 4: len(payload), **dict(items)}
    words = [1 << 63 | key << 48 | value for key, value in immediate.items()]
    words += [key << 48 | value for key, value in dict(addressed).items()]
    return struct.pack(f">4B2xH{len(words)}Q", 0x53, 4, 2, 6, len(words), *words) + payload


def heap(step, input, nbytes=40, piece=16, run=0, repeats=True):
    """Its packets."""
    data, items = cell(step, input, nbytes, run).tobytes(), {0x1600: step * 4096, 0x4101: input}
    return [
        spead_packet(
            step * 64 + input + 1,
            *(nbytes, at, data[at : at + piece]),
            *([items, {0x4300: 0}] * (repeats or not at)),
        )
        for at in range(0, nbytes, piece)
    ]


def spead_stop(count=2**40):
    return spead_packet(count, 0, 0, b"", {6: 2})


def frame(number, thread=0, *, nbytes=64, per_second=100, station=0x4566, **how):
    """Of VDIF, with real samples of 8 bits in one channel, from second 5000 of 2020."""
    is_legacy, (second, number_in_it) = how.get("legacy", False), divmod(number, per_second)
    size = nbytes + (16 if is_legacy else 32)
    words = (
        how.get("flagged", False) << 31 | is_legacy << 30 | 5000 + second,
        40 << 24 | number_in_it,
        1 << 29 | size // 8,
        7 << 26 | thread << 16 | station,
    )
    prefix = struct.pack("<Q", number) * how.get("vtp", False)
    payload = cell(number, how.get("like", thread), nbytes).tobytes()
    return prefix + struct.pack("<4I", *words).ljust(size - nbytes, b"\0") + payload


class Blocks(Output):
    """A ring that is always read at once, unless it is told to be full."""

    has_enough = is_full = False

    def __init__(self, info, rows, claims=1, stop=None):
        super().__init__(rows, stop or Stop())
        self.info, self.blocks, self.offset, self.shown = info, [], 0, {}
        self._claimed, self._most = deque(), claims

    def claim_ahead(self):
        if self.is_full or len(self._claimed) >= self._most:
            return None
        self._claimed.append(np.full((self.rows, *self.info.row_shape), 77, self.info.dtype))
        return self._claimed[-1]

    def claim_now(self):
        return self._claimed[0] if self._claimed else self.claim_ahead()

    def claim(self):
        self.is_full = False
        return self.claim_now()

    def give_back(self):
        self._claimed.clear()

    def publish(self, rows, *, missing_rows=0, time_ns=None, metadata=None, loss_mask=None):
        shape = (rows // self.info.packet_rows, len(self.info.inputs))
        mask = np.zeros(shape, bool) if loss_mask is None else loss_mask
        assert mask.shape == shape
        said = dict(time_ns=time_ns, metadata=metadata or {}, mask=mask, offset=self.offset)
        self.blocks.append(SimpleNamespace(array=self._claimed.popleft()[:rows], **said))
        self.offset += rows

    def skip(self, rows):
        assert not self._claimed, "the gap would come after them"
        self.offset += rows

    def show(self, counters, by_input=None):
        self.shown = by_input

    @property
    def rows_and_mask(self):
        return tuple(
            np.concatenate([getattr(b, key) for b in self.blocks]) for key in ("array", "mask")
        )

    def check_cells(self, inputs, expected=cell, first=0):
        """For the layout of packets. Returns the steps and inputs that are marked as lacking."""
        lacking = []
        for block in self.blocks:
            for (row, index), is_lost in np.ndenumerate(block.mask):
                step, found = first + block.offset + row, block.array[row, index]
                right = 0 if is_lost else expected(step, inputs[index], len(found))
                assert (found == right).all(), (step, inputs[index])
                lacking += [(step, inputs[index])] * bool(is_lost)
        return lacking


def check_counts(summary, blocks, pieces=1):
    """Every packet of each input is in a block, or is counted."""
    steps = blocks.offset // blocks.info.packet_rows
    masked = sum(each.mask.sum(axis=0) for each in blocks.blocks) * blocks.info.packet_rows
    for index, each in enumerate(summary["inputs"]):
        good = (
            each["packets"] - each["late_packets"] - each["duplicate_packets"] - each["bad_packets"]
        )
        assert good + each["missing_packets"] == steps * pieces, each
        assert each["missing_rows"] == masked[index], each


def arrive(packets, landing, socket=0):
    """As the kernel would leave them."""
    data = np.full((len(packets), 256), 0xEE, np.uint8)
    for number, (row, packet) in enumerate(zip(data, packets, strict=True)):
        row[: len(packet)] = np.frombuffer(packet, np.uint8)
        if landing is not None and (address := int(landing.addresses[number])):
            size = landing.piece_bytes if landing.sizes is None else int(landing.sizes[number])
            payload = packet[landing.header_bytes :][:size]
            ctypes.memmove(address, payload, len(payload))
            row[landing.header_bytes :][:size] = 0xDD
    return Packets(data, np.array(list(map(len, packets))), landing, None, socket)


def replay(path, steps=7, **options):
    with closing(open_source(str(path), Options(**options))) as source:
        blocks = Blocks(source.info, steps * source.info.packet_rows)
        source.run(blocks)
        blocks.summary = source.summary()
    return blocks


class Listener:
    def __init__(self, ports, running, stop):
        self.ports, self.stop, self._running = ports, stop, running
        self.blocks, self.may_run = None, threading.Event()
        self.may_run.set()

    def send(self, packets, to=0, by=None):
        with socket.socket(type=socket.SOCK_DGRAM) as own:
            for packet in packets:
                (by or own).sendto(packet, ("127.0.0.1", self.ports[to]))

    @contextmanager
    def held_up(self):
        """The source does not start until all that is sent meanwhile waits for it."""
        self.may_run.clear()
        try:
            yield
        finally:
            self.may_run.set()
        self.wait_for_steps(1)

    def wait_for_steps(self, steps):
        def has_them():
            assert not (self._running.done() and self._running.result())
            return self.blocks and self.blocks.offset >= steps * self.blocks.info.packet_rows

        wait_until(has_them)

    def end(self):
        self._running.result(PATIENCE)
        return self.blocks


@contextmanager
def listening(logged, sockets=1, steps=7, **options):
    """A source on real sockets, on a thread of this process."""
    stop, spec = Stop(), " ".join(["udp://127.0.0.1:0"] * sockets)

    def run():
        with closing(open_source(spec, Options(socket_bytes=4 << 20, **options), stop)) as source:
            rows = steps * source.info.packet_rows
            listener.blocks = Blocks(source.info, rows, source.claims_for(rows), stop)
            assert listener.may_run.wait(PATIENCE)
            source.run(listener.blocks)
            listener.blocks.summary = source.summary()
        return True

    logged.clear()
    with ThreadPoolExecutor() as threads:
        running = threads.submit(run)
        try:
            wait_until(lambda: "on port" in logged.text or (running.done() and running.result()))
            ports = re.search("on port (.*)", logged.text)[1].split(", ")
            yield (listener := Listener(list(map(int, ports)), running, stop))
        finally:
            stop.request()
