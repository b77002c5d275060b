"""A block may span several slots, at either end or at both."""

import itertools
import random

import numpy as np
import pytest

import ipcpipe
from tests.support import faults, gpu
from tests.support.faults import Point
from tests.support.gpu import Gate, address, host
from tests.support.rings import (
    PATIENCE,
    ROWS,
    full,
    send,
    send_batch,
    take,
    take_batch,
    values_of,
    wait_for_uploads,
)

pytestmark = pytest.mark.usefixtures("front")

LONG = 1000.0  # A batch_wait that no test sits out.


@pytest.mark.parametrize("fill", ["host", "device"])
def test_either_end_may_batch(device, fill, make_writer, make_reader):
    writer = make_writer(device, slots=8, fill=fill)
    single, batching = make_reader(), [make_reader(batch=3), make_reader(batch=3, device="cpu")]
    send_batch(writer, 0, 1, 2, 3)
    send(writer, 4)
    wait_for_uploads()
    assert take(single, 5) == [0, 1, 2, 3, 4]
    for reader in batching:
        assert [take_batch(reader), take_batch(reader)] == [[0, 1, 2], [3, 4]]
        assert reader.totals == writer.totals == ipcpipe.Totals(5, 5 * ROWS, 20 * ROWS)


def test_a_claim_takes_what_is_free_and_ends_at_the_wrap(device, make_writer, make_reader):
    writer, reader = make_writer(device, slots=8), make_reader(batch=2)

    def claim_and_publish():
        wait_for_uploads()
        with writer.claim(PATIENCE, blocks=5) as block:
            assert block.array.shape == (block.count * ROWS,) == (block.rows,)
            return block.seq, block.count

    assert [claim_and_publish(), claim_and_publish()] == [(0, 5), (5, 3)]
    with pytest.raises(ipcpipe.RingTimeout):
        writer.claim(timeout=0, blocks=5)
    reader.receive().release()
    assert claim_and_publish() == (8, 2)


def test_a_batch_is_a_view_that_ends_at_short_blocks_gaps_and_the_wrap(
    device, make_writer, make_reader
):
    writer, reader, single = make_writer(device, slots=12), make_reader(batch=64), make_reader()
    writer.claim(blocks=2).publish()
    for each in (reader, single):
        while each.totals.blocks < 2:
            each.receive().release()
    for rows in [ROWS, 5, ROWS, ROWS, "gap", ROWS, 0, 0, ROWS, ROWS, ROWS, ROWS]:
        writer.skip(7) if rows == "gap" else writer.write(full(1, rows), PATIENCE)
    writer.close()
    blocks = [reader.receive() for _ in range(6)]
    assert [(b.seq, b.count, b.rows, len(b.array), b.dropped_rows) for b in blocks] == [
        (2, 2, ROWS + 5, ROWS + 5, 0),
        (4, 2, 2 * ROWS, 2 * ROWS, 0),
        (6, 2, ROWS, ROWS, 7),
        (8, 1, 0, 0, 0),
        (9, 3, 3 * ROWS, 3 * ROWS, 0),
        (12, 1, ROWS, ROWS, 0),
    ]
    for before, block in itertools.pairwise(blocks):
        assert block.offset == before.offset + before.rows + block.dropped_rows
    first_slot = address(blocks[-1].array)
    assert address(blocks[4].array) == first_slot + 9 * 4 * ROWS


@pytest.mark.parametrize(("rows", "sizes"), [(0, [0]), (ROWS, [ROWS]), (ROWS + 1, [ROWS, 1])])
def test_lowering_rows_publishes_fewer(device, rows, sizes, make_writer, make_reader):
    writer, reader = make_writer(device), make_reader()
    with writer.claim(blocks=4) as block:
        block.rows = rows
    send(writer, 9)
    writer.close()
    assert [(b.seq, b.rows) for b in reader] == list(enumerate([*sizes, ROWS]))


def test_slots_left_out_of_a_publish_wait_for_their_kernels(cuda, make_writer):
    gate, writer = Gate(), make_writer(cuda, fill="device")
    with gate:
        with gate.stream, writer.claim(blocks=3) as block:
            block.array.fill(1)
            block.rows = ROWS
        with pytest.raises(ipcpipe.RingTimeout, match="own GPU work"):
            writer.claim(timeout=0)
    send(writer, 2)


