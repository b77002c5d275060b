"""Writing windows from the history, one after another, as fast as the disk allows."""

from dataclasses import replace

from ...outcome import Summary
from ...terminal import log
from ...timestamps import format_time
from ..record.series import Series
from .history import Entry, History
from .windows import Window, Windows

_MOST_REASONS = 5
_GAP = "the stream has a gap there"
_LONGEST_NS = 2**63 - 1


class WindowWriter:
    """A file stays open after its window, in case a later trigger overlaps that."""

    def __init__(self, history: History, windows: Windows, series: Series) -> None:
        self._history, self._windows, self._series = history, windows, series
        self._written_rows = self._unwritten_rows = self._incomplete = 0
        self._file_stop_ns: int | None = None  # Where the open file's last window ended.
        self._row = 0  # The next for that file, as the history counts.
        self._index: int | None = None  # The same, as the timeline counts. None in a new file.

    def summary(self) -> Summary:
        return {
            "triggers": self._windows.triggers,
            "written_rows": self._written_rows,
            "unwritten_rows": self._unwritten_rows,
            "incomplete_windows": self._incomplete + self._windows.refused,
        }

    def run(self) -> None:
        history = self._history
        while True:
            has_ended, window = history.has_ended, self._windows.first()
            newest_ns = history.newest_ns()
            if window and (has_ended or (newest_ns is not None and newest_ns >= window.start_ns)):
                self._windows.take(window)
                self._write(window)
            elif has_ended:
                return
            else:
                if self._file_stop_ns is not None and self._file_stop_ns < (
                    history.oldest_ns() or 0
                ):
                    self._end_file()
                history.wait_for_news()

    def _end_file(self) -> None:
        self._series.end_file()
        self._file_stop_ns = self._index = None

    def _write(self, window: Window) -> None:
        lacks: list[str] = []
        if window.start_ns != self._file_stop_ns or self._index is None:
            self._end_file()
            self._find_start(window, lacks)
        self._file_stop_ns, reached_ns = window.stop_ns, window.start_ns
        while True:
            has_ended, entry = self._history.has_ended, self._history.holding(self._row)
            if entry is None:
                if has_ended:
                    self._lack(window.stop_ns - reached_ns, "the stream ended first", lacks)
                    break
                self._history.wait_for_news()
                continue
            if entry.rows_before > self._row:
                self._lose_to_the_disk(entry, window, reached_ns, lacks)
            elif entry.rows_before == self._row and self._index not in (None, entry.place.row):
                self._lack(min(entry.place.stamp_ns, window.stop_ns) - reached_ns, _GAP, lacks)
            start, stop = self._row - entry.rows_before, entry.rows_until(window.stop_ns)
            if start < stop:
                self._append(entry, start, stop)
            reached_ns = max(reached_ns, entry.time_of(stop))
            if stop < entry.rows or (self._history.rate and reached_ns >= window.stop_ns):
                break
        if lacks:
            self._incomplete += 1
            when = format_time(max(-_LONGEST_NS, min(window.start_ns, _LONGEST_NS)))
            log.warning("the window from %s lacks %s", when, ", and ".join(lacks))

    def _find_start(self, window: Window, lacks: list[str]) -> None:
        history = self._history
        self._row = history.rows
        if (entry := history.first_reaching(window.start_ns)) is None:
            return
        self._row = entry.rows_before + entry.rows_until(window.start_ns)
        late_ns = min(entry.place.stamp_ns, window.stop_ns) - window.start_ns
        if history.holding(0) is entry:
            why = "they were gone when its turn came (give more --history)"
            self._lack(late_ns, why if entry.rows_before else "the stream began later", lacks)
        elif entry.piece.capture is not None:
            self._lack(late_ns, _GAP, lacks)

    def _lose_to_the_disk(
        self, oldest: Entry, window: Window, reached_ns: int, lacks: list[str]
    ) -> None:
        rows, rate = oldest.rows_before - self._row, self._history.rate
        if rate:
            rows = min(rows, round((window.stop_ns - reached_ns) * rate / 1e9))
        self._row, self._unwritten_rows = oldest.rows_before, self._unwritten_rows + rows
        why = "rows that were gone before they could be written (give more --history)"
        if why not in lacks:
            lacks.append(why)

    def _lack(self, span_ns: int, why: str, lacks: list[str]) -> None:
        rows = round(span_ns * (self._history.rate or 0) / 1e9)
        if rows > 0 or (span_ns > 0 and not self._history.rate):
            self._unwritten_rows += rows
            if len(lacks) < _MOST_REASONS:
                lacks.append(f"{span_ns / 1e9:.6g} s, because {why}")

    def _append(self, entry: Entry, start: int, stop: int) -> None:
        piece, place = entry.piece, entry.place
        piece = piece.split(stop)[0] if stop < entry.rows else piece
        piece = piece.split(start)[1] if start else piece
        index, stamp_ns = place.row + start, entry.time_of(start)
        time_ns = None if place.time_ns is None else stamp_ns
        place = place._replace(row=index, stamp_ns=stamp_ns, time_ns=time_ns)
        if self._index is None:  # Dated as its triggers are, and not by a count from long ago.
            piece = piece._replace(capture=place.capture_at(index).dated(time_ns))
        elif index != self._index:
            capture = piece.capture or place.capture_at(index)
            piece = piece._replace(capture=replace(capture, dropped_rows=index - self._index))
        self._series.add(piece, place)
        self._row, self._index = entry.rows_before + stop, index + stop - start
        self._written_rows += stop - start
