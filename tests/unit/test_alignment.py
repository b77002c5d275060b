"""The assembler of several inputs, with no socket or thread: at random, and case by case."""

import math
import random

import numpy as np
import pytest

from ipcpipe_services.net.aligned import assembly as shared
from ipcpipe_services.net.aligned import intake as intakes
from ipcpipe_services.net.aligned.forecast import Forecast
from ipcpipe_services.net.aligned.source import AlignedSource
from ipcpipe_services.net.aligned.survey import study
from ipcpipe_services.net.framings import make_framing
from ipcpipe_services.net.packets import Packets
from ipcpipe_services.options import Options
from ipcpipe_services.outcome import Failure
from tests.support.inputs import COUNTER, SPEAD, Blocks, arrive, cell, check_counts, counted, heap

WINDOW = 16
FULL, FREE = "full", "free"  # Among batches: the ring fills, or has room again.


def assemble(lanes, framing=f"{COUNTER},inputs=0-2", *, steps=5, claims=99, batch=64, **options):
    """`lanes` has each socket's packets. They take turns, a batch at a time."""
    options = {"layout": "packets", "reorder_window": WINDOW} | options
    source = AlignedSource(make_framing(framing), Options(**options))
    first = [
        arrive(some, None, n)
        for n, lane in enumerate(lanes)
        if (some := [p for p in lane[:400] if p not in (FULL, FREE)])
    ]
    for packets in first:
        source.framing.survey_batch(packets)
    source.settle(study(source.framing, source.wishes, first))
    blocks = Blocks(source.info, steps * source.info.packet_rows, claims)
    blocks.landed, lanes = 0, [list(each) for each in lanes]
    places = [shared.Lane(is_busy=False) for _ in lanes]
    with source.assembling(blocks, places, 1e9) as (assembly, publisher):
        turns = [intakes.Intake(assembly, n, publisher.work) for n in range(len(lanes))]
        while any(lanes):
            for number, (lane, intake) in enumerate(zip(lanes, turns, strict=True)):
                while lane and lane[0] in (FULL, FREE):
                    blocks.is_full = lane.pop(0) == FULL
                if lane:
                    landing = intake.landing()
                    most = min(batch, len(landing.addresses) if landing else batch)
                    count = next((n for n, p in enumerate(lane[:most]) if p in (FULL, FREE)), most)
                    some, lane[:count] = lane[:count], []
                    intake.take(arrive(some, landing, number))
                    blocks.landed += len(some) * bool(landing)
                    publisher.work()
    blocks.summary = source.summary()
    return blocks


def in_turn(steps, inputs=(0, 1, 2), run=0):
    return [counted(step, input, run=run) for step in steps for input in inputs]


def marks(blocks, key):
    return [(each.offset, each.metadata[key]) for each in blocks.blocks if key in each.metadata]


@pytest.mark.parametrize("seed", range(60))
def test_every_row_is_right_or_marked(seed):
    rng = random.Random(seed)
    inputs, sockets, length = rng.choice([1, 2, 3, 5]), rng.choice([1, 1, 2, 3]), 300
    pieces = rng.choice([1, 1, 3])
    loss, repeats, shuffle = (rng.choice([0, 0, 0.002, 0.05]) for _ in range(3))
    is_striped, has_restart = rng.random() < 0.3, rng.random() < 0.3
    dead = rng.randrange(inputs) if inputs > 1 and rng.random() < 0.3 else None
    dies_at, skews = rng.randrange(length), [rng.choice([0, 0, 5]) for _ in range(inputs)]
    lanes, expected = [[] for _ in range(sockets)], set()
    for run, first in enumerate([5000, 40][: 1 + has_restart]):
        sent = []
        for step, input in np.ndindex(length, inputs):
            args = (first + step, input)
            packets = heap(*args, run=run) if pieces > 1 else [counted(*args, run=run)]
            is_edge = not 10 < step < length - 10
            kept = [p for p in packets if is_edge or rng.random() >= loss]
            if input == dead and step >= dies_at:
                continue
            expected |= {(run, *args)} if len(kept) == pieces else set()
            for packet in kept + [p for p in kept if not is_edge and rng.random() < repeats]:
                delay = skews[input] + (rng.uniform(0, 4) if rng.random() < shuffle else 0)
                sent.append((step + delay, (step if is_striped else input) % sockets, packet))
        for _, lane, packet in sorted(sent, key=lambda each: each[0]):
            lanes[lane].append(packet)
    framing = f"{SPEAD if pieces > 1 else COUNTER},inputs=0-{inputs - 1}"
    shape = dict(steps=rng.choice([1, 4, 50]), claims=rng.choice([1, 3, 99]))
    # One socket is read far ahead of another here, and none is ever seen to have a backlog.
    is_one = sockets == 1
    blocks = assemble(lanes, framing, batch=rng.choice([5, 64, 999]) if is_one else 5, **shape)

    found, run, first = set(), 0, 5000
    for block in blocks.blocks:
        if block.metadata.get("sender_restarted"):
            candidates = [
                (r, s) for r, base in enumerate([5000, 40]) for s in range(base, base + length)
            ]
            row, index = np.argwhere(~block.mask)[0]
            run, step = next(
                (r, s)
                for r, s in candidates
                if (cell(s, index, block.array.shape[2], r) == block.array[row, index]).all()
            )
            first = step - row - block.offset
        for (row, index), is_lost in np.ndenumerate(block.mask):
            step, seen = int(first + block.offset + row), block.array[row, index]
            assert (seen == (0 if is_lost else cell(step, index, len(seen), run))).all()
            found |= set() if is_lost else {(run, step, index)}
    check_counts(blocks.summary, blocks, pieces)
    if is_one:
        assert blocks.summary["sender_restarts"] == has_restart
        assert found == expected


