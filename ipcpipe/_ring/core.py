"""What the cores of all endpoints share: one caller at a time, Ctrl-C, and closing from anywhere.

Nothing here takes a lock that a signal handler could deadlock on, or an interrupt leave held.
"""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from .._devices.cpu import CpuDevice
from .._devices.interface import Device, DeviceError
from .._errors import ClosedError, RingError
from .._protocol.description import Description
from .waiting import Waiter

log = logging.getLogger("ipcpipe")
_Result = TypeVar("_Result")

# A function that puts a half-done call right, and its argument.
Repair = tuple[Callable[[Any], object], Any]
BEYOND_REPAIR: Repair = (id, None)  # Never called: the core is closed instead.

# It also keeps the garbage collector from finalising a core's parts before the core is closed.
_open_cores: set["Core"] = set()


@dataclass(frozen=True)
class Totals:
    """What a writer has published, or a reader has received, so far.

    `blocks`, `rows` and `bytes` count the data. `missing_rows` are those among the rows that were
    filled with zeros, and `dropped_rows` those that the writer skipped. `skipped_blocks` are those
    that a lossy or reconnecting reader passed over.
    """

    blocks: int = 0
    rows: int = 0
    bytes: int = 0
    missing_rows: int = 0
    dropped_rows: int = 0
    skipped_blocks: int = 0


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.mark = object()  # Unlike a thread's number, it is never reused.


_this_thread = _ThisThread()


class Core:
    role: str
    description: Description

    def __init__(self, name: str) -> None:
        self.name = name
        self.device: Device = CpuDevice()
        self.waiter = Waiter()
        self.closed_because: str | None = None
        self.is_damaged = False  # A call failed half-way, so the state cannot be trusted.
        self.repair: Repair | None = None  # What to do if the call in progress fails now.
        self._turn: dict[int, tuple[object]] = {}  # Key 0: the call in progress, and its thread.
        self._thread: object = None
        self.may_let_go = False  # Until `wind_down` sets it, an interrupted `close` starts again.
        self._teardown_owed = self._torn_down = False

    def totals(self) -> Totals:
        raise NotImplementedError

    def wind_down(self) -> None:
        """The part of closing that waits. It sets `may_let_go`."""
        raise NotImplementedError

    def let_go(self) -> None:
        """The part that must happen, however that went. It may be interrupted and repeated."""

    def plan_to_fail(self) -> None:
        """Have `close` look like a death to a reader's group."""

    def end_at_exit(self) -> None:
        """By default nothing: the kernel frees a dead process's seat."""

    def nothing_has_ended(self) -> bool:
        """Whether the peers live, and nobody has stopped us. It is asked every tick: be quick."""
        raise NotImplementedError

    def move_to_this_thread(self) -> None:
        self.device.prepare_thread()

    def keep_until_closed(self) -> None:
        _open_cores.add(self)

    def call(self, step: Callable[[Any], _Result], argument: Any) -> _Result:
        """Run `step` as the only caller. If it raises, for any reason, run its `repair`."""
        thread, turn, has_started = _this_thread.mark, self._turn, False
        token = (thread,)
        try:
            try:
                if turn.setdefault(0, token) is not token or self.closed_because is not None:
                    self._refuse()
                self.repair = None
                has_started = True
                if thread is not self._thread:
                    self.move_to_this_thread()
                    self._thread = thread
                result = step(argument)
                # No call from here to the `return`: Python runs signal handlers only at calls.
                if not self._teardown_owed:
                    del turn[0]
                    return result
                has_started = False
                self._end_turn(token)
                return result
            except BaseException as error:
                if has_started:
                    self._recover(error)
                self._end_turn(token)
                if isinstance(error, DeviceError):
                    raise RingError(f"ring {self.name!r}: {error}.") from error
                raise
        except BaseException:  # Ctrl-C may have cut short the handling of a time-out, above.
            self._end_turn(token)
            raise

    def with_waiter(self, request: tuple[Waiter, Callable[[Any], _Result], Any]) -> _Result:
        """A step that runs another, whose pauses go to the waiter given."""
        own, (waiter, step, argument) = self.waiter, request
        try:
            waiter.spins, self.waiter = own.spins, waiter
            return step(argument)
        finally:
            self.waiter = own

    def is_undisturbed(self) -> bool:
        """Whether a call that waits for a post may go on doing so."""
        try:
            return self.closed_because is None and self.nothing_has_ended()
        except (OSError, ValueError):  # Another thread is closing it.
            return False

    def check_open(self) -> None:
        if self.closed_because is not None:
            raise ClosedError(f"the {self.role} of ring {self.name!r} {self.closed_because}")

    def refuse_more_calls(self) -> None:
        if self.closed_because is None:
            self.closed_because = "is closed"

    def close(self) -> None:
        self.refuse_more_calls()
        token, turn = (_this_thread.mark,), self._turn
        try:
            while not self._torn_down:
                holder = turn.setdefault(0, token)
                if holder is token:
                    self._tear_down_once()
                elif holder == token:  # A signal handler, inside one of this thread's calls.
                    self._teardown_owed = True
                    return
                else:
                    time.sleep(0.002)  # The other thread's wait ends within a tick.
        finally:
            if 0 in turn and turn[0] is token:
                del turn[0]

    def disown(self) -> None:
        self.closed_because = "belongs to the parent process. Open one after the fork"
        self._torn_down = True

    def _refuse(self) -> None:
        self.check_open()
        raise RingError(
            f"two threads, or a signal handler, called the {self.role} of ring {self.name!r} at "
            "once. Give each thread its own, or guard it with a lock."
        )

    def _recover(self, error: BaseException) -> None:
        repair = self.repair
        if repair is BEYOND_REPAIR or isinstance(error, DeviceError):
            self._give_up(error)
        elif repair is not None:
            try:
                repair[0](repair[1])
            except BaseException as second:
                self._give_up(second)

    def _give_up(self, error: BaseException) -> None:
        self.closed_because = f"was closed when a call failed with {type(error).__name__}"
        self.is_damaged = self._teardown_owed = True

    def _end_turn(self, token: tuple[object]) -> None:
        if self._turn.get(0) is token:
            del self._turn[0]
        if self._teardown_owed and 0 not in self._turn:
            self.close()

    def _tear_down_once(self) -> None:
        try:
            if not self.may_let_go:
                with self.device.beside_any_capture():
                    self.wind_down()
        finally:
            if self.may_let_go:
                with self.device.beside_any_capture():
                    self.let_go()
                self._torn_down, self.repair = True, None
                _open_cores.discard(self)


@atexit.register
def _end_open_cores() -> None:
    # Kernels first: freeing a writer's memory would wait for them.
    for core in sorted(_open_cores, key=lambda core: core.role == "writer"):
        with suppress(RingError):
            core.end_at_exit()


def _disown_in_child() -> None:
    for core in list(_open_cores):
        core.disown()


os.register_at_fork(after_in_child=_disown_in_child)
