"""Real sockets and real senders, on loopback or in a network namespace of the test's own."""

import hashlib
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import time
from contextlib import closing

import numpy as np
import pytest

import ipcpipe
from ipcpipe_services.net.address import Address
from ipcpipe_services.net.capture import datagrams
from ipcpipe_services.net.receiver import Receiver
from tests.support.commands import recording
from tests.support.gpu import host
from tests.support.rings import wait_until

COUNTER = "counter:header=8,offset=2,type=u16be"
DATA = np.random.default_rng(6).bytes(96_000)  # Fits the smallest socket buffer that Linux grants.


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


@pytest.fixture
def listen(name, command, make_reader):
    """Start a producer on a free port. Returns it, a seated reader and the port."""

    def start(*options, host="127.0.0.1", device="cpu"):
        source = ["--source", f"udp://{host}:0", "--readers", 1, "--device", device]
        producer, reader = command("produce", name, *source, *options), make_reader()
        return producer, reader, reader.metadata["port"]

    return start


@pytest.fixture
def udp():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        yield lambda port, packet: sender.sendto(packet, ("127.0.0.1", port))


def everything(producer, reader):
    """Once the sender is done: all that arrived, and the producer's summary."""
    producer.signal(signal.SIGTERM)
    data = b"".join(host(block.array).tobytes() for block in reader)
    return data, producer.end().succeeded()


def counted(counter, size=64):
    return struct.pack(">2xH4x", counter) + bytes([counter % 255 + 1]) * size


@pytest.mark.parametrize("gro", [[], ["--gro"]], ids=["plain", "gro"])
@pytest.mark.parametrize("framing", ["raw", COUNTER, "gnuradio", "vita49"])
def test_send_reaches_produce_byte_for_byte(device, framing, gro, listen, command, tmp_path):
    (tmp_path / "x.bin").write_bytes(DATA)
    shared = ["--framing", framing, "--format", "ci16_be", "--sample-rate", 1e6]
    producer, reader, port = listen(
        *shared, *gro, "--block-bytes", 10_000, "--slots", 64, device=device
    )
    options = ["--source", tmp_path / "x.bin", "--payload-bytes", 1200, *shared]
    sent = command("send", f"udp://127.0.0.1:{port}", *options).end().succeeded()
    if framing == "gnuradio":  # Its empty datagrams end the stream.
        wait_until(lambda: ipcpipe.status(reader.name).state == "absent")
    data, summary = everything(producer, reader)
    assert np.frombuffer(data, "i2").astype(">i2").tobytes() == DATA
    assert sent["packets"] == summary["packets"] == 80
    assert (sent["padding_bytes"], summary["missing_packets"], summary["bad_packets"]) == (0, 0, 0)


def test_every_kind_of_packet_is_counted_and_the_holes_are_named(listen, udp):
    options = ["--framing", COUNTER, "--format", "ru8", "--flush-after", 60, "--idle-timeout", 1]
    producer, reader, port = listen(*options)
    for packet in [65534, 0, 65535, 0, b"", 30000, 1, counted(2, 65), 4, 65533]:
        udp(port, counted(packet) if isinstance(packet, int) else packet)
    with reader.receive(30) as block:
        assert (block.missing_rows, block.metadata) == (128, {"missing": [[256, 128]]})
        assert block.array[::64, 0].tolist() == [255, 1, 1, 2, 0, 0, 5]
    summary = producer.end().succeeded()
    counts = [summary[f"{kind}_packets"] for kind in ("missing", "late", "duplicate", "bad")]
    assert (summary["packets"], counts) == (10, [2, 1, 1, 3])


@pytest.mark.parametrize(("framing", "rows"), [("raw", 72), (COUNTER, 64)])
def test_a_slow_streams_partial_block_is_flushed(listen, udp, framing, rows):
    _, reader, port = (started := listen("--framing", framing, "--format", "ru8"))
    for counter in range(2):
        udp(port, counted(counter))
        assert next(reader).rows == rows
    assert everything(*started[:2])[1]["blocks"] == 2


def test_only_the_block_after_a_pause_has_a_time(listen, udp):
    producer, reader, port = listen("--framing", COUNTER, "--format", "ru8")
    assert (reader.metadata["live"], reader.metadata["time_jitter"]) == (True, 1)
    udp(port, counted(0))
    assert not next(reader).time_known
    with pytest.raises(ipcpipe.RingTimeout):
        reader.receive(3)  # The pause.
    ended = time.time_ns()
    udp(port, counted(1))
    block = next(reader)
    assert (block.time_known, block.metadata) == (True, {"after_pause": True})
    assert ended - 10**9 < block.time_ns < time.time_ns()
    assert everything(producer, reader)[1]["blocks"] == 2


def test_a_full_ring_and_a_full_socket_both_reconcile(listen, udp):
    options = ["--framing", COUNTER, "--format", "ru8", "--block-bytes", 640, "--slots", 2]
    producer, reader, port = listen(*options, "--socket-bytes", 50_000, "--drain-timeout", 0)
    producer.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, producer.process.pid, os.WSTOPPED)
    for counter in range(2000):
        udp(port, counted(counter))
    producer.signal(signal.SIGCONT)
    wait_until(lambda: ipcpipe.status(reader.name).dropped_rows)
    producer.signal(signal.SIGTERM)
    summary = producer.end().succeeded()
    assert summary["kernel_drops"] == 2000 - summary["packets"] > 0
    assert summary["overrun_packets"] == summary["packets"] - 20 == summary["dropped_rows"] / 64
    assert [block.rows for block in reader] == [640, 640]
    assert reader.totals.dropped_rows == summary["dropped_rows"]


