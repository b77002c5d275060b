"""A capture of several inputs, as a source."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import islice
from pathlib import Path

import numpy as np

from ..options import Options
from ..outcome import BadUsage, Summary
from ..stopping import Stop
from .aligned.source import AlignedReplay
from .capture import Capture
from .capture_source import CaptureSurvey
from .framings.base import Framing
from .packets import Packets

_MOST_IN_A_BURST = 64
_NEAR = 4096  # Steps, within one burst.
_TRIED = 16


class AlignedCapture(AlignedReplay):
    """It takes every port, unless one is chosen, since inputs often have one each."""

    def __init__(
        self,
        path: Path,
        framing: Framing,
        port: int | None,
        options: Options,
        stop: Stop,
        repeats: str,
    ) -> None:
        super().__init__(framing, options, str(path))
        if self.framing.is_by_socket:
            raise BadUsage(
                "a capture has no sockets. Choose an input with --port, and leave that setting out."
            )
        self._capture = Capture(path, port, stop, drop_repeats=repeats != "keep")
        self._checked = CaptureSurvey(self._capture, Framing())
        self._checked.check(may_have_several_ports=True)
        self._burst_size = self._size_in_bursts(self._checked.first)
        self.survey(lambda: Packets.batches_of(self._packets()), stop)

    def summary(self) -> Summary:
        found = {"copied_packets": self._checked.copies, "incomplete_packets": self._checked.broken}
        return super().summary() | found

    def _packets(self) -> Iterator[bytes]:
        """A sender that uses UDP_SEGMENT, or GRO, shows tcpdump many packets as one datagram."""
        for each in self._capture:
            if (datagram := each.payload) is not None:
                size = self.framing.packet_bytes(datagram) or self._burst_size or len(datagram)
                if 0 < size < len(datagram) <= size * 2 * _MOST_IN_A_BURST:
                    yield from (datagram[at : at + size] for at in range(0, len(datagram), size))
                else:
                    yield datagram

    def _size_in_bursts(self, datagrams: list[bytes]) -> int | None:
        """For packets that do not state their length: one at which every header makes sense."""
        if type(self.framing).decode is not Framing.decode:
            return None
        for datagram in islice(sorted(datagrams, key=len, reverse=True), _TRIED):
            for count in range(_MOST_IN_A_BURST, 2, -1):
                if len(datagram) % count == 0 and self._is_a_burst(datagram, count):
                    return len(datagram) // count
        return None

    def _is_a_burst(self, datagram: bytes, count: int) -> bool:
        rows = np.frombuffer(datagram, np.uint8).reshape(count, -1)
        found = deepcopy(self.framing).decode(Packets.of(list(map(bytes, rows)))).pieces
        if len(found) != 1 or len(found[0].counter) != count:
            return False
        counters, ids = found[0].counter.tolist(), np.broadcast_to(found[0].input, count).tolist()
        steps, rest = np.divmod(
            [min(each - min(counters), 2**62) for each in counters], self.framing.clock.step
        )
        are_distinct = len(set(zip(counters, ids, strict=True))) == count
        return are_distinct and not rest.any() and bool(steps.max() <= min(_NEAR, count * 4))
