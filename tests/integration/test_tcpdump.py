"""Captures that tcpdump really made. They need root, as tcpdump does."""

import shutil
import subprocess
import sys

import pytest

from ipcpipe_services.outcome import Failure
from tests.support import tcpdump
from tests.support.captures import read
from tests.support.commands import PATIENCE
from tests.support.tcpdump import STREAMS, Stream

ISOLATED = ["unshare", "--net", "--pid", "--fork", "--kill-child"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    probe = "ip link add type veth && ip link add type bridge && bridge link && tcpdump -L -i any"
    if not shutil.which("unshare"):
        pytest.skip("needs unshare")
    if subprocess.run([*ISOLATED, "sh", "-c", probe], capture_output=True).returncode:
        pytest.skip("needs root, tcpdump, iproute2, and a kernel with veth and bridges")
    folder = tmp_path_factory.mktemp("tcpdump")
    line = [*ISOLATED, sys.executable, tcpdump.__file__, folder]
    subprocess.run(line, check=True, timeout=PATIENCE)
    return folder


@pytest.fixture
def filtered(folder, tmp_path):
    def keep(view, expression):
        line = ["tcpdump", "-Z", "root", "-r", folder / f"{view}.pcap", "-w", "-", expression]
        (tmp_path / "kept").write_bytes(subprocess.check_output(line, stderr=subprocess.DEVNULL))
        return tmp_path / "kept"

    return keep


@pytest.mark.parametrize("stream", STREAMS, ids=lambda stream: "-".join(map(str, stream)))
def test_each_sample_comes_once_however_it_was_captured(filtered, stream, caplog):
    for view in ("any", "any2", stream.path):
        path = filtered(view, f"udp and host {stream.receiver}")
        found = read(path, framing=stream.framing)
        assert found.samples == b"".join(stream.payloads), view
        assert set(found.counts) <= {"packets", "copied"}
        assert ("copied" in found.counts) == (view != stream.path)
    assert "WARNING" not in caplog.text


def test_a_filter_on_a_port_loses_fragments_and_one_on_a_host_does_not(filtered):
    stream = Stream(4, "whole", "fragments", "raw", "noise")
    with pytest.raises(Failure, match=r"only first fragments.*`udp and host SENDER`"):
        read(filtered("whole", f"udp port 5000 and host {stream.receiver}"))
    found = read(filtered("whole", f"udp and host {stream.receiver}"))
    assert found.samples == b"".join(stream.payloads)


@pytest.mark.parametrize(("version", "content"), [(4, "noise"), (4, "silence"), (6, "noise")])
def test_bursts_whole_and_cut_in_one_place_are_refused(filtered, version, content):
    stream = Stream(version, "cut", "bursts", "raw", content)
    with pytest.raises(Failure, match=r"both whole and cut up.*Capture on one interface"):
        read(filtered("any", f"outbound and host {stream.receiver}"))
    assert read(filtered("cut", f"host {stream.receiver}")).samples == b"".join(stream.payloads)


def test_the_filter_that_a_warning_offers_keeps_one_stream(folder, filtered, caplog):
    stream = Stream(4, "cut", "bursts", "raw", "noise")
    read(folder / "cut.pcap", port=5000)
    assert "tcpdump -r FILE -w NEW src SENDER and dst RECEIVER" in caplog.text
    kept = filtered("cut", f"src 192.168.1.1 and dst {stream.receiver}")
    assert read(kept).samples == b"".join(stream.payloads)
