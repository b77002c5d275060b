"""`serve` and `produce --source ring://`, as real processes on loopback."""

import signal
import socket

import numpy as np
import pytest

import ipcpipe
from tests.support.rings import PATIENCE, ROWS, full, send, take, take_all, value_of, wait_until


def everything_in(reader):
    """Block by block, however the reader batches."""
    seen = []
    for block in reader:
        mask = block.loss_mask
        seen.append(
            (block.parts, block.array.view("u1").tobytes(), mask is not None and mask.tolist())
        )
    return seen, reader.totals, reader.end_offset


def write_at_random(writer, blocks, seed):
    rng, step = np.random.default_rng(seed), writer.shape[0]
    while writer.totals.blocks < blocks:
        if rng.random() < 0.1:
            writer.skip(int(rng.integers(1, 3 * step)))
        with writer.claim(PATIENCE, blocks=int(rng.integers(1, 9))) as block:
            room = block.array.reshape(-1).view(np.uint8)
            room[:] = np.frombuffer(rng.bytes(len(room)), np.uint8)
            if rng.random() < 0.3:
                block.rows = int(rng.choice([0, rng.integers(block.rows)]))
            for place, part in enumerate(block.parts):
                if rng.random() < 0.4:
                    part.time_ns = int(rng.integers(-(2**61), 2**61))
                if rng.random() < 0.2:
                    part.metadata = {"at": place, "text": "é<\n", "list": [0.1, None]}
                if not writer.loss_mask_shape and block.rows > place * step and rng.random() < 0.2:
                    part.missing_rows = 1
            if writer.loss_mask_shape and rng.random() < 0.5:
                times, inputs = writer.loss_mask_shape
                block.loss_mask = rng.random((block.count * times, inputs)) < 0.1
    writer.skip(5)


FIELDS = np.dtype({"names": ["t", "é"], "formats": ["i8", ("u1", (3, 2))], "itemsize": 16})
RINGS = {
    "small blocks": ((64, 2), "int16", {"metadata": {"sample_rate": 1e6, "a": {"b": "é"}}}, 600),
    "masks": ((60, 3), "complex64", {"loss_mask_shape": (5, 3), "offset": 2**40}, 300),
    "fields": ((7,), FIELDS, {"slots": 9}, 100),
    "several messages each": (((5 << 18) + 1,), "float16", {"slots": 3}, 25),
}


@pytest.mark.parametrize("kind", [*RINGS])
def test_far_readers_cannot_tell_the_difference(kind, bridges, name, cleanup, in_thread):
    shape, dtype, options, blocks = RINGS[kind]
    subscribers = [bridges.subscribe(far=1), bridges.subscribe("--slots", 5, far=2)]
    server = bridges.serve()
    writer = cleanup.enter_context(ipcpipe.create(name, shape, dtype, device="cpu", **options))
    readers = [cleanup.enter_context(ipcpipe.attach(name)), *map(bridges.far_reader, (1, 2))]
    forms = [(r.shape, r.dtype, r.metadata, r.loss_mask_shape, r.offset) for r in readers]
    assert forms[0] == forms[1] == forms[2]
    results = [in_thread(everything_in, reader) for reader in readers]
    write_at_random(writer, blocks, seed=1)
    writer.close(PATIENCE)
    near, *far = [each.result(PATIENCE) for each in results]
    assert far == [near, near]
    for subscriber in subscribers:
        summary = subscriber.end().succeeded()
        assert (summary["rows"], summary["dropped_rows"]) == (near[1].rows, near[1].dropped_rows)
    assert server.end().succeeded()["rows"] == 2 * near[1].rows


@pytest.mark.parametrize("fill", ["host", "device"])
def test_it_goes_from_one_gpu_ring_to_another(fill, cuda, bridges, make_writer, in_thread):
    writer, subscriber = make_writer(cuda, fill=fill), bridges.subscribe(device=cuda)
    bridges.serve()
    reader = bridges.far_reader()
    values = in_thread(take_all, reader)
    send(writer, *range(100))
    writer.close(PATIENCE)
    assert values.result(PATIENCE) == list(range(100))
    assert subscriber.end().succeeded()["device"] == reader.device != "cpu"


