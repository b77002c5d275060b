"""ISO 8601 times to the nanosecond, which `datetime` alone would round."""

import re
from datetime import UTC, datetime

_FRACTION = re.compile(r"(?<=:\d\d)[.,](\d+)")
_LEAP_SECOND = re.compile(r"(?<=\d\d:\d\d:)60(?!\d)")


def parse_time(text: str) -> int:
    """Unix nanoseconds. A time with no zone is UTC. A leap second, which Unix time does not
    count, is the second that follows it."""
    fraction = _FRACTION.search(text)
    whole, leap = _LEAP_SECOND.subn("59", _FRACTION.sub("", text.strip().upper()), count=1)
    moment = datetime.fromisoformat(whole)
    seconds = int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()) + leap
    if leap and seconds % 86400:
        raise ValueError(f"the time {text!r} has a leap second that does not end a UTC day")
    if abs(seconds) >= 2**63 // 10**9:
        raise ValueError(f"the time {text!r} is not between 1678 and 2262")
    return seconds * 10**9 + (int(fraction[1][:9].ljust(9, "0")) if fraction else 0)


def format_time(time_ns: int) -> str:
    seconds, fraction = divmod(time_ns, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09d}Z"
