"""One stage on several processes, with its results put back in order.

The workers share the input as a group, and each writes its results to a ring of its own. The node's
own process reads every block of the input too, but only to learn what comes next. It waits for that
block's result, and publishes it as if it had made it. A result that comes twice is ignored, and one
that a crash has lost is made again there.
"""

import ast
import math
import time
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

import ipcpipe

from ..node import Node
from ..outcome import Outcome, reader_summary
from ..samples import as_bytes, row_bytes_of
from ..stopping import POLL_SECONDS, Stop
from .inlet import Inlet
from .outlet import Stopped, expected_rows
from .plan import Function, Plan
from .results import Result, copy_into, module_for, use_device
from .turns import run_alone

_TAG = "ipcpipe:result"
_SLOTS = 8
_LEAST_BLOCK_BYTES = 1 << 16

DROPPED = Result(None)  # Told from an empty result by `is`.


class Pool:
    """The workers, as the process that publishes their results sees them."""

    def __init__(self, group: str, rings: list[str], stop: Stop, *, is_restarted: bool) -> None:
        self._is_restarted = is_restarted
        self._group, self._rings, self._stop = group, rings, stop
        self._readers: dict[str, ipcpipe.Reader] = {}
        self._next_attach = 0.0
        self._early: dict[int, Result] = {}  # By their blocks' offsets. No more than it has slots.
        self._partial: dict[str, tuple[int, Any, int]] = {}  # An offset, bytes, and how many came.
        self._done_before = (
            -1,
            0,
        )  # A ring's first offset, and its first block that may be undone.

    def result_for(self, block: ipcpipe.ReadBlock, reader: ipcpipe.Reader) -> Result | None:
        """None if no worker will send it."""
        is_done = self._done_before[0] == reader.offset and block.seq < self._done_before[1]
        while block.offset not in self._early:
            if self._stop.requested:
                raise Stopped
            self._attach(reader.device)
            ready = ipcpipe.select(self._readers.values(), 0 if is_done else POLL_SECONDS / 2)
            for each in ready:
                self._take(each, block.offset)
            if ready:
                continue
            ring = reader.status()
            group = next((each for each in ring.groups if each.name == self._group), None)
            if group is not None and block.seq in group.last_dropped:
                return DROPPED
            if is_done:  # And the workers' rings have been emptied since we learned that.
                # A group that has finished leaves no record, but only a restart loses a result.
                has_finished = group is None and ring.state == "closed"
                return DROPPED if has_finished and not self._is_restarted else None
            if group is None or (ring.state == "dead" and not group.members):
                is_done = True  # Nobody can join a dead ring.
            else:
                self._done_before, is_done = (reader.offset, group.done), block.seq < group.done
        result = self._early.pop(block.offset)
        self._early = {key: each for key, each in self._early.items() if key > block.offset}
        return result

    def close(self) -> None:
        while self._readers:
            self._readers.popitem()[1].close()

    def _attach(self, device: str) -> None:
        if len(self._readers) < len(self._rings) and time.monotonic() >= self._next_attach:
            self._next_attach = time.monotonic() + POLL_SECONDS / 2
            for ring in self._rings:
                if ring not in self._readers:
                    try:
                        self._readers[ring] = ipcpipe.attach(
                            ring, timeout=0, device=device, label="in order"
                        )
                    except ipcpipe.RingTimeout:
                        continue

    def _take(self, reader: ipcpipe.Reader, wanted: int) -> None:
        try:
            block = reader.receive()
        except (ipcpipe.EndOfStream, ipcpipe.WriterLost):
            self._partial.pop(reader.name, None)
            self._readers.pop(reader.name).close()
            return
        with block:
            metadata = dict(block.metadata)
            tag = metadata.pop(_TAG)
            if tag["offset"] >= wanted and (array := self._gather(reader, block, tag)) is not ...:
                time_ns = block.time_ns if block.time_known else None
                self._early[tag["offset"]] = Result(array, time_ns, block.missing_rows, metadata)

    def _gather(self, reader: ipcpipe.Reader, block: ipcpipe.ReadBlock, tag: Any) -> Any:
        """A copy of the result, or `...` if more of it is to come."""
        if tag["shape"] is None:
            return None
        dtype = descr_to_dtype(ast.literal_eval(tag["dtype"]))
        nbytes = math.prod(tag["shape"]) * dtype.itemsize
        if tag["start"] == 0:
            module = np if tag["is_on_host"] else module_for(reader.device)
            self._partial[reader.name] = tag["offset"], module.empty(nbytes, np.uint8), 0
        offset, data, start = self._partial.pop(reader.name, (-1, None, 0))
        if (offset, start) != (tag["offset"], tag["start"]):  # We attached in the middle of it.
            return ...
        piece = as_bytes(block.array)
        copy_into(data[start : start + len(piece)], piece)
        if start + len(piece) < nbytes:
            self._partial[reader.name] = offset, data, start + len(piece)
            return ...
        return data.view(dtype).reshape(tag["shape"])


