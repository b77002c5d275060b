"""While the link is backed up, neighbouring blocks share one copy and one event."""

import threading
from types import SimpleNamespace

import pytest

import ipcpipe
from ipcpipe._backends.cuda import alarm, uploads
from tests.support import gpu
from tests.support.peer import PeerError
from tests.support.rings import ROWS, full, send, take

SLOTS, BACKLOG, BATCH = 32, 8, 4


@pytest.fixture
def link(cuda, make_writer, monkeypatch):
    """A writer, a gate on its uploads, the size of each copy, and a hold on its timer."""
    copies, timer, send_copy = [], threading.Event(), uploads.Uploads._send

    def counting(self, first, last, last_bytes):
        copies.append(last - first + 1)
        send_copy(self, first, last, last_bytes)

    monkeypatch.setattr(uploads, "_BACKLOG_BYTES", 1)
    monkeypatch.setattr(alarm, "sleep", lambda _: timer.wait())
    monkeypatch.setattr(uploads.Uploads, "_send", counting)
    gate, writer = gpu.Gate(), make_writer(cuda, slots=SLOTS)
    writer._outlet.exporter._uploads.stream = gate.stream.ptr
    yield SimpleNamespace(writer=writer, gate=gate, copies=copies, timer=timer)
    timer.set()


def test_batches_end_at_short_blocks_and_the_wrap_and_arrive_whole(link, make_peer):
    peer = make_peer()
    peer("reader = ipcpipe.attach(name)")
    for lap in range(2):
        values = range(100 * lap, 100 * lap + SLOTS)
        sizes = [5 if slot == 13 else ROWS for slot in range(SLOTS)]
        link.copies.clear()
        with link.gate:
            for value, rows in zip(values, sizes, strict=True):
                link.writer.write(full(value, rows), timeout=30)
        assert link.copies == [1] * BACKLOG + [BATCH, 2] + [BATCH] * 4 + [2]
        assert peer(f"take(reader, {SLOTS})") == list(values)
        peer("gpu.cupy().cuda.runtime.deviceSynchronize()")  # A writer that waits also flushes.


def test_a_block_is_not_ready_before_its_batch(link, make_peer):
    peer = make_peer()
    peer("reader = ipcpipe.attach(name)")
    with link.gate:
        send(link.writer, *range(BACKLOG + 2))
    assert peer(f"take(reader, {BACKLOG})") == list(range(BACKLOG))
    with link.gate:
        with pytest.raises(PeerError, match="2 blocks still on their way"):  # Not sent yet.
            peer("reader.receive(timeout=0.05)")
        send(link.writer, BACKLOG + 2)
        assert link.copies[-1] == 3
        with pytest.raises(PeerError, match="3 blocks still on their way"):  # Sent, and held.
            peer("reader.receive(timeout=0.05)")
    assert peer("take(reader, 3)") == [BACKLOG, BACKLOG + 1, BACKLOG + 2]


def test_the_last_blocks_of_a_burst_need_no_further_call(link, make_reader):
    reader, values = make_reader(), range(BACKLOG + 2)
    with link.gate:
        send(link.writer, *values)
    link.timer.set()
    assert take(reader, len(values)) == list(values)


def test_a_slot_is_not_refilled_under_its_batch(link):
    with link.gate:
        send(link.writer, *range(SLOTS))
    send(link.writer, *range(BACKLOG))
    link.gate.stream.synchronize()
    with link.gate:
        send(link.writer, *range(SLOTS))
        assert not any(map(link.writer._outlet.exporter.is_idle, range(SLOTS)))
        with pytest.raises(ipcpipe.RingTimeout, match="own GPU work"):
            link.writer.claim(timeout=0)


def test_close_sends_what_the_timer_has_not(link, make_reader):
    reader, values = make_reader(), range(BACKLOG + 2)
    with link.gate:
        send(link.writer, *values)
    link.writer.close()
    assert take(reader, len(values)) == list(values)
