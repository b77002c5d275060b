"""Live packets from a socket, as a source."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

from ..options import FlushOptions, Options
from ..outcome import BadUsage, Failure
from ..samples import LIVE, TIME_JITTER, StreamInfo
from ..source import Output
from ..stopping import POLL_SECONDS, Stop
from ..terminal import log
from .address import Address
from .bundles import BundleReceiver
from .open_block import OpenBlock
from .packet_source import Ingest, PacketSource
from .packets import Packets
from .receiver import DEFAULT_SOCKET_BYTES, Receiver

_WAITING_ROOM_BYTES = 64 << 20  # For data that comes before the packet that explains it.
_LAST_DRAIN_SECONDS = 0.5
_SHOW_SECONDS = 0.1
_LOSS_REPORT_SECONDS = 10.0
# A packet may have waited long in the socket, so its arrival is known only after a pause.
_PAUSE_SECONDS = 2.0
_ARRIVAL_JITTER = 1.0


@dataclass(frozen=True)
class _SocketOptions:
    idle_timeout: float | None = None
    socket_bytes: int = DEFAULT_SOCKET_BYTES
    gro: bool = False


class UdpSource(PacketSource):
    def __init__(self, text: str, options: Options, stop: Stop) -> None:
        address = Address.parse(text)
        super().__init__(options)
        if self.port not in (None, address.sockaddr[1]):
            raise BadUsage(f"--port {self.port} is not the port in {text}. Leave out --port.")
        self._options = options.take(_SocketOptions)
        self._flush_after = options.take(FlushOptions).flush_after
        options.refuse_the_rest(text)
        self._early: list[bytes] = []
        self._last_busy = (0, 0.0)  # How many blocks had been sent, and when.
        self._reported_loss, self._next_report = (0, 0, 0), 0.0
        info = self.framing.describe(self.stated)
        with ExitStack() as undo:
            kind = BundleReceiver if self._options.gro else Receiver
            self._receiver = kind(address, min(self._options.socket_bytes, 2**30 - 1))
            undo.callback(self._receiver.close)
            info = info or self._wait_for_description(stop)
            undo.pop_all()
        ours = {"port": self._receiver.port, LIVE: True}
        self.info = replace(info, extras={TIME_JITTER: _ARRIVAL_JITTER} | info.extras | ours)

    def close(self) -> None:
        self._receiver.close()

    def _wait_for_description(self, stop: Stop) -> StreamInfo:
        """The ring cannot be made until the format is known."""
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
        with self.ingesting(output, may_wait=False) as (ingest, block):
            early, self._early = self._early, []
            for packets in Packets.batches_of(iter(early)):
                ingest.take(packets)
            flush_at, sent, show_at = None, 0, 0.0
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
                    self._report_loss(now)
                    self._watch_for_pause(ingest, block, now)
                    show_at = now + _SHOW_SECONDS
            self.counts.kernel_drops = self._receiver.kernel_drops()

    def _receive(self, ingest: Ingest, output: Output, heard: float | None) -> Iterator[float]:
        """Yields the time after each batch or pause, until the stream is over."""
        give_up = None
        pause = min(POLL_SECONDS, max(self._flush_after / 2, 0.001))
        while not (self.framing.has_ended or output.has_enough):
            if give_up is None and output.stop.requested:  # What has arrived is still sent.
                give_up = time.monotonic() + _LAST_DRAIN_SECONDS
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

    def _report_loss(self, now: float) -> None:
        counts = self.counts
        loss = (counts.missing_packets, counts.kernel_drops, counts.overrun_packets)
        if loss != self._reported_loss and now >= self._next_report:
            log.warning(
                "packets lost so far: %d missing, %d dropped by the kernel, %d to a full ring",
                *loss,
            )
            self._reported_loss, self._next_report = loss, now + _LOSS_REPORT_SECONDS
