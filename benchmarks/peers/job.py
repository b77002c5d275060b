"""What every transport is given, must provide, and is checked by."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import cupy
import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]
STEP = 0x9E3779B97F4A7C15

_KERNEL = r"""
typedef unsigned long long u64;
extern "C" __global__ void check(const u64* data, u64 words, u64 seq, unsigned* bad) {
    bool wrong = false;
    data += blockIdx.y * words, seq += blockIdx.y;
    for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x)
        wrong |= data[i] != (i ? i * STEP : seq);
    if (wrong) *bad = 1;
}
""".replace("STEP", f"{STEP}ULL")


@dataclass(frozen=True)
class Job:
    name: str
    nbytes: int
    readers: int
    slots: int | None = None

    @property
    def depth(self) -> int:
        """How many blocks may be under way. It is ipcpipe's default, and the peers get the same."""
        return self.slots or min(max((256 << 20) // self.nbytes, 4), 256)


class Sender(Protocol):
    def wait_for_readers(self) -> None: ...
    def claim(self) -> Words:
        """A free buffer that holds the pattern. The caller stamps its first word."""

    def send(self) -> None: ...
    def flush(self) -> None:
        """No block follows for now."""

    def close(self) -> None: ...


@runtime_checkable
class BatchSender(Sender, Protocol):
    def claim_many(self, most: int) -> Words:
        """As `claim`, with a row for each of up to `most` blocks."""


class Transport(Protocol):
    """Made before the processes fork."""

    def sender(self, job: Job) -> Sender: ...
    def blocks(self, job: Job, reader: int) -> Iterator[tuple[int, int]]:
        """Anything once connected, then GPU addresses, each with its number of blocks.

        Kernels go on the default stream.
        """


def fill(words: Words) -> None:
    """Done once for each buffer, since one core cannot write as fast as the link carries."""
    np.multiply(np.arange(words.shape[-1], dtype=np.uint64), np.uint64(STEP), out=words)


class Checker:
    """A kernel that reads every byte. A stale block has the wrong stamp.

    It is launched through the driver, since CuPy's own call costs more than a small block's trip.
    """

    def __init__(self) -> None:
        self._kernel = cupy.RawKernel(_KERNEL, "check")
        self._function = self._kernel.kernel.ptr
        self._bad = cupy.zeros(1, np.uint32)
        values = np.array([0, 0, 0, self._bad.data.ptr], np.uint64)
        self._values, self._pointers = memoryview(values), values.ctypes.data + 8 * np.arange(4)
        self._arguments = self._pointers.ctypes.data

    def check(self, address: int, nbytes: int, seq: int, blocks: int = 1) -> None:
        values, grid = self._values, min(nbytes // 8192 + 1, 2048)
        values[0], values[1], values[2] = address, nbytes >> 3, seq
        cupy.cuda.driver.launchKernel(
            self._function, grid, blocks, 1, 256, 1, 1, 0, 0, self._arguments, 0
        )

    def found_a_wrong_byte(self) -> bool:
        return bool(self._bad.get()[0])


class InFlight:
    """Things that stay in use until the work queued so far on the default stream is done."""

    def __init__(self, most: int) -> None:
        self._spare = [cupy.cuda.Event(disable_timing=True) for _ in range(most)]
        self._queue: deque[tuple[Any, Any]] = deque()

    def __bool__(self) -> bool:
        return bool(self._queue)

    def add(self, thing: Any) -> None:
        event = self._spare.pop()
        cupy.cuda.runtime.eventRecord(event.ptr, 0)
        self._queue.append((event, thing))

    def finished(self, *, wait: bool = False) -> list[Any]:
        """Waits for the oldest if asked to, or if there is no room for another."""
        queue, done = self._queue, []
        if queue and (wait or not self._spare):
            queue[0][0].synchronize()
        while queue and not cupy.cuda.runtime.eventQuery(queue[0][0].ptr):
            event, thing = queue.popleft()
            self._spare.append(event)
            done.append(thing)
        return done
