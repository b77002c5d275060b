"""Loss, reordering and skew, added on purpose to what one socket sends."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .packets import Bytes, Mask

Turns = NDArray[np.float64]  # When packets are due, in steps from the start.


@dataclass(frozen=True)
class Faults:
    loss: float = 0.0  # The chance that a packet is withheld.
    reorder: int = 0  # By how many steps a packet may be overtaken.
    skew: int = 0  # By how many steps the last input follows the first.
    seed: int = 0


class Rehearsal:
    def __init__(self, faults: Faults, destination: int, inputs: int) -> None:
        self._faults = faults
        # Apart, so that the same packets are lost with or without reordering.
        self._losses, self._delays = np.random.default_rng([faults.seed, destination]).spawn(2)
        self._lags = np.ceil(np.linspace(0, faults.skew, inputs))
        self._held: tuple[Bytes, Turns] | None = None

    def withholds(self, shape: tuple[int, ...]) -> Mask | None:
        loss = self._faults.loss
        return self._losses.random(shape) < loss if loss else None

    def disorder(
        self, packets: Bytes, turns: Turns, inputs: slice, withheld: Mask | None, now: int
    ) -> tuple[Bytes, Turns]:
        """`turns` is by step, input and piece. Returns what is due before `now`, in order."""
        faults = self._faults
        if faults.reorder:
            turns = np.floor(turns) + self._delays.random(turns.shape) * (faults.reorder + 1)
        if faults.skew:
            turns = turns + self._lags[inputs, None]
        packets, turns = packets.reshape(-1, packets.shape[-1]), turns.reshape(-1)
        if withheld is not None:
            packets, turns = packets[~withheld.reshape(-1)], turns[~withheld.reshape(-1)]
        if not (faults.reorder or faults.skew):
            return packets, turns
        if self._held is not None:
            packets = np.concatenate([self._held[0], packets])
            turns = np.concatenate([self._held[1], turns])
        order = np.argsort(turns, kind="stable")
        due, later = np.split(order, [np.count_nonzero(turns < now)])
        self._held = packets[later], turns[later]
        return packets[due], turns[due]

    def take_the_rest(self) -> tuple[Bytes, Turns] | None:
        held, self._held = self._held, None
        return held
