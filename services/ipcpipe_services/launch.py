"""The program's entry point."""

import sys

from .shortages import explain_shortage
from .standard_streams import complain, guard_streams, hold_closed_descriptors
from .stopping import stop_on_signals


def main() -> None:
    try:
        sys.exit(_run())
    except (OSError, ImportError) as error:
        if (shortage := explain_shortage(error)) is None:
            raise
        complain(shortage)
        sys.exit(1)


def _run() -> int:
    hold_closed_descriptors()
    stop = stop_on_signals()  # Before the slow imports, so that an early signal is a clean stop.
    output = guard_streams(stop.request)
    from .cli import run_command_line

    exit_status = run_command_line()
    if output is None:
        return exit_status
    sys.stdout.flush()
    return exit_status or int(output.has_failed)
