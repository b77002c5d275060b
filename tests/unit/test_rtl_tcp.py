import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ipcpipe_services.options import Options
from ipcpipe_services.outcome import BadUsage, Failure
from ipcpipe_services.sources import backlog, connection, open_source
from ipcpipe_services.stopping import Stop
from tests.support.rings import wait_until
from tests.support.senders import GREETING, Producing, free_port, needs, running, tcp_server

DATA = np.random.default_rng(3).bytes(1 << 21)


@pytest.fixture
def server():
    with tcp_server(GREETING) as server:
        server.address = f"rtl_tcp://127.0.0.1:{server.port}"
        yield server


@pytest.mark.parametrize(
    ("options", "commands"),
    [
        ({}, []),
        (dict(gain="auto"), [(3, 0)]),
        (dict(gain="-1", format="cu8"), [(3, 1), (4, -10)]),
        (
            dict(frequency=1090e6, sample_rate=2.4e6, gain="49.6"),
            [(2, 2_400_000), (1, 1_090_000_000), (3, 1), (4, 496)],
        ),
    ],
)
def test_only_what_was_given_is_set_and_known(server, options, commands):
    source = open_source(server.address, Options(**options))
    source.close()
    sent = server.accepted().recv(100, socket.MSG_WAITALL)
    assert list(struct.iter_unpack(">Bi", sent)) == commands
    known = {key: options[key] for key in ("frequency", "sample_rate") if key in options}
    assert source.info.metadata == {"datatype": "cu8", "channels": 1, "live": True, **known}


@pytest.mark.parametrize("ending", ["closed", "reset"])
def test_a_server_that_goes_away_is_no_clean_end(name, server, ending):
    with Producing(name, server.address, flush_after=0) as run:
        client = server.accepted()
        client.sendall(DATA[:1001])
        run.read_rows(500)
        client.sendall(DATA[1001:2001])  # I and Q stay paired after an odd read.
        run.read_rows(1000)
        client.setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", ending == "reset", 0)
        )
        client.close()
        run.end()
    assert (run.data, run.is_clean) == (DATA[:2000], False)
    assert ending in run.failure


def test_a_server_that_falls_silent_is_no_clean_end(name):
    with (
        tcp_server(GREETING + DATA[:1000]) as server,
        Producing(name, f"rtl_tcp://127.0.0.1:{server.port}", idle_timeout=0.1) as run,
    ):
        run.end()
    assert (run.data, run.is_clean) == (DATA[:1000], False)
    assert "Nothing came for 0.1 s" in run.failure


def test_enough_blocks_are_a_clean_end_even_if_the_server_has_gone(name, server):
    with Producing(name, server.address, block_bytes=100, blocks=3, flush_after=60) as run:
        server.accepted().sendall(DATA[:300])
        server.accepted().close()
        run.end()
    assert (run.data, run.is_clean, run.failure) == (DATA[:300], True, None)


@pytest.mark.parametrize("when_full", [None, "drop", "wait"])
def test_what_a_stalled_reader_costs_is_counted(name, server, when_full, monkeypatch):
    monkeypatch.setattr(backlog, "BACKLOG_BYTES", 1 << 16)
    with (
        Producing(name, server.address, block_bytes=1 << 16, slots=2, when_full=when_full) as run,
        ThreadPoolExecutor() as pool,
    ):
        client = server.accepted()
        sending = pool.submit(lambda: (client.sendall(DATA), client.shutdown(socket.SHUT_WR)))
        if when_full != "wait":
            wait_until(lambda: run.source._backlog.is_closed)  # All is read, with the ring full.
        run.end(), sending.result()
    for block in run.blocks:
        assert block.array.tobytes() == DATA[2 * block.offset :][: block.array.size]
    assert run.summary["rows"] + run.summary["dropped_rows"] == len(DATA) // 2
    assert (run.summary["dropped_rows"] == 0) == (when_full == "wait")


def test_rows_after_a_pause_carry_the_time_that_they_came(name, server, monkeypatch):
    monkeypatch.setattr(connection, "_PAUSE_SECONDS", 0)
    with Producing(name, server.address, flush_after=0) as run:
        for _ in range(2):
            server.accepted().sendall(DATA[:100])
            block = run.receive()
    assert block.metadata == {"after_pause": True}
    assert block.time_ns is not None


@pytest.mark.parametrize(
    ("greeting", "words"),
    [(b"SSH-2.0\x1b[2J\r\n", "is not an rtl_tcp server"), (b"RT", "one at a time")],
)
def test_another_kind_of_server_is_refused(greeting, words):
    with tcp_server(greeting) as server, pytest.raises(Failure, match=words):
        open_source(f"rtl_tcp://127.0.0.1:{server.port}", Options(connect_timeout=0))


@pytest.mark.parametrize("scheme", ["rtl_tcp", "zmq"])
def test_an_absent_sender_is_a_failure_and_the_wait_for_it_can_be_stopped(scheme):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"{scheme}://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(Failure, match=f"cannot connect to {address}: .*--connect-timeout"):
            open_source(address, Options(format="cu8", connect_timeout=0))
        (stop := Stop()).request()
        with pytest.raises(InterruptedError):
            open_source(address, Options(format="cu8", connect_timeout=float("inf")), stop)


@pytest.mark.parametrize(
    ("rest", "options", "words"),
    [
        ("", {}, "not a host and a port"),
        (":99999", {}, "not a host and a port"),
        (":PORT/x", {}, "not a host and a port"),
        (":PORT?gain=3", {}, "takes nothing"),
        (":PORT", dict(format="ci8"), "one channel of cu8"),
        (":PORT", dict(frequency=5e9), "whole hertz"),
        (":PORT", dict(sample_rate=1e6 + 0.5), "whole hertz"),
        (":PORT", dict(gain="nan"), "not decibels"),
        (":PORT", dict(shape="4,4"), "no use for --shape"),
    ],
)
def test_what_rtl_tcp_cannot_do_is_refused(server, rest, options, words):
    address = "rtl_tcp://127.0.0.1" + rest.replace("PORT", str(server.port))
    with pytest.raises(BadUsage, match=words):
        open_source(address, Options(**options))


def test_a_rate_that_a_dongle_would_ignore_gets_a_warning(server, caplog):
    open_source(server.address, Options(sample_rate=500e3)).close()
    assert "keeps its old rate" in caplog.text


@needs("rtl_433")
def test_rtl_433_as_the_server(name, tmp_path):
    """It sends only its newest buffer, so each is given to it when the last has arrived."""
    port, size = free_port(), 1 << 18
    command = ["rtl_433", "-c", 0, "-R", 0, "-r", "cu8:-", "-F", f"rtl_tcp:127.0.0.1:{port}"]
    tuning = dict(frequency=433.92e6, sample_rate=250e3, gain="20.7", connect_timeout=60)
    with (
        (tmp_path / "log").open("w") as log,
        running(*command, stdin=subprocess.PIPE, stderr=log, bufsize=0) as rtl_433,
        Producing(name, f"rtl_tcp://127.0.0.1:{port}", block_bytes=size, **tuning) as run,
    ):
        for end in range(size, 4 * size, size):
            rtl_433.stdin.write(DATA[end - size : end])
            run.read_rows(end // 2)
        wait_until(lambda: "SET_GAIN with 207" in (tmp_path / "log").read_text())
        rtl_433.stdin.close()
        run.end()
    assert run.data[: 3 * size] == DATA[: 3 * size]
    assert "SET_FREQ with 433920000" in (tmp_path / "log").read_text()
    assert not run.is_clean
