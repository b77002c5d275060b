"""Deciding when the oldest block is done, and keeping enough later ones open."""

import math
import time
from typing import Any

import numpy as np

from ...samples import AFTER_PAUSE, RESTARTED
from ...terminal import log
from . import tally as kinds
from .assembly import Assembly
from .delivery import Delivery
from .flush_timer import FlushTimer
from .window import DOUBTED, HAVE, RESERVED


class Publisher:
    def __init__(self, assembly: Assembly, delivery: Delivery) -> None:
        self._assembly, self._delivery = assembly, delivery
        self._window, self._timeline = assembly.window, assembly.timeline
        self._settled = 0  # Steps before this wait no longer.
        self._overdue_since: float | None = None
        self._timer = FlushTimer(assembly)
        self._lasting: dict[str, Any] = {}
        self.notes: dict[str, Any] = {}  # For the next block's metadata.

    def work(self) -> None:
        """Do all that is due."""
        with self._assembly.lock:
            while self._step():
                pass

    def take_a_turn(self, patience: float) -> None:
        """Do one thing. If none is due, wait so long for an intake's call."""
        assembly = self._assembly
        with assembly.lock:
            if not self._step():
                is_waiting_for_lanes = self._overdue_since is not None
                assembly.for_publisher.wait(0.001 if is_waiting_for_lanes else patience)

    def finish(self) -> None:
        """Send what is left. The intakes have ended."""
        self._delivery.may_wait = True  # Nothing more can overflow.
        self._settled = self._timeline.front + 1
        self.work()
        unsent = np.flatnonzero(self._window.states) // self._assembly.grid.pieces
        inputs = unsent % len(self._assembly.grid.inputs)  # They came after the end.
        self._assembly.tally.counts[kinds.PACKETS] -= np.bincount(
            inputs, minlength=len(self._assembly.grid.inputs)
        )

    def _step(self) -> bool:
        assembly = self._assembly
        if self._delivery.has_enough:
            assembly.is_abandoned = True
            return False
        self._open_blocks()
        if assembly.move:
            self._freeze(self._window.most_blocks)
            if self._timeline.front < self._window.first_step:
                self._move()
                return True
            self._settled = self._timeline.front + 1
            # They disagreed because the senders had started again.
            if assembly.move.is_a_restart:
                self._window.states[self._window.states == DOUBTED] = HAVE
        if steps := self._due_steps():
            self._send(steps)
        return bool(steps)

    def _due_steps(self) -> int:
        assembly, first, steps = (
            self._assembly,
            self._window.first_step,
            self._window.steps_per_block,
        )
        for step in list(assembly.news):
            if step <= first:
                self._lasting |= assembly.news.pop(step)
            else:
                steps = min(steps, step - first)
        if assembly.is_complete(steps):
            return steps
        if assembly.is_overdue(steps):
            self._overdue_since = self._overdue_since or time.monotonic()
            if assembly.have_caught_up(self._overdue_since, first + steps + assembly.grid.window):
                return steps
        if assembly.patience < math.inf and self._settled <= first:
            self._settled = self._timer.settled(time.monotonic())
        return max(0, min(steps, self._settled - first))

    def _send(self, steps: int) -> None:
        assembly, window = self._assembly, self._window
        is_whole = steps == window.steps_per_block
        self._freeze(1 if is_whole else window.most_blocks)
        first, self._overdue_since = window.first_step, None
        rest = None if is_whole else window.take_out(first + steps)
        block, states = window.pop(steps)
        assembly.note_sent(np.flatnonzero(states) + first * assembly.grid.keys_per_step)
        cells = states.reshape(steps, len(assembly.grid.inputs), -1)
        metadata = (
            self._lasting | self.notes | assembly.tally.note_block(first, cells.max(axis=2) > 0)
        )
        time_ns = assembly.framing.time_ns(self._timeline.counter_at(first))
        resumed_ns, self._timer.resumed_ns = self._timer.resumed_ns, None
        if time_ns is None and resumed_ns and cells[0].any():
            time_ns, metadata[AFTER_PAUSE] = resumed_ns, True
        if rest is None:
            with assembly.unlocked():
                was_sent = self._delivery.send(block, cells, time_ns, metadata)
        else:  # The later steps move up to the start of a block, so no intake may go on yet.
            was_sent = self._delivery.send(block, cells, time_ns, metadata)
            self._delivery.give_back(window.close_all())
            self._open_blocks()
            window.put_back(*rest)
        self._delivery.count(cells, was_sent)
        if was_sent:
            self.notes = {}

    def _move(self) -> None:
        """Every step so far has been sent, so the open blocks hold nothing."""
        assembly, window, timeline = self._assembly, self._window, self._timeline
        assert assembly.move is not None
        counter, is_a_restart = assembly.move
        if is_a_restart:
            self.notes |= {RESTARTED: True} | assembly.framing.first_notes(counter)
            counts = assembly.tally.of_no_input
            counts.sender_restarts += 1
            if counts.sender_restarts.bit_count() == 1:  # Ever more rarely, if it never stops.
                log.warning(
                    "the sender has restarted, and is followed (%d so far)", counts.sender_restarts
                )
        else:
            gap = int(timeline.steps_of(np.array([counter], np.uint64))[0]) - window.first_step
            self._delivery.give_back(window.close_all())  # Or the gap would come after them.
            self._delivery.skip(max(0, gap))
            window.first_step += max(0, gap)
            counter = timeline.counter_at(window.first_step)
        timeline.go_on_at(window.first_step, counter, is_a_restart=is_a_restart)
        for lane in assembly.lanes:
            lane.reached = -math.inf
        assembly.move = None
        assembly.for_intakes.notify_all()

    def _open_blocks(self) -> None:
        assembly, window, delivery = self._assembly, self._window, self._delivery
        has_changed = False
        # Claims are sent in order, so the oldest block that lacks a slot gets the next.
        for number in [n for n, each in enumerate(window.blocks) if not each.is_claimed]:
            if (block := delivery.claim()) is None:
                break
            self._freeze(1, number)
            delivery.reuse(window.replace(number, block))
        while assembly.wants_a_block_opened() or not window.blocks:
            may_claim = not window.blocks or window.blocks[-1].is_claimed
            window.add((may_claim and delivery.claim()) or delivery.stand_in())
            has_changed = True
        if has_changed:
            assembly.for_intakes.notify_all()

    def _freeze(self, blocks: int, first: int = 0) -> None:
        """Wait until no intake may be writing to these."""
        assembly, size = self._assembly, self._window.keys_per_block
        states = self._window.states[first * size : (first + blocks) * size]
        while (states == RESERVED).any():
            assembly.is_frozen = True
            assembly.for_publisher.wait(0.001)
        if assembly.is_frozen:
            assembly.is_frozen = False
            assembly.for_intakes.notify_all()
