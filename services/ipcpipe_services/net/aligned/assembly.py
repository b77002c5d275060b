"""What the intakes and the publisher share. One lock covers all of it."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..framings.base import Framing
from .endings import Endings
from .forecast import MOST_AT_ONCE
from .grid import Grid, Numbers
from .outliers import Move, Outliers
from .tally import Tally
from .timeline import Timeline
from .window import HAVE, Window

_HISTORY = 1 << 16  # For this many packets back, a repeat is still told from a late one.
_MOST_BLOCKS_AHEAD = 32
_MOST_BYTES_AHEAD = 32 << 20  # For each socket.


@dataclass
class Lane:
    """How far one socket's thread has got. Packets that still wait in a socket are not lost."""

    is_readable: Callable[[], bool] = lambda: False
    is_busy: bool = True  # It may have packets that it has not dealt with.
    is_placing: bool = False  # It has some in hand.
    is_stuck: bool = False  # It waits for the others.
    dry_at: float = 0.0  # It has dealt with every packet that came before this time.
    reached: float = -math.inf  # Its newest step, or its oldest that still awaits a place.

    def has_caught_up(self, when: float, step: float) -> bool:
        if self.reached >= step or self.is_stuck or self.is_placing:
            return self.reached >= step or self.is_stuck
        # Its socket first and then itself, so that no packet slips by.
        return self.dry_at >= when or not (self.is_readable() or self.is_busy)


def most_landed(grid: Grid) -> int:
    return max(1, min(MOST_AT_ONCE, _MOST_BYTES_AHEAD // grid.piece_bytes))


def steps_ahead(grid: Grid, sockets: int, steps_per_block: int) -> int:
    """How far past the newest step the blocks are kept open, for packets to land in."""
    steps = -(-most_landed(grid) * sockets // grid.keys_per_step)
    return min(steps, _MOST_BLOCKS_AHEAD * steps_per_block)


def most_open_blocks(grid: Grid, sockets: int, steps_per_block: int) -> int:
    return 2 + -(-(grid.window + steps_ahead(grid, sockets, steps_per_block)) // steps_per_block)


class Assembly:
    def __init__(
        self,
        framing: Framing,
        grid: Grid,
        tally: Tally,
        lanes: list[Lane],
        first_counter: int,
        steps_per_block: int,
        patience: float,
    ) -> None:
        """`patience` is how many seconds a row may wait for the rest of its block."""
        self.framing, self.grid, self.tally, self.lanes = framing, grid, tally, lanes
        self.patience, self.steps_ahead = patience, steps_ahead(grid, len(lanes), steps_per_block)
        most_blocks = most_open_blocks(grid, len(lanes), steps_per_block)
        self.window = Window(grid, steps_per_block, most_blocks)
        self.timeline = Timeline(grid, first_counter)
        self.outliers = Outliers(grid, self.timeline)
        self.endings = Endings(len(lanes), len(grid.inputs))
        self.news: dict[int, dict[str, Any]] = {}  # Metadata for every block from a step on.
        self.move: Move | None = None  # An intake has asked the publisher for it.
        self.is_frozen = False  # The publisher waits for reservations to end, so none may begin.
        self.is_abandoned = False  # Nothing more will be published.
        self.heard_at: float | None = None
        self._sent = np.full(_HISTORY, -1)
        self.lock = threading.Lock()
        self.for_intakes = threading.Condition(self.lock)
        self.for_publisher = threading.Condition(self.lock)

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()

    def have_caught_up(self, when: float, step: float = math.inf, but: Lane | None = None) -> bool:
        return all(lane is but or lane.has_caught_up(when, step) for lane in self.lanes)

    def wants_a_block_opened(self) -> bool:
        window = self.window
        is_short = window.stop_step <= self.timeline.front + self.steps_ahead
        return is_short and len(window.blocks) < window.most_blocks

    def is_complete(self, steps: int) -> bool:
        window = self.window
        return self.timeline.front >= window.first_step + steps - 1 and bool(
            window.of_steps(steps).min() >= HAVE
        )

    def is_overdue(self, steps: int) -> bool:
        return self.timeline.front >= self.window.first_step + steps + self.grid.window

    def wake_the_publisher_if_needed(self) -> None:
        steps = self.window.steps_per_block
        has_work = self.is_frozen or self.wants_a_block_opened() or self.is_overdue(steps)
        if has_work or self.is_complete(steps):
            self.for_publisher.notify()

    def note_sent(self, keys: Numbers) -> None:
        self._sent[keys & (_HISTORY - 1)] = keys

    def were_sent(self, keys: Numbers) -> Any:
        return (self._sent[keys & (_HISTORY - 1)] == keys) & (
            keys >= self.timeline.floor * self.grid.keys_per_step
        )
