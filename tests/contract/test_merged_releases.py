"""A quick run of releases shares one record, and still protects every slot."""

import itertools
import math
import random
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

import ipcpipe
from ipcpipe._devices.interface import DeviceError
from tests.support import faults, gpu
from tests.support.faults import Point
from tests.support.interrupts import interrupt_at
from tests.support.peer import PeerError
from tests.support.rings import PATIENCE, send, take, value_of

SLOTS, RUN = 64, 4
QUEUED, UNRECORDED = "in its queued GPU work", "has not yet passed that on"
QUICK_SECONDS = "ipcpipe._devices.cuda.releases.QUICK_SECONDS"

ALWAYS_QUICK_AND_NO_TIMER = """
    from ipcpipe._devices.cuda import releases
    releases.QUICK_SECONDS = float("inf")
    faults.hold(Point.FLUSH_TIMER_DUE)
"""


@pytest.fixture
def runs(cuda, monkeypatch):
    """Every release counts as quick. Gives what each record covers, and a hold on the timer."""
    records = []
    monkeypatch.setattr(QUICK_SECONDS, math.inf)
    faults.always(Point.EVENT_RECORDED, records.append)
    return SimpleNamespace(records=records, timer=faults.hold(Point.FLUSH_TIMER_DUE))


@pytest.fixture
def writer(runs, make_peer):
    """In another process, or there would be no runs."""
    peer = make_peer()
    peer(f"writer = small_ring(name, 'cuda', slots={SLOTS})")
    yield peer
    peer("writer.abort()")


@pytest.fixture
def full_ring(writer, make_reader):
    reader = make_reader()
    fill_every_slot(writer)
    return writer, reader


def fill_every_slot(writer):
    writer(f"send(writer, *range({SLOTS})); gpu.cupy().cuda.runtime.deviceSynchronize()")


def queue_a_copy(reader, stream):
    with stream, reader.receive(PATIENCE) as block:
        return gpu.snapshot(block.array)


def assert_is_held_up(writer, why=QUEUED):
    with pytest.raises(PeerError, match=f"RingTimeout.*{why}"):
        writer("writer.claim(timeout=0.05)")


