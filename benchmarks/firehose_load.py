"""Several sockets' packets, each in a steady order, from processes that keep in step."""

import mmap
import multiprocessing
import os
import socket
import time
from dataclasses import dataclass

import numpy as np

from ipcpipe_services.net.packets import field
from ipcpipe_services.net.transmitter import UDP_SEGMENT

PAYLOAD, BURST = 8192, 7
FRAMES_PER_SECOND = 400_000
CORES = sorted(os.sched_getaffinity(0))
FORK = multiprocessing.get_context("fork")  # These processes never touch CUDA.
MOST_SKEW_BYTES = 64 << 20  # A real array has one clock, and these have to wait for each other.
_CHUNK = 256  # Bursts whose headers are made at once.
_LIMIT, _STOP, _START_NS, _PROGRESS, _TURNS = (
    0,
    1,
    2,
    8,
    128,
)  # Shared words. The last two have one for each.


@dataclass(frozen=True)
class Load:
    kind: str
    sockets: int
    inputs: int
    senders: (
        int  # For each socket. On loopback a sender does part of the receiving, so one is slow.
    )

    @property
    def header_bytes(self):
        return {"counter": 16, "spead": 64, "vdif": 32}[self.kind]

    @property
    def pieces(self):
        return 32 if self.kind == "spead" else 1

    @property
    def step_bytes(self):
        return self.inputs * self.pieces * PAYLOAD

    @property
    def framing(self):
        inputs = f"0-{self.inputs - 1}"
        return {
            "counter": "counter:header=16,offset=0,type=u64be,input-offset=8,input-type=u16be"
            f",inputs={inputs}",
            "spead": f"spead:time=0x1600,step=4096,input=0x4101,inputs={inputs}",
            "vdif": f"vdif:threads={inputs}",
        }[self.kind]

    def headers(self, steps, inputs, pieces):
        headers = np.zeros((len(steps), self.header_bytes), np.uint8)
        if self.kind == "counter":
            field(headers, 0, ">u8")[:], field(headers, 8, ">u2")[:] = steps, inputs
        elif self.kind == "vdif":
            words = headers.view("<u4")
            words[:, 0], words[:, 1] = np.divmod(steps, FRAMES_PER_SECOND)
            words[:, 2], words[:, 3] = (32 + PAYLOAD) // 8, 7 << 26 | inputs << 16
        else:
            items = {1: steps * self.inputs + inputs + 1, 2: self.pieces * PAYLOAD}
            items |= {3: pieces * PAYLOAD, 4: PAYLOAD, 0x1600: steps * 4096, 0x4101: inputs}
            words = headers.view(">i8")
            words[:, 0], words[:, 7] = 0x5304020600000007, 0x4300 << 48
            for column, (key, values) in enumerate(items.items(), 1):
                words[:, column] = (key << 48) - 2**63 + values
        return headers


class Sending:
    """Steps `first` to `first + steps`, at so many steps a second, and no further than `limit`."""

    def __init__(self, load, ports, first, steps, rate):
        self.load, self._first, self._rate = load, first, rate
        self.steps = -(-steps // (BURST * load.senders)) * BURST * load.senders
        self._words = memoryview(mmap.mmap(-1, 8192)).cast("q")
        self.limit(self.steps)
        self._processes = [
            FORK.Process(target=self._send, args=(number, port, turn))
            for number, port in enumerate(ports)
            for turn in range(load.senders)
        ]
        for process in self._processes:
            process.start()
        self.started = time.monotonic() + 0.1  # One that began late would rush to catch up.
        self._words[_START_NS] = int(self.started * 1e9)

    def limit(self, steps):
        self._words[_LIMIT] = steps

    @property
    def progress(self):
        return min(self._words[_PROGRESS : _PROGRESS + self.load.sockets])

    def stop(self):
        """Returns a step that none has reached."""
        self._words[_STOP] = 1
        for process in self._processes:
            process.join()
            assert process.exitcode == 0
        reached = max(self._words[_PROGRESS : _PROGRESS + self.load.sockets])
        return self._first + min(self.steps, reached + BURST * self.load.senders)

    def _send(self, number, port, turn):
        """Each copies a burst into its socket, and lets it go in its turn."""
        load, words, my_turn = self.load, self._words, _TURNS + 8 * number
        os.sched_setaffinity(
            0, {CORES[(-1 - load.sockets - number * load.senders - turn) % len(CORES)]}
        )
        inputs = np.arange(number, load.inputs, load.sockets)
        per_step, skew = len(inputs) * load.pieces, MOST_SKEW_BYTES // load.step_bytes
        burst = np.random.default_rng(1).integers(
            0, 256, (BURST, load.header_bytes + PAYLOAD), "u1"
        )
        data, heads = burst.reshape(-1).data, burst[:, : load.header_bytes]
        more, allowed = int(socket.MSG_MORE) * (load.senders > 1), 0
        with socket.socket(type=socket.SOCK_DGRAM) as out:
            out.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, burst.shape[1])
            out.connect(("127.0.0.1", port))
            bursts = range(turn, self.steps * per_step // BURST, load.senders)
            for at in range(0, len(bursts), _CHUNK):
                some = bursts[at : at + _CHUNK]
                steps, rest = np.divmod(
                    (np.array(some)[:, None] * BURST + np.arange(BURST)).ravel(), per_step
                )
                headers = load.headers(
                    self._first + steps, inputs[rest // load.pieces], rest % load.pieces
                )
                for count, header in zip(some, headers.reshape(len(some), BURST, -1), strict=True):
                    while count * BURST >= allowed:
                        if words[_STOP]:
                            return
                        due = (time.monotonic() - (words[_START_NS] or 2**62) / 1e9) * self._rate
                        allowed = min(due, words[_LIMIT], self.progress + skew) * per_step
                        if count * BURST >= allowed:
                            time.sleep(1e-4)
                    heads[...] = header
                    out.send(data, more)
                    if more:
                        while words[my_turn] != count:
                            if words[_STOP]:
                                return
                        out.send(b"")
                    words[_PROGRESS + number] = (count + 1) * BURST // per_step
                    words[my_turn] = count + 1
