"""Running a stage in this process, between rings that a test writes and reads."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

import ipcpipe
from ipcpipe_services.engine.inlet import Seat
from ipcpipe_services.engine.loop import StageRun
from ipcpipe_services.engine.plan import Function, Plan
from ipcpipe_services.engine.turns import run_alone
from ipcpipe_services.node import Node
from ipcpipe_services.outcome import Outcome
from ipcpipe_services.stopping import Stop
from tests.support.gpu import host

PATIENCE = 60


@dataclass
class Seen:
    outcome: Outcome
    reader: ipcpipe.Reader
    blocks: list
    rows: np.ndarray
    was_lost: bool

    def each(self, *fields):
        return [tuple(getattr(block, field) for field in fields) for block in self.blocks]


def plan_for(stage, ring, to=None, *, lookahead=0, batch=1, lossy=False, **options):
    stage = stage if isinstance(stage, ipcpipe.Stage) else Function(stage, {})
    seat = Seat(ring, "stage", stage.device, lossy=lossy, lookahead=lookahead, batch=batch)
    return Plan("mine", stage, seat, to, **options)


def start(threads, plan, node=None, stop=None):
    return threads.submit(run_alone, StageRun(plan, node or Node(), stop or Stop()).run())


def through(name, stage, send, *, shape=8, dtype="int32", ring=None, node=None, **options):
    """`send` is given the input's writer, and must leave room in it: nothing reads meanwhile."""
    ring = {"device": "cpu", "slots": 32} | (ring or {})
    with ThreadPoolExecutor() as threads, ipcpipe.create(name, shape, dtype, **ring) as writer:
        running = start(threads, plan_for(stage, name, f"{name}.out", **options), node)
        writer.wait_for_readers(1, PATIENCE)
        send(writer)
        closing = threads.submit(writer.close, PATIENCE)
        blocks, rows, was_lost = [], [], False
        with ipcpipe.attach(f"{name}.out", timeout=PATIENCE) as reader:
            try:
                for block in reader:
                    blocks.append(block)
                    rows += list(host(block.array))
            except ipcpipe.WriterLost:
                was_lost = True
        closing.result()
        return Seen(running.result(PATIENCE), reader, blocks, np.array(rows), was_lost)
