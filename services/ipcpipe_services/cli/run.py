"""`ipcpipe run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..outcome import BadUsage, Outcome
from ..stopping import Stop
from .options import EveryDevice, Json, PipelineFile
from .running import run_command

if TYPE_CHECKING:
    from ..runner.pipeline import Pipeline


def run(
    file: PipelineFile,
    check: Annotated[
        bool, typer.Option("--check", help="Only check it, and print its graph.")
    ] = False,
    device: EveryDevice = None,
    json: Json = False,
    # For the supervisor and for an exported file, which start each process by itself.
    process: Annotated[str | None, typer.Option(hidden=True)] = None,
    ledger: Annotated[str | None, typer.Option(hidden=True)] = None,
    supervisor: Annotated[int | None, typer.Option(hidden=True)] = None,
    health: Annotated[bool, typer.Option("--health", hidden=True)] = False,
) -> None:
    """Run a pipeline file, and restart what crashes."""
    from ..runner import checks
    from ..runner.process import die_with
    from ..runner.supervisor import supervise
    from .pipeline_commands import read_pipeline

    if supervisor is not None:
        die_with(supervisor)
    if process is not None and ledger is not None:
        return run_command(json, lambda stop: _run_one(file, device, process, ledger, health, stop))
    pipeline: Pipeline | Exception
    try:
        pipeline = read_pipeline(file, device)
    except Exception as error:
        pipeline = error

    def run_all(stop: Stop) -> Outcome:
        if isinstance(pipeline, Exception):
            raise pipeline
        if check:
            return checks.check(pipeline)
        again = [*([] if device is None else ["--device", device]), str(pipeline.path)]
        return supervise(pipeline, again, stop)

    nodes = () if check or isinstance(pipeline, Exception) else pipeline.nodes.values()
    run_command(json, run_all, report_on_stderr=any(node.what == "cat" for node in nodes))


def _run_one(
    file: Path, device: str | None, name: str, ledger_path: str, health: bool, stop: Stop
) -> Outcome:
    from ..runner.ledger import PIPELINE, Ledger
    from ..runner.process import Process, is_healthy
    from .pipeline_commands import read_pipeline

    ledger = Ledger.open(ledger_path)
    text = ledger.read(None, PIPELINE)
    pipeline = read_pipeline(file, device, text)
    if text is None:
        ledger.write(None, PIPELINE, pipeline.text)
    if name not in pipeline.processes:
        raise BadUsage(
            f"the run that is under way has no process {name!r}. Stop it all, and start again."
        )
    return (
        is_healthy(pipeline, name, ledger)
        if health
        else Process(pipeline, name, ledger, stop).run()
    )
