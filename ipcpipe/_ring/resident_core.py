"""Starting a resident kernel, and the threads that see to its ending."""

import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from .._devices import resident_kernel
from .._devices.interface import DeviceError, MappedRing, ResidentKernel
from .._errors import RingError, RingTimeout, WriterLost
from .._faults import Point, reach
from .._protocol.read_cursor import Ending
from .arguments import check_timeout
from .attachment import Attachment, AttachOptions, wait_for_ring
from .core import Core, Totals
from .waiting import TICK, deadline_after

GRACE_SECONDS = 5.0

# Starting or ending a second one would wait for the first: CUDA synchronises to load and unpin.
_running: dict[int, "ResidentCore"] = {}


class Launch(NamedTuple):
    kernel: Any
    args: Sequence[Any]
    seconds: float
    threads: int
    shared_bytes: int
    timeout: float | None
    label: str


class ResidentCore(Core):
    role = "resident reader"

    def __init__(self, name: str, launch: Launch) -> None:
        super().__init__(name)
        self.is_reported = False  # The user has been told of the failure, or of a worse one.
        self._launch = launch
        self._kernel: ResidentKernel | None = None
        self._attachment: Attachment | None = None
        self._clean_up_lock = threading.Lock()  # Its first taker does the clean-up.
        self._is_stopping = False
        self._failure: tuple[type[RingError], str] | None = None
        self._last_drop = 0
        self._ended = threading.Event()

    def open(self, user: object) -> None:
        """`user` is kept until the kernel ends, since dropping it would stop the kernel."""
        launch = self._launch
        self.keep_until_closed()
        if _running.setdefault(0, self) is not self:
            raise RingError(
                "this process already runs a resident kernel. Close that first, or use another "
                "process."
            )
        try:
            self.device, kernel = resident_kernel(
                launch.kernel, launch.threads, launch.shared_bytes
            )
            self._kernel = kernel
            wait_for_ring(self.name, launch.timeout, self._try_to_join)
            assert self._attachment is not None
            self.description = self._attachment.description
            kernel.launch(_mapped(self._attachment), launch.seconds, launch.args)
        except DeviceError as error:
            raise RingError(f"no resident kernel can read ring {self.name!r}: {error}.") from None
        arguments = (kernel, self._attachment, user)
        threading.Thread(target=self._see_out, args=arguments, daemon=True).start()

    def abandon(self) -> None:
        """Undo an `open` that failed at any point."""
        if self._clean_up_lock.acquire(blocking=False):  # Or else its thread will.
            self._clean_up()
        self.close()

    def is_running(self) -> bool:
        return not self._ended.is_set()

    def totals(self) -> Totals:
        assert self._kernel is not None
        blocks, rows, missing_rows, dropped_rows = self._kernel.counts()
        nbytes = rows * self.description.row_bytes
        return Totals(blocks, rows, nbytes, missing_rows, dropped_rows + self._last_drop)

    def wait(self, timeout: float | None) -> None:
        deadline = deadline_after(check_timeout(timeout))
        while not self._ended.wait(max(0.0, min(TICK, deadline - time.monotonic()))):
            self.check_open()
            reach(Point.RESIDENT_WAITING)
            if time.monotonic() >= deadline:
                raise RingTimeout(
                    f"the resident kernel of ring {self.name!r} still runs after {timeout:g} s. "
                    "Wait longer, or stop it."
                )
        self.report(again=True)

    def stop(self) -> None:
        if self._kernel is not None:
            self._is_stopping = True
            self._kernel.stop_at(0)

    def report(self, *, again: bool) -> None:
        if self._failure is not None and (again or not self.is_reported):
            self.is_reported = True
            raise self._failure[0](self._failure[1])

    def end_at_exit(self) -> None:
        self.close()

    def wind_down(self) -> None:
        self.may_let_go = True
        self.stop()
        if not self._ended.wait(GRACE_SECONDS):
            raise RingError(
                f"the resident kernel of ring {self.name!r} has not called next() or returned for "
                f"{GRACE_SECONDS:g} s. It keeps its seat until it does, or this process ends."
            )

    def _try_to_join(self) -> bool:
        options = AttachOptions(self.name, self._launch.label, "cpu", resident_on=self.device.name)
        self._attachment = Attachment(options)
        if not self._attachment.open(None):
            self._attachment.close()
            return False
        return True

    def _clean_up(self) -> None:
        with ExitStack() as steps:
            steps.callback(self._ended.set)
            if _running.get(0) is self:
                steps.callback(_running.clear)
            if self._kernel is not None:
                steps.callback(self._kernel.close)
                if self._attachment is not None:
                    steps.callback(self._attachment.close)
                steps.callback(self._kernel.halt)

    def _see_out(self, kernel: ResidentKernel, attachment: Attachment, user: object) -> None:
        if not self._clean_up_lock.acquire(blocking=False):
            return
        over = threading.Event()
        relay = threading.Thread(target=self._relay, args=(kernel, attachment, over), daemon=True)
        try:
            relay.start()
            try:
                kernel.wait()
            finally:
                over.set()
                relay.join()
            self._judge(kernel, attachment)
        except DeviceError as error:
            self._failure = (RingError, f"ring {self.name!r}: {error}.")
        finally:
            self._clean_up()

    def _relay(self, kernel: ResidentKernel, attachment: Attachment, over: threading.Event) -> None:
        """A kernel cannot ask whether the writer lives, so this tells it where the stream ends.

        It makes no CUDA call: one could wait behind another thread's, which waits for the kernel.
        """
        cursor = attachment.cursor
        while cursor.ending is None and not over.is_set():
            attachment.listener.sleep(TICK)
            cursor.look_for_ending(probe=True)
        cursor.look()
        kernel.stop_at(cursor.head)
        if self._is_stopping:
            kernel.stop_at(0)

    def _judge(self, kernel: ResidentKernel, attachment: Attachment) -> None:
        cursor = attachment.cursor
        cursor.look_for_ending(probe=True)
        cursor.look()
        reached = cursor.start + self.totals().blocks
        if cursor.ending is None or reached < cursor.head:
            if kernel.ran_out_of_time():
                self._failure = (
                    RingTimeout,
                    f"the resident kernel of ring {self.name!r} ended before block {reached}, when "
                    f"its {self._launch.seconds:g} s were over. Give it more seconds.",
                )
        elif cursor.ending is Ending.CLOSED:
            self._last_drop = cursor.rows_dropped_at_the_end()
        else:
            self._failure = (WriterLost, attachment.describe_loss(reached))


def _mapped(attachment: Attachment) -> MappedRing:
    segment, ring = attachment.segment, attachment.description
    return MappedRing(
        memory=segment.array(0, segment.layout.size),
        offsets=attachment.cursor.kernel_offsets(),
        slots=ring.slots,
        block_bytes=ring.block_bytes,
        row_bytes=ring.row_bytes,
        start=attachment.cursor.start,
    )
