"""Captures that are damaged, long, or changing."""

import os
import re
import signal
import struct
import sys
import tracemalloc
from contextlib import closing, suppress
from pathlib import Path

import dpkt
import pytest

from ipcpipe_services.net import capture_copies
from ipcpipe_services.options import Options
from ipcpipe_services.sources import open_source
from tests.support.captures import ANY, ANY_2, ETHERNET, capture, frame, sent
from tests.support.fuzz import Discard, capped, file_reader, fuzz
from tests.support.packets import Collector
from tests.support.rings import wait_until


def counted(count, size=40):
    return [struct.pack("<Q", n + 1) + bytes(size) for n in range(count)]


@pytest.mark.parametrize("framing", ["raw", "gnuradio"])
@pytest.mark.parametrize("kind", [dpkt.pcap, dpkt.pcapng])
def test_fuzz(tmp_path, kind, framing):
    payloads = [*counted(3), b"".join(counted(6)[3:])]
    originals = [
        capture([frame(p, link, **at) for p in sent(payloads, **how) for at in places], link, kind)
        for link, how, places in [
            (ETHERNET, dict(most=32), [dict(vlans=(5, 6))]),
            (ANY, {}, [dict(outgoing=True), dict(vlans=(5,))]),
            (ANY_2, dict(version=6, most=64), [{}, dict(interface=3)]),
        ]
    ]
    parse = file_reader(tmp_path / "x.pcap", format="ci8", framing=framing)
    words = [b"\x81\0", b"\x86\xdd", b"\x88\x47", b"\x11", b"\x2c", b"\x20\0", b"\x1f\xff"]
    outcomes = fuzz(parse, originals, 200, words=words)
    assert outcomes["read"]
    assert outcomes["refused"]


def test_a_burst_of_tiny_packets_beside_a_huge_one_takes_little_memory(tmp_path):
    tiny = counted(6000, size=2)
    parse = file_reader(tmp_path / "x.pcap", format="ci8", framing="gnuradio")
    contents = capture(sent([*tiny[:20], b"\xff" * 65000, b"".join(tiny[20:])]))
    parse(capture(sent(tiny[:2])))
    with capped(megabytes=100):
        parse(contents)


def test_memory_is_flat_and_work_is_linear(tmp_path, monkeypatch):
    """Work is counted in calls, which a busy machine does not change."""
    monkeypatch.setattr(capture_copies, "_REMEMBERED", 100)  # So that short files fill it too.
    path = tmp_path / "x.pcap"

    def cost(count):
        packets = sent(counted(count, size=2000), most=1480)
        del packets[::50]
        path.write_bytes(capture([frame(packet, ANY_2) for packet in packets], ANY_2))
        calls = 0

        def count_call(*_):
            nonlocal calls
            calls += 1

        tracemalloc.start()
        sys.settrace(count_call)
        try:
            with closing(open_source(str(path), Options(format="ci8"))) as source:
                source.run(Discard(source.info))
            return calls, tracemalloc.get_traced_memory()[1]
        finally:
            sys.settrace(None)
            tracemalloc.stop()

    cost(10)  # Imports.
    (calls, memory), (more_calls, more_memory) = cost(600), cost(2400)
    assert more_calls < 4 * calls
    assert more_memory < 1.3 * memory


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_first_signal_ends_the_look_through_a_long_capture(name, command, tmp_path, number):
    path = tmp_path / "long.pcap"
    path.write_bytes(capture(sent([bytes(8)])))
    os.truncate(path, path.stat().st_size + (16 << 30))  # A hole, of a billion empty frames.
    producer = command("produce", name, "--source", path, "--format", "ci8", "--device", "cpu")

    def is_well_into_it():
        for link in Path(f"/proc/{producer.process.pid}/fd").iterdir():
            with suppress(OSError):
                info = (link.parent.with_name("fdinfo") / link.name).read_text()
                if link.samefile(path) and int(re.search(r"pos:\s*(\d+)", info)[1]) > 1 << 18:
                    return True
        return False

    wait_until(is_well_into_it)
    producer.signal(number)
    ended = producer.end()
    assert ended.status == 0, ended.errors


def test_a_stop_ends_the_sending_even_among_other_traffic(tmp_path):
    path = tmp_path / "x.pcap"
    path.write_bytes(capture(sent(counted(50), port=53) + sent(counted(1))))
    with closing(open_source(str(path), Options(format="ci8", port=5000))) as source:
        os.truncate(path, 1000)  # Reading on would fail.
        output = Collector(source.info, 100)
        output.stop.request()
        source.run(output)
    assert output.blocks == []


def test_what_tcpdump_adds_after_the_check_is_not_sent(tmp_path):
    path = tmp_path / "x.pcap"
    path.write_bytes(capture(sent(counted(5))))
    with closing(open_source(str(path), Options(format="ci8"))) as source:
        path.write_bytes(capture(sent(counted(9)))[:-7])
        output = Collector(source.info, 1000)
        source.run(output)
    assert [block.array.tobytes() for block in output.blocks] == [b"".join(counted(5))]
