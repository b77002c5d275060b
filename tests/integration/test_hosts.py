"""Hosts in the pipeline file."""

import signal
from contextlib import ExitStack

import numpy as np
import pytest

from ipcpipe_services.cli.pipeline_commands import read_all_hosts, read_pipeline
from ipcpipe_services.outcome import BadUsage
from ipcpipe_services.runner.hosts import Crossing, Placement, crossings
from tests.support.bridges import free_port
from tests.support.pipelines import Run, lines_of
from tests.support.rings import wait_until
from tests.support.shares import Share, can_have_hosts

CODE = """
import json, os, time
import numpy as np
import ipcpipe

def numbers(blocks: int):
    for seq in range(blocks):
        yield np.arange(seq * 8, (seq + 1) * 8)

def fails():
    yield np.arange(8)
    raise OSError("the digitiser has gone")

def triple(x):
    return 3 * x

def slowly(x):
    time.sleep(0.02)
    return x

def nothing(x):
    return None

class Fails(ipcpipe.Stage):
    def process(self, block, out):
        raise SystemError("the disk is full")

class Log(ipcpipe.Stage):
    def __init__(self):
        self.file = open("blocks", "a", buffering=1)

    def process(self, block, out):
        self.file.write(json.dumps([block.offset, block.rows, block.metadata]) + "\\n")
"""

THREE_HOSTS = """
[hosts]
a = "127.0.0.1:{a}"
b = "127.0.0.1:{b}"
c = "127.0.0.1"

[nodes.@in]
host = "a"
{source}
device = "cpu"

[nodes.@work]
host = "b"
input = "@in"
stage = "mine:{stage}"

[nodes.@out]
host = "c"
input = "@work"
{sink}
"""
NUMBERS = 'source = "mine:numbers"\nset = { blocks = 600 }'
TONE = 'source = "tone"\nblock_bytes = 4096\nbytes_per_second = 400000'
RECORD, LOG = 'stage = "record"\noutput = "out.npy"', 'stage = "mine:Log"'


def three_hosts(source=NUMBERS, stage="triple", sink=RECORD):
    return THREE_HOSTS.format(a=free_port(), b=free_port(), source=source, stage=stage, sink=sink)


@pytest.fixture
def start(tmp_path):
    if not can_have_hosts():
        pytest.skip("it needs a mount namespace")
    (tmp_path / "mine.py").write_text(CODE)
    file = tmp_path / "p.toml"

    def start(host, text=None):
        if text is not None:
            file.write_text(text.replace("@", ""))
        return stack.enter_context(Share(file, host))

    with ExitStack() as stack:
        yield start


@pytest.mark.long
def test_no_block_is_lost_when_the_source_starts_first(start, tmp_path):
    a = start("a", three_hosts())
    a.says("waiting for host 'b'")
    b, c = start("b"), start("c")
    assert a.nodes()["in.serve"]["rows"] == b.nodes()["in"]["rows"] == c.nodes()["out"]["rows"]
    assert np.array_equal(np.load(tmp_path / "out.npy").ravel(), 3 * np.arange(4800))


@pytest.mark.long
def test_with_no_host_named_the_whole_file_runs_here(tmp_path):
    with Run(tmp_path, three_hosts(), CODE) as run:
        assert list(run.nodes()) == ["in", "work", "out"]
    assert np.array_equal(np.load(tmp_path / "out.npy").ravel(), 3 * np.arange(4800))


@pytest.mark.long
def test_a_stage_that_never_makes_its_ring_still_ends_the_far_host(start):
    c = start("c", three_hosts(stage="nothing", sink=LOG))
    c.says("waiting for ring://")
    a, b = start("a"), start("b")
    assert a.nodes()["in"]["blocks"] == b.nodes()["work"]["blocks"] == 600
    assert c.nodes()["out"]["blocks"] == 0


@pytest.mark.long
def test_a_failure_reaches_the_last_host_as_a_failure(start):
    b, c = start("b", three_hosts('source = "mine:fails"', sink=LOG)), start("c")
    b.says("host c (127.0.0.1) has subscribed")
    hosts = [start("a"), b, c]
    assert "the digitiser has gone" in hosts[0].end().summary["error"]
    assert all("cut short" in each.end().complaint(1) for each in hosts[1:])


@pytest.mark.long
@pytest.mark.parametrize("host", ["a", "b"])
def test_so_does_the_failure_of_a_node_beside_the_stream(host, start):
    beside = f'[nodes.side]\nhost = "{host}"\ninput = "in"\nstage = "mine:Fails"'
    b, c = start("b", three_hosts(TONE, sink=LOG) + beside), start("c")
    b.says("host c (127.0.0.1) has subscribed")
    start("a")
    assert "the disk is full" in c.end().complaint(1)


