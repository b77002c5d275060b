"""Publishing a server's blocks in one ring: at their own offsets, and none of them twice."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

import ipcpipe

from ...net.bridge import contents
from ...net.bridge.contents import Batch
from ...net.bridge.wire import PIECE_BYTES, Garbled
from ...samples import RESTARTED, as_bytes, row_bytes_of
from ...stopping import POLL_SECONDS


@dataclass
class _LargeBlock:
    """One that takes several messages."""

    batch: Batch
    claimed: ipcpipe.WriteBlock | None  # None if we have had it before.
    nbytes: int
    filled: int = 0


class Filler:
    """Offsets that it is given are the first ring's. This ring's are `shift` higher."""

    def __init__(
        self,
        writer: ipcpipe.Writer,
        floor: int,
        shift: int,
        most_blocks: float,
        check_we_go_on: Callable[[], None],
    ) -> None:
        """Blocks below the offset `floor` are left out."""
        self.writer, self.shift, self.blocks_left = writer, shift, most_blocks
        self._check_we_go_on, self._row_bytes = check_we_go_on, row_bytes_of(writer)
        self._end, self._floor, self._next_seq = writer.offset, floor, 0
        self._large: _LargeBlock | None = None
        self._owes_a_mark = False

    @property
    def awaits_more(self) -> bool:
        return self._large is not None

    def run_on_from(self, offset: int) -> bool:
        """If the offsets have gone back, move them to where we are, and return True."""
        if has_gone_back := offset + self.shift < self._end:
            self.shift, self._owes_a_mark = self._end - offset, True
        return has_gone_back

    def skip_to(self, offset: int) -> None:
        if (gap := offset + self.shift - self._end) > 0:
            self.writer.skip(gap)
            self._end += gap

    def begin(self, batch: Batch, data: memoryview) -> None:
        count, nbytes = len(batch.times_ns), batch.rows * self._row_bytes
        if len(data) != min(nbytes, PIECE_BYTES):
            raise Garbled("sent a block of the wrong length")
        floor, step = max(self._floor, self._end - self.shift), self.writer.shape[0]
        place = max(0, self._next_seq - batch.seq, -((batch.offset - floor) // step))
        if len(data) < nbytes:
            claimed = self._claim(batch.offset, 1) if place == 0 else None
            self._large = _LargeBlock(batch, claimed, nbytes)
            return self.add(data)
        # No claim can end in an empty block, so that goes by itself.
        stop = count - (batch.rows == (count - 1) * step)
        while place < count:
            claimed = self._claim(batch.offset + place * step, max(1, stop - place))
            first, room = place * step * self._row_bytes, as_bytes(claimed.array)
            piece = np.frombuffer(data[first : first + len(room)], np.uint8)
            room[: len(piece)] = piece
            place += self._publish(claimed, batch, place)

    def add(self, data: memoryview) -> None:
        """The next piece of a large block."""
        large = self._large
        assert large is not None
        if len(data) != min(large.nbytes - large.filled, PIECE_BYTES):
            raise Garbled("sent a block of the wrong length")
        start, large.filled = large.filled, large.filled + len(data)
        if large.claimed is not None:
            room = as_bytes(large.claimed.array)
            room[start : large.filled] = np.frombuffer(data, np.uint8)
        if large.filled == large.nbytes:
            self._large = None
            if large.claimed is not None:
                self._publish(large.claimed, large.batch, 0)

    def drop_the_unfinished(self) -> None:
        large, self._large = self._large, None
        if large is not None and large.claimed is not None:
            large.claimed.discard()

    def _claim(self, offset: int, blocks: int) -> ipcpipe.WriteBlock:
        self._check_we_go_on()
        self.skip_to(offset)
        while True:
            with suppress(ipcpipe.RingTimeout):
                return self.writer.claim(POLL_SECONDS, blocks=int(min(blocks, self.blocks_left)))
            self._check_we_go_on()

    def _publish(self, claimed: ipcpipe.WriteBlock, batch: Batch, place: int) -> int:
        """Returns how many blocks that was."""
        count = claimed.count
        try:
            contents.annotate(claimed, batch, place, self.writer)
            if self._owes_a_mark:
                claimed.metadata[RESTARTED], self._owes_a_mark = True, False
            rows = claimed.rows
            claimed.publish()
        except (ValueError, TypeError) as error:
            raise Garbled(f"described a block that cannot be published: {error!s:.200}") from None
        self._end += rows
        self._next_seq = batch.seq + place + count
        self.blocks_left -= count
        return count
