"""`ipcpipe bench`."""

from typing import Annotated

import typer

from . import options
from .options import MAX_READERS, MAX_SLOTS, Device, Json, Slots
from .running import run_command


def bench(
    device: Device = "auto",
    block_bytes: Annotated[
        list[int] | None, options.size("Repeat it for more. By default 1MiB and 16MiB.")
    ] = None,
    readers: Annotated[
        list[int] | None,
        typer.Option(min=1, max=MAX_READERS, help="Repeat it. By default 1 and 4."),
    ] = None,
    slots: Slots = None,
    seconds: Annotated[float, options.positive("SECONDS", "For each measurement.")] = 2.0,
    batch: Annotated[
        int, typer.Option(min=1, max=MAX_SLOTS, help="Up to this many blocks a call, at both ends.")
    ] = 1,
    json: Json = False,
) -> None:
    """Measure throughput to other processes' kernels, beside a bare copy."""
    from ..ops import bench as benchmark

    sizes, counts = block_bytes or [1 << 20, 16 << 20], readers or [1, 4]
    plan = benchmark.Plan(sizes, counts, slots, seconds, batch)
    run_command(json, lambda stop: benchmark.bench(device, plan, stop))
