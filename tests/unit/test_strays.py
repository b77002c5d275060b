"""A few wild packets never cost the stream, and a real jump is still followed."""

import struct
from functools import partial

import numpy as np
import pytest

from ipcpipe_services.outcome import Failure
from ipcpipe_services.source import IncompleteInput
from tests.support import packets
from tests.support.packets import FLUSH, ROWS

WILD = -1
ALL = list(range(1, 201))
FIRST = 10**6


@pytest.fixture(params=[1, 256])
def receive(request):
    return partial(packets.receive, framing="gnuradio", format="ri16_le", batch=request.param)


def packet(number, value=None):
    value = number + 1 if value is None else value
    return struct.pack("<Q", (FIRST + number) % 2**64) + struct.pack("<h", value) * ROWS


def good(start=0, stop=200):
    return list(map(packet, range(start, stop)))


@pytest.mark.parametrize("count", [1, 2, 7, 20])
@pytest.mark.parametrize("ahead", [90, 16_000, 2**27, 2**40, -20_000, -80])
def test_strays_in_a_row_are_discarded(receive, ahead, count):
    strays = [packet(100 + ahead + n, WILD) for n in range(count)]
    got = receive([*good(0, 100), *strays, *good(100)])
    assert (got.values, sum(got.counts.values())) == (ALL, count)


def test_strays_in_the_place_of_good_packets_leave_only_their_own_holes(receive):
    got = receive([packet(n + 16_000 * (n in (100, 101)), n + 1) for n in range(200)])
    assert got.values == [0 if n in (101, 102) else n for n in ALL]
    assert got.counts == {"bad": 2, "missing": 2}


def test_a_second_sender_never_takes_over(receive):
    got = receive([each for n in range(200) for each in (packet(n), packet(n + 5000, WILD))][2:])
    assert (got.values, got.counts) == (ALL[1:], {"bad": 199})


def test_a_stray_inside_the_window_gives_way_to_the_real_packet(receive):
    got = receive([*good(0, 100), packet(130, WILD), *good(100)])
    assert (got.values, got.counts) == (ALL, {"duplicate": 1})


def test_a_slow_stream_is_not_made_late_by_a_stray_inside_the_window(receive):
    slowly = [each for n in range(100, 200, 4) for each in (*good(n, n + 4), FLUSH)]
    got = receive([*good(0, 100), packet(160, WILD), *slowly])
    assert (got.values, got.counts) == (ALL, {"duplicate": 1})


@pytest.mark.parametrize("ahead", [16_000, 2**40, -20_000])
def test_strays_and_then_a_pause_do_not_cost_what_follows(receive, ahead):
    strays = [packet(100 + ahead + n, WILD) for n in range(2)]
    got = receive([*good(0, 100), *strays, FLUSH, FLUSH, FLUSH, *good(100)])
    assert [value for value in got.values if value != WILD] == ALL


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("ahead", [-100_000, -500, 500, 2**40])
def test_wild_first_packets_make_no_zeros(receive, ahead, count):
    got = receive([*(packet(ahead + n, WILD) for n in range(count)), *good()])
    assert got.values == [WILD] * count + ALL
    assert got.changes("sender_restarted") == [(count * ROWS, True)]


@pytest.mark.parametrize("seed", range(10))
def test_scattered_strays_of_every_kind(receive, seed):
    rng, sent = np.random.default_rng(seed), good()
    for at in sorted(rng.choice(range(10, 190, 10), 6, replace=False).tolist(), reverse=True):
        ahead = int(rng.choice([-1, 1]) * 2 ** rng.uniform(8, 50))
        sent[at:at] = [packet(at + ahead + n, WILD) for n in range(rng.integers(1, 5))]
    assert receive(sent).values == ALL


def test_a_real_outage_is_believed(receive):
    got = receive([*good(0, 100), *good(5100, 5200)])
    assert got.values == [*ALL[:100], *[0] * 5000, *range(5101, 5201)]
    assert got.counts == {"missing": 5000}


def test_a_burst_that_was_held_up_is_late_and_no_restart(receive):
    got = receive([*good(0, 20), *good(60, 180), *good(20, 60), *good(180)])
    assert got.values == [0 if 20 < n <= 60 else n for n in ALL]
    assert got.counts == {"missing": 40, "late": 40}


def test_a_stray_of_another_size_does_not_end_the_stream(receive):
    got = receive([*good(0, 100), packet(100, WILD) + bytes(2000), *good(100)])
    assert (got.values, got.counts) == (ALL, {"bad": 1})


def test_the_remedies_for_packets_that_do_not_fit(receive):
    with pytest.raises(IncompleteInput, match=r"every packet was bad.*--format and --channels"):
        receive(good(), channels=3)
    with pytest.raises(Failure, match="Give --block-bytes 20 or more"):
        receive(good(), block_rows=9)
    assert receive(good(), block_rows=10).values == ALL


def test_a_stray_too_long_for_a_block_does_not_end_the_stream():
    sent = [packets.context(), *map(packets.data, range(40))]
    sent.insert(20, packets.data(19, rows=300, value=WILD, second=0))
    assert packets.receive(sent, framing="vita49").values == ALL[:40]