def work(plan: Plan, node: Node, stop: Stop) -> Outcome:
    """Be one of the workers. `plan.to` is its own ring."""
    inlet = Inlet(plan.seat, node, stop)
    if not run_alone(inlet.open()):
        if not stop.requested:
            node.show_ended({})
        return Outcome()
    reader, started = inlet.reader, time.monotonic()
    row_bytes = row_bytes_of(reader)
    use_device(reader.device)
    try:
        spec = plan.start(reader)
        with _create(plan, reader, spec) as writer:
            sender = _Sender(plan, writer, node, stop)
            sender.wait_for_reader()
            while (block := run_alone(inlet.receive())) is not None:
                if block.rows:
                    sender.handle(block, reader, spec)
                block.release()
                node.progress.add_block(block, row_bytes)
                node.save()
            if stop.requested:
                raise Stopped
            summary = _finish(plan)
            node.show_ended(summary)
            reader.close()
    except Stopped:
        summary = _finish(plan)
    finally:
        reader.abort()
    totals = reader_summary(reader.device, reader.totals, time.monotonic() - started)
    return Outcome(node.of_this_start(totals) | summary)


def _finish(plan: Plan) -> dict[str, Any]:
    with plan.blaming():
        return plan.stage.finish() or {}


def _create(plan: Plan, reader: ipcpipe.Reader, spec: ipcpipe.Spec | None) -> ipcpipe.Writer:
    """A function's results go as bytes, since nothing is known of them yet."""
    nbytes = _LEAST_BLOCK_BYTES
    if isinstance(plan.stage, Function):
        nbytes = max(nbytes, math.prod(reader.shape) * reader.dtype.itemsize)
    spec = spec or ipcpipe.Spec(nbytes, np.uint8)
    return ipcpipe.create(
        str(plan.to), spec.shape, spec.dtype, slots=_SLOTS, device=reader.device, fill="device"
    )


class _Sender:
    def __init__(self, plan: Plan, writer: ipcpipe.Writer, node: Node, stop: Stop) -> None:
        self._plan, self._writer, self._node, self._stop = plan, writer, node, stop

    def wait_for_reader(self) -> None:
        """Unless the stream ends with no block, and so with no need of one."""
        while not (self._stop.requested or self._node.readers_are_seated()):
            self._node.check_readers()
            self._stop.sleep(POLL_SECONDS / 5)

    def handle(
        self, block: ipcpipe.ReadBlock, reader: ipcpipe.Reader, spec: ipcpipe.Spec | None
    ) -> None:
        plan, stage = self._plan, self._plan.stage
        if spec is not None:
            with self._claim() as out:
                out.rows = expected_rows(block, reader, spec, plan.declared_decimation(spec))
                plan.process(block, out)
                out.metadata[_TAG] = _tag(block, out.array[: out.rows], 0)
            return
        array = None
        if isinstance(stage, Function):
            array = plan.result_of(stage, block)
        else:
            plan.process(block, None)
        data = (
            np.empty(0, np.uint8)
            if array is None
            else as_bytes(array.copy() if not array.flags.c_contiguous else array)
        )
        step = self._writer.shape[0]
        for start in range(0, max(1, len(data)), step):
            with self._claim() as out:
                piece = data[start : start + step]
                out.rows, out.metadata = len(piece), {_TAG: _tag(block, array, start)}
                if len(piece):
                    copy_into(out.array[: len(piece)], piece)

    def _claim(self) -> ipcpipe.WriteBlock:
        out = self._stop.patiently(self._writer.claim)
        if out is None:
            raise Stopped
        return out


def _tag(block: ipcpipe.ReadBlock, array: Any, start: int) -> dict[str, Any]:
    if array is None or not len(array):
        return {"offset": block.offset, "shape": None}
    return {
        "offset": block.offset,
        "shape": array.shape,
        "dtype": repr(dtype_to_descr(array.dtype)),
        "is_on_host": isinstance(array, np.ndarray),
        "start": start,
    }
