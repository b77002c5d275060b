"""Packets as a source: live from a socket, or from a capture file."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from ..outcome import BadUsage, Failure, Summary
from ..paced_writer import PacedWriter
from ..packets.address import Address
from ..packets.batch import Batch
from ..packets.bundles import BundleReceiver
from ..packets.capture import datagrams
from ..packets.framing import Framing
from ..packets.ingest import FramedIngest, RawIngest
from ..packets.open_block import OpenBlock
from ..packets.packet_counters import PacketCounters
from ..packets.receiver import BATCH, Receiver
from ..packets.vita49 import Context, Vita49
from ..samples import SampleFormat, StreamInfo
from ..stopping import POLL_SECONDS, Stop
from ..terminal import log
from .base import PACKED_CI12, IncompleteInput, Source, SourceOptions

_WAITING_ROOM_BYTES = 64 << 20  # For data that comes before the context that explains it.
_LAST_DRAIN_SECONDS = 0.5
_SHOW_SECONDS = 0.1
_LOSS_REPORT_SECONDS = 10.0


class PacketSource(Source):
    def __init__(self, options: SourceOptions) -> None:
        self._options = options
        self._framing = options.framing or Framing()
        self._counts = PacketCounters()
        self._context = Context()
        self._is_packed = False
        if not isinstance(self._framing, Vita49) and options.format in (None, PACKED_CI12):
            raise BadUsage(
                f"{self._framing.name} packets need --format, such as ci8 or ci16_be. "
                "(ci12 goes with --framing vita49.)"
            )

    def summary(self) -> Summary:
        return asdict(self._counts)

    def _needs_context(self) -> bool:
        has_format = self._options.format or self._context.datatype
        has_rate = self._options.sample_rate or self._context.sample_rate
        return isinstance(self._framing, Vita49) and not (has_format and has_rate)

    def _describe(self, **extras: object) -> None:
        options, context = self._options, self._context
        self._is_packed = (options.format.name if options.format else context.datatype) == "ci12"
        sample_format = SampleFormat.parse("ci16_le") if self._is_packed else self._stated_format()
        rate = options.sample_rate or context.sample_rate
        if isinstance(self._framing, Vita49):
            self._framing.sample_rate = rate or 1.0
        extras["frequency"] = context.frequency
        self.info = StreamInfo(sample_format, options.channels or 1, rate, extras)

    def _stated_format(self) -> SampleFormat:
        try:
            return self._options.format or SampleFormat.parse(self._context.datatype)
        except ValueError:
            raise Failure(
                f"the context packets say that the samples are {self._context.datatype}, which is "
                "not supported. If they are wrong, give --format."
            ) from None

    def _start(self, paced: PacedWriter, *, may_wait: bool) -> RawIngest | FramedIngest:
        self._block = OpenBlock(paced, self.info, self._counts, may_wait=may_wait)
        if self._framing.name == "raw":
            return RawIngest(self._block, self._counts)
        window = self._options.reorder_window
        return FramedIngest(
            self._block, self._counts, self._framing, window, packed=self._is_packed
        )

    def _finish(self, ingest: RawIngest | FramedIngest, paced: PacedWriter) -> None:
        self._block.may_wait = True  # Nothing more can overflow.
        ingest.finish()
        if paced.is_finished:
            return
        if self._counts.bad_packets == self._counts.packets > 0:
            raise IncompleteInput("every packet was bad. Check --framing, --format and --channels.")
        if ingest.ragged_bytes:
            raise IncompleteInput(
                f"the packets ended {ingest.ragged_bytes} bytes into a row, and those were not "
                "sent. Check --format and --channels, and whether some were lost."
            )


class Capture(PacketSource):
    default_readers = 1

    def __init__(self, path: Path, options: SourceOptions, stop: Stop) -> None:
        super().__init__(options)
        self._path = path
        ports: Counter[int] = Counter()
        for port, packet in datagrams(path, options.port):
            if stop.requested:
                raise InterruptedError
            ports[port] += 1
            if self._needs_context():
                self._context.update(packet)
        if not ports:
            raise Failure(f"{path} has no such UDP packets. Check the capture, and --port.")
        if len(ports) > 1:
            busiest = ", ".join(f"{count} to {port}" for port, count in ports.most_common(5))
            raise Failure(f"{path} has packets for several ports: {busiest}. Choose with --port.")
        if self._needs_context():
            raise Failure(f"{path} has no context packet. Give --format and --sample-rate.")
        self._describe()

    def run(self, paced: PacedWriter) -> None:
        ingest = self._start(paced, may_wait=True)
        packets = (packet for _, packet in datagrams(self._path, self._options.port))
        while not paced.is_finished and (some := list(itertools.islice(packets, BATCH))):
            ingest.take(Batch.of(some))
            paced.writer.set_counters(vars(self._counts))
        self._finish(ingest, paced)


class Udp(PacketSource):
    def __init__(self, text: str, options: SourceOptions, stop: Stop) -> None:
        super().__init__(options)
        self._early: list[bytes] = []
        self._reported_loss, self._next_report = (0, 0, 0), 0.0
        with ExitStack() as undo:
            kind = BundleReceiver if options.gro else Receiver
            self._receiver = kind(Address.parse(text), options.socket_bytes)
            undo.callback(self._receiver.close)
            self._wait_for_context(stop)
            self._describe(port=self._receiver.port)
            undo.pop_all()

    def close(self) -> None:
        self._receiver.close()

    def _wait_for_context(self, stop: Stop) -> None:
        """The ring cannot be made until the format is known."""
        if self._needs_context():
            log.info("waiting for a context packet; --format and --sample-rate would do instead")
        kept_bytes = 0
        while self._needs_context():
            if stop.requested:
                raise InterruptedError
            self._receiver.wait(POLL_SECONDS)
            if batch := self._receiver.receive(None):
                for packet in map(batch.packet, range(len(batch.lengths))):
                    self._context.update(packet)
                    self._early.append(packet)
                    kept_bytes += len(packet) + 64
            if kept_bytes > _WAITING_ROOM_BYTES:
                raise Failure(
                    f"{_WAITING_ROOM_BYTES >> 20} MiB came with no context packet. Give --format "
                    "and --sample-rate."
                )

    def run(self, paced: PacedWriter) -> None:
        ingest = self._start(paced, may_wait=False)
        early, self._early = self._early, []
        for start in range(0, len(early), BATCH):
            ingest.take(Batch.of(early[start : start + BATCH]))
        flush_at, sent, show_at = None, 0, 0.0
        for now in self._receive(ingest, paced, heard=time.monotonic() if early else None):
            if not ingest.is_holding_rows:
                flush_at = None
            elif flush_at is None or sent != self._block.sent:
                flush_at, sent = now + self._options.flush_after, self._block.sent
            elif now >= flush_at:
                ingest.flush()
                flush_at = None
            if now >= show_at:
                self._counts.kernel_drops = self._receiver.kernel_drops()
                paced.writer.set_counters(vars(self._counts))
                self._report_loss(now)
                show_at = now + _SHOW_SECONDS
        self._counts.kernel_drops = self._receiver.kernel_drops()
        self._finish(ingest, paced)

    def _receive(
        self, ingest: RawIngest | FramedIngest, paced: PacedWriter, heard: float | None
    ) -> Iterator[float]:
        """Yields the time after each batch or pause, until the stream is over."""
        idle_timeout, give_up = self._options.idle_timeout, None
        pause = min(POLL_SECONDS, max(self._options.flush_after / 2, 0.001))
        while not (ingest.has_ended or paced.has_enough):
            if give_up is None and paced.stop.requested:  # What has arrived is still sent.
                give_up = time.monotonic() + _LAST_DRAIN_SECONDS
            batch = self._receiver.receive(ingest.landing())
            now = time.monotonic()
            if batch is not None:
                ingest.take(batch)
                heard = now
            if give_up is not None and (batch is None or now > give_up):
                return
            if batch is None:
                if heard is not None and idle_timeout is not None and now - heard >= idle_timeout:
                    return
                self._receiver.wait(pause)
            yield now

    def _report_loss(self, now: float) -> None:
        counts = self._counts
        loss = (counts.missing_packets, counts.kernel_drops, counts.overrun_packets)
        if loss != self._reported_loss and now >= self._next_report:
            log.warning(
                "packets lost so far: %d missing, %d dropped by the kernel, %d to a full ring",
                *loss,
            )
            self._reported_loss, self._next_report = loss, now + _LOSS_REPORT_SECONDS