@pytest.mark.parametrize("count", [1, RUN], ids=["unrecorded", "recorded"])
def test_a_writer_cannot_overtake_a_run(count, runs, full_ring):
    (writer, reader), gate = full_ring, gpu.Gate()
    with gate:
        seen = [queue_a_copy(reader, gate.stream) for _ in range(count)]
        assert runs.records == [RUN] * (count // RUN)
        assert_is_held_up(writer, QUEUED if count == RUN else UNRECORDED)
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


def test_a_run_covers_the_readers_named_stream(writer, make_reader):
    gate = gpu.Gate()
    reader = make_reader(stream=gate.stream)
    fill_every_slot(writer)
    with gate:
        for _ in range(RUN):
            reader.receive(PATIENCE).release()
        assert_is_held_up(writer)
    writer("send(writer, 100)")


def test_a_late_record_does_not_wait_for_later_kernels(runs, full_ring):
    (writer, reader), gate = full_ring, gpu.Gate()
    queue_a_copy(reader, gate.stream)
    gate.stream.synchronize()
    with gate:
        runs.timer.set()
        writer("send(writer, 100, timeout=5)")
    assert runs.records == [1]


def test_a_run_counts_as_released_at_once(full_ring, name):
    take(full_ring[1], 2)
    assert ipcpipe.status(name).readers[0].lag == SLOTS - 2


def test_a_writer_in_the_same_thread_is_not_left_waiting(runs, make_writer, make_reader):
    writer, reader = make_writer("cuda", slots=SLOTS), make_reader()
    send(writer, *range(SLOTS))
    assert take(reader, 2) == [0, 1]
    gpu.cupy().cuda.runtime.deviceSynchronize()
    send(writer, 100, 101, timeout=0)


def test_a_block_held_for_a_lap_is_given_back_without_the_timer(full_ring):
    writer, reader = full_ring
    with reader.receive(PATIENCE) as oldest:
        take(reader, SLOTS - 1)
        assert value_of(oldest.array) == 0
    writer("send(writer, 100, timeout=5)")


def test_a_reader_that_times_out_has_ended_its_run(writer, make_reader):
    reader = make_reader()
    writer("send(writer, 0)")
    take(reader, 1)
    with pytest.raises(ipcpipe.RingTimeout):
        reader.receive(timeout=0)
    fill_every_slot(writer)


def test_without_a_thread_each_release_is_recorded_at_once(runs, full_ring, monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    take(full_ring[1], 2)
    assert runs.records == [1, 2]


@pytest.mark.parametrize("then", ["leaves one untouched", "holds two", "slows down"])
def test_a_run_ends_without_the_timer_when_the_reader(then, runs, full_ring, monkeypatch):
    writer, reader = full_ring
    assert take(reader, 2) == [0, 1]
    if then == "leaves one untouched":
        reader.receive(PATIENCE).release()
    elif then == "holds two":
        reader.receive(PATIENCE), reader.receive(PATIENCE)
    else:
        monkeypatch.setattr(QUICK_SECONDS, 0)
        take(reader, 1)
    writer("send(writer, 100, 101)")
    assert runs.records == [3 if then == "slows down" else 2]


def test_a_release_out_of_order_protects_the_older_slot(runs, full_ring):
    (writer, reader), gate = full_ring, gpu.Gate()
    older = reader.receive(PATIENCE)
    assert take(reader, 1) == [1]
    with gate:
        with gate.stream, older:
            seen = gpu.snapshot(older.array)
        queue_a_copy(reader, gate.stream)
        reader.receive(PATIENCE).release()
        assert runs.records == [0, 2, 3]
        assert_is_held_up(writer)
    assert value_of(seen) == 0


def test_close_waits_for_the_kernels_of_an_unrecorded_run(runs, full_ring, in_thread):
    (writer, reader), gate = full_ring, gpu.Gate()
    with gate:
        seen = queue_a_copy(reader, gate.stream)
        until_it_waits = faults.reached(Point.READER_WAITING_FOR_KERNELS)
        closing = in_thread(reader.close)
        until_it_waits()
        assert_is_held_up(writer)
    closing.result(PATIENCE)
    writer("send(writer, 100)")
    assert value_of(seen) == 0


def test_a_batch_as_long_as_a_run_is_recorded_at_once(runs, writer, make_reader):
    reader = make_reader(batch=RUN)
    fill_every_slot(writer)
    for _ in range(3):
        queue_a_copy(reader, gpu.new_stream())
    assert runs.records == [RUN, 2 * RUN, 3 * RUN]


def test_an_idle_gpu_is_not_blamed_for_a_release_that_was_put_off(full_ring, name):
    writer, reader = full_ring
    take(reader, 1)
    assert_is_held_up(writer, UNRECORDED)
    assert ipcpipe.status(name).readers[0].holds_writer


def test_a_death_in_a_run_holds_up_neither_writer_nor_successor(cuda, make_writer, make_peer):
    writer, victim, successor = make_writer(cuda, slots=SLOTS), make_peer(), make_peer()
    victim(ALWAYS_QUICK_AND_NO_TIMER)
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


@pytest.mark.parametrize("earlier", [0, RUN - 1], ids=["its start", "its end"])
def test_ctrl_c_anywhere_in_a_run_frees_no_slot_early(earlier, runs, writer, make_reader):
    gate, reader = gpu.Gate(), make_reader()
    fill_every_slot(writer)
    for step in itertools.count():
        take(reader, earlier)
        block = reader.receive(PATIENCE)
        block.use_stream(gate.stream)
        with gate:
            was_interrupted = interrupt_at(step, block.release)
            block.release()
            reader.receive(PATIENCE).release()  # Untouched, which ends the run.
            writer(f"""
                for _ in range({earlier}):
                    with suppress(ipcpipe.RingTimeout): send(writer, 0, timeout=0)
            """)
            with pytest.raises(PeerError, match=QUEUED):
                writer("writer.claim(timeout=0)")
        writer(f"while writer.totals.blocks < {block.seq + 2 + SLOTS}: send(writer, 0)")
        if not was_interrupted:
            break
    assert step > 40


def test_a_closed_reader_leaves_no_thread(runs, full_ring):
    before, reader = set(threading.enumerate()), full_ring[1]
    take(reader, 1)
    (thread,) = [each for each in set(threading.enumerate()) - before if "timer" in each.name]
    runs.timer.set()
    reader.close()
    thread.join(PATIENCE)
    assert not thread.is_alive()


def test_a_reader_that_has_left_records_nothing_more(runs, full_ring):
    before, reader = set(threading.enumerate()), full_ring[1]
    take(reader, 1)
    (timer,) = [each for each in set(threading.enumerate()) - before if "timer" in each.name]

    def fail(_):  # So that the release is still unrecorded as the seat is left.
        faults.always(Point.EVENT_RECORDED, runs.records.append)
        raise DeviceError

    faults.always(Point.EVENT_RECORDED, fail)
    faults.once(Point.SEAT_LEFT, lambda: (runs.timer.set(), timer.join(PATIENCE)))
    reader.close()
    assert not runs.records


@pytest.mark.parametrize("lookahead", [0, 3])
def test_slow_kernels_on_mixed_streams_never_see_a_later_lap(lookahead, runs, writer, name):
    rng, streams, seen, held = random.Random(7), [gpu.new_stream() for _ in range(3)], {}, []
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
