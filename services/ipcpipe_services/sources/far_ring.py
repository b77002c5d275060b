"""`produce --source ring://HOST:PORT`: a ring here that is the twin of one on another host."""

import math
import time
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np

import ipcpipe

from ..net.bridge import contents, wire
from ..net.bridge.contents import Batch, Ring
from ..net.bridge.keys import subscriber_keys
from ..net.bridge.link import Link
from ..net.bridge.requests import SubscribeOptions
from ..net.bridge.wire import End, Garbled, Kind, Message
from ..net.peer_address import PeerAddress
from ..node import TOTALS, Node
from ..options import Options
from ..outcome import BadUsage, Failure, Final, Outcome, Summary
from ..samples import RESTARTED
from ..stopping import POLL_SECONDS, Stop
from ..terminal import log
from .ring_life import ProducerOptions, drain, wait_for_readers


def check_subscription(
    spec: str, given: Options, options: ProducerOptions
) -> tuple[PeerAddress, SubscribeOptions]:
    address = PeerAddress.parse(spec, "ring://10.0.0.1:7460")
    subscription = given.take(SubscribeOptions)
    given.refuse_the_rest(address.name)
    if options.block_bytes:
        raise BadUsage(f"{address.name} sets the size of its blocks. Leave out --block-bytes.")
    if subscription.keys:
        subscriber_keys(subscription.keys)
    return address, subscription


def subscribe(
    ring: str, spec: str, given: Options, options: ProducerOptions, node: Node, stop: Stop
) -> Outcome:
    address, subscription = check_subscription(spec, given, options)
    try:
        earlier = ipcpipe.status(ring)
    except ValueError as error:
        raise BadUsage(str(error)) from None
    if earlier.state == "live":  # Known now, or we would take its seat at the server first.
        raise Failure(f"ring {ring!r} already has a live writer (pid {earlier.pid}). Stop that.")
    with closing(Link(address, ring, subscription)) as link:
        twin = _Twin(earlier, link, options, node, stop, is_shared=subscription.group is not None)
        try:
            twin.run()
        except Garbled as error:
            return Outcome(twin.summary(), Final(f"the server at {address.name} {error}."))
        except Exception as error:
            return Outcome(twin.summary(), error)
        return Outcome(twin.summary())


class _CalledOff(Exception):
    """A stop signal has come, or there have been enough blocks."""


@dataclass
class _LargeBlock:
    """One that takes several messages."""

    batch: Batch
    claimed: ipcpipe.WriteBlock | None  # None if we have had it before.
    nbytes: int
    filled: int = 0


