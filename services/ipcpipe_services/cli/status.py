"""`ipcpipe status`."""

from typing import Annotated

import typer

from ..outcome import BadUsage, Outcome
from ..stopping import Stop
from . import options
from .options import AnyRing, Json
from .running import run_command

Wait = Annotated[float, options.seconds("The longest wait for a block, to find a rate.")]
DEFAULT_WAIT = 3.0


def status(
    ring: AnyRing = None,
    reader: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Fail unless this reader is seated too.")
    ] = None,
    wait: Wait = DEFAULT_WAIT,
    json: Json = False,
) -> None:
    """Show rates, fill, losses and readers. With RING, fail unless it is live."""
    from ..ops import watch

    def run(stop: Stop) -> Outcome:
        if reader is not None and ring is None:
            raise BadUsage("--reader looks in one ring, so name that too.")
        return watch.status(ring, reader, wait, stop)

    run_command(json, run)
