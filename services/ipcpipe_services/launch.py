"""The program's entry point."""

from .stopping import stop_on_signals


def main() -> None:
    stop_on_signals()  # Before the slow imports, so that an early signal is a clean stop too.
    from .cli import run_command_line

    run_command_line()
