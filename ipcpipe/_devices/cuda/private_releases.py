"""Following a reader's kernels from its own process, where the writer cannot see its events."""

import threading
from collections.abc import Callable

from ..._protocol.records import RecordWatcher, private_log
from ..interface import Streams
from .events import LocalEvents
from .flush_timer import FlushTimer
from .recorder import Recorder
from .streams import CudaStreams

_KERNEL_CHECK_SECONDS = 0.005  # While the user makes no call. The timer takes the GIL for it.


class PrivateReleases:
    """Records behind a reader's kernels, with events that only this process sees."""

    def __init__(self, streams: CudaStreams, slots: int) -> None:
        self.handles: list[bytes] = []
        self._streams = streams
        words, events = private_log(slots), LocalEvents(streams.ordinal, slots)
        self._recorder = Recorder(streams, words, events, slots)
        self.blocks_finished = RecordWatcher(words, events).blocks_done

    def release(self, stop: int, streams: Streams, may_wait: bool) -> bool:
        self._streams.complete(streams)
        if streams:
            self._recorder.record(stop, streams)
        else:
            self._recorder.log.extend(stop)
        return True

    def flush(self) -> bool:
        return False

    def is_idle(self) -> bool:
        return self._recorder.log.is_idle()

    def close(self) -> None:
        pass


class WatchedReleases(PrivateReleases):
    """Passes a release on when its kernels have finished: at a later call, or from a timer."""

    def __init__(self, streams: CudaStreams, slots: int) -> None:
        super().__init__(streams, slots)
        self.pass_on: Callable[[int], None] | None = None
        self._released = 0
        self._lock = threading.RLock()  # The collector may close a reader on the timer's thread.
        self._timer = FlushTimer(streams.ordinal, _KERNEL_CHECK_SECONDS)

    def release(self, stop: int, streams: Streams, may_wait: bool) -> bool:
        super().release(stop, streams, may_wait)
        self._released = stop
        return self.flush()

    def flush(self) -> bool:
        with self._lock:
            if self.pass_on is not None:
                finished = self.blocks_finished()
                self.pass_on(finished)
                if finished < self._released and self._timer.has_no_order():
                    self._timer.set_if_possible(self.flush)
        return False

    def close(self) -> None:
        with self._lock:
            self.pass_on = None
        self._timer.close()