def test_parts_carry_each_blocks_fields(device, make_writer, make_reader):
    writer = make_writer(device, slots=8, metadata={"sample_rate": 3e6})
    reader, single = make_reader(batch=8), make_reader()
    writer.skip(3)
    with writer.claim(blocks=4) as block:
        block.time_ns, block.metadata, block.rows = 10**18, {"run": 1}, 3 * ROWS + 9
        assert [part.seq for part in block.parts] == [0, 1, 2, 3]
        block.parts[1].missing_rows, block.parts[3].missing_rows = 4, 9
        block.parts[2].time_ns = -1
        block.parts[2].metadata["frequency"] = 1e8
        assert (block.missing_rows, block.parts[0].metadata) == (13, {"run": 1})
    wait_for_uploads()
    with reader.receive() as batch:
        assert (batch.count, batch.offset, batch.missing_rows, batch.dropped_rows) == (4, 3, 13, 3)
        assert (batch.time_ns, batch.time_known, batch.metadata) == (10**18, True, {"run": 1})
    expected = [
        (0, 3, ROWS, 0, 3, 10**18, True, {"run": 1}),
        (1, 3 + ROWS, ROWS, 4, 0, 10**18 + 341_333, True, {}),
        (2, 3 + 2 * ROWS, ROWS, 0, 0, -1, True, {"frequency": 1e8}),
        (3, 3 + 3 * ROWS, 9, 9, 0, 10**18 + 1_024_000, True, {}),
    ]
    singles = [next(single).parts[0] for _ in range(4)]
    single.close()
    send(writer, *range(8))  # Parts are a copy, so they outlast the slots.
    assert list(batch.parts) == singles == [ipcpipe.ReadPart(*fields) for fields in expected]


@pytest.mark.parametrize("rate", [None, 0, -1.0, "fast", True])
def test_no_time_is_invented_without_a_sample_rate(rate, make_writer, make_reader):
    writer, reader = make_writer("cpu", metadata={"sample_rate": rate}), make_reader(batch=4)
    with writer.claim(blocks=3) as block:
        block.time_ns = 5
    assert [part.time_known for part in reader.receive().parts] == [True, False, False]


def test_a_time_is_known_only_if_the_writer_set_it(device, make_writer, make_reader):
    writer, reader = make_writer(device, slots=8, metadata={"sample_rate": 1e6}), make_reader()
    writer.write(full(0), time_ns=0)
    writer.write(full(0))
    with writer.claim(blocks=3) as block:
        assert not block.time_known
        block.parts[1].time_ns = 7
    assert [next(reader).time_known for _ in range(5)] == [True, False, False, True, False]


