"""What a person sees. Text from users is never taken as markup or as escape codes."""

import json
import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

import ipcpipe

from .outcome import Summary

_RATE_KEYS = ("bytes", "seconds")
_MOST_NAMED = 16

# In a pipeline, the name of the node that a log line is from.
speaker: ContextVar[str | None] = ContextVar("speaker", default=None)

log = logging.getLogger("ipcpipe.services")
errors = Console(stderr=True, markup=False, emoji=False, highlight=False)


def printable(text: object) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def say(message: object) -> None:
    with suppress(OSError):  # A log that has gone away is no reason to end the stream.
        who = speaker.get()
        line = f"ipcpipe: {'' if who is None else f'[{who}] '}{printable(message)}"
        if errors.is_terminal:
            errors.print(line, soft_wrap=True)  # Above the progress line.
        else:
            os.write(2, f"{line}\n".encode(errors="backslashreplace"))


class _SayHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def log_to_terminal() -> None:
    logger = logging.getLogger("ipcpipe")
    logger.addHandler(_SayHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False


def in_units(value: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G", "T"):
        if abs(value) < 999.5 or prefix == "T":
            break
        value /= 1000
    return f"{value:.3g} {prefix}{unit}"


def in_words(inputs: list[str]) -> str:
    more = f" and {len(inputs) - _MOST_NAMED} more" if len(inputs) > _MOST_NAMED else ""
    return f"input{'s' * (len(inputs) > 1)} {', '.join(inputs[:_MOST_NAMED])}{more}"


@contextmanager
def progress(endpoint: ipcpipe.Reader | ipcpipe.Writer) -> Iterator[None]:
    """A live line on a terminal, drawn by another thread. Nothing on a pipe or in a log."""
    if not errors.is_terminal:
        yield
        return
    last = [time.monotonic(), 0]

    def line() -> Text:
        now, totals = time.monotonic(), endpoint.totals
        rate = (totals.bytes - last[1]) / max(now - last[0], 1e-3)
        last[:] = now, totals.bytes
        lost = totals.missing_rows + totals.dropped_rows
        return Text.assemble(
            (endpoint.name, "bold"),
            f" on {endpoint.device}  {totals.blocks:,} blocks  {in_units(totals.bytes, 'B')}  ",
            (in_units(rate, "B/s"), "green"),
            (f"  {lost:,} rows lost" if lost else "", "red"),
        )

    with Live(
        console=errors,
        get_renderable=line,
        refresh_per_second=2,
        transient=True,
        redirect_stdout=os.isatty(1),
    ):
        yield


def print_json(summary: Summary) -> None:
    print(json.dumps(as_plain(summary), allow_nan=False), flush=True)


def print_summary(summary: Summary) -> None:
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold")
    facts.add_column(overflow="fold")
    tables = []
    for key, value in as_plain(summary).items():
        if value and isinstance(value, list) and all(isinstance(row, dict) for row in value):
            tables.append(_table(value))
        else:
            facts.add_row(Text(_heading(key)), Text(readable(value)))
    if all(isinstance(summary.get(key), int | float) and summary[key] for key in _RATE_KEYS):
        facts.add_row("rate", in_units(summary["bytes"] / summary["seconds"], "B/s"))
    Console().print(facts, *tables)


def _table(rows: list[Summary]) -> Table:
    table = Table(box=None, pad_edge=False)
    for key in rows[0]:
        table.add_column(Text(_heading(key)), justify="right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(key, row.get(key))) for key in rows[0]))
    return table


def _cell(key: str, value: Any) -> str:
    if key.endswith("bytes_per_second") and isinstance(value, int | float):
        return in_units(value, "B/s")
    return readable(value)


def _heading(key: str) -> str:
    key = key.replace("bytes_per_second", "rate").replace("_per_second", "/s")
    return printable(key).replace("_", " ")


def readable(value: Any) -> str:
    if isinstance(value, list):
        return "  ".join(map(readable, value))
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 100 else f"{value:.4g}"
    if type(value) is int:
        return f"{value:,}"
    return "-" if value is None else printable(value)


def as_plain(value: Any) -> Any:
    """Whatever a user's stage returned, as strict JSON can hold it."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): as_plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
