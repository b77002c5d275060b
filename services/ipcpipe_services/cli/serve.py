"""`ipcpipe serve` and `ipcpipe keygen`."""

from pathlib import Path
from typing import Annotated

import typer

from ..net.bridge import require_zeromq
from ..net.bridge.requests import DEFAULT_RESUME_SECONDS, MOST_BATCH, ServeRequest
from ..node import Node
from ..outcome import Outcome
from ..stopping import Stop
from . import options
from .options import Json, Keys, NamedRing, TrustedNetwork
from .running import run_command


def serve(
    ring: NamedRing,
    address: Annotated[
        str, typer.Argument(metavar="[tcp://ADDRESS:PORT]", help="Where to listen.")
    ] = "tcp://127.0.0.1:7460",
    keys: Keys = None,
    trusted_network: TrustedNetwork = False,
    resume_seconds: Annotated[
        float, options.seconds("How long a silent subscriber keeps its seat.")
    ] = DEFAULT_RESUME_SECONDS,
    reconnect: Annotated[
        bool, typer.Option("--reconnect", help="When the writer ends or dies, serve the next.")
    ] = False,
    batch: Annotated[
        int, typer.Option(min=1, max=MOST_BATCH, help="The most small blocks in a message.")
    ] = MOST_BATCH,
    json: Json = False,
) -> None:
    """Offer a ring to other hosts, which produce it from ring://HOST:PORT."""

    def run(stop: Stop) -> Outcome:
        require_zeromq()
        from ..net.bridge import server

        request = ServeRequest(
            ring, address, keys, trusted_network, resume_seconds, reconnect, batch
        )
        return server.serve(request, Node(), stop)

    run_command(json, run)


def keygen(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write them.")] = Path(
        "keys"
    ),
    json: Json = False,
) -> None:
    """Make the keys that `serve` and its subscribers share."""

    def run(stop: Stop) -> Outcome:
        require_zeromq()
        from ..net.bridge.keys import make_keys

        return Outcome({"files": list(map(str, make_keys(folder)))})

    run_command(json, run)
