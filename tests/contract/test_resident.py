"""A resident kernel gets every block, and always ends."""

import re
import signal
import threading

import pytest

import ipcpipe
from tests.support import faults
from tests.support.faults import Point
from tests.support.peer import PeerError
from tests.support.resident import FAULT, FIELDS, HOLD, QUIT, Logger
from tests.support.rings import ROWS, full, send, small_ring, take, wait_until

LOGGER = "from tests.support.resident import *; logger = Logger()"


@pytest.fixture
def logger(cuda):
    return Logger()


@pytest.fixture
def writing(make_peer, device):
    peer = make_peer(device=device)
    peer("writer = small_ring(name, device, slots=3)")
    return peer


@pytest.mark.parametrize("threads", [32, 1024])
def test_it_gets_every_block_over_many_laps(logger, name, writing, threads):
    writing("send(writer, 0, 0)")
    with logger.start(name, threads=threads) as running:
        writing("send(writer, *range(2, 1000)); writer.close()")
        running.wait(30)
    assert logger.column("seq", 2, 1000) == list(range(2, 1000))
    assert logger.column("sum", 2, 1000) == [ROWS * value for value in range(2, 1000)]
    assert running.totals == ipcpipe.Totals(998, 998 * ROWS, 998 * ROWS * 4)


def test_blocks_are_described_to_a_kernel_in_the_writers_process(logger, device, name, make_writer):
    writer = make_writer(device)
    with logger.start(name) as running:
        writer.write(full(2, 10), missing_rows=3, time_ns=-5)
        writer.skip(100)
        writer.write(full(0, 0), time_ns=6)
        writer.skip(7)
        writer.close()
        running.wait(30)
    rows = [[logger.column(field, seq, seq + 1)[0] for field in FIELDS] for seq in (0, 1)]
    assert rows == [[0, 0, 10, 40, 3, 0, -5, 20], [1, 110, 0, 0, 0, 100, 6, 0]]
    assert running.totals == writer.totals


@pytest.mark.parametrize("way", ["write", "claim"])
def test_it_gets_a_block_before_the_upload_that_others_wait_for(
    way, logger, name, make_writer, make_peer
):
    writer, beside = make_writer("cuda", slots=1), make_peer()
    beside("reader = ipcpipe.attach(name)")
    send(writer, 1)
    assert beside("take(reader, 1)") == [1]

    def look_first():
        wait_until(lambda: logger.column("sum", 1, 2) == [2 * ROWS])
        with pytest.raises(PeerError, match="1 blocks still on their way"):
            beside("reader.receive(timeout=0)")

    faults.once(Point.BEFORE_UPLOAD, look_first)
    with logger.start(name):
        writer.wait_for_readers(2, timeout=30)
        if way == "write":
            send(writer, 2)
        else:
            with writer.claim(30) as block:
                block.array[:] = 2
        assert beside("take(reader, 1)") == [2]


def test_a_busy_kernel_holds_the_writer_back(logger, name, make_writer, make_reader):
    writer, beside = make_writer("cpu", slots=1), make_reader()
    logger.order(HOLD)
    with logger.start(name, label="trigger") as running:
        send(writer, 1)
        assert take(beside, 1) == [1]
        with pytest.raises(ipcpipe.RingTimeout, match="kernel of reader 'trigger'"):
            writer.claim(timeout=0.05)
        with pytest.raises(ipcpipe.RingTimeout, match="still runs"):
            running.wait(0)
        seated = ipcpipe.status(name).readers[1]
        assert (seated.device, seated.lag, seated.holds_writer) == ("cuda:0", 1, True)
        logger.order(0)
        send(writer, 2)
    assert logger.column("sum", 0, 1) == [ROWS]


@pytest.mark.parametrize("asks", ["wait", "close"])
def test_the_writers_death_ends_it_after_the_last_block(logger, name, writing, asks, sweep):
    logger.order(HOLD)
    with logger.start(name) as running:
        writing("send(writer, 1, 2)")
        writing.kill()
        logger.order(0)
        wait_until(lambda: not running.running)
        with pytest.raises(ipcpipe.WriterLost, match="died before block 2"):
            getattr(running, asks)()
    assert logger.column("sum", 0, 2) == [ROWS, 2 * ROWS]


def test_its_deadline_ends_it_and_frees_the_seat(logger, name, make_writer):
    writer = make_writer("cpu", slots=1)
    with logger.start(name, seconds=0.05) as running:
        with pytest.raises(ipcpipe.RingTimeout, match=r"its 0\.05 s were over"):
            running.wait(30)
        send(writer, 1, 2, 3)


def test_a_kernel_may_return_early(logger, name, make_writer):
    writer = make_writer("cpu", slots=1)
    logger.order(QUIT)
    with logger.start(name) as running:
        send(writer, 1, 2, 3)
        running.wait(30)
    assert running.totals.blocks == 0


