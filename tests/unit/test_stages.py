"""What the loop around a stage does with its results, and carries from its input."""

import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ipcpipe
from ipcpipe.testing import run_stage
from ipcpipe_services import user_code
from ipcpipe_services.engine.loop import StageRun
from ipcpipe_services.engine.turns import run_together
from ipcpipe_services.node import Node
from ipcpipe_services.outcome import BadUsage
from ipcpipe_services.stages import STAGES, find_stage
from ipcpipe_services.stopping import Stop
from tests.support.commands import ROOT
from tests.support.gpu import Gate, cupy, host, snapshot
from tests.support.rings import wait_until
from tests.support.stages import PATIENCE, plan_for, start, through

RATE = {"metadata": {"sample_rate": 1000, "datatype": "ri32_le", "frequency": 5e6}}


def count(first, rows=8):
    return np.arange(first, first + rows, dtype="int32")


def blocks(n):
    return lambda writer: writer.append(count(0, 8 * n), time_ns=10**9)


class Halve(ipcpipe.Stage):
    def start(self, source):
        return ipcpipe.Spec(source.shape[0] // 2, source.dtype, source.metadata, decimation=2)

    def process(self, block, out):
        out.array[: out.rows] = block.array[::2][: out.rows]

    def finish(self):
        return {"seen": self.reader.totals.rows}


class Total(ipcpipe.Stage):
    def __init__(self, start=0):
        self.total = start

    def process(self, block, out):
        self.total += int(block.array.sum())

    def finish(self):
        return {"total": self.total}


def test_a_stage_is_tested_in_one_line():
    x = count(0, 20)
    assert run_stage(lambda x, gain: gain * x, x, gain=3).tolist() == (3 * x).tolist()
    assert run_stage(lambda x: x.sum(), x, block_rows=8).tolist() == [28, 92, 70]
    assert run_stage(Halve, x, block_rows=4, batch=3).tolist() == x[::2].tolist()
    assert run_stage(np.diff, x**2, block_rows=8, lookahead=1).tolist() == np.diff(x**2).tolist()
    assert run_stage(Total, x, start=10)["total"] == run_stage(Total(10), x)["total"] == 200
    assert run_stage(lambda x: None, x).size == 0
    with pytest.raises(ZeroDivisionError):
        run_stage(lambda x: 1 // 0, x, block_rows=1)
    assert [name for name in ipcpipe.rings() if name.startswith("trial-")] == []


def test_a_stage_that_keeps_its_rows_keeps_all_that_is_said_of_them(device, name):
    def send(writer):
        writer.write(count(0), time_ns=10**9, metadata={"frequency": 6e6})
        writer.skip(3)
        writer.write(count(11), missing_rows=2, metadata={"missing": [[5, 2]]})
        writer.write(count(19, 4), time_ns=5, missing_rows=1)
        writer.skip(9)

    seen = through(name, snapshot, send, ring=RATE | {"device": device})
    assert seen.rows.tolist() == [*range(8), *range(11, 23)]
    assert seen.each("offset", "dropped_rows", "missing_rows", "time_known", "metadata") == [
        (0, 0, 0, True, {"frequency": 6e6}),
        (11, 3, 2, False, {"missing": [[5, 2]]}),
        (19, 0, 1, True, {}),
    ]
    assert (seen.blocks[0].time_ns, seen.blocks[2].time_ns) == (10**9, 5)
    assert (seen.reader.metadata, seen.reader.totals.dropped_rows) == (RATE["metadata"], 12)
    assert seen.reader.device.startswith(device)


@pytest.mark.parametrize("stage", [Halve(), lambda x: x[::2]], ids=["class", "function"])
def test_a_decimation_rescales_outwards(name, stage):
    def send(writer):
        writer.write(count(0), time_ns=10**9)
        writer.skip(3)
        writer.write(count(11), time_ns=2 * 10**9, missing_rows=2, metadata={"missing": [[2, 2]]})
        writer.skip(4)

    seen = through(name, stage, send, ring=RATE, decimation=2)
    assert seen.reader.metadata["sample_rate"] == 500
    assert seen.each("offset", "dropped_rows", "missing_rows") == [(0, 0, 0), (6, 2, 2)]
    assert seen.blocks[1].metadata == {"missing": [[0, 2]]}
    assert seen.blocks[1].time_ns == 2 * 10**9 + 10**6  # Its first row stands for offset 12.
    assert seen.reader.totals.dropped_rows == 4


def test_with_no_decimation_no_rate_is_guessed_and_no_gap_is_hidden(name):
    def send(writer):
        writer.write(count(0), time_ns=7)
        writer.skip(3)
        writer.write(count(11), missing_rows=1)

    seen = through(name, lambda x: x[:2].astype("f4"), send, ring=RATE)
    assert seen.reader.metadata == {"frequency": 5e6}
    assert seen.each("offset", "dropped_rows", "missing_rows") == [(0, 0, 0), (5, 3, 2)]
    assert seen.blocks[0].time_ns == 7


def test_a_longer_result_is_cut_and_none_publishes_nothing(name):
    results = iter([None, count(0, 2), count(0, 0), count(2, 5), 7 * np.ones((), "int32")])

    def send(writer):
        writer.write(count(0), metadata={"frequency": 1})
        blocks(4)(writer)

    seen = through(name, lambda x: next(results), send)
    assert (seen.reader.shape, seen.rows.tolist()) == ((2,), list(range(8)))
    assert seen.each("offset", "rows") == [(0, 2), (2, 2), (4, 2), (6, 1), (7, 1)]
    assert seen.blocks[0].metadata == {"frequency": 1}  # Its own block had no result.


def test_a_gate_leaves_gaps_where_there_is_a_rate_to_keep(name):
    seen = through(name, lambda x: x if x[0] % 16 else None, blocks(4), ring=RATE)
    assert seen.each("offset", "dropped_rows", "time_ns") == [
        (8, 8, 1008 * 10**6),
        (24, 8, 1024 * 10**6),
    ]


def test_a_rate_that_proves_wrong_is_told(name, logged):
    through(name, lambda x: x[x < 12], blocks(2), ring=RATE)
    assert "no longer holds. Declare its decimation" in logged.text


def test_a_filters_short_last_result_stays_in_its_place(name, logged):
    seen = through(name, lambda x: x[3:] - x[:-3], blocks(3), ring=RATE, lookahead=3)
    assert seen.each("offset", "rows", "dropped_rows") == [(0, 8, 0), (8, 8, 0), (16, 5, 0)]
    assert "no longer holds" not in logged.text


def test_a_class_may_gather_several_blocks_for_one_result(name):
    class Mean(ipcpipe.Stage):
        def start(self, source):
            return ipcpipe.Spec(1, "int32", decimation=16)

        def process(self, block, out):
            out.array[:], out.rows = block.offset, block.seq % 2

    seen = through(name, Mean(), blocks(4), ring=RATE)
    assert seen.each("offset", "time_ns") == [(0, 10**9), (1, 1016 * 10**6)]


@pytest.mark.parametrize("stage", [Halve(), lambda x: x[::2]], ids=["class", "function"])
def test_a_batch_keeps_each_blocks_marks(name, stage):
    def send(writer):
        with writer.claim(blocks=7) as block:
            block.array[:], block.time_ns = count(0, 56), 0
            block.parts[4].metadata["frequency"], block.parts[5].missing_rows = 1, 3

    seen = through(name, stage, send, ring=RATE, batch=5, slots=3, decimation=2)
    assert seen.rows.tolist() == list(range(0, 56, 2))
    assert seen.each("time_ns", "missing_rows", "metadata") == [
        (8 * 10**6 * seq, 2 * (seq == 5), {"frequency": 1} if seq == 4 else {}) for seq in range(7)
    ]


def test_a_loss_mask_becomes_missing_rows(name):
    def send(writer):
        writer.write(count(0), loss_mask=np.array([[0, 0], [0, 1], [1, 0], [0, 0]], bool))

    seen = through(name, lambda x: x, send, ring={"loss_mask_shape": (4, 2)})
    assert seen.each("missing_rows", "metadata") == [(4, {"missing": [[2, 4]]})]


@pytest.mark.parametrize("later", [np.zeros(8, "f4"), np.zeros((8, 2), "i4")], ids=str)
def test_another_kind_of_result_is_an_error_that_names_the_stage(name, later):
    seen = through(name, lambda x: later if x[0] else x, blocks(2))
    assert str(seen.outcome.failure).startswith(f"stage mine returned rows of {later.dtype}")
    assert (seen.was_lost, len(seen.blocks)) == (True, 1)


class Returns(Halve):
    def process(self, block, out):
        return block.array[::2]


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (Returns, "returned ndarray, which nothing would publish"),
        (lambda x: (x, x[:3]), "returned a tuple that no ring can hold"),
        (lambda x: {"x": x}, "returned a dict"),
        (lambda x: (yield x), "returned a generator"),
    ],
)
def test_a_result_that_cannot_be_published_is_refused(stage, message):
    with pytest.raises(ipcpipe.RingError, match=message):
        run_stage(stage, count(0), device="cpu")


