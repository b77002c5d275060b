"""While the link is backed up, neighbouring blocks share one copy and one record."""

from types import SimpleNamespace

import pytest

import ipcpipe
from tests.support import faults, gpu
from tests.support.faults import Point
from tests.support.peer import PeerError
from tests.support.rings import PATIENCE, ROWS, full, send, take

SLOTS, BACKLOG, MERGED = 32, 8, 4


@pytest.fixture
def link(cuda, make_writer, monkeypatch):
    """A writer at the start of a lap, a gate on its uploads, each copy's size, and its timer."""
    monkeypatch.setattr("ipcpipe._devices.cuda.uploads.BACKLOG_BYTES", 1)
    writer, streams, copies = make_writer(cuda, slots=SLOTS), [], []

    def note(stream, first, stop):
        streams.append(stream)
        copies.append(stop - first)

    faults.always(Point.BEFORE_UPLOAD, note)
    writer.claim(blocks=SLOTS).publish()
    gate = gpu.Gate(gpu.stream_at(streams[0]))
    gate.stream.synchronize()
    copies.clear()
    timer = faults.hold(Point.FLUSH_TIMER_DUE)
    return SimpleNamespace(writer=writer, gate=gate, copies=copies, timer=timer)


def test_merged_uploads_end_at_short_blocks_and_the_wrap_and_arrive_whole(link, make_peer):
    peer = make_peer()
    peer("reader = ipcpipe.attach(name)")
    for lap in range(2):
        values = range(100 * lap, 100 * lap + SLOTS)
        sizes = [5 if slot == 13 else ROWS for slot in range(SLOTS)]
        # A writer that waits also sends what it has put off, so have the whole lap free first.
        while (claim := link.writer.claim(PATIENCE, blocks=SLOTS)).count < SLOTS:
            claim.discard()
        claim.discard()
        link.copies.clear()
        with link.gate:
            for value, rows in zip(values, sizes, strict=True):
                link.writer.write(full(value, rows), timeout=0)
        assert link.copies == [1] * BACKLOG + [MERGED, 2] + [MERGED] * 4 + [2]
        assert peer(f"take(reader, {SLOTS})") == list(values)


def test_a_block_is_not_ready_before_its_upload_is_sent(link, make_peer):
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


def test_a_slot_is_not_refilled_under_a_merged_upload(link):
    with link.gate:
        send(link.writer, *range(BACKLOG))
    send(link.writer, BACKLOG)
    link.gate.stream.synchronize()
    with link.gate:
        send(link.writer, *range(SLOTS))
        with pytest.raises(ipcpipe.RingTimeout, match="own GPU work"):
            link.writer.claim(timeout=0)
    assert max(link.copies) == MERGED


def test_close_sends_what_the_timer_has_not(link, make_reader):
    reader, values = make_reader(), range(BACKLOG + 2)
    with link.gate:
        send(link.writer, *values)
    link.writer.close()
    assert take(reader, len(values)) == list(values)


def test_a_batch_takes_the_blocks_before_it_along(link, make_reader):
    reader = make_reader()
    with link.gate:
        send(link.writer, *range(BACKLOG + 1))
        with link.writer.claim(blocks=6) as block:
            block.array[:] = 99
    assert link.copies == [1] * BACKLOG + [7]
    assert take(reader, BACKLOG + 7) == [*range(BACKLOG + 1), *[99] * 6]
