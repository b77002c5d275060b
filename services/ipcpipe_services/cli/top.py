"""`ipcpipe top`."""

from typing import Annotated

from . import options
from .options import AnyRing, Json
from .running import run_command
from .status import DEFAULT_WAIT, Wait


def top(
    ring: AnyRing = None,
    interval: Annotated[float, options.positive("SECONDS", "Between updates.")] = 1.0,
    wait: Wait = DEFAULT_WAIT,
    json: Json = False,
) -> None:
    """Show the status, live."""
    from ..ops import watch

    run_command(json, lambda stop: watch.top(ring, interval, wait, stop))
