"""Stages that share a thread, by taking turns whenever one would wait.

With a thread each, they would pass Python's lock back and forth at every CUDA call. And asyncio
would put a second thread between a ring and its reader.
"""

import contextvars
import time
from collections.abc import Callable, Coroutine, Generator, Iterable
from typing import Any, Generic, TypeVar

import ipcpipe

from ..stopping import POLL_SECONDS

_Result = TypeVar("_Result")

_CONDITION_SECONDS = 0.01
_SLOT_SECONDS = 0.001  # No reader's post tells of a free slot.
_FOLLOW_SECONDS = 0.0003  # For a block that a stage on this thread has just queued.


class Wait(Generic[_Result]):
    """Await it for the result of `attempt`, which takes a time-out and raises TimeoutError.

    That error comes out of the await after about POLL_SECONDS, so that the caller can look around.
    """

    __slots__ = ("attempt", "reads", "writes")

    def __init__(
        self,
        attempt: Callable[[float], _Result],
        reads: ipcpipe.Reader | None = None,
        writes: str | None = None,
    ) -> None:
        self.attempt, self.reads, self.writes = attempt, reads, writes

    def __await__(self) -> Generator["Wait[_Result]", _Result, _Result]:
        return (yield self)


# For what can be put off until the other stages on this thread have had the block too.
AFTER_THE_OTHERS: Wait[None] = Wait(lambda _: None)


async def until(condition: Callable[[], object]) -> None:
    """For what is slow to check, and never in a hurry."""
    while not condition():
        due = time.monotonic() + _CONDITION_SECONDS

        def nap(timeout: float, due: float = due) -> None:
            time.sleep(max(0.0, min(timeout, due - time.monotonic())))
            if time.monotonic() < due:
                raise TimeoutError

        await Wait(nap)


def run_alone(work: Coroutine[Any, Any, _Result]) -> _Result:
    try:
        wait = work.send(None)
        while True:
            try:
                result = wait.attempt(POLL_SECONDS)
            except Exception as error:
                wait = work.throw(error)
            else:
                wait = work.send(result)
    except StopIteration as end:
        value: _Result = end.value
        return value


class _Task:
    def __init__(self, work: Coroutine[Any, Any, None]) -> None:
        self._work, self._context = work, contextvars.copy_context()
        self.wait: Wait[Any] = Wait(lambda _: None)
        self.has_ended = False
        self._give_up = 0.0

    def advance(self, timeout: float, written: set[str]) -> bool:
        """Go on until it wants another block, or must wait. False if it got nowhere."""
        return self._context.run(self._advance, timeout, written)

    def _advance(self, timeout: float, written: set[str]) -> bool:
        has_moved = False
        try:
            while not (has_moved and (self.wait.reads or self.wait is AFTER_THE_OTHERS)):
                try:
                    result = self.wait.attempt(0.0 if has_moved else timeout)
                except TimeoutError as error:
                    if time.monotonic() >= self._give_up:
                        self._go_on(self._work.throw(error))
                    return has_moved
                except Exception as error:
                    self._go_on(self._work.throw(error))
                else:
                    if self.wait.writes:
                        written.add(self.wait.writes)
                    self._go_on(self._work.send(result))
                has_moved = True
        except StopIteration:
            self.has_ended = True
        return True

    def _go_on(self, wait: Wait[Any]) -> None:
        self.wait, self._give_up = wait, time.monotonic() + POLL_SECONDS


def run_together(works: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Give each stage after the one that it reads, so a block goes all the way in one round."""
    tasks, is_idle = [_Task(work) for work in works], False
    while tasks:
        patience = _sleep(tasks) if is_idle else 0.0
        written: set[str] = set()
        is_idle = True
        for task in tasks:
            reader = task.wait.reads
            if reader is not None and reader.name in written:
                patience = _FOLLOW_SECONDS
            is_idle &= not task.advance(patience, written)
            patience = 0.0
        tasks = [task for task in tasks if not task.has_ended]


def _sleep(tasks: list[_Task]) -> float:
    """Wait for news. Returns how long the first task should do that instead, which is quicker."""
    readers = [task.wait.reads for task in tasks if task.wait.reads is not None]
    one_for_each_ring = {reader.name: reader for reader in readers}
    if len(readers) == len(tasks) and len(one_for_each_ring) == 1:
        return POLL_SECONDS
    wants_a_slot = any(task.wait.writes for task in tasks)
    seconds = _CONDITION_SECONDS if len(readers) < len(tasks) else POLL_SECONDS
    ipcpipe.select(one_for_each_ring.values(), _SLOT_SECONDS if wants_a_slot else seconds)
    return 0.0
