"""The races in docs/protocol.md, each forced by running the other side at the worst moment."""

import itertools
from contextlib import suppress

import pytest

import ipcpipe
from ipcpipe import _joining
from ipcpipe._backends.cuda import streams
from ipcpipe._protocol import roster, seats
from ipcpipe._protocol.locks import LockFile
from ipcpipe._protocol.segment import Segment
from ipcpipe._protocol.waiting import Waiter
from tests.support import gpu
from tests.support.gpu import Gate
from tests.support.interrupts import interrupt_at
from tests.support.rings import (
    files_of,
    is_inside_a_call,
    send,
    small_ring,
    take,
    take_all,
    value_of,
    wait_until,
)


@pytest.fixture
def interpose(monkeypatch):
    """Run `before` or `after` around the next call of a function, once."""
    pending = set()

    def patch(owner, attribute, *, before=None, after=None):
        original = getattr(owner, attribute)

        def wrapper(*args, **kwargs):
            monkeypatch.setattr(owner, attribute, original)
            pending.remove(attribute)
            if before:
                before()
            result = original(*args, **kwargs)
            if after:
                after()
            return result

        pending.add(attribute)
        monkeypatch.setattr(owner, attribute, wrapper)

    yield patch
    assert not pending, "the race was never run"


def test_a_join_races_with_a_lap_of_claims(device, make_writer, make_reader, interpose):
    writer = make_writer(device, slots=2)

    def lap_between_cursor_and_ticket():
        interpose(seats, "keep_order", before=lambda: send(writer, *range(5)))

    interpose(seats.Seat, "join", before=lap_between_cursor_and_ticket)
    reader = make_reader()
    send(writer, 5, 6)
    with pytest.raises(ipcpipe.RingTimeout):
        writer.claim(timeout=0)
    assert [(block.seq, value_of(block.array)) for block in itertools.islice(reader, 2)] == [
        (5, 5),
        (6, 6),
    ]


def test_freeing_a_dead_seat_spares_its_successor(make_writer, make_reader, make_peer, interpose):
    writer, peer, successors = make_writer("cpu", slots=1), make_peer(), []
    peer("reader = ipcpipe.attach(name)")
    send(writer, 0)
    peer.kill()
    interpose(roster, "is_alive", after=lambda: successors.append(make_reader()))
    send(writer, 1)
    with pytest.raises(ipcpipe.RingTimeout):
        writer.claim(timeout=0)
    assert take(successors[0], 1) == [1]


def test_a_late_takeover_spares_the_live_ring(make_writer, make_reader, make_peer, interpose):
    peer, winners = make_peer(), []
    peer("writer = small_ring(name, 'cpu')")
    peer.kill()
    # The loser has the dead file open, and gets its lock only after the winner replaced it.
    interpose(LockFile, "try_lock", before=lambda: winners.append(make_writer("cpu")))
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


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_close_at_the_probe_is_no_crash(device, moment, make_writer, make_reader, interpose):
    writer, reader = make_writer(device), make_reader()

    def finish():
        send(writer, 1)
        writer.close()

    interpose(Segment, "writer_lives", **{moment: finish})
    assert take_all(reader) == [1]


def test_an_attach_that_races_with_a_close_imports_nothing(device, name, make_peer, interpose):
    peer = make_peer(device=device)
    peer("writer = small_ring(name, device)")
    interpose(_joining, "fence", before=lambda: peer("writer.close()"))
    with pytest.raises(ipcpipe.RingTimeout):
        ipcpipe.attach(name, timeout=0)


def test_a_writer_killed_during_an_import_is_absent(cuda, name, make_peer, interpose, sweep):
    peer = make_peer()
    peer("writer = small_ring(name, 'cuda')")
    interpose(_joining, "host_slots", before=peer.kill)
    with pytest.raises(ipcpipe.RingTimeout):
        ipcpipe.attach(name, timeout=0)


def test_a_lossy_copy_that_is_lapped_is_thrown_away(device, make_writer, make_reader, interpose):
    writer, reader = make_writer(device, slots=2), make_reader(lossy=True)

    def tear_the_slot():
        send(writer, 1)
        writer.claim().array[:10] = 2

    send(writer, 0)
    interpose(reader._feed.importer, "copy_rows", before=tear_the_slot)
    block = reader.receive(30)
    assert (block.seq, block.skipped_blocks, value_of(block.array)) == (1, 1, 1)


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
        closing = in_thread(reader.close)
        wait_until(lambda: is_inside_a_call(reader))
        with pytest.raises(Exception, match=r"RingTimeout.*queued GPU work"):
            peer("send(writer, 2, timeout=0.2)")
    closing.result(30)
    peer("send(writer, 2); writer.close()")
    assert value_of(seen) == 1


@pytest.mark.parametrize("failing", ["release", "close"])
def test_a_refused_record_does_not_cut_short_the_wait_for_other_kernels(
    cuda, failing, make_writer, make_reader, monkeypatch
):
    gate, bad, writer, reader = Gate(), gpu.new_stream(), make_writer(cuda), make_reader()
    record, pause, waits = streams._record, Waiter.pause, []

    def refuse_one_stream(event, stream):
        if stream == bad.ptr:
            raise streams.CudaError(400)  # A stale handle, which leaves the context alive.
        record(event, stream)

    def open_the_gate(self, listener):
        waits.append(True)
        gate.let_go()
        pause(self, listener)

    send(writer, 0, 1)
    good, doomed = reader.receive(30), reader.receive(30)
    good.use_stream(gate.stream)
    doomed.use_stream(bad)
    monkeypatch.setattr(streams, "_record", refuse_one_stream)
    monkeypatch.setattr(Waiter, "pause", open_the_gate)
    with gate:
        good.release()
        if failing == "release":
            with pytest.raises(ipcpipe.RingError, match="CUDA has failed"):
                doomed.release()
        reader.close()
    assert waits


def test_ctrl_c_anywhere_in_a_write_loses_nothing_silently(device, name):
    for step in itertools.count():
        with small_ring(name, device, slots=2) as writer, ipcpipe.attach(name) as reader:
            if not interrupt_at(step, lambda writer=writer: send(writer, 1)):
                break
            try:
                send(writer, 2)
            except ipcpipe.ClosedError:
                seen = []
                with pytest.raises(ipcpipe.WriterLost):
                    seen.extend(value_of(block.array) for block in reader)
                assert seen in ([], [1])
            else:
                writer.close()
                assert take_all(reader) in ([2], [1, 2])
                assert reader.totals == writer.totals
    assert step > 20


def test_ctrl_c_anywhere_in_a_read_strands_no_block(device, make_writer, name):
    writer = make_writer(device, slots=1)
    for step in itertools.count():
        with ipcpipe.attach(name) as reader:
            send(writer, 0)
            next(reader).release()
            send(writer, 1)
            wait_until(lambda: not writer._outlet.unfinished_work())
            if not interrupt_at(step, reader.__next__):
                break
            with suppress(ipcpipe.ClosedError):
                assert take(reader, 1, timeout=0) == [1]
            writer.claim(timeout=30).discard()
    assert step > 8


def test_ctrl_c_anywhere_in_a_release_strands_no_block(device, make_writer, name):
    writer = make_writer(device, slots=1)
    for step in itertools.count():
        with ipcpipe.attach(name) as reader:
            send(writer, 0)
            block = reader.receive()
            assert value_of(block.array) == 0
            if not interrupt_at(step, block.release):
                break
            block.release()
            writer.claim(timeout=30).discard()
    assert step > 8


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
