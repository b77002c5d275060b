"""Recording a reader's releases: each at once, or a quick run of them as one."""

import threading
from time import monotonic

from ..._protocol.ordering import keep_order
from ..interface import Streams
from .alarm import Alarm
from .context import runtime
from .events import OwnEvents
from .streams import CudaStreams

_query = runtime.eventQuery

_QUICK = 250e-6  # A release this soon after the last is one of a run.
_LONGEST_WAIT = 0.025  # Each alarm takes the GIL from a busy reader: one in 2 ms costs it a tenth.
_LONGEST_RUN = 16
_RUNS_PER_LAP = 16


class Releases:
    """An interprocess record stalls its stream for microseconds, and a local one is free.

    So in a run our own stream follows the user's, and one record there covers them all. It goes
    on the first slot's event, since the writer takes slots in order. Until then `unrecorded`
    holds that slot plus one, which stops the writer there.
    """

    def __init__(
        self, tracker: CudaStreams, slots: int, unrecorded: memoryview, *, may_merge: bool
    ) -> None:
        self._tracker = tracker
        self._own_events = OwnEvents(tracker.ordinal, slots)
        self._events = self._own_events.events
        self.handles = self._own_events.handles
        self._unrecorded = unrecorded
        self._longest_run = min(slots // _RUNS_PER_LAP, _LONGEST_RUN)
        self._merges = may_merge and self._longest_run > 1
        self._first = self._run = 0
        self._last_time = 0.0
        self._lock = threading.RLock()  # The collector may close a reader on the alarm's thread.
        self._alarm = Alarm(tracker.ordinal, _LONGEST_WAIT)

    def release(self, index: int, streams: Streams, may_wait: bool) -> None:
        tracker, now = self._tracker, monotonic()
        quick, self._last_time = now - self._last_time < _QUICK, now
        if streams:
            tracker.note_current(streams)
        elif not tracker.named:  # Untouched, and the event is still complete from the last lap.
            self.flush()
            return
        if not (quick and may_wait and self._merges):
            self.flush()
            tracker.record_after(self._events[index], streams)
            return
        tracker.follow(streams)
        with self._lock:
            if not self._run:
                self._first = index
                self._unrecorded[0] = index + 1
            self._run = run = self._run + 1
        if run == 1:
            self._alarm.set(self.flush)
        elif run == self._longest_run:
            self.flush()

    def flush(self) -> None:
        if not self._run:
            return
        with self._lock:
            if self._run:
                self._tracker.record_own(self._events[self._first])
                keep_order()  # Record, then announce.
                self._unrecorded[0] = self._run = 0

    def is_done(self, index: int) -> bool:
        self.flush()
        return not _query(self._events[index])

    def close(self) -> None:
        with self._lock:
            self._run = 0
        self._alarm.close()
        self._unrecorded.release()
        self._own_events.close()