@pytest.mark.long
def test_a_slow_far_reader_holds_the_writer_and_is_never_given_up(bridges, make_writer, name):
    writer, subscriber = make_writer("cpu"), bridges.subscribe("--slots", 2)
    server, wire = bridges.serve("--resume-seconds", 1), bridges.wire()
    reader = bridges.far_reader()
    # The time that a really silent one takes to be given up is the measure of the pause.
    bridges.subscribe("--lossy", far=2, port=wire.port, readers=0)
    server.says("subscribed, lossy")
    send(writer, *range(6))
    wire.cut()
    server.says("was silent")
    (seat,) = ipcpipe.status(name).readers
    assert (seat.label, seat.holds_writer) == (f"{socket.gethostname()} (127.0.0.1)", True)
    assert take(reader, 6) == list(range(6))
    writer.close(PATIENCE)
    assert take_all(reader) == []
    assert subscriber.end().succeeded()["new_seats"] == 0


def test_a_lossy_host_never_holds_the_writer_and_counts_what_it_misses(bridges, make_writer):
    writer, subscriber = make_writer("cpu", slots=16), bridges.subscribe("--lossy", "--slots", 2)
    bridges.serve()
    reader = bridges.far_reader()
    send(writer, *range(2000), timeout=0)
    writer.close(0)
    assert all(value_of(block.array) * ROWS == block.offset for block in reader)
    assert 0 < reader.totals.rows < 2000 * ROWS == reader.totals.rows + reader.totals.dropped_rows
    subscriber.end().succeeded()


def offsets_in(reader):
    seen = [(value_of(block.array), block.offset) for block in reader]
    assert all(offset == value * ROWS for value, offset in seen)
    return [value for value, _ in seen]


def test_a_group_gets_every_block_once_even_as_a_host_leaves(bridges, make_writer, in_thread):
    writer = make_writer("cpu", slots=16)
    hosts = [bridges.subscribe("--group", "g", "--slots", 2, far=far) for far in (1, 2)]
    bridges.serve()
    readers = [bridges.far_reader(1), bridges.far_reader(2)]
    # Neither is read yet, so each has its ring full and two more blocks waiting.
    send(writer, *range(8))
    wait_until(lambda: [each.lag for each in ipcpipe.status(writer.name).readers] == [2, 2])
    wait_until(lambda: all(ipcpipe.status(each.name).blocks == 2 for each in readers))
    hosts[0].signal(signal.SIGTERM)
    shares = [in_thread(offsets_in, reader) for reader in readers]
    send(writer, *range(8, 300))
    writer.close(PATIENCE)
    first, second = (each.result(PATIENCE) for each in shares)
    assert len(first) >= 4
    assert sorted(first + second) == list(range(300))
    hosts[0].end().succeeded()
    summary = hosts[1].end().succeeded()
    assert summary["rows"] + summary["dropped_rows"] == 300 * ROWS


@pytest.mark.long
def test_a_late_host_starts_where_it_joins_and_can_stop_early(bridges, make_writer):
    writer = make_writer("cpu")
    send(writer, *range(10))
    subscriber, server = bridges.subscribe("--blocks", 2), bridges.serve()
    reader = bridges.far_reader()
    send(writer, *range(10, 30))
    assert offsets_in(reader) == [10, 11]
    assert subscriber.end().succeeded()["dropped_rows"] == 0
    writer.close(PATIENCE)
    assert server.end().succeeded()["given_up"] == 0


