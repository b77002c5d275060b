"""One destination of `send`: its share of the cells, made into packets."""

import time
from dataclasses import dataclass

import numpy as np

from .address import Address
from .framings.packing import Cells, Packer
from .packets import Bytes, Mask
from .rehearsal import Faults, Rehearsal
from .transmitter import Pace, Transmitter

_ANNOUNCE_SECONDS = 1.0


@dataclass(frozen=True)
class Steps:
    data: Bytes  # By step, row, input and byte. A lone input there stands for all.
    first: int  # The number of the first.
    turn: int  # How many were sent before it, which leaves out the gaps.
    is_padded: Mask


class Outlet:
    """Each takes a run of the inputs. With too few of those, several take one in turns."""

    def __init__(
        self, addresses: list[Address], index: int, packer: Packer, faults: Faults, pace: Pace
    ) -> None:
        inputs, outlets = len(packer.ids), len(addresses)
        first = index * inputs // outlets
        self._inputs = slice(first, max(first + 1, (index + 1) * inputs // outlets))
        sharers = [n for n in range(outlets) if n * inputs // outlets == first]
        self._phase, self._stride = sharers.index(index), len(sharers)
        self._index, self._packer = index, packer
        self._rehearsal = Rehearsal(faults, index, inputs)
        size = packer.header_bytes + packer.piece_bytes
        self._shape = (self._inputs.stop - first, packer.pieces, size)
        per_step = self._shape[0] * packer.pieces
        self._within_a_step = (np.arange(per_step) / per_step).reshape(self._shape[:2])
        self._staging: Bytes = np.empty((0, *self._shape), np.uint8)
        self._made = self._announced = 0
        self._next_announcement = 0.0
        self.withheld, self.flagged = np.zeros(inputs, np.int64), 0
        self.socket = Transmitter(addresses[index], index, size, per_step / self._stride, pace)

    def send(self, steps: Steps) -> None:
        ours = slice((self._phase - steps.first) % self._stride, None, self._stride)
        if not len(places := np.arange(len(steps.data))[ours]):
            return
        packets = self._pack(steps, ours, steps.first + places)
        withheld = self._rehearsal.withholds(packets.shape[:3])
        turns = (steps.turn + places).astype(float)[:, None, None] + self._within_a_step
        now = steps.turn + len(steps.data)
        if time.monotonic() >= self._next_announcement:
            self.socket.send_uncounted(self._packer.announcements(self._index, self._announced))
            self._announced += 1
            self._next_announcement = time.monotonic() + _ANNOUNCE_SECONDS
        end = self.socket.send(
            *self._rehearsal.disorder(packets, turns, self._inputs, withheld, now)
        )
        if withheld is not None:
            self.withheld[self._inputs] += (withheld & (turns < end)).sum(axis=(0, 2))

    def send_the_delayed(self) -> None:
        if (held := self._rehearsal.take_the_rest()) is not None:
            self.socket.send(*held)

    def say_farewell(self) -> None:
        self.socket.send_uncounted(self._packer.farewells(self._index))

    def _pack(self, steps: Steps, ours: slice, numbers: np.ndarray) -> Bytes:
        packer, data = self._packer, steps.data[ours]
        # One input's part of a row is one element, so that NumPy moves it at once.
        nbytes = data.shape[3]
        units = data.view(f"{'u' if nbytes in (1, 2, 4, 8) else 'V'}{nbytes}")[..., 0]
        units = units if units.shape[2] == 1 else units[:, :, self._inputs]
        cells, lacking = packer.encode(np.ascontiguousarray(units.swapaxes(1, 2)).view(np.uint8))
        if len(self._staging) < len(data):
            self._staging = np.zeros((len(data), *self._shape), np.uint8)
        packets = self._staging[: len(data)]
        packets[..., packer.header_bytes :] = cells.reshape(*cells.shape[:2], packer.pieces, -1)
        if (lacking := packer.flag(lacking, steps.is_padded[ours])) is not None:
            self.flagged += int(np.broadcast_to(lacking, packets.shape[:2]).sum())
        packer.write_headers(packets, Cells(numbers, self._inputs, self._made, lacking))
        self._made += len(data) * self._within_a_step.size
        return packets
