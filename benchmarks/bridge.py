"""The bridge on loopback, beside a bare pyzmq loop and plain TCP that each fill a ring's worth."""

import argparse
import multiprocessing
import os
import socket
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zmq

import ipcpipe
from ipcpipe_services.net.bridge.keys import make_keys
from ipcpipe_services.ops.children import Child

RING, LARGE, SMALL, SLOTS = f"bridge-{os.getpid()}", 16 << 20, 4096, 8
CURVE = zmq.curve_keypair(), zmq.curve_keypair()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def three_rates(step: Callable[[], int], seconds: float) -> list[float]:
    """In GB/s, after a timing that is thrown away. `step` returns the bytes that it has moved."""
    rates = []
    for _ in range(4):
        started, nbytes = time.monotonic(), 0
        while time.monotonic() - started < seconds:
            nbytes += step()
        rates.append(nbytes / (time.monotonic() - started) / 1e9)
    return sorted(rates[1:])


def slots_of(message_bytes: int) -> Any:
    return np.ones((SLOTS * LARGE // message_bytes, message_bytes), "uint8")


def push(port: int, message_bytes: int, is_encrypted: bool) -> None:
    sender, slots = zmq.Context().socket(zmq.PUSH), slots_of(message_bytes)
    sender.sndhwm = len(slots) // 2
    if is_encrypted:
        sender.curve_server, sender.curve_secretkey = True, CURVE[0][1]
    sender.bind(f"tcp://127.0.0.1:{port}")
    while True:
        for slot in slots:
            sender.send(slot, copy=False)


def bare_zmq(message_bytes: int, is_encrypted: bool, seconds: float) -> list[float]:
    with ExitStack() as stack:
        port, slots = free_port(), slots_of(message_bytes)
        start(stack, push, port, message_bytes, is_encrypted)
        receiver = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.PULL))
        receiver.linger, receiver.rcvhwm, receiver.rcvtimeo = 0, len(slots) // 2, 20_000
        if is_encrypted:
            receiver.curve_serverkey = CURVE[0][0]
            receiver.curve_publickey, receiver.curve_secretkey = CURVE[1]
        receiver.connect(f"tcp://127.0.0.1:{port}")
        return three_rates(lambda: sum(map(receiver.recv_into, slots)), seconds)


def four_bare_loops(seconds: float) -> list[float]:
    """What the machine allows: they share nothing."""
    with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as pool:
        loops = [pool.submit(bare_zmq, 1 << 20, False, seconds) for _ in range(4)]
        return [sum(rates) for rates in zip(*(loop.result() for loop in loops), strict=True)]


def send_plainly(port: int) -> None:
    slots = slots_of(LARGE)
    with socket.create_connection(("127.0.0.1", port)) as sender:
        while True:
            for slot in slots:
                sender.sendall(slot)


def plain_tcp(seconds: float) -> list[float]:
    with ExitStack() as stack:
        listener, slots = (
            stack.enter_context(socket.create_server(("127.0.0.1", 0))),
            slots_of(LARGE),
        )
        with ExitStack() as sender:
            start(sender, send_plainly, listener.getsockname()[1])
            receiver = stack.enter_context(listener.accept()[0])
            fill = partial(receiver.recv_into, nbytes=LARGE, flags=socket.MSG_WAITALL)
            return three_rates(lambda: sum(map(fill, slots)), seconds)


def start(stack: ExitStack, target: Callable[..., None], *arguments: object) -> None:
    process = multiprocessing.get_context("fork").Process(target=target, args=arguments)
    process.start()
    stack.callback(process.join)
    stack.callback(process.kill)


def read_it_all(ring: str, totals: Any) -> None:
    with ipcpipe.attach(ring, batch=64) as reader:
        try:
            for _ in reader:
                pass
        finally:
            totals.put(reader.totals.bytes)


