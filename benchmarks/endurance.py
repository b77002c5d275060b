"""Long runs: no bad byte in 100 GB, idle CPU use, and memory over a million blocks.

python -m benchmarks.endurance [--device cpu]
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import ipcpipe
from ipcpipe_services import pattern
from ipcpipe_services.ops.children import Child
from ipcpipe_services.stages.verify import checker_for
from tests.support import gpu

RING = f"endurance-{os.getpid()}"
STAGE = "benchmarks.endurance:"


def verify_slowly(reader: ipcpipe.Reader) -> dict[str, Any]:
    """Each check is queued behind a kernel that is slower than the producer."""
    checker = checker_for(reader.device)
    for block in reader:
        if reader.device != "cpu":
            gpu.dawdle(0.0025)
        checker.check(block.array, block.offset * 2)
    return {"bad_blocks": checker.bad_blocks()}


def hundred_gigabytes(device: str) -> None:
    blocks = -(-(10**11) // (16 << 20))
    options = f"--source pattern --readers 4 --block-bytes 16MiB --blocks {blocks}".split()
    with ExitStack() as stack:
        producer = stack.enter_context(Child("produce", RING, "--device", device, *options))
        stages = ["verify"] * 3 + [STAGE + "verify_slowly"]
        readers = [stack.enter_context(Child("consume", RING, stage)) for stage in stages]
        found = [(each.summary()["bytes"], each.summary()["bad_blocks"]) for each in readers]
        print(f"verify, (bytes, bad blocks): {found} in {producer.summary()['seconds']:.0f} s")
    assert found == [(blocks * (16 << 20), 0)] * 4


def percent_of_a_core(wait: Callable[[float], object], seconds: float = 2.0) -> str:
    before = time.process_time()
    with suppress(ipcpipe.RingTimeout):
        wait(seconds)
        raise AssertionError("it was not blocked")
    return f"{100 * (time.process_time() - before) / seconds:.2f}%"


def idle_cpu(device: str) -> None:
    with (
        ipcpipe.create(RING, 4096, "uint8", slots=1, device=device) as writer,
        ipcpipe.attach(RING) as reader,
    ):
        print("idle reader:", percent_of_a_core(reader.receive))
        writer.claim().publish()
        print("writer blocked by a reader:", percent_of_a_core(writer.claim))
        if device != "cpu":
            with gpu.Gate() as gate:
                with reader.receive() as block:
                    block.use_stream(gate.stream)
                print("writer blocked by a reader's kernel:", percent_of_a_core(writer.claim))


def memory(device: str) -> tuple[int, int]:
    """This process's resident KiB, and the KiB in use on the whole GPU."""
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4
    free, total = (0, 0) if device == "cpu" else gpu.cupy().cuda.runtime.memGetInfo()
    return resident, (total - free) // 1024


def watching_memory(steps: Iterator[Any], device: str, readings: list[Any]) -> Iterator[Any]:
    for count, step in enumerate(steps):
        if count in (50_000, 1_050_000):
            readings.append(memory(device))
        yield step


def verify_watching_memory(reader: ipcpipe.Reader) -> dict[str, Any]:
    checker, readings = checker_for(reader.device), []
    for block in watching_memory(reader, reader.device, readings):
        checker.check(block.array, block.offset)
    return {"bad_blocks": checker.bad_blocks(), "memory": readings}


def million_blocks(device: str) -> None:
    readings: list[Any] = []
    with (
        Child("consume", RING, STAGE + "verify_watching_memory") as reader,
        ipcpipe.create(RING, 4096, "uint8", device=device) as writer,
    ):
        writer.wait_for_readers(1, timeout=60)
        for seq in watching_memory(iter(range(1_060_000)), device, readings):
            with writer.claim() as block:
                pattern.fill(block.array, seq * 4096)
        writer.close()
        summary = reader.summary()
    print("(resident KiB, GPU KiB), before and after a million blocks:")
    print(f"  writer {readings}, reader {summary['memory']}, in {summary['seconds']:.0f} s")
    assert not summary["bad_blocks"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    chosen = parser.parse_args().device
    for measure in (hundred_gigabytes, idle_cpu, million_blocks):
        measure(chosen)
