"""`ipcpipe demo`."""

from typing import Annotated

import typer

from .options import Device, Json
from .running import run_command


def demo(
    device: Device = "auto",
    blocks: Annotated[int, typer.Option(min=1, help="How many blocks of 4 MiB to send.")] = 256,
    json: Json = False,
) -> None:
    """Run a producer and a consumer as two processes, and check every byte."""
    from ..ops.demo import demo as run_demo

    run_command(json, lambda stop: run_demo(device, blocks, stop))
