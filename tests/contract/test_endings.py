"""Finished, closed by you, broken by the peer and timed out are four different things."""

import gc
import os
import signal

import pytest

import ipcpipe
from tests.support import faults
from tests.support.faults import Point
from tests.support.gpu import Gate, cupy, host
from tests.support.peer import PeerError
from tests.support.rings import (
    PATIENCE,
    ROWS,
    files_of,
    full,
    send,
    small_ring,
    take,
    take_all,
    value_of,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("front")


def test_close_frees_the_name_and_then_drains(device, name, make_writer, make_peer, in_thread):
    writer, peer = make_writer(device), make_peer()
    peer("reader = ipcpipe.attach(name)")
    send(writer, 1, 2)
    closing = in_thread(writer.close)
    wait_until(lambda: not files_of(name))
    small_ring(name, "cpu").close()
    assert peer("take(reader, 1)") == [1]
    assert not closing.done()
    assert peer("take_all(reader)") == [2]
    closing.result(30)
    for _ in range(2):
        with pytest.raises(PeerError, match="EndOfStream"):
            peer("reader.receive()")


def test_a_reader_can_finish_after_its_writer_has_exited(device, make_peer, make_reader):
    peer = make_peer(device=device)
    peer("writer = small_ring(name, device)")
    reader = make_reader(label="late")
    with pytest.raises(PeerError, match=r"RingTimeout.*before it had drained.*'late'"):
        peer("send(writer, 1, 2); writer.close(timeout=0)")
    assert peer.exit() == 0
    assert take_all(reader) == [1, 2]


def test_an_empty_stream_ends(device, make_writer, make_peer):
    writer, peer = make_writer(device), make_peer()
    peer.start("take_all(ipcpipe.attach(name))")
    writer.wait_for_readers(1, timeout=60)
    writer.close()
    assert peer.result() == []


def test_an_exception_in_the_writer_is_no_clean_end(device, make_writer, make_reader):
    writer, reader = make_writer(device), make_reader()
    send(writer, 1)
    with pytest.raises(KeyError), writer:
        raise KeyError
    assert take(reader, 1) == [1]
    for _ in range(2):
        with pytest.raises(
            ipcpipe.WriterLost, match=rf"pid {os.getpid()}\) aborted before block 1"
        ):
            take_all(reader)


def test_a_second_close_shortens_the_drain(device, name, make_writer, make_peer, in_thread):
    writer, peer = make_writer(device), make_peer()
    peer("reader = ipcpipe.attach(name)")
    send(writer, 1)
    closing = in_thread(writer.close)
    wait_until(lambda: not files_of(name))
    writer.close(timeout=0)
    assert isinstance(closing.exception(30), ipcpipe.RingTimeout)
    assert peer("take_all(reader)") == [1]


def test_a_close_that_cannot_finish_its_uploads_is_a_crash(cuda, name, make_peer):
    peer = make_peer()
    peer("uploads = Gate(); writer = small_ring(name, 'cuda', stream=uploads.stream)")
    with ipcpipe.attach(name) as reader:
        peer("send(writer, 1); uploads.stream.synchronize(); uploads.close(); send(writer, 2)")
        with pytest.raises(PeerError, match="aborted instead of closed"):
            peer("writer.close(timeout=0)")
        assert take(reader, 1) == [1]
        with pytest.raises(ipcpipe.WriterLost):
            reader.receive()
        peer("uploads.open()")


def test_a_block_is_no_use_after_its_loan(device, make_writer, make_reader):
    writer, reader = make_writer(device), make_reader()
    with writer.claim() as written:
        pass
    with reader.receive() as read:
        pass
    read.release()
    written.discard()
    for misuse in (lambda: read.array, lambda: read.extended, read.__dlpack__):
        with pytest.raises(ipcpipe.ClosedError, match="block 0 was released"):
            misuse()
    for misuse in (lambda: written.array, written.publish, lambda: setattr(written, "rows", 1)):
        with pytest.raises(ipcpipe.ClosedError, match="block 0 was published or discarded"):
            misuse()


def test_a_claim_that_is_closed_under_says_it_was_not_sent(device, make_writer):
    writer = make_writer(device)
    with pytest.raises(ipcpipe.ClosedError), writer.claim():
        writer.close()


def test_a_kept_view_outlives_both_ends(device, make_peer, make_reader):
    peer = make_peer(device=device)
    peer("writer = small_ring(name, device)")
    reader = make_reader()
    peer("send(writer, 7); claimed = writer.claim().array")
    view = reader.receive().array
    reader.close()
    peer("writer.close(); small_ring(name, device).close(); claimed[:] = 1")
    gc.collect()
    assert value_of(view) == 7
    assert peer.exit() == 0
    assert host(view).sum() == 7 * len(view)


def test_threads_of_one_process_can_be_writer_and_readers(device, name, in_thread):
    def read():
        with ipcpipe.attach(name, timeout=30) as reader:
            return take_all(reader)

    readers = [in_thread(read) for _ in range(2)]
    with small_ring(name, device, slots=2) as writer:
        writer.wait_for_readers(2, timeout=30)
        send(writer, *range(200))
    assert [reader.result(30) for reader in readers] == [list(range(200))] * 2


@pytest.mark.parametrize("who", ["reader", "writer"])
def test_a_second_thread_may_only_close(device, who, make_writer, make_reader, in_thread):
    writer, reader = make_writer(device, slots=1), make_reader()
    endpoint, call = (reader, reader.receive) if who == "reader" else (writer, writer.claim)
    if who == "writer":
        send(writer, 1)
    until_it_waits = faults.reached(Point[f"{who.upper()}_WAITING"])
    waiting = in_thread(call)
    until_it_waits()
    with pytest.raises(ipcpipe.RingError, match=r"two (threads|tasks)"):
        call(timeout=0)
    endpoint.close()
    assert isinstance(waiting.exception(30), ipcpipe.ClosedError)
    with pytest.raises(ipcpipe.ClosedError, match=f"the {who} of ring .* is closed"):
        call()


def test_stop_ends_iteration_and_keeps_held_blocks(device, make_writer, make_reader, in_thread):
    writer, reader = make_writer(device), make_reader()
    send(writer, 1)
    held = reader.receive()
    until_it_waits = faults.reached(Point.READER_WAITING)
    waiting = in_thread(take_all, reader)
    until_it_waits()
    reader.stop()
    assert waiting.result(30) == []
    assert value_of(held.array) == 1


@pytest.mark.parametrize(
    ("handler", "raised"),
    [("sys.exit(3)", "SystemExit"), ("reader.close()", "ClosedError"), ("reader.stop()", "EndOf")],
)
def test_a_signal_handler_can_end_a_wait(device, handler, raised, make_writer, make_peer):
    _, peer = make_writer(device), make_peer(number=int(signal.SIGUSR1))
    peer(f"""
        import threading
        reader = ipcpipe.attach(name)
        signal.signal(number, lambda *_: {handler})
        until_it_waits = faults.reached(Point.READER_WAITING)

        def interrupt():
            until_it_waits()
            signal.pthread_kill(threading.main_thread().ident, number)
    """)
    with pytest.raises(PeerError, match=raised):
        peer("threading.Thread(target=interrupt).start(); reader.receive()")


def test_a_dropped_endpoint_lets_its_peer_go(device, name, caplog):
    writer = small_ring(name, device, slots=1)
    ipcpipe.attach(name)
    send(writer, 1, 2)
    with ipcpipe.attach(name) as reader:
        del writer
        with pytest.raises(ipcpipe.WriterLost):
            reader.receive(30)
    assert caplog.text.count("was dropped without close()") == 2


def test_exiting_with_everything_open_is_prompt_and_no_clean_end(device, make_peer, make_reader):
    peer = make_peer(device=device)
    peer("""
        import threading
        writer = small_ring(name, device)
        holding, waiting = ipcpipe.attach(name), ipcpipe.attach(name, lookahead=1)
    """)
    reader = make_reader()
    peer("""
        send(writer, 1)
        block, claim = holding.receive(), writer.claim()
        view = block.array

        def wait():
            try:
                while True:
                    waiting.receive()
            except ipcpipe.WriterLost:
                threading.Event().wait()

        threading.Thread(target=wait, daemon=True).start()
    """)
    assert (peer.exit(), peer.errors()) == (0, "")
    assert take(reader, 1) == [1]
    with pytest.raises(ipcpipe.WriterLost):
        reader.receive()


def test_a_long_stall_is_logged_with_its_cause(make_writer, make_reader, monkeypatch, caplog):
    monkeypatch.setattr("ipcpipe._ring.explanations.STALL_WARNING_SECONDS", 0)
    writer, _ = make_writer("cpu", slots=1), make_reader(label="archive")
    send(writer, 1)

    def has_warned():
        with pytest.raises(ipcpipe.RingTimeout):
            writer.claim(timeout=0.05)
        return "held up" in caplog.text

    wait_until(has_warned)
    assert "reader 'archive'" in caplog.text


def test_an_endpoint_dropped_with_a_block_out_lets_its_peer_go(device, name):
    writer = small_ring(name, device, slots=1)
    reader = ipcpipe.attach(name)
    send(writer, 1)
    block = next(reader)
    del reader
    send(writer, 2)
    with pytest.raises(ipcpipe.ClosedError):
        _ = block.array
    tangle = [writer, writer.claim()]
    tangle.append(tangle)
    del writer, tangle
    gc.collect()
    assert not files_of(name)


def test_a_closed_rings_events_are_not_reused_under_a_reader(cuda, name):
    uploads, first = Gate(), small_ring(name, cuda)
    with ipcpipe.attach(name) as reader:
        send(first, 0, 1, 2, 3)
        first.close()
        del first
        with small_ring(name, cuda, stream=uploads.stream) as second, uploads:
            send(second, 9, 9, 9, 9)
            assert take(reader, 4, timeout=0) == [0, 1, 2, 3]


@pytest.mark.alone
def test_close_frees_the_gpu_memory(cuda, name):
    small_ring(name, cuda).close()
    gc.collect()
    free = cupy().cuda.runtime.memGetInfo()[0]
    with ipcpipe.create(name, 1 << 24, "int8", slots=4, device=cuda) as writer:
        writer.write(full(1).view("int8"))
    assert cupy().cuda.runtime.memGetInfo()[0] >= free


@pytest.mark.parametrize("options", [{}, {"lossy": True}, {"group": "g"}])
def test_a_reader_knows_where_a_closed_stream_ended(device, options, make_writer, make_reader):
    writer, reader = make_writer(device, slots=8, offset=100), make_reader(**options)
    send(writer, 0)
    assert take(reader, 1) == [0]
    assert (reader.end_offset, reader.generation) == (None, writer.generation)
    writer.skip(7)
    writer.close(PATIENCE)
    assert list(reader) == []
    assert reader.end_offset == 100 + ROWS + 7
