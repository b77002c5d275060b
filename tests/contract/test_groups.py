"""Readers that share a stream, and writers and readers that carry one on."""

import random
from contextlib import suppress

import numpy as np
import pytest

import ipcpipe
from tests.support import faults
from tests.support.faults import Point
from tests.support.gpu import Gate, host, snapshot

pytestmark = pytest.mark.usefixtures("front")


def send(writer, count):
    for _ in range(count):
        writer.write(np.full(writer.shape, writer.totals.blocks, writer.dtype), timeout=30)


def take(reader, **options):
    block = reader.receive(timeout=30, **options)
    seqs = np.repeat(range(block.seq, block.seq + block.count), reader.shape[0])
    assert (seqs == host(block.array).reshape(block.rows, -1).T).all()
    return block


def group_of(name):
    (group,) = ipcpipe.status(name).groups
    return group


def die_holding(make_peer, seq, **options):
    peer = make_peer(options=options)
    peer("reader = ipcpipe.attach(name, group='g', timeout=30, **options)")
    assert peer("reader.receive(30).seq") == seq
    peer.kill()


def test_a_free_member_takes_the_next_block(device, name, make_writer, make_reader):
    writer = make_writer(device, slots=4)
    slow, quick, outsider = make_reader(group="g"), make_reader(group="g"), make_reader()
    writer.wait_for_readers(3, timeout=30)
    send(writer, 4)
    held = take(slow)
    for seq in range(4):
        take(outsider).release()
        if seq:
            with take(quick) as block:
                assert (block.seq, block.redelivered) == (seq, False)
    with pytest.raises(ipcpipe.RingTimeout, match="group 'g' is 4 of 4 slots behind"):
        writer.claim(timeout=0)
    group, readers = group_of(name), ipcpipe.status(name).readers
    assert (group.members, group.done, group.lag, group.holds_writer) == (2, 0, 4, True)
    assert [each.group for each in readers] == ["g", "g", None]
    assert (readers[0].lag, readers[0].holds_writer, readers[1].holds_writer) == (1, True, False)
    held.release()
    send(writer, 4)
    assert (slow.totals.blocks, quick.totals.blocks, quick.totals.skipped_blocks) == (1, 3, 0)


def test_each_group_gets_every_block(device, make_writer, make_reader):
    writer, readers = make_writer(device), [make_reader(group=each) for each in "ab"]
    send(writer, 2)
    assert [[take(each).seq, take(each).seq] for each in readers] == [[0, 1], [0, 1]]


def test_a_dead_members_block_goes_to_another(device, name, make_writer, make_reader, make_peer):
    writer, reader = make_writer(device), make_reader(group="g")
    send(writer, 2)
    die_holding(make_peer, 0)
    blocks = {block.seq: block.redelivered for block in (take(reader), take(reader))}
    assert blocks == {0: True, 1: False}
    assert group_of(name).redelivered_blocks == 1


def test_the_third_death_drops_a_block(name, make_writer, make_reader, make_peer, caplog):
    writer, reader = make_writer("cpu"), make_reader(group="g")
    send(writer, 2)
    for _ in range(3):
        die_holding(make_peer, 0)
    block, rows = take(reader), writer.shape[0]
    assert (block.seq, block.dropped_rows, reader.totals.dropped_rows) == (1, rows, rows)
    group = group_of(name)
    assert (group.dropped_blocks, group.dropped_rows, group.last_dropped) == (1, rows, (0,))
    assert f"block 0 of ring {name!r} is dropped" in caplog.text


def test_an_exception_hands_a_block_back(device, make_writer, make_reader):
    writer, reader = make_writer(device), make_reader(group="g")
    send(writer, 1)
    for attempt in range(3):
        with suppress(KeyError), take(reader) as block:
            assert (block.seq, block.redelivered) == (0, attempt > 0)
            raise KeyError
    with suppress(ipcpipe.RingTimeout):
        writer.close(timeout=0)
    assert list(reader) == []
    assert reader.totals.dropped_rows == writer.shape[0]


def test_grace_keeps_the_place(device, name, make_writer, make_reader, make_peer):
    writer, first = make_writer(device, slots=4), make_reader(group="g", grace=600)
    send(writer, 4)
    take(first).release()
    first.abort()
    die_holding(make_peer, 1)
    send(writer, 1)
    with pytest.raises(ipcpipe.RingTimeout, match="has no member"):
        writer.claim(timeout=0.06)
    make_reader(lossy=True)  # It must not be given the group's seat.
    assert (group_of(name).members, group_of(name).grace) == (0, 600)
    reader = make_reader(group="g")
    assert [take(reader).seq for _ in range(4)] == [1, 2, 3, 4]


