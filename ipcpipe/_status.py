"""Looking at rings from outside. It reads shared memory only, takes no lock and needs no GPU."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ._protocol import layout
from ._protocol.counters import read_counters
from ._protocol.layout import seat_word
from ._protocol.names import check_name, ring_names
from ._protocol.seats import read_seat
from ._protocol.segment import Segment, open_segment


@dataclass(frozen=True)
class ReaderStatus:
    label: str
    pid: int
    device: str
    lossy: bool
    lag: int  # Blocks published and not yet released.
    skipped_blocks: int
    seat: int
    holds_writer: bool  # The next block's slot waits for this reader, or for its kernels.


@dataclass(frozen=True)
class RingStatus:
    """A snapshot. An absent ring has only its name; a dead one, what its writer left."""

    name: str
    state: Literal["live", "dead", "absent"]
    pid: int | None = None
    device: str | None = None
    shape: tuple[int, ...] = ()
    dtype: str | None = None
    slots: int = 0
    metadata: dict[str, Any] = field(default_factory=dict)
    blocks: int = 0
    rows: int = 0
    bytes: int = 0
    missing_rows: int = 0
    dropped_rows: int = 0
    readers: tuple[ReaderStatus, ...] = ()
    counters: dict[str, int] = field(default_factory=dict)


def rings() -> list[str]:
    """The names of the rings in /dev/shm, live or dead, in order."""
    return ring_names()


def status(name: str) -> RingStatus:
    """A ring's progress. Never blocks, so a signal handler or any thread may call it."""
    segment = open_segment(check_name(name))
    if segment is None:
        return RingStatus(name, "absent")
    try:
        return _snapshot(segment)
    finally:
        segment.unmap()
        segment.file.close()


def _snapshot(segment: Segment) -> RingStatus:
    ring, words = segment.description, segment.words
    alive = segment.writer_lives()
    if words[layout.STATE] == layout.CLOSED:
        return RingStatus(ring.name, "absent")
    readers = tuple(filter(None, (_reader_at(segment, seat) for seat in range(layout.SEATS))))
    rows = words[layout.ROWS]
    return RingStatus(
        name=ring.name,
        state="live" if alive and words[layout.STATE] == layout.READY else "dead",
        pid=words[layout.PID],
        device=ring.device,
        shape=ring.shape,
        dtype=ring.dtype,
        slots=ring.slots,
        metadata=ring.metadata,
        blocks=words[layout.HEAD],
        rows=rows,
        bytes=rows * ring.row_bytes,
        missing_rows=words[layout.MISSING_ROWS],
        dropped_rows=words[layout.DROPPED_ROWS],
        readers=readers,
        counters=read_counters(segment),
    )


def _reader_at(segment: Segment, seat: int) -> ReaderStatus | None:
    words = segment.words
    found = read_seat(segment, seat, words[layout.TICKETS + seat])
    if found is None:
        return None
    info = found[0]
    cursor_word = seat_word(seat, info.cursor)
    lag = max(0, words[layout.HEAD] - words[cursor_word])
    holds = not info.lossy and (
        lag >= segment.description.slots or words[layout.HELD_BY] == cursor_word
    )
    skipped = words[seat_word(seat, layout.SKIPPED_BLOCKS)]
    return ReaderStatus(info.label, info.pid, info.device, info.lossy, lag, skipped, seat, holds)
