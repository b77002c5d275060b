"""Turning what blocks say about the stream into captures, zero-fills and metadata."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import ipcpipe

from ...formats.lost import Lost
from ...formats.writing import Capture, Piece
from ...formats.zero_fills import ZeroFill
from ...samples import (
    AFTER_PAUSE,
    LIVE,
    MAX_HERTZ,
    RESTARTED,
    TIME_JITTER,
    StreamInfo,
    are_the_missing_rows,
)
from ...source import LossMask
from ...terminal import log
from .jumps import JumpFinder, Step

_OUR_KEYS = ("frequency", "missing", AFTER_PAUSE, RESTARTED)

Part = ipcpipe.ReadBlock | ipcpipe.ReadPart  # One block, alone or of a batch.


class Place(NamedTuple):
    """Where in the stream a piece starts."""

    row: int  # The timeline's index.
    stamp_ns: int  # The block's time, or else the time of its publish.
    time_ns: int | None  # The same, if a file may be dated by it.
    capture: Capture  # The one in force.
    rate: float | None

    def capture_at(self, index: int) -> Capture:
        """For a file that starts within the piece."""
        capture = self.capture.at(index, self.rate)
        if capture.time_ns is None and index == self.row:
            return capture.dated(self.time_ns)
        return capture


class Timeline:
    """An index counts the stream's rows, lost ones too, and runs on across restarts."""

    def __init__(self, reader: ipcpipe.Reader, info: StreamInfo) -> None:
        self._index = 0  # Of the last block's first row.
        self._stamp_ns = 0
        self._reader, self._rate = reader, info.sample_rate
        self._dtype, self._shape = info.dtype, (-1, *info.row_shape)
        self._packet_rows = info.packet_rows
        self._writer_start = 0  # The index of this writer's offset 0.
        self._stream_end = 0
        self._recorded_end: int | None = None
        self._dropped_rows = 0  # The reader's total, as of the last block.
        self._capture = Capture(0)
        self._must_capture = self._restarted = self._was_known = False
        self._time_ns: int | None = None
        self._warnings: set[str] = set()
        self._meet_writer()

    def follow(self, block: ipcpipe.ReadBlock) -> Iterator[tuple[Piece, Place]]:
        """As few pieces as say all that its blocks say, so that a batch is one write."""
        offset = self._stream_end - self._writer_start
        if block.restarted and self._reader.offset and block.offset >= offset:
            self._meet_writer()  # It has carried the stream on, so any gap has a known length.
        elif block.offset < offset and not block.restarted:  # A dead member's, out of its turn.
            self._writer_start, self._restarted = self._stream_end - block.offset, True
        elif block.restarted:
            last_drop = 0 if block.skipped_blocks else self._new_drops() - block.dropped_rows
            self._writer_start = self._stream_end + last_drop - self._reader.offset
            self._meet_writer()
            self._restarted = True
        self._must_capture |= bool(block.skipped_blocks)
        self._dropped_rows = self._reader.totals.dropped_rows
        samples = block.array
        if samples.dtype != self._dtype or samples.shape[1:] != self._shape[1:]:
            samples = samples.reshape(-1).view(self._dtype).reshape(self._shape)
        mask = block.loss_mask
        if block.count == 1:
            yield self._follow_part(block, samples, mask), self._place()
            return
        first, *later = block.parts
        start, stop = 0, first.rows
        piece, place = self._follow_part(first, samples[:stop], mask), self._place()
        for part in later:
            rest = None if mask is None else mask[stop // self._packet_rows :]
            following = self._follow_part(part, samples[stop : stop + part.rows], rest)
            is_news = following.capture or part.missing_rows or following.metadata
            # With no rate, a file can be split and dated only by each block's own time.
            if is_news or piece.metadata or not self._rate:
                yield piece._replace(samples=samples[start:stop]), place
                piece, place, start = following, self._place(), stop
            stop += part.rows
        yield piece._replace(samples=samples[start:stop]), place

    def last_drop(self) -> Capture | None:
        index = self._stream_end + self._new_drops()
        if self._recorded_end in (None, index):
            return None
        return Capture(index, None, self._frequency, index - (self._recorded_end or 0))

    def _follow_part(self, part: Part, samples: Any, mask: LossMask | None) -> Piece:
        """`mask` starts with the part, and may go on after it."""
        metadata = part.metadata
        if metadata.get(RESTARTED):
            self._restarted = True
        if "frequency" in metadata:
            self._frequency = self._checked(metadata["frequency"])
        self._index = self._writer_start + part.offset
        self._stream_end = self._index + part.rows
        piece = Piece(
            samples,
            self._capture_for(part) if part.rows else None,
            self._zero_fills(part) if part.missing_rows and mask is None else (),
            {key: value for key, value in metadata.items() if key not in _OUR_KEYS},
        )
        if mask is None:
            return piece
        return piece.lacking(Lost(mask, self._packet_rows, part.rows).between(0, part.rows))

    def _place(self) -> Place:
        return Place(self._index, self._stamp_ns, self._time_ns, self._capture, self._rate)

    def _meet_writer(self) -> None:
        metadata = self._reader.metadata
        self._frequency = self._checked(metadata.get("frequency"))
        self._is_live = metadata.get(LIVE) is True
        jitter: Any = metadata.get(TIME_JITTER)
        self._jitter = jitter if type(jitter) in (int, float) and 0 <= jitter < 1e9 else None
        self._jumps = JumpFinder(self._rate, self._jitter)

    def _capture_for(self, block: Part) -> Capture | None:
        recorded_end, self._recorded_end = self._recorded_end, self._stream_end
        self._stamp_ns, is_known = block.time_ns, block.time_known
        self._time_ns = self._stamp_ns if is_known or self._is_live else None
        if self._restarted:
            self._jumps, self._was_known = JumpFinder(self._rate, self._jitter), False
        step = self._jumps.step_to(self._index, self._stamp_ns) if is_known else Step.STEADY
        is_dated_anew = step is not Step.STEADY or (is_known and not self._was_known)
        if not (
            is_dated_anew
            or self._restarted
            or self._must_capture
            or self._index != recorded_end
            or self._frequency != self._capture.frequency
        ):
            return None
        capture = self._capture.at(self._index, self._rate)
        if is_dated_anew or self._restarted or recorded_end is None:
            capture = capture.dated(self._time_ns)
        elif self._frequency != capture.frequency:
            capture = capture.dated(self._best_time(capture, is_known))
        else:
            capture = replace(capture, time_ns=self._best_time(capture, is_known))
        if is_known:
            self._jumps.anchor()
        elif self._is_live and not self._was_known:
            # So that the first known time, which a pause may bring, is measured against this.
            self._jumps = JumpFinder(self._rate, self._jitter)
            self._jumps.step_to(self._index, self._stamp_ns)
        self._capture = replace(
            capture,
            frequency=self._frequency,
            dropped_rows=self._dropped_rows if recorded_end is None else self._index - recorded_end,
            restarted=self._restarted,
            jumped=step is Step.JUMPED,
            drifted=is_dated_anew and step is not Step.JUMPED,
        )
        self._must_capture = self._restarted = False
        self._was_known |= is_known
        return self._capture

    def _best_time(self, reckoned: Capture, is_known: bool) -> int | None:
        """The block's own, or else one counted from a known one, or else that of its publish."""
        if is_known or not self._was_known or reckoned.time_ns is None:
            return self._time_ns
        return reckoned.time_ns

    def _zero_fills(self, block: Part) -> list[ZeroFill]:
        pairs = block.metadata.get("missing")
        if pairs is not None:
            if are_the_missing_rows(pairs, block.rows, block.missing_rows):
                return [ZeroFill(first, first + rows) for first, rows in sorted(pairs)]
            self._warn_once("a block's `missing` does not match missing_rows, so only that is kept")
        return [ZeroFill(0, block.rows, block.missing_rows)]

    def _new_drops(self) -> int:
        return self._reader.totals.dropped_rows - self._dropped_rows

    def _checked(self, frequency: Any) -> float | None:
        if type(frequency) in (int, float) and abs(frequency) <= MAX_HERTZ:
            return float(frequency)
        if frequency is not None:
            self._warn_once(f"a frequency is left out: it must be hertz, up to {MAX_HERTZ:g}")
        return None

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s", message)
