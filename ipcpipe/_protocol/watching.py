"""Reading a ring's progress from outside, with no seat and no lock."""

from time import monotonic_ns
from typing import NamedTuple

from .._shm.fences import keep_order
from . import layout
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


class RingProgress(NamedTuple):
    is_closed: bool
    is_live: bool
    blocks: int
    rows: int
    missing_rows: int
    dropped_rows: int
    seats: list[SeatProgress]


def watch(segment: Segment) -> RingProgress:
    words, is_alive = segment.words, segment.writer_lives()
    state = words[layout.STATE]
    is_live = is_alive and state == layout.READY
    seats = (_watch_seat(segment, seat, is_live) for seat in range(layout.SEATS))
    counts = (layout.HEAD, layout.ROWS, layout.MISSING_ROWS, layout.DROPPED_ROWS)
    blocks, rows, missing_rows, dropped_rows = (words[word] for word in counts)
    seated = [each for each in seats if each is not None]
    return RingProgress(
        state == layout.CLOSED, is_live, blocks, rows, missing_rows, dropped_rows, seated
    )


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