class _Twin:
    def __init__(
        self,
        earlier: ipcpipe.RingStatus,
        link: Link,
        options: ProducerOptions,
        node: Node,
        stop: Stop,
        *,
        is_shared: bool,
    ) -> None:
        self._earlier, self._link, self._options = earlier, link, options
        self._node, self._stop, self._is_shared = node, stop, is_shared
        self._writer: ipcpipe.Writer | None = None
        self._device: str | None = None
        self._generation: str | None = None  # Of the first ring, while we have its twin.
        self._large: _LargeBlock | None = None
        self._end = node.progress.published_offset
        self._next_seq = self._floor = 0  # Blocks before these are repeats.
        # In a pipeline, offsets run on even if the first host starts again from nothing.
        self._shift: int = node.notes.get("shift", 0)
        self._owes_a_mark = False
        self._blocks_left = math.inf
        if options.blocks is not None:
            self._blocks_left = options.blocks - node.progress.blocks
        self._started, self._leave_by = time.monotonic(), math.inf
        self._shown = (0, 0)

    def run(self) -> None:
        try:
            has_ended = False
            with suppress(_CalledOff):
                while not has_ended:
                    if not (has_ended := self._obey(self._next_message())):
                        self._link.done(frees_a_slot=self._large is None)
            self._node.save_notes(left_early=not has_ended and self._stop.requested)
            writer = self._let_go_of_the_ring()
        except BaseException:
            self._abort()
            raise
        self._node.show_ended(self.summary())
        if has_ended:  # Only now, so that a restart never waits for an end that has been and gone.
            self._link.done()
        self._link.close()
        if writer is not None:
            drain(writer, self._node, self._stop, self._options.drain_timeout)

    def summary(self) -> Summary:
        totals = {key: getattr(self._node.progress, key) for key in TOTALS}
        summary = {"device": self._device, **totals, "seconds": time.monotonic() - self._started}
        return self._node.of_this_start(summary) | self._counters()

    def _counters(self) -> dict[str, int]:
        return {"resumes": self._link.resumes, "new_seats": self._link.new_seats}

    def _next_message(self) -> Message:
        while True:
            self._check_we_go_on()
            counts = self._link.resumes, self._link.new_seats
            if counts != self._shown and self._writer is not None:
                self._shown = counts
                self._writer.set_counters(self._counters())
            if (message := self._link.take()) is not None:
                return message

    def _check_we_go_on(self) -> None:
        if self._stop.requested and self._leave_by == math.inf:
            # No other member could put the blocks that we have been sent in their place.
            waits = self._is_shared and self._writer is not None
            self._leave_by = time.monotonic() + self._options.drain_timeout * waits
            if waits:
                self._link.leave()
        has_enough = self._blocks_left <= 0 and self._writer is not None
        if has_enough or (self._leave_by < math.inf and time.monotonic() >= self._leave_by):
            raise _CalledOff

    def _obey(self, message: Message) -> bool:
        """Returns whether the stream has ended."""
        if message.kind is Kind.BLOCKS and self._writer is not None and self._large is None:
            self._begin_blocks(self._writer, message)
        elif message.kind is Kind.MORE and self._large is not None:
            self._fill(self._large, message.data)
        elif message.kind is Kind.RING:
            self._drop_the_large_block()
            self._follow(wire.read(Ring, message.body))
        elif message.kind is Kind.END:
            self._drop_the_large_block()
            return self._end_with(wire.read(End, message.body))
        else:
            raise Garbled(f"sent {message.kind.name} out of turn")
        return False

    def _follow(self, ring: Ring) -> None:
        if ring.generation == self._generation:
            return
        if self._writer is not None:
            log.warning("the first ring has a new writer, so ring %r is made again", self._name)
            self._abort()
        self._next_seq, self._floor = 0, 0
        self._place_the_start(ring)
        try:
            writer = self._writer = ipcpipe.create(
                self._name,
                ring.shape,
                ring.numpy_dtype(),
                slots=self._options.slots,
                metadata=ring.metadata,
                device=self._options.device,
                loss_mask_shape=ring.loss_mask_shape and tuple(ring.loss_mask_shape),  # type: ignore[arg-type]
                offset=self._end,
            )
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise Garbled(f"described a ring that cannot be made: {error!s:.200}") from None
        is_first, self._generation = self._device is None, ring.generation
        self._device, self._row_bytes = writer.device, contents.row_bytes(writer)
        self._node.progress.has_ring, self._shown = True, (-1, -1)
        self._node.save()
        wait_for_readers(writer, self._options.readers, self._node, self._stop)
        if is_first:
            self._started = time.monotonic()

    def _place_the_start(self, ring: Ring) -> None:
        earlier, is_first = self._earlier, self._device is None
        if self._node.is_in_a_pipeline:
            self._floor = 0 if self._node.is_restarted else ring.sent_until
        elif not is_first:
            self._end = ring.offset
        else:
            reached = earlier.offset + earlier.rows + earlier.dropped_rows
            is_ours = earlier.state == "dead" and ring.start <= reached <= ring.sent_until
            self._end = reached if is_ours else ring.sent_until

    def _begin_blocks(self, writer: ipcpipe.Writer, message: Message) -> None:
        batch, data = contents.read_batch(message.body, writer), message.data
        if self._node.is_in_a_pipeline and self._node.notes.get("generation") != self._generation:
            self._run_on_from(batch.offset)
        count, nbytes = len(batch.times_ns), batch.rows * self._row_bytes
        if len(data) != min(nbytes, wire.PIECE_BYTES):
            raise Garbled("sent a block of the wrong length")
        floor, step = max(self._floor, self._end - self._shift), writer.shape[0]
        place = max(0, self._next_seq - batch.seq, -((batch.offset - floor) // step))
        if len(data) < nbytes:
            claimed = self._claim(writer, batch.offset, 1) if place == 0 else None
            self._large = _LargeBlock(batch, claimed, nbytes)
            return self._fill(self._large, data)
        # No claim can end in an empty block, so that goes by itself.
        stop = count - (batch.rows == (count - 1) * step)
        while place < count:
            claimed = self._claim(writer, batch.offset + place * step, max(1, stop - place))
            first = place * step * self._row_bytes
            room = contents.bytes_of(claimed.array)
            piece = np.frombuffer(data[first : first + len(room)], np.uint8)
            room[: len(piece)] = piece
            place += self._publish(claimed, batch, place)

    def _run_on_from(self, offset: int) -> None:
        if offset + self._shift < self._end:
            log.warning("the first host has started again, so its offsets go on from %d", self._end)
            self._shift, self._owes_a_mark = self._end - offset, True
        self._node.save_notes(generation=self._generation, shift=self._shift)

    def _fill(self, large: _LargeBlock, data: memoryview) -> None:
        if len(data) != min(large.nbytes - large.filled, wire.PIECE_BYTES):
            raise Garbled("sent a block of the wrong length")
        start, large.filled = large.filled, large.filled + len(data)
        if large.claimed is not None:
            room = contents.bytes_of(large.claimed.array)
            room[start : large.filled] = np.frombuffer(data, np.uint8)
        if large.filled == large.nbytes:
            self._large = None
            if large.claimed is not None:
                self._publish(large.claimed, large.batch, 0)

    def _drop_the_large_block(self) -> None:
        large, self._large = self._large, None
        if large is not None and large.claimed is not None:
            large.claimed.discard()

    def _claim(self, writer: ipcpipe.Writer, offset: int, blocks: int) -> ipcpipe.WriteBlock:
        self._check_we_go_on()
        self._skip_to(offset)
        while True:
            with suppress(ipcpipe.RingTimeout):
                return writer.claim(POLL_SECONDS, blocks=int(min(blocks, self._blocks_left)))
            self._check_we_go_on()

    def _skip_to(self, offset: int) -> None:
        if (gap := offset + self._shift - self._end) > 0:
            self._end += gap
            if self._writer is not None:
                self._writer.skip(gap)
            else:
                self._node.progress.dropped_rows += gap
                self._node.progress.published_offset = self._end

    def _publish(self, claimed: ipcpipe.WriteBlock, batch: Batch, place: int) -> int:
        """Returns how many blocks that was."""
        assert self._writer is not None
        count = claimed.count
        try:
            contents.annotate(claimed, batch, place, self._writer)
            if self._owes_a_mark:
                claimed.metadata[RESTARTED], self._owes_a_mark = True, False
            rows = claimed.rows
            claimed.publish()
        except (ValueError, TypeError) as error:
            raise Garbled(f"described a block that cannot be published: {error!s:.200}") from None
        self._end += rows
        self._next_seq = batch.seq + place + count
        self._blocks_left -= count
        return count

    def _end_with(self, end: End) -> bool:
        is_ours = end.generation == self._generation and self._writer is not None
        if self._node.is_in_a_pipeline and end.generation is None:
            is_ours = True
        if not end.is_clean and end.is_last:
            raise Final(f"the stream is cut short. Its server says: {end.reason:.500}")
        if not end.is_clean:
            log.warning("on the first host, %.500s. Waiting for its successor", end.reason)
            self._abort()
        elif is_ours:
            self._skip_to(end.offset or 0)
            if not end.is_last and (writer := self._let_go_of_the_ring()) is not None:
                drain(writer, self._node, self._stop, self._options.drain_timeout)
        elif not self._stop.requested:
            raise Final("the stream ended while this host had no seat. Subscribe before it starts.")
        return end.is_last

    @property
    def _name(self) -> str:
        return self._earlier.name

    def _let_go_of_the_ring(self) -> ipcpipe.Writer | None:
        self._drop_the_large_block()
        writer, self._writer, self._generation = self._writer, None, None
        if writer is not None:
            self._node.progress.add_ring(writer.offset, writer.totals)
            self._node.save()
        return writer

    def _abort(self) -> None:
        if (writer := self._let_go_of_the_ring()) is not None:
            writer.abort()
