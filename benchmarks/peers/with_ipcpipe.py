"""ipcpipe: block by block with its default settings, or in batches at one end or both."""

from collections.abc import Iterator
from importlib import import_module

import ipcpipe

from .job import Job, Words, fill

BATCH = 64


class Sender:
    def __init__(self, job: Job) -> None:
        self._job, self._words = job, job.nbytes // 8
        self._writer = ipcpipe.create(job.name, self._words, "u8", slots=job.slots, device="cuda")
        assert self._writer.slots == job.depth
        for _ in range(job.depth):  # Before any reader has come.
            with self._writer.claim() as block:
                fill(block.array)

    def wait_for_readers(self) -> None:
        self._writer.wait_for_readers(self._job.readers, timeout=30)

    def claim(self) -> Words:
        block = self._writer.claim()
        self.send = block.publish
        return block.array

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._writer.close()


class BatchSender(Sender):
    def claim_many(self, most: int) -> Words:
        block = self._writer.claim(blocks=min(most, BATCH))
        self.send = block.publish
        return block.array.reshape(-1, self._words)


class Ring:
    sender = Sender

    def __init__(self, *, spin: bool = False) -> None:
        self._spin = spin

    def blocks(self, job: Job, reader: int) -> Iterator[tuple[int, int]]:
        with ipcpipe.attach(job.name, timeout=30, spin=self._spin) as blocks:
            yield 0, 0
            for block in blocks:
                yield block.array.data.ptr, 1


class BatchedRing:
    def __init__(self, *, writer_too: bool, batch_wait: float = 0) -> None:
        self._options = {"batch": BATCH, "batch_wait": batch_wait}
        self.sender = BatchSender if writer_too else Sender

    def blocks(self, job: Job, reader: int) -> Iterator[tuple[int, int]]:
        with ipcpipe.attach(job.name, timeout=30, **self._options) as blocks:
            yield 0, 0
            for block in blocks:
                yield block.array.data.ptr, block.count


def without_merged_uploads() -> Ring:
    import_module("ipcpipe._devices.cuda.uploads").BACKLOG_BYTES = 1 << 60
    return Ring()


def without_merged_releases() -> Ring:
    import_module("ipcpipe._devices.cuda.releases").QUICK_SECONDS = 0
    return Ring()