@pytest.mark.parametrize("grace", [0, 0.05])
def test_the_writer_goes_on_after_the_grace(name, make_writer, make_reader, grace):
    writer = make_writer("cpu", slots=2)
    make_reader(group="g", grace=grace).abort()
    send(writer, 5)
    assert ipcpipe.status(name).groups == ()
    reader = make_reader(group="g")
    send(writer, 1)
    assert take(reader).seq == 5


def test_the_last_member_to_close_ends_the_group(name, make_writer, make_reader):
    make_writer("cpu")
    readers = [make_reader(group="g", grace=600) for _ in range(2)]
    readers[0].close()
    assert group_of(name).members == 1
    readers[1].close()
    assert ipcpipe.status(name).groups == ()


@pytest.mark.parametrize(("ending", "grace"), [("close", 600), ("abort", 0.01)])
def test_the_writer_warns_only_of_a_group_that_it_ends(
    make_writer, make_reader, caplog, ending, grace
):
    writer, reader = make_writer("cpu", slots=2), make_reader(group="g", grace=grace)
    send(writer, 2)
    getattr(reader, ending)()
    send(writer, 1)
    assert caplog.text.count("goes on without group 'g'") == (ending == "abort")


def test_a_group_that_expires_under_a_joiner_is_founded_anew(make_writer, make_reader):
    writer = make_writer("cpu", slots=2)
    make_reader(group="g").abort()
    faults.once(Point.GROUP_FOUND, lambda: send(writer, 5))
    reader = make_reader(group="g")
    send(writer, 1)
    assert take(reader).seq == 5


def test_a_block_that_is_finished_just_before_the_lock_is_not_repeated(make_writer, make_reader):
    writer, late, early = make_writer("cpu"), make_reader(group="g"), make_reader(group="g")
    send(writer, 2)
    faults.once(Point.BEFORE_BLOCK_LOCK, lambda: take(early).release())
    assert take(late).seq == 1


def test_a_member_can_come_back_to_a_closed_ring(device, name, make_writer, make_reader, in_thread):
    writer, witness = make_writer(device), make_reader()
    make_reader(group="g", grace=600).abort()
    send(writer, 2)
    closing = in_thread(writer.close, 60)
    assert [block.seq for block in witness] == [0, 1]
    for options in ({}, {"group": "other"}):
        with pytest.raises(ipcpipe.RingTimeout):
            ipcpipe.attach(name, timeout=0, **options)
    reader = make_reader(group="g")
    assert reader.status().state == "closed"
    assert [block.seq for block in reader] == [0, 1]
    closing.result(60)
    assert reader.status().state == "absent"


def test_the_end_waits_for_the_other_members_blocks(make_writer, make_reader):
    writer, failing, idle = make_writer("cpu"), make_reader(group="g"), make_reader(group="g")
    send(writer, 1)
    writer.skip(5)
    take(failing)
    with suppress(ipcpipe.RingTimeout):
        writer.close(timeout=0)
    with pytest.raises(ipcpipe.RingTimeout, match="other members"):
        idle.receive(timeout=0)
    failing.abort()
    assert [block.redelivered for block in idle] == [True]
    assert idle.totals.dropped_rows == 5


def test_a_block_is_not_done_until_its_kernels_are(cuda, name, make_writer, make_reader):
    writer, reader = make_writer(cuda, slots=2), make_reader(group="g")
    send(writer, 2)
    blocks = [take(reader), take(reader)]
    with Gate() as gate, gate.stream:
        for block in blocks:
            snapshot(block.array)
            block.release()
        with pytest.raises(ipcpipe.RingTimeout):
            writer.claim(timeout=0.03)
    send(writer, 2)  # With no further call from the reader.


def test_members_read_a_cpu_ring_on_the_gpu(cuda, make_writer, make_reader):
    writer = make_writer("cpu")
    readers = [make_reader(group="g", device=cuda, mapped=each) for each in (False, True)]
    for seq in range(12):
        send(writer, 1)
        with take(readers[seq % 2]) as block:
            assert block.seq == seq


def test_members_of_a_device_filled_ring_read_alike(cuda, make_writer, make_reader):
    writer = make_writer(cuda, fill="device")
    make_reader(group="g", device="cpu", grace=600).abort()
    send(writer, 2)
    with pytest.raises(ipcpipe.RingError, match="must read it as the first did, on cpu"):
        make_reader(group="g")
    assert take(make_reader(group="g", device="cpu")).seq == 0


