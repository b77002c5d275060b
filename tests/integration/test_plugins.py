"""The package that docs/plugins.md shows, built from the page and installed with no network."""

import os
import re
import shlex
import signal
import socket
import struct
import subprocess
import sys

import numpy as np
import pytest

from ipcpipe_services import plugins
from ipcpipe_services.outcome import BadUsage, Failure
from tests.support.captures import capture, read, sent
from tests.support.commands import ROOT
from tests.support.replay import replay

PAGE = (ROOT / "docs" / "plugins.md").read_text()
SAMPLES = np.arange(1, 401).reshape(10, 20, 1, 2)  # Ten packets of ci16.
BYTES = SAMPLES.astype(">i2").tobytes()


def code(language):
    return "\n".join(re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL))


def shown(word):
    """The options of the page's `produce` that has this word."""
    (line,) = [line for line in code("sh").splitlines() if word in line]
    return shlex.split(line.removeprefix("ipcpipe produce rx"))


def packet(number, beam=2, counter=None):
    counter = (number - 4) % 2**32 if counter is None else counter
    header = struct.pack(">IH2xI", 0xACDC0001, beam, counter)
    return header + (SAMPLES[number] * (beam - 1)).astype(">i2").tobytes()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "acme").mkdir()
    (folder / "acme" / "acme_radio.py").write_text(code("python"))
    (folder / "acme" / "pyproject.toml").write_text(code("toml"))
    offline = ["--no-index", "--no-build-isolation", "--no-cache-dir", "--target", "site"]
    install = shlex.split(code("sh").splitlines()[0])
    subprocess.run(
        [sys.executable, "-m", *install, "--use-pep517", *offline], cwd=folder, check=True
    )
    return folder / "site"


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    yield
    sys.modules.pop("acme_radio", None)


@pytest.fixture
def add_package(tmp_path, monkeypatch, installed):
    """Another package, as pip would leave it, with one framing."""

    def add(entry_point, source=""):
        info = tmp_path / "other-1.0.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text("Name: other\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[ipcpipe.framings]\n{entry_point}\n")
        (tmp_path / "other.py").write_text(code("python") + source)
        sys.modules.pop("other", None)
        monkeypatch.syspath_prepend(tmp_path)

    yield add
    sys.modules.pop("other", None)


def test_the_page_uses_all_that_is_public():
    imported = re.findall("from ipcpipe_services.plugins import (.*)", code("python"))
    assert sorted(", ".join(imported).split(", ")) == plugins.__all__


def test_its_framing_receives_from_a_socket(installed, name, command, make_reader):
    options = [each.replace("0.0.0.0:5000", "127.0.0.1:0") for each in shown("udp://")]
    producer = command("produce", name, *options, "--readers", 1, "--device", "cpu")
    reader = make_reader()
    packets = [packet(n, beam) for n in (0, 1, 3, 2, 4, 5, 5, 7, 8, 9) for beam in (2, 3)]
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for each in [*packets, b"noise" * 10, packet(0)[:5]]:
            sender.sendto(each, ("127.0.0.1", reader.metadata["port"]))
    producer.signal(signal.SIGTERM)
    found = np.concatenate([block.array.copy() for block in reader])
    expected = SAMPLES.copy()
    expected[6] = 0
    assert np.array_equal(found, np.concatenate(expected))
    summary = producer.end().succeeded()
    counts = [summary[f"{kind}_packets"] for kind in ("missing", "duplicate", "other", "bad")]
    assert counts == [1, 1, 10, 2]


@pytest.mark.parametrize("burst", [1, 4])
@pytest.mark.parametrize(
    ("clock", "step"),
    [("bits=32", 1), ("bits=32, step=4096", 4096), ("bits=32, counts_rows=True", 20)],
)
def test_each_clock_reads_a_capture_and_tells_the_time(add_package, tmp_path, clock, step, burst):
    timed = f"""
class Timed(AcmePackets):
    clock = Clock({clock})
    def time_ns(self, counter):
        return 10**18 + counter // {step} * 20_000
"""
    add_package("timed = other:Timed", timed)
    packets = [packet(n, counter=(n + 7) * step) for n in range(10)]
    contents = capture(sent(b"".join(packets[n : n + burst]) for n in range(0, 10, burst)))
    options = dict(framing="timed:beam=0x2", format="ci16_be", sample_rate=1e6)
    found = read(tmp_path / "x.pcap", contents, **options)
    assert (found.samples, found.counts) == (SAMPLES.astype("i2").tobytes(), {"packets": 10})
    assert found.blocks[0].time_ns == 10**18 + 140_000


