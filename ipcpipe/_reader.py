"""The reader that users hold."""

import time
import weakref
from contextlib import ExitStack, suppress
from threading import get_ident
from typing import Self

from . import _arguments as arguments
from ._backends.interface import Device, DeviceError
from ._blocks import ReadBlock
from ._endpoint import Endpoint, Totals, log
from ._feeds import Feed, Pending
from ._joining import Wishes, join, try_to_join
from ._outlet import free_retired_memory
from ._protocol import layout
from ._protocol.errors import EndOfStream, RingChanged, RingError, RingTimeout, WriterLost
from ._protocol.names import check_name
from ._protocol.waiting import TICK, Waiter


def attach(
    name: str,
    *,
    timeout: float | None = None,
    label: str | None = None,
    device: str = "auto",
    lossy: bool = False,
    lookahead: int = 0,
    reconnect: bool = False,
    spin: bool = False,
    stream: object = None,
) -> "Reader":
    """Wait for a live ring and take a seat. The reader gets every block published after that."""
    wishes = Wishes(
        name=check_name(name),
        label=arguments.check_label(label),
        device=arguments.check_device(device),
        lossy=bool(lossy),
        lookahead=arguments.check_count("lookahead", lookahead),
        stream=stream,
    )
    if lossy and lookahead:
        raise ValueError("a lossy reader may never get the next block. Drop lossy or lookahead.")
    if device == "cpu" and stream is not None:
        raise ValueError("a reader with device='cpu' waits for no CUDA stream. Drop one of them.")
    joined = join(wishes, arguments.check_timeout(timeout))
    return Reader(*joined, wishes, reconnect=reconnect, spin=spin)


