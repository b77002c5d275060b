"""Running a stage over one array, on real rings: `ipcpipe.testing.run_stage`."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import ipcpipe

from ..engine.inlet import Seat
from ..engine.loop import StageRun
from ..engine.plan import Function, Plan
from ..engine.results import as_rows, on_host
from ..engine.turns import run_alone
from ..node import Node
from ..outcome import Failure
from ..stopping import Stop
from ..user_code import parameters_of
from . import is_a_class

_OPTIONS = ("lookahead", "batch", "decimation")


def _made(target: Any, settings: dict[str, Any]) -> ipcpipe.Stage:
    own = {} if isinstance(target, ipcpipe.Stage) else parameters_of(target, skip=0)
    options = {key: settings.pop(key) for key in _OPTIONS if key in settings and key not in own}
    if isinstance(target, ipcpipe.Stage) and settings:
        raise TypeError(f"a stage that is already made takes no settings, such as {min(settings)}")
    stage = target(**settings) if is_a_class(target) else target
    made = stage if isinstance(stage, ipcpipe.Stage) else Function(stage, settings)
    vars(made).update(options)
    return made


def try_stage(
    target: Any,
    array: Any,
    block_rows: int | None,
    device: str,
    metadata: dict[str, Any] | None,
    time_ns: int | None,
    settings: dict[str, Any],
) -> Any:
    stage, name = _made(target, settings), getattr(target, "__name__", type(target).__name__)
    array, ring, stop = on_host(as_rows(array)), f"trial-{secrets.token_hex(8)}", Stop()
    shape = (block_rows or max(1, len(array)), *array.shape[1:])
    where = "cpu" if stage.device == "cpu" else device
    seat = Seat(ring, "stage", where, lookahead=stage.lookahead, batch=stage.batch)
    plan = Plan(name, stage, seat, to=f"{ring}.out", slots=max(4, stage.batch), readers=0)
    node, slots = _Results(str(plan.to)), max(4, stage.batch + 1)
    with (
        ipcpipe.create(
            ring, shape, array.dtype, slots=slots, metadata=metadata, device=device
        ) as writer,
        ThreadPoolExecutor(2) as threads,
    ):
        threads.submit(_feed, writer, array, time_ns)
        reading = threads.submit(node.read, stop)
        try:
            outcome = run_alone(StageRun(plan, node, Stop()).run())
        finally:
            stop.request()
            writer.abort()
    if (failure := outcome.failure) is not None:
        theirs = failure.__cause__
        raise theirs or (
            ipcpipe.RingError(str(failure)) if isinstance(failure, Failure) else failure
        )
    return reading.result() if node.output_kind else outcome.summary


def _feed(writer: ipcpipe.Writer, array: Any, time_ns: int | None) -> None:
    writer.wait_for_readers(1)
    writer.append(array, time_ns=time_ns)
    writer.close()


class _Results(Node):
    may_be_a_sink = True

    def __init__(self, ring: str) -> None:
        super().__init__()
        self._ring, self._is_seated = ring, False

    def readers_are_seated(self) -> bool:
        return self._is_seated

    def read(self, stop: Stop) -> Any:
        reader = stop.patiently(lambda wait: ipcpipe.attach(self._ring, timeout=wait, device="cpu"))
        if reader is None:
            return None
        with reader:
            self._is_seated = True
            nothing = np.empty((0, *reader.shape[1:]), reader.dtype)
            return np.concatenate([nothing, *(block.array.copy() for block in reader)])
