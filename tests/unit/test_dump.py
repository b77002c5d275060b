"""The `dump` stage. Each sample is its own offset, at a thousand a second."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import ipcpipe
from ipcpipe_services.outcome import BadUsage
from ipcpipe_services.stages.dump import Dump
from ipcpipe_services.stages.record.series import Series
from tests.support.recording import judged
from tests.support.rings import wait_until
from tests.support.stages import PATIENCE, plan_for, start

EPOCH, MS = 1_900_000_000 * 10**9, 10**6


class Bench:
    def __init__(self, name, stage, writer, triggers):
        self.name, self.stage, self.writer, self.triggers = name, stage, writer, triggers

    def send(self, rows):
        """And wait until the stage has had them."""
        first = self.writer.totals.rows + self.writer.totals.dropped_rows
        samples = np.arange(first, first + rows, dtype="int32")
        self.writer.append(samples, PATIENCE, time_ns=EPOCH + first * MS)
        wait_until(lambda: not ipcpipe.status(self.name).readers[0].lag)

    def trigger(self, *rows):
        self.triggers.write(EPOCH + MS * np.array(rows))
        wait_until(lambda: not ipcpipe.status(self.triggers.name).readers[0].lag)


@pytest.fixture
def dumping(name, tmp_path):
    @contextmanager
    def run(output="{index}.sigmf-data", rate=1000, **settings):
        window = {"before": 0.02, "after": 0.03} | settings
        stage = Dump(tmp_path / output, triggers=f"{name}.hits", **window)
        metadata = {"sample_rate": rate} if rate else {}
        with ThreadPoolExecutor() as threads:
            with (
                ipcpipe.create(
                    name, 100, "int32", slots=4, metadata=metadata, device="cpu"
                ) as data,
                ipcpipe.create(f"{name}.hits", 8, "int64", device="cpu") as triggers,
            ):
                running = start(threads, plan_for(stage, name))
                data.wait_for_readers(1, PATIENCE)
                triggers.wait_for_readers(1, PATIENCE)
                yield (bench := Bench(name, stage, data, triggers))
            outcome = running.result(PATIENCE)
        assert outcome.failure is None
        bench.summary = outcome.summary

    return run


def spans(folder):
    """Each file's first and last sample, which must have all between them."""
    files = [np.fromfile(path, "int32") for path in sorted(folder.glob("*.sigmf-data"))]
    assert all((np.diff(each) == 1).all() for each in files)
    return [(each[0], each[-1] + 1) for each in files]


def test_a_window_is_written_around_each_trigger(dumping, tmp_path):
    with dumping() as bench:
        bench.trigger(790)  # Before its samples.
        bench.send(500)
        bench.trigger(95)
        bench.send(500)
    assert spans(tmp_path) == [(75, 125), (770, 820)]
    (capture,) = judged(tmp_path / "000000.sigmf-data").get_captures()
    assert capture["core:datetime"].startswith("2030-03-17T17:46:40.075")
    keys = ("files", "triggers", "written_rows", "unwritten_rows", "incomplete_windows")
    assert [bench.summary[key] for key in keys] == [2, 2, 100, 0, 0]


def test_overlapping_windows_are_merged_however_they_come(dumping, tmp_path):
    with dumping() as bench:
        bench.send(1000)
        bench.trigger(140, 100, 100)
        wait_until(
            lambda: spans(tmp_path) == [(80, 170)] if list(tmp_path.glob("*meta")) else False
        )
        bench.trigger(185)
        bench.trigger(120, 600)
    assert spans(tmp_path) == [(80, 215), (580, 630)]


def test_a_late_trigger_writes_what_is_left_and_says_so(dumping, tmp_path, logged):
    with dumping(history=0.2) as bench:
        bench.send(1000)
        bench.trigger(810, 300)
    assert spans(tmp_path) == [(800, 840)]
    assert (bench.summary["unwritten_rows"], bench.summary["incomplete_windows"]) == (60, 2)
    assert "lacks 0.01 s, because they were gone when its turn came" in logged.text


def test_the_ends_and_gaps_of_the_stream_are_told(dumping, tmp_path, logged):
    with dumping() as bench:
        bench.send(200)
        bench.writer.skip(10)
        bench.send(100)
        bench.trigger(5, 205, 300)
    assert (bench.summary["written_rows"], bench.summary["unwritten_rows"]) == (105, 45)
    for why in ("began later", "has a gap there", "ended first"):
        assert f"because the stream {why}" in logged.text
    captures = json.loads((tmp_path / "000001.sigmf-meta").read_text())["captures"]
    assert [(c["core:sample_start"], c["core:global_index"]) for c in captures] == [
        (0, 185),
        (15, 210),
    ]


def test_a_slow_disk_never_holds_the_writer_back(dumping, tmp_path, monkeypatch):
    disk, has_begun, add = threading.Event(), threading.Event(), Series.add
    monkeypatch.setattr(Series, "add", lambda *a: (has_begun.set(), disk.wait(PATIENCE), add(*a)))
    with dumping(after=2.0, history=0.3) as bench:
        bench.send(100)
        bench.trigger(20)
        assert has_begun.wait(PATIENCE)
        bench.send(2000)
        disk.set()
    written = np.fromfile(tmp_path / "000000.sigmf-data", "int32")
    assert written.tolist() == [*range(100), *range(1800, 2020)]
    assert (bench.summary["written_rows"], bench.summary["unwritten_rows"]) == (320, 1700)


def test_a_stream_with_no_times_is_warned_of(dumping, logged):
    with dumping() as bench:
        bench.writer.append(np.zeros(300, "int32"), PATIENCE)
    assert logged.text.count("has no times") == 1


def test_with_no_rate_whole_blocks_go_by_their_own_times(dumping, tmp_path):
    with dumping("x.npy", rate=None, before=0.15, after=0.1) as bench:
        for _ in range(12):
            bench.send(100)
        bench.trigger(300, 900)
    assert np.load(tmp_path / "x.npy").tolist() == list(range(200, 400))
    assert np.load(tmp_path / "x.1.npy").tolist() == list(range(800, 1000))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "needs a window"), ({"before": 2, "history": 1}, "cannot hold the 2 s")],
)
def test_a_window_that_cannot_be_is_refused(tmp_path, settings, message):
    with pytest.raises(BadUsage, match=message):
        Dump(tmp_path / "x.npy", **settings)


def test_a_history_that_memory_cannot_hold_is_refused(name, tmp_path, make_writer):
    make_writer("cpu", metadata={"sample_rate": 1e12})
    with ThreadPoolExecutor() as threads:
        outcome = start(threads, plan_for(Dump(tmp_path / "x.npy", after=1), name)).result(PATIENCE)
    assert "the limit is half of the memory" in str(outcome.failure)