def test_a_big_endian_result_keeps_its_values():
    assert np.array_equal(run_stage(lambda x: x.astype(">f4"), count(0), device="cpu"), count(0))


def test_a_crash_upstream_is_passed_on_as_one(name):
    def send(writer):
        blocks(2)(writer)
        writer.abort()

    seen = through(name, Halve(), send)
    assert (seen.was_lost, len(seen.blocks), seen.outcome.summary["seen"]) == (True, 2, 16)
    assert isinstance(seen.outcome.failure, ipcpipe.WriterLost)


@pytest.mark.parametrize("kind", ["function", "class"])
def test_the_host_never_waits_for_a_stages_kernels(cuda, name, make_writer, kind):
    gate, calls = Gate(), []

    def function(x):
        calls.append(None)
        return x

    class Copy(ipcpipe.Stage):
        def start(self, source):
            return source

        def process(self, block, out):
            cupy().copyto(out.array, function(block.array))
            out.rows *= block.seq != 2

    def run(plan):
        with gate.stream:
            run_together([StageRun(plan, Node(), Stop()).run()])

    writer = make_writer(cuda, slots=8)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(
            run, plan_for(function if kind == "function" else Copy(), name, f"{name}.out")
        )
        writer.wait_for_readers(1, PATIENCE)
        writer.write(count(0, 1024))
        with ipcpipe.attach(f"{name}.out", timeout=PATIENCE) as reader:
            reader.receive(PATIENCE).release()
            with gate:
                for first in range(1, 6):
                    writer.write(count(first, 1024))
                wait_until(lambda: len(calls) == 6)
            threads.submit(writer.close, PATIENCE)
            firsts = [host(block.array)[0] for block in reader]
        running.result(PATIENCE)
    assert firsts == ([1, 2, 3, 4, 5] if kind == "function" else [1, 3, 4, 5])


