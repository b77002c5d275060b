"""`ipcpipe run`, and stages and generators under the other commands, as real processes."""

import os
import pty
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import ipcpipe
from tests.support.commands import PATIENCE, ROOT
from tests.support.pipelines import Run, lines_of
from tests.support.recording import judged
from tests.support.rings import wait_until

CODE = """
import json, os, time
import numpy as np
import ipcpipe

def numbers(blocks: int = 20, rows: int = 100):
    yield from np.arange(blocks * rows, dtype="int32").reshape(blocks, rows)

def endless():
    while True:
        yield np.zeros(100, "int32")
        time.sleep(0.005)

def one_array():
    return np.zeros(4)

def idle():
    yield np.zeros(4)
    while True:
        yield time.sleep(0.01)

def broken():
    yield np.zeros(4)
    raise OSError("the cable is out")

def scale(x, gain=1):
    return x * gain

def same(x):
    return x

def fragile(x, value: int, how: str = "raise"):
    if x[0] == value:
        how == "kill" and os.kill(os.getpid(), 9)
        raise KeyError("a bad block")
    return x

def once_fragile(x):
    if x[0] == 1900 and not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), 9)
    return np.repeat(x, 2)

def hopeless(x):
    print("trying")
    raise KeyError("never")

class Copy(ipcpipe.Stage):
    stateless = True

    def start(self, source):
        return source

    def process(self, block, out):
        out.array[:] = block.array
        out.metadata["seq"] = block.seq

class Log(ipcpipe.Stage):
    device = "cpu"

    def __init__(self, path="log.jsonl"):
        self.file = open(path, "a", buffering=1)

    def process(self, block, out):
        first = int(block.array.flat[0])
        print(json.dumps([block.offset, block.dropped_rows, first, block.metadata]), file=self.file)

    def finish(self):
        return {"pid": os.getpid()}
"""


def chain(source, *stages):
    """Nodes a, b, c and so on, each of which reads the one before."""
    text = f'[nodes.@a]\ndevice = "cpu"\nsource = {source}\n'
    for before, name, stage in zip("abcde", "bcdef", stages, strict=False):
        text += f'[nodes.@{name}]\ninput = "@{before}"\nstage = {stage}\n'
    return text


def wait_for_lines(path):
    seen = len(lines_of(path))
    wait_until(lambda: len(lines_of(path)) > seen + 3)


def test_a_finite_source_drains_through_every_node(device, tmp_path):
    shared = '\nprocess = "both"'
    stages = (
        '"mine:same"' + shared,
        '"mine:Copy"' + shared,
        '"mine:same"\nworkers = 2',
        '"mine:Log"',
    )
    with Run(
        tmp_path, chain('"mine:numbers"\nslots = 4', *stages), CODE, "--device", device
    ) as run:
        nodes = run.nodes()
        assert run.log() == ""
    assert lines_of(tmp_path / "log.jsonl") == [
        [100 * n, 0, 100 * n, {"seq": n}] for n in range(20)
    ]
    assert [(each["rows"], each["restarts"]) for each in nodes.values()] == [(2000, 0)] * 5
    assert sum(each["blocks"] for each in nodes["d"]["workers"]) == 20
    assert nodes["d"]["device"].startswith(device)


@pytest.mark.long
def test_a_stage_that_dies_on_the_last_block_loses_nothing(tmp_path):
    text = chain('"mine:numbers"', '"mine:once_fragile"', '"record"\noutput = "x.npy"')
    with Run(tmp_path, text, CODE) as run:
        assert run.nodes()["b"]["restarts"] == 1
        assert "[b] was killed by SIGKILL, and starts again in 0.05 s" in run.log()
    assert np.array_equal(np.load(tmp_path / "x.npy"), np.repeat(range(2000), 2))


@pytest.mark.parametrize(("workers", "value"), [(1, 1900), (2, 500)])
@pytest.mark.long
def test_a_block_that_kills_three_times_is_a_named_gap(tmp_path, workers, value):
    stage = f'"mine:fragile"\nset = {{ value = {value}, how = "kill" }}\nworkers = {workers}'
    with Run(tmp_path, chain('"mine:numbers"', stage, '"mine:Log"'), CODE) as run:
        nodes = run.nodes()
        assert f"block {value // 100} of ring 'a' is dropped, with its 100 rows" in run.log()
    expected = [[n, 100 * (n == value + 100), n, {}] for n in range(0, 2000, 100) if n != value]
    assert lines_of(tmp_path / "log.jsonl") == expected
    assert [nodes[each]["dropped_rows"] for each in "bc"] == [100, 100]
    assert nodes["b"]["restarts"] == 3


