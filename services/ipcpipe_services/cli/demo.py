"""`ipcpipe demo`."""

from typing import Annotated

import typer

from .options import Device, Json
from .running import run_command
from .view import DEFAULT_PORT, Port


def demo(
    device: Device = "auto",
    blocks: Annotated[int, typer.Option(min=1, help="How many blocks of 4 MiB to send.")] = 256,
    view: Annotated[
        bool, typer.Option("--view", help="Instead, show a made-up radio band on a live page.")
    ] = False,
    port: Port = DEFAULT_PORT,
    json: Json = False,
) -> None:
    """Run a producer and a consumer as two processes, and check every byte."""
    from ..ops.demo import demo as run_demo
    from ..ops.demo import demo_with_view

    if view:
        run_command(json, lambda stop: demo_with_view(device, port, stop))
    else:
        run_command(json, lambda stop: run_demo(device, blocks, stop))
