"""iceoryx2: samples in shared memory, which each reader pins and uploads from directly."""

import ctypes
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cupy
import iceoryx2 as iox2
import numpy as np

from .job import InFlight, Job, Words, fill

runtime = cupy.cuda.runtime
_READ_ONLY = 8


def _open(job: Job) -> tuple[Any, Any, Any]:
    iox2.set_log_level(iox2.LogLevel.Error)
    builder = iox2.NodeBuilder.new().signal_handling_mode(iox2.SignalHandlingMode.Disabled)
    node, name = builder.create(iox2.ServiceType.Ipc), iox2.ServiceName.new(job.name)
    samples = (
        node.service_builder(name)
        .publish_subscribe(iox2.Slice[ctypes.c_uint64])
        .enable_safe_overflow(False)
        .history_size(0)
        .max_subscribers(job.readers)
        .subscriber_max_buffer_size(job.depth // 2)
        .subscriber_max_borrowed_samples(job.depth // 2)
        .open_or_create()
    )
    return node, samples, node.service_builder(name).event().open_or_create()


class Sender:
    def __init__(self, job: Job) -> None:
        self._words = job.nbytes // 8
        self._node, samples, events = _open(job)
        count = 2 * job.depth + 2  # Readers share samples, so each needs no set of its own.
        self._publisher = (
            samples.publisher_builder()
            .initial_max_slice_len(self._words)
            .backpressure_strategy(iox2.BackpressureStrategy.RetryUntilDelivered)
            .max_loaned_samples(count)
            .override_sample_preallocation(count)
            .create()
        )
        self._notifier = events.notifier_builder().create()
        self._views: dict[int, Words] = {}
        for sample in [self._publisher.loan_slice_uninit(self._words) for _ in range(count)]:
            words = (ctypes.c_uint64 * self._words).from_address(sample.payload_ptr)
            view = self._views[sample.payload_ptr] = np.frombuffer(words, np.uint64)
            fill(view)
            sample.delete()

    def wait_for_readers(self) -> None:
        self._publisher.update_connections()

    def claim(self) -> Words:
        self._sample = self._publisher.loan_slice_uninit(self._words)
        return self._views[self._sample.payload_ptr]

    def send(self) -> None:
        self._sample.assume_init().send()
        self._notifier.notify()

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._notifier.delete()
        self._publisher.delete()


class Samples:
    sender = Sender

    def blocks(self, job: Job, reader: int) -> Iterator[tuple[int, int]]:
        _node, samples, events = _open(job)
        subscriber = samples.subscriber_builder().create()
        listener = events.listener_builder().create()
        target, uploads, pinned = cupy.empty(job.nbytes, np.uint8), InFlight(job.depth // 2), 0
        device, upload = target.data.ptr, runtime.memcpyHostToDevice
        try:
            yield 0, 0
            while True:
                for sample in uploads.finished():
                    sample.delete()
                sample = subscriber.receive()
                if sample is None:
                    if not uploads:
                        listener.blocking_wait()
                    continue
                address = sample.payload_ptr
                pinned = pinned or _pin_the_mapping_of(address)
                runtime.memcpyAsync(device, address, job.nbytes, upload, 0)
                uploads.add(sample)
                yield device, 1
        finally:
            runtime.deviceSynchronize()
            if pinned:
                runtime.hostUnregister(pinned)


def _pin_the_mapping_of(address: int) -> int:
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions = line.split()[:2]
        start, end = (int(each, 16) for each in span.split("-"))
        if start <= address < end:
            runtime.hostRegister(start, end - start, 0 if "w" in permissions else _READ_ONLY)
            return start
    raise AssertionError("a sample lies in no mapping")
