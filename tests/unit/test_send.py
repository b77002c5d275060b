"""What `send` puts on the wire."""

import socket
from contextlib import closing

import numpy as np
import pytest

from ipcpipe_services.net.address import Address
from ipcpipe_services.net.framings import make_framing
from ipcpipe_services.net.framings.packing import Wrapping
from ipcpipe_services.net.sender import Plan, send
from ipcpipe_services.options import Options
from ipcpipe_services.outcome import BadUsage, Failure
from ipcpipe_services.samples import SampleFormat, StreamInfo
from ipcpipe_services.source import Source
from ipcpipe_services.sources import open_source
from ipcpipe_services.stopping import Stop
from tests.support.packets import START, receive, write_pcap

DATA = bytes(range(1, 201))


@pytest.fixture
def sent():
    """Sends a source to a socket of our own. Returns the datagrams, and the summary."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.settimeout(30)
        address = Address.parse(f"udp://127.0.0.1:{udp.getsockname()[1]}")

        def run(source, framing, size=16, packets=None):
            with closing(source):
                plan = Plan([address], make_framing(framing), Wrapping(size), packets)
                summary = send(source, plan, Stop()).summary
            return [udp.recv(2**16) for _ in range(summary["packets"])], summary

        yield run


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "x.bin").write_bytes(DATA)
    return lambda **options: open_source(str(path), Options(format="ru8", **options))


class WithAGap(Source):
    info = StreamInfo(SampleFormat.parse("ru8"))

    def __init__(self, gap):
        self._gap = gap

    def run(self, output):
        for value in (1, 2):
            output.claim()[:20] = value
            output.publish(20)
            output.skip(self._gap if value == 1 else 0)


def test_only_a_framed_stream_is_filled_out(sent, file):
    packets, summary = sent(file(), "raw")
    assert (b"".join(packets), summary["padding_bytes"]) == (DATA, 0)
    packets, summary = sent(file(), "gnuradio")
    assert (b"".join(each[8:] for each in packets), summary["padding_bytes"]) == (
        DATA + bytes(8),
        8,
    )


def test_an_endless_source_ends_after_so_many_packets(sent):
    packets, summary = sent(open_source("pattern", Options()), "raw", packets=5)
    assert (len(packets), summary["bytes"]) == (5, 80)


@pytest.mark.parametrize("gap", [3, 12, 28, 100])
def test_rows_after_a_gap_keep_their_places(sent, gap):
    packets, _ = sent(WithAGap(gap), "gnuradio")
    got = receive(packets, framing="gnuradio", format="ru8")
    assert np.trim_zeros(got.samples[:, 0]).tolist() == [1] * 20 + [0] * gap + [2] * 20


def test_vita49_is_stamped_with_the_samples_own_time(sent, file):
    with pytest.raises(BadUsage, match="give --sample-rate"):
        sent(file(), "vita49")
    with pytest.raises(BadUsage, match="multiple of 4"):
        sent(file(sample_rate=1e6), "vita49", size=10)
    packets, _ = sent(file(sample_rate=1e6, start_time=START + 999_990_000), "vita49", size=20)
    got = receive(packets, framing="vita49", format="ru8", sample_rate=1e6)
    assert (got.samples.tobytes(), got.blocks[0].time_ns) == (DATA, START + 999_990_000)


def test_a_time_that_vita49_cannot_hold_sends_nothing(file):
    plan = Plan([Address.parse("udp://127.0.0.1:0")], make_framing("vita49"), Wrapping(16))
    with closing(file(sample_rate=1e6, start_time=-1)) as source:
        outcome = send(source, plan, Stop())
    assert (outcome.summary["packets"], type(outcome.failure)) == (0, Failure)
    assert "1970 to 2106" in str(outcome.failure)


def test_a_captures_packets_are_taken_as_samples_with_a_warning(sent, tmp_path, caplog):
    source = open_source(str(write_pcap(tmp_path / "x.pcap", [DATA])), Options(format="ru8"))
    assert sent(source, "gnuradio", size=200)[0][0][8:] == DATA
    assert "--framing is only for what is sent" in caplog.text
