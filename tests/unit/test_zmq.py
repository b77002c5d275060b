import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zmq

import ipcpipe
from ipcpipe_services.options import Options
from ipcpipe_services.outcome import BadUsage, Failure
from ipcpipe_services.sources import open_source
from ipcpipe_services.sources.gnuradio import sink_socket
from tests.support import senders
from tests.support.rings import wait_until
from tests.support.senders import Producing, real, tagged, timestamp

DATA = np.random.default_rng(6).bytes(4000)
NOON = 1_700_000_000
CI16 = dict(format="ci16_le", sample_rate=10.0, connect_timeout=60)


class Sink:
    """XPUB is PUB that says when it has a subscriber."""

    def __init__(self, kind, port=0):
        self._context = zmq.Context()
        self._socket = self._context.socket(kind)
        self._socket.sndtimeo = self._socket.rcvtimeo = self._socket.linger = 60_000
        self._socket.bind(f"tcp://127.0.0.1:{port or '*'}")
        self.address = self._socket.last_endpoint.decode().replace("tcp", "zmq")
        self._needs_subscriber = kind == zmq.XPUB

    def send(self, *messages):
        if self._needs_subscriber:
            self._needs_subscriber = not self._socket.recv()
        for message in messages:
            self._socket.send_multipart(message if isinstance(message, list) else [message])

    def close(self, linger=None):
        self._context.destroy(linger)


@pytest.fixture
def make_sink(cleanup):
    def make(*arguments):
        cleanup.callback((sink := Sink(*arguments)).close, 0)
        return sink

    return make


@pytest.fixture
def received(name, make_sink):
    """What comes of a sink that sends these messages and closes."""

    def run(messages, settings="?on-close=end", kind=zmq.PUSH, **options):
        sink = make_sink(kind)
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(lambda: (sink.send(*messages), sink.close()))
            with Producing(name, sink.address + settings, **CI16 | options) as producing:
                producing.end(), sending.result()
        return producing

    return run


@pytest.mark.parametrize("kind", [zmq.PUSH, zmq.XPUB], ids=["push", "pub"])
@pytest.mark.parametrize("has_tags", [False, True])
def test_every_message_before_a_close_arrives_and_the_close_is_no_end(received, kind, has_tags):
    parts = [DATA[start : start + 40] for start in range(0, 4000, 40)]
    messages = [tagged(500 + 10 * i, part) if has_tags else part for i, part in enumerate(parts)]
    run = received(messages, "", kind, block_bytes=64)
    assert (run.data, run.is_clean, run.summary["dropped_rows"]) == (DATA, False, 0)
    assert "?on-close=end" in run.failure
    run = received(messages, "?on-close=end", kind)
    assert (run.data, run.is_clean, run.failure) == (DATA, True, None)
    assert run.reader.metadata["live"]


def test_offsets_and_tags_are_followed(received):
    radio = [("rx_time", timestamp(NOON, 0.25)), ("rx_rate", real(10)), ("rx_freq", real(1e8))]
    later = [(133, "rx_freq", real(2e8)), (137, "rx_time", timestamp(NOON + 60, 0))]
    messages = [
        tagged(100, DATA[:40], *((100, *tag) for tag in radio)),
        tagged(110, DATA[40:80], (110, "rx_time", timestamp(NOON + 1, 0.25))),
        tagged(130, DATA[80:120], *later),
        tagged(0, DATA[120:160]),
        tagged(2**63, DATA[160:200]),
    ]
    run = received(messages, sample_rate=None, flush_after=60)
    start, restarted = NOON * 10**9, {"frequency": 2e8, "sender_restarted": True}
    assert [(block.offset, block.time_ns, block.metadata) for block in run.blocks] == [
        (0, start + 250_000_000, {"frequency": 1e8}),
        (30, start + 3_250_000_000, {"frequency": 1e8}),
        (33, start + 3_550_000_000, {"frequency": 2e8}),
        (37, start + 60 * 10**9, {"frequency": 2e8}),
        (40, None, restarted),
        (50, None, restarted),
    ]
    assert run.data == DATA[:200]
    assert (run.reader.metadata["sample_rate"], run.reader.metadata["frequency"]) == (10, 1e8)
    counts = [
        run.summary[key] for key in ("dropped_rows", "sender_dropped_rows", "sender_restarts")
    ]
    assert counts == [10, 10, 2]


def test_the_users_rate_and_start_time_outrank_the_tags(received, caplog):
    first = tagged(0, DATA, (0, "rx_time", timestamp(3, 0)), (0, "rx_rate", real(1e6)))
    run = received([first], start_time=10**18, block_bytes=2000, flush_after=60)
    assert "Give --start-time" in caplog.text
    assert [block.time_ns for block in run.blocks] == [10**18, 10**18 + 50 * 10**9]


def test_a_sender_that_is_slow_to_start_does_not_hold_up_the_ring(name, make_sink, caplog):
    sink = make_sink(zmq.PUSH)
    with Producing(name, sink.address, format="ci16_le", connect_timeout=0, idle_timeout=0) as run:
        sink.send(tagged(0, DATA, (0, "rx_rate", real(1e6))))
        run.end()
    assert (run.data, run.is_clean) == (DATA, True)
    assert "Give --sample-rate" in caplog.text