def test_stages_on_one_thread_never_block_each_other(device, name, make_writer):
    rings, writer = [name, *(f"{name}.{n}" for n in range(3))], make_writer(device)
    plans = [plan_for(snapshot, *rings[n : n + 2], slots=1) for n in range(3)]
    with ThreadPoolExecutor() as threads:
        running = threads.submit(run_together, [StageRun(p, Node(), Stop()).run() for p in plans])
        writer.wait_for_readers(1, PATIENCE)
        threads.submit(lambda: (writer.append(count(0, 20 * 1024)), writer.close(PATIENCE)))
        with ipcpipe.attach(rings[-1], timeout=PATIENCE) as reader:
            rows = np.concatenate([host(block.array) for block in reader])
        running.result(PATIENCE)
    assert np.array_equal(rows, count(0, 20 * 1024))


def test_a_stop_ends_a_stage_that_waits_for_room(name, make_writer):
    writer, stop = make_writer("cpu"), Stop()
    with ThreadPoolExecutor() as threads:
        running = start(threads, plan_for(lambda x: x, name, f"{name}.out"), stop=stop)
        writer.wait_for_readers(1, PATIENCE)
        writer.write(count(0))
        wait_until(lambda: ipcpipe.status(f"{name}.out").state == "live")
        stop.request()
        assert running.result(PATIENCE).failure is None
    assert ipcpipe.status(f"{name}.out").state == "absent"


def settings(gain=1.0, taps=4, label: str = "", path: Path | None = None, on=False, any=None):
    pass


@pytest.mark.parametrize(
    ("item", "value"),
    [
        ("gain=2", 2.0),
        ("gain=.5", 0.5),
        ("taps=3", 3),
        ("taps=+3", 3),
        ("label=007", "007"),
        ("label=12", "12"),
        ("path=a.npy", Path("a.npy")),
        ("on=True", True),
        ("any=[1, 2]", [1, 2]),
        ("any=hann", "hann"),
    ],
)
def test_a_setting_takes_its_parameters_type(item, value):
    given = user_code.parse_settings([item])
    (bound,) = user_code.bind("it", user_code.parameters_of(settings, 0), given).values()
    assert (bound, type(bound)) == (value, type(value))


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (["gian=2"], "no setting 'gian'. Did you mean gain?"),
        (["gain=loud"], "must be a number, not 'loud'"),
        (["on=1"], "must be true or false"),
        (["gain"], "is not KEY=VALUE"),
        (["gain=1", "gain=2"], "a key of its own"),
    ],
)
def test_a_bad_setting_is_refused(items, message):
    with pytest.raises(BadUsage, match=message):
        user_code.bind("it", user_code.parameters_of(settings, 0), user_code.parse_settings(items))


def test_the_built_in_stages_are_entry_points_and_subclasses():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["ipcpipe.stages"] == STAGES.table
    assert all(issubclass(find_stage(name), ipcpipe.Stage) for name in STAGES.table)
