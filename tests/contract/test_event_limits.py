"""A reader has at most 32 interprocess events, however deep the ring, and events can fail."""

import numpy as np
import pytest

import ipcpipe
from tests.support import gpu
from tests.support.gpu import Gate
from tests.support.peer import PeerError
from tests.support.rings import PATIENCE, ROWS, send, take, value_of

READ_EVERYTHING = """
    rows, wrong = [0] * len(readers), 0
    while min(rows) < total:
        index = rows.index(min(rows))
        with readers[index].receive(100) as block:
            expected = np.arange(block.offset, block.offset + block.rows, dtype="int32")
            wrong += not np.array_equal(host(block.array), expected)
            rows[index] += block.rows
    rows, wrong
"""


@pytest.mark.parametrize("processes", [1, 8])
def test_the_most_slots_with_the_most_readers(cuda, processes, make_writer, make_peer):
    total, each = 2500 * ROWS, 64 // processes
    writer = make_writer(cuda, slots=1024)
    peers = [make_peer(total=total) for _ in range(processes)]
    # A simulated stream sleeps for each block, so there nobody reads block by block.
    batches = [64, 200, 1024] + [1] * (not gpu.is_simulated())
    for peer in peers:
        peer.start(f"readers = [ipcpipe.attach(name, batch=n) for n in {(batches * 64)[:each]}]")
    for peer in peers:
        peer.result()
        peer.start(READ_EVERYTHING)
    assert len(ipcpipe.status(writer.name).readers) == 64
    for rows in np.array_split(np.arange(total, dtype="int32"), 50):
        writer.append(rows, timeout=100)
    assert [peer.result() for peer in peers] == [[[total] * each, 0]] * processes


def test_a_process_imports_the_writers_events_once(cuda, make_writer, make_peer):
    make_writer(cuda, slots=100)
    opened = make_peer()("""
        runtime, opened = gpu.cupy().cuda.runtime, []
        real = runtime.ipcOpenEventHandle
        runtime.ipcOpenEventHandle = lambda handle: opened.append(handle) or real(handle)
        readers = [ipcpipe.attach(name) for _ in range(5)]
        len(opened)
    """)
    assert opened == 100


def test_running_out_of_events_is_explained(cuda, name, make_writer, make_peer):
    make_writer(cuda, slots=64)
    with pytest.raises(PeerError, match=r"RingError.*interprocess events.*more processes"):
        make_peer()("""
            runtime = gpu.cupy().cuda.runtime
            with suppress(runtime.CUDARuntimeError):
                for _ in range(100_000):
                    runtime.ipcGetEventHandle(runtime.eventCreateWithFlags(6))
            ipcpipe.attach(name)
        """)
    assert ipcpipe.status(name).readers == ()


@pytest.mark.parametrize("fill", ["host", "device"])
def test_a_whole_lap_of_uploads_can_be_queued(cuda, fill, make_writer, make_peer):
    uploads, peer = Gate(), make_peer()
    writer = make_writer(cuda, slots=200, fill=fill, stream=uploads.stream)
    peer("reader = ipcpipe.attach(name)")
    send(writer, *range(40))
    uploads.stream.synchronize()
    with uploads:
        send(writer, *range(40, 200), timeout=0)
        assert peer("take(reader, 40)") == list(range(40))
        with pytest.raises(PeerError, match="160 blocks still on their way"):
            peer("reader.receive(timeout=0)")
    assert peer("take(reader, 160)") == list(range(40, 200))


def test_a_stuck_kernel_holds_back_no_earlier_block(cuda, make_writer, make_reader):
    early, stuck = Gate(), Gate()
    writer, reader = make_writer(cuda, slots=256, fill="device"), make_reader()
    with stuck:
        with early:
            for value in range(41):
                with (stuck if value == 40 else early).stream, writer.claim(0) as block:
                    block.array.fill(value)
        assert take(reader, 40) == list(range(40))


def test_a_whole_lap_of_kernels_can_be_queued(cuda, make_writer, make_reader):
    gate, writer, reader = Gate(), make_writer(cuda, slots=200), make_reader()
    send(writer, *range(200))
    assert take(reader, 40) == list(range(40))
    with gate.stream:
        seen = [gpu.snapshot(gpu.cupy().empty(ROWS, "int32")) for _ in range(160)]
    gpu.cupy().cuda.runtime.deviceSynchronize()
    with gate:
        for copy in seen:
            with gate.stream, reader.receive(PATIENCE) as block:
                gpu.cupy().copyto(copy, block.array)
        send(writer, *range(40), timeout=0)
        with pytest.raises(ipcpipe.RingTimeout, match="queued GPU work"):
            writer.claim(timeout=0)
    send(writer, *range(160))
    assert [value_of(each) for each in seen] == list(range(40, 200))


FAILING_EVENTS = """
    runtime, failing = gpu.cupy().cuda.runtime, [False]
    ipcpipe._ring.waiting.DYING_SECONDS = 0.2

    def open_event(handle, real=runtime.ipcOpenEventHandle):
        if failing[0] == "import":
            raise runtime.CUDARuntimeError(400)
        return real(handle)

    def query(event, real=runtime.eventQuery):
        return 400 if failing[0] == "query" else real(event)

    runtime.ipcOpenEventHandle, runtime.eventQuery = open_event, query
"""


def test_a_live_readers_events_that_cannot_be_imported_are_an_error(cuda, make_peer, make_reader):
    peer = make_peer()
    peer(FAILING_EVENTS)
    peer("writer = small_ring(name, 'cuda', slots=1); failing[0] = 'import'")
    reader = make_reader(label="fft")
    peer("send(writer, 0)")
    assert take(reader, 1) == [0]
    with pytest.raises(PeerError, match=r"RingError.*events of reader 'fft'.*device 'cpu'"):
        peer("writer.claim()")
    reader.close()
    on_the_cpu = make_reader(device="cpu")
    peer("send(writer, 1); writer.abort()")
    assert take(on_the_cpu, 1) == [1]


def test_an_import_that_fails_for_a_moment_is_no_error(cuda, make_peer, make_reader):
    peer = make_peer()
    peer(FAILING_EVENTS)
    peer("writer = small_ring(name, 'cuda', slots=1); failing[0] = 'import'")
    reader = make_reader()
    peer("send(writer, 0); failing[0] = False")
    assert take(reader, 1) == [0]
    peer("send(writer, 1); writer.abort()")


def test_a_live_writers_events_that_cannot_be_queried_are_an_error(cuda, make_writer, make_peer):
    writer, peer = make_writer(cuda), make_peer()
    peer(FAILING_EVENTS)
    peer("reader = ipcpipe.attach(name); failing[0] = 'query'")
    send(writer, 0)
    with pytest.raises(PeerError, match=r"RingError.*events of the writer.*could not query"):
        peer("reader.receive()")
