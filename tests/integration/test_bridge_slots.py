"""A server sends rows from where they lie, so none may leave once their slot has been released."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
import zmq

import ipcpipe
from ipcpipe_services.net.bridge.outlet import Pieces
from tests.support import bridges as by_hand
from tests.support.bridges import acknowledgement, hello, next_message
from tests.support.rings import PATIENCE, full, wait_until

ROWS, SLOTS, PIECES = 1 << 20, 8, 4  # Of a block. The ring is more than the kernel will buffer.
MESSAGES = 1 + SLOTS * PIECES


@pytest.fixture
def writer(name, cleanup):
    made = ipcpipe.create(name, ROWS, "int32", slots=SLOTS, device="cpu")
    cleanup.callback(made.abort)
    return made


def go_round(writer, first_value):
    for value in range(first_value, first_value + SLOTS):
        writer.write(full(value, ROWS), PATIENCE)


class Clogged:
    """A subscriber that has credit for a whole ring of the values from 0, and has read little."""

    def __init__(self, bridges, writer, **said):
        self.peer = bridges.by_hand(rcvhwm=1, rcvbuf=1 << 16)
        self._monitor = self.peer.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self.peer.send(hello(**said))
        self.session = json.loads(next_message(self.peer)[2])["session"]
        writer.wait_for_readers(1, PATIENCE)
        go_round(writer, 0)
        self.peer.send(acknowledgement(0, MESSAGES))
        assert next_message(self.peer)[0] == by_hand.RING
        assert next_message(self.peer)[:2] == (by_hand.BLOCKS, 1)

    def check_all_that_is_left(self):
        poller = zmq.Poller()
        poller.register(self.peer, zmq.POLLIN)
        poller.register(self._monitor, zmq.POLLIN)
        while self.peer in (ready := dict(poller.poll(1000 * PATIENCE))):
            kind, number, _, data = next_message(self.peer, apart_from=())
            if kind in (by_hand.BLOCKS, by_hand.MORE):
                assert np.unique(np.frombuffer(data, "int32")).tolist() == [(number - 1) // PIECES]
        assert self._monitor in ready


def take_over(bridges, **said):
    """Have the whole ring on another connection, and so free its slots."""
    peer = bridges.by_hand()
    peer.send(hello(attempt=2, **said))
    peer.send(acknowledgement(0, MESSAGES))
    assert next_message(peer)[0] == by_hand.WELCOME
    assert [next_message(peer)[1] for _ in range(MESSAGES)] == list(range(MESSAGES))
    peer.send(acknowledgement(MESSAGES, MESSAGES))


@pytest.mark.parametrize(
    "how",
    [pytest.param("silence", marks=pytest.mark.long), "bye", "a lie", "resume", "takeover", "stop"],
)
def test_a_connection_that_is_left_behind_gets_no_later_bytes(how, bridges, writer):
    server = bridges.serve()
    clogged = Clogged(bridges, writer, resume_seconds=2 if how == "silence" else None)
    if how == "bye":
        clogged.peer.send(acknowledgement(0, 0, by_hand.BYE))
    elif how == "a lie":
        clogged.peer.send(acknowledgement(MESSAGES + 1, 0))
    elif how == "resume":
        take_over(bridges, session=clogged.session)
    elif how == "takeover":
        take_over(bridges, token="2")
    elif how == "stop":
        server.signal(signal.SIGTERM)
    go_round(writer, 100)
    clogged.check_all_that_is_left()


def fail_a_session(bridges, writer, *, group=None, has_ended=False):
    """With a block unacknowledged. Returns as soon as its connection has been cut."""
    peer = bridges.by_hand()
    monitor = peer.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    peer.send(hello(group=group))
    peer.send(acknowledgement(0, MESSAGES))
    writer.wait_for_readers(1, PATIENCE)
    writer.write(full(0, ROWS), PATIENCE)
    if has_ended:
        with pytest.raises(ipcpipe.RingTimeout):
            writer.close(0)
    while next_message(peer)[0] != (by_hand.END if has_ended else by_hand.BLOCKS):
        pass
    peer.send(acknowledgement(MESSAGES, 0))
    assert monitor.poll(1000 * PATIENCE)


def is_told_why(peer, **said):
    peer.send(hello(attempt=2, **said))
    kind, _, body, _ = next_message(peer)
    return kind == by_hand.REFUSED and b"never sent" in body


@pytest.mark.parametrize("group", [None, "g"])
def test_a_failed_sessions_subscriber_learns_why_and_its_next_run_is_served(group, bridges, writer):
    """The cut swallows the refusal, and a failure must not pass for a broken link."""
    server, again, restarted = bridges.serve(), bridges.by_hand(), bridges.by_hand()
    fail_a_session(bridges, writer, group=group)
    restarted.send(hello(group=group, token="2"))
    assert next_message(restarted)[0] == by_hand.WELCOME
    assert is_told_why(again, group=group)
    server.signal(signal.SIGTERM)
    assert server.end().succeeded()["refused"] == len(server.lines_with("refused")) == 1
    assert len(server.lines_with(f"may lack the {ROWS:,} rows")) == (group is not None)


@pytest.mark.long
def test_a_server_whose_stream_has_ended_stays_to_say_why_a_session_failed(bridges, writer):
    server = bridges.serve()
    fail_a_session(bridges, writer, has_ended=True)
    server.says("refused a peer")
    assert is_told_why(bridges.by_hand())
    assert server.end().succeeded()["refused"] == 1


def test_a_frame_is_used_again_however_many_lengths_came_before():
    pieces, slot = Pieces(), np.zeros(3 << 19, np.uint8)
    for nbytes in range(1 << 16, (1 << 16) + 10_000):
        assert [piece.nbytes for piece in pieces.of(slot[:nbytes])] == [nbytes]
    assert pieces.of(slot) == pieces.of(slot)


def maps_a_ring_that_is_gone(server, name):
    lines = Path(f"/proc/{server.process.pid}/maps").read_text().splitlines()
    return any(name in line and line.endswith("(deleted)") for line in lines)


def test_a_clogged_connection_does_not_keep_the_rings_memory(bridges, writer):
    server = bridges.serve("--reconnect")
    clogged = Clogged(bridges, writer)
    with pytest.raises(ipcpipe.RingTimeout):
        writer.close(0)
    assert maps_a_ring_that_is_gone(server, writer.name)
    clogged.peer.send(acknowledgement(0, 0, by_hand.BYE))
    wait_until(lambda: not maps_a_ring_that_is_gone(server, writer.name))


@pytest.mark.parametrize("options", [(), ("--lossy",)])
def test_blocks_of_any_length_come_round_whole_and_their_ring_is_let_go(options, bridges, writer):
    """Frames are used again, for whatever lies at their addresses by then."""
    server = bridges.serve("--reconnect")
    bridges.subscribe(*options)
    reader = bridges.far_reader()
    for value in range(3 * SLOTS):
        rows = (ROWS, ROWS // 4 + 1, 20_000, ROWS - 1, 7)[value % 5]
        writer.write(full(value, rows), PATIENCE)
        with reader.receive(PATIENCE) as block:
            assert np.array_equal(block.array, full(value, rows))
    writer.close(PATIENCE)
    wait_until(lambda: not maps_a_ring_that_is_gone(server, writer.name))
