"""ipcpipe, with its default settings."""

from collections.abc import Iterator

import ipcpipe

from .job import Job, Words, fill


class Sender:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._writer = ipcpipe.create(job.name, job.nbytes // 8, "uint64", device="cuda")

    def wait_for_readers(self) -> None:
        self._writer.wait_for_readers(self._job.readers, timeout=30)

    def claim(self) -> Words:
        block = self._writer.claim()
        self.send, words = block.publish, block.array
        if not words[1]:
            fill(words)
        return words

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._writer.close()


class Ring:
    sender = Sender

    def __init__(self, *, spin: bool = False) -> None:
        self._spin = spin

    def blocks(self, job: Job, reader: int) -> Iterator[int]:
        with ipcpipe.attach(job.name, timeout=30, spin=self._spin) as blocks:
            yield 0
            for block in blocks:
                yield block.array.data.ptr
