"""Several sockets and inputs into one ring: real threads, and the real commands."""

import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ipcpipe
from ipcpipe_services.net.address import Address
from ipcpipe_services.ops.metrics import RingCollector
from ipcpipe_services.options import Options
from ipcpipe_services.outcome import BadUsage, Failure
from ipcpipe_services.sources import open_source
from ipcpipe_services.stopping import Stop
from tests.support import packets as vita
from tests.support.gpu import host
from tests.support.inputs import COUNTER, PATIENCE, cell, check_counts, counted, listening, replay
from tests.support.rings import wait_until

PLAIN = "counter:header=12,offset=0,type=u64be"


@pytest.mark.parametrize("sharing", ["by input", "by time", "by socket"])
def test_three_sockets_fill_the_same_blocks(logged, sharing):
    framing = f"{PLAIN},inputs=sockets" if sharing == "by socket" else f"{COUNTER},inputs=0-2"
    options = dict(framing=framing, layout="packets", reorder_window=4096, flush_after=60)
    with listening(logged, 3, 50, **options) as listener, ThreadPoolExecutor() as threads:
        for first in range(0, 3000, 500):  # No more than a socket holds.
            cells = [(s, i) for s in range(first, first + 500) for i in range(3)]
            shares = [
                [counted(*each) for each in cells if each[sharing != "by time"] % 3 == n]
                for n in range(3)
            ]
            list(threads.map(listener.send, shares, range(3)))
            listener.wait_for_steps(first + 500)
    blocks = listener.end()
    assert (blocks.check_cells(range(3)), blocks.offset) == ([], 3000)
    check_counts(blocks.summary, blocks)


@pytest.mark.parametrize("has_a_late_input", [False, True])
def test_a_backlog_of_many_windows_loses_nothing(logged, has_a_late_input):
    """The first packets are all kept until the ring is made, and then come at once."""
    options = dict(framing=f"{COUNTER},inputs=0-2", layout="packets", reorder_window=4)
    lag = 500 * has_a_late_input
    second = [counted(s - lag * (i - 1), i) for s in range(1000, 2000) for i in (1, 2)]
    with listening(logged, 2, 1, flush_after=60, **options) as listener:
        with listener.held_up():
            listener.send([counted(step, 0) for step in range(1000, 2000)], 0)
            listener.send(second, 1)
        listener.wait_for_steps(995)  # After a stop, a backlog is read for only a short time.
    blocks = listener.end()
    lacking = blocks.check_cells(range(3), first=1000)
    assert (blocks.offset, {input for _, input in lacking}) == (1000, {2} if lag else set())


def test_a_stray_makes_no_input_of_a_slow_stream_late(logged):
    with listening(logged, 1, 1000, framing=f"{COUNTER},inputs=0-2", layout="packets") as listener:
        for first in (0, 10, 20):
            packets = [counted(step, i) for step in range(first, first + 10) for i in range(3)]
            listener.send(packets + [counted(60, 1)] * (first == 10))
            listener.wait_for_steps(first + 10)
        listener.send([counted(step, i) for step in range(30, 70) for i in range(3)])
    assert listener.end().check_cells(range(3)) == []


def test_sockets_with_the_same_counters_are_never_mixed(logged):
    with listening(logged, 2, framing=PLAIN, layout="packets", idle_timeout=0.3) as listener:
        for step, input in np.ndindex(40, 2):
            listener.send([counted(step, input)], input)
        with pytest.raises(Failure, match="inputs=sockets"):
            listener.end()


def test_a_silent_socket_stalls_no_other(logged):
    with listening(
        logged, 2, 1000, framing=f"{PLAIN},inputs=sockets", layout="packets"
    ) as listener:
        listener.send([counted(step, 0) for step in range(30)])
        listener.wait_for_steps(29)
        listener.send([counted(30, 1)], 1)
        listener.send([counted(30, 0)], 0)
        listener.wait_for_steps(31)
    assert listener.end().check_cells((0, 1)) == [(step, 1) for step in range(30)]


@pytest.mark.parametrize("way", ["socket", "capture"])
def test_vita49_streams_are_aligned_by_their_timestamps(logged, tmp_path, way):
    packets = [vita.context(stream=7), vita.context(stream=9)]
    for number in range(30):
        packets += [vita.context(200, hertz=10**8, stream=7)] * (number == 18)
        packets += [vita.data(number, stream=7), vita.data(number, stream=8)]
        packets += [vita.data(number - 3, stream=9, value=-number)] * (number >= 5)
    if way == "capture":
        blocks = replay(vita.write_pcap(tmp_path / "x.pcap", packets), framing="vita49:stream=9+7")
    else:
        with listening(logged, framing="vita49:stream=9+7", idle_timeout=0.3) as listener:
            listener.send(packets)
            blocks = listener.end()
    rows, mask = blocks.rows_and_mask
    assert rows[::10, 1, 0].tolist() == list(range(1, 31))
    assert rows[::10, 0, 0].tolist() == [0, 0, *range(-5, -30, -1), 0, 0, 0]
    assert np.flatnonzero(mask[:, 0]).tolist() == [0, 1, 27, 28, 29]
    assert [each.time_ns for each in blocks.blocks] == [
        vita.START + 1000 * each.offset for each in blocks.blocks
    ]
    retuned = next(each for each in blocks.blocks if each.metadata.get("frequencies"))
    assert (retuned.offset, retuned.metadata["frequencies"]) == (200, [vita.HERTZ, 10**8])
    assert (blocks.info.extras["frequency"], blocks.summary["other_packets"]) == (vita.HERTZ, 30)