def test_a_sender_that_comes_back_is_a_restart(name, make_sink):
    sink = make_sink(zmq.PUSH)
    with Producing(name, sink.address + "?on-close=wait", **CI16) as run:
        sink.send(tagged(0, DATA[:40]))
        sink.close()
        run.receive()
        make_sink(zmq.XPUB, sink.address.rpartition(":")[2]).send(DATA[40:80])
        block = run.receive()
    assert (block.offset, block.metadata["sender_restarted"], run.data) == (10, True, DATA[:80])


def test_a_sender_that_stays_away_is_no_clean_end(received):
    run = received([DATA], "?on-close=wait", idle_timeout=1)
    assert (run.data, run.is_clean) == (DATA, False)
    assert "did not come back" in run.failure


def test_a_dropped_block_passes_its_restart_on(name, make_sink):
    sink = make_sink(zmq.PUSH)
    with Producing(name, sink.address, when_full="drop", slots=1, block_bytes=40, **CI16) as run:
        sink.send(*(tagged(offset, DATA[:40]) for offset in (50, 0, 10)))
        wait_until(lambda: ipcpipe.status(name).dropped_rows == 20)
        run.receive()
        sink.send(tagged(20, DATA[:40]))
        block = run.receive()
    assert (block.offset, block.metadata) == (30, {"sender_restarted": True})


def test_streams_with_different_keys_are_never_mixed(received):
    messages = [[b"a", DATA[:40]], [b"ab", DATA[40:80]], [b"a", DATA[80:120]]]
    assert "'a' and 'ab'. Choose one by adding ?key=" in received(messages, kind=zmq.XPUB).failure
    assert received(messages, "?key=a&on-close=end", zmq.XPUB).data == DATA[:40] + DATA[80:120]


def test_a_pub_sink_whose_items_split_rows_needs_tags(received):
    settings = "?item-bytes=2&on-close=end"
    assert "Pass Tags" in received([DATA[2:]], settings, zmq.XPUB).failure
    assert received([tagged(1, DATA[2:])], settings, zmq.XPUB).data == DATA[4:]


def test_vectors_can_be_frames(received):
    run = received([tagged(0, DATA)], format=None, shape="5,2", dtype=">i2")
    np.testing.assert_array_equal(run.samples, np.frombuffer(DATA, ">i2").reshape(-1, 5, 2))


@pytest.mark.parametrize(
    ("message", "words"),
    [(b"abc", "not whole items"), ([DATA, DATA], "2 parts"), (DATA * 2, "broke ZeroMQ's protocol")],
    ids=["ragged", "parts", "too large"],
)
def test_nonsense_aborts_the_ring_after_the_good_rows(received, message, words, monkeypatch):
    monkeypatch.setitem(sink_socket._OPTIONS, zmq.MAXMSGSIZE, len(DATA))
    monkeypatch.setattr(sink_socket, "_RETRY_EVENT_SECONDS", 0.1)
    run = received([DATA, message])
    assert (run.data, run.is_clean) == (DATA, False)
    assert words in run.failure


@pytest.mark.parametrize("peer", ["REP", "rtl_tcp"])
def test_another_kind_of_peer_is_refused(make_sink, peer):
    with senders.tcp_server(senders.GREETING + DATA) as server:
        address = make_sink(zmq.REP).address if peer == "REP" else f"zmq://127.0.0.1:{server.port}"
        with pytest.raises(Failure, match="does not answer as a ZeroMQ PUSH or PUB"):
            open_source(address, Options(format="cu8", connect_timeout=0))


@pytest.mark.parametrize(
    ("settings", "options", "words"),
    [
        ("", {}, "Give --format"),
        ("?tags=maybe", CI16, "Give yes or no"),
        ("?item-bytes=0", CI16, "item size"),
        ("?tag=no", CI16, "only tags, key"),
        ("?tags=no&tags=yes", CI16, "once each"),
        ("?key=a", CI16, "has no key"),
        ("", CI16 | {"gain": "3"}, "no use for --gain"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(make_sink, settings, options, words):
    with pytest.raises(BadUsage, match=words):
        open_source(make_sink(zmq.PUSH).address + settings, Options(**options))


def test_without_pyzmq_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "zmq", None)
    with pytest.raises(Failure, match=r"pip install 'ipcpipe\[zmq\]'"):
        open_source("zmq://127.0.0.1:0", Options())


@pytest.mark.parametrize(("kind", "tagging"), [("push", "bare"), ("pub", "tags")])
def test_a_gnu_radio_flowgraph(name, kind, tagging):
    options = CI16 | dict(format="cf32_le", sample_rate=1e6)
    with (
        senders.flowgraph(kind, tagging, stdin=subprocess.PIPE, bufsize=0) as (graph, port),
        Producing(name, f"zmq://127.0.0.1:{port}", **options) as run,
    ):
        run.receive()
        graph.stdin.write(b"\n")
        while run.blocks[-1].array[-1, 0].real < 99_999:
            run.receive()
        graph.kill()
        run.end()
    zeros = len(run.samples) - 100_000
    assert not run.samples[:zeros].any()
    np.testing.assert_array_equal(run.samples[zeros:, 0], np.arange(100_000) + 1j)
    assert not run.is_clean
    if tagging == "tags":
        blocks = {block.offset - zeros: block for block in run.blocks if block.offset >= zeros}
        assert blocks[0].metadata["sender_restarted"]
        assert 60_001 in blocks
        for row, block in blocks.items():
            assert block.time_ns == NOON * 10**9 + 250_000_000 + 1000 * row
            assert block.metadata["frequency"] == (100e6 if row < 60_001 else 101e6)
