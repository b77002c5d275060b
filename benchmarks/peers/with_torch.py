"""torch.multiprocessing: a queue of CUDA tensors, and a preallocated shared ring."""

import select
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.multiprocessing

from .job import InFlight, Job, Words, fill

_context = torch.multiprocessing.get_context("fork")


class _PinnedSender:
    def __init__(self, job: Job) -> None:
        pinned = torch.empty((job.depth, job.nbytes // 8), dtype=torch.int64, pin_memory=True)
        self.job, self.seq = job, 0
        self.sources, self.views = list(pinned), list(pinned.numpy().view(np.uint64))
        self.uploads = InFlight(job.depth)
        for view in self.views:
            fill(view)

    def wait_for_readers(self) -> None:
        pass

    def flush(self) -> None:
        pass

    def close(self) -> None:
        torch.cuda.synchronize()


class _QueueSender(_PinnedSender):
    def __init__(self, job: Job, queues: list[Any]) -> None:
        super().__init__(job)
        self._queues = queues[: job.readers]

    def claim(self) -> Words:
        self.uploads.finished()
        return self.views[self.seq % self.job.depth]

    def send(self) -> None:
        tensor = self.sources[self.seq % self.job.depth].to("cuda", non_blocking=True)
        self.uploads.add(None)
        for queue in self._queues:
            queue.put(tensor)
        self.seq += 1


class TensorQueue:
    """One upload into a new tensor, which PyTorch shares and orders with an event."""

    def __init__(self, readers: int) -> None:
        self._queues = [_context.Queue(16) for _ in range(readers)]

    def sender(self, job: Job) -> _QueueSender:
        return _QueueSender(job, self._queues)

    def blocks(self, job: Job, reader: int) -> Iterator[tuple[int, int]]:
        yield 0, 0
        while True:
            tensor = self._queues[reader].get()  # Dropping the last one waits for its kernel.
            yield tensor.data_ptr(), 1


class _RingSender(_PinnedSender):
    def __init__(self, job: Job, channels: list[Any]) -> None:
        super().__init__(job)
        self._channels = channels[: job.readers]
        self._ring = torch.empty((job.depth, job.nbytes // 8), dtype=torch.int64, device="cuda")
        self._slots = list(self._ring)
        self._freed = [0] * job.readers
        for handover, _ in self._channels:
            handover.put(self._ring)

    def claim(self) -> Words:
        needed = self.seq - self.job.depth + 1
        self._announce(self.uploads.finished())
        for reader, (_, pipe) in enumerate(self._channels):
            while self._freed[reader] < needed:
                if self.uploads and not _has_message(pipe[0]):
                    self._announce(self.uploads.finished(wait=True))
                else:
                    self._freed[reader] = int(pipe[0].recv_bytes())
        return self.views[self.seq % self.job.depth]

    def send(self) -> None:
        slot = self.seq % self.job.depth
        self._slots[slot].copy_(self.sources[slot], non_blocking=True)
        self.seq += 1
        self.uploads.add(self.seq)

    def flush(self) -> None:
        while self.uploads:
            self._announce(self.uploads.finished(wait=True))

    def _announce(self, counts: list[int]) -> None:
        if counts:
            for _, pipe in self._channels:
                pipe[0].send_bytes(b"%d" % counts[-1])

    def close(self) -> None:
        for _, pipe in self._channels:
            while _has_message(pipe[0]):
                pipe[0].recv_bytes()


class SharedRing:
    """One tensor, shared once. Each side keeps work queued, and sends counts of finished blocks."""

    def __init__(self, readers: int) -> None:
        self._channels = [(_context.Queue(), _context.Pipe()) for _ in range(readers)]

    def sender(self, job: Job) -> _RingSender:
        return _RingSender(job, self._channels)

    def blocks(self, job: Job, reader: int) -> Iterator[tuple[int, int]]:
        handover, (_, pipe) = self._channels[reader]
        ring, kernels, seq, ready = handover.get(), InFlight(job.depth), 0, 0
        base = ring.data_ptr()
        yield 0, 0
        while True:
            idle = seq == ready and not _has_message(pipe)
            if done := kernels.finished(wait=idle):
                pipe.send_bytes(b"%d" % done[-1])
            if seq == ready:
                if idle and kernels:
                    continue
                ready = int(pipe.recv_bytes())
            yield base + seq % job.depth * job.nbytes, 1
            seq += 1
            kernels.add(seq)


def _has_message(pipe: Any) -> bool:
    return bool(select.select([pipe], [], [], 0)[0])  # `poll` makes a selector each time.
