"""Where a stage's results belong in its output stream, and what they keep of the input's notes."""

import json
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import ipcpipe

from ..samples import MAX_BLOCK_METADATA_BYTES, MAX_PAIRS, RESTARTED, are_the_missing_rows
from .masks import Masks

_Part = ipcpipe.ReadBlock | ipcpipe.ReadPart
_Out = ipcpipe.WriteBlock | ipcpipe.WritePart


class _Missing(NamedTuple):
    """Some of the input's rows. `zeros` of them are missing, and maybe not side by side."""

    start: int
    stop: int
    zeros: int


class Carry:
    """Offsets in the input are `offset`s here, and those in the output are `position`s."""

    def __init__(self, position: int, next_offset: int | None) -> None:
        self.position = position  # Of the next result.
        self.rate: float | None = None  # The input's.
        self.masks: Masks | None = None  # If the output has one, which then says what is missing.
        self.overlap = 0  # How far a result's rows reach into those of the next result.
        self._next_offset = next_offset
        self._rows_in = self._rows_out = 0  # The decimation as a fraction, or both 0.
        self._origin = (0, 0)  # An offset, and its position.
        self._after_gap: int | None = None  # An offset that the next result may not come before.
        self._parts: Sequence[_Part] = ()
        self._marks: list[tuple[int, dict[str, Any]]] = []  # Metadata that is yet to be passed on.
        self._missing: list[_Missing] = []
        self._result = range(0)

    @property
    def decimation(self) -> Fraction | None:
        return Fraction(self._rows_in, self._rows_out) if self._rows_in else None

    @decimation.setter
    def decimation(self, value: Fraction | None) -> None:
        self._rows_in, self._rows_out = (0, 0) if value is None else value.as_integer_ratio()

    @property
    def origin(self) -> int:
        """An offset at which a result starts."""
        return self._origin[0]

    def follow(self, block: ipcpipe.ReadBlock, mask_rows: int, *, runs_on: bool) -> None:
        """Take note of the next block. `mask_rows` is the length of a packet time, if any, and
        `runs_on` is whether the ring's writer has carried on the offsets of the one before."""
        expected = self._next_offset
        if expected is None:  # It may have attached in the middle of the stream.
            expected = block.offset - block.dropped_rows
            self._origin = (expected, 0)
        if not self._parts:  # A predecessor may have died with rows that it had kept for later.
            self._after_gap = block.offset
        if self._marks:
            self._marks = [(0, {k: v for _, marks in self._marks for k, v in marks.items()})]
        if block.offset < expected or (block.restarted and expected and not runs_on):
            self._origin, self._missing = (block.offset - block.dropped_rows, self.position), []
            self._marks.append((block.offset, {RESTARTED: True}))
            expected = self._origin[0]
        self.lose(block.offset - expected, block.offset)
        self._next_offset = block.offset + block.rows
        self._parts = block.parts if block.count > 1 else (block,)
        for part in self._parts:
            if marks := part.metadata:
                self._marks.append((part.offset, {k: marks[k] for k in marks if k != "missing"}))
        if self._missing and not self._rows_in:
            self._missing = []
        if self.masks is not None:
            if (mask := block.loss_mask) is not None:
                self.masks.add(mask, partial(self._span_of_line, block, mask_rows))
        elif block.missing_rows:
            self._missing += _missing_in(block, self._parts, mask_rows)

    def lose(self, rows: int, up_to: int) -> None:
        """With no decimation to go by, a gap keeps the length that it had in the input."""
        if rows:
            self._after_gap = up_to
            if not self._rows_in:
                self.position += rows

    def place(self, rows: int, *, is_of_this_block: bool) -> int:
        """The position of the result of the last block. A result of no rows closes the stream."""
        if self._rows_in:
            if self._after_gap is not None:
                self.position = max(self.position, self._ceiling(self._after_gap))
            if is_of_this_block:  # One that is longer than its block must reach back before it.
                latest = self._floor(self._next_offset or 0) - rows
                self.position = max(
                    self.position, min(self._ceiling(self._parts[0].offset), latest)
                )
        self._after_gap, self._result = None, range(self.position, self.position + rows)
        self.position += rows
        return self._result.start

    def place_at(self, offset: int, rows: int) -> int:
        """The position of a result whose stage says where in the input it starts."""
        if self._floor(offset) < self.position:  # A predecessor counted from another origin.
            self._origin = (offset, self.position)
        start = self._floor(offset)
        self._after_gap, self.position = None, start + rows
        # It is not the block's last word: marks that lie beyond it wait for their own rows.
        self._result = range(start, self.position + 1)
        return start

    def describe(self, out: _Out, rows: range) -> None:
        """Fill in what the stage has not, for the block with these rows of the last result."""
        if out.time_ns is None:
            self._set_time(out, rows.start)
        if not (self._marks or self._missing):
            return
        is_last = rows.stop >= self._result.stop
        marks: dict[str, Any] = {}
        pairs: list[list[int]] = []
        while self._marks and (is_last or self._floor(self._marks[0][0]) < rows.stop):
            marks |= self._marks.pop(0)[1]
        if self._missing and not out.missing_rows:
            out.missing_rows, pairs = self._missing_among(rows)
        self._missing = [each for each in self._missing if self._span(each).stop > rows.stop]
        own = out.metadata
        for metadata in (marks | ({"missing": pairs} if pairs else {}) | own, marks | own):
            if _fits(metadata):
                break
        out.metadata = metadata

    def _floor(self, offset: int) -> int:
        if not self._rows_in:
            return self._result.start
        return self._origin[1] + (offset - self._origin[0]) * self._rows_out // self._rows_in

    def _ceiling(self, offset: int) -> int:
        if not self._rows_in:
            return self._result.stop
        return self._origin[1] - (self._origin[0] - offset) * self._rows_out // self._rows_in

    def _set_time(self, out: _Out, position: int) -> None:
        part, later = self._parts[0], 0.0
        if self._rows_in:
            whole, rest = divmod((position - self._origin[1]) * self._rows_in, self._rows_out)
            offset = self._origin[0] + whole
            part = next((each for each in reversed(self._parts) if each.offset <= offset), part)
            later = offset - part.offset + rest / self._rows_out
        elif position != self._result.start:
            return
        if not later or self.rate:
            out.time_ns = part.time_ns + (round(later * 1e9 / self.rate) if self.rate else 0)
            if not part.time_known:
                out.time_known = False

    def _span(self, missing: _Missing) -> range:
        return range(self._floor(missing.start - self.overlap), self._ceiling(missing.stop))

    def _span_of_line(self, block: ipcpipe.ReadBlock, mask_rows: int, line: int) -> range:
        start, stop = line * mask_rows, min((line + 1) * mask_rows, block.rows)
        return range(self._floor(block.offset + start), self._ceiling(block.offset + stop))

    def _missing_among(self, rows: range) -> tuple[int, list[list[int]]]:
        """How many of these rows come from missing ones, and where, if that is known."""
        pairs: list[list[int]] = []
        unplaced = 0
        for each in self._missing:
            span = self._span(each)
            start, stop = max(span.start, rows.start), min(span.stop, rows.stop)
            if start >= stop:
                continue
            if self._rows_in and each.zeros < each.stop - each.start:
                unplaced += -(-each.zeros * (stop - start) // (each.stop - each.start))
            elif pairs and start - rows.start <= sum(pairs[-1]):
                pairs[-1][1] = max(pairs[-1][1], stop - rows.start - pairs[-1][0])
            else:
                pairs.append([start - rows.start, stop - start])
        count = min(len(rows), unplaced + sum(length for _, length in pairs))
        return count, [] if unplaced or len(pairs) > MAX_PAIRS else pairs


def _missing_in(block: ipcpipe.ReadBlock, parts: Sequence[_Part], mask_rows: int) -> list[_Missing]:
    if (mask := block.loss_mask) is not None:
        starts = (block.offset + mask_rows * np.flatnonzero(mask.any(axis=1))).tolist()
        return [_Missing(start, start + mask_rows, mask_rows) for start in starts]
    found = []
    for part in (each for each in parts if each.missing_rows):
        pairs = part.metadata.get("missing")
        if are_the_missing_rows(pairs, part.rows, part.missing_rows):
            spans = [(part.offset + first, rows) for first, rows in sorted(pairs or ())]
            found += [_Missing(start, start + rows, rows) for start, rows in spans]
        else:
            found.append(_Missing(part.offset, part.offset + part.rows, part.missing_rows))
    return found


def _fits(metadata: dict[str, Any]) -> bool:
    text = json.dumps(metadata, ensure_ascii=False, separators=(",", ":"), default=float)
    return len(text.encode()) <= MAX_BLOCK_METADATA_BYTES