@pytest.mark.long
def test_restarts_carry_on_and_ctrl_c_drains(tmp_path):
    source = '"tone"\nblock_bytes = 2000\nbytes_per_second = "200kB"'
    text = chain(source, '"record"\noutput = "x.sigmf-data"')
    log = tmp_path / "log.jsonl"
    with Run(tmp_path, text + '[nodes.@c]\ninput = "@a"\nstage = "mine:Log"', CODE) as run:
        wait_for_lines(log)
        run.kill("a")
        wait_until(lambda: any(each[3] for each in lines_of(log)))
        wait_for_lines(log)
        run.kill("b", signal.SIGTERM)
        wait_until((tmp_path / "x.1.sigmf-meta").exists)
        run.process.send_signal(signal.SIGINT)
        nodes = run.nodes()
    lines = lines_of(log)
    assert [each[0] - each[1] for each in lines] == [0, *(each[0] + 1000 for each in lines[:-1])]
    assert [each[3] for each in lines if each[3]] == [{"sender_restarted": True}]
    assert [each["restarts"] for each in nodes.values()] == [1, 1, 0]
    recorded = sum(judged(tmp_path / f"{each}.sigmf-data").sample_count for each in ("x", "x.1"))
    assert recorded == nodes["b"]["rows"] == nodes["a"]["rows"] - nodes["b"]["dropped_rows"]


def test_a_killed_generator_ends_the_run(tmp_path):
    with Run(tmp_path, chain('"mine:endless"', '"mine:Log"'), CODE) as run:
        wait_for_lines(tmp_path / "log.jsonl")
        run.kill("a")
        ended = run.end()
    assert "node 'a' failed: it was killed by SIGKILL, and source mine:endless" in ended.complaint(
        1
    )
    nodes = ended.summary["nodes"]
    assert nodes["b"]["pid"]
    assert nodes["a"]["blocks"] >= nodes["b"]["blocks"] > 0


@pytest.mark.long
def test_a_stage_that_fails_on_all_of_a_short_stream_fails_the_run(tmp_path):
    with Run(tmp_path, chain('"mine:one_array"', '"mine:hopeless"'), CODE) as run:
        ended = run.end()
    assert ended.status == 1
    assert "it finished no block. The last time, stage mine:hopeless" in ended.summary["error"]
    assert ended.summary["nodes"]["a"]["blocks"] == 1


@pytest.mark.long
def test_a_hang_up_drains_even_an_idle_generator(tmp_path):
    with Run(tmp_path, chain('"mine:idle"', '"mine:Log"'), CODE) as run:
        wait_until(lambda: lines_of(tmp_path / "log.jsonl"))
        run.process.send_signal(signal.SIGHUP)
        assert run.nodes()["b"]["rows"] == 4


@pytest.mark.long
def test_a_users_module_may_have_the_name_of_one_of_pythons(tmp_path):
    (tmp_path / "signal.py").touch()
    (tmp_path / "p.toml").write_text(f'[nodes.t{os.getpid()}]\nsource = "tone"\nblocks = 1')
    run = [sys.executable, "-P", "-m", "ipcpipe", "run", "p.toml", "--device", "cpu"]
    assert subprocess.run(run, cwd=tmp_path, timeout=PATIENCE).returncode == 0


@pytest.mark.long
def test_a_node_that_keeps_failing_ends_the_run(tmp_path):
    with Run(tmp_path, chain('"mine:endless"', '"mine:hopeless"', '"null"'), CODE) as run:
        ended = run.end()
    assert ended.status == 1
    assert re.search(
        "node 'b' failed: .* 4 times.* raised KeyError: 'never'", ended.summary["error"]
    )
    assert "[b] trying" in ended.errors
    assert ended.errors.count("[b] Traceback (most recent call last):") == 1
    _, since_the_failure = ended.errors.split("[c] it ends, because node 'b' has failed")
    assert "start one" not in since_the_failure


def test_no_child_outlives_the_supervisor(tmp_path):
    with Run(tmp_path, chain('"mine:endless"', '"mine:Log"'), CODE) as run:
        wait_for_lines(tmp_path / "log.jsonl")
        assert set(run.processes()) == {"a", "b"}
        run.process.kill()
        wait_until(lambda: not run.processes())


