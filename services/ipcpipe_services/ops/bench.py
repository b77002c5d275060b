"""`ipcpipe bench`: a ring's throughput, beside a bare copy measured in the same run."""

import secrets
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

import ipcpipe

from .. import pattern
from ..outcome import Failure, Outcome, Summary
from ..stages.verify import checker_for
from ..stopping import POLL_SECONDS, Stop
from ..terminal import errors
from .children import Child

_WARM_UP_SECONDS = 0.2
_FASTEST_LINK = 64e9


class _Stopped(Exception):
    pass


@dataclass(frozen=True)
class Plan:
    sizes: list[int]
    readers: list[int]
    slots: int | None
    seconds: float
    batch: int


def bench(device: str, plan: Plan, stop: Stop) -> Outcome:
    results, slots = [], plan.slots
    for block_bytes in plan.sizes:
        for count in plan.readers:
            ring = f"bench-{secrets.token_hex(4)}"
            try:
                with (
                    ipcpipe.create(ring, block_bytes, "u1", slots=slots, device=device) as writer,
                    errors.status(f"{block_bytes:,}-byte blocks, readers: {count}"),
                ):
                    device = writer.device
                    results.append(_measure(writer, count, plan, stop))
            except _Stopped:
                return Outcome({"device": device, "results": results})
    return Outcome({"device": device, "hardware": hardware(device), "results": results})


def read_every_block(reader: ipcpipe.Reader) -> Summary:
    """The readers' stage: a kernel checks every byte. An empty block asks for the time."""
    checker, block_bytes, slots = checker_for(reader.device), reader.shape[0], reader.slots
    summary: Summary = {}
    for block in reader:
        if block.rows:
            checker.check(block.array, block.seq % slots * block_bytes)
        if block.rows < block.count * block_bytes:
            summary = {"bad_blocks": checker.bad_blocks(), "finished": time.monotonic()}
    return summary


def _measure(writer: ipcpipe.Writer, count: int, plan: Plan, stop: Stop) -> Summary:
    block_bytes = writer.shape[0]
    # One core cannot write as fast as the link carries, so each slot is filled just once.
    for slot in range(writer.slots):
        with writer.claim() as block:
            pattern.fill(block.array, slot * block_bytes)
    # The bare copies are as large as ours can be.
    batch = min(plan.batch, writer.slots)
    copies = writer.slots // batch
    bare_rate = bare_copy_rate(writer.device, batch * block_bytes, copies, plan.seconds, stop)
    with ExitStack() as stack:
        stage = f"{__name__}:{read_every_block.__name__}"
        command = ("consume", writer.name, stage, "--batch", batch)
        children = [stack.enter_context(Child(*command)) for _ in range(count)]
        while len(ipcpipe.status(writer.name).readers) < count:
            _check_on(children, stop)
            time.sleep(POLL_SECONDS)
        _send_for(_WARM_UP_SECONDS, writer, batch, stop)
        while any(reader.lag for reader in ipcpipe.status(writer.name).readers):
            _check_on(children, stop)
        started = time.monotonic()
        blocks = _send_for(plan.seconds, writer, batch, stop)
        writer.close()
        reports = [child.summary() for child in children]
    if any(report["bad_blocks"] for report in reports):
        raise Failure("a reader found wrong bytes, so there is no result. Please report this.")
    elapsed = max(report["finished"] for report in reports) - started
    return {
        "block_bytes": block_bytes,
        "readers": count,
        "slots": writer.slots,
        "batch": batch,
        "blocks_per_second": round(blocks / elapsed),
        "bytes_per_second": round(blocks * block_bytes / elapsed),
        "bare_bytes_per_second": round(bare_rate),
        "percent_of_bare": round(100 * blocks * block_bytes / elapsed / bare_rate, 1),
    }


def _check_on(children: list[Child], stop: Stop) -> None:
    if stop.requested:
        raise _Stopped
    if any(child.has_ended(0.001) for child in children):
        raise Failure("a reader left before the benchmark was over. Run it again.")


def _send_for(seconds: float, writer: ipcpipe.Writer, batch: int, stop: Stop) -> int:
    blocks, deadline = 0, time.monotonic() + seconds
    while time.monotonic() < deadline:
        if stop.requested:
            raise _Stopped
        block = writer.claim(blocks=batch)
        block.publish()
        blocks += block.count
    with writer.claim() as marker:
        marker.rows = 0
    return blocks


def bare_copy_rate(
    device: str, block_bytes: int, slots: int, seconds: float, stop: Stop | None = None
) -> float:
    """Copies of one block's size, back to back in one process: pinned to device on a GPU."""
    source, copy, wait = _bare_copier(device, block_bytes, slots)
    pattern.fill(source, 0)
    for duration in (seconds / 5, seconds):
        blocks, started = 0, time.monotonic()
        while time.monotonic() - started < duration and not (stop and stop.requested):
            for slot in range(slots):
                copy(slot * block_bytes)
            blocks += slots
            if blocks * block_bytes > duration * _FASTEST_LINK:  # Queued, and enough.
                break
        wait()
    return blocks * block_bytes / (time.monotonic() - started)


def _bare_copier(device: str, nbytes: int, slots: int) -> tuple[Any, Any, Any]:
    if device == "cpu":
        source, target = np.empty((2, slots * nbytes), np.uint8)
        return source, lambda at: np.copyto(target[at : at + nbytes], source[at : at + nbytes]), int
    import cupy
    import cupyx

    cupy.cuda.Device(int(device.removeprefix("cuda:"))).use()
    runtime, stream = cupy.cuda.runtime, cupy.cuda.Stream(non_blocking=True)
    source, target = cupyx.empty_pinned(slots * nbytes, np.uint8), cupy.empty(slots * nbytes, "u1")
    host, kind = source.ctypes.data, runtime.memcpyHostToDevice

    def copy(at: int) -> None:
        runtime.memcpyAsync(target.data.ptr + at, host + at, nbytes, kind, stream.ptr)

    return source, copy, stream.synchronize


def hardware(device: str) -> str:
    if device == "cpu":
        return "CPU"
    import cupy

    properties = cupy.cuda.runtime.getDeviceProperties(int(device.removeprefix("cuda:")))
    return str(properties["name"].decode())
