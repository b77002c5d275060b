"""One stream of counted packets, in order, from several processes: one cannot load a receiver."""

import mmap
import multiprocessing
import os
import socket
from time import monotonic

import numpy as np

from ipcpipe_services.net.packets import MAX_DATAGRAM
from ipcpipe_services.net.transmitter import MOST_SEGMENTS, UDP_SEGMENT

CORES = sorted(os.sched_getaffinity(0))
RECEIVING_CORE = CORES[-1]
SENDERS = min(2, max(1, len(CORES) - 2))
_TURN = 0
_FORK = multiprocessing.get_context("fork")


def send_in_turns(port: int, payload: int, rate: float, seconds: float, first: int) -> int:
    """Each process copies a burst into its socket, then lets it go in its turn.

    Returns the packets sent.
    """
    count = min(MOST_SEGMENTS, MAX_DATAGRAM // (8 + payload))
    burst = np.random.default_rng(1).integers(0, 2**63, (count, 1 + payload // 8), np.uint64)
    shared, started = memoryview(mmap.mmap(-1, 128)).cast("q"), monotonic() + 0.05

    def send(turn: int) -> None:
        os.sched_setaffinity(0, {CORES[(-2 - turn) % len(CORES)]})
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as out:
            out.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 8 + payload)
            out.connect(("127.0.0.1", port))
            counters, data, more = burst[:, 0], burst.data, int(socket.MSG_MORE)
            counters[:] = first + turn * count + np.arange(count)
            while True:
                out.send(data, more)
                counters += SENDERS * count
                due = started + turn * count * payload / rate
                while (now := monotonic()) < due or shared[_TURN] != turn:
                    if now > started + seconds:
                        return
                if now > started + seconds:
                    return
                out.send(b"")
                shared[_TURN] = turn + 1
                turn += SENDERS

    processes = [_FORK.Process(target=send, args=(turn,)) for turn in range(SENDERS)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        assert process.exitcode == 0
    return shared[_TURN] * count
