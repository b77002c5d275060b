"""Recording behind work on the user's streams, in the one order that a record log needs."""

from ..._protocol.records import Events, RecordLog
from ..interface import Streams
from .context import CudaError, failed, on_gpu, runtime
from .events import LocalEvents
from .streams import CudaStreams

_record, _wait_for = runtime.eventRecord, runtime.streamWaitEvent

_PER_THREAD_STREAM = 2  # The same handle is another stream in each thread.


class Recorder:
    """A record goes on the user's stream if the last one went there too, or is complete.

    Otherwise it goes on our own stream, which is first made to wait for all that came before.
    """

    def __init__(self, streams: CudaStreams, words: memoryview, events: Events, slots: int) -> None:
        self.log = RecordLog(words, events, _record, slots)
        self._streams, self._own, self._ordinal = streams, streams.own, streams.ordinal
        self._has_other_gpus = runtime.getDeviceCount() > 1  # Stream 0 means the current GPU's.
        # A local event that marks our place on the stream that we followed last.
        self._local_events = LocalEvents(streams.ordinal, 1)
        (self._mark,) = self._local_events.ids
        self._marked: int | None = None
        self._kept: object = None  # That stream, so that no other can take its handle.
        self._recorded_on: int | None = None  # The user's stream that has the last record.

    def record(self, stop: int, streams: Streams) -> int:
        """Cover the blocks below `stop`, behind `streams`. Returns the stream that it went on.

        Whatever was followed before must have been recorded.
        """
        if len(streams) == 1:
            (stream,) = streams
            if stream == self._recorded_on or self.log.is_idle():
                return self._record_on(stream, stop, streams)
        self.follow(streams)
        return self.record_behind_the_followed(stop)

    def follow(self, streams: Streams) -> None:
        """Have the next record cover what is queued on `streams` now. It costs the GPU nothing."""
        if self._has_other_gpus and runtime.getDevice() != self._ordinal:
            with on_gpu(self._ordinal, "record an event"):
                return self.follow(streams)
        try:
            for stream in streams:
                if stream != self._marked:
                    _wait_for(self._own, self._mark)
                    self._marked, self._kept = None, streams[stream]
                _record(self._mark, stream)
                if stream != _PER_THREAD_STREAM:
                    self._marked = stream
        except CudaError as error:
            raise failed(error) from error

    def record_behind_the_followed(self, stop: int) -> int:
        """Touches no stream of the user's, so any thread may call it at any time."""
        self._recorded_on = None
        try:
            _wait_for(self._own, self._mark)
            self.log.record(stop, self._own)
        except CudaError as error:
            raise failed(error) from error
        return self._own

    def _record_on(self, stream: int, stop: int, streams: Streams) -> int:
        if self._has_other_gpus and runtime.getDevice() != self._ordinal:
            with on_gpu(self._ordinal, "record an event"):
                return self._record_on(stream, stop, streams)
        self._recorded_on = None
        try:
            self.log.record(stop, stream)
        except CudaError as error:
            raise failed(error) from error
        # The mark comes after the record, so that one on our own stream cannot overtake it.
        self.follow(streams)
        self._recorded_on = self._marked
        return stream
