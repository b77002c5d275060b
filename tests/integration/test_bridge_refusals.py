"""What each end of a bridge does with a peer that it must not believe."""

import json
import os
import random
import resource
import socket
import struct
from contextlib import ExitStack

import numpy as np
import pytest
import zmq

import ipcpipe
from ipcpipe_services.net.bridge import contents, wire
from ipcpipe_services.net.bridge.connection import NotLetIn, compare_greetings
from tests.support import bridges as by_hand
from tests.support.bridges import acknowledgement, frame, hello, next_message
from tests.support.rings import PATIENCE, ROWS, send, take, take_all, wait_until


def test_only_a_peer_with_the_key_gets_anything(bridges, make_writer, command, tmp_path, name):
    keys, others, mixed = (tmp_path / each for each in ("keys", "others", "mixed"))
    for made in [command("keygen", folder) for folder in (keys, others, mixed)]:
        assert all(os.stat(each).st_mode & 0o77 == 0 for each in made.end().succeeded()["files"])
    (mixed / "server.key").write_bytes((keys / "server.key").read_bytes())
    writer, tapped = make_writer("cpu", metadata={"target": "a secret"}), bridges.wire()
    server = bridges.serve("--keys", keys)
    subscriber = bridges.subscribe("--keys", keys, port=tapped.port)
    reader = bridges.far_reader()
    tries = [("--keys", others), ("--keys", mixed), ()]
    for stranger in [bridges.subscribe(*each, far=2 + at) for at, each in enumerate(tries)]:
        assert "Give both ends the same --keys" in stranger.end().complaint(1)
    server.says("refused a peer", times=3)
    assert len(ipcpipe.status(name).readers) == 1
    assert [ring for ring in ipcpipe.rings() if name in ring] == [name, reader.name]
    send(writer, 0x41414141)
    writer.close(PATIENCE)
    assert take_all(reader) == [0x41414141]
    subscriber.end().succeeded()
    assert server.end().succeeded()["refused"] == len(server.lines_with("refused")) == 3
    assert server.lines_with("does not have these keys")
    assert len(tapped.passed) > 4 * ROWS
    assert b"AAAAAAAA" not in tapped.passed
    assert b"a secret" not in tapped.passed


def test_a_server_with_no_keys_logs_every_peer_that_has_some(bridges):
    server = bridges.serve()
    for _ in range(25):
        compare_greetings("127.0.0.1", bridges.port, has_keys=False)
        with pytest.raises(NotLetIn, match="it has no keys"):
            compare_greetings("127.0.0.1", bridges.port, has_keys=True)
    server.says("this server has none", times=25)
    server.process.terminate()
    assert server.end().succeeded()["refused"] == 25


def test_each_bad_peer_is_one_log_line_and_the_others_carry_on(bridges, make_writer, name):
    writer, subscriber, server = make_writer("cpu"), bridges.subscribe(), bridges.serve()
    reader, refusals = bridges.far_reader(), []

    def is_refused(why):
        refusals.append(why)
        server.says("refused a peer", times=len(refusals))
        assert why in server.lines_with("refused a peer")[-1]
        send(writer, len(refusals))
        assert take(reader, 1) == [len(refusals)]

    for frames, why in [
        ([frame(by_hand.HELLO, version=2)], "speaks version 2"),
        ([b"\x80\x04K\x01."], "not of ipcpipe's bridge"),
        ([frame(99)], "unknown kind"),
        ([frame(by_hand.HELLO, 0, b"[" * 4000)], "not JSON"),
        ([hello(attempt="1")], "bad attempt"),
        ([hello(resume_seconds=float("nan"))], "resume_seconds"),
        ([hello(group="\x1b[2J")], "a group that it cannot have"),
        ([hello(ring="another")], "wants ring 'another'"),
        ([hello(), b""], "several frames"),
        ([frame(by_hand.BLOCKS)], "out of turn"),
    ]:
        peer = bridges.by_hand()
        for _ in range(3):
            peer.send_multipart(frames)
        kind, _, body, _ = next_message(peer)
        assert (kind, why in json.loads(body)["reason"]) == (by_hand.REFUSED, True)
        is_refused(why)
    bridges.by_hand().send(hello(label="x" * 5000))
    is_refused("too large")
    bridges.by_hand(routing_id=b"mine").send(hello())
    is_refused("routing id")
    with socket.create_connection(("127.0.0.1", bridges.port)) as raw:
        raw.sendall(b"GET / HTTP/1.1\r\n\r\n")
        is_refused("did not speak as a subscriber")
    liar = bridges.by_hand()
    liar.send(hello(label="\x1b[2J"))
    liar.send(acknowledgement(7, 70))
    is_refused("never sent")
    writer.close(PATIENCE)
    assert take_all(reader) == []
    subscriber.end().succeeded()
    assert server.end().succeeded()["refused"] == len(refusals)
    assert "\x1b" not in server.log()


