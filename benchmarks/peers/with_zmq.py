"""pyzmq over Unix sockets: each reader receives into pinned memory and uploads."""

from collections.abc import Iterator

import cupy
import cupyx
import numpy as np
import zmq

from .job import InFlight, Job, Words, fill


class Sender:
    def __init__(self, job: Job) -> None:
        self._context = zmq.Context(io_threads=job.readers)
        self._sockets = [self._context.socket(zmq.PUSH) for _ in range(job.readers)]
        for reader, socket in enumerate(self._sockets):
            socket.sndhwm = job.depth // 2
            socket.bind(f"ipc://@{job.name}-{reader}")
        # More buffers than the sockets can hold, so none is stamped while it is being sent.
        self._views, self._seq = list(np.empty((job.depth + 2, job.nbytes // 8), np.uint64)), 0
        for view in self._views:
            fill(view)

    def wait_for_readers(self) -> None:
        pass

    def claim(self) -> Words:
        return self._views[self._seq % len(self._views)]

    def send(self) -> None:
        view = self.claim()
        for socket in self._sockets:
            socket.send(view, copy=False)
        self._seq += 1

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._context.destroy(linger=0)


class Sockets:
    sender = Sender

    def blocks(self, job: Job, reader: int) -> Iterator[tuple[int, int]]:
        runtime, count = cupy.cuda.runtime, min(job.depth // 2, 16)
        pinned = cupyx.empty_pinned((count, job.nbytes), np.uint8)
        free, uploads = [(view, view.ctypes.data) for view in pinned], InFlight(count)
        target = cupy.empty(job.nbytes, np.uint8)
        with zmq.Context() as context, context.socket(zmq.PULL) as socket:
            socket.rcvhwm, socket.reconnect_ivl = job.depth // 2, 5
            socket.connect(f"ipc://@{job.name}-{reader}")
            yield 0, 0
            while True:
                free += uploads.finished()
                view, address = buffer = free.pop()
                socket.recv_into(view)
                runtime.memcpyAsync(
                    target.data.ptr, address, job.nbytes, runtime.memcpyHostToDevice, 0
                )
                uploads.add(buffer)
                yield target.data.ptr, 1