def test_a_mistake_starts_nothing(tmp_path):
    with Run(tmp_path, chain('"mine:numbers"', '"mine:scale"\nset = { gian = 1 }'), CODE) as run:
        ended = run.end()
    assert (
        ended.complaint(2)
        == "ipcpipe: node 'b': stage mine:scale has no setting 'gian'. Did you mean gain?"
    )
    assert len(ended.errors.splitlines()) == 1


@pytest.mark.long
def test_a_signal_is_a_trigger(tmp_path):
    source = '"tone"\nblock_bytes = 2000\nbytes_per_second = "2MB"'
    with Run(
        tmp_path, chain(source, '"dump"\nbefore = 0.01\nafter = 0.01\noutput = "x.cs8"')
    ) as run:
        wait_until(lambda: run.status("a").rows > 100_000)
        run.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: (tmp_path / "x.cs8").exists())
        run.process.terminate()
        assert run.nodes()["b"]["triggers"] == 1


@pytest.mark.long
def test_a_terminal_gets_the_live_table_and_cat_gets_standard_output(tmp_path, name):
    (tmp_path / "mine.py").write_text(CODE)
    (tmp_path / "p.toml").write_text(chain('"mine:numbers"', '"cat"').replace("@", name))
    screen, terminal = pty.openpty()
    ended = subprocess.run(
        [sys.executable, "-m", "ipcpipe", "run", tmp_path / "p.toml"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
        timeout=PATIENCE,
    )
    os.close(terminal)
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    os.close(screen)
    assert (ended.returncode, ended.stdout) == (0, np.arange(2000, dtype="int32").tobytes())
    assert re.search("state.*pid.*rate.*restarts", shown)


def test_consume_runs_a_stage_between_two_rings(name, command, tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    source = [
        "--source",
        "mine:numbers",
        "--set",
        "blocks=3",
        "--sample-rate",
        10,
        "--device",
        "cpu",
    ]
    producer = command("produce", name, *source, cwd=tmp_path)
    options = ["--to", f"{name}.out", "--set", "value=200", "--group", "g"]
    stage = command("consume", name, "mine:fragile", *options, cwd=tmp_path)
    with ipcpipe.attach(f"{name}.out", timeout=PATIENCE) as reader:
        assert (reader.shape, reader.metadata["sample_rate"]) == ((100,), 10)
        assert [next(reader).array[0], next(reader).array[0]] == [0, 100]
        with pytest.raises(ipcpipe.WriterLost):
            next(reader)
    ended = stage.end()
    assert (ended.status, producer.end().succeeded()["rows"]) == (1, 300)
    assert 'raise KeyError("a bad block")' in ended.errors
    assert "ipcpipe_services" not in ended.errors
    assert "stage mine:fragile raised KeyError" in ended.errors.splitlines()[-1]


def test_a_generators_exception_reaches_readers_as_a_crash(name, command, tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    producer = command("produce", name, "--source", "mine:broken", "--device", "cpu", cwd=tmp_path)
    with ipcpipe.attach(name, timeout=PATIENCE) as reader, pytest.raises(ipcpipe.WriterLost):
        assert [block.rows for block in reader]
    assert "source mine:broken raised OSError: the cable is out" in producer.end().summary["error"]


def test_the_pulse_search_finds_every_pulse(real_device, tmp_path):
    example = ROOT / "examples" / "pulse_search"
    assert len((example / "pulses.py").read_text().splitlines()) < 60
    shutil.copy(example / "pulses.py", tmp_path)
    text = re.sub(
        r'(nodes\.|(?:input|triggers|process) = ")', r"\1@", (example / "pipeline.toml").read_text()
    )
    with Run(tmp_path, text, "", "--device", real_device) as run:
        nodes = run.nodes()
        assert run.log() == ""
    assert nodes["hits"]["device"].startswith(real_device)
    scope = {}
    exec((example / "pulses.py").read_text(), scope)
    sky, rate = np.concatenate(list(scope["sky"]())), scope["RATE"]
    dumps = [judged(path) for path in sorted(tmp_path.glob("pulse_*.sigmf-data"))]
    starts = [dump.get_captures()[0]["core:global_index"] for dump in dumps]
    assert np.array(starts) / rate + 0.01 == pytest.approx([0.55, 1.8, 3.3], abs=0.001)
    for dump, start in zip(dumps, starts, strict=True):
        assert abs(dump.sample_count - 0.04 * rate) < 1
        assert np.array_equal(dump.read_samples(), sky[start : start + dump.sample_count])
