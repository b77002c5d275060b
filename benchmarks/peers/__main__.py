"""ipcpipe and its peers on one job, beside a bare pinned copy. Prints a table in Markdown.

python -m benchmarks.peers [--output results.json] [--plot peers.png]
"""

import argparse
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ipcpipe_services.ops.bench import bare_copy_rate, hardware

from . import report, with_iceoryx2, with_ipcpipe, with_torch, with_zmq
from .crew import Crew
from .job import Job, Transport

TRANSPORTS: dict[str, Callable[[int], Transport]] = {
    "ipcpipe": lambda _: with_ipcpipe.Ring(),
    "ipcpipe-spin": lambda _: with_ipcpipe.Ring(spin=True),
    "ipcpipe-batch": lambda _: with_ipcpipe.BatchedRing(writer_too=True),
    "ipcpipe-batch-1024": lambda _: with_ipcpipe.BatchedRing(writer_too=True),
    "ipcpipe-read-batch": lambda _: with_ipcpipe.BatchedRing(writer_too=False),
    "ipcpipe-read-batch-1ms": lambda _: with_ipcpipe.BatchedRing(writer_too=False, batch_wait=1e-3),
    "torch-ring": with_torch.SharedRing,
    "torch-queue": with_torch.TensorQueue,
    "iceoryx2": lambda _: with_iceoryx2.Samples(),
    "pyzmq": lambda _: with_zmq.Sockets(),
}
# To show what merging earns. They run only when they are named.
EXPERIMENTS: dict[str, Callable[[int], Transport]] = {
    "unmerged-uploads": lambda _: with_ipcpipe.without_merged_uploads(),
    "unmerged-releases": lambda _: with_ipcpipe.without_merged_releases(),
}
SLOTS = {"ipcpipe-batch-1024": 1024}
# Past these sizes a variant would show nothing new, or would take over 256 MiB.
LARGEST = {name: 1 << 20 for name in TRANSPORTS if "batch" in name} | dict.fromkeys(
    SLOTS, 256 << 10
)


def measure(transport: str, options: argparse.Namespace, note: Callable[..., None]) -> None:
    if transport == "bare":
        for nbytes in options.sizes:
            depth = Job("", nbytes, 0).depth
            rates = [
                bare_copy_rate("cuda:0", nbytes, depth, options.seconds) / nbytes
                for _ in range(options.repeats)
            ]
            note(nbytes, 0, [{"rate": rate} for rate in rates], hardware=hardware("cuda:0"))
        return
    counts = [1] if transport == "ipcpipe-spin" else options.readers
    crew = Crew((TRANSPORTS | EXPERIMENTS)[transport](max(counts)), max(counts))
    for nbytes in options.sizes:
        for readers in counts if nbytes <= LARGEST.get(transport, nbytes) else []:
            job = Job(
                f"peers-{os.getpid()}-{nbytes}-{readers}", nbytes, readers, SLOTS.get(transport)
            )
            note(nbytes, readers, crew.measure(job, options.seconds, options.repeats))
    crew.close()


def in_a_process_group(transport: str, options: argparse.Namespace) -> bool:
    """So that a peer that fails or hangs costs only its own rows."""

    def note(nbytes: int, readers: int, repeats: list[Any], **more: str) -> None:
        row = {"transport": transport, "bytes": nbytes, "readers": readers, "repeats": repeats}
        with options.output.open("a") as file:
            print(json.dumps(row | more), file=file)

    def run() -> None:
        os.setpgrp()
        try:
            measure(transport, options, note)
        except Exception:
            sys.excepthook(*sys.exc_info())
            os._exit(1)  # Or it would wait for its readers.

    process, started = multiprocessing.get_context("fork").Process(target=run), time.monotonic()
    process.start()
    try:
        while process.exitcode is None and time.monotonic() - started < options.limit:
            time.sleep(0.05)
        succeeded = process.exitcode == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    print(f"{transport}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    return succeeded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    everything = ["bare", *TRANSPORTS]
    parser.add_argument(
        "--transports", nargs="+", choices=[*everything, *EXPERIMENTS], default=everything
    )
    sizes = [4 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20]
    parser.add_argument("--sizes", nargs="+", type=int, default=sizes, help="in bytes")
    parser.add_argument("--readers", nargs="+", type=int, default=[1, 4, 8])
    parser.add_argument("--seconds", type=float, default=0.2, help="of each repeat")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limit", type=float, default=120, help="seconds for each transport")
    parser.add_argument("--output", type=Path, help="every measurement, as lines of JSON")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory() as folder:
        options.output = options.output or Path(folder, "results.json")
        options.output.write_text("")
        failed = [each for each in options.transports if not in_a_process_group(each, options)]
        results = report.load(options.output)
    print(report.tables(results))
    if options.plot:
        report.plot(results, options.plot)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


main()
