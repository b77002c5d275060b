"""A process dies, at each step, and the others go on or are told."""

import gc

import pytest

import ipcpipe
from tests.support import gpu
from tests.support.peer import PeerError
from tests.support.rings import (
    files_of,
    open_descriptors,
    send,
    send_batch,
    take,
    take_batch,
    value_of,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("sweep", "front")


@pytest.mark.parametrize("options", [{}, {"device": "cpu"}, {"lossy": True}], ids=str)
def test_a_killed_writer_is_lost_after_its_whole_blocks(device, options, make_peer, make_reader):
    peer = make_peer(device=device)
    peer("writer = small_ring(name, device)")
    reader = make_reader(**options)
    peer("send(writer, 1); wait_for_uploads()")
    peer("writer.claim().array[:10] = 2")
    peer.kill()
    assert ipcpipe.status(reader.name).state == "dead"
    assert take(reader, 1) == [1]
    with pytest.raises(ipcpipe.WriterLost, match=rf"pid {peer.pid}\) died before block 1"):
        reader.receive()


@pytest.mark.parametrize(
    ("fill", "where"), [("host", "auto"), ("device", "auto"), ("device", "cpu")]
)
def test_a_block_still_on_its_way_is_never_delivered(cuda, fill, where, make_peer, make_reader):
    peer = make_peer(fill=fill)
    peer("gate = Gate(); writer = small_ring(name, 'cuda', fill=fill, stream=gate.stream)")
    reader = make_reader(device=where)
    peer("send(writer, 1)")
    assert take(reader, 1) == [1]
    peer("gate.close()\nwith gate.stream, writer.claim() as block: block.array.fill(2)")
    peer.kill()
    with pytest.raises(ipcpipe.WriterLost):
        reader.receive(30)


@pytest.mark.parametrize(
    "step", ["NAME_TAKEN", "HEADER_WRITTEN", "SEMAPHORES_MADE", "BEFORE_READY"]
)
def test_a_writer_that_dies_while_starting_is_absent(name, step, make_peer):
    peer = make_peer()
    peer(f"faults.die_at(Point.{step})")
    peer.start("small_ring(name, 'cpu')")
    assert peer.process.wait(30) == -9
    assert files_of(name)
    with pytest.raises(ipcpipe.RingTimeout):
        ipcpipe.attach(name, timeout=0)


@pytest.mark.parametrize(
    ("step", "ending"),
    [
        ("BEFORE_END_STATE", ipcpipe.WriterLost),
        ("END_STATE_STORED", ipcpipe.EndOfStream),
        ("SEMAPHORES_REMOVED", ipcpipe.EndOfStream),
        ("BEFORE_DRAIN", ipcpipe.EndOfStream),
    ],
)
def test_a_writer_that_dies_while_closing(step, ending, make_peer, make_reader):
    peer = make_peer()
    peer("writer = small_ring(name, 'cpu')")
    reader = make_reader()
    peer(f"faults.die_at(Point.{step})")
    peer.start("send(writer, 1); writer.close()")
    assert peer.process.wait(30) == -9
    assert take(reader, 1) == [1]
    with pytest.raises(ending):
        reader.receive()


@pytest.mark.parametrize("step", ["BEFORE_HEAD", "HEAD_STORED", "BEFORE_UPLOAD", "EVENT_RECORDED"])
def test_a_writer_that_dies_while_publishing_a_batch(cuda, step, make_peer, make_reader):
    peer = make_peer()
    peer("writer = small_ring(name, 'cuda', slots=8)")
    on_gpu, on_cpu = make_reader(batch=8), make_reader(batch=8, device="cpu")
    peer(f"send_batch(writer, 0, 1); wait_for_uploads(); faults.die_at(Point.{step})")
    peer.start("send_batch(writer, 2, 3, 4)")
    assert peer.process.wait(30) == -9
    announced = [0, 1, 2, 3, 4] if step == "HEAD_STORED" else [0, 1]
    assert take_batch(on_gpu) in ([0, 1], announced)  # Its upload may have finished.
    assert take_batch(on_cpu) == announced
    for reader in (on_gpu, on_cpu):
        with pytest.raises(ipcpipe.WriterLost):
            reader.receive(30)


@pytest.mark.parametrize("step", ["EVENT_RECORDED", "BEFORE_CURSOR"])
def test_a_reader_that_dies_while_releasing_a_batch(cuda, step, make_writer, make_peer):
    writer, peer = make_writer(cuda), make_peer()
    peer("reader = ipcpipe.attach(name, batch=4)")
    send_batch(writer, 0, 1, 2, 3)
    peer(f"faults.die_at(Point.{step})")
    peer.start("take_batch(reader)")
    assert peer.process.wait(30) == -9
    send(writer, *range(9))


def test_a_killed_reader_frees_a_blocked_writer(device, make_writer, make_peer, in_thread):
    writer, peer = make_writer(device, slots=1), make_peer()
    peer("reader = ipcpipe.attach(name)")
    send(writer, 1)
    peer("held = reader.receive()")
    peer.pause()
    with pytest.raises(ipcpipe.RingTimeout):  # Stopped is not dead.
        writer.claim(timeout=0.1)
    sending = in_thread(send, writer, 2, 3)
    peer.kill()
    sending.result(30)
    assert ipcpipe.status(writer.name).readers == ()


def test_a_reader_killed_with_a_kernel_queued(cuda, make_writer, make_reader, make_peer):
    writer, survivor, peer = make_writer(cuda, slots=1), make_reader(), make_peer()
    peer("gate = Gate(); reader = ipcpipe.attach(name, stream=gate.stream)")
    send(writer, 1)
    peer("gate.close(); reader.receive().release()")
    assert take(survivor, 1) == [1]
    with pytest.raises(ipcpipe.RingTimeout):
        writer.claim(timeout=0)
    peer.kill()
    send(writer, 2)
    assert take(survivor, 1) == [2]


@pytest.mark.parametrize("step", ["SEAT_LOCKED", "BEFORE_IMPORT", "BEFORE_TICKET", "TICKET_STORED"])
def test_a_reader_that_dies_while_joining(step, make_writer, make_peer):
    writer, peer = make_writer("cpu", slots=1), make_peer()
    peer(f"faults.die_at(Point.{step})")
    peer.start("ipcpipe.attach(name)")
    assert peer.process.wait(30) == -9
    send(writer, 1, 2, 3)


def test_a_reader_killed_during_the_drain(device, name, make_writer, make_peer, in_thread):
    writer, peer = make_writer(device), make_peer()
    peer("reader = ipcpipe.attach(name)")
    send(writer, 1)
    closing = in_thread(writer.close)
    wait_until(lambda: not files_of(name))
    peer.kill()
    assert closing.result(30) is None


def test_a_reader_whose_context_fails_gives_up_its_seat(cuda, make_writer, make_reader, make_peer):
    writer, survivor, peer = make_writer(cuda, slots=1), make_reader(), make_peer()
    peer("gpu.prepare_fault(); gate = Gate(); reader = ipcpipe.attach(name)")
    send(writer, 1)
    peer("gate.close()\nwith gate.stream, reader.receive() as block: block.array; gpu.fault()")
    assert take(survivor, 1) == [1]
    with pytest.raises(PeerError, match=r"RingError.*CUDA has failed in this process"):
        peer("gate.let_go(); reader.receive(30)")
    for value in (2, 3):  # The peer's process is still there.
        send(writer, value)
        assert take(survivor, 1) == [value]


@pytest.mark.parametrize("where", ["auto", "cpu"])
def test_a_writer_whose_context_fails_sends_no_bad_block(cuda, where, make_peer, make_reader):
    peer = make_peer()
    peer("gpu.prepare_fault(); gate = Gate(); writer = small_ring(name, 'cuda', 1, fill='device')")
    reader = make_reader(device=where)
    peer("""
        gate.close()
        with gate.stream, writer.claim() as block:
            gpu.fault()
            block.array.fill(1)
    """)
    with pytest.raises(PeerError, match=r"RingError.*CUDA has failed in this process"):
        peer("gate.let_go(); writer.claim(30)")
    with pytest.raises(ipcpipe.WriterLost):
        reader.receive(30)


def test_a_reconnecting_reader_follows_each_successor(device, make_peer, make_reader, in_thread):
    peer = make_peer(device=device)
    peer("writer = small_ring(name, device, metadata={'run': 0})")
    reader = make_reader(reconnect=True)
    peer("send(writer, 5)")
    held = reader.receive()
    for run, ending in enumerate(["writer.abort()", "writer.close()"], start=1):
        receiving = in_thread(reader.receive, 30)
        peer(f"""
            {ending}
            writer = small_ring(name, device, slots={run}, metadata={{'run': {run}}})
            writer.wait_for_readers(1)
            send(writer, {run})
        """)
        with receiving.result() as block:
            assert (block.restarted, block.seq, block.offset) == (True, 0, 0)
            assert (value_of(block.array), reader.metadata) == (run, {"run": run})
        peer("send(writer, 9)")
        with reader.receive() as block:
            assert (block.restarted, block.seq) == (False, 1)
        assert run > 1 or value_of(held.array) == 5  # Held across the restart.
    peer.kill()
    with pytest.raises(ipcpipe.RingTimeout, match="no new writer"):
        reader.receive(timeout=0.1)


def test_blocks_sent_before_a_reconnection_count_as_skipped(make_writer, make_reader):
    first, reader = make_writer("cpu"), make_reader(reconnect=True)
    first.abort()
    second = make_writer("cpu")
    send(second, 0, 1)
    with pytest.raises(ipcpipe.RingTimeout):
        reader.receive(timeout=0)
    send(second, 2)
    block = reader.receive()
    assert (block.restarted, block.seq, block.skipped_blocks) == (True, 2, 2)


def test_a_successor_of_another_shape_is_refused(name, make_writer, make_reader):
    first, reader = make_writer("cpu"), make_reader(reconnect=True)
    first.close()
    with (
        ipcpipe.create(name, 8, "int8", device="cpu"),
        pytest.raises(ipcpipe.RingChanged, match=r"held \(1024,\) int32.* \(8,\) int8"),
    ):
        reader.receive()


@pytest.mark.alone
@pytest.mark.blocking
@pytest.mark.long
def test_restarts_leak_neither_gpu_memory_nor_descriptors(device, name, make_peer, make_reader):
    peers = [make_peer(device=device) for _ in range(22)]
    reader, readings = None, []
    for peer in peers:
        peer.start("device == 'cpu' or gpu.cupy().__name__")
    for peer in peers:
        peer.result()
    for run, peer in enumerate(peers):
        peer("writer = ipcpipe.create(name, 1 << 22, 'int32', slots=4, device=device)")
        reader = reader or make_reader(reconnect=True)
        with pytest.raises(ipcpipe.RingTimeout):
            reader.receive(timeout=0)
        peer(f"send(writer, {run})")
        assert take(reader, 1) == [run]
        peer.kill()
        with pytest.raises(ipcpipe.RingTimeout, match="no new writer"):
            reader.receive(timeout=0.05)
        gc.collect()
        free = 0 if device == "cpu" else gpu.cupy().cuda.runtime.memGetInfo()[0]
        readings.append((free, open_descriptors()))
    print(f"free GPU memory and descriptors: {readings[1]} after 1, {readings[-1]} after 21")
    assert readings[-1] == readings[1]