@pytest.mark.parametrize("batch", [1, 4])
def test_times_may_be_set_and_read_as_arrays(device, batch, make_writer, make_reader):
    writer = make_writer(device, slots=8, metadata={"sample_rate": 1.0})
    reader = make_reader(batch=batch)
    with writer.claim(blocks=5) as block:
        block.parts[2].time_ns = 99
        block.set_times([5, -7, 2**62, 8, 9], [True, False, True, False, True])
        block.parts[1].metadata["mark"] = 1
        block.parts[3].time_ns = 11
        block.rows = 4 * ROWS - 1
        assert [(p.time_ns, p.time_known) for p in block.parts][:2] == [(5, True), (-7, False)]
        for bad in ([1], [1.0] * 5, [2**63] * 5):
            with pytest.raises((TypeError, ValueError), match="set_times takes"):
                block.set_times(bad)
    wait_for_uploads()
    blocks = [reader.receive(PATIENCE) for _ in range(4 // batch)]
    assert np.concatenate([b.times_ns for b in blocks]).tolist() == [5, -7, 2**62, 11]
    assert np.concatenate([b.times_known for b in blocks]).tolist() == [True, False, True, True]
    assert [(p.seq, p.metadata) for b in blocks for p in b.noted_parts] == [(1, {"mark": 1})]


def test_one_of_a_batchs_times_can_be_taken_back(make_writer, make_reader):
    writer, reader = make_writer("cpu"), make_reader(batch=3)
    with writer.claim(blocks=3) as block:
        block.set_times([1, 2, 3], [False, True, True])
        block.parts[1].time_ns = None
    block = reader.receive(PATIENCE)
    assert (block.times_ns[::2].tolist(), block.times_known.tolist()) == ([1, 3], [0, 0, 1])


def test_what_a_batch_refuses(make_writer, make_reader):
    writer = make_writer("cpu", metadata={"sample_rate": 1.0})
    for blocks, error in [(0, ValueError), (1025, ValueError), (2.0, TypeError), (True, TypeError)]:
        with pytest.raises(error, match="blocks must be"):
            writer.claim(blocks=blocks)
        with pytest.raises(error, match="batch must be"):
            make_reader(batch=blocks)
    for seconds in (-1, float("inf"), float("nan"), None):
        with pytest.raises((TypeError, ValueError), match="batch_wait must be"):
            make_reader(batch_wait=seconds)
    with writer.claim(blocks=2) as block:
        with pytest.raises(ValueError, match=r"Set missing_rows on each of block\.parts"):
            block.missing_rows = 1
        block.time_ns = 2**63 - 1
        with pytest.raises(ValueError, match="time_ns must be from"):
            block.publish()
        block.time_ns, block.rows, block.parts[1].missing_rows = 0, ROWS + 1, 2
        with pytest.raises(ValueError, match="rows is only 1"):
            block.publish()
        block.parts[1].missing_rows = 1
    assert writer.totals.missing_rows == 1
    with pytest.raises(ipcpipe.ClosedError):
        block.parts[1].time_ns = 1


def test_a_batch_has_only_the_blocks_that_have_arrived(cuda, make_writer, make_peer):
    uploads, peer = Gate(), make_peer()
    writer = make_writer(cuda, slots=8, stream=uploads.stream)
    peer("reader = ipcpipe.attach(name, batch=8)")
    send_batch(writer, 0, 1)
    uploads.stream.synchronize()
    with uploads:
        send(writer, 2, 3)
        assert peer("take_batch(reader)") == [0, 1]
    assert peer("take_batch(reader)") == [2, 3]


def test_a_batchs_release_covers_all_of_its_slots(cuda, make_writer, make_reader):
    gate, writer, reader = Gate(), make_writer(cuda), make_reader(batch=4)
    send_batch(writer, 0, 1, 2, 3)
    with gate:
        with gate.stream, reader.receive(PATIENCE) as block:
            seen = gpu.snapshot(block.array)
        with pytest.raises(ipcpipe.RingTimeout, match="queued GPU work"):
            writer.claim(timeout=0)
    send_batch(writer, 4, 5, 6, 7)
    assert host(seen)[::ROWS].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"lossy": True}, {"lookahead": 1}], ids=str)
def test_batch_wait_lets_a_batch_fill(device, options, make_writer, make_reader):
    writer, reader = make_writer(device, slots=16), make_reader(batch=3, batch_wait=LONG, **options)
    send(writer, 0, 1)
    wait_for_uploads()
    faults.once(Point.READER_WAITING, lambda: send(writer, 2, 3))
    assert take_batch(reader, timeout=None) == [0, 1, 2]


ENDS_OF_GROWTH = {
    "a short block": lambda writer: writer.write(full(1, 5)),
    "a gap": lambda writer: writer.skip(1),
    "a block after a gap": lambda writer: (writer.skip(1), send(writer, 1)),
    "the wrap": lambda writer: send(writer, 1, 1, 1),
    "a close": lambda writer: writer.close(),
    "a crash": lambda writer: writer.abort(),
}


@pytest.mark.parametrize("end", ENDS_OF_GROWTH)
def test_batch_wait_ends_when_the_batch_cannot_grow(device, end, make_writer, make_reader):
    writer, reader = make_writer(device), make_reader(batch=64, batch_wait=LONG)
    send(writer, 0)
    wait_for_uploads()
    faults.once(Point.READER_WAITING, lambda: ENDS_OF_GROWTH[end](writer))
    assert reader.receive().count == {"a short block": 2, "the wrap": 4}.get(end, 1)


