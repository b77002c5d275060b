"""Live packets from a socket, as a source."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

from ..options import FlushOptions, Options
from ..outcome import Failure
from ..samples import LIVE, TIME_JITTER, StreamInfo
from ..source import Output
from ..stopping import POLL_SECONDS, Stop
from ..terminal import log
from .address import Address
from .bundles import BundleReceiver
from .framings.base import Framing
from .live import ARRIVAL_JITTER, LAST_DRAIN_SECONDS, SHOW_SECONDS, LossLog, SocketOptions
from .open_block import OpenBlock
from .packet_source import Ingest, PacketSource
from .packets import Packets
from .receiver import Receiver

_WAITING_ROOM_BYTES = 64 << 20  # For data that comes before the packet that explains it.
# A packet may have waited long in the socket, so its arrival is known only after a pause.
_PAUSE_SECONDS = 2.0


@dataclass(frozen=True)
class _Bundling:
    gro: bool = False


class UdpSource(PacketSource):
    def __init__(self, address: Address, framing: Framing, options: Options, stop: Stop) -> None:
        super().__init__(framing, options)
        self._options = options.take(SocketOptions)
        self._cpus, kind = (
            self._options.chosen_cpus(),
            BundleReceiver if options.take(_Bundling).gro else Receiver,
        )
        self._flush_after = options.take(FlushOptions).flush_after
        options.refuse_the_rest(str(address))
        self._early: list[bytes] = []
        self._last_busy = (0, 0.0)  # How many blocks had been sent, and when.
        info = self.framing.describe(self.stated)
        with ExitStack() as undo:
            self._receiver = kind(address, self._options.buffer_bytes)
            undo.callback(self._receiver.close)
            info = info or self._wait_for_description(stop)
            undo.pop_all()
        ours = {"port": self._receiver.port, LIVE: True}
        self.info = replace(info, extras={TIME_JITTER: ARRIVAL_JITTER} | info.extras | ours)

    def close(self) -> None:
        self._receiver.close()

    def _wait_for_description(self, stop: Stop) -> StreamInfo:
        """The ring cannot be made until the format is known."""
        if not stop.requested:  # A pipeline's check only tries the socket.
            log.info("waiting for %s", self.framing.awaited)
        kept_bytes, heard = 0, None
        while (info := self.framing.describe(self.stated)) is None:
            if stop.requested:
                raise InterruptedError
            self._receiver.wait(POLL_SECONDS)
            if packets := self._receiver.receive(None):
                heard = time.monotonic()
                for packet in packets.each():
                    self.framing.survey(packet)
                    self._early.append(packet)
                    kept_bytes += len(packet) + 64
            if kept_bytes > _WAITING_ROOM_BYTES or self._has_idled(heard):
                raise Failure(f"{len(self._early):,} packets came without {self.framing.awaited}.")
        return info

    def run(self, output: Output) -> None:
        if self._cpus:
            os.sched_setaffinity(0, self._cpus[:1])
        with self.ingesting(output, may_wait=False) as (ingest, block):
            early, self._early = self._early, []
            for packets in Packets.batches_of(iter(early)):
                ingest.take(packets)
            flush_at, sent, show_at, losses = None, 0, 0.0, LossLog()
            for now in self._receive(ingest, output, heard=time.monotonic() if early else None):
                if not ingest.is_holding_rows:
                    flush_at = None
                elif flush_at is None or sent != block.sent:
                    flush_at, sent = now + self._flush_after, block.sent
                elif now >= flush_at:
                    ingest.flush()
                    flush_at = None
                if now >= show_at:
                    self.counts.kernel_drops = self._receiver.kernel_drops()
                    output.show(vars(self.counts))
                    losses.report(vars(self.counts), now)
                    self._watch_for_pause(ingest, block, now)
                    show_at = now + SHOW_SECONDS
            self.counts.kernel_drops = self._receiver.kernel_drops()

    def _receive(self, ingest: Ingest, output: Output, heard: float | None) -> Iterator[float]:
        """Yields the time after each batch or pause, until the stream is over."""
        give_up = None
        pause = min(POLL_SECONDS, max(self._flush_after / 2, 0.001))
        while not (self.framing.has_ended or output.has_enough):
            if give_up is None and output.stop.requested:  # What has arrived is still sent.
                give_up = time.monotonic() + LAST_DRAIN_SECONDS
            packets = self._receiver.receive(ingest.landing())
            now = time.monotonic()
            if packets is not None:
                ingest.take(packets)
                heard = now
            if give_up is not None and (packets is None or now > give_up):
                return
            if packets is None:
                if self._has_idled(heard):
                    return
                self._receiver.wait(pause)
            yield now

    def _watch_for_pause(self, ingest: Ingest, block: OpenBlock, now: float) -> None:
        """Packets with no timestamps show nothing else of how long their sender was away."""
        sent, since = self._last_busy
        if block.sent != sent:
            self._last_busy = (block.sent, now)
        elif sent and now - since >= _PAUSE_SECONDS and not ingest.is_holding_rows:
            block.resumed_ns = time.time_ns()

    def _has_idled(self, heard: float | None) -> bool:
        timeout = self._options.idle_timeout
        return heard is not None and timeout is not None and time.monotonic() - heard >= timeout
