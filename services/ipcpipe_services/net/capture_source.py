"""The packets in a capture file, as a source. It is read twice: to check it, and to send it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..options import Options
from ..outcome import Failure, Summary
from ..source import Output
from ..stopping import Stop
from ..terminal import log
from .capture import Capture
from .capture_bursts import SURVEYED, Bursts
from .capture_copies import BurstEchoes
from .framings.base import Framing
from .packet_source import PacketSource
from .packets import Packets
from .receiver import BATCH


class CaptureSource(PacketSource):
    default_readers = 1

    def __init__(
        self,
        path: Path,
        framing: Framing,
        port: int | None,
        options: Options,
        stop: Stop,
        repeats: str,
    ) -> None:
        super().__init__(framing, options)
        options.refuse_the_rest(str(path))
        self.framing.describe(self.stated)  # Bad usage is refused before the long look.
        # A packet with the same counter again holds no new samples.
        drop_repeats = repeats == "drop" or (repeats == "auto" and self.framing.is_numbered)
        self._capture = Capture(path, port, stop, drop_repeats=drop_repeats)
        self._survey = survey = CaptureSurvey(self._capture, self.framing)
        survey.check()
        self.framing.end_survey(str(path))
        info = self.framing.describe(self.stated)
        if info is None:
            raise Failure(f"{path} lacks {self.framing.awaited}.")
        self.info = info
        self._bursts: Bursts | None = None
        if not self.framing.is_numbered:
            survey.check_without_counters(info.row_bytes)
            if repeats == "auto":
                survey.check_repeats()
        elif type(self.framing).split is Framing.split:
            self._bursts = Bursts(self.framing, survey.first, info.row_bytes)

    def run(self, output: Output) -> None:
        self._capture.stop = output.stop
        with self.ingesting(output, may_wait=True) as (ingest, block), suppress(InterruptedError):
            for some, lost_bytes in self._batches():
                if output.is_finished:
                    return
                for packets in Packets.batches_of(iter(some)):
                    ingest.take(packets)
                if lost_bytes:
                    ingest.flush()
                    block.skip(lost_bytes // self.info.row_bytes)
                    self.counts.missing_packets += 1
                output.show(vars(self.counts))

    def _batches(self) -> Iterator[tuple[list[bytes], int]]:
        """Packets, and the bytes lost after them that no counter will reveal."""
        some: list[bytes] = []
        left = whole = self._survey.ports.total()
        for each in self._capture:
            if each.payload is not None:
                some += self._bursts.cut(each.payload) if self._bursts else [each.payload]
                left -= 1
                if len(some) >= BATCH or not left:
                    yield some, 0
                    some = []
            elif not self.framing.is_numbered and 0 < left < whole:
                yield some, each.size or 0
                some = []

    def summary(self) -> Summary:
        found = {"copied_packets": self._survey.copies, "incomplete_packets": self._survey.broken}
        return super().summary() | found


class CaptureSurvey:
    """The first reading."""

    def __init__(self, capture: Capture, framing: Framing) -> None:
        self._capture, self._path = capture, capture.path
        self.ports: Counter[int] = Counter()
        self.first: list[bytes] = []
        self.broken = self._mended = 0
        self._routes: set[bytes] = set()
        self._echoes = BurstEchoes()
        # Only losses between whole datagrams are gaps: a capture may start or end inside one.
        self._gap_sizes: set[int | None] = set()
        lost: set[int | None] = set()
        for each in capture:
            if each.payload is None:
                self.broken += 1
                lost.add(each.size)
                continue
            if self.ports:
                self._gap_sizes |= lost
            lost.clear()
            self.ports[min(each.ports)] += 1
            self._mended += each.was_fragmented
            if len(self._routes) < 2:
                self._routes.add(each.addresses)
            if len(self.first) < SURVEYED and each.payload:
                self.first.append(each.payload)
            self._echoes.note(each.ip_id, each.payload)
            framing.survey(each.payload)
        self.copies = capture.copies

    def check(self, *, may_have_several_ports: bool = False) -> None:
        path, ports = self._path, self.ports
        if len(ports) > 1 and not may_have_several_ports:
            busiest = ", ".join(f"{count} to {port}" for port, count in ports.most_common(5))
            raise Failure(f"{path} has packets for several ports: {busiest}. Choose with --port.")
        if self.broken > (2 if ports else 0) and not self._mended:
            raise Failure(
                f"{path} has IP fragments of {self.broken:,} datagrams, and none of them adds up. "
                "A filter on a port keeps only first fragments, so capture with one such as "
                "`udp and host SENDER`. If they are other traffic, give --port."
            )
        if not ports:
            raise Failure(f"{path} has no such UDP packets. Check the capture, and --port.")
        if self._echoes.were_found:
            raise Failure(
                f"{path} shows bursts of packets both whole and cut up, as seen on two interfaces "
                "that it does not tell apart. Capture on one interface, not with `-i any`."
            )
        if self.broken:
            log.warning("%s: datagrams that lack a fragment are left out: %d", path, self.broken)
        if self.copies:
            log.info("%s: second sightings of a packet are left out: %d", path, self.copies)

    def check_without_counters(self, row_bytes: int) -> None:
        path = self._path
        if any(size is None or size % row_bytes for size in self._gap_sizes):
            raise Failure(
                f"{path} lacks fragments of a datagram, and with no counter in the packets nothing "
                f"says how many whole rows of {row_bytes} bytes were lost. Check --format and "
                "--channels, or capture again with a larger buffer (`tcpdump -B 65536`)."
            )
        if len(self._routes) > 1:
            log.warning(
                "%s has packets between several pairs of addresses, which are joined as they came. "
                "To keep one pair: tcpdump -r FILE -w NEW src SENDER and dst RECEIVER",
                path,
            )

    def check_repeats(self) -> None:
        places = self._capture.places
        if not places.doubtful_repeats:
            return
        doubt = (
            f"each packet in {self._path} comes {places.doubtful_repeats} times. If it was sent "
            "once and seen on several interfaces, give --file-format pcap:repeats=drop"
        )
        if places.is_doubt_of_interfaces:
            raise Failure(f"{doubt}. If it was really sent that often, give pcap:repeats=keep.")
        log.warning("%s. As it is, all are kept", doubt)
