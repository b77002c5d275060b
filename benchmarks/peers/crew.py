"""The writer and reader processes of one transport, and how they are timed."""

import json
import mmap
import multiprocessing
import os
import time
from collections.abc import Iterator
from dataclasses import astuple
from multiprocessing.connection import Connection
from time import monotonic_ns
from typing import Any

import cupy
import numpy as np

from .job import BatchSender, Checker, Job, Sender, Transport

PATIENCE = 30
# Between timed blocks the writer spins, as a packet receiver would, while readers fall asleep.
_PAUSE_NS = 500_000
_WORDS_PER_READER = 16  # Each reader's stamp has a cache line to itself.

_context = multiprocessing.get_context("fork")


def _tell(pipe: Connection, message: Any) -> None:
    pipe.send_bytes(json.dumps(message).encode())


def _hear(pipe: Connection) -> Any:
    return json.loads(pipe.recv_bytes())


def _read(transport: Transport, index: int, pipe: Connection, stamps: memoryview) -> None:
    checker, wait = Checker(), cupy.cuda.Stream.null.synchronize
    stamp = index * _WORDS_PER_READER
    while described := _hear(pipe):
        job, seq = Job(*described), 0
        blocks, nbytes = transport.blocks(job, index), job.nbytes
        _tell(pipe, next(blocks))
        while order := _hear(pipe):
            (count, timed), cpu = order, time.process_time()
            stop = seq + count
            while seq < stop:
                address, count = next(blocks)
                checker.check(address, nbytes, seq, count)
                seq += count
                if timed:
                    wait()
                    stamps[stamp] = monotonic_ns()
            wait()
            _tell(pipe, (monotonic_ns(), time.process_time() - cpu))
        blocks.close()
        _tell(pipe, checker.found_a_wrong_byte())


class Crew:
    """Forks the readers. The process that makes it is the writer, and has not used CUDA yet."""

    def __init__(self, transport: Transport, readers: int) -> None:
        self._transport = transport
        self._stamps = memoryview(mmap.mmap(-1, 8 * _WORDS_PER_READER * readers)).cast("q")
        self._everyone = []
        for index in range(readers):
            ours, theirs = _context.Pipe()
            process = _context.Process(target=_read, args=(transport, index, theirs, self._stamps))
            process.start()
            theirs.close()
            self._everyone.append((process, ours))

    def measure(self, job: Job, seconds: float, repeats: int) -> list[Any]:
        readers = job.readers
        self._pipes, self._seq = [pipe for _, pipe in self._everyone[:readers]], 0
        sender = self._transport.sender(job)
        self._order(astuple(job))
        self._answers()
        sender.wait_for_readers()
        results = list(self._repeat(job, sender, seconds, repeats))
        self._order(None)
        assert not any(self._answers()), "a kernel found a wrong byte"
        sender.close()
        return results

    def close(self) -> None:
        for _, pipe in self._everyone:
            _tell(pipe, None)
        for process, _ in self._everyone:
            process.join(PATIENCE)

    def _repeat(self, job: Job, sender: Sender, seconds: float, repeats: int) -> Iterator[Any]:
        rate, _ = self._flat_out(sender, job.depth + 2)  # Once round, for what is done only once.
        rate, _ = self._flat_out(sender, max(4, int(rate * seconds / 4)))
        for _ in range(repeats):
            count = max(4, int(rate * seconds))
            rate, cores = self._flat_out(sender, count)
            count = max(3, int(seconds / (1 / rate + _PAUSE_NS / 1e9 + 0.0003 * job.readers) / 2))
            yield {"rate": rate, "cores": cores, "us": self._one_at_a_time(sender, count)}

    def _flat_out(self, sender: Sender, count: int) -> tuple[float, float]:
        """Blocks per second until the last kernel is done, and cores in use in all processes."""
        self._order((count, False))
        send = _send_batches if isinstance(sender, BatchSender) else _send_blocks
        started, cpu = monotonic_ns(), time.process_time()
        send(sender, self._seq, self._seq + count)
        sender.flush()
        self._seq += count
        ends, cpus = zip(*self._answers(), strict=True)
        seconds = (max(ends) - started) / 1e9
        return count / seconds, (sum(cpus) + time.process_time() - cpu) / seconds

    def _one_at_a_time(self, sender: Sender, count: int) -> list[float]:
        """Microseconds from each send until every reader has seen its kernel finish."""
        self._order((count, True))
        stamps = self._stamps[: len(self._pipes) * _WORDS_PER_READER : _WORDS_PER_READER]
        latencies, done = [], monotonic_ns()
        for seq in range(self._seq, self._seq + count):
            _spin_until(done + _PAUSE_NS)
            sender.claim()[0] = seq
            sent = monotonic_ns()
            sender.send()
            sender.flush()
            while min(stamps) < sent:
                os.sched_yield()  # Lets go of the GIL, for a transport that sends from a thread.
                assert monotonic_ns() - sent < PATIENCE * 1e9, "a reader hangs"
            done = max(stamps)
            latencies.append((done - sent) / 1e3)
        self._seq += count
        self._answers()
        return np.round(latencies, 1).tolist()

    def _order(self, message: Any) -> None:
        for pipe in self._pipes:
            _tell(pipe, message)

    def _answers(self) -> list[Any]:
        assert all(pipe.poll(PATIENCE) for pipe in self._pipes), "a reader hangs"
        return [_hear(pipe) for pipe in self._pipes]


def _send_blocks(sender: Any, first: int, stop: int) -> None:
    for seq in range(first, stop):
        sender.claim()[0] = seq
        sender.send()


def _send_batches(sender: Any, seq: int, stop: int) -> None:
    while seq < stop:
        blocks = sender.claim_many(stop - seq)
        blocks[:, 0] = np.arange(seq, seq + len(blocks), dtype=np.uint64)
        seq += len(blocks)
        sender.send()


def _spin_until(ns: int) -> None:
    while monotonic_ns() < ns:
        pass
