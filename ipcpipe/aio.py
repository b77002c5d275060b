"""Rings for asyncio programs. Each call that waits is a coroutine, and can be cancelled.

    from ipcpipe import aio

    async with aio.attach("rx") as reader:
        async for block in reader:
            await websocket.send(summarise(block.array))

Blocks are the same as in the blocking interface. Publishing or releasing one never waits.
"""

import asyncio
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, Generic, Self, TypeVar

from numpy.typing import ArrayLike, DTypeLike

from ._errors import EndOfStream, RingError, RingTimeout
from ._ring import reader as blocking_reader
from ._ring import writer as blocking_writer
from ._ring.arguments import check_timeout
from ._ring.attachment import POLL_SECONDS, no_ring
from ._ring.awaiting import Caller
from ._ring.endpoint import Endpoint, core_of
from ._ring.read_block import ReadBlock, is_failure
from ._ring.reader_core import ReaderCore
from ._ring.status import RingStatus
from ._ring.waiting import Pause, deadline_after
from ._ring.write_block import WriteBlock
from ._ring.writer_core import WriterCore

__all__ = ["Reader", "Writer", "attach", "create"]


class _AsyncEndpoint(Endpoint):
    def __init__(self, blocking: Endpoint) -> None:
        self._blocking = blocking  # Dropping it would close the core.
        self._core = core_of(blocking)
        self._caller = Caller(self._core)

    async def __aenter__(self) -> Self:
        return self


class Reader(_AsyncEndpoint):
    """An `ipcpipe.Reader` for asyncio, from `aio.attach`. Use `async for` and `async with`.

    One task at a time may wait on it. Any task may release its blocks, stop it or close it.
    """

    _core: ReaderCore

    async def receive(
        self, timeout: float | None = None, *, blocks: int | None = None
    ) -> ReadBlock:
        """As `ipcpipe.Reader.receive`, with its `blocks`. If it is cancelled or `timeout` runs
        out, it takes nothing.

            with await reader.receive() as block:
                kernel(block.array)
        """
        if blocks is None:
            return await self._caller.call(self._core.receive, timeout, timeout)
        return await self._caller.call(self._core.receive_up_to, (timeout, blocks), timeout)

    def status(self) -> RingStatus:
        """As `ipcpipe.Reader.status`. It never waits."""
        return self._core.call(self._core.status, None)

    @property
    def end_offset(self) -> int | None:
        """As `ipcpipe.Reader.end_offset`."""
        return self._core.end_offset()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ReadBlock:
        """Release the block from the last step, and wait for the next."""
        try:
            return await self._caller.call(self._core.step, None, None)
        except EndOfStream:
            raise StopAsyncIteration from None

    def stop(self) -> None:
        """End the stream here: `receive` raises EndOfStream, and a loop ends. It never waits."""
        self._core.stop()

    async def close(self) -> None:
        """As `ipcpipe.Reader.close`. If it is cancelled, the closing goes on without it."""
        with suppress(RingError):  # Here, because a release covers this thread's current stream.
            self._core.call(self._core.release_all, None)
        await self._caller.close()

    async def abort(self) -> None:
        """As `ipcpipe.Reader.abort`."""
        self._core.plan_to_fail()
        await self.close()

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await (self.abort() if is_failure(error_type) else self.close())


