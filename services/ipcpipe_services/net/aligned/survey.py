"""Learning a stream's inputs, cells and start from its first packets."""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from ...options import SampleOptions
from ...outcome import BadUsage, Failure
from ...samples import MAX_CHANNELS, SampleFormat, StreamInfo
from ...terminal import in_words, log
from ..framings.base import Framing
from ..framings.ids import MAX_INPUTS
from ..packets import Packets
from .batch import Batch, sort_out
from .grid import Grid, Rows
from .timeline import reach_of, steps_between

_MOST_WINDOW_BYTES = 4 << 30
_MOST_STEP_BYTES = 1 << 30
_FIRST_STEPS = 8  # Of each input. Their median is where the stream is, whatever a few strays say.
_COMPARED = 256


@dataclass(frozen=True)
class Wishes:
    """What the user has asked for."""

    stated: SampleOptions
    keeps_packets: bool
    window: int | None
    usual_window: tuple[int, int]  # At most so many steps, and so many bytes.


@dataclass(frozen=True)
class Findings:
    grid: Grid
    rows: Rows
    info: StreamInfo
    first_counter: int
    steps_seen: int


def describe(framing: Framing, wishes: Wishes) -> StreamInfo | None:
    """One input's samples. Whole packets need no format."""
    stated = wishes.stated
    if wishes.keeps_packets and stated.format is None and framing.needs_a_format:
        stated = replace(stated, format="ru8")
    return framing.describe(stated)


