"""The commands for watching and mending a host's pipelines."""

from collections.abc import Callable
from typing import Annotated

import typer
from rich.text import Text

import ipcpipe

from . import doctor as examination
from . import options, watch
from .options import Device, Json
from .outcome import BadUsage, Outcome
from .running import run_command
from .stopping import Stop


def _parse_ring(text: str) -> str:
    try:
        ipcpipe.status(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    except ipcpipe.RingError:
        pass  # The name is good, and the command will say what is wrong with the ring.
    return text


AnyRing = Annotated[
    str | None, typer.Argument(metavar="[RING]", parser=_parse_ring, help="By default, every ring.")
]


def status(
    ring: AnyRing = None,
    reader: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Fail unless this reader is seated too.")
    ] = None,
    json: Json = False,
) -> None:
    """Show rates, fill, losses and readers. With RING, fail unless it is live."""

    def run(stop: Stop) -> Outcome:
        if reader is not None and ring is None:
            raise BadUsage("--reader looks in one ring, so name that too.")
        return watch.status(ring, reader, stop)

    run_command(json, run)


def top(
    ring: AnyRing = None,
    interval: Annotated[float, options.positive("SECONDS", "Between updates.")] = 1.0,
    json: Json = False,
) -> None:
    """Show the status, live."""
    run_command(json, lambda stop: watch.top(ring, interval, stop))


def metrics(
    ring: AnyRing = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 9464,
    json: Json = False,
) -> None:
    """Serve the status to Prometheus."""
    from .metrics import serve  # Its web server would slow every other command's start.

    run_command(json, lambda stop: serve(ring, host, port, stop))


def doctor(device: Device = "auto", json: Json = False) -> None:
    """Check this host, with a real exchange between two processes."""
    run_command(json, lambda stop: examination.doctor(device, stop))


def clean(ring: AnyRing = None, json: Json = False) -> None:
    """Remove what dead writers left in /dev/shm. Live rings are never touched."""

    def run(_: Stop) -> Outcome:
        removed = ipcpipe.clean(ring)
        said = f"Removed {', '.join(removed)}" if removed else "Nothing to remove."
        return Outcome({"removed": removed}, view=Text(said))

    run_command(json, run)


COMMANDS: list[Callable[..., None]] = [status, top, metrics, doctor, clean]
