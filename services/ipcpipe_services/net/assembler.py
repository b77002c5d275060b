"""Putting packets' rows in their places, and deciding when a block is done."""

from collections.abc import Callable
from typing import Any

from ..outcome import Failure
from ..samples import MAX_PAIRS
from .open_block import OpenBlock
from .packet_counters import PacketCounters
from .packets import Bytes
from .spans import Spans

HISTORY = 1 << 14  # For this many packets back, a late one is still told from a duplicate.
_MOST_NEWS = 64  # Changes that are announced and still to come.


class Assembler:
    """Rows are numbered from 0. The open block starts at `base`, and `top` is the next row in
    order. Those between have all arrived, but for the `holes`. Rows past the block's end wait in
    a spill, until its holes are filled or `window` more packets have come."""

    def __init__(
        self,
        block: OpenBlock,
        counts: PacketCounters,
        window: int,
        time_of: Callable[[int], int | None],
    ) -> None:
        self.base = self.top = 0
        self.window = window
        self.packet_rows = 1  # Of the longest packet.
        self.is_paused = False  # Then only a flush sends.
        self.holes = Spans()
        self.lost = Spans()  # Holes that were sent as zeros, or dropped.
        self.notes: dict[str, Any] = {}  # For the next block's metadata.
        self._block, self._counts, self._time_of = block, counts, time_of
        self._end = 0
        self._spill: list[tuple[int, Bytes]] = []
        self._runs: list[range] = []  # The first row of each packet that has not been sent.
        self._lasting: dict[str, Any] = {}  # For every block's metadata.
        self._news: dict[int, dict[str, Any]] = {}  # Changes to that, by the row where they start.
        self._top_at_last_flush = 0

    def expect(self, packet_rows: int) -> None:
        if packet_rows > self._block.rows:
            nbytes = packet_rows * self._block.row_bytes
            raise Failure(f"a packet does not fit a block. Give --block-bytes {nbytes} or more.")
        self.packet_rows = packet_rows
        if self.top == self.base:
            self._open()

    def announce(self, row: int, news: dict[str, Any]) -> None:
        """A block will start at this row. The latest word outranks what was said of later rows."""
        row = max(row, self.base)
        earlier = [(at, said) for at, said in self._news.items() if at <= row]
        self._news = dict(earlier[-_MOST_NEWS:] if row > self.top else earlier)
        self._news[row] = self._news.get(row, {}) | news

    def free_places(self, packet_rows: int) -> Bytes:
        """The open block's places from `top` on. They hold nothing yet, so may be scribbled on."""
        size, count = packet_rows * self._block.row_bytes, (self._end - self.top) // packet_rows
        start = (self.top - self.base) * self._block.row_bytes
        return self._block.bytes[start : start + max(0, count) * size].reshape(-1, size)

    def accept_in_place(self, count: int, packet_rows: int) -> None:
        """These follow `top`, and their payloads are already in `free_places`."""
        self._runs.append(range(self.top, self.top + count * packet_rows, packet_rows))
        self.top += count * packet_rows
        self._send_what_is_due()

    def place(self, row: int, payloads: Bytes) -> None:
        """Packets of one size, one after the other from `row`."""
        end = self.overwrite(row, payloads)
        self._runs.append(range(row, end, (end - row) // len(payloads)))
        self._send_what_is_due()

    def overwrite(self, row: int, payloads: Bytes) -> int:
        """Returns the row after them."""
        end = row + payloads.size // self._block.row_bytes
        if row < self.top:
            self.holes.remove(row, end)
        self.leave_hole_to(row)
        self.top = max(self.top, end)
        if end <= self._end:
            self._rows(row, end).reshape(payloads.shape)[:] = payloads
        else:
            self._write(row, payloads.flatten())
        return end

    def leave_hole_to(self, row: int) -> None:
        if row > self.top:
            self.holes.append(self.top, row)
            self.top = row

    def skip_to(self, row: int) -> None:
        """Make a long gap a drop, which costs no zeros."""
        self.flush()
        self._give_up(self.top, row)
        self._block.skip(row - self.top)
        self.base = self.top = row
        self._open()

    def flush_settled(self, filling_from: int | None) -> None:
        """Send what has no hole before it, and give up on holes that were here last time. While
        the stream is filling a hole in order, what lies beyond may be a stray, so that waits."""
        new_hole = self.holes.first_from(self._top_at_last_flush)
        self._top_at_last_flush = self.top
        settled = self.top if new_hole is None else new_hole
        self._flush_to(settled if filling_from is None else min(settled, filling_from))

    def flush(self) -> None:
        self._flush_to(self.top)

    def _flush_to(self, row: int) -> None:
        while self.base < row:
            self._send(min(row, self._end))

    def _open(self) -> None:
        """Where packets have one size, a block is a whole number of them."""
        self._end = self.base + self._block.rows // self.packet_rows * self.packet_rows

    def _rows(self, start: int, end: int) -> Bytes:
        row_bytes = self._block.row_bytes
        return self._block.bytes[(start - self.base) * row_bytes : (end - self.base) * row_bytes]

    def _write(self, row: int, data: Bytes) -> None:
        """`data` is ours to keep."""
        fitting = max(0, self._end - row) * self._block.row_bytes
        if fitting:
            self._rows(row, self._end)[: len(data)] = data[:fitting]
        if len(data) > fitting:
            self._spill.append((max(row, self._end), data[fitting:]))

    def _send_what_is_due(self) -> None:
        while self.top >= self._end and not self.is_paused:
            is_whole = not self.holes or self.holes.start_of(0) >= self._end
            if not is_whole and self.top <= self._end + self.window * self.packet_rows:
                return
            self._send(self._end)

    def _send(self, end: int) -> None:
        """Up to `end`; or less, if there is news first or the holes would not fit the metadata."""
        base = self.base
        if self._news:
            for row in sorted(self._news):
                if row > base:
                    end = min(end, row)
                    break
                self._lasting |= self._news.pop(row)
        if len(self.holes) > MAX_PAIRS:
            end = min(end, self.holes.start_of(MAX_PAIRS))
        holes, metadata = self.holes.take_before(end), self._lasting | self.notes
        for start, stop in holes:
            self._rows(start, stop)[:] = 0
            self._give_up(start, stop)
        if holes:
            metadata["missing"] = [[start - base, stop - start] for start, stop in holes]
        waiting, self._spill = self._spill, []
        if end < min(self.top, self._end):
            waiting.insert(0, (end, self._rows(end, min(self.top, self._end)).copy()))
        was_published = self._block.send(
            end - base,
            self._packets_before(end),
            missing_rows=sum(stop - start for start, stop in holes),
            time_ns=self._time_of(base),
            metadata=metadata,
        )
        if was_published:
            self.notes = {}
        self.base = end
        self._open()
        for row, data in waiting:
            self._write(row, data)

    def _give_up(self, start: int, end: int) -> None:
        self._counts.missing_packets += -(-(end - start) // self.packet_rows)
        self.lost.append(start, end)
        if len(self.lost) > 2 * HISTORY:
            self.lost.take_before(self.lost.start_of(HISTORY))

    def _packets_before(self, row: int) -> int:
        count, rest = 0, []
        for run in self._runs:
            before = len(range(run.start, min(run.stop, row), run.step))
            count += before
            if before < len(run):
                rest.append(run[before:])
        self._runs = rest
        return count
