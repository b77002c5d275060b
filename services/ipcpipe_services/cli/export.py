"""`ipcpipe export`."""

import os
import re
import sys
from contextlib import redirect_stdout
from typing import Annotated, Literal

import typer

from ..outcome import BadUsage, Outcome
from ..stopping import Stop
from ..terminal import say
from .options import EveryDevice, PipelineFile, parse_size
from .running import run_command


def export(
    kind: Annotated[
        Literal["compose", "kubernetes"],
        typer.Argument(metavar="KIND", help="compose or kubernetes."),
    ],
    file: PipelineFile,
    device: EveryDevice = None,
    image: Annotated[
        str | None,
        typer.Option(help="kubernetes: by default ipcpipe:local, which is never pulled."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(help="kubernetes: starts each object's name. By default, from the file's."),
    ] = None,
    claim: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[HOST=]NAME", help="kubernetes: the volume claim for a host's files."
        ),
    ] = None,
    block_bytes: Annotated[
        list[str] | None,
        typer.Option(metavar="RING=BYTES", help="kubernetes: a block's size, to size /dev/shm."),
    ] = None,
) -> None:
    """Print a pipeline file in the form that another supervisor takes."""
    from ..runner.checks import check_code
    from ..runner.compose import compose_file
    from ..runner.kubernetes import manifests
    from ..runner.kubernetes.plan import ExportOptions, plan_for
    from .pipeline_commands import read_all_hosts, read_pipeline

    def run(stop: Stop) -> Outcome:
        options = ExportOptions(name, _image(image), device, _sizes(block_bytes), _claims(claim))
        if kind == "compose" and options != ExportOptions(device=device):
            raise BadUsage(
                "--image, --name, --claim and --block-bytes are for kubernetes. A compose file "
                "takes IMAGE and SHM_SIZE from its environment."
            )
        notes = []
        with redirect_stdout(sys.stderr):  # The user's modules may print as they are imported.
            pipeline = (read_pipeline if kind == "compose" else read_all_hosts)(file, device)
            os.chdir(pipeline.path.parent)
            check_code(pipeline)
            if kind == "kubernetes":
                plan = plan_for(pipeline, options)
                text, notes = manifests(plan), list(plan.notes())
            else:
                text = compose_file(pipeline, device)
        print(text, end="")
        for note in notes:
            say(note)
        return Outcome()

    run_command(False, run)


def _image(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[\w.:/@\[\]-]+", text, re.ASCII):
        raise BadUsage(f"--image {text!r} is no image's name. Write it like REGISTRY/NAME:TAG.")
    return text


def _claims(texts: list[str] | None) -> dict[str | None, str]:
    return {host or None: name for host, _, name in (text.rpartition("=") for text in texts or [])}


def _sizes(texts: list[str] | None) -> dict[str, int]:
    sizes = {}
    for text in texts or []:
        ring, _, size = text.partition("=")
        try:
            sizes[ring] = parse_size(size)
        except typer.BadParameter:
            raise BadUsage(
                f"--block-bytes {text!r} is not a ring and a size. Write it like rx=16MiB."
            ) from None
    return sizes
