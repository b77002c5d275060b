"""The races in docs/protocol.md, each forced by running the other side at the worst moment."""

import itertools

import pytest

import ipcpipe
from tests.support import faults, gpu
from tests.support.faults import Point
from tests.support.gpu import Gate
from tests.support.peer import PeerError
from tests.support.rings import (
    files_of,
    send,
    send_batch,
    take,
    take_all,
    value_of,
    values_of,
    wait_for_uploads,
    wait_until,
)


@pytest.mark.parametrize(("point", "sent"), [(Point.BEFORE_TICKET, 5), (Point.TICKET_STORED, 2)])
def test_a_join_races_with_a_lap_of_claims(device, point, sent, make_writer, make_reader):
    writer = make_writer(device, slots=2)
    faults.once(point, lambda: send(writer, *range(sent)))
    reader = make_reader()
    send(writer, sent, sent + 1)
    with pytest.raises(ipcpipe.RingTimeout):
        writer.claim(timeout=0)
    seen = [(block.seq, value_of(block.array)) for block in itertools.islice(reader, 2)]
    assert seen == [(sent, sent), (sent + 1, sent + 1)]


@pytest.mark.parametrize(("point", "first"), [(Point.BEFORE_HEAD, 0), (Point.HEAD_STORED, 2)])
def test_a_join_in_the_middle_of_a_publish(device, point, first, make_writer, make_reader):
    writer, joined = make_writer(device, fill="device"), []
    faults.once(point, lambda: joined.extend(make_reader(device=at) for at in ("auto", "cpu")))
    send_batch(writer, 0, 1)
    send(writer, *range(2, first + 4))
    with pytest.raises(ipcpipe.RingTimeout):
        writer.claim(timeout=0)
    assert [take(reader, 4) for reader in joined] == [list(range(first, first + 4))] * 2


def test_a_reader_that_was_waited_for_misses_no_block(name, make_writer, make_reader):
    writer = make_writer("cpu")

    def look_for_it():
        assert ipcpipe.status(name).readers == ()
        with pytest.raises(ipcpipe.RingTimeout, match="0 of 1"):
            writer.wait_for_readers(1, timeout=0)

    faults.once(Point.TICKET_STORED, look_for_it)  # What is published now, it would miss.
    make_reader()
    writer.wait_for_readers(1, timeout=0)


def test_freeing_a_dead_seat_spares_its_successor(make_writer, make_reader, make_peer):
    writer, peer, successors = make_writer("cpu", slots=1), make_peer(), []
    peer("reader = ipcpipe.attach(name)")
    send(writer, 0)
    peer.kill()
    faults.once(Point.SEAT_FOUND_DEAD, lambda: successors.append(make_reader()))
    send(writer, 1)
    with pytest.raises(ipcpipe.RingTimeout):
        writer.claim(timeout=0)
    assert take(successors[0], 1) == [1]


def test_a_late_takeover_spares_the_live_ring(make_writer, make_reader, make_peer):
    peer, winners = make_peer(), []
    peer("writer = small_ring(name, 'cpu')")
    peer.kill()
    # The loser has the dead file open, and gets its lock only after the winner replaced it.
    faults.once(Point.BEFORE_OWNER_LOCK, lambda: winners.append(make_writer("cpu")))
    with pytest.raises(ipcpipe.RingExists):
        make_writer("cpu")
    reader = make_reader()
    send(winners[0], 1)
    assert take(reader, 1) == [1]


def test_a_draining_writer_spares_its_successor(name, make_writer, make_peer, in_thread):
    first, peer = make_writer("cpu"), make_peer()
    peer("reader = ipcpipe.attach(name)")
    send(first, 1)
    closing = in_thread(first.close)
    wait_until(lambda: not files_of(name))
    make_writer("cpu")
    files = files_of(name)
    peer("reader.close()")
    closing.result(30)
    assert files_of(name) == files


