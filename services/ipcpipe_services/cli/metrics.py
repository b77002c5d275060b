"""`ipcpipe metrics`."""

from typing import Annotated

import typer

from .options import AnyRing, Json
from .running import run_command


def metrics(
    ring: AnyRing = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 9464,
    old_names: Annotated[
        bool, typer.Option(help="Also serve ipcpipe_writer_counter_total, which promtool rejects.")
    ] = True,
    json: Json = False,
) -> None:
    """Serve the status to Prometheus."""
    from ..ops.metrics import serve

    run_command(json, lambda stop: serve(ring, host, port, old_names, stop))
