"""CUDA events: those that this process exports, those it imports, and those it keeps to itself."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from time import monotonic
from weakref import WeakValueDictionary

from ..interface import DeviceError
from .context import NOT_READY, OUT_OF_MEMORY, CudaError, on_gpu, runtime, when_dropped

# Destroying an event that a peer has imported is undefined, and a peer lets go in its own
# time. So exported events are never destroyed: they wait here, by GPU, for the next endpoint.
_spare: defaultdict[int, list[tuple[int, bytes]]] = defaultdict(list)
_own_by_handle: dict[bytes, int] = {}


class ExportedEvents:
    """Interprocess events, which only this process records."""

    def __init__(self, ordinal: int, count: int) -> None:
        taken: list[tuple[int, bytes]] = []
        self.close = when_dropped(self, ordinal, _put_back, ordinal, taken)
        for _ in range(count):
            taken.append(_take(ordinal))
        self.ids: Sequence[int] = [event for event, _ in taken]
        self.handles = [handle for _, handle in taken]
        self.query: Callable[[int], int] = runtime.eventQuery


def _take(ordinal: int) -> tuple[int, bytes]:
    with suppress(IndexError):
        return _spare[ordinal].pop()
    try:
        event = runtime.eventCreateWithFlags(runtime.eventInterprocess | runtime.eventDisableTiming)
        handle = runtime.ipcGetEventHandle(event)
    except CudaError as error:
        if error.status != OUT_OF_MEMORY:
            raise
        raise DeviceError(
            f"CUDA will give this process no more than its {len(_own_by_handle):,} interprocess "
            "events. A writer takes one for each slot, and a reader up to 32. Close some, or use "
            "fewer slots or more processes"
        ) from None
    _own_by_handle[handle] = event
    return event, handle


def _put_back(ordinal: int, taken: list[tuple[int, bytes]]) -> None:
    _spare[ordinal].extend(pair for pair in taken if runtime.eventQuery(pair[0]) == 0)


class ImportedEvents:
    """A peer's events. Only the host ever waits on them: a stream that waited on one would be
    stuck for good if the peer died.

    A dying peer's events may fail to open, so that is no error here. They count as pending, and
    whoever waits for them asks `check` why.
    """

    def __init__(self, ordinal: int, handles: list[bytes]) -> None:
        self._ordinal, self._handles = ordinal, handles
        self._imports: _Imports | None = _imports.setdefault(tuple(handles), _Imports(ordinal))
        self.are_our_own = all(handle in _own_by_handle for handle in handles)
        self.ids: Sequence[int] = [0] * len(handles)
        self.query: Callable[[int], int] = _always_pending
        self.failing_since = math.inf
        self.check()

    def check(self) -> str | None:
        problem = self._find_problem()
        self.failing_since = math.inf if problem is None else min(self.failing_since, monotonic())
        return problem

    def close(self) -> None:
        self._imports = None

    def _find_problem(self) -> str | None:
        if self.query is _always_pending and self._imports is not None:
            try:
                with on_gpu(self._ordinal, "import an event"):
                    self.ids = list(map(self._imports.open, self._handles))
            except DeviceError as error:
                return str(error)
            self.query = runtime.eventQuery
            return None
        for status in map(self.query, self.ids):
            if status not in (0, NOT_READY):
                return f"CUDA could not query an imported event ({CudaError(status)})"
        return None


class _Imports:
    """One peer's events, opened once for all of this process's readers."""

    def __init__(self, ordinal: int) -> None:
        self._opened: dict[bytes, int] = {}
        when_dropped(self, ordinal, _destroy, self._opened.values())

    def open(self, handle: bytes) -> int:
        if handle in _own_by_handle:  # CUDA cannot open a handle in the process that made it.
            return _own_by_handle[handle]
        if handle not in self._opened:
            event = runtime.ipcOpenEventHandle(handle)
            if self._opened.setdefault(handle, event) != event:  # Another thread was quicker.
                runtime.eventDestroy(event)
        return self._opened[handle]


_imports: "WeakValueDictionary[tuple[bytes, ...], _Imports]" = WeakValueDictionary()


def _always_pending(event: int) -> int:
    return NOT_READY


class LocalEvents:
    """Events that no other process sees."""

    def __init__(self, ordinal: int, count: int) -> None:
        events: list[int] = []
        when_dropped(self, ordinal, _destroy, events)
        for _ in range(count):
            events.append(runtime.eventCreateWithFlags(runtime.eventDisableTiming))
        self.ids: Sequence[int] = events
        self.query: Callable[[int], int] = runtime.eventQuery


def _destroy(events: Iterable[int]) -> None:
    for event in events:
        with suppress(CudaError):
            runtime.eventDestroy(event)
