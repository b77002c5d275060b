"""The highest rate with no loss for 10 s, from several sockets and inputs. This is loopback.

ipcpipe carries 8 KiB packets on to a kernel in another process. The others only receive them.

python -m benchmarks.firehose [--device cpu] [--seconds 10] [--most 6] [one] [four] [most]
"""

import argparse
import mmap
import os
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

import ipcpipe
from ipcpipe_services.net.address import Address
from ipcpipe_services.net.packets import Landing
from ipcpipe_services.net.receiver import DEFAULT_SOCKET_BYTES, Receiver
from ipcpipe_services.ops.children import Child

from .firehose_load import CORES, FORK, FRAMES_PER_SECOND, MOST_SKEW_BYTES, PAYLOAD, Load, Sending

BLOCK_BYTES = 16 << 20
LOOK_SECONDS = 0.002


class Rig:
    """`counts` gives how many packets have come through, and a number that grows at any loss."""

    def __init__(self, load, ports, counts):
        self.load, self.ports, self.counts, self._next = load, ports, counts, 0

    def send(self, gbps, seconds):
        rate = gbps * 1e9 / 8 / self.load.step_bytes
        return Sending(self.load, self.ports, self._next, max(1, int(rate * seconds)), rate)

    def end(self, sending):
        """Then every input has sent the same last step, and nothing is left on the way."""
        self._next = sending.stop()
        last = self.send(1, 0.002)
        while last.progress < last.steps:
            time.sleep(LOOK_SECONDS)
        self._next, before = last.stop(), None
        while before != (before := self.counts()):
            time.sleep(0.25)

    def capacity(self, seconds):
        """In Gb/s, with the senders held back whenever the receiver is far behind."""
        load, (before, _), sending = self.load, self.counts(), self.send(1000, seconds)
        room = (96 << 20) * load.sockets // load.step_bytes
        samples = []
        while (now := time.monotonic()) < sending.started + seconds:
            done = (self.counts()[0] - before) * PAYLOAD // load.step_bytes
            sending.limit(done + room)
            samples.append((now, sending.progress))
            time.sleep(LOOK_SECONDS / 2)
        self.end(sending)
        (start, first), (stop, last) = samples[len(samples) // 3], samples[-1]
        return (last - first) * load.step_bytes * 8e-9 / (stop - start)

    def trial(self, gbps, seconds):
        """The Gb/s really sent, by senders that never wait for the receiver. None after a loss."""
        (before, losses), sending = self.counts(), self.send(gbps, seconds)
        while sending.progress < sending.steps and self.counts()[1] == losses:
            time.sleep(5 * LOOK_SECONDS)
        ended, nbytes = time.monotonic(), sending.steps * self.load.step_bytes
        while (got := self.counts()) != (before + nbytes // PAYLOAD, losses):
            if got[1] != losses or time.monotonic() > ended + 1:
                self.end(sending)
                return None
            time.sleep(LOOK_SECONDS)
        self._next = sending.stop()
        return nbytes * 8e-9 / (ended - sending.started)


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def receiving_cores(load):
    return [CORES[(-1 - n) % len(CORES)] for n in range(load.sockets)]


def add_up(reader):
    for block in reader:
        block.array.reshape(-1).view("uint64").sum()


@contextmanager
def through_ipcpipe(load, device):
    ring, ports = f"firehose-{os.getpid()}", free_ports(load.sockets)
    options = [f"--source=udp://127.0.0.1:{port}" for port in ports]
    options += [f"--framing={load.framing}", "--layout=packets", f"--block-bytes={BLOCK_BYTES}"]
    options += [f"--reorder-window={2 * MOST_SKEW_BYTES // load.step_bytes}", "--readers=1"]
    options += [f"--cpus={','.join(map(str, dict.fromkeys(receiving_cores(load))))}"]
    options += [f"--sample-rate={PAYLOAD * FRAMES_PER_SECOND}"] * (load.kind == "vdif")

    def counts():
        found = ipcpipe.status(ring)
        rows = found.rows - sum(each.lag for each in found.readers) * found.shape[0]
        losses = found.missing_rows + found.dropped_rows + found.counters.get("kernel_drops", 0)
        return rows * load.step_bytes // PAYLOAD, losses

    with (
        Child("produce", ring, *options, f"--device={device}") as producer,
        Child("consume", ring, "benchmarks.firehose:add_up"),
    ):
        while f":{ports[-1]:04X} " not in Path("/proc/net/udp").read_text():
            producer.has_ended()
        rig = Rig(load, ports, lambda: (0, 0))
        rig.end(rig.send(1, 0.002))
        while not (found := ipcpipe.status(ring)).blocks or found.readers[0].lag:
            producer.has_ended()
        rig.counts = counts
        yield rig


@contextmanager
def in_another_process(load, receive):
    """`receive` takes a Receiver, and counts its packets and the kernel's drops in two words."""
    words, ports = (
        np.frombuffer(FORK.RawArray("q", 16 * load.sockets), np.int64).reshape(-1, 16),
        free_ports(load.sockets),
    )

    def on_a_core(port, core, own):
        os.sched_setaffinity(0, {core})
        receive(Receiver(Address.parse(f"udp://127.0.0.1:{port}"), DEFAULT_SOCKET_BYTES), own)

    def on_threads():
        for each in zip(ports, receiving_cores(load), words, strict=True):
            threading.Thread(target=on_a_core, args=each).start()

    process = FORK.Process(target=on_threads)
    process.start()
    try:
        while not words[:, 2].all():
            assert process.is_alive()
            time.sleep(0.01)
        yield Rig(load, ports, lambda: tuple(words[:, :2].sum(axis=0).tolist()))
    finally:
        process.kill()
        process.join()


def bare_recvmmsg(load, _, is_shared=False):
    """NumPy asks for huge pages. Shared memory, such as a ring's, has small ones."""

    def receive(receiver, words):
        nbytes = 256 << 20
        memory = np.frombuffer(mmap.mmap(-1, nbytes), "u1") if is_shared else np.empty(nbytes, "u1")
        slots, at = memory.reshape(-1, PAYLOAD), 0
        slots[:] = words[2] = 1
        while True:
            if batch := receiver.receive(Landing(load.header_bytes, slots[at:])):
                words[0] += len(batch)
                if not (at := (at + len(batch)) % len(slots)):
                    words[1] = receiver.kernel_drops()
            else:
                words[1] = receiver.kernel_drops()
                receiver.wait(1)

    return in_another_process(load, receive)


def bare_into_shared_memory(load, device):
    return bare_recvmmsg(load, device, is_shared=True)


def through_spead2(load, _):
    import spead2
    import spead2.recv

    def receive(receiver, words):
        pool = spead2.MemoryPool(1024, load.step_bytes + 4096, 1100, 1100)
        config = spead2.recv.StreamConfig(memory_allocator=pool)
        os.sched_setaffinity(0, CORES[:2])  # Its own thread gets the receiving core to itself.
        threads = spead2.ThreadPool(1, receiving_cores(load))
        stream = spead2.recv.Stream(threads, config, spead2.recv.RingStreamConfig(heaps=1024))
        stream.add_udp_reader(receiver._socket, max_size=load.header_bytes + PAYLOAD)
        words[2] = 1
        for number, _ in enumerate(stream):  # Only complete heaps come out.
            words[0] += load.pieces
            if number % 256 == 0:
                words[1] = receiver.kernel_drops()

    return in_another_process(load, receive)


def measure(receiver, load, options):
    """From just under the capacity, step down until a whole trial has no loss."""
    with receiver(load, options.device) as rig:
        capacity, sent = rig.capacity(1.5), None
        for share in (0.97, 0.92, 0.87, 0.8, 0.7, 0.55, 0.4):
            if sent := rig.trial(share * capacity, options.seconds):
                break
    what = f"{load.sockets} sockets, {load.inputs} inputs, {load.kind}, {receiver.__name__}"
    result = f"{sent:.1f} Gb/s with no loss" if sent else "loss at every rate"
    print(f"{what}: {result}; {capacity:.1f} if the senders wait for it", flush=True)


def one(options):
    for receiver in (bare_recvmmsg, bare_into_shared_memory):
        measure(receiver, Load("counter", 1, 1, options.senders), options)
    for kind in ("counter", "spead", "vdif"):
        measure(through_ipcpipe, Load(kind, 1, 1, options.senders), options)
    measure(through_spead2, Load("spead", 1, 1, options.senders), options)


def four(options):
    for receiver in (bare_recvmmsg, through_ipcpipe):
        measure(receiver, Load("counter", 4, 4, options.senders), options)


def most(options):
    measure(bare_recvmmsg, Load("counter", options.most, options.most, 1), options)
    for inputs in (options.most, 64):
        measure(through_ipcpipe, Load("counter", options.most, inputs, 1), options)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (one, four, most)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--most", type=int, default=max(1, len(CORES) // 2 - 2), help="sockets")
    parser.add_argument(
        "--senders", type=int, default=2 if len(CORES) > 3 else 1, help="for each socket"
    )
    parser.add_argument("parts", nargs="*", default=list(parts))
    args = parser.parse_args()
    for part in args.parts:
        parts[part](args)