class Reader(Endpoint):
    """A seat at a ring, from `attach`. For one thread at a time, except `close` and `stop`."""

    _role = "reader"

    def __init__(
        self, feed: Feed, device: Device, wishes: Wishes, *, reconnect: bool, spin: bool
    ) -> None:
        self._feed: Feed | None = feed
        self._ended_feeds: list[Feed] = []  # Kept while blocks or kernels still use them.
        self._device = device
        self._wishes = wishes
        self._reconnect = reconnect
        self._waiter = Waiter(spin=spin)
        self._ending: tuple[type[RingError], str] | None = None
        self._iterated: ReadBlock | None = None
        self._restarted = False
        self._next_seq = feed.wanted
        self._blocks = self._rows = self._missing_rows = 0
        self._dropped_rows = self._skipped_blocks = 0
        self._writer_drops = None if feed.wanted else 0  # Its count, as of our last block.
        self._weakly = weakref.ref(self)
        super().__init__(feed.segment.description, device.name)

    @property
    def totals(self) -> Totals:
        return Totals(
            self._blocks,
            self._rows,
            self._rows * self._description.row_bytes,
            self._missing_rows,
            self._dropped_rows,
            self._skipped_blocks,
        )

    def receive(self, timeout: float | None = None) -> ReadBlock:
        """Wait for the next block. Several may be held at once; release each one.

        Raises EndOfStream or WriterLost after the last, as often as it is called. A RingTimeout
        changes nothing.
        """
        return self._call(self._receive, timeout)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ReadBlock:
        """Release the block from the last step, and wait for the next."""
        try:
            return self._call(self._step, None)
        except EndOfStream:
            raise StopIteration from None

    def stop(self) -> None:
        """End the stream here: `receive` raises EndOfStream, and iteration ends.

        It only sets a flag, so a signal handler or another thread may call it. Held blocks
        stay valid, and the seat is kept until `close`.
        """
        self._ending = (EndOfStream, f"the reader of ring {self.name!r} was stopped")

    def close(self) -> None:
        """Release every block, wait for the work queued on them, and leave the seat."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _step(self, _: None) -> ReadBlock:
        if self._iterated is not None:
            self._release(self._iterated)
            self._iterated = None
            self._changing = False
        self._iterated = self._receive(None)
        return self._iterated

    def _receive(self, timeout: float | None) -> ReadBlock:
        if timeout is not None:
            timeout = arguments.check_timeout(timeout)
        feed = self._feed
        if feed is not None:
            feed.words[feed.seat.thread_word] = get_ident()
        found = feed.poll() if feed is not None and self._ending is None else None
        block = found if isinstance(found, ReadBlock) else self._wait(timeout)
        self._changing = True
        block._feed.take(block)
        _, rows, missing_rows, gap, _, _, _, writer_drops = block._descriptor
        block._reader = self._weakly
        block._restarted, self._restarted = self._restarted, False
        block._skipped_blocks = block._seq - self._next_seq
        self._next_seq = block._seq + 1
        self._blocks += 1
        self._rows += rows
        self._missing_rows += missing_rows
        known = self._writer_drops
        self._dropped_rows += gap if known is None else writer_drops - known
        self._writer_drops = writer_drops
        self._skipped_blocks += block._skipped_blocks
        return block

    def _release(self, block: ReadBlock) -> None:
        if block._reader is not None:
            self._changing = True
            block._feed.release(block)
            if self._ended_feeds:
                self._close_settled_feeds()

    def _wait(self, timeout: float | None) -> ReadBlock:
        waiter, device = self._waiter, self._device
        waiter.begin(timeout)
        device.begin_range(f"ipcpipe {self.name}: waiting for a block")
        try:
            while True:
                self._check_open()
                expired = waiter.expired()
                checkup = expired or waiter.checkup_due()
                if checkup and self._ended_feeds:
                    self._close_settled_feeds()
                if self._ending is not None:
                    raise self._ending[0](self._ending[1])
                feed = self._feed
                if feed is None:
                    self._look_for_successor(timeout, expired)
                    continue
                found = self._look(feed, checkup)
                if isinstance(found, ReadBlock):
                    return found
                if found is not None:
                    if expired:
                        raise self._timeout(feed, found, timeout)
                    waiter.pause(feed.listener if found is Pending.UNPUBLISHED else None)
                    if self._ending is None and feed.is_worth_a_poll(waiter.glances):
                        found = feed.poll()  # Before any other check: this is the latency.
                        if isinstance(found, ReadBlock):
                            return found
        finally:
            device.end_range()

    def _look(self, feed: Feed, checkup: bool) -> ReadBlock | Pending | None:
        """None once this writer has nothing more to give."""
        feed.look_for_ending(probe=checkup)
        if checkup:
            feed.importer.check_health()
        found = feed.poll()
        if isinstance(found, ReadBlock):
            return found
        never_coming = found is Pending.IN_FLIGHT and feed.ending == layout.ABORTED
        if never_coming or (found is Pending.UNPUBLISHED and feed.ending is not None):
            if never_coming:
                feed.importer.check_health()  # Our own failure must not pass for the writer's.
            self._end(feed)
            return None
        if feed.is_blocked_by_itself():
            raise RingError(
                f"this reader would wait on itself: it holds block {next(iter(feed.held))} of "
                f"ring {self.name!r}, which has {self.slots} slots. Release blocks, or add slots."
            )
        return found

    def _end(self, feed: Feed) -> None:
        self._changing = True
        if feed.ending == layout.CLOSED:
            ending: tuple[type[RingError], str] = (EndOfStream, f"{feed.writer()} has closed it")
            if self._writer_drops is not None:  # A drop at the very end has no block to tell of it.
                self._dropped_rows += feed.rows_dropped_at_the_end()
        else:
            ending = (WriterLost, feed.describe_loss(feed.wanted))
        if self._reconnect:
            log.warning("%s; waiting for its successor", ending[1])
        else:
            self._ending = ending
        self._feed = None
        self._ended_feeds.append(feed)
        self._close_settled_feeds()
        self._changing = False

    def _look_for_successor(self, timeout: float | None, expired: bool) -> None:
        try:
            joined = try_to_join(self._wishes, self._description)
        except RingChanged as error:
            self._ending = (RingChanged, str(error))
            return
        if joined is None:
            if expired:
                raise RingTimeout(
                    f"ring {self.name!r} had no new writer for {timeout:g} s. Start one."
                )
            time.sleep(min(TICK, max(0.0, self._waiter.deadline - time.monotonic())))
            return
        self._changing = True
        feed, device = joined
        if device.name == self.device:
            self._feed, self._description = feed, feed.segment.description
            self._restarted, self._next_seq = True, 0
            self._writer_drops = None if feed.wanted else 0
        else:
            feed.close()
            self._ending = (
                RingChanged,
                f"ring {self.name!r} has moved from {self.device} to {device.name}. Attach again.",
            )
        self._changing = False

    def _timeout(self, feed: Feed, why: Pending, timeout: float | None) -> RingTimeout:
        writer = f"its writer (pid {feed.words[layout.PID]})"
        head = feed.words[layout.HEAD]
        cause = {
            Pending.UNPUBLISHED: f"{writer} has published {head} blocks. Check its source, and "
            "whether another reader holds it back",
            Pending.IN_FLIGHT: f"{writer} has {head - feed.wanted} blocks still on their way. "
            "Wait longer",
            Pending.OWN_KERNELS: "this reader's own kernels still use its copies. Wait longer",
        }[why]
        return RingTimeout(f"ring {self.name!r} had no block for {timeout:g} s: {cause}.")

    def _close_settled_feeds(self) -> None:
        for feed in [feed for feed in self._ended_feeds if feed.is_settled()]:
            self._ended_feeds.remove(feed)
            feed.close()
            free_retired_memory()

    def _tear_down(self) -> None:
        feeds = self._ended_feeds + ([] if self._feed is None else [self._feed])
        self._feed, self._ended_feeds, self._iterated = None, [], None
        with ExitStack() as steps:
            steps.callback(free_retired_memory)
            for feed in feeds:
                steps.callback(feed.close)
            with suppress(DeviceError):  # A failed context runs nothing more.
                for feed in feeds:
                    self._settle(feed)

    def _settle(self, feed: Feed) -> None:
        """Wait for our queued kernels: once the seat is left, the writer reuses their slots."""
        for block in list(feed.held.values()):
            with suppress(DeviceError):  # One bad stream must not cost the others their wait.
                feed.release(block)
        feed.held.clear()
        self._waiter.begin(None)
        while not feed.is_settled():
            feed.importer.check_health()
            self._waiter.pause(None)
