"""`ipcpipe status` and `top`: every ring's rate, fill and losses, and who holds it back."""

import math
import time
from dataclasses import asdict
from itertools import compress

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

import ipcpipe

from ..outcome import Failure, Outcome, Summary
from ..stopping import Stop
from ..terminal import in_units, in_words, printable
from .rates import RateMeter

_SAMPLE_SECONDS = 0.2
_LOOK_SECONDS = 0.02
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
        lags += [group["lag"] for group in ring["groups"]]
        ring["full_slots"] = min(max(lags, default=0), ring["slots"])
        if ring["state"] != "absent" or name is not None:
            rings.append(ring)
    return rings


def input_labels(ring: Summary) -> list[str]:
    """From its metadata, if that names each input. Otherwise they are numbered."""
    count, named = (
        len(next(iter(ring["input_counters"].values()), ())),
        ring["metadata"].get("inputs"),
    )
    is_usable = isinstance(named, list) and len(set(map(str, named))) == len(named) == count
    return list(map(str, named if is_usable else range(count)))


def absent_inputs(ring: Summary) -> dict[str, list[str]]:
    """By the reason: the writer keeps a counter such as `is_silent` for each."""
    return {
        name.removeprefix("is_"): list(compress(input_labels(ring), values))
        for name, values in ring["input_counters"].items()
        if name.startswith("is_") and any(values)
    }


class Watcher:
    """Looks often enough to see when blocks arrive, and adds each ring's rate."""

    def __init__(self, name: str | None, span: float, stop: Stop) -> None:
        self._name, self._span, self._stop = name, span, stop
        self._meters: dict[tuple[str, int], RateMeter] = {}
        self._look()

    def watch_for(self, seconds: float) -> list[Summary]:
        deadline = time.monotonic() + seconds
        while not self._stop.requested and (left := deadline - time.monotonic()) > 0:
            self._stop.sleep(min(left, _LOOK_SECONDS))
            self._look()
        return self._rings

    def measure(self, patience: float) -> list[Summary]:
        """Until each ring has a rate, or has had no block for `patience` seconds."""
        deadline = time.monotonic() + 2 * patience
        self.watch_for(_SAMPLE_SECONDS)
        while not self._stop.requested and time.monotonic() < deadline:
            if not any(self._may_flow(ring, patience) for ring in self._rings):
                break
            self.watch_for(_LOOK_SECONDS)
        return self._rings

    def _may_flow(self, ring: Summary, patience: float) -> bool:
        meter = self._meters[ring["name"], ring["pid"]]
        has_begun = ring["state"] == "live" and ring["blocks"] > 0
        return has_begun and not meter.is_measured and meter.idle_seconds < patience

    def _look(self) -> None:
        rings, now, meters = look_at(self._name), time.monotonic(), {}
        for ring in rings:
            key = ring["name"], ring["pid"]
            meter = self._meters.get(key)
            if meter is None or ring["bytes"] < meter.total:  # The process has made it anew.
                meter = RateMeter(self._span, now, ring["bytes"])
            meter.update(now, ring["bytes"])
            meters[key] = meter
            ring["bytes_per_second"] = math.ceil(meter.bytes_per_second)
            ring["idle_seconds"] = round(meter.idle_seconds, 2)
        self._rings, self._meters = rings, meters


def status(name: str | None, reader: str | None, patience: float, stop: Stop) -> Outcome:
    rings = Watcher(name, _SAMPLE_SECONDS, stop).measure(patience)
    if name is None:
        return _all_rings(rings)
    ring = rings[0]
    outcome = Outcome(ring, view=render(rings))
    if ring["state"] != "live":
        problem = ring.get("problem", f"ring {name!r} is {ring['state']}. Start its producer.")
        outcome.failure = Failure(problem)
    elif reader is not None and all(each["label"] != reader for each in ring["readers"]):
        outcome.failure = Failure(f"ring {name!r} has no reader {reader!r}. Start that consumer.")
    return outcome


def top(name: str | None, interval: float, patience: float, stop: Stop) -> Outcome:
    """On a terminal, until it is stopped. Elsewhere there is nothing to redraw, so just once."""
    console = Console()
    if not console.is_terminal:
        return _all_rings(Watcher(name, _SAMPLE_SECONDS, stop).measure(patience))
    watcher = Watcher(name, max(interval, _SAMPLE_SECONDS), stop)
    rings = watcher.watch_for(_SAMPLE_SECONDS)
    with Live(console=console, screen=True, auto_refresh=False) as live:
        while not stop.requested:
            title = Text(f"ipcpipe top  {time.strftime('%H:%M:%S')}  Ctrl-C quits\n", "dim")
            live.update(Group(title, render(rings)), refresh=True)
            rings = watcher.watch_for(interval)
    return _all_rings(rings)


