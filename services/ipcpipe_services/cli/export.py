"""`ipcpipe export`."""

import os
import sys
from contextlib import redirect_stdout
from typing import Annotated, Literal

import typer

from ..outcome import Outcome
from ..stopping import Stop
from .options import EveryDevice, PipelineFile
from .running import run_command


def export(
    kind: Annotated[Literal["compose"], typer.Argument(metavar="KIND", help="compose.")],
    file: PipelineFile,
    device: EveryDevice = None,
) -> None:
    """Print a pipeline file in the form that another supervisor takes."""
    from ..runner.checks import check_code
    from ..runner.compose import compose_file
    from .pipeline_commands import read_pipeline

    def run(stop: Stop) -> Outcome:
        with redirect_stdout(sys.stderr):  # The user's modules may print as they are imported.
            pipeline = read_pipeline(file, device)
            os.chdir(pipeline.path.parent)
            check_code(pipeline)
            text = compose_file(pipeline, device)
        print(text, end="")
        return Outcome()

    run_command(False, run)
