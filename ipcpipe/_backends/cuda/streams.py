"""Which streams touched a block, and one record that covers them all."""

from typing import Any

import cupy

from ..interface import Array, DeviceError, Streams
from .context import NOT_READY, CudaError, on_gpu, runtime, when_dropped
from .events import local_events

_current_stream = cupy.cuda.get_current_stream
_record, _wait_for = runtime.eventRecord, runtime.streamWaitEvent

_DLPACK_NO_STREAM = -1
_LEGACY_STREAM = 1  # The default stream's other handle, beside 0.


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return int((protocol() if callable(protocol) else protocol)[1])
    if isinstance(getattr(stream, "cuda_stream", None), int):  # PyTorch before the protocol.
        return int(stream.cuda_stream)
    raise TypeError(
        f"{type(stream).__name__} is not a CUDA stream. Pass CuPy's or PyTorch's stream "
        "object, or anything with __cuda_stream__."
    )


class CudaStreams:
    """An endpoint's own stream, and the one that its user named, if any."""

    def __init__(self, ordinal: int, named: object) -> None:
        self.named: Streams = {} if named is None else {stream_handle(named): named}
        self.ordinal = ordinal
        self.own: int = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
        when_dropped(self, ordinal, runtime.streamDestroy, self.own)
        (self._link,) = local_events(self, ordinal, 1)
        self._has_other_gpus = runtime.getDeviceCount() > 1

    def note_current(self, streams: Streams) -> None:
        stream = _current_stream(self.ordinal)
        streams[stream.ptr] = stream

    def note(self, streams: Streams, stream: object) -> None:
        streams[stream_handle(stream)] = stream

    def export_dlpack(self, array: Array, streams: Streams, options: dict[str, Any]) -> Any:
        handle, touched = options.get("stream"), bool(streams)
        if handle == _DLPACK_NO_STREAM:
            self.note_current(streams)
        else:
            handle = 0 if handle in (None, _LEGACY_STREAM) else handle
            current = _current_stream(self.ordinal)
            streams.setdefault(handle, current if current.ptr == handle else None)
        if options.get("dl_device") not in (None, self.dlpack_device()) or options.get("copy"):
            self.note_current(streams)  # CuPy makes its copy there.
        elif not touched:  # The host has waited for the block, so the consumer need not.
            options = {**options, "stream": _DLPACK_NO_STREAM}
        return array.__dlpack__(**options)

    def dlpack_device(self) -> tuple[int, int]:
        return (2, self.ordinal)

    def record_after(self, event: int, streams: Streams) -> int:
        """Record once, behind all that is queued on `streams`. Returns the stream it went on."""
        if self._has_other_gpus and runtime.getDevice() != self.ordinal:
            with on_gpu(self.ordinal, "record an event"):  # Stream 0 means the current GPU's.
                return self.record_after(event, streams)
        if self.named:
            streams.update(self.named)
        if len(streams) == 1:
            (target,) = streams
        else:
            target = self.own
            self.follow(streams)
        try:
            _record(event, target)
        except CudaError as error:
            raise failed(error) from error
        return target

    def follow(self, streams: Streams) -> None:
        """Make our own stream wait for all that is queued on `streams`."""
        if self._has_other_gpus and runtime.getDevice() != self.ordinal:
            with on_gpu(self.ordinal, "record an event"):
                return self.follow(streams)
        if self.named:
            streams.update(self.named)
        try:
            for stream in streams:
                _record(self._link, stream)
                _wait_for(self.own, self._link)
        except CudaError as error:
            raise failed(error) from error

    def record_own(self, event: int) -> None:
        """Touches no stream of the user's, so any thread may call it at any time."""
        try:
            _record(event, self.own)
        except CudaError as error:
            raise failed(error) from error

    def order(self, first: int, then: int) -> None:
        """Make what is queued next on `then` wait for what is already queued on `first`."""
        if first != then:
            _record(self._link, first)
            _wait_for(then, self._link)

    def check_health(self) -> None:
        status = runtime.streamQuery(self.own)
        if status not in (0, NOT_READY):
            raise failed(CudaError(status))


def failed(error: Exception) -> DeviceError:
    return DeviceError(f"CUDA has failed in this process ({error}). Restart the process")