@pytest.mark.long
def test_a_stream_that_comes_back_to_its_first_host_drains(start, tmp_path):
    text = three_hosts(TONE, "slowly", LOG).replace('host = "c"', 'host = "a"')
    a, b = start("a", text), start("b")
    more_blocks_come(tmp_path / "blocks")
    a.signal(None, signal.SIGINT)
    nodes = a.nodes()
    assert nodes["in"]["rows"] == b.nodes()["work"]["rows"] == nodes["out"]["rows"]


def more_blocks_come(log):
    count = len(lines_of(log))
    wait_until(lambda: len(lines_of(log)) > count + 20)


@pytest.mark.long
def test_stopping_a_host_in_the_middle_is_a_gap_and_not_the_end(start, tmp_path):
    a, b, c = start("a", three_hosts(TONE, sink=LOG)), start("b"), start("c")
    more_blocks_come(tmp_path / "blocks")
    assert [each["label"] for each in a.status("in")["readers"]] == ["host b (127.0.0.1)"]
    b.signal(None, signal.SIGTERM)
    b.nodes()
    c.says("Trying again")
    b = start("b")
    c.says("new seat")
    more_blocks_come(tmp_path / "blocks")
    a.signal(None, signal.SIGTERM)
    sent, received = a.nodes()["in"]["rows"], c.nodes()["out"]
    assert received["rows"] + received["dropped_rows"] == sent > received["rows"]
    b.nodes()


@pytest.mark.long
def test_a_first_host_that_starts_again_from_nothing_is_a_marked_break(start, tmp_path):
    a, b, c = start("a", three_hosts(TONE, sink=LOG)), start("b"), start("c")
    more_blocks_come(log := tmp_path / "blocks")
    a.kill()
    a = start("a")
    wait_until(lambda: any("sender_restarted" in metadata for *_, metadata in lines_of(log)))
    a.signal(None, signal.SIGTERM)
    second_run = a.nodes()["in"]["blocks"]
    assert b.nodes()["in"]["dropped_rows"] == c.nodes()["out"]["dropped_rows"] == 0
    blocks = lines_of(log)
    assert [offset for offset, *_ in blocks] == [at * blocks[0][1] for at in range(len(blocks))]
    assert "sender_restarted" in blocks[-second_run][2]


@pytest.mark.long
def test_a_run_can_be_stopped_while_it_waits_for_another_host(start):
    a, c = start("a", three_hosts()), start("c")
    for host, words in (a, "waiting for host 'b'"), (c, "waiting for ring://"):
        host.says(words)
        host.signal(None, signal.SIGTERM)
        assert not any(node["blocks"] for node in host.nodes().values())


FAN_OUT = """
hosts = { a = "10.0.0.1", b = "[fd00::2]:9000", c = "c.example" }
bridges = { keys = "keys" }
[nodes]
rx = { host = "a", source = "tone", device = "cuda:1" }
power = { host = "b", input = "rx", stage = "mine:triple" }
near = { input = "power", stage = "null" }
look = { host = "c", input = "rx", stage = "null", lossy = true, device = "cpu" }
keep = { host = "c", input = "power", stage = "record", output = "x.npy" }
"""


def test_each_host_gets_its_nodes_and_their_bridges(tmp_path):
    file = tmp_path / "p.toml"
    assert crossings(read_all_hosts(file, None, FAN_OUT)) == [
        Crossing("power", "b", 9000, {"c": False}),
        Crossing("rx", "a", 7460, {"b": False, "c": True}),
    ]
    b, c = (read_pipeline(file, None, FAN_OUT, Placement(host)).nodes for host in "bc")
    assert {name: node.what for name, node in b.items()} == {
        "rx": "ring://10.0.0.1:7460",
        "power": "mine:triple",
        "power.serve": "tcp://[fd00::2]:9000",
        "near": "null",
    }
    assert b["power.serve"].request.keys == tmp_path / "keys"
    devices = [node.request.ring_options.device for node in (b["rx"], c["rx"], c["power"])]
    assert devices == ["cuda", "cpu", "cpu"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('host = "b"', 'host = "bb"', "Did you mean b"),
        ('host = "a", ', "", "is a source. Give it a host"),
        ("10.0.0.1", "10.0.0.1:0", "Write its name or address"),
        ('keys = "keys"', 'key = "keys"', "Did you mean keys"),
        ('keys = "keys"', "resume_seconds = true", "Give seconds"),
        ("lossy = true", 'process = "near"', "nodes on two hosts"),
        ('c = "c.example"', 'c = "x", d = "y"', "has no node"),
    ],
)
def test_a_mistake_is_named(old, new, words, tmp_path):
    with pytest.raises(BadUsage, match=words):
        read_pipeline(tmp_path / "p.toml", None, FAN_OUT.replace(old, new), Placement("d"))
