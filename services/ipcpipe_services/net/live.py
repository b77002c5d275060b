"""What every source that listens to sockets has in common."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from ..outcome import BadUsage
from ..terminal import log
from .framings.ids import parse_ids
from .receiver import DEFAULT_SOCKET_BYTES

LAST_DRAIN_SECONDS = 0.5
SHOW_SECONDS = 0.1
ARRIVAL_JITTER = 1.0
_LOSS_REPORT_SECONDS = 10.0


@dataclass(frozen=True)
class SocketOptions:
    idle_timeout: float | None = None
    socket_bytes: int = DEFAULT_SOCKET_BYTES
    cpus: str | None = None

    @property
    def buffer_bytes(self) -> int:
        return min(self.socket_bytes, 2**30 - 1)

    def chosen_cpus(self) -> list[int]:
        if self.cpus is None:
            return []
        try:
            cpus = parse_ids(self.cpus.strip("[]").replace(",", "+").replace(" ", ""), "--cpus")
        except ValueError:
            raise BadUsage(
                f"--cpus {self.cpus!r} is not a list of different cores. Write it like 2,3 or 2-5."
            ) from None
        if lacking := set(cpus) - os.sched_getaffinity(0):
            allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))))
            raise BadUsage(
                f"this process cannot run on core {min(lacking)}. Give --cpus some of {allowed}."
            )
        return cpus


class LossLog:
    def __init__(self) -> None:
        self._reported: tuple[int, ...] = (0, 0, 0)
        self._discarded, self._due, self._discards_due = (0, 0), 0.0, 0.0

    def report_discards(self, counts: Mapping[str, int], now: float) -> None:
        discarded = counts["bad_packets"], counts["late_packets"]
        if discarded != self._discarded and now >= self._discards_due:
            log.warning("packets discarded so far: %d bad or stray, %d too late", *discarded)
            self._discarded, self._discards_due = discarded, now + _LOSS_REPORT_SECONDS

    def report(self, counts: Mapping[str, int], now: float) -> None:
        loss = (counts["missing_packets"], counts["kernel_drops"], counts["overrun_packets"])
        if loss != self._reported and now >= self._due:
            log.warning(
                "packets lost so far: %d missing, %d dropped by the kernel, %d to a full ring",
                *loss,
            )
            self._reported, self._due = loss, now + _LOSS_REPORT_SECONDS
