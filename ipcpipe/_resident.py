"""A kernel that holds a seat itself, and the threads that see to its ending."""

import atexit
import numbers
import threading
import time
from _thread import LockType
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.resources import files
from typing import Any, Self

import numpy as np

from . import _arguments as arguments
from ._backends import resident_kernel
from ._backends.interface import DeviceError, MappedRing, ResidentKernel
from ._endpoint import Endpoint, Totals, open_endpoints
from ._feeds import Feed
from ._joining import Wishes, join
from ._protocol import layout
from ._protocol.errors import RingError, RingTimeout, WriterLost
from ._protocol.names import check_name
from ._protocol.waiting import TICK, deadline_after

_LONGEST_SECONDS = 1e9
_GRACE_SECONDS = 5.0

# Starting or ending a second one would wait for the first: CUDA synchronises to load and unpin.
_turn = threading.Lock()

# The steps, and a lock whose first taker runs them.
Teardown = tuple[ExitStack, LockType]


def resident_header() -> str:
    """The CUDA source to put in front of a resident kernel's own."""
    return files(__package__).joinpath("_backends/cuda/resident.cuh").read_text()


def resident(
    name: str,
    kernel: Any,
    args: Sequence[Any] = (),
    *,
    seconds: float,
    threads: int = 256,
    shared_bytes: int = 0,
    timeout: float | None = None,
    label: str | None = None,
) -> "Resident":
    """Wait for a live ring, and launch a `cupy.RawKernel` that reads it for at most `seconds`.

    It runs on the current GPU as one block of `threads`, and gets the seat and then `args`.
    """
    name, label = check_name(name), arguments.check_label(label)
    timeout = arguments.check_timeout(timeout)
    if not isinstance(seconds, numbers.Real) or not 0 < float(seconds) <= _LONGEST_SECONDS:
        raise ValueError(f"seconds must be above 0 and at most 1e9, not {seconds!r}")
    if arguments.check_count("threads", threads, 32, 1024) % 32:
        raise ValueError(f"threads must be a multiple of 32, not {threads}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}")
    shared_bytes = arguments.check_count("shared_bytes", shared_bytes)
    if not _turn.acquire(blocking=False):
        raise RingError(
            "this process already runs a resident kernel. Close that first, or use another process."
        )
    steps, owner, on_gpu = ExitStack(), threading.Lock(), None
    try:
        steps.callback(_turn.release)
        device, on_gpu = resident_kernel(kernel, threads, shared_bytes)
        steps.callback(on_gpu.close)
        feed, _ = join(Wishes(name, label, "cpu", resident_on=device), timeout)
        steps.callback(feed.close)
        steps.callback(on_gpu.halt)
        feed.words[feed.seat.thread_word] = 0  # It reads on, whatever this thread waits for.
        on_gpu.launch(_mapped(feed), float(seconds), args)
        return Resident(feed, on_gpu, device, float(seconds), (steps, owner))
    except BaseException as error:
        if owner.acquire(blocking=False):  # Or else the Resident's thread has the teardown.
            steps.close()
        elif on_gpu is not None:
            on_gpu.stop_at(0)
        if isinstance(error, DeviceError):
            raise RingError(f"no resident kernel can read ring {name!r}: {error}.") from None
        raise