def test_a_small_socket_buffer_is_reported(monkeypatch, caplog):
    allowed = socket.socket.setsockopt

    def unprivileged(self, level, option, value):
        if option == 33:  # SO_RCVBUFFORCE
            raise PermissionError
        allowed(self, level, option, value)

    monkeypatch.setattr(socket.socket, "setsockopt", unprivileged)
    with closing(Receiver(Address.parse("udp://127.0.0.1:0"), 2**30 - 1)):
        assert "sysctl -w net.core.rmem_max=1073741823" in caplog.text


def test_vita49_waits_for_a_late_context_packet(name, command, make_reader, udp):
    packets = [packet for _, packet in datagrams(recording("difi_gap.pcap"))]
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    source = ["--source", f"udp://127.0.0.1:{port}", "--framing", "vita49", "--readers", 1]
    producer = command("produce", name, *source, "--device", "cpu")
    wait_until(lambda: b"waiting for a context" in producer.process.stderr.readline())
    for packet in (*packets[:5], packets[101]):
        udp(port, packet)
    reader = make_reader()
    assert (reader.metadata["datatype"], reader.metadata["sample_rate"]) == ("ci8", 5e8)
    assert everything(producer, reader)[0] == b"".join(packet[28:] for packet in packets[:5])


@needs("socat")
def test_socat(listen, tmp_path):
    (tmp_path / "x").write_bytes(DATA)
    producer, reader, port = listen("--format", "cu8")
    sending = ["socat", "-u", "-b", "4001", tmp_path / "x", f"UDP-SENDTO:127.0.0.1:{port}"]
    subprocess.run(sending, check=True, timeout=60)
    assert everything(producer, reader)[0] == DATA


@needs("ffmpeg")
def test_ffmpeg(listen):
    producer, reader, port = listen("--format", "ri16_le", "--channels", 2)
    pcm = ["-f", "s16le", "-ac", "2", "-ar", "48000"]
    sending = ["ffmpeg", "-v", "error", *pcm, "-i", "-", *pcm, f"udp://127.0.0.1:{port}"]
    subprocess.run(sending, input=DATA, check=True, timeout=60)
    assert everything(producer, reader)[0] == DATA


FLOWGRAPH = """
import sys
from gnuradio import blocks, gr, network
graph = gr.top_block()
sink = network.udp_sink(1, 1, "127.0.0.1", int(sys.argv[2]), 1, 1008, True)
graph.connect(blocks.file_source(1, sys.argv[1]), sink)
graph.run()
"""


@needs("gnuradio-config-info")
def test_gnu_radio(listen, tmp_path):
    (tmp_path / "x").write_bytes(DATA)
    producer, reader, port = listen("--framing", "gnuradio", "--format", "ci8")
    python = os.path.join(os.path.dirname(shutil.which("gnuradio-config-info")), "python3")
    sending = [python, "-I", "-c", FLOWGRAPH, tmp_path / "x", str(port)]
    subprocess.run(sending, check=True, timeout=60, env={"HOME": tmp_path})
    assert b"".join(block.array.tobytes() for block in reader) == DATA
    assert producer.end().succeeded()["packets"] == 96


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--source udp://127.0.0.1 --format ci8", 2, "not a UDP address"),
        ("--source tcp://127.0.0.1:1 --format ci8", 2, "udp://HOST:PORT"),
        ("--source udp://127.0.0.1:0", 2, "need --format"),
        ("--source udp://127.0.0.1:0 --framing counter:header=8", 2, "does not describe"),
        ("--source udp://127.0.0.1:0 --framing counter:header=4,offset=1,type=u32le", 2, "inside"),
        ("--source udp://127.0.0.1:0?interface=nowhere0 --format ci8", 1, "host and interface"),
        ("--source udp://127.0.0.1:0 --port 5 --format ci8", 2, "Leave out --port"),
        ("--source tone --source pattern", 2, "given 2 times"),
        ("--source tone --framing gnuradio", 2, "no use for --framing"),
        ("--source udp://127.0.0.1:TAKEN --format ci8", 1, "cannot listen"),
    ],
)
def test_bad_input_gets_one_line(name, command, options, status, words):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", 0))
        options = options.replace("TAKEN", str(taken.getsockname()[1])).split()
        assert words in command("produce", name, *options).end().complaint(status)


@pytest.mark.parametrize("block_bytes", ["1MiB", 20_000])
def test_a_real_difi_capture_records_to_its_checksum(device, block_bytes, name, command, tmp_path):
    output = tmp_path / "difi.sigmf-data"
    source = ["--source", recording("difi_gap.pcap"), "--framing", "vita49", "--device", device]
    producer = command("produce", name, *source, "--block-bytes", block_bytes)
    command("consume", name, "record", "--output", output).end().succeeded()
    summary = producer.end().succeeded()
    counts = [summary[key] for key in ("packets", "missing_packets", "bad_packets", "rows")]
    assert counts == [100, 6, 0, 474_032]
    checksum = "ca9f86b3882ed889b2474dffd387914768b61a222137c714070a72602bfcfc83"
    assert hashlib.sha256(output.read_bytes()).hexdigest() == checksum
    meta = json.loads(output.with_suffix(".sigmf-meta").read_text())
    assert meta["global"]["core:sample_rate"] == 5e8
    assert meta["captures"][0]["core:datetime"].startswith("2025-02-11T15:37:38.361170")
    assert meta["annotations"][0]["core:sample_start"] == 51 * 4472
    assert sum(each["core:sample_count"] for each in meta["annotations"]) == 6 * 4472
