"""One subscriber's seat at the ring, and the messages that come of it. For one thread."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ipcpipe

from ...node import Node
from ...outcome import Failure, describe
from . import contents, wire
from .outlet import NO_ROWS, Piece, Pieces
from .requests import ServeRequest, seat_of_host
from .wire import End, Kind

_BUSY_RING_SECONDS = 0.5
_LEAST_GRACE_SECONDS = 10.0  # A restart of the server must fit.
_MOST_LABEL_CHARACTERS = 100


@dataclass
class Record:
    """What is acknowledged as a whole. It is one message, or more for a large block."""

    kind: Kind
    body: bytes
    pieces: Sequence[Piece] = (NO_ROWS,)
    block: ipcpipe.ReadBlock | None = None


@dataclass
class Stream:
    """What a server's feeds know together."""

    has_begun: bool = False
    end: End | None = None  # Once no later subscriber can have a block.


class Feed:
    def __init__(
        self, request: ServeRequest, hello: wire.Hello, label: str, node: Node, stream: Stream
    ) -> None:
        self._request, self._node, self._stream = request, node, stream
        self._is_shared, self._is_kept = hello.group is not None, False
        self._seat: dict[str, Any] = {"label": label[:_MOST_LABEL_CHARACTERS], "lossy": hello.lossy}
        if hello.group is not None:  # Apart from local groups, whose blocks come out of order.
            self._seat["group"] = f"hosts of {hello.group}"
        elif hello.host in request.hosts and not hello.lossy:
            grace = max(request.resume_seconds, _LEAST_GRACE_SECONDS)
            self._seat |= {"group": seat_of_host(hello.host), "grace": grace}
            self._is_kept = True
        self._reader: ipcpipe.Reader | None = None
        self._pieces = Pieces()
        self._generation: str | None = None
        self._has_ended = False  # This writer's stream.
        self._held = self._most_held = self._batch = 0
        self._acknowledged_until = self._sent_until = 0
        self.is_finished = False
        self.blocks = self.rows = self.bytes = 0  # Acknowledged.

    def take(self, seconds: float, *, all_are_acknowledged: bool) -> list[Record]:
        try:
            if self._reader is not None and not self._has_ended:
                return self._receive(self._reader, seconds)
            if all_are_acknowledged:
                self.close()
                if records := self._attach():
                    return records
        except (ipcpipe.RingError, Failure) as error:
            reason = self._node.failure_of_the_run() or describe(error)
            return self._end(End.of_a_failure(reason))
        time.sleep(seconds)
        return []

    @property
    def is_seated(self) -> bool:
        return self._reader is not None

    @property
    def is_full(self) -> bool:
        return 0 < self._most_held <= self._held

    def note_sent(self, record: Record) -> None:
        if (block := record.block) is not None:
            self._sent_until = max(self._sent_until, block.offset + block.rows)

    def acknowledge(self, record: Record) -> None:
        if (block := record.block) is not None:
            self.blocks += block.count
            self.rows += block.rows
            self.bytes += sum(piece.nbytes for piece in record.pieces)
            self._held -= block.count
            self._acknowledged_until = block.offset + block.rows
            block.release()

    def describe(self) -> list[Record]:
        """It comes first for each writer, and again for a subscriber that has been restarted."""
        if self._reader is None:
            return []
        ring = contents.Ring.of(self._reader, self._acknowledged_until, self._sent_until)
        return [Record(Kind.RING, wire.to_json(ring))]

    def take_no_more(self) -> list[Record]:
        if self.is_finished:
            return []
        return self._end(End(True, True, self._generation, None, ""))

    def close(self, *, keep_the_place: bool = False) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.abort() if keep_the_place and self._is_kept else reader.close()
            self._pieces = Pieces()

    def _attach(self) -> list[Record]:
        name, node = self._request.ring, self._node
        if self._stream.end is not None:
            return self._end(self._stream.end)
        if node.writer_has_left(name):
            node.check_writer(name)
            return self._end_cleanly(None, node.end_offset_of(name))
        before = ipcpipe.status(name)
        try:
            batch = self._request.batch
            reader = ipcpipe.attach(name, timeout=0, device="cpu", batch=batch, **self._seat)
        except ipcpipe.RingTimeout:
            return []
        except ValueError as error:
            raise Failure(str(error)) from None
        self._reader, self._stream.has_begun = reader, True
        if reader.generation == self._generation:  # A group finds a ring that is still draining.
            return []
        is_a_successor = self._generation is not None
        self._generation, self._has_ended, self._held = reader.generation, False, 0
        # A slow member that held many blocks would keep the ring from the others.
        self._most_held = max(2, reader.slots // 8) if self._is_shared else reader.slots
        share = self._most_held // (2 if self._is_shared else 4)
        self._batch = max(1, min(contents.blocks_in_a_message(reader), share))
        start, first = reader.offset, list[Record]()
        if not (is_a_successor or self._is_kept):
            start, first = self._find_the_start(reader, before)
        self._acknowledged_until = self._sent_until = start
        return [*self.describe(), *first]

    def _find_the_start(
        self, reader: ipcpipe.Reader, before: ipcpipe.RingStatus
    ) -> tuple[int, list[Record]]:
        """A late joiner has lost nothing, so its ring begins where its first block does."""
        is_busy = reader.status().blocks != before.blocks
        first = self._receive(reader, _BUSY_RING_SECONDS * is_busy)
        if first and (block := first[0].block) is not None:
            return block.offset - block.dropped_rows, first
        if is_busy or not before.blocks:
            return reader.offset, first
        return before.offset + before.rows + before.dropped_rows, first

    def _receive(self, reader: ipcpipe.Reader, seconds: float) -> list[Record]:
        try:
            block = reader.receive(seconds, blocks=self._batch)
        except ipcpipe.RingTimeout:
            return []
        except ipcpipe.EndOfStream:
            return self._end_cleanly(reader.generation, reader.end_offset)
        except ipcpipe.WriterLost as error:
            is_last = not self._request.reconnect
            return self._end_for_all(End(False, is_last, reader.generation, None, str(error)))
        except ipcpipe.RingError:
            if self._held:  # We have the slots that the writer needs.
                time.sleep(seconds)
                return []
            raise
        self._held += block.count
        return [Record(Kind.BLOCKS, contents.describe(block), self._pieces.of(block.array), block)]

    def _end_cleanly(self, generation: str | None, offset: int | None) -> list[Record]:
        if failure := self._node.failure_of_the_run():
            return self._end(End.of_a_failure(failure))
        if self._node.stream_goes_on(self._request.ring):  # The subscriber is to wait for us.
            self._has_ended = self.is_finished = True
            return []
        is_last = self._request.reconnect is not True
        return self._end_for_all(End(True, is_last, generation, offset, ""))

    def _end_for_all(self, end: End) -> list[Record]:
        if end.is_last and not self._node.is_in_a_pipeline:
            self._stream.end = end
        return self._end(end)

    def _end(self, end: End) -> list[Record]:
        self._has_ended, self.is_finished = True, end.is_last
        return [Record(Kind.END, wire.to_json(end))]
