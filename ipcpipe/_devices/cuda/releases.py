"""Recording a reader's releases: each at once, or several quick ones as one."""

import threading
from time import monotonic

from ..._protocol.layout import release_events_for
from ..interface import Streams
from .events import ExportedEvents
from .flush_timer import FlushTimer
from .recorder import Recorder
from .streams import CudaStreams

QUICK_SECONDS = 250e-6  # A release this soon after the last may share its record with the next.
# The timer takes the GIL from a busy reader. Firing every 2 ms would cost it a tenth of its rate.
_LONGEST_WAIT = 0.025
_MOST_BLOCKS = 16
_RECORDS_PER_LAP = 16


class Releases:
    """An interprocess record stalls its stream for microseconds, and a local one is free.

    So quick releases are only followed, and one record covers them all. The writer goes by the
    records, so until then it takes their slots for still in use.
    """

    def __init__(
        self, streams: CudaStreams, log: memoryview, slots: int, *, may_merge: bool
    ) -> None:
        self._streams = streams
        self._events = ExportedEvents(streams.ordinal, release_events_for(slots))
        self.handles = self._events.handles
        self._recorder = Recorder(streams, log, self._events, slots)
        self._most_blocks = min(slots // _RECORDS_PER_LAP, _MOST_BLOCKS) if may_merge else 0
        # Counts of blocks. Only the user's thread stores the first, and needs no lock for it.
        self._released = self._recorded = 0
        self._last_time = 0.0
        self._is_closed = False
        self._lock = threading.RLock()  # The collector may close a reader on the timer's thread.
        self._timer = FlushTimer(streams.ordinal, _LONGEST_WAIT)

    def release(self, stop: int, streams: Streams, may_wait: bool) -> bool:
        now = monotonic()
        is_quick, self._last_time = now - self._last_time < QUICK_SECONDS, now
        self._streams.complete(streams)
        if is_quick and may_wait and streams and stop - self._recorded < self._most_blocks:
            self._recorder.follow(streams)
            self._released = stop
            if self._timer.has_no_order():
                self._timer.set(self.flush)
            return False
        with self._lock:
            if not streams:
                self.flush()
                self._recorder.log.extend(stop)
            elif self._released > self._recorded:
                self._recorder.follow(streams)
                self._recorder.record_behind_the_followed(stop)
            else:
                self._recorder.record(stop, streams)
            self._recorded = stop
        return True

    def flush(self) -> bool:
        if self._released <= self._recorded:
            return False
        with self._lock:
            if (stop := self._released) > self._recorded and not self._is_closed:
                self._recorder.record_behind_the_followed(stop)
                self._recorded = stop
        return True

    def is_idle(self) -> bool:
        self.flush()
        return self._is_closed or self._recorder.log.is_idle()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._timer.close()
        self._events.close()
