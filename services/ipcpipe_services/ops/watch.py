"""`ipcpipe status` and `top`: every ring's rate, fill and losses, and who holds it back."""

import time
from dataclasses import asdict

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

import ipcpipe

from ..outcome import Failure, Outcome, Summary
from ..stopping import Stop
from ..terminal import in_units, printable

_SAMPLE_SECONDS = 0.2
_BAR_CELLS = 10


def look_at(name: str | None) -> list[Summary]:
    """One ring, or all. One that cannot be read is shown as such, and hides no other."""
    rings = []
    for each in ipcpipe.rings() if name is None else [name]:
        try:
            ring = asdict(ipcpipe.status(each))
        except ipcpipe.RingError as error:
            unreadable = {"state": "unreadable", "problem": str(error)}
            ring = asdict(ipcpipe.RingStatus(each, "absent")) | unreadable
        lags = [reader["lag"] for reader in ring["readers"] if not reader["lossy"]]
        ring["full_slots"] = min(max(lags, default=0), ring["slots"])
        if ring["state"] != "absent" or name is not None:
            rings.append(ring)
    return rings


class Watcher:
    """Adds each ring's rate since the last look."""

    def __init__(self, name: str | None) -> None:
        self._name = name
        self._last: dict[tuple[str, int], int] = {}
        self._when = 0.0
        self.look()

    def look(self) -> list[Summary]:
        rings, now = look_at(self._name), time.monotonic()
        for ring in rings:
            sent = ring["bytes"] - self._last.get((ring["name"], ring["pid"]), ring["bytes"])
            ring["bytes_per_second"] = round(max(0, sent) / (now - self._when))
        self._last, self._when = {(r["name"], r["pid"]): r["bytes"] for r in rings}, now
        return rings


def status(name: str | None, reader: str | None, stop: Stop) -> Outcome:
    watcher = Watcher(name)
    stop.sleep(_SAMPLE_SECONDS)
    rings = watcher.look()
    outcome = Outcome({"rings": rings} if name is None else rings[0], view=render(rings))
    if name is None:
        return outcome
    ring = rings[0]
    if ring["state"] != "live":
        problem = ring.get("problem", f"ring {name!r} is {ring['state']}. Start its producer.")
        outcome.failure = Failure(problem)
    elif reader is not None and all(each["label"] != reader for each in ring["readers"]):
        outcome.failure = Failure(f"ring {name!r} has no reader {reader!r}. Start that consumer.")
    return outcome


def top(name: str | None, interval: float, stop: Stop) -> Outcome:
    """On a terminal, until it is stopped. Elsewhere there is nothing to redraw, so just once."""
    console, watcher = Console(), Watcher(name)
    stop.sleep(_SAMPLE_SECONDS)
    rings = watcher.look()
    if console.is_terminal:
        with Live(console=console, screen=True, auto_refresh=False) as live:
            while not stop.requested:
                title = Text(f"ipcpipe top  {time.strftime('%H:%M:%S')}  Ctrl-C quits\n", "dim")
                live.update(Group(title, render(rings)), refresh=True)
                stop.sleep(interval)
                rings = rings if stop.requested else watcher.look()
    return Outcome({"rings": rings}, view=render(rings))


def render(rings: list[Summary]) -> RenderableType:
    if not rings:
        return Text("There are no rings in /dev/shm.")
    parts: list[RenderableType] = []
    for ring in rings:
        parts += [Text(), *_ring_lines(ring)]
        if ring["readers"]:
            parts.append(_reader_table(ring))
    return Group(*parts[1:])


def _ring_lines(ring: Summary) -> list[Text]:
    colour = "green" if ring["state"] == "live" else "red"
    title = Text.assemble((ring["name"], "bold"), "  ", (ring["state"], colour))
    if not ring["slots"]:
        return [title.append(f"  {printable(ring.get('problem', ''))}")]
    title.append(
        printable(f"  pid {ring['pid']}  {ring['device']}  {ring['shape']} {ring['dtype']}")
    )
    cells = -(-_BAR_CELLS * ring["full_slots"] // ring["slots"])
    flow = Text.assemble(
        (f"  {in_units(ring['bytes_per_second'], 'B/s')}", "bold"),
        f"  {in_units(ring['bytes'], 'B')} in {ring['blocks']:,} blocks  ",
        f"fill [{'#' * cells:.<{_BAR_CELLS}}] {ring['full_slots']}/{ring['slots']}",
    )
    lost = ring["missing_rows"] or ring["dropped_rows"]
    losses = f"  rows missing {ring['missing_rows']:,}  dropped {ring['dropped_rows']:,}"
    lines = [title, flow, Text(losses, "red" if lost else "")]
    if counted := [f"{key} {value:,}" for key, value in ring["counters"].items() if value]:
        lines.append(Text(printable("  " + "  ".join(counted))))
    return lines


def _reader_table(ring: Summary) -> Table:
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    for heading in ("reader", "pid", "device", "lag", "skipped", ""):
        justify_left = heading in ("reader", "device", "")
        table.add_column(heading, justify="left" if justify_left else "right", overflow="fold")
    for reader in ring["readers"]:
        note = Text("lossy" if reader["lossy"] else "")
        table.add_row(
            Text(printable(reader["label"])),
            str(reader["pid"]),
            Text(printable(reader["device"])),
            f"{reader['lag']:,}",
            f"{reader['skipped_blocks']:,}",
            Text("holds the writer back", "bold red") if reader["holds_writer"] else note,
        )
    return table