@pytest.mark.long
def test_one_subscribers_trouble_and_a_crowd_of_strangers_end_no_other(
    bridges, make_writer, cleanup
):
    writer, subscriber, server = make_writer("cpu", slots=1), bridges.subscribe(), bridges.serve()
    reader = bridges.far_reader()
    assert "2 slots" in bridges.subscribe("--lossy", far=2).end().complaint(1)
    pid = server.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    most = max(map(int, os.listdir(f"/proc/{pid}/fd"))) + 5
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (most, limits[1]))
    with ExitStack() as crowd:
        for _ in range(30):
            crowd.enter_context(socket.create_connection(("127.0.0.1", bridges.port)))
        wait_until(lambda: len(os.listdir(f"/proc/{pid}/fd")) == most)
        for value in range(100):
            send(writer, value)
            assert take(reader, 1) == [value]
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    writer.close(PATIENCE)
    assert take_all(reader) == []
    subscriber.end().succeeded()
    server.end().succeeded()


def test_no_more_is_sent_than_there_is_credit_for(bridges, make_writer, name):
    writer = make_writer("cpu", slots=64)
    bridges.serve("--batch", 4)
    peer = bridges.by_hand()
    peer.send(hello())
    assert next_message(peer)[0] == by_hand.WELCOME
    writer.wait_for_readers(1, PATIENCE)
    peer.send(acknowledgement(0, 1))
    assert next_message(peer)[:2] == (by_hand.RING, 0)
    send(writer, *range(40))
    peer.send(acknowledgement(1, 3))
    for number in (1, 2):
        kind, got, body, data = next_message(peer)
        first = 4 * (number - 1)
        assert (kind, got) == (by_hand.BLOCKS, number)
        assert struct.unpack_from("<QQQII", body) == (first, first * ROWS, 4 * ROWS, 4, 0)
        assert data == np.arange(first, first + 4, dtype="<i4").repeat(ROWS).tobytes()
    assert ipcpipe.status(name).readers[0].lag == 40
    again = bridges.by_hand()  # The next to be sent is still number 3, or this would be allowed.
    again.send(hello(attempt=2, session="another"))
    again.send(acknowledgement(4, 4))
    assert next_message(again, apart_from=(by_hand.BEAT, by_hand.WELCOME))[0] == by_hand.REFUSED


RING = {"generation": "g", "shape": [4], "dtype": "uint8", "metadata": {}}
RING |= {"loss_mask_shape": None, "offset": 0, "start": 0, "sent_until": 0}
ONE_BLOCK = struct.pack("<QQQIIq?", 0, 0, 4, 1, 0, 0, True)


@pytest.mark.parametrize(
    ("messages", "why"),
    [
        ([[frame(by_hand.RING, 0, RING, version=2)]], "speaks version 2"),
        ([[frame(by_hand.RING, 0, RING | {"dtype": "object"})]], "only numbers"),
        ([[frame(by_hand.RING, 0, RING)], [frame(by_hand.BLOCKS, 1, ONE_BLOCK), b"abc"]], "length"),
        ([[frame(by_hand.RING, 0, RING)], [frame(by_hand.BLOCKS, 2, ONE_BLOCK), b"abcd"]], "order"),
    ],
)
@pytest.mark.long
def test_a_bad_server_is_one_message_and_no_ring(messages, why, bridges, name):
    server, subscriber = bridges.by_hand(zmq.ROUTER), bridges.subscribe(readers=0)
    assert server.poll(1000 * PATIENCE)
    route, _ = server.recv_multipart()
    for frames in [[frame(by_hand.WELCOME, 0, {"session": "s", "resume_seconds": 30})], *messages]:
        server.send_multipart([route, *frames])
    assert why in subscriber.end().complaint(1)
    assert ipcpipe.status(f"{name}-1").state == "absent"


def test_a_damaged_description_is_refused_or_fits_the_ring(make_writer, make_reader):
    writer, rng = make_writer("cpu", loss_mask_shape=(4, 3)), random.Random(1)
    reader, refused = make_reader(batch=2), 0
    for _ in range(2):
        writer.write(np.zeros(ROWS, "int32"), metadata={"a": 1}, loss_mask=np.ones((4, 3), bool))
    whole = contents.describe(reader.receive())
    for _ in range(3000):
        body = bytearray(whole[: rng.choice([len(whole), rng.randrange(1, len(whole))])])
        body[rng.randrange(len(body))] = rng.choice([0, 255, rng.randrange(256)])
        try:
            batch = contents.read_batch(bytes(body), writer)
        except wire.Garbled:
            refused += 1
        else:
            assert batch.rows <= len(batch.times_ns) * ROWS
            assert all(0 <= place < len(batch.times_ns) for place in batch.notes)
    assert 0 < refused < 3000


@pytest.mark.long
def test_bad_usage_names_its_remedy(command, name, tmp_path, cleanup):
    taken = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    at = f"127.0.0.1:{taken.getsockname()[1]}"
    (tmp_path / "server.key_secret").write_text("public-key = short\n")
    subscribe = "produce", name, "--source", f"ring://{at}"
    cases = [
        (("serve", name, f"tcp://0.0.0.0:{taken.getsockname()[1]}"), 2, "--trusted-network"),
        (("serve", name, f"tcp://{at}"), 1, "a free port"),
        (("serve", name, f"tcp://{at}", "--keys", tmp_path), 2, "holds no whole key"),
        (("keygen", tmp_path), 2, "Name another folder"),
        ((*subscribe, "--keys", tmp_path), 2, "client.key_secret"),
        ((*subscribe, "--lossy", "--group", "g"), 2, "Leave one out"),
        ((*subscribe, "--sample-rate", 1), 2, "no use for --sample-rate"),
    ]
    for started, status, words in [(command(*line), *rest) for line, *rest in cases]:
        assert words in started.end().complaint(status)
