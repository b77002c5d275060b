"""VITA-49 as senders send it: their clocks, counts, sizes and wrappings."""

from functools import partial

import numpy as np
import pytest

from tests.support import packets
from tests.support.packets import FLUSH, RATE, ROWS, SECOND, START, context, data, framed, vrt

ALL = list(range(1, 61))


@pytest.fixture(params=[1, 7, 256])
def receive(request):
    return partial(packets.receive, framing="vita49", batch=request.param)


def assert_dated(got):
    assert [b.time_ns for b in got.blocks] == [START + 1000 * b.offset for b in got.blocks]


@pytest.mark.parametrize("clock", [(s, f) for s in (0, 1, 2) for f in range(4)], ids=str)
def test_every_kind_of_timestamp_shows_a_loss_and_only_utc_gives_a_time(receive, clock):
    order = [n for n in range(60) if n not in (20, 21)]
    order[30:32] = order[31], order[30]
    got = receive([context(clock=clock), *(data(n, clock=clock) for n in order)])
    assert got.values == [0 if n in (21, 22) else n for n in ALL]
    assert got.counts == {"missing": 2}
    if clock in ((1, 1), (1, 2)):
        assert_dated(got)
    else:
        assert {block.time_ns for block in got.blocks} == {None}


def test_a_count_that_never_advances(receive):
    got = receive([context(), *(data(n, count=0) for n in range(60) if n != 30)])
    assert (got.values, got.counts) == ([n * (n != 31) for n in ALL], {"missing": 1})


@pytest.mark.parametrize("clock", [(1, 2), (1, 0), (0, 0)], ids=str)
def test_one_count_for_data_and_context(receive, clock):
    sent = []
    for n in range(60):
        if n % 5 == 0:
            sent.append(context(n * ROWS, len(sent), clock=clock))
        sent.append(data(n, count=len(sent), clock=clock))
    got = receive(sent)
    assert (got.values, got.counts) == (ALL, {})


FROZEN = {
    "always": lambda n: 0,
    "later": lambda n: min(n, 20) * ROWS,
    "seconds only": lambda n: n // 25 * RATE,
    "once a buffer": lambda n: n // 4 * 40,
}


@pytest.mark.parametrize("row", FROZEN.values(), ids=FROZEN)
def test_frozen_timestamps_give_way_to_the_count(receive, row, caplog):
    got = receive([context(), *(data(n, row=row(n)) for n in range(60) if n != 50)])
    assert (got.values, got.counts) == ([n * (n != 51) for n in ALL], {"missing": 1})
    assert got.blocks[-1].time_ns is None
    assert "timestamps do not advance" in caplog.text


def test_timestamps_that_freeze_just_before_the_end(receive):
    got = receive([context(), *(data(n, row=min(n, 54) * ROWS) for n in range(60))])
    assert (got.values, got.counts) == (ALL, {})


def test_timestamps_that_start_once_the_receiver_has_a_fix(receive):
    sent = [data(n, row=0, second=0) if n < 20 else data(n) for n in range(60)]
    got = receive([context(), *sent], block_rows=100)
    assert (got.values, got.counts) == (ALL, {})
    assert (got.blocks[0].time_ns, got.blocks[-1].time_ns) == (None, START + 500_000)


def test_with_nothing_that_advances_packets_go_as_they_come(receive, caplog):
    got = receive([context(), *(data(n, row=0, count=0) for n in range(60))])
    assert (got.values, got.counts) == (ALL, {})
    assert "a lost packet cannot be seen" in caplog.text


