"""What the loop around a stage costs, what sharing a process saves, and how workers add up.

python -m benchmarks.stages [--device cpu] [function] [latency] [workers]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ipcpipe

IPCPIPE = [sys.executable, "-m", "ipcpipe"]
PREFIX = f"stages-{os.getpid()}-"
ROOT = Path(__file__).parents[1]


def scale(x):
    return x * 2


def by_hand(source, target):
    with (
        ipcpipe.attach(source, timeout=60) as reader,
        ipcpipe.create(
            target, reader.shape, reader.dtype, device=reader.device, fill="device"
        ) as writer,
    ):
        writer.wait_for_readers(1, timeout=60)
        for block in reader:
            writer.write(scale(block.array))


def flood(ring, device, blocks):
    with ipcpipe.create(ring, 4 << 20, "float32", device=device) as writer:
        writer.wait_for_readers(1, timeout=60)
        for _ in range(int(blocks)):
            writer.claim().publish()


def in_a_process(function, *arguments):
    code = f"import sys, benchmarks.stages as s; s.{function.__name__}(*sys.argv[1:])"
    return [sys.executable, "-c", code, *map(str, arguments)]


def rate_through(stage, device):
    """At the reader of the stage's output, once every slot has been used."""
    source, target, blocks = PREFIX + "in", PREFIX + "out", 3000 if device == "cuda" else 60
    consume = [*IPCPIPE, "consume", source, "benchmarks.stages:scale", "--to", target]
    commands = {
        "by hand": in_a_process(by_hand, source, target),
        "consume --to": consume,
        "in a group, as in a pipeline": [*consume, "--group", "stage"],
    }
    processes = [
        subprocess.Popen(each, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for each in (in_a_process(flood, source, device, blocks), commands[stage])
    ]
    with ipcpipe.attach(target, timeout=60) as reader:
        times = [time.perf_counter() for _ in reader]
    assert [each.wait() for each in processes] == [0, 0]
    times = times[blocks // 5 :]
    return (len(times) - 1) * (16 << 20) / (times[-1] - times[0])


def function(device):
    rates = {"by hand": [], "consume --to": [], "in a group, as in a pipeline": []}
    for _ in range(2):
        for stage, found in rates.items():
            found.append(rate_through(stage, device))
    for stage, found in rates.items():
        share = statistics.mean(found) / statistics.mean(rates["by hand"])
        print(
            f"16 MiB, {stage}: {', '.join(f'{each / 1e9:.1f}' for each in found)} GB/s, {share:.1%}"
        )


class Answer(ipcpipe.Stage):
    """Launches a kernel. The last in its process waits for them all, and times the block."""

    def __init__(self, is_last: bool):
        self.is_last = is_last

    def start(self, source):
        self.waits, self.result, self.wait, self.negative = [], None, lambda: None, np.negative
        if self.reader.device != "cpu":
            import cupy

            self.wait, self.negative = cupy.cuda.get_current_stream().synchronize, cupy.negative

    def process(self, block, out):
        self.result = self.negative(block.array, out=self.result)
        if self.is_last:
            self.wait()
            self.waits.append(time.time_ns() - block.time_ns)
            if len(self.waits) == 1:
                Path(f"ready-{os.getpid()}").touch()

    def finish(self):
        return {"waits": self.waits}


def paced(timers: int):
    """No block is timed while a stage is still starting, or compiling its kernel."""
    block = np.ones(1024, "float32")
    yield block
    deadline = time.monotonic() + 60
    while len(list(Path().glob("ready-*"))) < timers and time.monotonic() < deadline:
        time.sleep(0.05)
    for pause in np.random.default_rng(1).uniform(0.003, 0.008, 400):
        time.sleep(pause)
        yield block


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def run(nodes, device):
    with tempfile.TemporaryDirectory() as folder:
        lines = []
        for name, keys in nodes.items():
            keys |= {key: PREFIX + keys[key] for key in ("input", "process") if key in keys}
            lines += [
                f"[nodes.{PREFIX}{name}]",
                *(f"{k} = {as_toml(v)}" for k, v in keys.items()),
            ]
        (file := Path(folder, "pipeline.toml")).write_text("\n".join(lines))
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        with_our_module = os.environ | {"PYTHONPATH": paths}
        printed = subprocess.check_output(
            [*IPCPIPE, "run", file, "--json", "--device", device], env=with_our_module
        )
    return {key.removeprefix(PREFIX): each for key, each in json.loads(printed)["nodes"].items()}


def latency_of(shape, is_shared, device):
    """The median, in microseconds, until the last of eight stages has answered a 4 KiB block."""
    timers = 8 if shape == "side by side" and not is_shared else 1
    nodes = {"0": dict(source="benchmarks.stages:paced", set={"timers": timers})}
    for place in range(1, 9):
        is_a_sink = shape == "side by side" or place == 8
        nodes[str(place)] = dict(
            input="0" if shape == "side by side" else str(place - 1),
            stage=f"benchmarks.stages:{'Answer' if is_a_sink else 'scale'}",
            process="shared" if is_shared else str(place),
            set={"is_last": place == 8 or not is_shared} if is_a_sink else {},
        )
    waits = np.array([each["waits"] for each in run(nodes, device).values() if each.get("waits")])
    return np.median(waits.max(axis=0)[-300:]) / 1e3


def latency(device):
    for shape in ("side by side", "in a chain"):
        one, eight = (latency_of(shape, is_shared, device) for is_shared in (True, False))
        print(f"{shape}: {one:.0f} us in one process, {eight:.0f} us in eight, {one / eight:.0%}")


def toil(x):
    time.sleep(0.05 if any(each.endswith(".worker-1") for each in sys.argv) else 0.005)
    return x


class Arrivals(ipcpipe.Stage):
    def start(self, source):
        self.times = []

    def process(self, block, out):
        self.times.append(time.perf_counter())

    def finish(self):
        later = self.times[len(self.times) // 3 :]
        return {"blocks_per_second": (len(later) - 1) / (later[-1] - later[0])}


def workers(device):
    nodes = {
        "in": dict(source="tone", block_bytes=65536, slots=64, blocks=3000),
        "work": dict(input="in", stage="benchmarks.stages:toil", workers=4),
        "out": dict(input="work", stage="benchmarks.stages:Arrivals"),
    }
    rate, theirs = run(nodes, device)["out"]["blocks_per_second"], 3 / 0.005 + 1 / 0.05
    print(f"workers of 5, 5, 5 and 50 ms: {rate:.0f} blocks/s of {theirs:.0f}, {rate / theirs:.0%}")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (function, latency, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("parts", nargs="*", default=list(parts))
    args = parser.parse_args()
    for part in args.parts:
        parts[part](args.device)
