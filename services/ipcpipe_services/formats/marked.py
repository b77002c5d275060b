"""Replaying a file with its marks put back on the blocks."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..outcome import Failure, Summary
from ..samples import MAX_BLOCK_METADATA_BYTES, RESTARTED, StreamInfo, are_the_missing_rows
from ..source import LossMask, Output, Relay, Rows, Source
from ..terminal import log
from ..timestamps import parse_time
from .lost import Lost
from .marks import Mark, marks_path, read_marks
from .writing import Capture


def with_marks_beside(source: Source, recording: Path) -> Source:
    path = marks_path(recording)
    if not path.is_file():
        return source
    info, count = source.info, 0
    labels: list[str] = []
    for mark in read_marks(path):
        count += 1
        if mark.inputs:
            labels += mark.inputs
            extras = info.extras | ({} if mark.packed is None else {"packed": mark.packed})
            info = replace(
                info, extras=extras, inputs=tuple(labels), packet_rows=mark.packet_rows or 1
            )
        try:
            _lost_in(mark, info)
        except ValueError as error:
            raise Failure(
                f"in {path}, {error}. Copy the file again, or move it away to replay the samples "
                "with no gap marked."
            ) from None
    if not count:
        return source
    log.info("following the marks in %s: %d", path, count)
    return Marked(source, read_marks(path), info)


def _lost_in(mark: Mark, info: StreamInfo) -> Lost | None:
    if mark.loss_mask is None:
        return None
    return Lost.read(mark.loss_mask, mark.rows, len(info.inputs), info.packet_rows)


class Marked(Source):
    def __init__(
        self, source: Source, marks: Iterable[Mark], info: StreamInfo | None = None
    ) -> None:
        """The marks are in order of their rows. `info` adds what they say of the inputs."""
        self._source, self._marks = source, marks
        self.info, self.default_readers = info or source.info, source.default_readers

    def run(self, output: Output) -> None:
        marking = _Marking(output, self._marks, self.info)
        self._source.run(marking)
        marking.catch_up()

    def summary(self) -> Summary:
        return self._source.summary()

    def close(self) -> None:
        self._source.close()


class _Marking(Relay):
    """A block ends wherever a mark starts or ends, so each mark covers all of it or none."""

    def __init__(self, output: Output, marks: Iterable[Mark], info: StreamInfo) -> None:
        super().__init__(output)
        self._info, self._rate = info, info.sample_rate
        self._lost: Lost | None = None  # From the next row on.
        self._marks = iter(marks)
        self._next = next(self._marks, None)
        self._covering: list[Mark] = []
        self._row = 0
        self._restarted = False
        self._tuning: dict[str, Any] = {}
        self._dated: Capture | None = None  # The last marked time, which outranks the header's.
        self._index = 0  # It counts dropped rows too.

    def catch_up(self) -> None:
        while (mark := self._next) and mark.row <= self._row and not self.is_finished:
            self._next = next(self._marks, None)
            self._restarted |= bool(mark.restarted)
            if mark.frequency is not None:
                self._tuning = {"frequency": mark.frequency}
            if mark.dropped_rows:
                self.skip(mark.dropped_rows)
                self._index += mark.dropped_rows
            if mark.time is not None:
                self._dated = Capture(self._index, parse_time(mark.time))
            self._lost = _lost_in(mark, self._info) or self._lost
            if mark.rows:
                self._covering.append(mark)
            elif mark.metadata and self._output.claim() is not None:
                self._output.publish(0, metadata=mark.metadata)

    def claim(self) -> Rows | None:
        self.catch_up()
        block = self._output.claim()
        edges = [mark.row + mark.rows for mark in self._covering]
        edges += [self._next.row] if self._next else []
        if self._lost is not None and self._lost.skipped:  # A block's mask starts with a packet.
            edges.append(self._row + self._lost.packet_rows - self._lost.skipped)
        return block[: min(edges) - self._row] if edges and block is not None else block

    def publish(
        self,
        rows: int,
        *,
        missing_rows: int = 0,
        time_ns: int | None = None,
        metadata: dict[str, Any] | None = None,
        loss_mask: LossMask | None = None,
    ) -> None:
        metadata = (metadata or {}) | self._tuning
        for mark in self._covering if rows else ():
            metadata |= mark.metadata or {}
            if mark.missing_rows == mark.rows:
                missing_rows, metadata["missing"] = rows, [[0, rows]]
            elif mark.missing_rows:  # Nothing says which they are, so the first blocks get them.
                missing_rows = max(0, min(rows, mark.missing_rows - (self._row - mark.row)))
        if self._info.inputs and rows:
            loss_mask = self._mask_for(rows, missing_rows, metadata.pop("missing", None), loss_mask)
            missing_rows = 0
        if (dated := self._dated) is not None:
            here = dated if dated.index == self._index else dated.at(self._index, self._rate)
            time_ns = here.time_ns if abs(here.time_ns or 0) < 2**63 else None
        self._index += rows
        if self._restarted and rows:
            metadata[RESTARTED], self._restarted = True, False
        if self._covering and _json_bytes(metadata) > MAX_BLOCK_METADATA_BYTES:
            # The block fitted when it was recorded, so these two were not on it then.
            metadata.pop("frequency", None)
            if _json_bytes(metadata) > MAX_BLOCK_METADATA_BYTES:
                metadata.pop("missing", None)
        self._row += rows
        self._covering = [mark for mark in self._covering if mark.row + mark.rows > self._row]
        self._output.publish(
            rows, missing_rows=missing_rows, time_ns=time_ns, metadata=metadata, loss_mask=loss_mask
        )

    def _mask_for(
        self, rows: int, missing_rows: int, pairs: Any, given: LossMask | None
    ) -> LossMask | None:
        """A ring with inputs has no other way to say that rows are missing."""
        if (lost := self._lost) is not None:
            self._lost = lost.between(rows, lost.rows) if rows < lost.rows else None
            if lost.rows:
                return lost.between(0, rows).mask
        if given is not None or not missing_rows:
            return given
        step = self._info.packet_rows
        mask = np.zeros((-(-rows // step), len(self._info.inputs)), np.bool_)
        is_placed = are_the_missing_rows(pairs, rows, missing_rows)
        for first, count in pairs if is_placed else [(0, rows)]:
            mask[first // step : -(-(first + count) // step)] = True
        return mask


def _json_bytes(metadata: dict[str, Any]) -> int:
    return len(json.dumps(metadata, separators=(",", ":"), ensure_ascii=False).encode())
