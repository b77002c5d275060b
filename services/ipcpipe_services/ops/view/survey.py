"""What the page's graph shows: `status`, with what only watching for a while can tell."""

import json
import time
from collections import deque
from typing import TypeVar

import ipcpipe

from ...outcome import Summary
from ..rates import RateMeter
from ..watch import absent_inputs, look_at
from . import graph

_RATE_SECONDS = 4.0
_LOOKS_AT_HOLDING = 4  # A busy ring is full now and then. It is held when it is for most of these.
_STALL_SECONDS, _STALL_BLOCKS = 2.0, 3
_REMEMBERED = 1024
_LONGEST_TEXT = 400
_AS_THEY_ARE = (
    *("name", "state", "pid", "device", "shape", "dtype", "slots", "full_slots", "blocks"),
    *("bytes", "missing_rows", "dropped_rows"),
)
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class _RingPast:
    def __init__(self) -> None:
        self.restarts, self.pid, self.bytes = 0, None, 0
        self.meter: RateMeter | None = None

    def update(self, ring: Summary, now: float) -> RateMeter:
        if ring["pid"] != self.pid or ring["bytes"] < self.bytes:
            self.restarts += self.pid is not None
            self.meter = None
        self.pid, self.bytes = ring["pid"], ring["bytes"]
        self.meter = self.meter or RateMeter(_RATE_SECONDS, now, self.bytes)
        self.meter.update(now, self.bytes)
        return self.meter


class _ReaderPast:
    """Of all the readers of one ring that have one label, or are in one group."""

    def __init__(self) -> None:
        self.restarts = self._vacancies = 0
        self._pids: set[int] = set()

    def update(self, pids: set[int]) -> None:
        self._vacancies += len(self._pids - pids)
        replaced = min(self._vacancies, len(pids - self._pids))
        self.restarts += replaced
        self._vacancies -= replaced
        self._pids = pids


class Survey:
    def __init__(self) -> None:
        self._rings: dict[str, _RingPast] = {}
        self._readers: dict[tuple[str, str], _ReaderPast] = {}
        self._holding: dict[tuple[str, str], deque[bool]] = {}

    def resume(self) -> None:
        """After a time with no look, which must not be averaged into the rates."""
        self._holding.clear()
        for past in self._rings.values():
            past.meter = None

    def look(self) -> Summary:
        try:
            found, problem = look_at(None), None
        except ipcpipe.RingError as error:
            found, problem = [], str(error)
        now = time.monotonic()
        rings = [self._describe(ring, now) for ring in found]
        graph.link(rings)
        return {"rings": rings, "culprits": graph.culprits(rings), "problem": problem}

    def _describe(self, ring: Summary, now: float) -> Summary:
        past = _recall(self._rings, ring["name"], _RingPast())
        meter = past.update(ring, now) if ring["slots"] else RateMeter(1, now, 0)
        return {key: ring[key] for key in _AS_THEY_ARE} | {
            "problem": ring.get("problem"),
            "bytes_per_second": 0 if _has_stalled(ring, meter) else meter.bytes_per_second,
            "idle_seconds": meter.idle_seconds,
            "restarts": past.restarts,
            "absent_inputs": list(absent_inputs(ring).items()),
            "fields": [field["name"] for field in ring["fields"]],
            "counters": [pair for pair in ring["counters"].items() if pair[1]],
            "metadata": [(key, _as_text(value)) for key, value in ring["metadata"].items()],
            "readers": self._with_their_past(ring["name"], _readers_and_groups(ring)),
        }

    def _with_their_past(self, ring: str, readers: list[Summary]) -> list[Summary]:
        for reader in readers:
            past = _recall(self._readers, (ring, reader["label"]), _ReaderPast())
            namesakes = [each for each in readers if each["label"] == reader["label"]]
            past.update({pid for each in namesakes for pid in each["pids"]})
            looks = _recall(self._holding, (ring, reader["key"]), deque(maxlen=_LOOKS_AT_HOLDING))
            looks.append(reader["holds"])
            reader |= {"restarts": past.restarts, "holds": 2 * sum(looks) > _LOOKS_AT_HOLDING}
        return readers


def _has_stalled(ring: Summary, meter: RateMeter) -> bool:
    """The meter keeps its rate for twice its span, which is too long beside a frozen picture."""
    overdue_bytes = meter.idle_seconds * meter.bytes_per_second
    block_bytes: float = ring["bytes"] / max(1, ring["blocks"])
    return meter.idle_seconds > _STALL_SECONDS and overdue_bytes > _STALL_BLOCKS * block_bytes


def _readers_and_groups(ring: Summary) -> list[Summary]:
    """A group counts as one reader, with the pids of all its members."""
    alone = [
        {key: reader[key] for key in ("label", "lossy", "lag", "device")}
        | {"key": f"seat {reader['seat']}", "pids": [reader["pid"]], "is_group": False}
        | {"holds": reader["holds_writer"], "skipped": reader["skipped_blocks"]}
        for reader in ring["readers"]
        if reader["group"] is None
    ]
    groups = []
    for group in ring["groups"]:
        members = [reader for reader in ring["readers"] if reader["group"] == group["name"]]
        groups.append(
            {"label": group["name"], "lossy": False, "lag": group["lag"], "is_group": True}
            | {"key": f"group {group['name']}", "pids": [member["pid"] for member in members]}
            | {"device": ", ".join(sorted({member["device"] for member in members}))}
            | {"holds": group["holds_writer"], "redelivered": group["redelivered_blocks"]}
            | {"dropped": group["dropped_blocks"]}
        )
    return groups + alone


def _recall(memory: dict[_Key, _Value], key: _Key, new: _Value) -> _Value:
    """Names come and go all night, so the one that was seen longest ago is forgotten."""
    memory[key] = memory.pop(key, new)
    if len(memory) > _REMEMBERED:
        del memory[next(iter(memory))]
    return memory[key]


def _as_text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