def bridge(
    block_bytes: int,
    seconds: float,
    *,
    subscribers: int = 1,
    batch: int = 256,
    keys: Path | None = None,
    far_device: str = "cpu",
) -> list[float]:
    """The rate at which far rings are filled, together. Each has a reader that does nothing."""
    address, with_keys = f"127.0.0.1:{free_port()}", ["--keys", keys] if keys else []
    depth = {"slots": SLOTS} if block_bytes == LARGE else {}
    with ExitStack() as stack:
        writer = stack.enter_context(ipcpipe.create(RING, block_bytes, "u1", device="cpu", **depth))
        for _ in range(writer.slots):
            writer.write(np.ones(block_bytes, "u1"))
        stack.enter_context(Child("serve", RING, f"tcp://{address}", "--batch", batch, *with_keys))
        totals, far_rings = (
            multiprocessing.SimpleQueue(),
            [f"{RING}-{number}" for number in range(subscribers)],
        )
        for far in far_rings:
            options = ["--device", far_device, "--slots", writer.slots, "--readers", 1, *with_keys]
            stack.enter_context(Child("produce", far, "--source", f"ring://{address}", *options))
            start(stack, read_it_all, far, totals)
        writer.wait_for_readers(subscribers, timeout=30)

        def step() -> int:
            """Only an acknowledgement frees a slot, so this many went into each far ring."""
            with writer.claim(timeout=30, blocks=64 if block_bytes == SMALL else 1) as block:
                return block.count * block_bytes * subscribers

        for _ in range(3 * writer.slots):
            step()
        rates = three_rates(step, seconds)
        sent = writer.totals.bytes - writer.slots * block_bytes
        writer.close(30)
        assert [totals.get() for _ in far_rings] == [sent] * subscribers
    return rates


def show(what: str, rates: list[float], beside: str = "", other: float = 0.0) -> float:
    rate = statistics.median(rates)
    ratio = f"  {rate / other:.2f} x {beside}" if other else ""
    print(f"{what:<42}{rate:7.3f} GB/s ({rates[0]:.3f} to {rates[-1]:.3f}){ratio}")
    return rate


def large_blocks(seconds: float, far_device: str) -> None:
    show("plain TCP", plain_tcp(seconds))
    bare = show("bare pyzmq, 16 MiB messages", bare_zmq(LARGE, False, seconds))
    pieces = show("bare pyzmq, 1 MiB messages", bare_zmq(1 << 20, False, seconds))
    show("  four such loops", four_bare_loops(seconds), "one", pieces)
    one = show("bridge, 16 MiB blocks", bridge(LARGE, seconds), "bare (target 0.9)", bare)
    show("  four subscribers", bridge(LARGE, seconds, subscribers=4), "one (target 2.5)", one)
    if far_device != "cpu":
        show("  into a GPU ring", bridge(LARGE, seconds, far_device=far_device), "one", one)


def encrypted(seconds: float) -> None:
    bare = show("bare pyzmq with CURVE, 16 MiB messages", bare_zmq(LARGE, True, seconds))
    with tempfile.TemporaryDirectory() as folder:
        make_keys(keys := Path(folder))
        one = show("bridge with CURVE", bridge(LARGE, seconds, keys=keys), "bare", bare)
        show("  four subscribers", bridge(LARGE, seconds, keys=keys, subscribers=4), "one", one)


def small_blocks(seconds: float) -> None:
    each = show("bridge, 4 KiB blocks, a message for each", bridge(SMALL, seconds, batch=1))
    show("  in batches", bridge(SMALL, seconds), "that (target 10)", each)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.7, help="Of each of three timings.")
    parser.add_argument("--far-device", default="cuda", help="For one more run, unless it is cpu.")
    parser.add_argument("--parts", nargs="+", default=["large", "encrypted", "small"])
    given = parser.parse_args()
    for part in given.parts:
        {
            "large": partial(large_blocks, far_device=given.far_device),
            "encrypted": encrypted,
            "small": small_blocks,
        }[part](given.seconds)
