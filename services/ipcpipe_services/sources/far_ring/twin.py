"""Following a server's stream: a ring here for each of its writers, which ends as that one does."""

import math
import time
from contextlib import suppress
from typing import Any

import ipcpipe

from ...net.bridge import contents, wire
from ...net.bridge.contents import Ring
from ...net.bridge.link import Link
from ...net.bridge.requests import SubscribeOptions
from ...net.bridge.wire import End, Garbled, Kind, Message
from ...node import TOTALS, Node
from ...outcome import Final, Summary
from ...stopping import Stop
from ...terminal import log
from ..ring_life import ProducerOptions, drain, wait_for_readers
from .filler import Filler


class _CalledOff(Exception):
    """A stop signal has come, or there have been enough blocks."""


class Twin:
    def __init__(
        self,
        earlier: ipcpipe.RingStatus,
        link: Link,
        subscription: SubscribeOptions,
        options: ProducerOptions,
        node: Node,
        stop: Stop,
    ) -> None:
        """`earlier` is what had the ring's name as we started."""
        self._name, self._earlier, self._link = earlier.name, earlier, link
        self._subscription, self._options, self._node = subscription, options, node
        self._asked_to_stop = stop
        self._stop = Stop() if subscription.comes_back_here else stop
        self._filler: Filler | None = None
        self._generation: str | None = None  # Of the first ring, while we have its twin.
        self._device: str | None = None  # Once we have had a ring.
        self._started, self._leave_by = time.monotonic(), math.inf
        self._shown: dict[str, int] = {}

    def run(self) -> None:
        try:
            has_ended = False
            with suppress(_CalledOff):
                while not (has_ended := self._obey(self._next_message())):
                    self._link.done(frees_a_slot=not (self._filler and self._filler.awaits_more))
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
            drain(writer, self._node, self._asked_to_stop, self._options.drain_timeout)

    def summary(self) -> Summary:
        totals = {key: getattr(self._node.progress, key) for key in TOTALS}
        summary = {"device": self._device, **totals, "seconds": time.monotonic() - self._started}
        return self._node.of_this_start(summary) | self._counters()

    def _counters(self) -> dict[str, int]:
        return {"resumes": self._link.resumes, "new_seats": self._link.new_seats}

    def _next_message(self) -> Message:
        while True:
            self._check_we_go_on()
            if self._filler is not None and (counters := self._counters()) != self._shown:
                self._shown = counters
                self._filler.writer.set_counters(counters)
            if (message := self._link.take()) is not None:
                return message

    def _check_we_go_on(self) -> None:
        if self._asked_to_stop.requested and self._leave_by == math.inf:
            self._plan_to_leave()
        has_enough = self._filler is not None and self._filler.blocks_left <= 0
        if has_enough or (self._leave_by < math.inf and time.monotonic() >= self._leave_by):
            raise _CalledOff

    def _plan_to_leave(self) -> None:
        if self._subscription.comes_back_here:
            if self._link.may_have_a_seat:  # Our own source has stopped, so the end is on its way.
                return
            self._stop.request()
        self._leave_by = time.monotonic()
        if self._subscription.group is not None and self._filler is not None:
            # No other member could put the blocks that we have been sent in their place.
            self._leave_by += self._options.drain_timeout
            self._link.leave()

    def _obey(self, message: Message) -> bool:
        """Returns whether the stream has ended."""
        kind, filler = message.kind, self._filler
        if kind in (Kind.RING, Kind.END) and filler is not None:  # They may begin a new session.
            filler.drop_the_unfinished()
        if kind is Kind.END:
            return self._end_with(wire.read(End, message.body))
        if kind is Kind.RING:
            self._follow(wire.read(Ring, message.body))
        elif filler is None or filler.awaits_more != (kind is Kind.MORE):
            raise Garbled(f"sent {kind.name} out of turn")
        elif kind is Kind.MORE:
            filler.add(message.data)
        else:
            batch = contents.read_batch(message.body, filler.writer)
            if self._node.is_in_a_pipeline:
                self._keep_offsets_running(filler, batch.offset)
            filler.begin(batch, message.data)
        return False

    def _keep_offsets_running(self, filler: Filler, offset: int) -> None:
        """The nodes after us go by offsets, and the first host may start again from nothing."""
        if self._node.notes.get("generation") != self._generation:
            if filler.run_on_from(offset):
                log.warning("the first host has started again, so its offsets are moved on")
            self._node.save_notes(generation=self._generation, shift=filler.shift)

    def _follow(self, ring: Ring) -> None:
        if ring.generation == self._generation:
            return
        if self._filler is not None:
            log.warning("the first ring has a new writer, so ring %r is made again", self._name)
            self._abort()
        node, options, (offset, floor) = self._node, self._options, self._start_of(ring)
        if floor > ring.start:
            log.warning(
                "the rows from %d to %d went to an earlier run of this subscriber, and count as "
                "dropped",
                *(ring.start, floor),
            )
        writer, is_first = self._create(ring, offset), self._device is None
        most = math.inf if options.blocks is None else options.blocks - node.progress.blocks
        self._filler = Filler(writer, floor, self._shift(), most, self._check_we_go_on)
        self._generation, self._device, self._shown = ring.generation, writer.device, {}
        node.progress.has_ring = True
        node.save()
        wait_for_readers(writer, options.readers, node, self._stop)
        if self._stop.requested:  # Nobody would get what we published.
            raise _CalledOff
        if is_first:
            self._started = time.monotonic()

    def _start_of(self, ring: Ring) -> tuple[int, int]:
        """Our ring's first offset, and the one below which a block may be a repeat."""
        node, earlier = self._node, self._earlier
        if node.is_in_a_pipeline:
            is_unsure = ring.sent_until > ring.start and not node.is_restarted
            return node.progress.published_offset, ring.sent_until * is_unsure
        if self._device is not None:
            return ring.offset, 0
        reached = earlier.offset + earlier.rows + earlier.dropped_rows
        if earlier.state == "dead" and ring.start <= reached <= ring.sent_until:
            return reached, 0
        return ring.start, ring.sent_until

    def _create(self, ring: Ring, offset: int) -> ipcpipe.Writer:
        mask_shape: Any = ring.loss_mask_shape
        try:
            return ipcpipe.create(
                self._name,
                ring.shape,
                ring.numpy_dtype(),
                slots=self._options.slots,
                metadata=ring.metadata,
                device=self._options.device,
                loss_mask_shape=mask_shape,
                offset=offset,
            )
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise Garbled(f"described a ring that cannot be made: {error!s:.200}") from None

    def _end_with(self, end: End) -> bool:
        if not end.is_clean and end.is_last:
            raise Final(f"the stream is cut short. Its server says: {end.reason:.500}")
        is_of_a_pipeline = self._node.is_in_a_pipeline and end.generation is None
        if not end.is_clean:
            log.warning("on the first host, %.500s. Waiting for its successor", end.reason)
            self._abort()
        elif self._filler is not None and (is_of_a_pipeline or end.generation == self._generation):
            self._filler.skip_to(end.offset or 0)
            if not end.is_last and (writer := self._let_go_of_the_ring()) is not None:
                drain(writer, self._node, self._stop, self._options.drain_timeout)
        elif is_of_a_pipeline:  # With no ring, the nodes after us learn of the gap from the ledger.
            progress = self._node.progress
            gap = max(0, (end.offset or 0) + self._shift() - progress.published_offset)
            progress.dropped_rows += gap
            progress.published_offset += gap
        elif not self._stop.requested:
            raise Final("the stream ended while this host had no seat. Subscribe before it starts.")
        return end.is_last

    def _shift(self) -> int:
        return int(self._node.notes.get("shift", 0))

    def _let_go_of_the_ring(self) -> ipcpipe.Writer | None:
        filler, self._filler, self._generation = self._filler, None, None
        if filler is None:
            return None
        filler.drop_the_unfinished()
        self._node.progress.add_ring(filler.writer.offset, filler.writer.totals)
        self._node.save()
        return filler.writer

    def _abort(self) -> None:
        if (writer := self._let_go_of_the_ring()) is not None:
            writer.abort()