@pytest.mark.parametrize("lost", ["blocks", "acknowledgements"])
def test_a_broken_connection_loses_and_repeats_nothing(lost, bridges, make_writer, name):
    writer, wire = make_writer("cpu"), bridges.wire()
    subscriber, server = bridges.subscribe(port=wire.port), bridges.serve()
    reader = bridges.far_reader()
    send(writer, 0)
    assert take(reader, 1) == [0]
    wait_until(lambda: ipcpipe.status(name).readers[0].lag == 0)
    wire.cut() if lost == "blocks" else wire.cut_towards_server()
    send(writer, 1, 2, 3, 4)
    early = [] if lost == "blocks" else take(reader, 4)
    with pytest.raises(ipcpipe.RingTimeout):
        send(writer, 5, timeout=0)
    wire.reset()
    wire.mend()
    send(writer, 5)
    writer.close(PATIENCE)
    assert early + take_all(reader) == [1, 2, 3, 4, 5]
    assert subscriber.end().succeeded()["resumes"] == server.end().succeeded()["resumes"] == 1


@pytest.mark.long
def test_a_long_cut_frees_the_writer_and_leaves_a_gap_and_no_wrong_byte(bridges, name, cleanup):
    """The slots of what was queued behind the cut are filled again before it is mended."""
    rows, wire = 1 << 20, bridges.wire()
    writer = cleanup.enter_context(ipcpipe.create(name, rows, "int32", slots=8, device="cpu"))
    subscriber = bridges.subscribe("--slots", 16, port=wire.port)
    server = bridges.serve("--resume-seconds", 1)
    reader = bridges.far_reader()
    wire.cut_towards_subscriber()
    for value in range(8):
        writer.write(full(value, rows), PATIENCE)
    wire.cut()
    subscriber.signal(signal.SIGSTOP)  # So that it keeps the connection.
    for value in range(8, 20):
        writer.write(full(value, rows), PATIENCE)
    wire.mend()
    subscriber.signal(signal.SIGCONT)
    subscriber.says("new seat")
    writer.wait_for_readers(1, PATIENCE)
    writer.write(full(20, rows), PATIENCE)
    writer.close(PATIENCE)
    seen = [(value_of(block.array), block.offset // rows) for block in reader]
    assert all(value == place for value, place in seen)
    assert seen[-1] == (20, 20)
    assert reader.totals.dropped_rows == (21 - len(seen)) * rows > 0
    assert server.end().succeeded()["given_up"] >= 1


def test_a_writers_crash_is_a_crash_there_too(bridges, make_writer):
    writer, subscriber, server = make_writer("cpu"), bridges.subscribe(), bridges.serve()
    reader = bridges.far_reader()
    send(writer, 0, 1)
    writer.abort()
    assert take(reader, 2) == [0, 1]
    with pytest.raises(ipcpipe.WriterLost):
        take(reader, 1)
    assert reader.end_offset is None
    assert "aborted before block 2" in subscriber.end().complaint(1)
    assert "aborted before block 2" in server.end().complaint(1)


@pytest.mark.long
def test_with_reconnect_each_writer_has_its_twin(bridges, make_writer, in_thread):
    first = make_writer("cpu", metadata={"run": 1})
    bridges.subscribe()
    bridges.serve("--reconnect")
    reader = bridges.far_reader(reconnect="on_crash")
    fields = ((value_of(b.array), b.restarted, b.dropped_rows, reader.metadata) for b in reader)
    seen = in_thread(list, fields)
    send(first, 0)
    first.abort()
    second = make_writer("cpu", metadata={"run": 2}, offset=3 * ROWS)
    assert first.generation != second.generation
    second.wait_for_readers(1, PATIENCE)
    send(second, 3)
    second.close(PATIENCE)
    assert seen.result(PATIENCE) == [(0, False, 0, {"run": 1}), (3, True, 2 * ROWS, {"run": 2})]


@pytest.mark.long
def test_a_dead_server_is_a_gap_if_it_comes_back_and_a_crash_if_not(bridges, make_writer):
    writer, server = make_writer("cpu"), bridges.serve("--resume-seconds", 1)
    subscriber = bridges.subscribe("--connect-timeout", 4)
    reader = bridges.far_reader()
    send(writer, 0)
    assert take(reader, 1) == [0]
    subscriber.signal(signal.SIGSTOP)  # Its time-out is not to race the server's start.
    server.kill()
    send(writer, *range(1, 10))
    server = bridges.serve("--resume-seconds", 1)
    subscriber.signal(signal.SIGCONT)
    writer.wait_for_readers(1, PATIENCE)
    send(writer, 10)
    with reader.receive(PATIENCE) as block:
        assert (value_of(block.array), block.dropped_rows) == (10, 9 * ROWS)
    server.signal(signal.SIGTERM)
    with pytest.raises(ipcpipe.WriterLost):
        take(reader, 1)
    assert "cut short" in subscriber.end().complaint(1)


@pytest.mark.parametrize("meanwhile", ["nothing", "a second death", "a cleaning"])
@pytest.mark.long
def test_a_restarted_subscriber_has_its_seat_back(meanwhile, bridges, make_writer, name, in_thread):
    writer, wire = make_writer("cpu"), bridges.wire()
    subscriber, server = bridges.subscribe("--slots", 2, port=wire.port), bridges.serve()
    reader = bridges.far_reader(reconnect="on_crash")
    send(writer, 0)
    assert take(reader, 1) == [0]
    wait_until(lambda: ipcpipe.status(name).readers[0].lag == 0)
    wire.cut_towards_server()
    send(writer, 1, 2, 3, 4)  # Two are published and never acknowledged, and two must wait.
    wait_until(lambda: ipcpipe.status(reader.name).blocks == 3)
    subscriber.kill()
    if meanwhile == "a second death":
        subscriber = bridges.subscribe(readers=2)
        subscriber.says("waiting for readers")
        subscriber.kill()
    elif meanwhile == "a cleaning":
        ipcpipe.clean(reader.name)
    subscriber, expected = bridges.subscribe(), [1, 2] + [3, 4] * (meanwhile != "a cleaning")
    values = in_thread(take_all, reader)
    writer.close(PATIENCE)
    assert values.result(PATIENCE) == expected
    # With no ring to say how far the last run got, none of what it was sent may be published.
    lost = 4 * ROWS * (meanwhile == "a cleaning")
    assert subscriber.end().succeeded()["dropped_rows"] == lost
    assert server.end().succeeded()["subscribers"] == 1


@pytest.mark.long
def test_a_member_stopped_before_it_has_readers_acknowledges_nothing(bridges, make_writer, name):
    writer, server = make_writer("cpu", slots=16), bridges.serve()
    subscriber = bridges.subscribe("--group", "g")
    subscriber.says("waiting for readers")
    send(writer, 0, 1)
    wait_until(lambda: ipcpipe.status(name).readers[0].lag == 2)
    subscriber.signal(signal.SIGTERM)
    assert subscriber.end().succeeded()["blocks"] == 0
    writer.close(PATIENCE)
    assert server.end().succeeded()["unacknowledged_rows"] == 2 * ROWS


@pytest.mark.long
def test_a_frozen_subscriber_tries_again_however_long_it_was(bridges, make_writer):
    writer, server = make_writer("cpu"), bridges.serve("--resume-seconds", 2)
    subscriber = bridges.subscribe("--connect-timeout", 0.5, readers=0)
    bridges.far_reader()
    subscriber.signal(signal.SIGSTOP)
    server.says("was silent")
    subscriber.signal(signal.SIGCONT)
    subscriber.says("new seat")
    writer.wait_for_readers(1, PATIENCE)
    writer.close(PATIENCE)
    subscriber.end().succeeded()


@pytest.mark.long
def test_a_reader_that_pauses_for_a_minute_loses_nothing(bridges, make_writer, in_thread):
    writer, subscriber, _ = make_writer("cpu"), bridges.subscribe("--slots", 4), bridges.serve()
    reader = bridges.far_reader()
    send(writer, *range(8))
    with pytest.raises(ipcpipe.RingTimeout):
        send(writer, 8, timeout=60)
    values = in_thread(take_all, reader)
    send(writer, *range(8, 50))
    writer.close(PATIENCE)
    assert values.result(PATIENCE) == list(range(50))
    summary = subscriber.end().succeeded()
    assert summary["resumes"] == summary["new_seats"] == summary["dropped_rows"] == 0
