"""Turning what blocks say about the stream into SigMF's captures and annotations."""

from typing import Any

import ipcpipe

from ..formats.sigmf import extension
from ..terminal import log
from ..timestamps import format_time
from .record_meta import MAX_ENTRIES, Entry

MAX_HERTZ = 1e12  # SigMF's own limit.
_MAX_EXACT_ANNOTATIONS = MAX_ENTRIES // 2


class Marker:
    """An index counts the stream's rows, lost ones too, and runs on across restarts."""

    def __init__(self, reader: ipcpipe.Reader) -> None:
        self._reader = reader
        self._writer_start = 0  # The index of this writer's offset 0.
        self._stream_end = 0
        self._recorded_end: int | None = None
        self._dropped_rows = 0  # The reader's total, as of the last block.
        self._must_capture = False
        self._annotations = 0
        self._warnings: set[str] = set()
        self._frequency = self._checked(reader.metadata.get("frequency"))

    def follow(self, block: ipcpipe.ReadBlock) -> None:
        """For every block, even an empty one, before anything is asked about it."""
        frequency = self._frequency
        if block.restarted:
            last_drop = 0 if block.skipped_blocks else self._new_drops() - block.dropped_rows
            self._writer_start = self._stream_end + last_drop
            frequency = self._checked(self._reader.metadata.get("frequency"))
        if "frequency" in block.metadata:
            frequency = self._checked(block.metadata["frequency"])
        if block.restarted or block.skipped_blocks or frequency != self._frequency:
            self._must_capture = True
        self._frequency = frequency
        self._stream_end = self._writer_start + block.offset + block.rows
        self._dropped_rows = self._reader.totals.dropped_rows

    def captures(self, block: ipcpipe.ReadBlock, row: int) -> list[Entry]:
        """The one that starts with this block, at `row` of the file, if any does."""
        index, recorded_end = self._stream_end - block.rows, self._recorded_end
        self._recorded_end = self._stream_end
        if index == recorded_end and not self._must_capture:
            return []
        self._must_capture = False
        capture = self._capture(row, index) | {"core:datetime": format_time(block.time_ns)}
        if recorded_end is None and self._dropped_rows:
            capture[extension.DROPPED_ROWS] = self._dropped_rows
        return [capture]

    def last_captures(self, row: int) -> list[Entry]:
        """An empty one, if the stream ended with a drop."""
        index = self._stream_end + self._new_drops()
        return [] if index == self._recorded_end else [self._capture(row, index)]

    def annotations(self, block: ipcpipe.ReadBlock, row: int) -> list[Entry]:
        if not block.missing_rows:
            return []
        pairs = self._missing_pairs(block)
        self._annotations += len(pairs)
        exact = [_annotation(row + first, rows, extension.ZERO_FILLED) for first, rows in pairs]
        whole_block = _annotation(row, block.rows, extension.PARTLY_ZERO_FILLED)
        return exact or [whole_block | {extension.MISSING_ROWS: block.missing_rows}]

    def _missing_pairs(self, block: ipcpipe.ReadBlock) -> list[list[int]]:
        pairs = block.metadata.get("missing")
        if pairs is None:
            return []
        if self._annotations >= _MAX_EXACT_ANNOTATIONS:
            self._warn_once("there are very many zero-filled spans, so from now on only counted")
        elif _agree_with(block, pairs):
            return sorted(pairs)
        else:
            self._warn_once("a block's `missing` does not match missing_rows, so only that is kept")
        return []

    def _capture(self, row: int, index: int) -> Entry:
        tuning = {} if self._frequency is None else {"core:frequency": self._frequency}
        return {"core:sample_start": row, "core:global_index": index, **tuning}

    def _new_drops(self) -> int:
        return self._reader.totals.dropped_rows - self._dropped_rows

    def _checked(self, frequency: Any) -> float | None:
        if type(frequency) in (int, float) and abs(frequency) <= MAX_HERTZ:
            return float(frequency)
        if frequency is not None:
            self._warn_once(f"a frequency is left out: SigMF takes hertz, up to {MAX_HERTZ:g}")
        return None

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s", message)


def _annotation(start: int, rows: int, label: str) -> Entry:
    return {"core:sample_start": start, "core:sample_count": rows, "core:label": label}


def _agree_with(block: ipcpipe.ReadBlock, pairs: Any) -> bool:
    end = total = 0
    try:
        for first, rows in sorted(pairs):
            if type(first) is not int or type(rows) is not int or first < end or rows < 1:
                return False
            end, total = first + rows, total + rows
    except (TypeError, ValueError):
        return False
    return end <= block.rows and total == block.missing_rows
