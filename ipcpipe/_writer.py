"""The writer that users hold."""

import atexit
import math
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import monotonic, monotonic_ns, time_ns
from typing import Any, Self

from ._arguments import check_count, check_counters, check_timeout, encode_metadata
from ._backends import as_array
from ._backends.interface import Array, DeviceError
from ._blocks import WriteBlock, check_time
from ._endpoint import Endpoint, Totals, log, open_endpoints
from ._outlet import Obstacle, Outlet
from ._protocol import layout
from ._protocol.errors import RingError, RingTimeout
from ._protocol.layout import BLOCK_METADATA_BYTES
from ._protocol.waiting import Waiter, deadline_after

_STALL_WARNING_SECONDS = 5.0
_OWN_WORK_SECONDS = 2.0  # The least that an ending gives queued copies, whatever its time-out.


class Writer(Endpoint):
    """A ring's one writer, from `create`. For one thread at a time, except `close` and `abort`."""

    _role = "writer"

    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet
        self._waiter = Waiter()
        self._block: WriteBlock | None = None
        self._block_rows = outlet.description.shape[0]
        self._row_bytes = outlet.description.row_bytes
        self._rows = self._missing_rows = self._dropped_rows = self._gap = 0
        self._counters: dict[str, int] = {}
        self._ending = layout.ABORTED  # Until `close` says otherwise.
        self._close_deadline = math.inf
        self._stall = (-1, 0.0, 0.0)  # The block waited for, since when, and when to say so.
        self._weakly = weakref.ref(self)
        super().__init__(outlet.description, outlet.device.name)

    @property
    def totals(self) -> Totals:
        nbytes = self._rows * self._row_bytes
        return Totals(self._outlet.head, self._rows, nbytes, self._missing_rows, self._dropped_rows)

    def claim(self, timeout: float | None = None) -> WriteBlock:
        """Wait for a free slot, and lend it. One at a time. A RingTimeout changes nothing."""
        return self._call(self._claim, timeout)

    def write(
        self,
        array: Any,
        timeout: float | None = None,
        *,
        missing_rows: int = 0,
        time_ns: int | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        """Claim, copy and publish 0 to `shape[0]` rows, from the host or a GPU. Never casts."""
        self._call(self._write, (array, timeout, missing_rows, time_ns, metadata))

    def skip(self, rows: int) -> None:
        """Count `rows` as dropped before the next block that is published. Never waits."""
        self._call(self._skip, rows)

    def set_counters(self, counters: Mapping[str, int]) -> None:
        """Show running totals of your own, such as packets, in `status`. Never waits."""
        self._call(self._set_counters, counters)

    def wait_for_readers(self, n: int, timeout: float | None = None) -> None:
        """Wait until `n` lossless readers are seated."""
        self._call(self._wait_for_readers, (n, timeout))

    def close(self, timeout: float | None = None) -> None:
        """End the stream, free the name, and wait for lossless readers to release every block.

        After a RingTimeout the writer is closed all the same, and they can still finish. A
        second call, from another thread, can shorten the wait.
        """
        deadline = deadline_after(check_timeout(timeout))
        self._close_deadline = min(self._close_deadline, deadline)
        if self._closed_because is None:
            self._ending = layout.CLOSED
        self._close()

    def abort(self) -> None:
        """End as a crash does: readers get what was published, then WriterLost. Never drains."""
        self._close_deadline = 0.0
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        elif self._closed_because is None:
            self.abort()

    def _claim(self, timeout: float | None) -> WriteBlock:
        slot, outlet = self._take_slot(timeout), self._outlet
        view, tracker = outlet.exporter.views[slot], outlet.exporter.tracker
        block = self._block = WriteBlock(self._weakly, outlet.head, view, self._block_rows, tracker)
        return block

    def _take_slot(self, timeout: float | None) -> int:
        if timeout is not None:
            timeout = check_timeout(timeout)
        if self._block is not None:
            raise RingError(
                f"block {self._block.seq} of ring {self.name!r} is still claimed. Publish or "
                "discard it first."
            )
        outlet = self._outlet
        if outlet.obstacle() is not None:
            self._waiter.begin(timeout)
            obstacle = self._wait(outlet.obstacle, "a free slot", self._check_open)
            if obstacle is not None:
                raise RingTimeout(
                    f"ring {self.name!r} had no free slot for {timeout:g} s: "
                    f"{self._explain(obstacle)}"
                )
        self._changing = True
        return outlet.claim()

    def _publish(self, block: WriteBlock) -> None:
        rows = block._rows
        if block._missing_rows > rows:
            raise ValueError(f"missing_rows is {block._missing_rows}, but rows is only {rows}")
        metadata = b""
        if block._metadata is not None:
            metadata = encode_metadata(block._metadata, BLOCK_METADATA_BYTES)
        self._take_back(block)
        slot, outlet = block._seq % self._description.slots, self._outlet
        nbytes = rows * self._row_bytes
        outlet.exporter.submit(slot, nbytes, block._streams, outlet.roster.has_resident)
        self._announce(rows, block._missing_rows, block._time_ns, metadata)

    def _discard(self, block: WriteBlock) -> None:
        self._take_back(block)
        self._outlet.exporter.abandon(block._seq % self._description.slots, block._streams)

    def _take_back(self, block: WriteBlock) -> None:
        if block._tracker is None:
            block._lent()
        self._changing = True
        self._block = block._writer = block._tracker = block._array = None

    def _write(self, request: tuple[Any, float | None, int, int | None, Any]) -> None:
        source, timeout, missing_rows, first_row_time, metadata = request
        array = as_array(source)
        self._check_fits(array)
        missing_rows = check_count("missing_rows", missing_rows, 0, len(array))
        first_row_time = check_time(first_row_time)
        encoded = encode_metadata(metadata, BLOCK_METADATA_BYTES)
        slot = self._take_slot(timeout)
        self._outlet.exporter.submit_array(slot, array, self._outlet.roster.has_resident)
        self._announce(len(array), missing_rows, first_row_time, encoded)

    def _check_fits(self, array: Array) -> None:
        shape = self._description.shape
        if array.dtype != self._description.dtype:
            raise TypeError(
                f"ring {self.name!r} holds {self.dtype}, not {array.dtype}. Convert with astype."
            )
        if len(array.shape) != len(shape) or array.shape[1:] != shape[1:] or len(array) > shape[0]:
            raise ValueError(
                f"ring {self.name!r} takes blocks of shape {shape}, or fewer rows, not "
                f"{array.shape}. Reshape or split the array."
            )

    def _announce(self, rows: int, missing: int, first_row_time: int | None, meta: bytes) -> None:
        dropped = self._dropped_rows
        offset = self._rows + dropped
        when = time_ns() if first_row_time is None else first_row_time
        descriptor = (offset, rows, missing, self._gap, when, monotonic_ns(), len(meta), dropped)
        self._rows += rows
        self._missing_rows += missing
        self._gap = 0
        outlet = self._outlet
        outlet.announce(descriptor, meta, rows * self._row_bytes)
        if not outlet.head % 64 and self._waiter.checkup_due():
            outlet.roster.drop_the_dead()  # A dead lossy reader never makes us wait and look.

    def _skip(self, rows: int) -> None:
        rows = check_count("rows", rows, 0, 2**63 - 1 - self._rows - self._dropped_rows)
        self._changing = True
        self._gap += rows
        self._dropped_rows += rows
        self._outlet.count_drop(rows)

    def _set_counters(self, counters: Mapping[str, int]) -> None:
        self._counters = check_counters(counters, self._counters, layout.MAX_COUNTERS)
        self._outlet.show_counters(self._counters)

    def _wait_for_readers(self, request: tuple[int, float | None]) -> None:
        wanted = check_count("the number of readers", request[0], 0, layout.SEATS)
        timeout, roster = check_timeout(request[1]), self._outlet.roster
        self._waiter.begin(timeout)
        while True:
            expired = self._waiter.expired()
            self._check_peers()
            if len(roster.lossless) >= wanted:
                return
            self._check_open()
            if expired:
                raise RingTimeout(
                    f"ring {self.name!r} had {len(roster.lossless)} of {wanted} lossless "
                    f"readers after {timeout:g} s. Start them, or wait longer."
                )
            self._waiter.pause(self._outlet.listener)

    def _wait(
        self, look: Callable[[], Obstacle | None], goal: str, between: Callable[[], None]
    ) -> Obstacle | None:
        """Poll until nothing is in the way. Returns what still was when time ran out."""
        outlet, waiter = self._outlet, self._waiter
        outlet.device.begin_range(f"ipcpipe {self.name}: waiting for {goal}")
        try:
            while True:
                between()
                expired = waiter.expired()
                checkup = waiter.checkup_due()
                if expired or checkup or outlet.roster.has_changed():
                    self._check_peers()
                obstacle = look()
                if obstacle is None or expired:
                    return obstacle
                if checkup:
                    self._warn_of_stall(obstacle)
                waiter.pause(None if obstacle[1] else outlet.listener)
        finally:
            outlet.device.end_range()

    def _check_peers(self) -> None:
        changing, self._changing = self._changing, True  # A half-updated roster is not safe.
        self._outlet.roster.drop_the_dead()
        self._changing = changing
        self._outlet.exporter.check_health()

    def _warn_of_stall(self, obstacle: Obstacle) -> None:
        seq, since, due = self._stall
        now = monotonic()
        if seq != self._outlet.head:
            self._stall = (self._outlet.head, now, now + _STALL_WARNING_SECONDS)
        elif now >= due:
            self._stall = (seq, since, now + 2 * (now - since))
            why = self._explain(obstacle)
            log.warning("ring %r has been held up for %.0f s: %s", self.name, now - since, why)

    def _explain(self, obstacle: Obstacle) -> str:
        reader, on_gpu = obstacle
        if reader is None:
            return "the writer's own GPU work has not finished. Look for a stuck kernel."
        if reader.info.is_resident:
            lag = self._outlet.head - self._outlet.roster.cursor(reader)
            return (
                f"the kernel of {reader.info} is {lag} of {self.slots} slots behind. Speed it up."
            )
        lag = self.slots if on_gpu else self._outlet.head - self._outlet.roster.cursor(reader)
        return (
            f"{reader.info} is {lag} of {self.slots} slots behind"
            f"{' in its queued GPU work' if on_gpu else ''}. Speed it up, add slots, or attach it "
            "with lossy=True."
        )

    def _tear_down(self) -> None:
        outlet, clean = self._outlet, False
        try:
            try:
                clean = self._finish_own_work() and self._ending == layout.CLOSED
            finally:
                outlet.end(layout.CLOSED if clean else layout.ABORTED)
            if clean:
                self._drain()
            elif self._ending == layout.CLOSED:
                raise RingError(
                    f"ring {self.name!r} was aborted instead of closed: the writer's own GPU "
                    "work failed or did not finish in time. Look for a faulty kernel."
                )
        finally:
            outlet.close()

    def _finish_own_work(self) -> bool:
        least = monotonic() + _OWN_WORK_SECONDS

        def update_deadline() -> None:
            closing = self._ending == layout.CLOSED
            self._waiter.deadline = max(least, self._close_deadline) if closing else least

        with suppress(DeviceError):
            if (block := self._block) is not None:
                self._discard(block)
                block._writer = (
                    self._weakly
                )  # So that leaving its `with` says that it was not sent.
            self._waiter.begin(None)
            return self._wait(self._outlet.unfinished_work, "uploads", update_deadline) is None
        return False

    def _drain(self) -> None:
        outlet, roster = self._outlet, self._outlet.roster

        def laggard() -> Obstacle | None:
            for reader in roster.lossless:
                # Waiting for ever on this very thread would hang. Its reader loses nothing.
                hopeless = self._close_deadline == math.inf and roster.is_this_thread(reader)
                if roster.cursor(reader) < outlet.head and not hopeless:
                    return reader, reader.info.is_resident
            return None

        def update_deadline() -> None:
            self._waiter.deadline = self._close_deadline

        with suppress(DeviceError):  # Every upload is done, so the readers lack nothing.
            self._waiter.begin(None)
            obstacle = self._wait(laggard, "readers to finish", update_deadline)
            if obstacle is not None:
                raise RingTimeout(
                    f"ring {self.name!r} was closed before it had drained: "
                    f"{self._explain(obstacle)}"
                )


@atexit.register
def _abort_open_writers() -> None:
    for endpoint in list(open_endpoints):
        if isinstance(endpoint, Writer):
            with suppress(RingError):
                endpoint.abort()
