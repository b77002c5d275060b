"""Killing a pipeline's processes at random: python -m tests.faults.pipeline_chaos --kills 200"""

import argparse
import os
import random
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.support.pipelines import Run, lines_of
from tests.support.rings import wait_until

CODE = """
import json, os, time
import numpy as np
import ipcpipe
from ipcpipe_services import pattern

def numbers(blocks: int):
    for seq in range(blocks):
        if os.path.exists("enough"):
            return
        yield np.arange(seq * 512, (seq + 1) * 512)

def slowly(x):
    time.sleep(0.004)
    kind = int(x[0]) // 512 % 7  # No result, results of several lengths, and a very long one.
    return None if kind == 3 else np.repeat(x * 3, 40) if kind == 5 else x[: 100 + kind] * 3

def same(x):
    return x

class Halve(ipcpipe.Stage):
    def start(self, source):
        return ipcpipe.Spec((source.shape[0] // 2, *source.shape[1:]), source.dtype, decimation=2)

    def process(self, block, out):
        out.array[: out.rows] = block.array[::2]

class Log(ipcpipe.Stage):
    device = "cpu"

    def __init__(self, path, step):
        self.file, self.step = open(path, "a", buffering=1), step

    def process(self, block, out):
        expected = np.empty(block.array.nbytes * self.step, np.uint8)
        pattern.fill(expected, block.offset * 2 * self.step)
        is_right = expected.reshape(-1, 2)[:: self.step].tobytes() == block.array.tobytes()
        line = json.dumps([block.offset, block.rows, block.dropped_rows, is_right])
        self.file.write(line + "\\n")
"""

WORKERS = """
[nodes.@in]
source = "mine:numbers"
set = {{ blocks = {blocks} }}
slots = 16

[nodes.@work]
input = "@in"
stage = "mine:slowly"
workers = {workers}

[nodes.@out]
input = "@work"
stage = "record"
output = "{workers}.npy"
"""

FIVE_NODES = """
[nodes.@rx]
source = "pattern"
block_bytes = 4096
bytes_per_second = "1MB"
slots = 16

[nodes.@same]
input = "@rx"
stage = "mine:same"
slots = 8

[nodes.@half]
input = "@same"
stage = "mine:Halve"
slots = 8

[nodes.@near]
input = "@same"
stage = "mine:Log"
set = { path = "near.jsonl", step = 1 }

[nodes.@far]
input = "@half"
stage = "mine:Log"
set = { path = "far.jsonl", step = 2 }
"""


def kill_workers(folder, kills, device, seed):
    """The output must be what one worker makes of the same blocks."""
    rng, heads, options = random.Random(seed), [0, 0], ("--device", device)
    with Run(folder, WORKERS.format(blocks=10**9, workers=4), CODE, *options) as run:

        def is_ready():
            """No block that was about at the last kill but one is left, so none sees three."""
            groups = [each for each in run.status("in").groups if each.name.endswith(".workers")]
            return groups and groups[0].members and groups[0].done > heads[-2]

        def seated(is_a_worker):
            readers = run.status("in").readers
            return [each.pid for each in readers if (".worker-" in each.label) == is_a_worker]

        for number in range(kills):
            is_a_worker = number % 10 != 5  # Or else it is the process that puts results in order.
            wait_until(lambda kind=is_a_worker: is_ready() and seated(kind))
            time.sleep(rng.uniform(0, 0.05))
            os.kill(victim := rng.choice(seated(is_a_worker)), signal.SIGKILL)
            wait_until(lambda pid=victim: not Path(f"/proc/{pid}").exists())
            heads.append(run.status("in").blocks)
        (folder / "enough").touch()
        nodes = run.nodes()
    (folder / "enough").unlink()
    with Run(
        folder, WORKERS.format(blocks=nodes["in"]["blocks"], workers=1), CODE, *options
    ) as run:
        run.nodes()
    assert (folder / "4.npy").read_bytes() == (folder / "1.npy").read_bytes(), nodes
    assert nodes["work"]["restarts"] >= kills - 1, nodes
    assert not nodes["out"]["dropped_rows"], nodes
    return (
        f"{nodes['work']['restarts']} restarts, and {nodes['in']['blocks']} blocks came out alike"
    )


def check_the_sinks(folder):
    """Returns how far each has got, with every row before that right or told as lost."""
    known = {"near": 0, "far": 0}
    for sink in known:
        for offset, rows, dropped_rows, is_right in lines_of(folder / f"{sink}.jsonl"):
            assert is_right, (sink, offset)
            assert offset - dropped_rows <= known[sink], (sink, offset, known)
            known[sink] = max(known[sink], offset + rows)
    return known


def kill_any_node(folder, kills, device, seed):
    """Each sink must have had every row, or been told that it is lost."""
    rng, far = random.Random(seed), folder / "far.jsonl"
    with Run(folder, FIVE_NODES, CODE, "--device", device) as run:
        done = 0
        while done < kills:
            size = far.stat().st_size if far.exists() else 0
            wait_until(lambda size=size: far.exists() and far.stat().st_size > size + 600)
            for _ in range(rng.choice([1, 1, 2, 3])):  # Some die together, or as they start.
                time.sleep(rng.choice([0, 0.02, 0.3]) * rng.random())
                with suppress(KeyError, ProcessLookupError):
                    run.kill(rng.choice(["rx", "same", "half", "near", "far"]))
                    done += 1
        run.process.send_signal(signal.SIGINT)
        nodes = run.nodes()
    sent = nodes["rx"]["rows"] + nodes["rx"]["dropped_rows"]
    for (sink, known), step in zip(check_the_sinks(folder).items(), (1, 2), strict=True):
        assert nodes[sink]["rows"] + nodes[sink]["dropped_rows"] == sent // step >= known, nodes
    lost = nodes["far"]["dropped_rows"] * 2
    return f"{done} kills, and at the far sink {lost:,} of {sent:,} rows were counted as lost"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    args = parser.parse_args()
    print("seed", args.seed)
    for campaign in (kill_workers, kill_any_node):
        with tempfile.TemporaryDirectory() as made:
            print(campaign.__name__, campaign(Path(made), args.kills, args.device, args.seed))
