"""A `latest` reader gets the newest complete block, whole, and asks for its own downloads."""

import threading

import numpy as np
import pytest

import ipcpipe
from tests.support import faults
from tests.support.faults import Point
from tests.support.gpu import Gate
from tests.support.rings import (
    PATIENCE,
    ROWS,
    full,
    send,
    take,
    take_all,
    value_of,
    wait_for_uploads,
)

pytestmark = pytest.mark.usefixtures("front")
ANYWHERE = pytest.mark.parametrize(
    ("fill", "where"), [(f, w) for f in ("host", "device") for w in ("auto", "cpu")]
)


@ANYWHERE
def test_it_is_never_stale(device, fill, where, make_writer, make_reader):
    writer = make_writer(device, slots=32, fill=fill)
    reader = make_reader(latest=True, device=where)
    for burst in (1, 2, 3, 1, 40, 5):
        for _ in range(burst):
            writer.write(full(writer.totals.blocks), metadata={"n": writer.totals.blocks})
        wait_for_uploads()
        with reader.receive(PATIENCE) as block:
            assert block.seq == value_of(block.array) == block.metadata["n"]
            assert (block.seq, block.skipped_blocks) == (writer.totals.blocks - 1, burst - 1)
        with pytest.raises(ipcpipe.RingTimeout):
            reader.receive(timeout=0)
    send(writer, 7, 8)
    writer.close()
    assert take_all(reader) == [8]
    assert reader.totals.blocks + reader.totals.skipped_blocks == writer.totals.blocks


@pytest.mark.parametrize("where", ["auto", "cpu"])
def test_it_does_not_wait_for_a_block_that_is_unfinished(cuda, where, make_writer, make_reader):
    gate, writer = Gate(), make_writer(cuda, slots=8, fill="device")
    reader = make_reader(latest=True, device=where)
    send(writer, 0, 1)
    wait_for_uploads()
    with gate:
        with gate.stream, writer.claim() as block:
            block.array.fill(2)
        with reader.receive(PATIENCE) as block:
            assert block.seq == 1
        with pytest.raises(ipcpipe.RingTimeout):
            reader.receive(timeout=0.02)
    assert take(reader, 1) == [2]


