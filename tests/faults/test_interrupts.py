"""Ctrl-C at every line of a call, one line after another."""

import itertools
import signal
import sys
from contextlib import ExitStack, suppress

import pytest

import ipcpipe
from tests.support import faults, gpu
from tests.support.faults import Point
from tests.support.interrupts import interrupt_at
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
    values_of,
    wait_for_uploads,
)

# A file that is dropped as it is being opened is closed by the collector, which says so.
pytestmark = [pytest.mark.filterwarnings("ignore::ResourceWarning"), pytest.mark.long]

# The lines are the same on a real GPU, where making a ring for each would take minutes.
STRIDE = 1 if gpu.is_simulated() else 13
if STRIDE == 1:  # A ring for every place takes minutes on a busy machine.
    pytestmark.append(pytest.mark.timeout(600))
KINDS = [{}, {"batch": 2}, {"lossy": True}, {"lookahead": 1}]


def every_place(call, least):
    """Interrupts `call` at each place in turn. Yields what it gave, or None if it was cut short."""
    for step in itertools.count(step=STRIDE):
        results = []
        was_interrupted = interrupt_at(step, lambda results=results: results.append(call()))
        faults.disarm()
        yield None if was_interrupted else results[0]
        if not was_interrupted:
            break
    assert step >= least


def untraced(call):
    """The other side of a race is not what is being interrupted."""
    trace, profile = sys.gettrace(), sys.getprofile()
    sys.settrace(None), sys.setprofile(None)
    try:
        return call()
    finally:
        sys.setprofile(profile), sys.settrace(trace)


@pytest.mark.parametrize("fill", ["host", "device"])
def test_a_claim_that_waits_for_readers_who_come_and_go(device, fill, name, make_writer):
    writer = make_writer(device, slots=2, fill=fill)
    with ipcpipe.attach(name) as staying, ExitStack() as others:

        def prepare():
            leaving = others.enter_context(ipcpipe.attach(name))
            send(writer, 1, 2)
            assert take(staying, 2) == [1, 2]
            others.enter_context(ipcpipe.attach(name, lossy=True))
            faults.once(Point.WRITER_WAITING, lambda: untraced(leaving.close))
            return writer.totals

        before = prepare()
        for block in every_place(lambda: writer.claim(PATIENCE, blocks=2), 150):
            others.close()
            with block or writer.claim(PATIENCE) as claimed:
                assert (claimed.seq, writer.totals) == (before.blocks, before)
                claimed.discard()
            before = prepare()
        faults.disarm()


def test_a_claim_that_finds_a_reader_dead(name, make_writer, make_peer):
    writer, peer = make_writer("cpu", slots=1), make_peer()

    def prepare():
        peer("""
            told, tell = os.pipe()
            if not (child := os.fork()):
                reader = ipcpipe.attach(name); os.write(tell, b"x"); signal.pause()
            os.read(told, 1); os.close(told); os.close(tell)
        """)
        send(writer, 0)
        peer("os.kill(child, 9); os.waitpid(child, 0)")

    prepare()
    for block in every_place(lambda: writer.claim(timeout=0), 100):
        (block or writer.claim(timeout=0)).discard()
        prepare()


def test_calls_that_time_out(device, make_writer, make_reader):
    writer, reader, idle = make_writer(device, slots=1), make_reader(), make_reader()
    send(writer, 0)
    take(idle, 1)

    def time_out():
        for call in (writer.claim, idle.receive):
            with suppress(ipcpipe.RingTimeout):
                call(timeout=0)

    for _ in every_place(time_out, 200):
        for call in (writer.claim, idle.receive):
            with pytest.raises(ipcpipe.RingTimeout):
                call(timeout=0)
    assert take(reader, 1) == [0]
    send(writer, 1)


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_receive_that_waits(device, options, name, make_writer, make_reader):
    writer, reader = make_writer(device, slots=3), make_reader(**options)
    ahead = bool(options.get("lookahead"))
    send(writer, *range(ahead))

    def publish():
        if writer.totals.blocks == reader.totals.blocks + ahead:
            writer.skip(0 if ahead else 1)
            send(writer, writer.totals.blocks)
            wait_for_uploads()

    def receive():
        untraced(lambda: faults.always(Point.READER_WAITING, lambda: untraced(publish)))
        return reader.receive(PATIENCE)

    before = reader.totals
    for block in every_place(receive, 100):
        assert block or reader.totals == before
        if block is None:
            publish()
        with block or reader.receive(PATIENCE) as received:
            assert (values_of(received), received.skipped_blocks) == ([before.blocks], 0)
        before = reader.totals
        assert before.dropped_rows == writer.totals.dropped_rows
        assert ipcpipe.status(name).readers[0].lag == ahead


def test_a_loops_step_neither_strands_nor_loses_a_block(device, make_writer, make_reader):
    writer, reader = make_writer(device, slots=2), make_reader()
    send(writer, 0, 1)
    value_of(next(reader).array)
    for wanted, block in enumerate(every_place(reader.__next__, 60), start=1):
        assert value_of((block or next(reader)).array) == wanted
        send(writer, wanted + 1)
        wait_for_uploads()


@pytest.mark.parametrize("ending", ["close", "abort"])
def test_a_receive_that_meets_the_end(device, ending, name):
    def receive():
        with suppress(ipcpipe.EndOfStream, ipcpipe.WriterLost):
            reader.receive(PATIENCE)

    steps = every_place(receive, 100)
    with suppress(StopIteration):
        while True:
            with small_ring(name, device) as writer, ipcpipe.attach(name) as reader:
                writer.skip(5)
                getattr(writer, ending)()
                next(steps)
                with pytest.raises(
                    ipcpipe.EndOfStream if ending == "close" else ipcpipe.WriterLost
                ):
                    reader.receive(PATIENCE)
                assert reader.totals.dropped_rows == (5 if ending == "close" else 0)