def study(framing: Framing, wishes: Wishes, first: list[Packets]) -> Findings | None:
    """None if these do not yet tell enough."""
    if (one := describe(framing, wishes)) is None:
        return None
    trial = deepcopy(framing)  # The packets will be decoded again.
    found = [each for packets in first for each in trial.decode(packets).pieces]
    ids: Counter[int] = Counter()
    sizes: Counter[int] = Counter()
    for each in found:
        own_ids = np.broadcast_to(each.input, each.counter.shape)
        is_ours = np.isin(own_ids, framing.inputs or own_ids)
        ids.update(own_ids.tolist())
        sizes.update(np.broadcast_to(each.nbytes, own_ids.shape)[is_ours].tolist())
    if not sizes:
        framing.heard_of = sorted(ids)
        return None
    # One packet with an ID of its own is likelier a stray than an input.
    usual = sorted(key for key, count in ids.items() if count > 1 or ids.most_common(1)[0][1] < 8)
    inputs = tuple(framing.inputs or usual)
    if len(inputs) > MAX_INPUTS:
        raise Failure(
            f"the packets have {len(inputs):,} different input IDs, and the limit is "
            f"{MAX_INPUTS:,}. Check where --framing takes them from, or list those that you want."
        )
    cell_bytes, piece_bytes = framing.cell or (sizes.most_common(1)[0][0],) * 2
    rows, info = _layout(framing, wishes, one, cell_bytes, tuple(map(framing.label, inputs)))
    ticks, bits = framing.clock.step, framing.clock.bits
    if framing.clock.counts_rows:
        ticks = int(framing.rows_in(cell_bytes, one.row_bytes))
    window = _window(wishes, len(inputs) * cell_bytes, 2**bits // ticks // 4)
    grid = Grid(inputs, cell_bytes, piece_bytes, ticks, bits, window)
    batches = [batch for each in found if len(batch := sort_out(each, grid)[0])]
    if not batches:
        return None
    start, steps_seen = _start(framing, grid, batches)
    _refuse_two_streams_as_one(framing, batches)
    extras = info.extras | framing.first_notes(start)
    return Findings(grid, rows, replace(info, extras=extras), start, steps_seen)


def announce(framing: Framing, findings: Findings) -> None:
    if framing.inputs is None and len(findings.info.inputs) > 1:
        log.info("found %s", in_words(list(findings.info.inputs)))


def _layout(
    framing: Framing, wishes: Wishes, one: StreamInfo, cell_bytes: int, labels: tuple[str, ...]
) -> tuple[Rows, StreamInfo]:
    if len(labels) * cell_bytes > _MOST_STEP_BYTES:
        raise Failure(
            f"one step of {len(labels)} inputs is {len(labels) * cell_bytes:,} bytes, and the "
            f"limit is {_MOST_STEP_BYTES:,}. Share the inputs among several producers."
        )
    is_known = wishes.stated.format is not None or not framing.needs_a_format
    rows = framing.rows_in(cell_bytes, one.row_bytes)
    if rows.denominator != 1:
        raise Failure(
            f"each input sends {cell_bytes:,} bytes at a time, which is not whole rows. Check "
            "--framing, --format and --channels, or give --layout packets and neither of those two."
        )
    steps_per_second = framing.steps_per_second
    if steps_per_second is None and is_known and one.sample_rate:
        steps_per_second = Fraction(one.sample_rate) / rows
    sample_rate = one.sample_rate
    if sample_rate is None and is_known and steps_per_second:
        sample_rate = float(steps_per_second * rows)
    if wishes.keeps_packets:
        inside: dict[str, Any] = framing.packing(one) if is_known else {}
        inside |= {"sample_rate": sample_rate} if sample_rate else {}
        info = StreamInfo(
            SampleFormat.parse("ru8"),
            len(labels) * cell_bytes,
            float(steps_per_second) if steps_per_second else None,
            one.extras | {"packed": inside},
            (len(labels), cell_bytes),
            inputs=labels,
            packing=inside,
        )
        return Rows(1, cell_bytes), info
    if (channels := len(labels) * one.channels) > MAX_CHANNELS:
        raise Failure(
            f"the inputs have {channels:,} channels in all, and the limit is {MAX_CHANNELS:,}. "
            "Give --layout packets."
        )
    unpack = (
        framing.unpacker() if rows * one.row_bytes != cell_bytes or framing.always_unpacks else None
    )
    info = replace(
        one,
        channels=channels,
        sample_rate=sample_rate,
        inputs=labels,
        packet_rows=int(rows),
        packing=framing.packing(one),
    )
    return Rows(int(rows), one.row_bytes, unpack), info


def _window(wishes: Wishes, step_bytes: int, quarter_lap: int) -> int:
    most_steps, most_bytes = wishes.usual_window
    steps = wishes.window or max(2, min(most_steps, most_bytes // step_bytes))
    if steps * step_bytes > _MOST_WINDOW_BYTES:
        raise BadUsage(
            f"{steps} steps of {step_bytes:,} bytes are over the limit of 4 GiB. Lower "
            f"--reorder-window to {_MOST_WINDOW_BYTES // step_bytes}."
        )
    return max(1, min(steps, quarter_lap))


def _start(framing: Framing, grid: Grid, batches: list[Batch]) -> tuple[int, int]:
    """The counter of the stream's first step, and how many steps have been seen."""
    counters = np.concatenate([each.counter for each in batches])
    inputs = np.concatenate([each.input for each in batches])
    order = np.argsort(inputs, kind="stable")
    rank = np.empty_like(order)  # How many packets of the same input came before it.
    rank[order] = np.arange(len(order)) - np.searchsorted(inputs[order], inputs[order])
    early = counters[rank < _FIRST_STEPS * grid.pieces]
    ticks = steps_between(replace(grid, ticks=1), int(early[0]), early)
    phases = (early % np.uint64(grid.ticks)).view(np.int64)
    is_usual = phases == Counter(phases.tolist()).most_common(1)[0][0]
    middle = int(early[is_usual][np.argsort(ticks[is_usual])[is_usual.sum() // 2]])
    _refuse_a_wrong_step(
        framing, grid, steps_between(replace(grid, ticks=1), middle, counters), inputs
    )
    candidates = counters[rank < (_FIRST_STEPS + grid.window) * grid.pieces]
    steps = steps_between(grid, middle, candidates)
    first = -reach_of(-steps, 0, grid.window)
    ticks_apart = np.diff(np.unique(steps_between(replace(grid, ticks=1), middle, early)))
    if len(ticks_apart) >= _FIRST_STEPS - 1 and ticks_apart.min() > grid.window * grid.ticks:
        raise Failure(
            f"the first packets' times are all {ticks_apart.min():,} or more apart. Check where "
            "--framing takes the time from, its byte order and its step."
        )
    return int(candidates[steps == first][0]), len(np.unique(steps))


def _refuse_a_wrong_step(framing: Framing, grid: Grid, ticks: Any, inputs: Any) -> None:
    """It would make most rows zeros, or most packets strays."""
    gaps = np.diff(np.unique(ticks[inputs == np.bincount(inputs).argmax()]))
    if len(gaps) >= _FIRST_STEPS:
        gap, count = Counter(gaps.tolist()).most_common(1)[0]
        if gap != grid.ticks and count >= 0.9 * len(gaps) and not (gaps == grid.ticks).any():
            raise Failure(
                f"the packets' times go up by {gap:,}, not by {grid.ticks:,}. "
                + framing.step_remedy(gap)
            )


def _refuse_two_streams_as_one(framing: Framing, batches: list[Batch]) -> None:
    """Whichever came first would be taken, so each row could be from either."""
    counters = np.concatenate([each.counter for each in batches])
    places = np.concatenate([each.place for each in batches])
    owners = np.concatenate(
        [np.stack([np.full(len(b), n), b.rows], 1) for n, b in enumerate(batches)]
    )
    order = np.lexsort((places, counters))
    is_repeat = (np.diff(counters[order]) == 0) & (np.diff(places[order]) == 0)
    repeats = np.flatnonzero(is_repeat)
    if len(repeats) < max(_FIRST_STEPS, len(order) // 4):
        return

    def head_of(index: int) -> bytes:
        number, row = owners[order[index]]
        return bytes(batches[number].payloads[row, :64])

    some = repeats[:_COMPARED].tolist()
    # A sender that has started again repeats its counters too, but only after it has gone back.
    sockets = [each.socket for each in batches]
    is_side_by_side = [
        sockets[owners[order[n], 0]] != sockets[owners[order[n + 1], 0]]
        or abs(order[n] - order[n + 1]) < len(repeats) // 2
        for n in some
    ]
    if 2 * sum(
        near and head_of(n) != head_of(n + 1) for n, near in zip(some, is_side_by_side, strict=True)
    ) > len(some):
        raise Failure(
            "packets with the same time and input have different samples, so there are several "
            f"senders or bands. {framing.clash_remedy}"
        )