@pytest.mark.parametrize("point", [Point.BEFORE_WRITER_PROBE, Point.WRITER_PROBED])
def test_a_close_at_the_probe_is_no_crash(device, point, make_writer, make_reader):
    writer, reader = make_writer(device), make_reader()

    def finish():
        send(writer, 1)
        writer.close()

    faults.once(point, finish)
    assert take_all(reader) == [1]


def test_an_attach_that_races_with_a_close_imports_nothing(cuda, name, make_peer):
    peer, imports = make_peer(), []
    peer("writer = small_ring(name, 'cuda')")
    faults.once(Point.BEFORE_IMPORT_LOCK, lambda: peer("writer.close()"))
    faults.always(Point.BEFORE_IMPORT, lambda: imports.append(True))
    with pytest.raises(ipcpipe.RingTimeout):
        ipcpipe.attach(name, timeout=0)
    assert not imports


def test_a_writer_killed_during_an_import_is_absent(cuda, name, make_peer, sweep):
    peer = make_peer()
    peer("writer = small_ring(name, 'cuda')")
    faults.once(Point.BEFORE_IMPORT, peer.kill)
    with pytest.raises(ipcpipe.RingTimeout):
        ipcpipe.attach(name, timeout=0)


def test_a_lossy_copy_that_is_lapped_is_thrown_away(device, make_writer, make_reader):
    writer, reader = make_writer(device, slots=2), make_reader(lossy=True)

    def tear_the_slot():
        send(writer, 1)
        writer.claim().array[:10] = 2

    send(writer, 0)
    faults.once(Point.BEFORE_LOSSY_COPY, tear_the_slot)
    block = reader.receive(30)
    assert (block.seq, block.skipped_blocks, value_of(block.array)) == (1, 1, 1)


def test_a_lossy_batch_whose_first_block_is_lapped_is_thrown_away(device, make_writer, make_reader):
    writer, reader = make_writer(device, slots=4), make_reader(lossy=True, batch=2)

    def tear_the_first_slot():
        send_batch(writer, 2, 3)
        wait_for_uploads()
        writer.claim().array[:10] = 4

    send_batch(writer, 0, 1)
    faults.once(Point.BEFORE_LOSSY_COPY, tear_the_first_slot)
    block = reader.receive(30)
    assert (block.skipped_blocks, values_of(block)) == (2, [2, 3])


def test_a_lossy_reader_copies_nothing_by_a_lapped_descriptor(device, make_writer, make_reader):
    writer, reader, copied = make_writer(device, slots=2), make_reader(lossy=True), []
    send(writer, 0)
    wait_for_uploads()
    faults.once(Point.BEFORE_LOSSY_DESCRIPTORS, lambda: (send(writer, 1, 2), wait_for_uploads()))
    faults.always(Point.BEFORE_LOSSY_COPY, copied.append)
    assert (take(reader, 1), copied) == ([2], [2])


@pytest.mark.parametrize(
    ("fill", "where"), [("host", "auto"), ("device", "auto"), ("device", "cpu")]
)
def test_a_lossy_reader_waits_for_a_block_on_its_way(cuda, fill, where, make_writer, make_peer):
    uploads, peer = Gate(), make_peer(where=where)
    writer = make_writer(cuda, slots=2, fill=fill, stream=uploads.stream)
    peer("reader = ipcpipe.attach(name, lossy=True, device=where)")
    for value in (0, 1):
        send(writer, value)
        assert peer("take(reader, 1)") == [value]
    with uploads:
        with writer.claim(30) as block, uploads.stream:
            block.array.fill(2)
        with pytest.raises(PeerError, match="1 blocks still on their way"):
            peer("take(reader, 1, timeout=0.05)")
    assert peer("take(reader, 1)") == [2]


