"""A ring goes on working while a CUDA graph is captured, and does not spoil the capture.

On a real GPU the capture is `torch.cuda.graph`. Each case is a process of its own, so that a spoilt
capture fails only that case.
"""

import pytest

import ipcpipe
from tests.support.rings import send, take, wait_until

IN_ANOTHER_THREAD = """
    from concurrent.futures import ThreadPoolExecutor
    gpu.warm_up()

    def during_a_capture(work):
        with gpu.capture(), ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()
"""


@pytest.fixture
def peer(cuda, make_peer):
    peer = make_peer()
    peer(IN_ANOTHER_THREAD)
    return peer


@pytest.mark.parametrize("options", [{}, {"lossy": True}, {"lookahead": 1, "batch": 2}], ids=str)
def test_a_readers_whole_life(options, peer, make_writer):
    writer = make_writer("cuda", slots=2)
    peer.start(f"""
        def read():
            with ipcpipe.attach(name, **{options}) as reader:
                return [value for block in reader for value in values_of(block)]
        during_a_capture(read)
    """)
    wait_until(lambda: ipcpipe.status(writer.name).readers)
    send(writer, *range(9))
    writer.close()
    values = peer.result()
    assert values[-1] == 8
    assert "lossy" in options or values == list(range(9))


def test_ends_that_were_opened_in_the_capturing_thread(peer):
    peer("writer = small_ring(name, 'cuda', slots=1); reader = ipcpipe.attach(name)")
    lap = "lambda: [send(writer, value) or take(reader, 1) for value in range(3)]"
    for _ in range(2):  # The second thread may be given the first one's number.
        assert peer(f"during_a_capture({lap})") == [[0], [1], [2]]
    peer("during_a_capture(lambda: (reader.close(), writer.close()))")


@pytest.mark.parametrize("fill", ["host", "device"])
def test_a_writers_whole_life(fill, peer, make_reader):
    peer.start(f"""
        def write():
            with small_ring(name, 'cuda', slots=2, fill={fill!r}) as writer:
                writer.wait_for_readers(2)
                send(writer, *range(9))
        during_a_capture(write)
    """)
    readers = [make_reader(), make_reader(device="cpu")]
    for value in range(9):
        assert [take(reader, 1) for reader in readers] == [[value]] * 2
    peer.result()


def test_our_timers_and_a_clean_up_in_the_capturing_thread(peer, make_writer):
    writer = make_writer("cuda", slots=64)
    peer("""
        from ipcpipe._devices.cuda import releases
        releases.QUICK_SECONDS = float("inf")
        reader, dropped = ipcpipe.attach(name), small_ring(name + ".b", "cuda")
    """)
    send(writer, *range(64))
    peer("take(reader, 63); timer = faults.hold(Point.FLUSH_TIMER_DUE); reader.receive().release()")
    send(writer, *range(64))
    peer("""
        for _ in range(20): take(reader, 1); reader.receive().release()
        take(reader, 1)
        until_it_records = faults.reached(Point.EVENT_RECORDED)
        with gpu.capture():
            timer.set()
            until_it_records()
            del dropped
    """)
    send(writer, *range(41))