class Writer(_AsyncEndpoint):
    """An `ipcpipe.Writer` for asyncio, from `aio.create`.

    Leaving its `async with` closes it. Leaving by an exception or a cancellation aborts it. One
    task at a time may wait on it.
    """

    _core: WriterCore

    async def claim(self, timeout: float | None = None, *, blocks: int = 1) -> WriteBlock:
        """As `ipcpipe.Writer.claim`. If it is cancelled or `timeout` runs out, it takes no slot.

        with await writer.claim(blocks=64) as block:
            fill(block.array)
        """
        return await self._caller.call(self._core.claim, (timeout, blocks), timeout)

    async def write(
        self,
        array: Any,
        timeout: float | None = None,
        *,
        missing_rows: int = 0,
        time_ns: int | None = None,
        metadata: dict[str, Any] | None = None,
        loss_mask: ArrayLike | None = None,
    ) -> None:
        """As `ipcpipe.Writer.write`, with its `missing_rows`, `time_ns`, `metadata` and
        `loss_mask`. If it is cancelled or `timeout` runs out, nothing of `array` is sent.
        """
        request = array, timeout, missing_rows, time_ns, metadata, loss_mask
        await self._caller.call(self._core.write, request, timeout)

    async def append(
        self, array: Any, timeout: float | None = None, *, time_ns: int | None = None
    ) -> None:
        """As `ipcpipe.Writer.append`, with its `time_ns`.

        An `array` may be longer than the ring, so this alone can be cancelled half-way, with its
        first rows sent. To know how many, give a `timeout` instead: the error has `rows_taken`.
        """
        taken = 0

        def go_on(_: None) -> None:
            nonlocal taken
            try:
                self._core.append((array, timeout, time_ns, taken))
            except Pause as pause:
                taken = pause.rows_taken
                raise

        await self._caller.call(go_on, None, timeout)

    def flush(self) -> None:
        """Publish the rows that `append` has left, as a short block. It never waits."""
        self._core.call(self._core.flush, None)

    def skip(self, rows: int) -> None:
        """Count `rows` as dropped, as `ipcpipe.Writer.skip` does. It never waits."""
        self._core.call(self._core.skip, rows)

    def set_counters(
        self, counters: Mapping[str, int], *, by_input: Mapping[str, Iterable[int]] | None = None
    ) -> None:
        """Show `counters` and `by_input`, as `ipcpipe.Writer.set_counters` does. It never waits."""
        self._core.call(self._core.set_counters, (counters, by_input))

    async def wait_for_readers(self, n: int, timeout: float | None = None) -> None:
        """Wait until `n` lossless readers are attached. Raises RingTimeout after `timeout`."""
        await self._caller.call(self._core.wait_for_readers, (n, timeout), timeout)

    async def close(self, timeout: float | None = None) -> None:
        """As `ipcpipe.Writer.close`. With no `timeout`, it skips the readers in this event loop.

        If it is cancelled, the stream still ends cleanly, and readers can finish in their own time.
        """
        self._core.plan_to_finish(timeout)
        try:
            await self._caller.close()
        finally:
            self._core.stop_waiting_for_readers()

    async def abort(self) -> None:
        """End as a crash does: readers get what was published, and then WriterLost."""
        self._core.stop_waiting_for_readers()
        await self._caller.close()

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            await self.close()
        elif self._core.closed_because is None:
            await self.abort()


_End = TypeVar("_End", Reader, Writer)


class _Opening(Generic[_End]):
    """For `await` or `async with`."""

    def __init__(self, start: Callable[[], Coroutine[Any, Any, _End]]) -> None:
        self._start: Callable[[], Coroutine[Any, Any, _End]] = start

    def __await__(self) -> Generator[Any, None, _End]:
        return self._start().__await__()

    async def __aenter__(self) -> _End:
        self._end: _End = await self._start()
        return self._end

    async def __aexit__(self, *error: Any) -> None:
        await self._end.__aexit__(*error)


def attach(name: str, *, timeout: float | None = None, **options: Any) -> _Opening[Reader]:
    """`ipcpipe.attach` for asyncio, with the same `name`, `timeout` and other `options`.

        async with aio.attach("rx", latest=True) as reader:    # Or: reader = await aio.attach("rx")
            async for block in reader:
                show(block.array)

    Other tasks run while it waits for the ring, but not while it then opens it. That can take a
    second if CUDA has to start.
    """

    async def start() -> Reader:
        deadline = deadline_after(check_timeout(timeout))
        while True:
            with suppress(RingTimeout):
                return Reader(blocking_reader.attach(name, timeout=0, **options))
            if (left := deadline - monotonic()) <= 0:
                raise no_ring(name, timeout)
            await asyncio.sleep(min(left, POLL_SECONDS))

    return _Opening(start)


def create(
    name: str, shape: int | Sequence[int], dtype: DTypeLike, **options: Any
) -> _Opening[Writer]:
    """`ipcpipe.create` for asyncio, with the same `name`, `shape`, `dtype` and other `options`.

        async with aio.create("rx", (4096, 2), "int16") as writer:
            await writer.wait_for_readers(1)
            await writer.write(samples)

    No other task runs while it allocates the ring, which takes a while if it is large.
    """

    async def start() -> Writer:
        return Writer(blocking_writer.create(name, shape, dtype, **options))

    return _Opening(start)
