"""Everything that a writer waits for: free slots, readers to come and go, and its own GPU work."""

import math
from collections.abc import Callable
from time import monotonic

from .._errors import RingError, RingTimeout
from .._faults import Point, armed, reach
from .._protocol.write_cursor import OWN_WORK, Cause, Obstacle
from .claims import Claims
from .core import Core, log
from .explanations import StallLog, explain, unusable_events
from .hosted_ring import HostedRing
from .waiting import TICK, lasting_failure

_OWN_WORK_SECONDS = 2.0  # The least that an ending gives queued copies, whatever its time-out.


class WriterWaits:
    """A wait changes nothing that an interrupt could leave half done."""

    def __init__(self, ring: HostedRing, core: Core) -> None:
        self._ring, self._cursor = ring, ring.cursor
        self._core, self._device, self._check_open = core, core.device, core.check_open
        self._name, self._slots = ring.segment.description.name, ring.segment.description.slots
        self._stalls = StallLog(self._name, self._slots)

    def for_room(self, first: int, timeout: float | None, claims: Claims) -> None:
        """Wait until block `first` may be claimed."""
        cursor = self._cursor
        if cursor.readers.now.has_lossy and self._core.waiter.checkup_due():
            self._check_peers()  # A dead lossy reader would never make us wait and look.
        if cursor.look_for_room(first, self._ring.exporter.blocks_done(cursor.head)):
            return

        def look() -> Obstacle | None:
            if cursor.look_for_room(first, self._ring.exporter.blocks_done(cursor.head)):
                return None
            could_hang = timeout is None and claims.unsent
            if could_hang and (reader := cursor.reader_waiting_for_claims(first)):
                raise claims.waits_on_itself(f"{reader.info} needs a block that it has claimed")
            return cursor.obstacle(first)

        self._core.waiter.begin(timeout)
        if obstacle := self._wait(look, "a free slot", self._check_open):
            raise RingTimeout(
                f"ring {self._name!r} had no free slot for {timeout:g} s: {self._explain(obstacle)}"
            )

    def for_readers(self, wanted: int, timeout: float | None) -> None:
        self._core.waiter.begin(timeout)
        while True:
            expired = self._core.waiter.expired()
            self._check_peers()
            readers = self._cursor.readers.now.processes
            seated = sum(each.has_started() and not each.info.lossy for each in readers)
            if seated >= wanted:
                return
            self._check_open()
            if expired:
                raise RingTimeout(
                    f"ring {self._name!r} had {seated} of {wanted} lossless readers after "
                    f"{timeout:g} s. Start them, or wait longer."
                )
            self._core.waiter.pause(self._ring.listener)

    def for_own_work(self, deadline: Callable[[], float]) -> bool:
        """Whether it finished in time. Another thread may bring the deadline forward."""
        least, exporter = monotonic() + _OWN_WORK_SECONDS, self._ring.exporter

        def update_deadline() -> None:
            self._core.waiter.deadline = max(least, deadline())

        exporter.flush()
        self._core.waiter.begin(None)
        return not self._wait(
            lambda: None if exporter.is_idle() else OWN_WORK, "uploads", update_deadline
        )

    def for_releases(self, deadline: Callable[[], float], thread: int) -> None:
        """Wait until the lossless readers have released every block. `thread` asked to close."""

        def laggard() -> Obstacle | None:
            for reader in self._cursor.readers.now.lossless:
                # Waiting for ever on this very thread would hang. Its reader loses nothing.
                members = self._cursor.readers.now.members_of(reader)
                is_ours = any(each.is_used_by(thread) for each in members)
                is_hopeless = deadline() == math.inf and is_ours
                if reader.released() < self._cursor.head and not is_hopeless:
                    return Obstacle(reader, Cause.NOT_RELEASED)
            return None

        def update_deadline() -> None:
            self._core.waiter.deadline = deadline()

        reach(Point.BEFORE_DRAIN)
        self._core.waiter.begin(None)
        if obstacle := self._wait(laggard, "readers to finish", update_deadline):
            raise RingTimeout(
                f"ring {self._name!r} was closed before it had drained: {self._explain(obstacle)}"
            )

    def _wait(
        self, look: Callable[[], Obstacle | None], goal: str, between: Callable[[], None]
    ) -> Obstacle | None:
        """Poll until nothing is in the way. Returns what still was when time ran out."""
        waiter = self._core.waiter
        self._device.begin_range(f"ipcpipe {self._name}: waiting for {goal}")
        try:
            while True:
                between()
                expired = waiter.expired()
                checkup = waiter.checkup_due()
                if expired or checkup or self._cursor.readers.has_changed():
                    self._check_peers()
                obstacle = look()
                if obstacle is None:
                    return None
                if expired or checkup:
                    self._check_events(obstacle)
                if checkup:
                    self._stalls.note(obstacle, self._cursor.head)
                if expired:
                    return obstacle
                if armed:
                    reach(Point.WRITER_WAITING)
                # A GPU reader that puts off a release's record posts nothing for it.
                may_be_silent = obstacle.reader is not None and obstacle.reader.events is not None
                until = monotonic() + TICK if may_be_silent else math.inf
                waiter.pause(None if obstacle.on_gpu else self._ring.listener, until)
        finally:
            self._device.end_range()

    def _check_peers(self) -> None:
        for group in self._cursor.readers.expire_groups():
            if group.info.grace:
                log.warning(
                    "ring %r goes on without %s, which has had no member for %g s",
                    *(self._name, group.info, group.info.grace),
                )
        if self._cursor.readers.has_changed():
            self._cursor.refresh_readers()
        self._cursor.readers.drop_the_dead()
        self._ring.exporter.check_health()
        self._ring.exporter.flush()  # An error may have kept the timer from it.

    def _check_events(self, obstacle: Obstacle) -> None:
        reader = obstacle.reader
        if reader is None or obstacle.cause is not Cause.QUEUED_WORK:
            return
        if problem := lasting_failure(reader.events):
            raise RingError(f"ring {self._name!r}: {unusable_events(reader.info, problem)}")

    def _explain(self, obstacle: Obstacle) -> str:
        return explain(obstacle, self._cursor.head, self._slots)