def test_a_repeated_packet_is_not_a_frozen_clock(receive):
    got = receive([context(), *(data(n // 2) for n in range(120))])
    assert (got.values, got.counts) == (ALL, {"duplicate": 60})
    assert_dated(got)


def test_a_repeat_of_every_packet_is_no_restart_of_the_count(receive):
    got = receive([context(), *(data(n // 2, clock=(0, 0)) for n in range(120))])
    assert (got.values, got.counts) == (ALL, {"duplicate": 60})


def test_a_repeat_is_not_kept_when_the_timestamps_turn_out_frozen(receive):
    got = receive([context(), *(data(n, row=0) for n in [0, *range(60)])])
    assert (got.values, got.counts) == (ALL, {"duplicate": 1})


@pytest.mark.parametrize("first", [[0, 2], [0, 2, 1]], ids=["lost", "out of order"])
def test_the_second_packet_has_its_place_though_timestamps_are_frozen(receive, first):
    got = receive([context(), *(data(n, row=0) for n in [*first, *range(3, 60)])])
    assert got.values == [1, 2 * (1 in first), *ALL[2:]]


def test_a_short_packet_lost_at_the_start_is_not_taken_for_jitter(receive):
    got = receive([context(), data(0), *(data(n, row=n * ROWS - 6) for n in range(2, 60))])
    assert got.blocks[0].metadata["missing"] == [[ROWS, 4]]


def test_whole_seconds_show_an_outage_that_the_count_cannot(receive):
    sent = [data(n, clock=(1, 0), second=SECOND + 7200 * (n >= 30)) for n in range(60)]
    got = receive([context(), *sent])
    assert (got.values, got.changes("sender_restarted")) == (ALL, [(300, True)])


@pytest.mark.parametrize("seed", range(6))
def test_sizes_that_vary_with_loss_and_reordering(receive, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([40, 40, *rng.integers(3, 40, 2)], 80)
    starts, lost = np.cumsum(sizes) - sizes, rng.choice(range(10, 70), 3, replace=False)
    order = [n for n in range(80) if n not in lost]
    order[40:42] = order[41], order[40]
    got = receive([context(), *(data(n, row=int(starts[n]), rows=sizes[n]) for n in order)])
    expected = np.repeat([0 if n in lost else n + 1 for n in range(80)], sizes)
    assert got.samples[:, 0, 0].tolist() == expected.tolist()
    assert sum(block.missing_rows for block in got.blocks) == sizes[lost].sum()
    assert_dated(got)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda sent: [framed(each) for each in sent],
        lambda sent: [framed(*sent[at : at + 4]) for at in range(0, len(sent), 4)],
        lambda sent: [b"".join(sent[at : at + 4]) for at in range(0, len(sent), 4)],
    ],
    ids=["a frame each", "four in a frame", "four in a datagram"],
)
def test_datagrams_that_wrap_packets(receive, wrap):
    got = receive(wrap([context(), *map(data, range(60))]))
    assert (got.values, got.counts) == (ALL, {})


def test_a_frame_that_is_cut_short_is_bad(receive):
    sent = [framed(data(n))[: -8 if n == 30 else None] for n in range(60)]
    assert receive([context(), *sent]).counts == {"bad": 1, "missing": 1}


def test_a_trailer_on_some_packets(receive):
    got = receive([context(), *(data(n, trailer=b"TAIL" * (n % 3 == 0)) for n in range(60))])
    assert (got.values, got.counts, len(got.samples)) == (ALL, {}, 600)


def test_pad_bits_are_not_samples(receive):
    sizes = [5, 6, 7, 8] * 10
    sent = [
        vrt(1, sum(sizes[:n]), n, bytes([n + 1] * rows), pad=-rows % 4 * 8)
        for n, rows in enumerate(sizes)
    ]
    got = receive(sent, format="ri8", sample_rate=RATE)
    assert got.samples[:, 0].tolist() == np.repeat(range(1, 41), sizes).tolist()


@pytest.mark.parametrize("block_rows", [ROWS, 200])
@pytest.mark.parametrize("pause", [[], [FLUSH]], ids=["fast", "slow"])
@pytest.mark.parametrize("second", [0, SECOND - 1, SECOND + 1, 2**32 - 1])
def test_a_wild_first_timestamp_neither_dates_the_stream_nor_makes_zeros(
    receive, second, pause, block_rows
):
    sent = [context(), data(0, second=second), *pause, *map(data, range(1, 60))]
    got = receive(sent, block_rows=block_rows)
    assert (got.values, got.counts) == (ALL, {"sender_restarts": 1})
    assert got.blocks.pop(0).time_ns is None
    assert_dated(got)


@pytest.mark.parametrize("count", [1, 60])
def test_a_sound_first_timestamp_dates_a_block_of_one_packet(receive, count):
    assert_dated(receive([context(), *map(data, range(count))], block_rows=ROWS))


@pytest.mark.parametrize("seconds", [-SECOND, -1, 1, 10**9])
@pytest.mark.parametrize("wild", [[1], [30], [30, 31], [30, 31, 32], [58, 59]], ids=str)
def test_wild_timestamps_cost_only_their_own_packets(receive, wild, seconds):
    got = receive([context(), *(data(n, second=SECOND + seconds * (n in wild)) for n in range(60))])
    assert [n for n in got.values if n - 1 not in wild and n] == [
        n for n in ALL if n - 1 not in wild
    ]
    assert len(got.values) <= 60
    assert got.blocks[0].time_ns == START


def test_a_sender_that_is_back_two_hours_later_keeps_true_times(receive):
    got = receive([context(), *(data(n, second=SECOND + 7200 * (n >= 30)) for n in range(60))])
    assert got.values == ALL
    assert [b.time_ns for b in got.blocks if b.array[0, 0, 0] == 31] == [START + 7200_000_300_000]


def test_rows_from_before_a_new_layout_are_not_dated_by_it(receive):
    sent = [data(n, clock=(0, 3) if n < 15 else (1, 2)) for n in range(60)]
    got = receive([context(), *sent])
    assert got.values == ALL[:15] + ALL[30:]
    assert [block.time_ns for block in got.blocks[:2]] == [None, START + 300_000]


def test_jittered_times_stay_within_the_stated_jitter(receive):
    slips = np.random.default_rng(1).integers(-2, 3, 60).tolist()
    got = receive([data(0), context(), *(data(n, row=n * ROWS + slips[n]) for n in range(1, 60))])
    errors = [block.time_ns - START - 1000 * block.offset for block in got.blocks]
    assert (got.values, got.counts) == (ALL, {})
    assert np.ptp(errors) <= got.metadata["time_jitter"] * 1e9 <= 2000 * ROWS
