"""What readers and writers share: one caller at a time, and closing from anywhere."""

import logging
import os
import sys
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from threading import get_ident
from typing import Any, TypeVar

import numpy as np

from ._backends.interface import DeviceError, HostSlots
from ._protocol.description import Description
from ._protocol.errors import ClosedError, RingError
from ._protocol.segment import Segment

log = logging.getLogger("ipcpipe")
_Result = TypeVar("_Result")

open_endpoints: "weakref.WeakSet[Endpoint]" = weakref.WeakSet()


@dataclass(frozen=True)
class Totals:
    """What a writer has published, or a reader has received, so far."""

    blocks: int = 0
    rows: int = 0
    bytes: int = 0
    missing_rows: int = 0
    dropped_rows: int = 0
    skipped_blocks: int = 0


class Endpoint:
    """The base of Reader and Writer. Nothing here takes a lock that a signal handler could
    deadlock on, or that an interrupt could leave held."""

    _role: str
    _closed_because: str | None = "never opened"  # For `__del__`, if `__init__` is interrupted.

    def __init__(self, description: Description, device: str) -> None:
        self._description = description
        self._device_name = device
        self._turn: dict[int, tuple[int]] = {}  # Key 0: the call in progress, and its thread.
        self._closed_because = None
        self._changing = False  # Set once a call has begun to change state.
        self._teardown_owed = False
        self._torn_down = False
        open_endpoints.add(self)

    @property
    def name(self) -> str:
        return self._description.name

    @property
    def shape(self) -> tuple[int, ...]:
        """A full block's shape. Axis 0 counts rows."""
        return self._description.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._description.dtype)

    @property
    def slots(self) -> int:
        return self._description.slots

    @property
    def metadata(self) -> dict[str, Any]:
        return self._description.metadata

    @property
    def device(self) -> str:
        """Where this endpoint works: "cpu" or "cuda:N"."""
        return self._device_name

    def __repr__(self) -> str:
        state = "" if self._closed_because is None else ", closed"
        return (
            f"<ipcpipe.{type(self).__name__} of {self.name!r}: {self.slots} x {self.shape} "
            f"{self.dtype} on {self.device}{state}>"
        )

    def __reduce__(self) -> Any:
        raise TypeError(
            f"a {self._role} cannot be copied or sent to another process. Send the ring's name."
        )

    def _call(self, step: Callable[[Any], _Result], argument: Any) -> _Result:
        token, turn = (get_ident(),), self._turn
        try:
            if turn.setdefault(0, token) is not token or self._closed_because is not None:
                self._check_open()
                raise RingError(
                    f"two threads, or a signal handler, called the {self._role} of ring "
                    f"{self.name!r} at once. Give each thread its own, or guard it with a lock."
                )
            result = step(argument)
            self._changing = False
            return result
        except BaseException as error:
            if 0 in turn and turn[0] is token:
                self._close_if_damaged(error)
            if isinstance(error, DeviceError):
                raise RingError(f"ring {self.name!r}: {error}.") from error
            raise
        finally:
            # No function call before the `del`: Python may run a signal handler after any.
            if 0 in turn and turn[0] is token:
                del turn[0]
                if self._teardown_owed:
                    self._finish_closing()

    def _close_if_damaged(self, error: BaseException) -> None:
        if self._changing or isinstance(error, DeviceError):
            self._closed_because = f"was closed when a call failed with {type(error).__name__}"
            self._teardown_owed = True

    def _check_open(self) -> None:
        if self._closed_because is not None:
            raise ClosedError(f"the {self._role} of ring {self.name!r} {self._closed_because}")

    def _close(self) -> None:
        if self._closed_because is None:
            self._closed_because = "is closed"
        self._finish_closing()

    def _finish_closing(self) -> None:
        token, turn = (get_ident(),), self._turn
        try:
            while not self._torn_down:
                holder = turn.setdefault(0, token)
                if holder is token:
                    try:
                        self._tear_down()
                    finally:
                        self._torn_down = True
                elif holder == token:  # A signal handler, inside one of this thread's calls.
                    self._teardown_owed = True
                    return
                else:
                    time.sleep(0.002)  # The other thread's wait ends within a tick.
        finally:
            if 0 in turn and turn[0] is token:
                del turn[0]

    def _tear_down(self) -> None:
        raise NotImplementedError

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._closed_because is None and not exiting():  # At exit the kernel frees the seat.
            log.warning("the %s of ring %r was dropped without close()", self._role, self.name)
            self._close()


def host_slots(segment: Segment) -> HostSlots:
    ring = segment.description
    filled_on_gpu = ring.fill == "device" and ring.gpu_uuid is not None
    return HostSlots(
        segment.payload(),
        segment.slot_words(segment.layout.downloaded),
        segment.slot_words(segment.layout.covers),
        ring.slots,
        ring.shape,
        np.dtype(ring.dtype),
        filled_on_gpu,
    )


def _disown_in_child() -> None:
    for endpoint in list(open_endpoints):
        endpoint._closed_because = "belongs to the parent process. Open one after the fork"
        endpoint._torn_down = True


os.register_at_fork(after_in_child=_disown_in_child)
