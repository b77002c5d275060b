"""The auxi chunk, in which SDR programs put the frequency and the start time."""

import re
import struct
from datetime import UTC, datetime
from pathlib import Path

from ...terminal import log
from ...timestamps import parse_time
from ..names import Named

_BINARY = struct.Struct("<8H16sI")  # Windows' SYSTEMTIME for the start and the stop, then hertz.
_BINARY_BYTES = 164  # With the fields that we neither read nor fill in.
_MAX_HERTZ = 2**32 - 1
_ZONE_STEP_NS = 15 * 60 * 10**9
_MAX_ZONE_STEPS = 14 * 4
_NAME_LAG_NS = 5 * 10**9  # Between naming a file and writing its header.


def read_auxi(
    path: Path, auxi: bytes, rate: float | None, named: Named
) -> tuple[int | None, int | None]:
    """The frequency, and the start time if it is known in UTC."""
    text = auxi.replace(b"\0", b"")
    if b"<?xml" in text[:10]:  # SDR Console's, in UTF-16.
        seconds = _attribute(text, b"UTCSeconds")
        time_ns = seconds * 10**9 if seconds and seconds < 2**32 else None
        return _attribute(text, b"RadioCenterFreq"), time_ns
    if not auxi:
        return None, None
    year, month, _, day, hour, minute, second, ms, stop, frequency = _BINARY.unpack_from(
        auxi.ljust(_BINARY.size, b"\0")
    )
    clock = f"{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{ms:03}"
    try:
        time_ns = parse_time(clock) if ms < 1000 else None
    except ValueError:
        time_ns = None
    if time_ns is None:
        log.warning("%s has no readable start time in its auxi chunk", path)
    elif named.time_ns is not None and (zone := _zone(time_ns - named.time_ns)) is not None:
        time_ns -= zone
    elif len(auxi) == _BINARY_BYTES and not any(stop) and auxi[36:] == _sdrangel_tail(rate):
        log.warning(
            "%s was started at %s in SDRangel's local time, whose zone it does not give, so that "
            "is not used. Give --start-time with the zone, such as %s+01:00",
            *(path, clock, clock),
        )
        time_ns = None
    else:
        log.info("the auxi chunk of %s gives no zone, so %s is taken as UTC", path, clock)
    if (named.frequency or 0) > _MAX_HERTZ:  # The field has only the low bits of it.
        return None, time_ns
    return frequency or None, time_ns


def pack_auxi(frequency: float | None, start_ns: int | None, duration_ns: int) -> bytes:
    """Times are in UTC. What is unknown, or does not fit, is zeros."""
    hertz = round(frequency) if frequency and 0 < frequency <= _MAX_HERTZ else 0
    times = (
        b"" if start_ns is None else _system_time(start_ns) + _system_time(start_ns + duration_ns)
    )
    return struct.pack("<32sI", times, hertz).ljust(_BINARY_BYTES, b"\0")


def _system_time(time_ns: int) -> bytes:
    seconds, ms = divmod(min(time_ns, 2**63) // 10**6, 1000)
    at = datetime.fromtimestamp(seconds, UTC)
    weekday = at.isoweekday() % 7
    return struct.pack("<8H", at.year, at.month, weekday, at.day, at.hour, at.minute, at.second, ms)


def _attribute(text: bytes, name: bytes) -> int | None:
    found = re.search(rb'\b%s="(\d{1,12})"' % name, text)
    return (int(found[1]) or None) if found else None


def _zone(ahead_ns: int) -> int | None:
    """The time zone that would put a clock this far ahead of UTC."""
    steps = (ahead_ns + _ZONE_STEP_NS // 2) // _ZONE_STEP_NS
    is_zone = abs(steps) <= _MAX_ZONE_STEPS and abs(ahead_ns - steps * _ZONE_STEP_NS) < _NAME_LAG_NS
    return steps * _ZONE_STEP_NS if is_zone else None


def _sdrangel_tail(rate: float | None) -> bytes:
    """SDRangel does not sign its files. It fills in no stop time, and then only the rate."""
    return struct.pack("<I124x", int(rate or 0))