def test_a_receive_that_reconnects(device, name, make_writer, make_reader):
    writer, reader = make_writer(device, slots=1), make_reader(reconnect=True)

    def look():
        with suppress(ipcpipe.RingTimeout):
            reader.receive(timeout=0)

    writer.abort()
    writer = small_ring(name, device, slots=1)
    for _ in every_place(look, 300):
        look()
        assert len(ipcpipe.status(name).readers) == 1
        send(writer, 7)
        with reader.receive(PATIENCE) as block:
            assert (block.restarted, value_of(block.array)) == (True, 7)
        writer.abort()
        writer = small_ring(name, device, slots=1)
    writer.abort()


@pytest.mark.parametrize("options", [{}, {"lossy": True}], ids=str)
def test_an_attach_leaves_no_seat(device, options, name, make_peer):
    peer, kept = make_peer(device=device), []
    peer("writer = small_ring(name, device, slots=2)")

    def attach():
        try:
            return ipcpipe.attach(name, **options)
        except KeyboardInterrupt as error:
            kept[:] = [error]  # As an interactive session keeps it, with every frame.
            raise

    for reader in every_place(attach, 200):
        if reader is not None:
            reader.close()
        assert ipcpipe.status(name).readers == ()
    kept.clear()
    peer("send(writer, 0, 1, 2); writer.close()")


def test_a_create_leaves_no_ring(device, name):
    kept = []

    def create():
        try:
            return small_ring(name, device)
        except KeyboardInterrupt as error:
            kept[:] = [error]
            raise

    for step in itertools.count(step=STRIDE):
        results = []
        if not interrupt_at(step, lambda results=results: results.append(create())):
            break
        assert not files_of(name)
    kept.clear()
    results.pop().close()
    assert step > 300


@pytest.mark.parametrize("which", ["reader", "writer"])
def test_a_close_can_be_finished_by_another(device, which, name):
    ends = {}
    steps = every_place(lambda: ends[which].close(), 100)
    with suppress(StopIteration):
        while True:
            with small_ring(name, device) as writer, ipcpipe.attach(name) as reader:
                ends.update(reader=reader, writer=writer)
                send(writer, 1)
                assert value_of(next(reader).array) == 1
                next(steps)
                ends[which].close()
                if which == "reader":
                    assert ipcpipe.status(name).readers == ()
                else:
                    assert not files_of(name)
                    with pytest.raises((ipcpipe.EndOfStream, ipcpipe.WriterLost)):
                        reader.receive(PATIENCE)


def test_an_interrupted_close_keeps_the_slots_that_kernels_still_read(
    cuda, make_writer, make_reader
):
    gate, writer, reader = gpu.Gate(), make_writer(cuda, slots=1), make_reader()
    send(writer, 1)
    with gate:
        with gate.stream:
            seen = gpu.snapshot(reader.receive(PATIENCE).array)
        faults.once(Point.READER_WAITING_FOR_KERNELS, lambda: signal.default_int_handler(2, None))
        with pytest.raises(KeyboardInterrupt):
            reader.close()
        with pytest.raises(ipcpipe.RingTimeout, match="queued GPU work"):
            writer.claim(timeout=0)
    reader.close()
    send(writer, 2, 3)
    assert value_of(seen) == 1


def test_enter_may_be_called_by_name(name):
    writer = small_ring(name, "cpu").__enter__()
    writer.claim().__enter__().discard()
    with ExitStack() as stack:
        assert stack.enter_context(writer) is writer


def test_with_runs_no_python_between_the_loan_and_its_block(make_writer, make_reader):
    writer, reader, calls = make_writer("cpu"), make_reader(), []
    send(writer, 0)
    for thing in (writer.claim(), reader.receive(), reader, writer):
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
        with thing as entered:
            sys.setprofile(None)
        assert (entered, calls) == (thing, [])


def test_a_release_is_finished_all_the_same(device, make_writer, make_reader):
    writer, reader = make_writer(device, slots=1), make_reader()

    def prepare():
        send(writer, 0)
        block = reader.receive(PATIENCE)
        assert value_of(block.array) == 0
        return block

    def release():
        block.release()

    block = prepare()
    for _ in every_place(release, 20):
        with suppress(ipcpipe.ClosedError):
            assert value_of(block.array) == 0  # It had not begun.
            block.release()
        block = prepare()


@pytest.mark.parametrize("call", ["write", "append"])
def test_a_publish_loses_nothing_silently(device, call, name):
    rows = full(1, ROWS if call == "write" else 2 * ROWS)
    steps = every_place(lambda: getattr(writer, call)(rows), 100)
    with suppress(StopIteration):
        while True:
            with small_ring(name, device) as writer, ipcpipe.attach(name) as reader:
                next(steps)
                try:
                    send(writer, 2)
                except ipcpipe.ClosedError:
                    seen = []
                    with pytest.raises(ipcpipe.WriterLost):
                        seen.extend(value_of(block.array) for block in reader)
                    assert seen in ([], [1] * (len(rows) // ROWS))
                else:
                    writer.close()
                    assert take_all(reader) in ([2], [1] * (len(rows) // ROWS) + [2])
                    assert reader.totals == writer.totals
