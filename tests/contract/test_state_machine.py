"""Random uses of the public interface, against a model that is only lists and counters."""

from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import ipcpipe
from tests.support.gpu import host
from tests.support.rings import PATIENCE, ROWS, full, small_ring

picks = st.integers(0, 7)


@dataclass
class Seat:
    reader: ipcpipe.Reader
    lossy: bool
    wanted: int
    held: list = field(default_factory=list)

    @property
    def cursor(self):
        return min([self.wanted, *(block.seq for block in self.held)])


class Ring(RuleBasedStateMachine):
    def __init__(self, name, device):
        super().__init__()
        self.name, self.device = name, device
        self.writer, self.ending, self.seats = None, None, []
        self.sent, self.offset, self.gap = [], 0, 0

    @initialize(slots=st.integers(1, 4), fill=st.sampled_from(["host", "device"]))
    def create(self, slots, fill):
        self.slots = slots
        self.writer = small_ring(self.name, self.device, slots, fill=fill)
        self.attach(False, "auto")

    @precondition(lambda self: not self.ending)
    @rule(lossy=st.booleans(), device=st.sampled_from(["auto", "cpu"]))
    def attach(self, lossy, device):
        lossy = lossy and self.slots > 1
        reader = ipcpipe.attach(self.name, lossy=lossy, device=device)
        self.seats.append(Seat(reader, lossy, len(self.sent)))

    @precondition(lambda self: not self.ending)
    @rule(rows=st.sampled_from([ROWS, 1, 0]), how=st.sampled_from(["write", "claim", "discard"]))
    def send(self, rows, how):
        seq = len(self.sent)
        if any(not seat.lossy and seat.cursor <= seq - self.slots for seat in self.seats):
            with pytest.raises(ipcpipe.RingTimeout):
                self.writer.claim(timeout=0)
            return
        if how == "write":
            self.writer.write(full(seq, rows), PATIENCE)
        else:
            with self.writer.claim(PATIENCE) as block:
                block.array.fill(seq if how == "claim" else -1)
                block.rows = rows
                if how == "discard":
                    block.discard()
                    return
        self.sent.append((self.offset, rows, self.gap))
        self.offset, self.gap = self.offset + rows, 0

    @precondition(lambda self: not self.ending)
    @rule(rows=st.integers(0, 9))
    def skip(self, rows):
        self.writer.skip(rows)
        self.offset, self.gap = self.offset + rows, self.gap + rows

    @precondition(lambda self: not self.ending and len(self.sent) > 3)
    @rule(cleanly=st.booleans())
    def end(self, cleanly):
        self.writer.close() if cleanly else self.writer.abort()
        self.ending = ipcpipe.EndOfStream if cleanly else ipcpipe.WriterLost

    @precondition(lambda self: self.seats)
    @rule(pick=picks, keep=st.booleans())
    def receive(self, pick, keep):
        seat = self.seats[pick % len(self.seats)]
        limit = len(seat.held) if seat.lossy else seat.wanted - seat.cursor
        drained = seat.wanted == len(self.sent)
        if drained or limit >= self.slots:
            with pytest.raises(ipcpipe.RingError) as raised:
                seat.reader.receive(timeout=0)
            waiting = ipcpipe.RingError if limit >= self.slots else ipcpipe.RingTimeout
            assert raised.type is (self.ending if drained and self.ending else waiting)
            return
        block = seat.reader.receive(PATIENCE)
        assert block.skipped_blocks == block.seq - seat.wanted
        assert block.seq >= seat.wanted if seat.lossy else block.seq == seat.wanted
        assert (block.offset, block.rows, block.dropped_rows) == self.sent[block.seq]
        assert (host(block.array) == block.seq).all()
        seat.wanted = block.seq + 1
        seat.held.append(block) if keep else block.release()

    @precondition(lambda self: any(seat.held for seat in self.seats))
    @rule(pick=picks, which=picks)
    def release(self, pick, which):
        holding = [seat.held for seat in self.seats if seat.held]
        held = holding[pick % len(holding)]
        held.pop(which % len(held)).release()

    @precondition(lambda self: len(self.seats) > 1)
    @rule(pick=picks)
    def leave(self, pick):
        self.seats.pop(pick % len(self.seats)).reader.close()

    @invariant()
    def held_blocks_stay_whole(self):
        for seat in self.seats:
            assert all((host(block.array) == block.seq).all() for block in seat.held)

    def teardown(self):
        for seat in self.seats:
            seat.reader.close()
        if self.writer:
            self.writer.abort()


def test_the_ring_follows_its_model(device, name):
    quick = settings(
        max_examples=40,
        stateful_step_count=60,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Ring(name, device), settings=quick)