@pytest.mark.parametrize("file", ["night.acme", "night.dat"])
def test_its_format_reads_a_file(installed, name, command, make_reader, tmp_path, file):
    (tmp_path / file).write_bytes(struct.pack(">4s4xd", b"ACME", 2e6) + BYTES)
    producer = command("produce", name, *shown(file), "--device", "cpu", cwd=tmp_path)
    reader = make_reader()
    assert np.array_equal(np.concatenate([b.array.copy() for b in reader]), np.concatenate(SAMPLES))
    assert reader.metadata["sample_rate"] == 2e6
    assert producer.end().succeeded()["rows"] == 200


def test_its_format_refuses_what_is_wrong(installed, name, tmp_path):
    path, header = tmp_path / "x.acme", struct.pack(">4s4xd", b"ACME", 2e6)
    for contents, words in [
        (BYTES, "is not an Acme recording"),
        (header[:8] + b"\xff" * 8 + BYTES, "its sample rate is nan"),
        (header + BYTES + b"\0", "1 bytes after its last whole row"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(Failure, match=words):
            replay(name, path)
    path.write_bytes(header + BYTES)
    with pytest.raises(BadUsage, match="Leave out --format"):
        replay(name, path, format="ci8")
    assert replay(name, path, sample_rate=5.0).metadata["sample_rate"] == 5.0


@pytest.fixture
def receive(tmp_path):
    (tmp_path / "x.pcap").write_bytes(capture(sent(map(packet, range(10)))))

    def are_samples_right(framing):
        found = read(tmp_path / "x.pcap", framing=framing, format="ci16_be")
        return found.samples == SAMPLES.astype("i2").tobytes()

    return are_samples_right


def test_a_wrong_name_or_setting_gets_the_usage(installed, receive):
    for framing, words in [
        ("acne", "Use one of acme, counter, "),
        ("acme:beam=16", r"beam is from 0 to 15\. Write it like acme\[:beam=BEAM\]"),
        ("acme:beam=two", "beam must be a whole number"),
        ("acme:beam=1,beam=2", "beam needs one value"),
        ("acme:bean=2", "no setting 'bean'"),
    ]:
        with pytest.raises(BadUsage, match=words):
            receive(framing)
    assert receive("ACME: beam = 2")


def test_settings_are_converted_as_they_are_annotated(add_package, receive):
    typed = """
class Typed(AcmePackets):
    def __init__(self, word, is_off: bool, gain: float | None = None):
        self.beam = 2 if (word, is_off, gain) == ("7", False, 0.5) else 0
"""
    add_package("typed = other:Typed", typed)
    assert receive("typed:word=7,is-off=false,gain=.5")
    with pytest.raises(BadUsage, match="is-off must be true or false"):
        receive("typed:word=7,is-off=0")
    with pytest.raises(BadUsage, match="it needs is-off"):
        receive("typed:word=7")


@pytest.mark.parametrize(
    ("entry_point", "source", "words"),
    [
        ("mine = other:AcmePackets", "1 / 0", "cannot load framing mine .*ZeroDivisionError"),
        ("mine = other:AcmeFile", "", "not a subclass of ipcpipe_services.plugins.Framing"),
    ],
)
def test_a_broken_package_harms_no_other(add_package, receive, entry_point, source, words):
    add_package(entry_point, source)
    assert receive("acme:beam=2")
    with pytest.raises(BadUsage, match=words):
        receive("mine:beam=2")
    add_package("mine = other:AcmePackets")
    assert receive("mine:beam=2")


def test_a_name_that_two_packages_claim_is_refused(add_package, receive, tmp_path):
    add_package("acme = other:AcmePackets")
    with pytest.raises(BadUsage, match="both acme_radio:AcmePackets and other:AcmePackets"):
        receive("acme:beam=2")
    (tmp_path / "other-1.0.dist-info").rename(tmp_path / "uninstalled")
    assert receive("acme:beam=2")
