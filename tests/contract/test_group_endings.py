"""What a group keeps, and what its members count, when they or their writer come to an end."""

import asyncio
from contextlib import suppress

import pytest

import ipcpipe
from ipcpipe import aio
from ipcpipe._ring import awaiting
from ipcpipe._ring.endpoint import core_of
from tests.support import faults, gpu
from tests.support.faults import Point
from tests.support.rings import PATIENCE, ROWS, send, take, take_all

pytestmark = pytest.mark.usefixtures("front")


def fail_on_the_next(reader, times=1):
    for _ in range(times):
        with suppress(KeyError), reader.receive(PATIENCE):
            raise KeyError


def reconnect(reader):
    with pytest.raises(ipcpipe.RingTimeout, match="no block"):
        reader.receive(timeout=0)


@pytest.mark.parametrize("whose", ["its own", "another's"])
def test_a_member_that_has_seen_the_end_leaves_undone_blocks_their_place(
    whose, make_writer, make_reader, in_thread
):
    writer = make_writer("cpu")
    ending, other = make_reader(group="g", grace=600), make_reader(group="g")
    send(writer, 0, 1)
    first, second = ending.receive(PATIENCE), other.receive(PATIENCE)
    closing = in_thread(writer.close, 60)
    with pytest.raises(ipcpipe.EndOfStream):
        ending.receive(PATIENCE)
    if whose == "its own":
        second.release()
    other.abort()
    with suppress(KeyError), first:
        if whose == "its own":
            raise KeyError
    ending.close()
    assert take_all(make_reader(group="g")) == [0 if whose == "its own" else 1]
    closing.result(60)


@pytest.mark.blocking
def test_a_member_that_is_dropped_unclosed_counts_as_dead(name, make_writer, make_reader):
    writer, reader = make_writer("cpu"), ipcpipe.attach(name, group="g", grace=600)
    send(writer, 0)
    next(reader)
    del reader  # As when an exception ends `for block in attach(...)`.
    assert make_reader(group="g").receive(timeout=0).redelivered


@pytest.mark.blocking
@pytest.mark.parametrize("ending", ["close", "abort"])
def test_a_block_that_is_taken_during_a_close_is_handed_back(ending, make_writer, make_reader):
    writer, failing, other = make_writer("cpu"), make_reader(group="g"), make_reader(group="g")
    send(writer, 0)
    faults.once(Point.BEFORE_BLOCK_LOCK, getattr(failing, ending))  # As a signal handler may.
    failing.receive(PATIENCE)
    assert other.receive(timeout=0).redelivered


@pytest.mark.blocking
def test_a_member_whose_gpu_call_fails_hands_back_what_it_holds(
    cuda, make_writer, make_reader, monkeypatch
):
    writer, failing, other = make_writer(cuda), make_reader(group="g"), make_reader(group="g")
    send(writer, 0, 1)
    failing.receive(PATIENCE)
    block = failing.receive(PATIENCE)
    gpu.snapshot(block.array)

    def refuse(*_):
        raise gpu.cupy().cuda.runtime.CUDARuntimeError(400)  # As for a destroyed stream.

    with monkeypatch.context() as patch:
        patch.setattr(core_of(failing)._lender._kernels._recorder.log, "_record", refuse)
        with pytest.raises(ipcpipe.RingError):
            block.release()
    assert take(other, 2, timeout=0) == [0, 1]


@pytest.mark.blocking
def test_a_sleeping_task_with_lookahead_notices_a_death(name, make_writer, monkeypatch):
    monkeypatch.setattr(awaiting, "_LONGEST_SLEEP", 600)
    writer = make_writer("cpu")

    async def main():
        async with aio.attach(name, group="g", lookahead=1) as waiting:
            with ipcpipe.attach(name, group="g", lookahead=1) as failing:
                send(writer, 0, 1)
                failing.receive(PATIENCE)
                loop = asyncio.get_running_loop()
                waiting_for_a_block = asyncio.ensure_future(waiting.receive())
                faults.once(Point.READER_WAITING, lambda: loop.call_soon(failing.abort))
                return (await asyncio.wait_for(waiting_for_a_block, 10)).seq

    assert asyncio.run(main()) == 0


def test_a_refused_founder_leaves_no_group(cuda, name, make_writer, make_reader):
    first, reader = make_writer("cpu"), make_reader(group="g", grace=600, reconnect=True)
    first.abort()
    make_writer(cuda)
    with pytest.raises(ipcpipe.RingChanged, match="has moved"):
        reader.receive(PATIENCE)
    assert ipcpipe.status(name).groups == ()


def test_one_member_counts_the_drops_of_a_stream_with_no_block(make_writer, make_reader):
    writer, readers = make_writer("cpu"), [make_reader(group="g") for _ in range(2)]
    writer.skip(5)
    writer.close()
    assert [take_all(each) for each in readers] == [[], []]
    assert sum(each.totals.dropped_rows for each in readers) == 5


def test_one_member_counts_the_drops_after_a_block_that_two_have_had(make_writer, make_reader):
    writer, readers = make_writer("cpu"), [make_reader(group="g") for _ in range(2)]
    send(writer, 0)
    writer.skip(5)
    fail_on_the_next(readers[0])
    take(readers[1], 1)
    writer.close()
    assert [take_all(each) for each in readers] == [[], []]
    assert [each.totals.dropped_rows for each in readers] == [0, 5]


@pytest.mark.parametrize("options", [{}, {"group": "g"}], ids=str)
def test_what_the_last_run_missed_is_counted_though_no_block_comes(
    make_writer, make_reader, options
):
    writer = make_writer("cpu")
    send(writer, 0, 1, 2)
    reader = make_reader(offset=ROWS, **options)
    writer.skip(5)
    writer.close()
    assert (take_all(reader), reader.totals.dropped_rows) == ([], 2 * ROWS + 5)


@pytest.mark.parametrize("options", [{}, {"group": "g"}], ids=str)
@pytest.mark.parametrize("missed", [0, 2])
def test_a_writer_that_gave_us_no_block_loses_no_count(make_writer, make_reader, options, missed):
    first = make_writer("cpu")
    send(first, *range(missed))
    reader = make_reader(reconnect=True, offset=0 if missed else None, **options)
    first.abort()
    second = make_writer("cpu", offset=5 * ROWS)
    reconnect(reader)
    send(second, 5)
    assert reader.receive(PATIENCE).dropped_rows == reader.totals.dropped_rows == 5 * ROWS


def test_blocks_sent_before_a_group_reconnects_count_as_skipped(make_writer, make_reader):
    first, readers = make_writer("cpu"), [make_reader(group="g", reconnect=True) for _ in range(2)]
    first.abort()
    second = make_writer("cpu")
    send(second, 0, 1)
    for reader in readers:
        reconnect(reader)
    send(second, 2, 3)
    assert [each.receive(PATIENCE).skipped_blocks for each in readers] == [2, 0]
    assert [each.totals.skipped_blocks for each in readers] == [2, 0]


def test_a_dropped_first_block_passes_on_the_gap_before_it(make_writer, make_reader):
    first, reader = make_writer("cpu"), make_reader(group="g", reconnect="on_crash")
    send(first, 0)
    take(reader, 1)
    first.abort()
    second = make_writer("cpu", offset=ROWS + 7)
    reconnect(reader)
    send(second, 1, 2)
    fail_on_the_next(make_reader(group="g"), times=3)
    with suppress(ipcpipe.RingTimeout):
        second.close(timeout=0)
    assert (take_all(reader), reader.totals.dropped_rows) == ([2], ROWS + 7)
