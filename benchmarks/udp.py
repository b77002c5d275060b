"""The highest UDP rate with no loss for 10 s, on loopback, with one receiving core.

ipcpipe carries the packets on to a kernel in another process. The other two only receive them.

python -m benchmarks.udp [--device cpu] [--seconds 10]
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import spead2
import spead2.recv
import spead2.send

import ipcpipe
from ipcpipe_services.net.address import Address
from ipcpipe_services.net.packets import Landing
from ipcpipe_services.net.receiver import Receiver
from ipcpipe_services.ops.children import Child

from .udp_load import RECEIVING_CORE, send_in_turns

COUNTER = "header=8,offset=0,type=u64le"
SOCKET_BYTES = 128 << 20
BLOCK_BYTES = 4 << 20
CATCH_UP_SECONDS = 0.05
FORK = multiprocessing.get_context("fork")  # This process never touches CUDA.

# One sends so many bytes a second for a time, and says how many it did. The other says how many
# have been received in all.
Rig = tuple[Callable[[float, float], int], Callable[[], int]]


def samples(nbytes: int) -> np.ndarray:
    return np.random.default_rng(1).integers(0, 256, nbytes, np.uint8)


def add_up(reader: ipcpipe.Reader) -> None:
    for block in reader:
        block.array.reshape(-1).view("uint64").sum()


@contextmanager
def through_ipcpipe(payload: int, device: str, *more: str) -> Iterator[Rig]:
    ring, sent = f"udp-{os.getpid()}", 0
    options = f"--source udp://127.0.0.1:0 --framing counter:{COUNTER} --format ru8 --readers 1"
    options += f" --block-bytes {BLOCK_BYTES} --flush-after 0.02 --device {device}"
    with (
        Child("produce", ring, *options.split(), *more),
        Child("consume", ring, "benchmarks.udp:add_up") as consumer,
    ):
        while not ipcpipe.status(ring).readers:
            consumer.has_ended()
        os.sched_setaffinity(ipcpipe.status(ring).pid, {RECEIVING_CORE})

        port = ipcpipe.status(ring).metadata["port"]

        def send(rate: float, seconds: float) -> int:
            nonlocal sent
            packets = send_in_turns(port, payload, rate, seconds, sent)
            sent += packets
            return packets * payload

        def received() -> int:
            status = ipcpipe.status(ring)
            return status.rows - status.missing_rows - status.readers[0].lag * BLOCK_BYTES

        send(1e8, 0.1)
        while ipcpipe.status(ring).readers[0].lag:  # Its kernel is being compiled.
            consumer.has_ended()
        yield send, received


def through_ipcpipe_with_gro(payload: int, device: str) -> AbstractContextManager[Rig]:
    return through_ipcpipe(payload, device, "--gro")


@contextmanager
def in_another_process(receive: Callable[[np.ndarray], None]) -> Iterator[np.ndarray]:
    """`receive` stores its port in the first word, and counts in the second."""
    words = np.frombuffer(FORK.RawArray("q", 2), np.int64)

    def on_one_core() -> None:
        os.sched_setaffinity(0, {RECEIVING_CORE})
        receive(words)

    process = FORK.Process(target=on_one_core)
    process.start()
    try:
        while not words[0]:
            assert process.is_alive()
            time.sleep(0.01)
        yield words
    finally:
        process.kill()
        process.join()


@contextmanager
def bare_recvmmsg(payload: int, _: str) -> Iterator[Rig]:
    def receive(words: np.ndarray) -> None:
        receiver = Receiver(Address.parse("udp://127.0.0.1:0"), SOCKET_BYTES)
        slots, at = samples(256 << 20).reshape(-1, payload), 0
        words[0] = receiver.port
        while True:
            if batch := receiver.receive(Landing(8, slots[at:])):
                words[1] += len(batch.lengths)
                at = (at + len(batch.lengths)) % len(slots)
            else:
                receiver.wait(1)

    with in_another_process(receive) as words:

        def send(rate: float, seconds: float) -> int:
            return payload * send_in_turns(int(words[0]), payload, rate, seconds, 0)

        yield send, lambda: payload * int(words[1])


@contextmanager
def through_spead2(payload: int, _: str) -> Iterator[Rig]:
    """Its own protocol and sender, with heaps as large as our blocks."""
    packet_bytes = payload + 40

    def receive(words: np.ndarray) -> None:
        bound = Receiver(Address.parse("udp://127.0.0.1:0"), SOCKET_BYTES)  # The same buffer.
        pool = spead2.MemoryPool(1024, BLOCK_BYTES + 4096, 72, 72)
        config = spead2.recv.StreamConfig(memory_allocator=pool)
        ring = spead2.recv.RingStreamConfig(heaps=64)
        stream = spead2.recv.Stream(spead2.ThreadPool(1), config, ring)
        stream.add_udp_reader(bound._socket, max_size=packet_bytes)
        words[0] = bound.port
        for _ in stream:  # Only complete heaps come out.
            words[1] += 1

    with in_another_process(receive) as words:
        items = spead2.send.ItemGroup()
        items.add_item(0x1000, "x", "", (BLOCK_BYTES,), np.uint8, value=samples(BLOCK_BYTES))
        heaps = [spead2.send.HeapReference(items.get_heap(descriptors="none", data="all"))] * 8
        sent = 0

        def send(rate: float, seconds: float) -> int:
            nonlocal sent
            rate *= packet_bytes / payload
            config = spead2.send.StreamConfig(max_packet_size=packet_bytes, rate=rate, max_heaps=8)
            stream = spead2.send.UdpStream(spead2.ThreadPool(1), [("127.0.0.1", words[0])], config)
            stream.set_cnt_sequence(sent + 1, 1)
            count, started = 0, time.monotonic()
            while time.monotonic() - started < seconds:
                stream.send_heaps(heaps, spead2.send.GroupMode.SERIAL)
                count += len(heaps)
            sent += count
            return count * BLOCK_BYTES

        yield send, lambda: BLOCK_BYTES * int(words[1])


def trial(rig: Rig, gbps: float, seconds: float) -> float | None:
    """The payload Gb/s really sent. None if any was lost, or the receiver was falling behind."""
    send, received = rig
    before = None
    while before != (before := received()):  # The last trial's backlog.
        time.sleep(0.05)
    nbytes = send(gbps * 1e9 / 8, seconds)
    deadline = time.monotonic() + CATCH_UP_SECONDS
    while received() - before != nbytes:
        if time.monotonic() > deadline:
            return None
        time.sleep(0.002)
    return nbytes * 8e-9 / seconds


def highest_rate(rig: Rig, seconds: float) -> str:
    """Bisect with short trials, then step down until a full one passes."""
    low, high = 0.0, 64.0
    for _ in range(6):
        middle = (low + high) / 2
        sent = trial(rig, middle, seconds / 25)
        if is_senders_limit := sent is not None and sent < 0.95 * middle:
            low = sent
            break
        low, high = (low, middle) if sent is None else (middle, high)
    if not is_senders_limit:
        low *= 0.92  # A short trial can end a little behind, and still pass.
    for _ in range(4):
        if low and (sent := trial(rig, low, seconds)) is not None:
            return f"{sent:.1f} Gb/s{', all that the sender could send' * is_senders_limit}"
        low, is_senders_limit = 0.85 * low, False
    return f"loss at every rate down to {low / 0.85:.1f} Gb/s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--payloads", nargs="+", type=int, default=[8192, 1024])
    args = parser.parse_args()
    for payload in args.payloads:
        for receiver in (through_ipcpipe, through_ipcpipe_with_gro, bare_recvmmsg, through_spead2):
            with receiver(payload, args.device) as rig:
                print(f"{payload} bytes, {receiver.__name__}: {highest_rate(rig, args.seconds)}")