@pytest.mark.parametrize("where", ["in the block", "in a bare wait"])
def test_ctrl_c_ends_it(cuda, name, where, make_writer, make_peer):
    _, peer = make_writer("cpu"), make_peer()
    peer(f"{LOGGER}; signal.signal(signal.SIGINT, signal.default_int_handler)")
    peer("""
        import threading
        running = logger.start(name)
        until_it_waits = faults.reached(Point.RESIDENT_WAITING)
        def interrupt():
            until_it_waits()
            os.kill(os.getpid(), signal.SIGINT)
    """)
    code = {
        "in the block": "with running: signal.raise_signal(signal.SIGINT)",
        "in a bare wait": "threading.Thread(target=interrupt).start(); running.wait()",
    }
    with pytest.raises(PeerError, match="KeyboardInterrupt"):
        peer(code[where])
    peer("wait_until(lambda: not running.running); running.close()")  # Or it reports its deadline.
    assert ipcpipe.status(name).readers == ()


@pytest.mark.parametrize("thread_starts", [False, True])
def test_an_interrupted_start_leaves_nothing(logger, name, thread_starts, make_writer, monkeypatch):
    writer, start = make_writer("cpu", slots=1), threading.Thread.start

    def interrupted(thread):
        if "_see_out" not in thread.name:
            return start(thread)
        if thread_starts:
            start(thread)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(threading.Thread, "start", interrupted)
        logger.start(name)
    assert ipcpipe.status(name).readers == ()
    with logger.start(name):
        send(writer, 1, 2)


def test_closing_another_ring_does_not_wait_for_it(logger, name, make_writer):
    writer, other = make_writer("cpu"), small_ring(f"{name}.b", "cuda")
    with logger.start(name) as running:
        other.close()
        send(writer, 1)
        wait_until(lambda: running.totals.blocks)


@pytest.mark.parametrize("how", ["kill", "exit"])
def test_the_end_of_its_process_frees_the_writer(cuda, how, make_writer, make_peer, make_reader):
    writer, peer = make_writer("cpu", slots=1), make_peer()
    peer(f"{LOGGER}; running = logger.start(name)")
    send(writer, 1, 2)
    if how == "exit":
        assert (peer.exit(), peer.errors()) == (0, "")
    else:
        peer.process.send_signal(signal.SIGKILL)
    send(writer, 3, 4)
    successor = make_reader()
    send(writer, 5)
    assert take(successor, 1) == [5]


def test_a_kernel_that_outlives_its_seat_cannot_release_a_successors_block(
    cuda, name, make_writer, make_peer, make_reader
):
    writer, peer = make_writer("cpu", slots=1), make_peer()
    peer(f"""
        {LOGGER}
        running = logger.start(name)
        lose_the_seats_lock(name)  # As a kill does, before the kernel ends.
    """)
    make_reader()
    send(writer, 1)
    peer("wait_until(lambda: running.totals.blocks)")
    assert [each.seat for each in ipcpipe.status(name).readers] == [0]
    with pytest.raises(ipcpipe.RingTimeout):
        writer.claim(timeout=0.05)


def test_a_faulty_kernel_is_reported_and_frees_the_writer(cuda, make_writer, make_peer):
    writer, peer = make_writer("cpu", slots=1), make_peer()
    peer(f"{LOGGER}; logger.order({FAULT}); running = logger.start(name)")
    send(writer, 1, 2, 3)
    with pytest.raises(PeerError, match=r"RingError.*CUDA has failed"):
        peer("running.wait(30)")


def test_a_stuck_kernel_keeps_its_seat_until_it_ends(logger, name, make_writer, monkeypatch):
    monkeypatch.setattr("ipcpipe._ring.resident_core.GRACE_SECONDS", 0.05)
    writer, running = make_writer("cpu", slots=1), logger.start(name)
    logger.order(HOLD)
    send(writer, 1)
    wait_until(logger.is_holding)
    with pytest.raises(ipcpipe.RingError, match="has not called next"):
        running.close()
    with pytest.raises(ipcpipe.RingTimeout):
        writer.claim(timeout=0)
    logger.order(0)
    wait_until(lambda: not running.running)
    send(writer, 2, 3)


def test_what_it_refuses(logger, name, make_writer):
    for options, error, words in [
        ({"seconds": float("inf")}, ValueError, "seconds must be above 0"),
        ({"threads": 48}, ValueError, "multiple of 32"),
        ({"timeout": 0}, ipcpipe.RingTimeout, "no live ring"),
    ]:
        with pytest.raises(error, match=words):
            logger.start(name, **options)
    with pytest.raises(TypeError, match=r"must be a cupy\.RawKernel"):
        ipcpipe.resident(name, print, seconds=1)
    with make_writer("cuda", fill="device"), pytest.raises(ValueError, match="filled on the GPU"):
        logger.start(name)
    make_writer("cpu")
    with logger.start(name), pytest.raises(ipcpipe.RingError, match="already runs"):
        logger.start(name)


def test_the_header_and_the_launcher_agree_on_the_seat():
    from ipcpipe._devices.cuda.resident import Control

    (body,) = re.findall(r"struct Seat \{(.*?)\};", ipcpipe.resident_header(), re.DOTALL)
    assert re.findall(r"(\w+)[,;]", re.sub("//.*", "", body)) == [w.name.lower() for w in Control]
