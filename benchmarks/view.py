"""What one open page of `ipcpipe view` costs a pipeline that runs flat out.

The page is opened and closed in turn, and each timing is compared with its own round's.
"""

import argparse
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from statistics import mean, stdev

import numpy as np

import ipcpipe
from ipcpipe_services.ops.children import Child
from tests.support.view import Client, url_of, viewers_of

RING, TARGET = f"view-{os.getpid()}", 0.02
METADATA = {"datatype": "ci8", "sample_rate": 1e9, "frequency": 1.4e9}
FIRST_FRAME_SECONDS = 1.0
FEWEST_ROUNDS = 2


def be_a_page(url: str, orders: Connection) -> None:
    """In a process of its own. It answers a ring's name once it watches, and None with a count."""
    while ring := orders.recv():
        with Client(url, ring) as page:
            frames, has_answered = 0, False
            give_up = time.monotonic() + FIRST_FRAME_SECONDS
            while not orders.poll():
                with suppress(TimeoutError):
                    frames += page.next(timeout=0.02).get("kind") == "lines"
                if not has_answered and (frames or time.monotonic() > give_up):
                    orders.send("watching")
                    frames, has_answered = 0, True
        orders.recv()
        while viewers_of(ring):
            time.sleep(0.005)
        orders.send(frames)


class Trial:
    """`send` publishes one block. It goes on between timings, so the ring is always full."""

    def __init__(self, send: Callable[[], None], page: Connection, seconds: float) -> None:
        self._send, self._page, self._seconds = send, page, seconds

    def blocks_per_second(self) -> float:
        started, blocks = time.monotonic(), 0
        while time.monotonic() - started < self._seconds:
            self._send()
            blocks += 1
        return blocks / (time.monotonic() - started)

    def watching(self, ring: str | None) -> tuple[float, float]:
        """Blocks a second, and frames a second."""
        if ring is None:
            return self.blocks_per_second(), 0.0
        self._ask(ring)
        started = time.monotonic()
        rate = self.blocks_per_second()
        seconds = time.monotonic() - started
        return rate, self._ask(None) / seconds

    def _ask(self, order: str | None):
        self._page.send(order)
        while not self._page.poll():
            self._send()
        return self._page.recv()


def compare(trial: Trial, rings: dict[str, str], block_bytes: int, seconds: float) -> None:
    trial.blocks_per_second()  # To warm up.
    turns, rounds, started = [None, *rings.values()], [], time.monotonic()
    while (
        len(rounds) < FEWEST_ROUNDS
        or (time.monotonic() - started) * (1 + 1 / len(rounds)) < seconds
    ):
        rounds.append({ring: trial.watching(ring) for ring in turns})
        turns.reverse()  # So that a drift in speed favours neither.
    unwatched = mean(each[None][0] for each in rounds)
    print(f"  no page: {unwatched:,.0f} blocks/s, {unwatched * block_bytes / 1e9:.3g} GB/s")
    for what, ring in rings.items():
        costs = [1 - each[ring][0] / each[None][0] for each in rounds]
        error, frames = stdev(costs) / len(costs) ** 0.5, mean(each[ring][1] for each in rounds)
        print(
            f"  a page on {what}: costs {mean(costs):.2%}, standard error {error:.2%} in "
            f"{len(rounds)} rounds (target under {TARGET:.0%}), and gets {frames:.1f} frames/s"
        )


def uploaded(noise: np.ndarray, page: Connection, given: argparse.Namespace) -> None:
    print("host memory -> spectrogram -> null")
    ring, spectra = f"{RING}-samples", f"{RING}-spectra"
    stage = ["spectrogram", "--nfft", 1024, "--average", 16, "--to", spectra]
    with (
        Child("consume", spectra, "null") as sink,
        Child("consume", ring, *stage) as spectrogram,
        ipcpipe.create(ring, noise.shape, "int8", device=given.device, metadata=METADATA) as writer,
    ):
        writer.wait_for_readers(1, timeout=20)
        for _ in range(3 * writer.slots):
            writer.write(noise, timeout=20)
        trial = Trial(lambda: writer.claim(timeout=20).publish(), page, given.timing)
        rings = {"the samples": ring, "the spectra": spectra}
        compare(trial, rings, noise.nbytes, 0.65 * given.seconds)
        writer.close()
        # In this order, since the sink waits for ever if the stage has failed.
        assert 0 < spectrogram.summary()["spectra"] == sink.summary()["rows"]


def filled_on_the_gpu(noise: np.ndarray, page: Connection, given: argparse.Namespace) -> None:
    """Here each block that the page is shown has to be downloaded by the writer."""
    import cupy

    print("GPU memory -> null")
    ring = f"{RING}-device"
    options = {"device": given.device, "fill": "device", "metadata": METADATA}
    with (
        Child("consume", ring, "null") as sink,
        ipcpipe.create(ring, noise.shape, "int8", **options) as writer,
    ):
        samples = cupy.asarray(noise)
        writer.wait_for_readers(1, timeout=20)
        trial = Trial(lambda: writer.write(samples, timeout=20), page, given.timing)
        compare(trial, {"the samples": ring}, noise.nbytes, 0.35 * given.seconds)
        writer.close()
        assert sink.summary()["blocks"] == writer.totals.blocks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--block-bytes", type=int, help="16 MiB on a GPU, and else 256 KiB.")
    parser.add_argument("--seconds", type=float, default=17, help="For all timings together.")
    parser.add_argument("--timing", type=float, default=0.5, help="The seconds of each.")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # So that the children end too.
    with ExitStack() as stack:
        command = [sys.executable, "-m", "ipcpipe", "view", "--port", "0"]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        server = stack.enter_context(subprocess.Popen(command, **pipes))
        stack.callback(server.terminate)
        with ipcpipe.create(RING, 1, "u1", device=given.device) as probe:
            given.device = probe.device
        processes = multiprocessing.get_context("spawn")
        page, orders = processes.Pipe()
        watcher = processes.Process(target=be_a_page, args=(url_of(server), orders))
        watcher.start()
        stack.callback(watcher.kill)
        orders.close()  # So that we notice if it dies.

        block_bytes = given.block_bytes or (256 << 10 if given.device == "cpu" else 16 << 20)
        print(f"{given.device}, blocks of {block_bytes:,} bytes")
        noise = np.random.default_rng(0).integers(-100, 100, (block_bytes // 2, 1, 2), "int8")
        uploaded(noise, page, given)
        if given.device != "cpu":
            filled_on_the_gpu(noise, page, given)


if __name__ == "__main__":
    main()