@pytest.mark.blocking
def test_select_keeps_its_block_for_the_member(make_writer, make_reader):
    writer, one, other = make_writer("cpu"), make_reader(group="g"), make_reader(group="g")
    send(writer, 1)
    assert ipcpipe.select([one, other], 30) == [one]
    assert not one.receive(timeout=0).redelivered


@pytest.mark.parametrize("seed", range(6))
def test_every_block_is_done_once(device, make_writer, make_reader, seed):
    rng, writer = random.Random(seed), make_writer(device, slots=8)
    options = dict(group="g", grace=600, batch=rng.choice([1, 3]), lookahead=seed % 2)
    members = [(make_reader(**options), []) for _ in range(3)]
    done, failed = [], set()
    while len(done) < 40:
        index = rng.randrange(3)
        reader, held = members[index]
        step = rng.choice(["send", "send", "take", "take", "release", "release", "fail"])
        with suppress(ipcpipe.RingError):
            if step == "send":
                writer.write(np.full(writer.shape, writer.totals.blocks, writer.dtype), timeout=0)
            elif step == "take":
                held.append(block := reader.receive(timeout=0))
                assert block.redelivered == (block.seq in failed)
                assert (host(block.extended)[-1] == block.seq + block.count - 1 + seed % 2).all()
        if step == "release" and held:
            block = held.pop(rng.randrange(len(held)))
            done += range(block.seq, block.seq + block.count)
            block.release()
        elif step == "fail" and not any(block.redelivered for block in held):
            failed.update(part.seq for block in held for part in block.parts)
            reader.abort()
            members[index] = (make_reader(**options), [])
    assert len(set(done)) == len(done)
    assert set(range(len(done) - 8)) <= set(done)


@pytest.mark.parametrize("options", [{}, {"group": "g"}, {"lossy": True}], ids=str)
def test_offsets_run_on_and_what_lies_between_is_dropped(make_writer, make_reader, options):
    first = make_writer("cpu")
    reader, rows = make_reader(reconnect="on_crash", **options), first.shape[0]
    send(first, 1)
    first.abort()
    take(reader).release()
    second = make_writer("cpu", offset=rows + 7)
    with pytest.raises(ipcpipe.RingTimeout):
        reader.receive(timeout=0)
    second.skip(2)
    send(second, 1)
    with take(reader) as block:
        assert (block.offset, block.dropped_rows, block.restarted) == (rows + 9, 9, True)
        assert block.parts[0].dropped_rows == 9
    second.close(timeout=30)
    assert list(reader) == []
    assert (reader.offset, reader.totals.rows, reader.totals.dropped_rows) == (
        rows + 7,
        2 * rows,
        9,
    )


@pytest.mark.parametrize("options", [{}, {"group": "g"}], ids=str)
def test_a_reader_counts_what_its_last_run_missed(make_writer, make_reader, options):
    writer = make_writer("cpu")
    send(writer, 3)
    reader = make_reader(offset=writer.shape[0], **options)
    send(writer, 2)
    assert [take(reader).dropped_rows for _ in range(2)] == [2 * writer.shape[0], 0]
    assert reader.totals.dropped_rows == 2 * writer.shape[0]


@pytest.mark.parametrize("options", [{}, {"group": "g"}, {"lossy": True}], ids=str)
def test_one_receive_can_ask_for_fewer_blocks(make_writer, make_reader, options):
    writer, reader = make_writer("cpu", slots=16), make_reader(batch=4, **options)
    send(writer, 6)
    assert take(reader, blocks=2).count == 2
    assert take(reader, blocks=9).count == 4


def test_a_time_of_publish_can_be_passed_on(make_writer, make_reader):
    writer, reader = make_writer("cpu"), make_reader()
    with writer.claim() as block:
        block.time_ns, block.time_known = 123, False
    block = reader.receive(timeout=30)
    assert (block.time_ns, block.time_known) == (123, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "g", "latest": True}, "a group gets every block"),
        ({"grace": 1}, "Give a group too"),
        ({"group": ""}, "group must be 1 to 100"),
        ({"group": "g", "grace": -1}, "grace must be 0 or more"),
    ],
)
def test_what_a_group_cannot_be(name, options, message):
    with pytest.raises(ValueError, match=message):
        ipcpipe.attach(name, timeout=0, **options)
