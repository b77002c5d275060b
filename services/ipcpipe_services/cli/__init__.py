"""The `ipcpipe` command. Each command is a module that turns its options into one call, and
imports what does the work only when it is run."""

import sys
from typing import Annotated

import typer

import ipcpipe

from ..terminal import say
from . import (
    bench,
    clean,
    consume,
    demo,
    doctor,
    export,
    metrics,
    produce,
    run,
    send,
    serve,
    status,
    top,
    view,
)

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Its columns cut the names of the variables short.
    context_settings={"auto_envvar_prefix": "IPCPIPE", "help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ipcpipe {ipcpipe.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, allow_from_autoenv=False, help="Print it."
        ),
    ] = False,
) -> None:
    """Named pipes for the GPU. Start with `ipcpipe demo`."""


for _command in (
    demo.demo,
    produce.produce,
    send.send,
    serve.serve,
    serve.keygen,
    consume.consume,
    run.run,
    export.export,
    bench.bench,
    status.status,
    top.top,
    view.view,
    metrics.metrics,
    doctor.doctor,
    clean.clean,
):
    app.command()(_command)


def run_command_line() -> int:
    try:
        exit_status = app(sys.argv[1:] or ["--help"], prog_name="ipcpipe", standalone_mode=False)
    except typer.TyperException as error:
        say(f"{error.format_message().rstrip('.')}. See --help.")
        exit_status = error.exit_code
    return int(exit_status or 0)
