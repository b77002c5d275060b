"""`ipcpipe status`."""

from typing import Annotated

import typer

from ..outcome import BadUsage, Outcome
from ..stopping import Stop
from .options import AnyRing, Json
from .running import run_command


def status(
    ring: AnyRing = None,
    reader: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Fail unless this reader is seated too.")
    ] = None,
    json: Json = False,
) -> None:
    """Show rates, fill, losses and readers. With RING, fail unless it is live."""
    from ..ops import watch

    def run(stop: Stop) -> Outcome:
        if reader is not None and ring is None:
            raise BadUsage("--reader looks in one ring, so name that too.")
        return watch.status(ring, reader, stop)

    run_command(json, run)
