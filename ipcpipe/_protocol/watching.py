"""Reading a ring's progress from outside, with no seat and no lock."""

from time import monotonic_ns
from typing import NamedTuple

from .._shm.fences import keep_order
from . import layout
from .groups import MOST_TRIES, GroupCounts, GroupTable
from .layout import KNOWN_DONE, seat_word
from .records import blocks_recorded
from .seats import SeatInfo, has_started, read_seat
from .segment import Segment

# Only the writer can see a reader's kernels finish. A waiting one looks every 25 ms, so a report
# older than this is from a writer that has stopped asking, and may no longer be true.
REPORT_LASTS_NS = 100_000_000


class SeatProgress(NamedTuple):
    seat: int
    info: SeatInfo
    lag: int
    skipped_blocks: int
    holds_writer: bool


class GroupProgress(NamedTuple):
    info: SeatInfo
    finished: int
    holds_writer: bool
    counts: GroupCounts
    last_dropped: list[int]


class RingProgress(NamedTuple):
    is_closed: bool
    is_live: bool
    is_draining: bool
    blocks: int
    rows: int
    missing_rows: int
    dropped_rows: int
    seats: list[SeatProgress]
    groups: list[GroupProgress]


def watch(segment: Segment) -> RingProgress:
    words, is_alive = segment.words, segment.writer_lives()
    state = words[layout.STATE]
    is_live = is_alive and state == layout.READY
    seats = (_watch_seat(segment, seat, is_live) for seat in range(layout.SEATS))
    seated = [each for each in seats if each is not None]
    tables = {
        each.info.label: GroupTable(segment, each.seat) for each in seated if each.info.is_group
    }
    groups = [
        _watch_group(segment, each.info, tables[each.info.label], is_live)
        for each in seated
        if each.info.is_group
    ]
    readers = [
        _watch_member(segment, each, tables.get(each.info.group), is_live)
        if each.info.group
        else each
        for each in seated
        if not each.info.is_group
    ]
    counts = (layout.HEAD, layout.ROWS, layout.MISSING_ROWS, layout.DROPPED_ROWS)
    blocks, rows, missing_rows, dropped_rows = (words[word] for word in counts)
    is_closed = state == layout.CLOSED
    totals = blocks, rows, missing_rows, dropped_rows
    return RingProgress(is_closed, is_live, is_closed and is_alive, *totals, readers, groups)


def _watch_group(
    segment: Segment, info: SeatInfo, table: GroupTable, is_live: bool
) -> GroupProgress:
    finished, slots = table.finished(), segment.description.slots
    head = segment.words[layout.HEAD]
    in_the_ring = range(max(0, head - slots), head)
    dropped = [block for block in in_the_ring if table.tries(block) > MOST_TRIES]
    return GroupProgress(
        info, finished, is_live and finished <= head - slots, table.counts(), dropped
    )


def _watch_member(
    segment: Segment, member: SeatProgress, table: GroupTable | None, is_live: bool
) -> SeatProgress:
    """It lags only by the blocks that it has itself."""
    head = segment.words[layout.HEAD]
    held = [
        block
        for block in range(table.finished() if table else head, head)
        if table and table.tries(block) and not table.is_done(block)
        if table.last_taker(block) == member.seat
    ]
    holds = is_live and bool(held) and held[0] <= head - segment.description.slots
    return member._replace(lag=len(held), holds_writer=holds)


def _watch_seat(segment: Segment, seat: int, is_live: bool) -> SeatProgress | None:
    words = segment.words
    ticket = words[layout.TICKETS + seat]
    found = read_seat(segment, seat, ticket)
    if found is None or not has_started(segment, seat, ticket):
        return None
    info = found[0]
    lag = max(0, words[layout.HEAD] - words[seat_word(seat, info.cursor)])
    holds = is_live and not info.lossy and _holds_writer(segment, seat, info)
    return SeatProgress(seat, info, lag, words[seat_word(seat, layout.SKIPPED_BLOCKS)], holds)


def _holds_writer(segment: Segment, seat: int, info: SeatInfo) -> bool:
    words, slots = segment.words, segment.description.slots
    needed = words[layout.HEAD] - slots
    reported_ns = words[layout.HELD_AT_NS]
    keep_order()
    is_reported = reported_ns > 0 and 0 <= monotonic_ns() - reported_ns < REPORT_LASTS_NS
    if is_reported:  # With claims open, the writer needs a later slot than the head's.
        needed = max(needed, words[layout.HELD_BLOCK])
    if not info.records_releases:
        return words[seat_word(seat, info.cursor)] <= needed
    log = segment.release_log(seat)
    if blocks_recorded(log) <= needed:
        return True
    is_named = is_reported and bool(words[layout.HELD_BY_GPU_WORK] >> seat & 1)
    # A reader that has taken the seat since the report started beyond that block.
    return is_named and log[KNOWN_DONE] <= needed
