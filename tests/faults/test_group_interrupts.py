"""Ctrl-C at every line of a group member's calls, and of the writer's dealings with a group."""

from contextlib import suppress

import pytest

import ipcpipe
from ipcpipe._ring import group_lender
from tests.faults.test_interrupts import every_place, untraced
from tests.support import faults
from tests.support.faults import Point
from tests.support.rings import (
    PATIENCE,
    ROWS,
    send,
    small_ring,
    take,
    value_of,
    values_of,
    wait_for_uploads,
    wait_until,
)

pytestmark = [pytest.mark.filterwarnings("ignore::ResourceWarning"), pytest.mark.long]


def group_of(name):
    (group,) = ipcpipe.status(name).groups
    return group


def fail_on_the_next(reader, times=1):
    for _ in range(times):
        with suppress(KeyError), reader.receive(PATIENCE):
            raise KeyError


@pytest.mark.parametrize("options", [{}, {"batch": 2}, {"lookahead": 1}], ids=str)
def test_a_members_receive_that_waits(device, options, name, make_writer, make_reader):
    writer, reader = make_writer(device, slots=3), make_reader(group="g", **options)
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
    for block in every_place(receive, 200):
        assert block or reader.totals == before
        if block is None:
            publish()
        with block or reader.receive(2) as received:
            assert (values_of(received), received.redelivered) == ([before.blocks], False)
        before = reader.totals
        assert before.dropped_rows == writer.totals.dropped_rows
        wait_until(lambda: group_of(name).lag == ahead)


def test_a_receive_that_is_cut_short_leaves_its_block_to_another(name, make_writer, make_reader):
    writer, other = make_writer("cpu"), make_reader(group="g")
    reader = ipcpipe.attach(name, group="g")
    send(writer, 0)
    for block in every_place(lambda: reader.receive(PATIENCE), 100):  # noqa: B023
        reader.abort()
        with other.receive(timeout=0) as received:
            assert received.redelivered or block is None
        reader = ipcpipe.attach(name, group="g")
        send(writer, 0)
    reader.close()


def test_a_members_step_neither_strands_nor_loses_a_block(device, make_writer, make_reader):
    writer, reader = make_writer(device, slots=2), make_reader(group="g")
    send(writer, 0, 1)
    value_of(next(reader).array)
    for wanted, block in enumerate(every_place(reader.__next__, 100), start=1):
        faults.always(Point.READER_WAITING, lambda: pytest.fail("the block is stranded"))
        assert value_of((block or next(reader)).array) == wanted
        faults.disarm()
        send(writer, wanted + 1)
        wait_for_uploads()


@pytest.mark.parametrize("has_failed", [False, True])
def test_a_members_release_is_finished_all_the_same(device, has_failed, make_writer, make_reader):
    writer, reader = make_writer(device, slots=1), make_reader(group="g")

    def prepare():
        send(writer, 0)
        block = reader.receive(PATIENCE)
        assert (value_of(block.array), block.redelivered) == (0, False)
        return block

    def release():
        block.__exit__(KeyError if has_failed else None)

    block = prepare()
    for _ in every_place(release, 20):
        with suppress(ipcpipe.ClosedError):
            assert value_of(block.array) == 0  # It had not begun.
            release()
        take(reader, has_failed)
        block = prepare()


@pytest.mark.parametrize("failures", [1, 3])
def test_a_block_that_failed_is_counted_once(failures, name, make_writer, make_reader, monkeypatch):
    monkeypatch.setattr(group_lender, "TICK", 0)  # Every look is for failed blocks too.
    writer, failing, reader = make_writer("cpu"), make_reader(group="g"), make_reader(group="g")
    is_dropped = failures == 3

    def prepare():
        send(writer, *range(1 + is_dropped))
        fail_on_the_next(failing, failures)

    prepare()
    for count, block in enumerate(every_place(lambda: reader.receive(PATIENCE), 100), start=1):
        with block or reader.receive(timeout=0) as received:
            assert (received.redelivered, received.dropped_rows) == (
                not is_dropped,
                is_dropped * ROWS,
            )
        group, dropped = group_of(name), is_dropped * count
        assert (group.lag, group.redelivered_blocks, group.dropped_blocks) == (0, count, dropped)
        assert group.dropped_rows == reader.totals.dropped_rows == dropped * ROWS
        prepare()


def test_a_member_that_meets_the_end(name):
    def receive():
        with suppress(ipcpipe.EndOfStream):
            reader.receive(PATIENCE)

    steps = every_place(receive, 100)
    with suppress(StopIteration):
        while True:
            with small_ring(name, "cpu") as writer, ipcpipe.attach(name, group="g") as reader:
                send(writer, 0)
                take(reader, 1)
                writer.skip(5)
                writer.close()
                next(steps)
                with pytest.raises(ipcpipe.EndOfStream):
                    reader.receive(PATIENCE)
                assert reader.totals.dropped_rows == 5


def test_a_founders_attach_leaves_no_group(name, make_writer):
    make_writer("cpu")
    for reader in every_place(lambda: ipcpipe.attach(name, group="g", grace=600), 400):
        if reader is not None:
            reader.close()
        assert (ipcpipe.status(name).readers, ipcpipe.status(name).groups) == ((), ())


def test_a_joiners_attach_leaves_the_group_its_place(name, make_writer, make_reader):
    writer = make_writer("cpu")
    make_reader(group="g", grace=600).abort()
    send(writer, 7)
    for reader in every_place(lambda: ipcpipe.attach(name, group="g"), 400):
        if reader is not None:
            reader.abort()
        assert (group_of(name).members, group_of(name).lag) == (0, 1)
    assert take(make_reader(group="g"), 1) == [7]


@pytest.mark.parametrize("ending", ["close", "abort"])
def test_a_members_close_can_be_finished_by_another(device, ending, name, make_writer):
    writer = make_writer(device)

    def prepare():
        reader = ipcpipe.attach(name, group="g", grace=600)
        send(writer, 1)
        assert value_of(next(reader).array) == 1
        return reader

    reader = prepare()
    for _ in every_place(lambda: getattr(reader, ending)(), 100):  # noqa: B023
        getattr(reader, ending)()
        assert ipcpipe.status(name).readers == ()
        if ending == "abort":
            with ipcpipe.attach(name, group="g") as successor:
                assert successor.receive(timeout=0).redelivered
        assert ipcpipe.status(name).groups == ()
        reader = prepare()
    reader.close()


def test_a_claim_that_ends_a_deserted_group(name, make_writer):
    writer = make_writer("cpu", slots=1)

    def prepare():
        with ipcpipe.attach(name, group="g"), ipcpipe.attach(name) as outsider:
            assert [each.seat for each in outsider.status().readers] == [0, 2], "a seat has leaked"
        ipcpipe.attach(name, group="g").abort()
        send(writer, 0)

    prepare()
    for block in every_place(lambda: writer.claim(timeout=0), 100):
        (block or writer.claim(timeout=0)).discard()
        prepare()
