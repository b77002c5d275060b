"""kill -9 of a group's member, or of its writer, at each step of their protocol."""

import itertools
from contextlib import suppress

import pytest

import ipcpipe
from tests.support.rings import PATIENCE, ROWS, files_of, send, small_ring, take, value_of

# Each child of the peer runs `life`, and is killed at a fault point or before a line of TRACED.
_FORKER = """
    def child_dies(life, where):
        def trace(frame, event, _):
            nonlocal where
            if event == "line" and (where := where - 1) < 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return trace if frame.f_code.co_filename.endswith(TRACED) else None

        if not (child := os.fork()):
            try:
                faults.die_at(Point[where]) if isinstance(where, str) else sys.settrace(trace)
                exec(life)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL), status
        return bool(status)

    TRACED = ("groups.py", "group_lender.py")
"""
_ONE_BLOCK = "with ipcpipe.attach(name, group='g', grace=600) as reader: take(reader, 1, 0)"


@pytest.fixture
def dies(make_peer):
    """Runs some code in a new process, and says whether it got to the place of its death."""
    peer = make_peer()
    peer(_FORKER)
    return lambda life, where: peer(f"child_dies({life!r}, {where!r})")


def group_of(name):
    (group,) = ipcpipe.status(name).groups
    return group


def drain(reader):
    """The value of each block that is there now, and whether it was redelivered."""
    found = []
    with suppress(ipcpipe.RingTimeout):
        while True:
            with reader.receive(timeout=0) as block:
                found.append((value_of(block.array), block.redelivered))
    return sorted(found)


def fail_on_the_next(reader, times):
    for _ in range(times):
        with suppress(KeyError), reader.receive(timeout=0):
            raise KeyError


def test_a_founder_that_dies_before_it_starts_is_succeeded(name, make_writer, make_reader, dies):
    writer = make_writer("cpu", slots=2)
    assert dies(_ONE_BLOCK, "GROUP_FOUND")
    send(writer, 0, 1)
    reader = make_reader(group="g")
    send(writer, 2, 3)
    assert (take(reader, 2), group_of(name).grace) == ([2, 3], 600)


def test_a_founder_that_dies_with_no_grace_holds_nothing(name, make_writer, dies):
    writer = make_writer("cpu", slots=2)
    assert dies("ipcpipe.attach(name, group='g')", "GROUP_FOUND")
    send(writer, *range(5))
    assert ipcpipe.status(name).groups == ()


@pytest.mark.parametrize("step", ["GROUP_FOUND", "BEFORE_BLOCK_LOCK", "BEFORE_BLOCK_DONE"])
def test_a_member_that_dies_loses_no_block(step, name, make_writer, make_reader, dies):
    writer, reader = make_writer("cpu", slots=2), make_reader(group="g")
    send(writer, 0, 1)
    assert dies(_ONE_BLOCK, step)
    with pytest.raises(ipcpipe.RingTimeout):
        writer.claim(timeout=0)
    assert drain(reader) == [(0, step == "BEFORE_BLOCK_DONE"), (1, False)]
    assert (group_of(name).members, group_of(name).lag) == (1, 0)


@pytest.mark.parametrize("failures", [1, 3])
def test_a_death_before_a_count_does_not_lose_it(failures, name, make_writer, make_reader, dies):
    writer, reader = make_writer("cpu", slots=1), make_reader(group="g")
    for lap in (1, 2):
        send(writer, 0)
        fail_on_the_next(reader, failures)
        assert dies(_ONE_BLOCK, "BEFORE_GROUP_COUNT")
        assert drain(reader) == [(0, True)] * (failures == 1)
        group, dropped = group_of(name), lap * (failures == 3)
        assert (group.redelivered_blocks, group.dropped_blocks) == (lap, dropped)
        assert group.dropped_rows == dropped * ROWS


@pytest.mark.long
@pytest.mark.parametrize("failures", [0, 1, 3])
def test_a_member_that_dies_at_any_line(failures, name, make_writer, make_reader, dies):
    writer, reader = make_writer("cpu", slots=2), make_reader(group="g")
    for line in itertools.count():
        send(writer, 0)
        fail_on_the_next(reader, failures)
        send(writer, 1)
        has_died = dies(_ONE_BLOCK, line)
        is_done, left = group_of(name).lag < 2, drain(reader)
        if failures == 3:
            assert [value for value, _ in left] in ([], [1])
        else:
            assert [value for value, _ in left] == [0, 1][is_done:]
        group, dropped = group_of(name), (line + 1) * (failures == 3)
        assert (group.lag, group.dropped_blocks, group.dropped_rows) == (0, dropped, dropped * ROWS)
        assert not failures or group.redelivered_blocks >= line + 1
        if not has_died:
            break
    assert line > 100


@pytest.mark.long
def test_a_founder_that_dies_at_any_line(name, make_writer, dies):
    writer = make_writer("cpu", slots=2)
    for line in itertools.count():
        has_died = dies("ipcpipe.attach(name, group='g', grace=600).close()", line)
        with ipcpipe.attach(name, group="g") as reader:
            send(writer, 1, 2)
            assert drain(reader) == [(1, False), (2, False)]
        assert ipcpipe.status(name).groups == ()
        if not has_died:
            break
    assert line > 100


@pytest.mark.parametrize(
    ("step", "ending"),
    [("BEFORE_END_STATE", ipcpipe.WriterLost), ("BEFORE_DRAIN", ipcpipe.EndOfStream)],
)
def test_members_finish_a_dead_writers_blocks(step, ending, name, make_peer, make_reader):
    writer = make_peer()
    writer("writer = small_ring(name, 'cpu')")
    failing, reader = make_reader(group="g", grace=600), make_reader(group="g")
    writer(f"send(writer, 0, 1); faults.die_at(Point.{step})")
    failing.receive(PATIENCE)
    writer.start("writer.close()")
    writer.process.wait(PATIENCE)
    assert take(reader, 1) == [1]
    with pytest.raises(ipcpipe.RingTimeout, match="other members"):
        reader.receive(timeout=0)
    failing.abort()
    assert take(reader, 1) == [0]
    with pytest.raises(ending):
        reader.receive(PATIENCE)
    small_ring(name, "cpu").close()
    assert files_of(name) == []