class Resident(Endpoint):
    """A running kernel and its seat, from `resident`. The seat is left when the kernel ends."""

    _role = "resident reader"

    def __init__(
        self, feed: Feed, kernel: ResidentKernel, device: str, seconds: float, teardown: Teardown
    ) -> None:
        self._kernel = kernel
        self._seconds = seconds
        self._stopping = self._reported = False
        self._failure: tuple[type[RingError], str] | None = None
        self._last_drop = 0
        self._ended = threading.Event()
        try:
            super().__init__(feed.segment.description, device)
            threading.Thread(target=self._see_out, args=(feed, *teardown), daemon=True).start()
        except BaseException:
            self._closed_because, self._torn_down = "never started", True
            raise

    @property
    def running(self) -> bool:
        return not self._ended.is_set()

    @property
    def totals(self) -> Totals:
        """What the kernel has finished with, so far."""
        blocks, rows, missing_rows, dropped_rows = self._kernel.counts()
        nbytes = rows * self._description.row_bytes
        return Totals(blocks, rows, nbytes, missing_rows, dropped_rows + self._last_drop)

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the kernel to end.

        Raises WriterLost if that was why. Raises RingTimeout if its `seconds` ran out, or if
        `timeout` did, which leaves it `running`. Ctrl-C stops it.
        """
        try:
            self._call(self._wait, timeout)
        except (KeyboardInterrupt, SystemExit):
            self.stop()
            raise

    def stop(self) -> None:
        """End the kernel after its current block. A signal handler or another thread may call."""
        if not self._torn_down:
            self._stopping = True
            self._kernel.stop_at(0)

    def close(self) -> None:
        """Stop the kernel and wait for it. Raises what `wait` would, unless `wait` has."""
        self._close()
        self._report(again=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._reported |= error_type is not None
        self.close()

    def _wait(self, timeout: float | None) -> None:
        deadline = deadline_after(arguments.check_timeout(timeout))
        while not self._ended.wait(max(0.0, min(TICK, deadline - time.monotonic()))):
            self._check_open()
            if time.monotonic() >= deadline:
                raise RingTimeout(
                    f"the resident kernel of ring {self.name!r} still runs after {timeout:g} s. "
                    "Wait longer, or stop it."
                )
        self._report(again=True)

    def _report(self, *, again: bool) -> None:
        if self._failure is not None and (again or not self._reported):
            self._reported = True
            raise self._failure[0](self._failure[1])

    def _tear_down(self) -> None:
        self.stop()
        if not self._ended.wait(_GRACE_SECONDS):
            raise RingError(
                f"the resident kernel of ring {self.name!r} has not called next() or returned for "
                f"{_GRACE_SECONDS:g} s. It keeps its seat until it does, or this process ends."
            )

    def _see_out(self, feed: Feed, teardown: ExitStack, owner: LockType) -> None:
        if not owner.acquire(blocking=False):
            return
        over = threading.Event()
        relay = threading.Thread(target=self._relay_ending, args=(feed, over), daemon=True)
        try:
            with teardown:
                relay.start()
                try:
                    self._kernel.wait()
                finally:
                    over.set()
                    relay.join()
                self._judge(feed)
        except DeviceError as error:
            self._failure = (RingError, f"ring {self.name!r}: {error}.")
        finally:
            self._ended.set()

    def _relay_ending(self, feed: Feed, over: threading.Event) -> None:
        """A kernel cannot ask whether the writer lives, so this tells it where the stream ends.

        It makes no CUDA call: one could wait behind another thread's, which waits for the kernel.
        """
        while feed.ending is None and not over.is_set():
            feed.listener.sleep(TICK)
            feed.look_for_ending(probe=True)
        self._kernel.stop_at(feed.words[layout.HEAD])
        if self._stopping:
            self._kernel.stop_at(0)

    def _judge(self, feed: Feed) -> None:
        feed.look_for_ending(probe=True)
        words, reached = feed.words, feed.wanted + self.totals.blocks
        if feed.ending is None or reached < words[layout.HEAD]:
            if self._kernel.ran_out_of_time():
                self._failure = (
                    RingTimeout,
                    f"the resident kernel of ring {self.name!r} ended before block {reached}, when "
                    f"its {self._seconds:g} s were over. Give it more seconds.",
                )
        elif feed.ending == layout.CLOSED:
            self._last_drop = feed.rows_dropped_at_the_end()
        else:
            self._failure = (WriterLost, feed.describe_loss(reached))


def _mapped(feed: Feed) -> MappedRing:
    segment, ring = feed.segment, feed.segment.description
    return MappedRing(
        memory=np.frombuffer(segment.bytes, np.uint8),
        head=layout.HEAD * layout.WORD,
        cursor=feed.seat.cursor_word * layout.WORD,
        descriptors=segment.layout.descriptors,
        payload=segment.layout.payload,
        slots=ring.slots,
        block_bytes=ring.block_bytes,
        row_bytes=ring.row_bytes,
        start=feed.wanted,
    )


@atexit.register
def _stop_the_kernel() -> None:
    for endpoint in list(open_endpoints):
        if isinstance(endpoint, Resident):
            with suppress(RingError):
                endpoint.close()