def test_batch_wait_does_not_wait_for_a_slot_that_the_reader_holds(make_writer, make_reader):
    writer, reader = make_writer("cpu"), make_reader(batch=3, batch_wait=LONG)
    send(writer, 0)
    reader.receive(timeout=0).release()
    send(writer, 1, 2, 3)
    held = reader.receive()
    send(writer, 4)
    assert (values_of(held), take_batch(reader, timeout=None)) == ([1, 2, 3], [4])


@pytest.mark.parametrize(("batch_wait", "timeout"), [(0.01, None), (LONG, 0.01), (LONG, 0)])
def test_batch_wait_gives_what_it_has_when_time_is_up(
    batch_wait, timeout, make_writer, make_reader
):
    writer, reader = make_writer("cpu"), make_reader(batch=3, batch_wait=batch_wait)
    send(writer, 7)
    assert take_batch(reader, timeout) == [7]


def test_a_lossy_batch_is_a_copy_of_the_newest_blocks(device, make_writer, make_reader):
    writer, reader = make_writer(device, slots=8), make_reader(lossy=True, batch=3)
    send(writer, *range(23))
    wait_for_uploads()
    block = reader.receive()
    send(writer, *range(100, 120))
    assert (block.seq, block.skipped_blocks, values_of(block)) == (20, 20, [20, 21, 22])


def test_a_claim_leaves_a_lossy_reader_half_of_the_ring(device, make_writer, make_reader):
    writer, reader = make_writer(device, slots=8), make_reader(lossy=True, batch=8)
    send_batch(writer, 0)
    send_batch(writer, 1, 2, 3)
    wait_for_uploads()
    with writer.claim(blocks=8) as block:
        assert block.count == 4
        block.array[:] = 9
    wait_for_uploads()
    with writer.claim(blocks=8) as block:
        block.array[:] = -1
        assert take_batch(reader) == [9] * 4


def test_a_batch_ends_at_a_restart(device, make_writer, make_reader):
    first, reader = make_writer(device), make_reader(batch=4, reconnect=True)
    send_batch(first, 0, 1)
    first.abort()
    second = make_writer(device)
    assert take_batch(reader) == [0, 1]
    faults.once(Point.READER_WAITING, lambda: send_batch(second, 5, 6, 7))
    block = reader.receive(PATIENCE)
    assert (block.restarted, block.seq, values_of(block)) == (True, 0, [5, 6, 7])
    assert reader.totals.blocks == 5


@pytest.mark.parametrize("fill", ["host", "device"])
def test_random_batches_reach_every_kind_of_reader(device, fill, make_writer, make_peer):
    kinds = [{"batch": 5}, {}, {"batch": 3, "device": "cpu", "batch_wait": 0.002}]
    kinds += [{"batch": 4, "lookahead": 9}, {"batch": 4, "lossy": True}]
    peers = [make_peer(options=options) for options in kinds]
    writer, rng = make_writer(device, slots=11, fill=fill), random.Random(3)
    for peer in peers:
        peer.start("reader = ipcpipe.attach(name, **options)")
    for peer in peers:
        peer.result()
        peer.start("""
            for block in reader:
                rows = host(block.extended)
                assert (rows == block.offset + np.arange(len(rows))).all()
                assert block.count <= options.get("batch", 1) and len(block.array) == block.rows
                assert all(part.metadata == {"seq": part.seq} for part in block.parts)
            totals = reader.totals
            totals.blocks + totals.skipped_blocks, totals.dropped_rows, totals.rows
        """)
    for _ in range(150):
        if rng.random() < 0.1:
            writer.skip(rng.randrange(1, 2 * ROWS))
        with writer.claim(PATIENCE, blocks=rng.randrange(1, 8)) as block:
            start = writer.totals.rows + writer.totals.dropped_rows
            gpu.assign(block.array, np.arange(start, start + block.rows, dtype="int32"))
            for part in block.parts:
                part.metadata["seq"] = part.seq
            if rng.random() < 0.2:
                block.rows = rng.randrange(block.rows)
    writer.close()
    sent, results = writer.totals, [peer.result() for peer in peers]
    assert results[:-1] == [[sent.blocks, sent.dropped_rows, sent.rows]] * 4
    assert results[-1][:2] == [sent.blocks, sent.dropped_rows]
