"""Random faults between two hosts: python -m tests.faults.bridge_chaos --faults 200"""

import argparse
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from tests.faults.pipeline_chaos import CODE
from tests.support.bridges import Wire, free_port
from tests.support.pipelines import lines_of
from tests.support.rings import wait_until
from tests.support.shares import Share

PIPELINE = """
[hosts]
a = "127.0.0.1:{port}"
b = "127.0.0.1"

[bridges]
resume_seconds = {resume_seconds}

[nodes.rx]
host = "a"
source = "pattern"
format = "ci8"
block_bytes = {block_bytes}
bytes_per_second = {rate}
slots = 16
device = "{device}"

[nodes.log]
host = "b"
input = "rx"
stage = "mine:Log"
set = {{ path = "blocks", step = 1 }}
"""


def has_a_subscriber(host):
    last = [line for line in host.log().splitlines() if "[rx.serve]" in line][-1]
    return "silent" not in last and "starts again" not in last


class Faults:
    """Each method is one. The pauses choose moments, and decide nothing."""

    def __init__(self, a, b, wire, rng, resume_seconds):
        self.a, self.b, self.wire, self.rng, self.resume_seconds = a, b, wire, rng, resume_seconds

    def reset(self):
        self.wire.reset()

    def short_cut(self):
        wire = self.wire
        self.rng.choice([wire.cut, wire.cut_towards_server, wire.cut_towards_subscriber])()
        time.sleep(self.rng.uniform(0, 1.5))
        if self.rng.random() < 0.5:
            wire.reset()
        wire.mend()

    def delay(self):
        self.wire.delay = self.rng.choice([0, 0, 0.002, 0.02])

    def stop_the_reader(self):
        self._stop(self.b, "log", self.rng.uniform(0, 2))

    def stop_an_end(self):
        ends = [(self.a, "rx.serve"), (self.b, "rx.subscribe")]
        self._stop(*self.rng.choice(ends), self.rng.uniform(0, 1.5))

    def long_cut(self):
        wait_until(lambda: has_a_subscriber(self.a))  # Or there is no seat to give up.
        times = self.a.log().count("was silent")
        self.wire.cut()
        wait_until(lambda: self.a.log().count("was silent") > times)
        time.sleep(self.rng.uniform(0, 0.3))
        self.wire.mend()

    def kill_the_server(self):
        self.a.signal("rx.serve", signal.SIGKILL)

    def kill_the_subscriber(self):
        self.b.signal("rx.subscribe", signal.SIGKILL)

    def kill_the_writer(self):
        self.a.signal("rx", signal.SIGKILL)

    def _stop(self, host, name, seconds):
        host.signal(name, signal.SIGSTOP)
        time.sleep(seconds)
        host.signal(name, signal.SIGCONT)


HARMLESS = ["reset", "short_cut", "delay", "stop_the_reader", "stop_an_end"]
HARMFUL = ["long_cut", "kill_the_server", "kill_the_subscriber", "kill_the_writer"]


def campaign(folder, faults, device, seed, *, may_lose, block_bytes=4096):
    rng, port, file, log = random.Random(seed), free_port(), folder / "p.toml", folder / "blocks"
    settings = {"resume_seconds": 1.5 if may_lose else 30, "block_bytes": block_bytes}
    rate = min(500 * block_bytes, 40_000_000)
    file.write_text(PIPELINE.format(port=port, device=device, rate=rate, **settings))
    (folder / "mine.py").write_text(CODE)
    done = Counter()
    with ExitStack() as stack:
        wire = stack.enter_context(closing(Wire(port, at=("127.0.0.2", port))))
        a = stack.enter_context(Share(file, "a"))
        b = stack.enter_context(Share(file, "b", "--address=a=127.0.0.2"))
        stack.callback(lambda: (folder / "logs").write_text(a.log() + b.log()))
        act = Faults(a, b, wire, rng, settings["resume_seconds"])

        def blocks_flow():
            size = log.stat().st_size if log.exists() else 0
            wait_until(lambda: log.exists() and log.stat().st_size > size)

        def is_whole_again():
            """Blocks may flow for a while out of the far ring alone."""
            for _ in range(1 if not may_lose else 3):
                blocks_flow()
                time.sleep(0.1)
            return has_a_subscriber(a)

        while done.total() < faults:
            wait_until(is_whole_again)
            kinds = rng.choices(HARMLESS + HARMFUL * may_lose, k=rng.choice([1, 1, 2]))
            for kind in sorted(kinds, key=lambda each: each != "long_cut"):
                time.sleep(rng.uniform(0, 0.2))
                getattr(act, kind)()
                done[kind] += 1
        wait_until(is_whole_again)
        wire.delay = 0
        a.signal(None, signal.SIGTERM)
        source, sink = a.nodes()["rx"], b.nodes()["log"]
    position, lost = 0, 0
    for offset, rows, _, is_right in lines_of(log):
        assert is_right, f"wrong bytes at {offset}"
        assert offset >= position, f"offset {offset} came again"
        position, lost = offset + rows, lost + offset - position
    sent = source["rows"] + source["dropped_rows"]
    assert sink["dropped_rows"] == lost + sent - position
    assert sink["rows"] + sink["dropped_rows"] == sent
    assert may_lose or not sink["dropped_rows"]
    return {**done, "rows": sink["rows"], "dropped_rows": sink["dropped_rows"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    for share, may_lose, block_bytes in [(2, True, 4096), (2, True, 3 << 19), (4, False, 65536)]:
        with tempfile.TemporaryDirectory() as folder:
            arguments = Path(folder), given.faults // share, given.device, given.seed
            try:
                print(campaign(*arguments, may_lose=may_lose, block_bytes=block_bytes), flush=True)
            except BaseException:
                print(Path(folder, "logs").read_text()[-6000:])
                raise
