"""A stage's seat at its input, from waiting for the ring to learning that no more will come."""

import math
import time
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

import ipcpipe

from ..node import Node
from ..outcome import BadUsage, Failure
from ..stopping import Stop
from ..terminal import log
from .turns import Wait, until

_MOST_BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class Seat:
    """How to attach."""

    ring: str
    label: str
    device: str = "auto"
    timeout: float | None = None
    lossy: bool = False
    latest: bool = False
    mapped: bool = False
    reconnect: bool | Literal["on_crash"] = False
    group: str | None = None
    grace: float = 0.0
    lookahead: int = 0
    batch: int | None = 1  # None takes several blocks as one only to catch up.


class Inlet:
    reader: ipcpipe.Reader

    def __init__(self, seat: Seat, node: Node, stop: Stop) -> None:
        self._seat, self._node, self._stop = seat, node, stop
        self._waiting_since, self._has_announced = time.monotonic(), False

    async def open(self, offset: int | None = None) -> bool:
        """False if it was stopped first, or the ring's writer has come and gone."""
        self._node.show_running()
        await until(partial(self._is_done_waiting, offset))
        if not hasattr(self, "reader"):
            return False
        self._stop.on_request(self.reader.stop)
        self._next_block = Wait(self.reader.receive, reads=self.reader)
        return True

    async def receive(self, blocks: int | None = None) -> ipcpipe.ReadBlock | None:
        """None at the end."""
        reader, wait = self.reader, self._next_block
        if blocks is not None:
            wait = Wait(partial(reader.receive, blocks=blocks), reads=reader)
        while True:
            try:
                return await wait
            except ipcpipe.EndOfStream:
                return None
            except TimeoutError:
                if self._node.writer_has_left(reader.name) and reader.status().state == "absent":
                    self._node.check_writer(reader.name)
                    return None

    def _is_done_waiting(self, offset: int | None) -> bool:
        seat, node = self._seat, self._node
        if self._stop.requested:
            return True
        if node.writer_has_left(seat.ring):
            node.check_writer(seat.ring)
            return True
        try:
            self.reader = ipcpipe.attach(seat.ring, timeout=0, offset=offset, **self._options())
            return True
        except ValueError as error:
            raise BadUsage(str(error)) from None
        except ipcpipe.RingTimeout:
            waited = time.monotonic() - self._waiting_since
        if seat.timeout is not None and waited >= seat.timeout:
            raise Failure(
                f"no live ring named {seat.ring!r} appeared in {seat.timeout:g} s. Start its "
                "producer, and check that it shares this /dev/shm."
            )
        if waited > 1 and not (self._has_announced or node.is_in_a_pipeline):
            log.info("waiting for ring %r to appear", seat.ring)
            self._has_announced = True
        return False

    def _options(self) -> dict[str, Any]:
        seat = self._seat
        options = {
            key: value for key, value in vars(seat).items() if key not in ("ring", "timeout")
        }
        if seat.batch is None:
            is_lossy = seat.lossy or seat.latest
            options["batch"] = 1 if is_lossy else _catch_up_batch(ipcpipe.status(seat.ring))
        return options | self._node.seat_at(seat.ring)


def _catch_up_batch(ring: ipcpipe.RingStatus) -> int:
    """Slots in a batch come back together, so a batch leaves most of the ring to the writer."""
    block_bytes = math.prod(ring.shape) * np.dtype(ring.dtype).itemsize
    return max(1, min(ring.slots // 4, _MOST_BATCH_BYTES // block_bytes))
