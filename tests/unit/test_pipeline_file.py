"""What a pipeline file may say, what is refused, and the compose file that it becomes."""

import sys
from pathlib import Path

import pytest
import yaml
from rich.console import Console

from ipcpipe_services.cli.pipeline_commands import read_pipeline
from ipcpipe_services.outcome import BadUsage
from ipcpipe_services.runner.checks import check
from ipcpipe_services.runner.compose import compose_file

CODE = """
import ipcpipe
def power(x, gain=1.0): return x
def rows(n: int): yield n
class Keeps(ipcpipe.Stage):
    def __init__(self, taps: int = 4):
        if taps < 1: raise ValueError("too few taps")
    def process(self, block, out): pass
class Misspelt(ipcpipe.Stage):
    def proces(self, block, out): pass
class NoStage: pass
"""
RX = '[nodes.rx]\nsource = "tone"\n'
POWER = RX + '[nodes.p]\ninput = "rx"\nstage = "in_the_file:power"\n'
KEEPS = POWER.replace(":power", ":Keeps")
RECORD = RX + '[nodes.r]\ninput = "rx"\nstage = "record"\noutput = "x.npy"\n'


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "in_the_file.py").write_text(CODE)
    (tmp_path / "fails.py").write_text("\n1 / 0")

    def read(text, device=None):
        (tmp_path / "p.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_pipeline(tmp_path / "p.toml", device)

    yield read
    sys.modules.pop("in_the_file", None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs 1 to 256 nodes"),
        ("[node.rx]", "unknown key 'node'"),
        ("[nodes.rx\n", "is not TOML"),
        (RX.encode("utf-16"), "is not UTF-8"),
        (
            RX + "sampel_rate = 1",
            "node 'rx': a source has no key 'sampel_rate'. Did you mean sample_rate",
        ),
        ('[nodes.rx]\nsorce = "tone"', "Did you mean source"),
        (RX + "sample_rate = -1", "node 'rx': .*sample_rate.* not a number above 0"),
        (RX + "gro = 1", "gro takes only true or false"),
        (RX + 'framing = "vita49"', "tone has no use for framing"),
        (RX + "start_time = 2030-01-01T00:00:00", "not a time with its zone"),
        (RX + "set = { a = 1 }", "tone has no use for set"),
        (RX + 'stage = "null"', "both a source and a stage"),
        ('[nodes."a/b"]\nsource = "tone"', "Rename it"),
        ('[nodes.rx]\nsource = "gone.cu8"', "gone.cu8 is not a file"),
        (
            '[nodes.rx]\nsource = "in_the_file:rows"',
            r"needs its setting n. Give set = \{ n = ... \}",
        ),
        ('[nodes.rx]\nsource = "udp://127.0.0.1:0"\nframing = "vita"', "'vita' is not a framing"),
        (POWER + "worker = 2", "Did you mean workers"),
        (POWER + "gain = 2", r"write set = \{ gain = ... \}"),
        (POWER.replace(":power", ":powr"), "Did you mean power"),
        (POWER.replace(":power", ":Misspelt"), "has no method process"),
        (POWER.replace(":power", ":NoStage"), "subclass ipcpipe.Stage"),
        (POWER.replace("in_the_file", "fails"), "ZeroDivisionError.* See .*fails.py, line 2"),
        (RECORD.replace("x.npy", "~/no/such/x.npy"), f"{Path.home()}/no/such is not a folder"),
        (POWER + "workers = 0", "workers is 0"),
        (POWER + 'to = "x"', "the run itself sets to"),
        (
            POWER.replace('input = "rx"', 'input = "rxx"'),
            "reads 'rxx', which is no node. Did you mean rx",
        ),
        (POWER.replace('input = "rx"\n', ""), "needs a source, or else an input and a stage"),
        (POWER.replace('input = "rx"', 'input = "p"'), "cycle: p -> p"),
        (POWER.replace("in_the", "on_the"), "node 'p': cannot load stage .*ModuleNotFoundError"),
        (POWER + "set = { gian = 2 }", "no setting 'gian'. Did you mean gain"),
        (POWER + 'set = { gain = "2" }', "gain .* must be a number, not '2'"),
        (POWER + "workers = 2\nlookahead = 1", "lookahead cannot have workers"),
        (POWER + "workers = 2\nlossy = true", "a lossy reader skips some"),
        (KEEPS + "workers = 2", "stateless = True"),
        (KEEPS + "set = { taps = 0 }", "raised ValueError: too few taps"),
        (RECORD + "nfft = 4", "stage record has no use for nfft"),
        (RECORD.replace("x.npy", "in_the_file.py/x.npy"), "is not a folder that you can write in"),
        (RECORD + "set = { split_bytes = -1 }", "is not a size"),
        (RECORD + '[nodes.n]\ninput = "r"\nstage = "null"', "stage record is a sink"),
        (RECORD + RECORD.removeprefix(RX).replace("nodes.r", "nodes.s"), "two nodes write"),
        (RECORD.replace("record", "dump") + 'triggers = "hits"', "reads 'hits', which is no node"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(read, text, message):
    with pytest.raises(BadUsage, match=message):
        check(read(text))


def test_a_file_as_an_editor_saves_it(read):
    text = RX + "start-time = 2030-01-01T01:00:00+01:00\nmetadata = { id = '7', n = 7 }\n"
    request = read(("\ufeff" + text).replace("\n", "\r\n")).nodes["rx"].request
    assert request.options["start_time"] == 1893456000 * 10**9
    assert request.options["metadata"] == {"id": "7", "n": 7}


def test_no_variable_steers_a_node(read, monkeypatch):
    monkeypatch.setenv("IPCPIPE_PRODUCE_BLOCKS", "3")
    assert read(RX).nodes["rx"].request.ring_options.blocks is None


def test_the_graph_is_printed_in_order(read, capsys):
    later = '[nodes.n]\ninput = "p"\nstage = "null"\nprocess = "rx"\n'
    Console().print(check(read(later + POWER + "workers = 2")).view)
    assert capsys.readouterr().out.splitlines() == [
        "rx  tone",
        "└── p  in_the_file:power  (2 workers)",
        "    └── n  null  (process rx)",
    ]


def test_each_process_becomes_a_service(read, tmp_path):
    text = POWER.replace('"tone"', '"udp://0.0.0.0:4991"') + "workers = 2\n"
    text += RECORD.removeprefix(RX).replace("x.npy", "/data/$HOME/x.npy")
    services = yaml.safe_load(compose_file(read(text, "cuda"), "cuda"))["services"]
    assert set(services) == {"anchor", "rx", "p", "p.worker-1", "p.worker-2", "r"}
    assert {name for name in services if "deploy" not in services[name]} == {"anchor", "r"}
    assert set(services["rx"]["depends_on"]) == set(services) - {"rx"}
    assert services["rx"]["network_mode"] == "host"
    assert [each["source"] for each in services["r"]["volumes"]] == [str(tmp_path), "/data/$$HOME"]
    assert "deploy" not in compose_file(read(text, "cpu"), "cpu")
    with pytest.raises(BadUsage, match="standard stream"):
        compose_file(read(RX + '[nodes.c]\ninput = "rx"\nstage = "cat"'), None)
