"""`ipcpipe send`: any source as paced UDP packets."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..outcome import BadUsage, Failure, Outcome, Summary
from ..samples import StreamInfo, as_bytes
from ..source import IncompleteInput, Output, Rows, Source
from ..stopping import Stop
from ..terminal import log
from .address import Address
from .framings.base import Framing
from .framings.packing import Job, Packer, Wrapping, packer_for
from .outlet import Outlet, Steps
from .packets import Bytes
from .rehearsal import Faults
from .transmitter import Pace

_BLOCK_BYTES = 1 << 20  # For each destination.
_MOST_HELD_BYTES = 1 << 30
# How far one thread may be ahead of another: well inside a receiver's usual window.
_LEAD_STEPS, _LEAD_BYTES = 16, 8 << 20
NOTHING_SENT = dict.fromkeys(
    ("packets", "bytes", "padding_bytes", "withheld_packets", "flagged_packets"), 0
) | {"seconds": 0.0}


@dataclass(frozen=True)
class Plan:
    addresses: list[Address]
    framing: Framing
    wrapping: Wrapping = field(default_factory=Wrapping)
    packets: int | None = None
    bytes_per_second: float | None = None
    faults: Faults = field(default_factory=Faults)


def send(source: Source, plan: Plan, stop: Stop) -> Outcome:
    job = Job(source.info, plan.wrapping, len(plan.addresses), source.info.packing)
    packer = packer_for(plan.framing, job)
    _check(plan, packer)
    if plan.framing.is_numbered and "packets" in source.summary() and not source.info.inputs:
        log.warning(
            "--framing is only for what is sent. The source's packets are taken whole, as samples"
        )
    started, failure, has_ended = time.monotonic(), None, True
    with ExitStack() as undo:
        outlets = _Outlets(plan, packer, stop, undo)
        output = _Packetiser(outlets, packer, plan, source.info, stop)
        try:
            try:
                source.run(output)
            except (IncompleteInput, Failure) as error:
                # After a failure, the receiver is not told that the stream has ended.
                failure, has_ended = Failure(str(error)), isinstance(error, IncompleteInput)
            if not outlets.have_failed:
                output.send_rest()
                outlets.finish(has_ended)
        except Failure as error:
            failure = failure or error
    summary = NOTHING_SENT | outlets.summary() | {"padding_bytes": output.padding}
    return Outcome(summary | {"seconds": time.monotonic() - started}, failure)


def _step_bytes(packer: Packer) -> int:
    return len(packer.ids) * packer.pieces * packer.piece_bytes


def _check(plan: Plan, packer: Packer) -> None:
    if len(plan.addresses) > 1 and not plan.framing.is_numbered:
        raise BadUsage("bare samples cannot be shared among addresses. Give one, or a --framing.")
    if plan.faults.skew and len(packer.ids) == 1:
        raise BadUsage("--skew delays some inputs, and there is only one. List more in --framing.")
    if (1 + plan.faults.reorder + plan.faults.skew) * _step_bytes(packer) > _MOST_HELD_BYTES:
        raise BadUsage(
            f"one step of all the inputs is {_step_bytes(packer):,} bytes, and over 1 GiB would be "
            "held at once. Send smaller steps, or lower --reorder and --skew."
        )


class _Outlets:
    """With several, each has a thread."""

    def __init__(self, plan: Plan, packer: Packer, stop: Stop, undo: ExitStack) -> None:
        count, nbytes = len(plan.addresses), _step_bytes(packer)
        rate = packer.sample_rate and packer.sample_rate / packer.rows
        rate = plan.bytes_per_second / nbytes if plan.bytes_per_second else rate
        lead = max(1, min(_LEAD_STEPS, _LEAD_BYTES // nbytes))
        self._pace, self._packer = Pace(rate, count, lead, stop), packer
        self.each: list[Outlet] = []
        for index in range(count):
            self.each.append(Outlet(plan.addresses, index, packer, plan.faults, self._pace))
            undo.enter_context(closing(self.each[-1].socket))
        self._threads = undo.enter_context(ThreadPoolExecutor(count, "send"))
        self.have_failed = False

    def run(self, work: Callable[[Outlet], None]) -> None:
        def run_one(index: int) -> None:
            try:
                work(self.each[index])
            except BaseException:
                self.have_failed = True
                raise
            finally:
                self._pace.reach(index, math.inf)

        self._pace.line_up()
        others = [self._threads.submit(run_one, index) for index in range(1, len(self.each))]
        try:
            run_one(0)
        finally:
            wait(others)
        for each in others:
            each.result()

    def finish(self, has_ended: bool) -> None:
        self.run(Outlet.send_the_delayed)
        if has_ended and any(each.socket.packets for each in self.each):
            for each in self.each:
                each.say_farewell()

    def summary(self) -> Summary:
        packer, packets = self._packer, sum(each.socket.packets for each in self.each)
        withheld = np.sum([each.withheld for each in self.each], axis=0).tolist()
        summary: Summary = {
            "packets": packets,
            "bytes": sum(each.socket.bytes for each in self.each) - packets * packer.header_bytes,
            "withheld_packets": sum(withheld),
            "flagged_packets": sum(each.flagged for each in self.each),
        }
        if len(withheld) > 1:
            summary["inputs"] = [
                {"input": packer.label(index), "withheld_packets": count}
                for index, count in enumerate(withheld)
            ]
        return summary


class _Packetiser(Output):
    """Cuts the source's blocks into whole steps."""

    def __init__(
        self, outlets: _Outlets, packer: Packer, plan: Plan, info: StreamInfo, stop: Stop
    ) -> None:
        self._size = packer.rows * info.row_bytes  # Of a step, as the source has it.
        steps = _BLOCK_BYTES * len(plan.addresses) // max(self._size, _step_bytes(packer))
        rows = max(1, steps) * packer.rows
        super().__init__(-(-rows // info.packet_rows) * info.packet_rows, stop)
        self.padding = 0  # How many zeros have filled out short steps.
        self._outlets, self._packer, self._info = outlets, packer, info
        self._block = np.empty((self.rows, *info.row_shape), info.dtype)
        self._rest: Bytes = np.empty(0, np.uint8)
        self._is_rest_padded = self._has_started = False
        self._number = self._sent = 0  # In steps, with and without the gaps.
        per_step = len(packer.ids) * packer.pieces
        self._limit = None if plan.packets is None else -(-plan.packets // per_step)

    @property
    def has_enough(self) -> bool:
        return self._sent == self._limit

    def claim(self) -> Rows | None:
        return None if self.is_finished else self._block

    def claim_now(self) -> Rows | None:
        return None if self.has_enough else self._block

    def publish(self, rows: int, *, time_ns: int | None = None, **_: Any) -> None:
        if not self._has_started:
            self._has_started = True
            self._pad(self._packer.start(time_ns) * self._info.row_bytes)
        if self._packer.keeps_byte_order:
            self._info.to_host_order(self._block[:rows])  # The swap is its own inverse.
        data = as_bytes(self._block[:rows])
        if len(self._rest):
            data = np.concatenate([self._rest, data])
        whole = len(data) // self._size * self._size
        self._rest = data[whole:].copy()
        self._send(data[:whole])

    def skip(self, rows: int) -> None:
        """Zeros fill out the steps at each edge of the gap, so later rows keep their places."""
        if not (self._has_started and self._packer.header_bytes):
            return
        gap = rows * self._info.row_bytes
        if len(self._rest) and len(self._rest) + gap >= self._size:
            gap -= self._size - len(self._rest)
            self.send_rest()
        steps, zeros = divmod(gap, self._size)
        self._number += steps
        self._pad(zeros)

    def send_rest(self) -> None:
        if not len(self._rest) or self.is_finished:
            return
        if self._packer.header_bytes:
            self._pad(self._size - len(self._rest))
            rest, self._rest = self._rest, self._rest[:0]
            self._send(rest)
        else:  # Bare samples end with a short packet.
            self._outlets.run(Outlet.send_the_delayed)
            self._outlets.each[0].socket.send(self._rest[None], np.array([self._sent], float))

    def _pad(self, zeros: int) -> None:
        if zeros:
            self._rest, self._is_rest_padded = np.pad(self._rest, (0, zeros)), True
            self.padding += zeros

    def _send(self, data: Bytes) -> None:
        packer = self._packer
        shape = (packer.rows, self._info.channels // packer.one.channels, packer.one.row_bytes)
        cut = data.reshape(-1, *shape)[: None if self._limit is None else self._limit - self._sent]
        if not len(cut):
            return
        steps = Steps(cut, self._number, self._sent, np.zeros(len(cut), bool))
        steps.is_padded[0], self._is_rest_padded = self._is_rest_padded, False
        self._outlets.run(lambda outlet: outlet.send(steps))
        self._number += len(cut)
        self._sent += len(cut)
