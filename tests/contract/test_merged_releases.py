"""A quick run of releases shares one record, and still protects every slot."""

import itertools
import math
import random
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

import ipcpipe
from ipcpipe._backends.cuda import alarm, releases
from tests.support import gpu
from tests.support.interrupts import interrupt_at
from tests.support.peer import PeerError
from tests.support.rings import PATIENCE, send, take, value_of, wait_until

SLOTS, RUN = 64, 4

ALWAYS_QUICK_AND_NO_ALARM = """
    from ipcpipe._backends.cuda import alarm, releases
    releases._QUICK = float("inf")
    alarm.sleep = lambda _: time.sleep(1000)
"""


@pytest.fixture
def runs(cuda, monkeypatch):
    """Every release counts as quick. Gives the length of each run, and a hold on the alarm."""
    lengths, timer = [], threading.Event()
    flush = releases.Releases.flush

    def counting(self):
        if self._run:
            lengths.append(self._run)
        flush(self)

    monkeypatch.setattr(releases, "_QUICK", math.inf)
    monkeypatch.setattr(releases.Releases, "flush", counting)
    monkeypatch.setattr(alarm, "sleep", lambda _: timer.wait())
    yield SimpleNamespace(lengths=lengths, timer=timer)
    timer.set()


@pytest.fixture
def full_ring(runs, make_peer, make_reader):
    """A reader here, and in another process a writer that has filled every slot."""
    writer = make_peer()
    writer(f"writer = small_ring(name, 'cuda', slots={SLOTS})")
    reader = make_reader()
    writer(f"send(writer, *range({SLOTS})); gpu.cupy().cuda.runtime.deviceSynchronize()")
    yield writer, reader
    writer("writer.abort()")


def queue_a_copy(reader, stream):
    with stream, reader.receive(PATIENCE) as block:
        return gpu.snapshot(block.array)


def assert_is_held_up(writer):
    with pytest.raises(PeerError, match=r"RingTimeout.*in its queued GPU work"):
        writer("writer.claim(timeout=0.05)")