def _all_rings(rings: list[Summary]) -> Outcome:
    return Outcome({"rings": rings}, view=render(rings))


def render(rings: list[Summary]) -> RenderableType:
    if not rings:
        return Text("There are no rings in /dev/shm.")
    parts: list[RenderableType] = []
    for ring in rings:
        parts += [Text(), *_ring_lines(ring)]
        if ring["readers"] or ring["groups"]:
            parts.append(_reader_table(ring))
    return Group(*parts[1:])


def _ring_lines(ring: Summary) -> list[Text]:
    colour = "green" if ring["state"] == "live" else "red"
    title = Text.assemble((ring["name"], "bold"), "  ", (ring["state"], colour))
    if not ring["slots"]:
        return [title.append(f"  {printable(ring.get('problem', ''))}")]
    dtype = "with fields" if ring["fields"] else ring["dtype"]
    title.append(printable(f"  pid {ring['pid']}  {ring['device']}  {ring['shape']} {dtype}"))
    cells = -(-_BAR_CELLS * ring["full_slots"] // ring["slots"])
    flow = Text.assemble(
        (f"  {_rate(ring)}", "bold"),
        f"  {in_units(ring['bytes'], 'B')} in {ring['blocks']:,} blocks  ",
        f"fill [{'#' * cells:.<{_BAR_CELLS}}] {ring['full_slots']}/{ring['slots']}",
    )
    lost = ring["missing_rows"] or ring["dropped_rows"]
    losses = f"  rows missing {ring['missing_rows']:,}  dropped {ring['dropped_rows']:,}"
    lines = [title, flow, Text(losses, "red" if lost else "")]
    lines += [
        Text(printable(f"  field {field['name']}: {field['dtype']} {field['shape'] or ''}"))
        for field in ring["fields"]
    ]
    for condition, labels in absent_inputs(ring).items():
        lines.append(Text(printable(f"  {condition}: {in_words(labels)}"), "bold red"))
    if counted := [f"{key} {value:,}" for key, value in ring["counters"].items() if value]:
        lines.append(Text(printable("  " + "  ".join(counted))))
    return lines


def _rate(ring: Summary) -> str:
    if ring["bytes_per_second"] or ring["state"] != "live":
        return in_units(ring["bytes_per_second"], "B/s")
    # From outside, a stalled stream and one slower than our watch look the same.
    return f"no block for {ring['idle_seconds']:.1f} s" if ring["blocks"] else "no block yet"


def _reader_table(ring: Summary) -> Table:
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    for heading in ("reader", "pid", "device", "lag", "skipped", ""):
        justify_left = heading in ("reader", "device", "")
        table.add_column(heading, justify="left" if justify_left else "right", overflow="fold")
    for reader in ring["readers"]:
        if reader["group"] is None:
            table.add_row(*_cells(reader, "lossy" * reader["lossy"]))
    for group in ring["groups"]:
        members = [reader for reader in ring["readers"] if reader["group"] == group["name"]]
        own = {key: group[key] for key in ("lag", "holds_writer")}
        own["skipped_blocks"] = group["dropped_blocks"]
        if [member["label"] for member in members] == [group["name"]]:  # As a pipeline's node is.
            table.add_row(*_cells(members[0] | own, _mishaps(group)))
            continue
        size = f"group of {len(members)}" if members else "group with no member"
        own |= {"label": group["name"], "pid": "", "device": ""}
        table.add_row(*_cells(own, ", ".join(filter(None, [size, _mishaps(group)]))))
        for member in members:
            table.add_row(*_cells(member | {"label": f"- {member['label']}"}, ""))
    return table


def _cells(reader: Summary, note: str) -> list[RenderableType]:
    notes = [Text("holds the writer back", "bold red")] * reader["holds_writer"]
    return [
        Text(printable(reader["label"])),
        str(reader["pid"]),
        Text(printable(reader["device"])),
        f"{reader['lag']:,}",
        f"{reader['skipped_blocks']:,}",
        Text(", ").join(notes + [Text(note)] * bool(note)),
    ]


def _mishaps(group: Summary) -> str:
    again, dropped = group["redelivered_blocks"], group["last_dropped"]
    words = [f"{again:,} handed out again"] * bool(again)
    return ", ".join(words + [f"dropped block {seq:,}" for seq in dropped[-3:]])