def test_bursts_of_several_inputs_in_a_capture_are_cut_apart(tmp_path):
    bursts = [
        b"".join(counted(step + n, i) for n in range(2) for i in range(3))
        for step in range(0, 20, 2)
    ]
    blocks = replay(vita.write_pcap(tmp_path / "x.pcap", bursts), framing=COUNTER, layout="packets")
    assert (blocks.check_cells(range(3)), blocks.offset) == ([], 20)


@pytest.mark.parametrize(
    ("text", "places"),
    [
        ("udp://127.0.0.1:5000-5001", [("127.0.0.1", 5000), ("127.0.0.1", 5001)]),
        ("udp://239.1.2.255+1:7148", [("239.1.2.255", 7148), ("239.1.3.0", 7148)]),
        ("udp://239.1.2.3-4:7148?interface=lo", [("239.1.2.3", 7148), ("239.1.2.4", 7148)]),
        ("udp://[::1]:5000-5000 udp://127.0.0.1:9", [("::1", 5000), ("127.0.0.1", 9)]),
    ],
)
def test_a_range_is_a_socket_for_each(text, places):
    assert [each.sockaddr[:2] for each in Address.parse_several(text)] == places


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("udp://127.0.0.1:5001-5000", {}, "not a range"),
        ("udp://127.0.0.1:1-65535", {}, "over 64 sockets"),
        ("udp://127.0.0.1:5000 udp://127.0.0.1:5000", {}, "one address twice"),
        ("udp://127.0.0.1:0", {"layout": "packets"}, "need a counter"),
        ("udp://127.0.0.1:0", {"framing": "spead"}, "need --format"),
        ("udp://127.0.0.1:0", {"framing": "vdif", "cpus": "999"}, "cannot run on core 999"),
        ("udp://127.0.0.1:0", {"framing": "vdif", "cpus": "a"}, "^--cpus 'a' is not a list"),
        ("udp://127.0.0.1:0", {"framing": f"{PLAIN},inputs=0-3"}, "need input-offset"),
    ],
)
def test_a_mistake_is_refused_before_any_packet(text, options, message):
    with pytest.raises(BadUsage, match=message):
        open_source(text, Options(**options))


def test_many_sockets_name_each_port_and_warn_of_their_buffers_once(logged, monkeypatch):
    monkeypatch.setattr(socket.socket, "setsockopt", lambda *_: None)  # No buffer grows.
    with listening(logged, 9, framing="vdif") as listener:
        assert len(set(listener.ports)) == 9
    assert logged.text.count("Raise the limit") == 1


@pytest.mark.parametrize("framing", ["vdif", "vita49"])
def test_a_source_that_is_only_checked_does_not_say_that_it_waits(logged, framing):
    (stop := Stop()).request()
    with pytest.raises(InterruptedError):
        open_source("udp://127.0.0.1:0", Options(framing=framing), stop)
    assert "waiting" not in logged.text


def test_a_dead_input_is_named_in_the_block_the_log_status_and_metrics(device, name, command):
    core = max(os.sched_getaffinity(0))
    options = ["--framing", f"{COUNTER},inputs=4+6", "--format", "ru8", "--cpus", core]
    sources = ["--source", "udp://127.0.0.1:0"] * 2
    producer = command("produce", name, *sources, *options, "--readers", 1, "--device", device)
    while not (found := re.search(rb"on port (\d+)", line := producer.process.stderr.readline())):
        assert line
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        for step in range(41):
            for input in (4, 6)[: 1 + (step < 10)]:
                udp.sendto(counted(step, input), ("127.0.0.1", int(found[1])))
    with ipcpipe.attach(name, timeout=PATIENCE) as reader:
        assert (reader.metadata["inputs"], len(reader.metadata["ports"])) == (["4", "6"], 2)
        rows, mask = [], []
        while len(mask) < 40:
            with reader.receive(PATIENCE) as block:
                rows += host(block.array)[:, 1].tolist()
                whole = np.zeros((block.rows // 16, 2), bool)
                mask += (whole if block.loss_mask is None else block.loss_mask).tolist()
        assert block.metadata == {"silent_inputs": ["6"]}
        assert mask[:40] == [[False, step >= 10] for step in range(40)]
        sent = np.concatenate([cell(step, 6) for step in range(10)])
        assert rows[:640] == np.pad(sent, (0, 480)).tolist()
        wait_until(lambda: ipcpipe.status(name).input_counters.get("is_silent") == (0, 1))
        threads = Path(f"/proc/{producer.process.pid}/task").iterdir()
        pinned = sum(os.sched_getaffinity(int(each.name)) == {core} for each in threads)
        assert pinned == 2 or len(os.sched_getaffinity(0)) == 1
        assert "silent: input 6" in command("status", name, "--wait", 0, as_json=False).end().out
        samples = [
            each for family in RingCollector(name, False).collect() for each in family.samples
        ]
        shown = {(s.name, *s.labels.values()): s.value for s in samples}
        assert shown["ipcpipe_input_absent", name, "6", "silent"] == 1
        assert shown["ipcpipe_input_events_total", name, "4", "packets"] == 41
        producer.signal(signal.SIGTERM)
        assert len(rows) + sum(each.rows for each in reader) == 656
    ended = producer.end()
    assert "silent, so its rows are zeros: input 6" in ended.errors
    assert [each["missing_packets"] for each in ended.succeeded()["inputs"]] == [0, 31]
