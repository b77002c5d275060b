"""Where each input's packets went, and naming the inputs that have fallen out of the stream."""

import json
import time
from dataclasses import asdict
from typing import Any

import numpy as np

from ...outcome import Summary
from ...terminal import in_words, log
from ..packet_counters import PacketCounters
from ..packets import Mask
from .grid import Numbers
from .timeline import NEVER

NAMES = (
    *("packets", "missing_packets", "late_packets", "duplicate_packets", "bad_packets"),
    *("overrun_packets", "flagged_packets", "missing_rows"),
)
PACKETS, MISSING, LATE, DUPLICATE, BAD, OVERRUN, FLAGGED, MISSING_ROWS = range(len(NAMES))

# Why an input has no rows.
CONDITIONS = ("silent", "late", "early", "restarted")
IS_SILENT, IS_LATE, IS_EARLY, HAS_RESTARTED = range(len(CONDITIONS))
_REMEDIES = {
    IS_SILENT: "Check the sender, and the route from it",
    IS_LATE: "Check its clock. If it is only delayed, raise --reorder-window or --flush-after",
    IS_EARLY: "Check its clock. If the others are only delayed, raise --reorder-window",
    HAS_RESTARTED: "It is taken again once its times agree with the others'",
}
_WELL = -1
_ABSENT_STEPS = 8  # Fewer are only a loss.
_LOG_SECONDS = 1.0
_MOST_METADATA_BYTES = 800  # In a block, for each condition.


class Tally:
    def __init__(self, labels: tuple[str, ...]) -> None:
        self.of_no_input = PacketCounters()
        self.counts = np.zeros((len(NAMES), len(labels)), np.int64)
        self._labels = labels
        self._absent_steps = np.full(len(labels), _ABSENT_STEPS)
        self._oddity = np.full(len(labels), IS_SILENT)  # Of its latest packet that had no place.
        self._odd_at = np.full(len(labels), NEVER)
        self._condition = np.full(len(labels), _WELL)
        self._logged, self._next_log = self._condition.copy(), 0.0

    def add(self, kind: int, inputs: Numbers) -> None:
        self.counts[kind] += np.bincount(inputs, minlength=len(self._labels))

    def add_each(self, kinds: Numbers, inputs: Numbers) -> None:
        np.add.at(self.counts, (kinds, inputs), 1)

    def note_oddities(self, inputs: Numbers, conditions: Numbers, front: int) -> None:
        self._oddity[inputs], self._odd_at[inputs] = conditions, front

    def note_block(self, first_step: int, has_come: Mask) -> dict[str, Any]:
        """`has_come` is (step, input). Returns the block's metadata."""
        if has_come[-1].all():
            self._absent_steps[:], self._condition[:] = 0, _WELL
            return {}
        trailing = has_come[::-1].argmax(axis=0)
        self._absent_steps = np.where(
            has_come.any(axis=0), trailing, self._absent_steps + len(has_come)
        )
        why = np.where(self._odd_at >= first_step - _ABSENT_STEPS, self._oddity, IS_SILENT)
        self._condition = np.where(self._absent_steps >= _ABSENT_STEPS, why, _WELL)
        named = {
            f"{word}_inputs": self._having(self._condition == n)
            for n, word in enumerate(CONDITIONS)
        }
        return {key: _as_many_as_fit(labels) for key, labels in named.items() if labels}

    def log_changes(self, *, is_last: bool = False) -> None:
        has_changed = self._condition != self._logged
        if not has_changed.any() or not (is_last or time.monotonic() >= self._next_log):
            return
        self._logged, self._next_log = self._condition.copy(), time.monotonic() + _LOG_SECONDS
        for condition in np.unique(self._condition[has_changed]).tolist():
            who = in_words(self._having(has_changed & (self._condition == condition)))
            if condition == _WELL:
                log.info("back in the stream: %s", who)
            else:
                word, remedy = CONDITIONS[condition], _REMEDIES[condition]
                log.warning("%s, so its rows are zeros: %s. %s.", word, who, remedy)

    def totals(self) -> dict[str, int]:
        totals = asdict(self.of_no_input)
        for name, counts in zip(NAMES[:MISSING_ROWS], self.counts, strict=False):
            totals[name] = totals.get(name, 0) + int(counts.sum())
        return totals

    def by_input(self) -> dict[str, list[int]]:
        states = {f"is_{word}": self._condition == n for n, word in enumerate(CONDITIONS)}
        rows = dict(zip(NAMES, self.counts, strict=True)) | states
        return {name: row.astype(np.int64).tolist() for name, row in rows.items()}

    def summary(self) -> Summary:
        inputs = [
            {"input": label, **dict(zip(NAMES, counts.tolist(), strict=True))}
            | {"state": "ok" if condition == _WELL else CONDITIONS[condition]}
            for label, counts, condition in zip(
                self._labels, self.counts.T, self._condition, strict=True
            )
        ]
        return self.totals() | {"inputs": inputs}

    def _having(self, chosen: Mask) -> list[str]:
        return [self._labels[index] for index in np.flatnonzero(chosen)]


def _as_many_as_fit(labels: list[str]) -> list[str]:
    """The block's loss mask has them all."""
    while len(json.dumps(labels, separators=(",", ":"))) > _MOST_METADATA_BYTES:
        labels = labels[: len(labels) * 3 // 4]
    return labels