def test_a_download_happens_only_when_it_asks(cuda, name, make_writer, make_reader):
    writer = make_writer(cuda, slots=8, fill="device", loss_mask_shape=(2, 1))
    reader, downloads = make_reader(latest=True, device="cpu"), []
    faults.always(Point.BEFORE_SNAPSHOT_DOWNLOAD, downloads.append)
    for value in range(20):
        with writer.claim(PATIENCE) as block:
            block.array.fill(0x5EED0000 + value)
            block.loss_mask, block.time_ns = [[False], [True]], value
    wait_for_uploads()
    assert downloads == []
    with reader.receive(PATIENCE) as block:
        assert (value_of(block.array), block.time_ns) == (0x5EED0013, 19)
        assert (block.loss_mask.tolist(), block.missing_rows) == ([[False], [True]], ROWS // 2)
    assert downloads == [19]
    shared = np.fromfile(f"/dev/shm/ipcpipe.{name}", "int32")
    assert set(shared[shared >> 16 == 0x5EED]) == {0x5EED0013}


def test_a_snapshot_that_is_replaced_under_a_copy_is_not_lent(cuda, make_writer, make_reader):
    writer = make_writer(cuda, slots=8, fill="device")
    slow, quick = (make_reader(latest=True, device="cpu") for _ in range(2))
    send(writer, 1)

    def replace_it():
        send(writer, 2)
        wait_for_uploads()  # Until then, the first block is the newest complete one.
        assert take(quick, 1) == [2]
        assert quick.totals.skipped_blocks == 1

    faults.once(Point.BEFORE_LOSSY_COPY, replace_it)
    with slow.receive(PATIENCE) as block:
        assert (block.seq, value_of(block.array)) == (1, 2)


def test_a_download_keeps_its_slot(cuda, make_writer, make_reader, in_thread):
    writer = make_writer(cuda, slots=4, fill="device")
    reader = make_reader(latest=True, device="cpu")
    send(writer, 0)
    begun, may_go_on = threading.Event(), threading.Event()
    faults.always(Point.BEFORE_SNAPSHOT_DOWNLOAD, lambda _: (begun.set(), may_go_on.wait(PATIENCE)))
    waiting = in_thread(take, reader, 1)
    assert begun.wait(PATIENCE)
    with pytest.raises(ipcpipe.RingTimeout, match="own GPU work"):
        send(writer, 1, 2, 3, 4, timeout=0.05)
    may_go_on.set()
    assert waiting.result(PATIENCE) == [0]
    send(writer, *range(9))


@pytest.mark.usefixtures("sweep")
def test_a_death_in_a_download_is_a_crash(cuda, make_peer, make_reader):
    peer = make_peer()
    peer("writer = small_ring(name, 'cuda', fill='device')")
    reader = make_reader(latest=True, device="cpu")
    peer("send(writer, 0)")
    assert take(reader, 1) == [0]
    peer("send(writer, 1); faults.die_at(Point.BEFORE_SNAPSHOT_DOWNLOAD)")
    with pytest.raises(ipcpipe.WriterLost):
        reader.receive(PATIENCE)


@pytest.mark.blocking
@pytest.mark.parametrize("slots", [2, 4])
@ANYWHERE
def test_it_gets_whole_blocks_from_a_writer_running_flat_out(
    device, slots, fill, where, make_peer, make_reader
):
    peer = make_peer(device=device, slots=slots, fill=fill)
    peer("writer = small_ring(name, device, slots, fill=fill)")
    reader = make_reader(latest=True, device=where)
    peer.start("""
        while ipcpipe.status(name).readers:
            send(writer, *range(writer.totals.blocks, writer.totals.blocks + 100))
        writer.close()
    """)
    for _ in range(5):
        with reader.receive(PATIENCE) as block:
            assert value_of(block.array) == block.seq
    reader.close()
    peer.result()


@pytest.mark.parametrize("kind", ["latest", "lossy"])
def test_a_shallow_ring_is_warned_of(kind, make_writer, make_reader, caplog):
    for slots in (5, 4):
        with make_writer("cpu", slots=slots):
            make_reader(**{kind: True})
    (warning,) = caplog.messages
    assert f"only 4 slots, so a {kind} reader may get few blocks or none" in warning
    assert "never waits for such a reader" in warning


def test_starving_is_explained_at_any_depth(make_writer, make_reader, caplog, monkeypatch):
    writer, reader = make_writer("cpu", slots=8), make_reader(latest=True)
    send(writer, 0)
    faults.always(Point.BEFORE_LOSSY_COPY, lambda _: send(writer, *range(8)))
    monkeypatch.setattr("ipcpipe._ring.lossy_lender._RETRY_NS", 0)
    while not caplog.messages:
        with pytest.raises(ipcpipe.RingTimeout) as timeout:
            reader.receive(timeout=0.1)
    for said in (*caplog.messages, str(timeout.value)):
        assert "copies were overwritten, in a ring of 8 slots" in said


@pytest.mark.blocking
def test_a_request_that_was_left_standing_is_made_again(
    cuda, make_writer, make_reader, monkeypatch
):
    writer = make_writer(cuda, slots=8, fill="device")
    reader = make_reader(latest=True, device="cpu")
    send(writer, 0)
    assert ipcpipe.select([reader]) == [reader]
    send(writer, *range(1, 20))
    wait_for_uploads()
    assert ipcpipe.select([reader], timeout=0) == [reader]
    send(writer, 20)
    wait_for_uploads()
    monkeypatch.setattr("ipcpipe._protocol.snapshots._REQUEST_LASTS_NS", 0)
    monkeypatch.setattr("ipcpipe._ring.snapshot_lender.TICK", PATIENCE)
    assert take(reader, 1) == [20]


def test_an_old_snapshot_never_stands_in_for_a_spoilt_one(cuda, make_writer, make_reader):
    writer = make_writer(cuda, slots=2, claims=2, fill="device")
    first, second = (make_reader(latest=True, device="cpu") for _ in range(2))
    send(writer, 0)
    assert take(first, 1) == [0]
    send(writer, 1, 2)
    with writer.claim(PATIENCE) as block:
        unused = writer.claim(PATIENCE)  # It has the slot of block 2.
        with pytest.raises(ipcpipe.RingTimeout):
            second.receive(timeout=0.05)
        unused.discard()
        block.array.fill(3)
    assert take(second, 1) == [3]


def test_it_tries_again_after_a_tear_with_no_post_to_wake_it(make_writer, make_reader, monkeypatch):
    for name in ("waiting.TICK", "event_loop.TICK"):
        monkeypatch.setattr(f"ipcpipe._ring.{name}", 1000)
    writer, reader = make_writer("cpu", slots=2), make_reader(latest=True)
    faults.once(Point.READER_WAITING, lambda: send(writer, 0))
    faults.once(Point.BEFORE_LOSSY_COPY, lambda: send(writer, 1, 2))
    assert take(reader, 1, timeout=None) == [2]
