"""What every command shares: stop signals, the summary, one line for a failure, the status."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout

import typer
from rich.console import Console

from ..data_output import reserve_for_data
from ..outcome import Outcome, describe
from ..stopping import Stop, stop_on_signals
from ..terminal import log_to_terminal, print_json, print_summary, say


def run_command(
    as_json: bool,
    command: Callable[[Stop], Outcome],
    *,
    clean_stdout: bool = False,
    report_on_stderr: bool = False,
) -> None:
    """With `clean_stdout`, standard output is the command's own, and we use standard error.

    With `report_on_stderr`, it is a child process's.
    """
    stop = stop_on_signals()
    log_to_terminal()
    try:
        if clean_stdout:
            reserve_for_data(stop)
        with redirect_stdout(sys.stderr if as_json and not clean_stdout else sys.stdout):
            outcome = command(stop)
    except Exception as error:
        outcome = Outcome(failure=error)
    with redirect_stdout(sys.stderr if clean_stdout or report_on_stderr else sys.stdout):
        _print_summary(outcome, as_json)
    if outcome.failure is not None:
        if not getattr(outcome.failure, "is_told", False):
            say(describe(outcome.failure))
        raise typer.Exit(getattr(outcome.failure, "exit_status", 1))


def _print_summary(outcome: Outcome, as_json: bool) -> None:
    failure = outcome.failure
    if as_json:
        print_json(outcome.summary | ({} if failure is None else {"error": describe(failure)}))
    elif outcome.view is not None:
        Console().print(outcome.view)
    elif outcome.summary:
        print_summary(outcome.summary)