@pytest.mark.parametrize("order", ["in turn", "in runs", "heaps"])
def test_packets_in_a_steady_order_land_in_their_places(order):
    if order == "heaps":
        packets = [p for step in range(400) for input in range(3) for p in heap(step, input)]
    else:
        run = 1 if order == "in turn" else 8
        packets = [
            counted(at + n, i) for at in range(0, 800, run) for i in (2, 0, 1) for n in range(run)
        ]
    blocks = assemble([packets], f"{SPEAD if order == 'heaps' else COUNTER},inputs=0-2", steps=50)
    assert blocks.check_cells(range(3)) == []
    assert blocks.landed > 0.85 * len(packets)


def test_a_forecast_outlives_a_loss_and_learns_a_new_order():
    forecast, keys = Forecast(4), np.arange(40_000)
    keys = np.delete(keys[(keys < 10_000) | (keys % 4 != 1)], 5000)
    wrong = []
    for at in range(0, len(keys), 100):
        some, guess = keys[at : at + 100], forecast.next_keys()
        wrong += [at] * (guess is None or not np.array_equal(guess[: len(some)], some))
        forecast.note(some)
    assert [at for at in wrong if 200 < at < 9900] == [5000, 5100]
    assert max(wrong) < 13_000


def test_inputs_become_channels_in_the_order_listed():
    framing = f"{COUNTER},inputs=2+0"
    options = dict(layout="samples", format="ri16_be", channels=2)
    blocks = assemble([in_turn(range(20))[1:]], framing, **options)
    rows, mask = blocks.rows_and_mask
    for place, input in enumerate((2, 0)):
        sent = np.concatenate([cell(step, input) for step in range(20)]).view(">i2").reshape(-1, 2)
        sent[: 4 * (input == 0)] = 0
        assert np.array_equal(rows[:, 2 * place : 2 * place + 2], sent)
    assert np.argwhere(mask).tolist() == [[0, 1]]
    assert (blocks.summary["other_packets"], blocks.info.inputs) == (20, ("2", "0"))


@pytest.mark.parametrize(
    ("condition", "instead"),
    [
        ("silent", lambda step: []),
        ("late", lambda step: [counted(step - 50, 1)] * (step >= 150)),
        ("early", lambda step: [counted(step + 10**6, 1)]),
        ("restarted", lambda step: [counted(step - 100, 1, run=1)]),
    ],
)
def test_one_input_falls_out_and_comes_back(condition, instead, logged):
    packets = in_turn(range(100))
    packets += [p for step in range(100, 200) for p in in_turn([step], (0, 2)) + instead(step)]
    blocks = assemble([packets + in_turn(range(200, 300))], batch=9)
    lacking = blocks.check_cells(range(3))
    assert lacking == [(step, 1) for step in range(100, 200)]
    assert (170, ["1"]) in marks(blocks, f"{condition}_inputs")
    assert not blocks.blocks[-1].metadata
    assert not blocks.summary["sender_restarts"]
    check_counts(blocks.summary, blocks)


def test_an_input_that_never_comes_is_named(logged):
    blocks = assemble([in_turn(range(3), (0, 2))])
    assert marks(blocks, "silent_inputs") == [(0, ["1"])]
    assert "silent, so its rows are zeros: input 1." in logged.text
    assert blocks.shown["is_silent"] == [0, 1, 0]
    assert [each["state"] for each in blocks.summary["inputs"]] == ["ok", "silent", "ok"]


@pytest.mark.parametrize("after", [2, 100])
def test_an_outage_of_every_input_is_a_drop(after):
    blocks = assemble([in_turn(range(33)) + in_turn(range(900, 900 + after))])
    assert blocks.check_cells(range(3)) == []
    assert (blocks.offset, blocks.summary["missing_packets"]) == (900 + after, 3 * 867)
    check_counts(blocks.summary, blocks)


@pytest.mark.parametrize("strays", [[10**9], [10**9, 10**9 + 1], [3, 4], [2**64 - 1, 2**63]])
@pytest.mark.parametrize("place", [0, 150, 300])
def test_a_few_strays_change_nothing(strays, place):
    packets = in_turn(range(5000, 5100))
    packets[place:place] = [counted(step, 1) for step in strays]
    blocks = assemble([packets])
    assert (blocks.check_cells(range(3), first=5000), blocks.offset) == ([], 100)
    check_counts(blocks.summary, blocks)


