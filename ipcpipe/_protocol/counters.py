"""Named numbers that a writer shows to whoever watches its ring."""

from collections.abc import Iterable
from typing import NamedTuple

from .._shm.fences import keep_order
from . import layout
from .layout import COUNTER_NAME_BYTES
from .segment import Segment

Rows = dict[str, tuple[int, ...]]


class _Table(NamedTuple):
    """The word with its size, its first name's byte, its first value's word, and its width."""

    size: int
    names: int
    values: int
    width: int


_OF_THE_RING = _Table(layout.COUNTER_COUNT, layout.COUNTER_NAMES, layout.COUNTER_VALUES, 1)


def store_counters(segment: Segment, counters: dict[str, int], by_input: Rows) -> None:
    """Each has every name stored before, in the same order."""
    _store(segment, _OF_THE_RING, [(name, (value,)) for name, value in counters.items()])
    _store(segment, _of_the_inputs(segment), by_input.items())


def read_counters(segment: Segment) -> dict[str, int]:
    return {name: values[0] for name, values in _read(segment, _OF_THE_RING).items()}


def read_input_counters(segment: Segment) -> Rows:
    return _read(segment, _of_the_inputs(segment))


def _of_the_inputs(segment: Segment) -> _Table:
    values, inputs = (
        segment.layout.input_counters // layout.WORD,
        segment.description.counted_inputs,
    )
    return _Table(layout.INPUT_COUNTER_COUNT, layout.INPUT_COUNTER_NAMES, values, inputs)


def _store(segment: Segment, table: _Table, rows: Iterable[tuple[str, tuple[int, ...]]]) -> None:
    words, known, count = segment.words, segment.words[table.size], 0
    for name, values in rows:
        if count >= known:
            segment.store(table.names + count * COUNTER_NAME_BYTES, name.encode())
        for word, value in enumerate(values, table.values + count * table.width):
            words[word] = value
        count += 1
    keep_order()
    words[table.size] = count


def _read(segment: Segment, table: _Table) -> Rows:
    count, rows = segment.words[table.size], {}
    keep_order()
    for index in range(count):
        name = segment.load(table.names + index * COUNTER_NAME_BYTES, COUNTER_NAME_BYTES)
        first = table.values + index * table.width
        values = tuple(segment.words[word] for word in range(first, first + table.width))
        rows[name.rstrip(b"\0").decode()] = values
    return rows
