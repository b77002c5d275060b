"""One socket's or file's packets, on their way into the window."""

import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from ...terminal import log
from ..framings.aligning import Decoded, Pieces
from ..packets import Bytes, Mask, Packets, Scatter, every
from . import tally as kinds
from .assembly import Assembly, most_landed
from .batch import Batch, Misfits, sort_out
from .forecast import MOST_AT_ONCE, Forecast
from .grid import Numbers
from .placing import Placer
from .timeline import NEVER
from .window import EMPTY, RESERVED, Places

_FEWEST_LANDED = 16
_NEWS_WITHIN = 1024  # Steps.
_MOST_WARNINGS = 8
_ROOM_SECONDS = 0.01


class Intake:
    """Its methods take the assembly's lock."""

    def __init__(self, assembly: Assembly, number: int, publish: Callable[[], None] | None = None):
        """`publish` is for an intake that shares its thread with the publisher."""
        self._assembly, self._number = assembly, number
        self._grid, self._window, self._tally = assembly.grid, assembly.window, assembly.tally
        self._timeline, self._outliers = assembly.timeline, assembly.outliers
        self.lane = assembly.lanes[number]
        self._placer = Placer(assembly, self.lane, publish)
        self._forecast = Forecast(self._grid.keys_per_step, most_landed(self._grid))
        self._header_bytes = 0
        self._reserved: Numbers | None = None  # Keys.
        self._guessed: Numbers = np.zeros(0, np.int64)  # For each row. -1 if it lands in no block.
        self._landed: Places | None = None
        self._warnings: set[object] = set()

    def landing(self, *, has_backlog: bool = False) -> Scatter | None:
        """Reserves places for the next packets. `take` must follow, even with none."""
        assembly, window, grid = self._assembly, self._window, self._grid
        with assembly.lock:
            keys = self._forecast.next_keys()
            if keys is not None and has_backlog:
                self._wait_for_room(int(keys[len(keys) // 2]))
            if keys is None or assembly.is_frozen or assembly.move:
                return None
            at = keys - window.first_key
            self._guessed = self._reserved = keys
            if every(at.view(np.uint64) < window.open_keys) and not window.states[at].any():
                addresses = window.addresses(at)
            elif (is_free := self._free_among(at)) is None:
                self._reserved = None
                return None
            else:
                keys, at = keys[: len(is_free)], at[: len(is_free)]
                self._guessed, self._reserved = np.where(is_free, keys, -1), keys[is_free]
                addresses = np.where(is_free, window.addresses(at), 0)
            window.states[self._reserved - window.first_key] = RESERVED
            self._landed = window.places(at)
            sizes = None
            if grid.tail_bytes:
                is_last = keys % grid.pieces == grid.pieces - 1
                sizes = np.where(is_last, grid.tail_bytes, grid.piece_bytes)
            return Scatter(
                self._header_bytes,
                addresses,
                grid.piece_bytes,
                sizes,
                partial(self._bring_back, None),
            )

    def take(self, datagrams: Packets | None, *, has_backlog: bool = False) -> None:
        assembly = self._assembly
        with assembly.lock:
            self._placer.newest, reached = NEVER, self.lane.reached
            try:
                rest = [] if datagrams is None else self._decode(datagrams)
            finally:
                if self._reserved is not None:
                    self._window.states[self._reserved - self._window.first_key] = EMPTY
                    self._reserved = self._landed = None
            for batch in rest:
                self._placer.place(batch)
            if self._placer.newest != NEVER:
                self.lane.reached = self._placer.newest
            else:  # A flood of useless packets must stall nobody.
                self.lane.reached = math.inf if has_backlog else reached
            if self._outliers.count:
                self._placer.judge(is_last=False)
            assembly.wake_the_publisher_if_needed()

    def finish(self) -> None:
        """Nothing more will speak for the outliers, or against them."""
        with self._assembly.lock:
            self._placer.judge(is_last=True)

    # Packets that have come as forecast.

    def _wait_for_room(self, key: int) -> None:
        """A socket that is ahead of the others lets them catch up. Its packets keep meanwhile,
        and would otherwise be copied, or be taken a few at a time."""
        assembly, window, give_up = self._assembly, self._window, time.monotonic() + _ROOM_SECONDS
        while (
            0 <= key - window.first_key - window.open_keys < MOST_AT_ONCE * self._grid.keys_per_step
        ):
            is_overdue = assembly.is_overdue(window.steps_per_block)
            if (
                not (is_overdue or assembly.wants_a_block_opened())
                or (left := give_up - time.monotonic()) <= 0
            ):
                return
            assembly.for_publisher.notify()
            assembly.for_intakes.wait(left)

    def _free_among(self, at: Numbers) -> Mask | None:
        """Up to the first whose block is yet to be opened. None if that is too few."""
        window = self._window
        is_soon = (at >= window.open_keys) & (at < len(window.states))
        is_free: Mask = window.states_at(at[: is_soon.argmax()] if is_soon.any() else at) == EMPTY
        return is_free if np.count_nonzero(is_free) >= _FEWEST_LANDED else None

    def _bring_back(self, rows: Numbers | None, data: Bytes) -> None:
        assert self._landed is not None
        rows = np.arange(len(data)) if rows is None else rows
        rows = rows[self._guessed[rows] >= 0]
        self._landed[rows].fetch(data[:, self._header_bytes :], rows)

    def _decode(self, datagrams: Packets) -> list[Batch]:
        """Returns those that are not yet in their places."""
        assembly = self._assembly
        assembly.heard_at = time.monotonic()
        decoded, rest = assembly.framing.decode(datagrams), []
        for pieces in decoded.pieces:
            if not len(batch := self._sort_out(pieces)):
                continue
            steps = self._timeline.steps_of(batch.counter)
            keys = steps * self._grid.keys_per_step + batch.place
            if pieces.packets is datagrams:
                self._forecast.note(keys)
                if datagrams.landing is not None:
                    batch = self._keep_the_landed(pieces, batch, steps, keys)
                self._header_bytes = pieces.start
            rest += [batch] * bool(len(batch))
        self._note_the_rest(decoded)
        return rest

    def _sort_out(self, pieces: Pieces) -> Batch:
        batch, misfits = sort_out(pieces, self._grid)
        self._tally.add(kinds.PACKETS, batch.input)
        if misfits is not None:
            self._count_misfits(misfits)
        if self._assembly.framing.has_stops and (senders := pieces.packets.senders) is not None:
            self._assembly.endings.note_data(self._number, batch.input, senders[batch.rows])
        return batch

    def _keep_the_landed(
        self, pieces: Pieces, batch: Batch, steps: Numbers, keys: Numbers
    ) -> Batch:
        """Returns the others, with their payloads brought back."""
        assert self._reserved is not None
        is_hit = (self._guessed[batch.rows] == keys) & (pieces.start == self._header_bytes)
        if (
            every(is_hit)
            and len(self._reserved) == len(self._guessed)
            and pieces.rows is None
            and batch.rows[-1] == len(batch) - 1
        ):
            self._reserved = self._reserved[len(batch) :]
            self._placer.accept(batch, steps, keys)
            return batch[:0]
        is_hit &= keys >= 0
        self._reserved = np.setdiff1d(self._reserved, keys[is_hit], assume_unique=True)
        if is_hit.any():
            self._placer.accept(batch[is_hit], steps[is_hit], keys[is_hit])
        with self._assembly.unlocked():
            self._bring_back(batch.rows[~is_hit], pieces.packets.data)
        return batch[~is_hit]

    # What holds no samples for us.

    def _note_the_rest(self, decoded: Decoded) -> None:
        assembly, counts = self._assembly, self._tally.of_no_input
        counts.control_packets += decoded.control
        counts.other_packets += decoded.other
        counts.packets += decoded.bad
        counts.bad_packets += decoded.bad
        for sender in decoded.stopped:
            assembly.endings.note_stop(sender)
        for counter, news in decoded.news:
            step = self._timeline.front + 1
            if counter is not None:  # One that is far from the stream's is stale or wrong.
                ticks = (counter - self._timeline.counter_at(step) + 2**63) % 2**64 - 2**63
                if abs(ticks) <= _NEWS_WITHIN * self._grid.ticks:
                    step += -(-ticks // self._grid.ticks)
            step = max(step, self._window.first_step, *assembly.news)
            assembly.news[step] = assembly.news.get(step, {}) | news

    def _count_misfits(self, misfits: Misfits) -> None:
        self._tally.add(kinds.PACKETS, misfits.bad)
        self._tally.add(kinds.BAD, misfits.bad)
        self._tally.of_no_input.other_packets += len(misfits.others)
        framing = self._assembly.framing
        if len(misfits.bad) and self._is_news("size"):
            log.warning("packets of another size than the first ones are discarded, as bad")
        if framing.inputs is None and len(self._warnings) < _MOST_WARNINGS:
            for other in filter(self._is_news, np.unique(misfits.others)[:_MOST_WARNINGS].tolist()):
                log.warning(
                    "passing over input %s, which was not there at the start. To have it, list "
                    "the inputs in --framing",
                    framing.label(other),
                )

    def _is_news(self, what: object) -> bool:
        is_news = what not in self._warnings
        self._warnings.add(what)
        return is_news
