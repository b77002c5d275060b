"""A run as a person sees it: a live table on a terminal, and a summary at the end."""

import time
from contextlib import suppress
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

import ipcpipe

from ..node import TOTALS
from ..ops.rates import RateMeter
from ..outcome import Summary
from ..terminal import errors, in_units, printable, readable
from .child import Child
from .ledger import Ledger, State
from .pipeline import Unit

_REFRESH_SECONDS = 0.25
_RATE_SECONDS = 2.0
_PLAIN_KEYS = (*TOTALS, "restarts", "device", "seconds", "skipped_blocks", "workers", "error")


class LiveTable:
    """Nothing on a pipe or in a log."""

    def __init__(self, children: list[Child], ledger: Ledger) -> None:
        self._children, self._ledger, self._due = children, ledger, 0.0
        self._meters: dict[str, RateMeter] = {}
        self._live = Live(console=errors, transient=True, auto_refresh=False, redirect_stdout=False)

    def __enter__(self) -> Self:
        if errors.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if errors.is_terminal:
            self._live.stop()

    def update(self) -> None:
        if errors.is_terminal and time.monotonic() >= self._due:
            self._due = time.monotonic() + _REFRESH_SECONDS
            table = _table(
                "node", "state", "pid", "rate", "blocks", "lost rows", "fill", "restarts"
            )
            rows = [(unit, child) for child in self._children for unit in child.units]
            for unit, child in sorted(rows, key=lambda row: row[0].index):
                table.add_row(*self._row(unit, child))
            self._live.update(table, refresh=True)

    def _row(self, unit: Unit, child: Child) -> list[Text | str]:
        so_far, state, now = self._ledger.progress(unit), self._ledger.state(unit), time.monotonic()
        ring = ipcpipe.RingStatus(unit.name, "absent")
        with suppress(ipcpipe.RingError):
            ring = ipcpipe.status(unit.name)
        if not unit.node.inputs and so_far.has_ring:
            so_far.add_ring(0, ring)
        meter = self._meters.setdefault(unit.name, RateMeter(_RATE_SECONDS, now, so_far.bytes))
        meter.update(now, so_far.bytes)
        word = "draining" if state is State.ENDED else state.name.lower()
        if state < State.FINISHED and child.process is None:
            word = "restarting"
        lost, lag = (
            so_far.missing_rows + so_far.dropped_rows,
            max((g.lag for g in ring.groups), default=0),
        )
        return [
            Text(unit.name, "dim" if unit.is_worker else "bold"),
            Text(word, "red" if word in ("failed", "restarting") else "green"),
            str(child.process.pid) if child.process else "",
            in_units(max(0.0, meter.bytes_per_second), "B/s"),
            f"{so_far.blocks:,}",
            Text(f"{lost:,}", "red" if lost else ""),
            f"{lag}/{ring.slots}" if ring.groups else "",
            str(child.restarts),
        ]


def summary_view(nodes: dict[str, Summary]) -> RenderableType:
    table = _table("node", "device", "blocks", "rows", "missing", "dropped", "restarts")
    notes = []
    for name, node in nodes.items():
        keys = ("device", "blocks", "rows", "missing_rows", "dropped_rows", "restarts")
        table.add_row(Text(name, "bold"), *(Text(readable(node.get(key))) for key in keys))
        if own := [
            f"{key.replace('_', ' ')} {readable(node[key])}"
            for key in node
            if key not in _PLAIN_KEYS
        ]:
            notes.append(Text.assemble((name, "bold"), printable(f": {', '.join(own)}")))
    return Group(table, *notes)


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for place, heading in enumerate(headings):
        table.add_column(heading, justify="left" if place < 2 else "right", overflow="fold")
    return table
