"""From a sink's messages to rows, each in its place in the stream.

An item is what GNU Radio counts: by default one row. Positions here are in bytes, from the
sender's item 0, so that a row may span items and an item may hold many rows.
"""

from ...outcome import Failure
from ...samples import StreamInfo
from ..pieces import Piece
from . import pmt, tags
from .radio_state import KEYS, RadioState

_MOST_LOST_ROWS = 1 << 40  # A longer jump is another stream, not a loss.
_JUMPS_THAT_PROVE_A_SIZE = 4


class Decoder:
    def __init__(
        self, name: str, info: StreamInfo, has_tags: bool | None, item_bytes: int | None
    ) -> None:
        """None for `has_tags` leaves it to each connection's first message."""
        self.state = RadioState(name, info.sample_rate)
        self.restarts = self.lost_rows = 0
        self._name, self._row_bytes = name, info.row_bytes
        self._stated_tags = self.has_tags = has_tags
        self.item_bytes = item_bytes or info.row_bytes
        self._is_size_known = item_bytes is not None
        self._implied_sizes: list[float] = []
        self._last: tuple[int, int] | None = None  # The last message's offset and its bytes.
        self._position: int | None = None  # Of the next byte.
        self._partial_row = b""
        self.next_row = 0

    @property
    def ragged_bytes(self) -> int:
        return len(self._partial_row)

    def reconnected(self) -> None:
        self.has_tags = self._stated_tags
        self._restart()

    def decode(self, message: memoryview) -> list[Piece]:
        if not message:
            return []
        offset, found, items = self._unwrap(message)
        if len(items) % self.item_bytes:
            raise Failure(
                f"{self._name} sent {len(items):,} bytes, which is not whole items of "
                f"{self.item_bytes:,}. Make --format and --channels match the sink's type and "
                "vector length, or if a row is several items, add ?item-bytes=N to the address."
            )
        if not items:
            return []
        if self.has_tags:
            self._check_item_size(offset, len(items))
            start = offset * self.item_bytes
        else:
            start = self._position or 0
        first, rows = self._whole_rows(start, items)
        pieces, done = [], 0
        for tag in found:
            if tag.key in KEYS:
                at = max(tag.offset * self.item_bytes - first, 0) // self._row_bytes
                at = min(at * self._row_bytes, len(rows))
                pieces += self._piece(rows[done:at])
                self.state.follow(tag, self.next_row)
                done = at
        return pieces + self._piece(rows[done:])

    def _unwrap(self, message: memoryview) -> tags.Tagged:
        bare = tags.Tagged(0, [], message)
        if self._stated_tags is False:
            return bare
        if self.has_tags is None:
            self.has_tags = tags.may_be_tagged(message)
            if not self.has_tags and pmt.is_one_value(message):
                raise Failure(
                    f"{self._name} sends PMT messages, not a stream. Use a ZMQ PUSH Sink or PUB "
                    "Sink, not a Message Sink. If these are samples, add ?tags=no to the address."
                )
        try:
            tagged = tags.parse(message)
        except pmt.Malformed as error:
            if not self.has_tags:
                return bare
            problem = f"a message whose tag header {error}"
        else:
            is_whole = not len(tagged.items) % self.item_bytes
            if self.has_tags and (is_whole or len(message) % self.item_bytes):
                return tagged
            if not self.has_tags and not is_whole:
                return bare
            problem = "a message that may or may not have a tag header"
        raise Failure(
            f'{self._name} sent {problem}. If the sink\'s "Pass Tags" is off, add ?tags=no to the '
            "address. If it is on, check the port, --format and --channels."
        )

    def _check_item_size(self, offset: int, nbytes: int) -> None:
        """The wrong size would make every message look like a loss or a restart."""
        last, self._last = self._last, (offset, nbytes)
        if self._is_size_known or last is None or offset <= last[0]:
            return
        size = last[1] / (offset - last[0])
        self._is_size_known = size == self.item_bytes
        sizes = self._implied_sizes = [*self._implied_sizes, size][-_JUMPS_THAT_PROVE_A_SIZE:]
        # A loss can make items seem smaller than they are, but never larger.
        is_proved = size > self.item_bytes or sizes == [size] * _JUMPS_THAT_PROVE_A_SIZE
        if is_proved and size.is_integer() and not self._is_size_known:
            raise Failure(
                f"{self._name} counts items of {size:,.0f} bytes, and a row has "
                f"{self._row_bytes:,}. Make --format and --channels match the sink's type and "
                f"vector length, or if they are right, add ?item-bytes={size:.0f} to the address."
            )

    def _whole_rows(self, start: int, items: memoryview) -> tuple[int, memoryview]:
        """The rows that these items complete, and the position of the first."""
        size, expected = self._row_bytes, self._position
        if expected is not None and not 0 <= start - expected <= _MOST_LOST_ROWS * size:
            self._restart()
            expected = None
        self._position = start + len(items)
        if start == expected and self._partial_row:
            first, data = start - len(self._partial_row), memoryview(self._partial_row + items)
        else:
            first = _round_up(start, size)  # A row that a gap cut is lost whole.
            data = items[first - start :]
            if expected is not None:
                lost = (first - _round_up(expected - len(self._partial_row), size)) // size
                self.next_row, self.lost_rows = self.next_row + lost, self.lost_rows + lost
        whole = len(data) // size * size
        self._partial_row = bytes(data[whole:])
        return first, data[:whole]

    def _piece(self, rows: memoryview) -> list[Piece]:
        piece = Piece(rows, self.next_row, self.state.labels)
        self.next_row += len(rows) // self._row_bytes
        return [piece] if rows else []

    def _restart(self) -> None:
        if self._position is not None:
            self.restarts += 1
            self.state.restart()
        self._position, self._last, self._partial_row = None, None, b""


def _round_up(position: int, size: int) -> int:
    return -(-position // size) * size