@pytest.mark.parametrize("count", [1, RUN], ids=["unrecorded", "recorded"])
def test_a_writer_cannot_overtake_a_run(count, runs, full_ring):
    (writer, reader), gate = full_ring, gpu.Gate()
    with gate:
        seen = [queue_a_copy(reader, gate.stream) for _ in range(count)]
        assert runs.lengths == [RUN] * (count // RUN)
        assert_is_held_up(writer)
    runs.timer.set()
    writer(f"send(writer, *range(100, {100 + count}))")
    assert [value_of(each) for each in seen] == list(range(count))


@pytest.mark.parametrize("slow", range(RUN))
def test_a_run_covers_the_stream_of_each_of_its_blocks(slow, full_ring):
    (writer, reader), gate, quick = full_ring, gpu.Gate(), gpu.new_stream()
    with gate:
        seen = [queue_a_copy(reader, gate.stream if n == slow else quick) for n in range(RUN)]
        assert_is_held_up(writer)
    writer(f"send(writer, *range(100, {100 + RUN}))")
    assert [value_of(each) for each in seen] == list(range(RUN))


def test_a_late_record_does_not_wait_for_later_kernels(runs, full_ring):
    (writer, reader), gate = full_ring, gpu.Gate()
    queue_a_copy(reader, gate.stream)
    gate.stream.synchronize()
    with gate:
        runs.timer.set()
        writer("send(writer, 100, timeout=5)")
    assert runs.lengths == [1]


def test_a_writer_in_the_same_thread_is_not_left_waiting(runs, make_writer, make_reader):
    writer, reader = make_writer("cuda", slots=SLOTS), make_reader()
    send(writer, *range(SLOTS))
    assert take(reader, 2) == [0, 1]
    assert ipcpipe.status(writer.name).readers[0].lag == SLOTS - 2
    runs.timer.set()
    send(writer, 100, 101)


@pytest.mark.parametrize("then", ["leaves one untouched", "holds two", "slows down"])
def test_a_run_ends_without_the_alarm_when_the_reader(then, runs, full_ring, monkeypatch):
    writer, reader = full_ring
    assert take(reader, 2) == [0, 1]
    if then == "leaves one untouched":
        reader.receive(PATIENCE).release()
    elif then == "holds two":
        reader.receive(PATIENCE), reader.receive(PATIENCE)
    else:
        monkeypatch.setattr(releases, "_QUICK", 0)
        take(reader, 1)
    writer("send(writer, 100, 101)")
    assert runs.lengths == [2]


def test_a_release_out_of_order_protects_the_older_slot(runs, full_ring):
    (writer, reader), gate = full_ring, gpu.Gate()
    older = reader.receive(PATIENCE)
    assert take(reader, 1) == [1]
    with gate:
        with gate.stream, older:
            seen = gpu.snapshot(older.array)
        queue_a_copy(reader, gate.stream)
        reader.receive(PATIENCE).release()
        assert runs.lengths == [2]
        assert_is_held_up(writer)
    assert value_of(seen) == 0


def test_close_waits_for_the_kernels_of_an_unrecorded_run(runs, full_ring, in_thread):
    (writer, reader), gate = full_ring, gpu.Gate()
    with gate:
        seen = queue_a_copy(reader, gate.stream)
        closing = in_thread(reader.close)
        wait_until(lambda: runs.lengths)
        assert_is_held_up(writer)
    closing.result(PATIENCE)
    writer("send(writer, 100)")
    assert value_of(seen) == 0


def test_a_lossy_reader_records_each_release(runs, make_writer, make_reader):
    writer, reader = make_writer("cuda", slots=SLOTS), make_reader(lossy=True)
    for value in range(2 * RUN):
        send(writer, value)
        assert take(reader, 1) == [value]
    assert not runs.lengths


def test_a_death_in_a_run_holds_up_neither_writer_nor_successor(cuda, make_writer, make_peer):
    writer, victim, successor = make_writer(cuda, slots=SLOTS), make_peer(), make_peer()
    victim(ALWAYS_QUICK_AND_NO_ALARM)
    victim("reader = ipcpipe.attach(name)")
    send(writer, *range(SLOTS))
    assert victim("take(reader, 1)") == [0]
    with pytest.raises(ipcpipe.RingTimeout):
        writer.claim(timeout=0.05)
    victim.kill()
    successor("reader = ipcpipe.attach(name)")
    send(writer, *range(SLOTS))
    successor(f"for _ in range({SLOTS}): reader.receive().release()")
    send(writer, *range(SLOTS))


def test_ctrl_c_anywhere_in_a_run_strands_no_block(runs, make_writer, name):
    writer = make_writer("cuda", slots=SLOTS)
    runs.timer.set()
    for step in itertools.count():
        with ipcpipe.attach(name) as reader:
            send(writer, *range(SLOTS))
            block = reader.receive()
            assert value_of(block.array) == 0
            if not interrupt_at(step, block.release):
                break
            block.release()
            writer.claim(PATIENCE).discard()
    assert step > 12


def test_a_closed_reader_leaves_no_thread(cuda, make_writer, make_reader):
    make_writer(cuda, slots=SLOTS)
    before = set(threading.enumerate())
    reader = make_reader()
    (thread,) = [each for each in set(threading.enumerate()) - before if "alarm" in each.name]
    reader.close()
    thread.join(PATIENCE)
    assert not thread.is_alive()


@pytest.mark.parametrize("lookahead", [0, 3])
def test_slow_kernels_on_mixed_streams_never_see_a_later_lap(lookahead, runs, make_peer, name):
    rng, streams, seen, held = random.Random(7), [gpu.new_stream() for _ in range(3)], {}, []
    writer = make_peer()
    writer(f"writer = small_ring(name, 'cuda', slots={SLOTS})")
    runs.timer.set()
    with ipcpipe.attach(name, lookahead=lookahead) as reader, suppress(ipcpipe.EndOfStream):
        writer.start(f"send(writer, *range({10 * SLOTS})); writer.close()")
        while True:
            held.append(reader.receive(PATIENCE))
            while held and (rng.random() < 0.9 or len(held) > 3):
                with rng.choice(streams), held.pop(rng.randrange(len(held))) as block:
                    if rng.random() < 0.9:
                        gpu.dawdle(rng.choice([0, 0, 0, 0.004]))
                        seen[block.seq] = gpu.snapshot(block.extended)
    writer.result()
    assert len(seen) > 8 * SLOTS
    for seq, copy in seen.items():
        found = gpu.host(copy)
        assert set(found[: reader.shape[0]]) == {seq}
        assert set(found[reader.shape[0] :]) <= {seq + 1}