def test_an_upload_bound_writer_leaves_a_lossy_reader_a_block(cuda, make_writer, make_peer):
    uploads, peer = Gate(), make_peer()
    writer = make_writer(cuda, slots=4, stream=uploads.stream)
    peer("reader = ipcpipe.attach(name, lossy=True)")
    send(writer, 0, 1)
    with uploads:
        send(writer, 2, 3)
        with pytest.raises(ipcpipe.RingTimeout, match="own GPU work"):
            writer.claim(timeout=0.05)
        assert peer("take(reader, 1)") == [1]


def test_a_leaving_reader_waits_for_its_kernels(cuda, make_peer, make_reader, in_thread):
    gate, peer = Gate(), make_peer()
    peer("writer = small_ring(name, 'cuda', slots=1)")
    reader = make_reader()
    peer("send(writer, 1)")
    with gate:
        with gate.stream:
            seen = gpu.snapshot(reader.receive().array)
        until_it_waits = faults.reached(Point.READER_WAITING_FOR_KERNELS)
        closing = in_thread(reader.close)
        until_it_waits()
        with pytest.raises(Exception, match=r"RingTimeout.*queued GPU work"):
            peer("send(writer, 2, timeout=0.2)")
    closing.result(30)
    peer("send(writer, 2); writer.close()")
    assert value_of(seen) == 1


@pytest.mark.parametrize("failing", ["release", "close"])
def test_a_refused_record_does_not_cut_short_the_wait_for_other_kernels(
    cuda, failing, make_writer, make_peer
):
    writer, peer = make_writer(cuda), make_peer()
    peer("""
        gate, bad, runtime, waits = Gate(), gpu.new_stream(), gpu.cupy().cuda.runtime, []

        def refuse_one_stream(event, stream, record=runtime.eventRecord):
            if stream == bad.ptr:  # A stale handle, which leaves the context alive.
                raise runtime.CUDARuntimeError(400)
            record(event, stream)

        runtime.eventRecord = refuse_one_stream
        reader = ipcpipe.attach(name)
    """)
    send(writer, 0, 1)
    peer("""
        good, doomed = reader.receive(30), reader.receive(30)
        good.use_stream(gate.stream)
        doomed.use_stream(bad)
        faults.once(Point.READER_WAITING_FOR_KERNELS, lambda: (waits.append(1), gate.let_go()))
        gate.close()
        good.release()
    """)
    if failing == "release":
        with pytest.raises(PeerError, match=r"RingError.*CUDA has failed"):
            peer("doomed.release()")
    assert peer("reader.close(); gate.open(); waits")


FORK = """
    def fork(child):
        '''Returns once the child has run `child`. The child then lives until we die.'''
        (done, tell), (orphaned, alive) = os.pipe(), os.pipe()
        if os.fork() == 0:
            os.close(alive)
            try:
                child()
                os.write(tell, b'ok')
            except Exception as error:
                os.write(tell, repr(error).encode())
            os.read(sys.stdin.fileno(), 1) if linger else os.read(orphaned, 1)
            os._exit(0)
        return os.read(done, 999).decode()
"""


def test_a_forked_child_cannot_use_or_close_its_parents_ends(device, name, make_peer):
    peer = make_peer(device=device, linger=False)
    peer(FORK)
    peer("writer = small_ring(name, device); reader = ipcpipe.attach(name)")
    assert peer("fork(lambda: (reader.close(), writer.close(), writer.abort()))") == "ok"
    assert "belongs to the parent process" in peer("fork(lambda: reader.receive())")
    status = ipcpipe.status(name)
    assert (status.state, len(status.readers)) == ("live", 1)
    assert peer("send(writer, 1); writer.close(); take_all(reader)") == [1]


def test_a_forked_child_does_not_keep_its_dead_parent_alive(device, make_peer, make_reader, sweep):
    peer = make_peer(device=device, linger=True)
    peer(FORK)
    peer("writer = small_ring(name, device)")
    reader = make_reader()
    assert peer("fork(lambda: None)") == "ok"
    peer.kill()
    with pytest.raises(ipcpipe.WriterLost):
        reader.receive(30)
