"""`ipcpipe run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..outcome import BadUsage, Outcome
from ..stopping import Stop
from .options import EveryDevice, Json, Keys, PipelineFile, TrustedNetwork
from .running import run_command

if TYPE_CHECKING:
    from ..runner.hosts import Placement
    from ..runner.pipeline import Pipeline


def run(
    file: PipelineFile,
    check: Annotated[
        bool, typer.Option("--check", help="Only check it, and print its graph.")
    ] = False,
    device: EveryDevice = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Run only this host's share, and its bridges."),
    ] = None,
    address: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST=ADDRESS", help="In place of the file's. Repeat it for more."),
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="By default, this host's address.")
    ] = None,
    keys: Keys = None,
    trusted_network: TrustedNetwork = False,
    json: Json = False,
    # For the supervisor and for an exported file, which start each process by itself.
    process: Annotated[str | None, typer.Option(hidden=True)] = None,
    ledger: Annotated[str | None, typer.Option(hidden=True)] = None,
    supervisor: Annotated[int | None, typer.Option(hidden=True)] = None,
    health: Annotated[bool, typer.Option("--health", hidden=True)] = False,
) -> None:
    """Run a pipeline file, and restart what crashes."""
    if health and process is None and ledger is not None:
        from ..runner.health import run_is_healthy

        return run_command(json, lambda _: run_is_healthy(ledger))
    from ..runner import checks
    from ..runner.process import die_with
    from ..runner.supervisor import supervise
    from .pipeline_commands import read_pipeline

    def placement() -> "Placement | None":
        return _placement(host, listen, address or [], keys, trusted_network)

    if supervisor is not None:
        die_with(supervisor)
    if process is not None and ledger is not None:
        return run_command(
            json, lambda stop: _run_one(file, device, placement(), process, ledger, health, stop)
        )
    pipeline: Pipeline | Exception
    try:
        pipeline = read_pipeline(file, device, None, placement())
    except Exception as error:
        pipeline = error

    def run_all(stop: Stop) -> Outcome:
        if isinstance(pipeline, Exception):
            raise pipeline
        if check:
            return checks.check(pipeline)
        given = {"device": device, "host": host, "listen": listen, "keys": keys and keys.absolute()}
        again = [f"--{key}={value}" for key, value in given.items() if value is not None]
        again += [f"--address={each}" for each in address or []]
        again += ["--trusted-network"] * trusted_network
        return supervise(pipeline, [*again, str(pipeline.path)], stop, ledger)

    nodes = () if check or isinstance(pipeline, Exception) else pipeline.nodes.values()
    run_command(json, run_all, report_on_stderr=any(node.what == "cat" for node in nodes))


def _placement(
    host: str | None, listen: str | None, addresses: list[str], keys: Path | None, is_trusted: bool
) -> "Placement | None":
    from ..runner.hosts import Placement

    if host is None:
        if listen or addresses or keys or is_trusted:
            raise BadUsage("the whole file on one machine has no bridges. Give --host too.")
        return None
    pairs = [each.partition("=") for each in addresses]
    if not all(name and value and value.count(":") != 1 for name, _, value in pairs):
        raise BadUsage(
            "--address takes a host's name and its address with no port, like a=10.0.0.1."
        )
    by_host = {name: value for name, _, value in pairs}
    return Placement(host, listen, by_host, keys and keys.absolute(), is_trusted)


def _run_one(
    file: Path,
    device: str | None,
    placement: "Placement | None",
    name: str,
    ledger_path: str,
    health: bool,
    stop: Stop,
) -> Outcome:
    from ..runner.health import is_healthy
    from ..runner.ledger import PIPELINE, Ledger
    from ..runner.process import Process
    from .pipeline_commands import read_pipeline

    ledger = Ledger.open(ledger_path)
    text = ledger.read(None, PIPELINE)
    pipeline = read_pipeline(file, device, text, placement)
    if text is None:
        ledger.write(None, PIPELINE, pipeline.text)
    if name not in pipeline.processes:
        raise BadUsage(
            f"the run that is under way has no process {name!r}. Stop it all, and start again."
        )
    return (
        is_healthy(pipeline.processes[name], ledger)
        if health
        else Process(pipeline, name, ledger, stop).run()
    )
