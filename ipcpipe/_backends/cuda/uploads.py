"""Queueing uploads: each at once, or neighbours as one copy while the link is backed up."""

import threading

from ..._protocol.ordering import keep_order
from .alarm import Alarm
from .context import CudaError, runtime
from .streams import failed

_copy, _copy_2d = runtime.memcpyAsync, runtime.memcpy2DAsync
_record, _query = runtime.eventRecord, runtime.eventQuery
_UPLOAD = runtime.memcpyHostToDevice

# A slot's cover says whose ready event to ask: its own, none yet, or else slot `cover - 1`'s.
OWN_EVENT, UNSENT = 0, 2**64 - 1

# A plain copy below this size takes the GPU from the readers for a turn of the writer's. The
# same bytes as two rows go to a copy engine, which runs beside them.
_SMALL_BYTES = 32 << 10

# A block waits for its neighbours only behind a backlog that outlasts the longest such wait.
_BACKLOG_BYTES = 32 << 20
_LONGEST_WAIT = 0.0005
_LARGEST_BATCH = 16


class Uploads:
    """Each copy and its event leave the link idle for some microseconds, so fewer is faster."""

    def __init__(
        self,
        ordinal: int,
        route: tuple[int, int, int],
        block_bytes: int,
        events: list[int],
        covers: memoryview,
        *,
        may_merge: bool,
    ) -> None:
        self._host, self._device, self.stream = route
        self._block_bytes, self._slots = block_bytes, len(events)
        self._events, self._covers = events, covers
        self._backlog = max(self._slots // 4, -(-_BACKLOG_BYTES // block_bytes))
        self._batch = min(self._slots // 8, _LARGEST_BATCH)
        self._merges = may_merge and self._batch > 1 and self._backlog <= self._slots // 2
        self._unsent: list[tuple[int, int]] = []  # Neighbouring slots, with their sizes.
        self._lock = threading.RLock()  # The collector may close a writer on the alarm's thread.
        self._alarm = Alarm(ordinal, _LONGEST_WAIT)

    def submit(self, slot: int, nbytes: int, until_flush: bool) -> None:
        backed_up = self._merges and not self.is_done(slot - self._backlog)
        if not (backed_up or until_flush or self._unsent):
            self._covers[slot] = OWN_EVENT
            self._send(slot, slot, nbytes)
            return
        with self._lock:
            self._covers[slot] = UNSENT
            self._unsent.append((slot, nbytes))
            if until_flush:
                return
            touches_next = nbytes == self._block_bytes and slot + 1 < self._slots
            if backed_up and touches_next and len(self._unsent) < self._batch:
                self._alarm.set(self.flush)
            else:
                self._send_unsent()

    def is_done(self, slot: int) -> bool:
        cover = self._covers[slot]
        return cover != UNSENT and not _query(self._events[cover - 1 if cover else slot])

    def flush(self) -> None:
        with self._lock:
            if self._unsent:
                self._send_unsent()

    def close(self) -> None:
        with self._lock:
            self._unsent.clear()
        self._alarm.close()
        self._covers.release()

    def _send(self, first: int, last: int, last_bytes: int) -> None:
        offset, stream = first * self._block_bytes, self.stream
        nbytes = (last - first) * self._block_bytes + last_bytes
        target, source, half = self._device + offset, self._host + offset, nbytes >> 1
        try:
            if 0 < nbytes < _SMALL_BYTES and not nbytes & 1:
                _copy_2d(target, half, source, half, half, 2, _UPLOAD, stream)
            else:
                _copy(target, source, nbytes, _UPLOAD, stream)
            _record(self._events[last], stream)
        except CudaError as error:
            raise failed(error) from error

    def _send_unsent(self) -> None:
        (first, _), (last, last_bytes) = self._unsent[0], self._unsent[-1]
        self._send(first, last, last_bytes)
        keep_order()  # Record, then announce.
        for slot in range(first, last + 1):
            self._covers[slot] = last + 1
        self._unsent.clear()
