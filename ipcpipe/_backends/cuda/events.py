"""Interprocess events: this process's own, and those it imports."""

from collections import defaultdict
from contextlib import suppress

from ..interface import DeviceError
from .context import CudaError, on_gpu, runtime, when_dropped

_query = runtime.eventQuery

# Destroying an event that a peer has imported is undefined, and a peer lets go in its own
# time. So exported events are never destroyed: they wait here, by GPU, for the next endpoint.
_spare: defaultdict[int, list[tuple[int, bytes]]] = defaultdict(list)
_own_by_handle: dict[bytes, int] = {}


class OwnEvents:
    """One event per slot, which only this process records."""

    def __init__(self, ordinal: int, count: int) -> None:
        taken: list[tuple[int, bytes]] = []
        self.close = when_dropped(self, ordinal, _put_back, ordinal, taken)
        for _ in range(count):
            taken.append(_take(ordinal))
        self.events = [event for event, _ in taken]
        self.handles = [handle for _, handle in taken]


def _take(ordinal: int) -> tuple[int, bytes]:
    with suppress(IndexError):
        return _spare[ordinal].pop()
    event = runtime.eventCreateWithFlags(runtime.eventInterprocess | runtime.eventDisableTiming)
    handle = runtime.ipcGetEventHandle(event)
    _own_by_handle[handle] = event
    return event, handle


def _put_back(ordinal: int, taken: list[tuple[int, bytes]]) -> None:
    _spare[ordinal].extend(pair for pair in taken if _query(pair[0]) == 0)


class ImportedEvents:
    """A peer's event for each slot. Only the host ever waits on them: a stream that waited
    on one would be stuck for good if the peer died."""

    def __init__(self, ordinal: int, handles: list[bytes]) -> None:
        self._ordinal = ordinal
        self._handles = handles
        self._events = [_own_by_handle.get(handle) for handle in handles]
        self.are_our_own = None not in self._events
        self._opened: list[int] = []
        self.close = when_dropped(self, ordinal, _destroy, self._opened)

    def open(self, slot: int) -> int:
        event = self._events[slot]
        if event is None:
            with on_gpu(self._ordinal, "import an event"):
                event = self._events[slot] = runtime.ipcOpenEventHandle(self._handles[slot])
            self._opened.append(event)
        return int(event)

    def is_done(self, slot: int) -> bool:
        """A failure counts as "not yet": the peer is dying, and its lock will soon say so."""
        event = self._events[slot]
        if event is None:
            try:
                event = self.open(slot)
            except DeviceError:
                return False
        return not _query(event)


def _destroy(events: list[int]) -> None:
    for event in events:
        with suppress(CudaError):
            runtime.eventDestroy(event)


def local_events(owner: object, ordinal: int, count: int) -> list[int]:
    """Events that no other process sees, destroyed with `owner`."""
    events: list[int] = []
    when_dropped(owner, ordinal, _destroy, events)
    events.extend(runtime.eventCreateWithFlags(runtime.eventDisableTiming) for _ in range(count))
    return events
