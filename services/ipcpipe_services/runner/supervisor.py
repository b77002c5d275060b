"""`ipcpipe run`: starting a pipeline's processes, and restarting them until it has drained."""

import json
import math
import os
import selectors
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import ipcpipe

from ..node import TOTALS
from ..outcome import BadUsage, Failure, Outcome, Summary
from ..stopping import POLL_SECONDS, Stop, on_signal
from ..terminal import log
from .child import Child, command_to_run, environment
from .health import beat
from .ledger import CAUSE, ERROR, PIPELINE, SUMMARY, Ledger, State
from .pipeline import Pipeline, Unit
from .table import LiveTable, summary_view

_SLOW_DRAIN_SECONDS = 5.0
_WIND_DOWN_SECONDS = 10.0  # After a failure, how long the rest may go without a block.


def supervise(
    pipeline: Pipeline, arguments: list[str], stop: Stop, ledger_path: str | None = None
) -> Outcome:
    """`arguments` name the file to `ipcpipe run` again. A probe can read a ledger with a path."""
    ledger = _new_ledger(ledger_path)
    _check_in_another_process(arguments)
    for name in pipeline.units:
        if (ring := ipcpipe.status(name)).state == "live":
            raise Failure(
                f"ring {name!r} already has a live writer (pid {ring.pid}). Stop that, or rename "
                "the node."
            )
    if stop.requested:
        return Outcome({"nodes": {}})
    ledger.write(None, PIPELINE, pipeline.text)  # So that editing the file changes no restart.
    children = [Child(pipeline, name, ledger, arguments) for name in pipeline.processes]
    started = time.monotonic()
    with ExitStack() as stack:
        if ledger_path is not None:
            stack.callback(Path(ledger_path).unlink, missing_ok=True)
        for name in pipeline.units:
            stack.callback(ipcpipe.clean, name)
        for child in children:
            stack.callback(child.kill)
        _look_after(children, ledger, stop, stack.enter_context(LiveTable(children, ledger)))
    restarts = {unit.name: child.restarts for child in children for unit in child.units}
    nodes = {}
    for name, node in pipeline.nodes.items():
        nodes[name] = _summary_of(pipeline.units[name], ledger, restarts[name])
        if workers := pipeline.workers_of(node):
            each = [_summary_of(unit, ledger, restarts[unit.name]) for unit in workers]
            nodes[name]["restarts"] += sum(worker["restarts"] for worker in each)
            nodes[name]["workers"] = each
    cause = ledger.read(None, CAUSE)
    summary = {"seconds": time.monotonic() - started, "nodes": nodes}
    return Outcome(summary, cause and Failure(cause), summary_view(nodes))


def _new_ledger(path: str | None) -> Ledger:
    if path is None:
        return Ledger(os.memfd_create("ipcpipe-ledger"))
    ledger = Ledger.open(path)
    if not ledger.try_to_own(None):
        raise Failure(f"another run has the ledger {path}. Stop that, or name another file.")
    if any(os.pread(ledger.fd, 4096, 0)[1:]):  # A ledger has nothing there.
        raise BadUsage(f"{path} is not a ledger. Name a file that does not exist.")
    os.ftruncate(ledger.fd, 0)
    return ledger


def _check_in_another_process(arguments: list[str]) -> None:
    """The user's code may take GPU memory as it is imported, and would keep it here all the run."""
    ended = subprocess.run(
        command_to_run("--check", "--json", *arguments),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=environment(),
        start_new_session=True,
    )
    if ended.returncode:
        *earlier, last = ended.stderr.decode(errors="backslashreplace").splitlines() or [""]
        for line in earlier:
            log.warning("%s", line.removeprefix("ipcpipe: "))
        with suppress(ValueError, LookupError):
            raise BadUsage(json.loads(ended.stdout.splitlines()[-1])["error"])
        raise Failure(f"checking its stages ended with status {ended.returncode}: {last}")


def _look_after(children: list[Child], ledger: Ledger, stop: Stop, table: LiveTable) -> None:
    triggers: list[None] = []
    on_signal(signal.SIGUSR1, lambda: triggers.append(None))
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As nohup leaves it.
        on_signal(signal.SIGHUP, stop.request)
    pipeline_units = [unit for child in children for unit in child.units]
    last_block, name_them_at = (-1, 0.0), math.inf
    with selectors.DefaultSelector() as logs:
        for child in children:
            logs.register(child.log, selectors.EVENT_READ, child)
        while not all(child.is_over for child in children):
            beat(ledger, pipeline_units)
            for child in children:
                child.look_after()
            if stop.requested and not ledger.is_stopping:
                log.info("stopping the sources, and draining. A second signal ends it at once")
                ledger.stop_the_sources()
                name_them_at = time.monotonic() + _SLOW_DRAIN_SECONDS
            if time.monotonic() >= name_them_at:
                name_them_at = math.inf
                left = [child.name for child in children if not child.is_over]
                log.info("still waiting for %s", ", ".join(left))
            if triggers:
                triggers.clear()
                for child in children:
                    child.pass_on_a_trigger()
            if ledger.is_stopping and ledger.read(None, CAUSE) is not None:
                blocks = sum(
                    ledger.progress(unit).blocks for each in children for unit in each.units
                )
                if blocks != last_block[0]:
                    last_block = blocks, time.monotonic()
                elif time.monotonic() - last_block[1] > _WIND_DOWN_SECONDS:
                    return
            with suppress(OSError):  # The terminal may have gone.
                table.update()
            for key, _ in logs.select(POLL_SECONDS / 2):
                key.data.pass_on_its_log()


def _summary_of(unit: Unit, ledger: Ledger, restarts: int) -> Summary:
    progress = ledger.progress(unit)
    summary = {key: getattr(progress, key) for key in TOTALS} | (ledger.read(unit, SUMMARY) or {})
    if ledger.state(unit) is State.FAILED:
        summary["error"] = ledger.read(unit, ERROR)
    return summary | {"restarts": restarts}
