"""Named numbers that a writer shows to whoever watches its ring."""

from .._shm.fences import keep_order
from .layout import COUNTER_COUNT, COUNTER_NAME_BYTES, COUNTER_NAMES, COUNTER_VALUES
from .segment import Segment


def store_counters(segment: Segment, counters: dict[str, int]) -> None:
    """`counters` has every name stored before, in the same order."""
    known = segment.words[COUNTER_COUNT]
    for index, (name, value) in enumerate(counters.items()):
        if index >= known:
            segment.store(COUNTER_NAMES + index * COUNTER_NAME_BYTES, name.encode())
        segment.words[COUNTER_VALUES + index] = value
    keep_order()
    segment.words[COUNTER_COUNT] = len(counters)


def read_counters(segment: Segment) -> dict[str, int]:
    count = segment.words[COUNTER_COUNT]
    keep_order()
    counters = {}
    for index in range(count):
        start = COUNTER_NAMES + index * COUNTER_NAME_BYTES
        name = segment.load(start, COUNTER_NAME_BYTES).rstrip(b"\0").decode()
        counters[name] = segment.words[COUNTER_VALUES + index]
    return counters
