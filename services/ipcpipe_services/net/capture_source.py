"""The packets in a capture file, as a source. It is read twice: to check it, and to send it."""

import itertools
from collections import Counter
from contextlib import suppress
from pathlib import Path

from ..options import Options
from ..outcome import Failure
from ..source import Output
from ..stopping import Stop
from .capture import datagrams
from .packet_source import PacketSource
from .packets import Packets
from .receiver import BATCH


class CaptureSource(PacketSource):
    default_readers = 1

    def __init__(self, path: Path, options: Options, stop: Stop) -> None:
        super().__init__(options)
        self._path = path
        options.refuse_the_rest(str(path))
        self.framing.describe(self.stated)  # Bad usage is refused before the long look.
        ports: Counter[int] = Counter()
        for port, packet in datagrams(path, self.port, stop):
            ports[port] += 1
            self.framing.survey(packet)
        if not ports:
            raise Failure(f"{path} has no such UDP packets. Check the capture, and --port.")
        if len(ports) > 1:
            busiest = ", ".join(f"{count} to {port}" for port, count in ports.most_common(5))
            raise Failure(f"{path} has packets for several ports: {busiest}. Choose with --port.")
        self.framing.end_survey(str(path))
        info = self.framing.describe(self.stated)
        if info is None:
            raise Failure(f"{path} lacks {self.framing.awaited}.")
        self.info, self._count = info, ports.total()

    def run(self, output: Output) -> None:
        # No further than was checked, in case it is still being written.
        found = itertools.islice(datagrams(self._path, self.port, output.stop), self._count)
        packets = (packet for _, packet in found)
        with self.ingesting(output, may_wait=True) as (ingest, _), suppress(InterruptedError):
            while not output.is_finished and (some := list(itertools.islice(packets, BATCH))):
                ingest.take(Packets.of(some))
                output.show(vars(self.counts))
