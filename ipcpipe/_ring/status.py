"""Looking at rings from outside. It reads shared memory only, takes no lock and needs no GPU."""

from dataclasses import dataclass, field
from typing import Any, Literal

from .._protocol.counters import read_counters, read_input_counters
from .._protocol.dtypes import fields_of
from .._protocol.segment import Segment, open_segment
from .._protocol.watching import GroupProgress, RingProgress, SeatProgress, watch
from .._shm.names import check_name, ring_names


@dataclass(frozen=True)
class ReaderStatus:
    """One reader, in `RingStatus.readers`.

    label, pid, device, lossy: As it attached.
    lag: How many blocks have been published that it has not released.
    skipped_blocks: How many it has passed over, being lossy.
    seat: Its place at the ring, from 0 to 63, which tells readers of one label apart.
    holds_writer: Whether the next slot waits for it. Only the writer can see that a slot waits
        for a reader's kernels, so that shows while it is claiming, and for at most 0.1 s after.
    group: The name of its group, or None. A member's `lag` counts only the blocks that it has.
    """

    label: str
    pid: int
    device: str
    lossy: bool
    lag: int
    skipped_blocks: int
    seat: int
    holds_writer: bool
    group: str | None = None


@dataclass(frozen=True)
class GroupStatus:
    """One group of readers that share the stream, in `RingStatus.groups`.

    name, grace: As its first member gave them to `attach`.
    members: How many are attached. With none, its place is being kept.
    done: Every block below this number has been released, or dropped.
    lag: How many blocks have been published from there on.
    holds_writer: Whether the next slot waits for it.
    redelivered_blocks: How many were handed out again, after a member died or failed.
    dropped_blocks, dropped_rows: What it gave up on, after three members did.
    last_dropped: The numbers of those blocks whose slots have not been filled again.
    """

    name: str
    grace: float
    members: int
    done: int
    lag: int
    holds_writer: bool
    redelivered_blocks: int
    dropped_blocks: int
    dropped_rows: int
    last_dropped: tuple[int, ...]


@dataclass(frozen=True)
class FieldStatus:
    """One field of a structured dtype, in `RingStatus.fields`.

    name, dtype, shape: As given to `create`.
    offset: The byte of each element at which it starts.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int


@dataclass(frozen=True)
class RingStatus:
    """A ring at one moment, from `status`.

    state: "live"; "dead" if its writer was killed; or "absent", and then only `name` is set.
        Only `Reader.status` gives "closed", for a ring whose writer waits for its last readers.
    pid, device, shape, dtype, slots, metadata: The writer's, as it made the ring.
    blocks, rows, bytes, missing_rows, dropped_rows: The writer's totals.
    readers: A ReaderStatus for each.
    counters: What the writer gave to `set_counters`.
    fields: A FieldStatus for each field of a structured dtype. `dtype` then only gives the size of
        an element in bytes, as in "V32".
    groups: A GroupStatus for each group. Its members are among the `readers`.
    offset: As given to `create`.
    input_counters: What the writer gave to `set_counters` as `by_input`.
    """

    name: str
    state: Literal["live", "dead", "absent", "closed"]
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
    fields: tuple[FieldStatus, ...] = ()
    groups: tuple[GroupStatus, ...] = ()
    offset: int = 0
    input_counters: dict[str, tuple[int, ...]] = field(default_factory=dict)


def rings() -> list[str]:
    """The names of the rings in /dev/shm, live or dead, in order. It never waits.

    for name in ipcpipe.rings():
        print(name, ipcpipe.status(name).state)
    """
    return ring_names()


def status(name: str) -> RingStatus:
    """The progress of the ring called `name`, and of its readers.

    It never waits and needs no GPU, so a signal handler or any thread may call it. Raises RingError
    if the ring's file is foreign, damaged, of another release or not ours to read.

        for reader in ipcpipe.status("rx").readers:
            if reader.holds_writer:
                print(reader.label, "is", reader.lag, "blocks behind")
    """
    segment = open_segment(check_name(name))
    if segment is None:
        return RingStatus(name, "absent")
    try:
        progress = watch(segment)
        return RingStatus(name, "absent") if progress.is_closed else status_of(segment, progress)
    finally:
        segment.unmap()
        segment.file.close()


def status_of(segment: Segment, progress: RingProgress) -> RingStatus:
    ring = segment.description
    return RingStatus(
        name=ring.name,
        state="live" if progress.is_live else "closed" if progress.is_draining else "dead",
        pid=segment.writer_pid(),
        device=ring.device,
        shape=ring.shape,
        dtype=f"V{ring.dtype.itemsize}" if ring.dtype.names else ring.dtype.name,
        slots=ring.slots,
        metadata=ring.metadata,
        blocks=progress.blocks,
        rows=progress.rows,
        bytes=progress.rows * ring.row_bytes,
        missing_rows=progress.missing_rows,
        dropped_rows=progress.dropped_rows,
        readers=tuple(map(_reader_status, progress.seats)),
        counters=read_counters(segment),
        fields=tuple(FieldStatus(*each) for each in fields_of(ring.dtype)),
        groups=tuple(_group_status(each, progress) for each in progress.groups),
        offset=ring.offset,
        input_counters=read_input_counters(segment),
    )


def _group_status(group: GroupProgress, ring: RingProgress) -> GroupStatus:
    name, lag = group.info.label, max(0, ring.blocks - group.finished)
    members = sum(each.info.group == name for each in ring.seats)
    place = members, group.finished, lag, group.holds_writer
    return GroupStatus(name, group.info.grace or 0.0, *place, *group.counts, (*group.last_dropped,))


def _reader_status(seat: SeatProgress) -> ReaderStatus:
    info = seat.info
    progress = seat.lag, seat.skipped_blocks, seat.seat, seat.holds_writer
    return ReaderStatus(info.label, info.pid, info.device, info.lossy, *progress, info.group)