def test_a_stray_that_takes_a_packets_place_is_never_believed(logged):
    packets = in_turn(range(40))
    packets.insert(30, counted(15, 1, run=1))
    assert assemble([packets]).check_cells(range(3)) == [(15, 1)]
    assert "have different samples" in logged.text


def test_a_burst_that_comes_too_late_is_no_restart():
    packets = in_turn([*range(100), *range(200, 300), *range(100, 200), *range(300, 400)])
    blocks = assemble([packets], batch=30)
    assert (blocks.summary["late_packets"], blocks.summary["sender_restarts"]) == (300, 0)
    assert (blocks.check_cells(range(3)), blocks.offset) == ([], 400)


def test_a_feed_that_comes_twice_is_no_restart():
    packets = [
        p for step in range(340) for p in in_turn([s for s in (step, step - 40) if 0 <= s < 300])
    ]
    blocks = assemble([packets], batch=30)
    assert (blocks.check_cells(range(3)), blocks.offset) == ([], 300)
    assert (blocks.summary["duplicate_packets"], blocks.summary["sender_restarts"]) == (900, 0)


def test_a_burst_from_one_restarted_input_moves_no_other():
    packets = in_turn(range(5000, 5100)) + in_turn(range(400), [1], run=1)
    blocks = assemble([packets + in_turn(range(5100, 5200), (0, 2))], batch=300)
    assert blocks.check_cells(range(3), first=5000) == [(step, 1) for step in range(5100, 5200)]
    assert (blocks.offset, blocks.summary["sender_restarts"]) == (200, 0)


def test_times_that_never_follow_each_other_are_refused():
    with pytest.raises(Failure, match="its byte order"):
        assemble([in_turn([n**3 << 20 for n in range(50)])])


def test_a_restart_inside_the_open_block_loses_nothing():
    packets = in_turn(range(60)) + in_turn(range(200), run=1)
    blocks = assemble([packets], steps=100, batch=30)
    assert marks(blocks, "sender_restarted") == [(60, True)]
    runs = lambda step, *rest: cell(step, *rest) if step < 60 else cell(step - 60, *rest, run=1)  # noqa: E731
    assert (blocks.check_cells(range(3), runs), blocks.offset) == ([], 260)


def test_a_short_counter_wraps():
    framing = "counter:header=12,offset=6,type=u16be,input-offset=8,input-type=u16be,inputs=0-2"
    blocks = assemble([in_turn(range(65_500, 65_600))], framing)
    assert (blocks.check_cells(range(3), first=65_500), blocks.offset) == ([], 100)


def test_a_full_ring_drops_whole_blocks_and_counts_them():
    packets = [
        *in_turn(range(100)),
        FULL,
        *in_turn(range(100, 300)),
        FREE,
        *in_turn(range(300, 400)),
    ]
    blocks = assemble([packets], claims=3)
    sent = sum(len(each.mask) for each in blocks.blocks)
    assert (blocks.check_cells(range(3)), blocks.offset) == ([], 400)
    assert blocks.summary["overrun_packets"] == 3 * (400 - sent) > 500
    check_counts(blocks.summary, blocks)


def test_a_block_waits_for_a_socket_that_has_a_backlog():
    lane = shared.Lane(is_readable=lambda: True, is_busy=False, reached=7)
    assert not lane.has_caught_up(when=5.0, step=8)
    assert lane.has_caught_up(when=5.0, step=7)
    lane.dry_at = 5.0
    assert lane.has_caught_up(when=5.0, step=math.inf)


def test_scattered_loss_fits_any_block():
    packets = [
        counted(step, input)
        for step in range(3000)
        for input in range(3)
        if (step + input) % 2 or step in (0, 2999)
    ]
    blocks = assemble([packets], steps=3000)
    assert (len(blocks.blocks), len(blocks.check_cells(range(3)))) == (1, 4497)


@pytest.mark.parametrize(
    ("packets", "framing", "message"),
    [
        (in_turn(range(0, 400, 4)), f"{COUNTER},inputs=0-2", "go up by 4, not by 1. Give step=4"),
        (in_turn(range(50)), "counter:header=12,offset=0,type=u64be", "several senders"),
    ],
)
def test_a_framing_that_would_blank_or_mix_the_rows_is_refused(packets, framing, message):
    with pytest.raises(Failure, match=message):
        assemble([packets], framing)


def test_any_bytes_at_all_are_only_counted():
    rng = np.random.default_rng(1)
    for framing, make in ((COUNTER, lambda *a: [counted(*a)]), (SPEAD, heap)):
        packets = []
        for step, input in np.ndindex(200, 3):
            packets += make(step, input)
            damaged = bytearray(packets[-1][: rng.integers(0, 100)] + rng.bytes(rng.integers(1, 9)))
            damaged[rng.integers(len(damaged))] ^= 1 << rng.integers(8)
            packets += [bytes(damaged)] * (step > 100 and len(damaged) != len(packets[-1]))
        blocks = assemble([packets], f"{framing},inputs=0-2")
        assert (blocks.check_cells(range(3)), blocks.offset) == ([], 200)
        assert len(Packets.of(packets)) == sum(
            blocks.summary[key] for key in ("packets", "control_packets", "other_packets")
        )
