"""`ipcpipe view`."""

from typing import Annotated

import typer

from .options import Json
from .running import run_command

Port = Annotated[int, typer.Option(min=0, max=65535, help="The page's port. 0 takes a free one.")]
DEFAULT_PORT = 9465


def view(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A host name that browsers may use. Repeat it for more."),
    ] = None,
    json: Json = False,
) -> None:
    """Serve a live page: a graph of the rings, and a waterfall of the one that you choose."""
    from ..ops.view import Address, serve

    run_command(json, lambda stop: serve(Address(host, port, allow_host or ()), stop))
