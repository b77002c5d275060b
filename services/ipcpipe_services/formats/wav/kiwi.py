"""KiwiSDR's GPS stamps, one before each data chunk. They give times, and show lost chunks."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from ..recording import Span

_STAMP = struct.Struct("<BxII")  # The age of the last fix, and the time within the GPS week.
_NO_FIX = 254  # And above.
_WEEK_NS = 7 * 86400 * 10**9
_GPS_EPOCH_NS = 315_964_800 * 10**9
_LAST_LEAP_NS = 1_483_228_800 * 10**9  # GPS was 17 s ahead of UTC before 2017, and 18 s since.
_MAX_CLOCK_ERROR_NS = 600 * 10**9


class Piece(NamedTuple):
    """The rows of one data chunk."""

    start_byte: int
    rows: int
    stamp_ns: int | None = None


def stamp_of(body: bytes) -> int | None:
    if len(body) < _STAMP.size:
        return None
    age, seconds, nanoseconds = _STAMP.unpack_from(body)
    stamp_ns: int = seconds * 10**9 + nanoseconds
    return stamp_ns if age < _NO_FIX and stamp_ns < _WEEK_NS else None


def trusted(pieces: Iterable[Piece], rate: float | None) -> Iterator[Piece]:
    """Keeps a stamp only if a neighbour's bears it out. The first is left over from before the
    recording began, so it never counts."""

    def agree(one: Piece, other: Piece) -> bool:
        if one.stamp_ns is None or other.stamp_ns is None or not rate:
            return False
        rows = _nearest(other.stamp_ns - one.stamp_ns) * rate / 1e9
        return abs(rows - one.rows) < one.rows / 4

    fresh = (piece if n else piece._replace(stamp_ns=None) for n, piece in enumerate(pieces))
    agrees_with_last = False
    for piece, following in pairwise(chain(fresh, [Piece(0, 0)])):
        agrees_with_next = agree(piece, following)
        yield piece if agrees_with_last or agrees_with_next else piece._replace(stamp_ns=None)
        agrees_with_last = agrees_with_next


def start_of(pieces: Iterable[Piece], rate: float, named_ns: int) -> int | None:
    """The first row's time by GPS. A stamp has no week, so that comes from the file's name."""
    rows = 0
    for piece in pieces:
        if piece.stamp_ns is not None:
            gps_ns = named_ns - _GPS_EPOCH_NS + (17 + (named_ns >= _LAST_LEAP_NS)) * 10**9
            error_ns = _nearest(piece.stamp_ns - round(rows * 1e9 / rate) - gps_ns)
            return named_ns + error_ns if abs(error_ns) <= _MAX_CLOCK_ERROR_NS else None
        rows += piece.rows
    return None


def spans_of(pieces: Iterable[Piece], rate: float | None, start_ns: int | None) -> Iterator[Span]:
    """Each piece with its time, and with the rows that the receiver dropped before it."""
    anchor_ns = 0  # From the first row to the last stamp.
    last_stamp_ns, last_rows, rows_since = None, 0, 0
    for piece in pieces:
        elapsed_ns, dropped = round(rows_since * 1e9 / rate) if rate else 0, 0
        if piece.stamp_ns is not None and rate:
            if last_stamp_ns is not None:
                elapsed_ns = _nearest(piece.stamp_ns - last_stamp_ns)
                # Whole chunks are lost, and the true rate is not quite the header's.
                lost = (elapsed_ns * rate / 1e9 - rows_since) / last_rows
                dropped = max(0, round(lost)) * last_rows
            anchor_ns, elapsed_ns = anchor_ns + elapsed_ns, 0
            last_stamp_ns, last_rows, rows_since = piece.stamp_ns, piece.rows, 0
        time_ns = None
        if start_ns is not None and (rate or not rows_since):
            time_ns = start_ns + anchor_ns + elapsed_ns
        yield Span(piece.start_byte, piece.rows, dropped, time_ns)
        rows_since += piece.rows


def _nearest(difference_ns: int) -> int:
    """A difference of two stamps, across the end of a week too."""
    return (difference_ns + _WEEK_NS // 2) % _WEEK_NS - _WEEK_NS // 2
