"""Finding a live ring and taking a seat at it."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from .._devices import reader_device
from .._devices.interface import WITHOUT_IPC, Device, DeviceError, Importer, ReleaseRecorder
from .._errors import RingChanged, RingError, RingTimeout
from .._faults import Point, reach
from .._protocol.description import Description
from .._protocol.groups import Joining, Leaving, Membership, Share
from .._protocol.read_cursor import Ending, ReadCursor
from .._protocol.seats import Seat, SeatInfo, Source
from .._protocol.segment import Segment, open_segment
from .._shm.files import reopen_file
from .._shm.locks import LockFile
from .._shm.semaphores import Listener, Notifier
from . import waiting
from .closers import Closers

POLL_SECONDS = 0.02


@dataclass(frozen=True)
class AttachOptions:
    """The arguments of `attach` or `resident`, checked."""

    name: str
    label: str
    device: str
    lossy: bool = False
    latest: bool = False  # Then `lossy` is set too.
    mapped: bool = False
    lookahead: int = 0
    batch: int = 1
    batch_wait: float = 0.0
    reconnect: bool | Literal["on_crash"] = False
    group: str | None = None
    grace: float = 0.0
    offset: int | None = None
    spin: bool = False
    stream: object = None
    resident_on: str | None = None  # The GPU of a kernel that will read the host's slots itself.

    @property
    def lossy_option(self) -> str:
        """The argument that made it lossy, for messages."""
        return "latest" if self.latest else "lossy"


def wait_for_ring(name: str, timeout: float | None, try_to_join: Callable[[], bool]) -> None:
    deadline = waiting.deadline_after(timeout)
    while not try_to_join():
        left = deadline - time.monotonic()
        if left <= 0:
            raise no_ring(name, timeout)
        time.sleep(min(left, POLL_SECONDS))


def no_ring(name: str, timeout: float | None) -> RingTimeout:
    return RingTimeout(
        f"no live ring named {name!r} appeared in {timeout:g} s. Start its writer, and check that "
        "it shares this /dev/shm."
    )


class Attachment:
    """A seat at one writer's ring, and everything that was opened for it.

    It starts empty, so that its owner can `close` it however far `open` got.
    """

    segment: Segment
    description: Description
    writer_pid: int
    device: Device
    source: Source
    importer: Importer
    listener: Listener
    cursor: ReadCursor
    share: Share  # Only for the member of a group.

    def __init__(self, options: AttachOptions) -> None:
        self.options = options
        self.releases: ReleaseRecorder | None = None
        self.leaving = Leaving.UNUSED  # How `close` looks to a group.
        self._lease: LockFile | None = None
        self._closers = Closers()

    def open(self, previous: Description | None) -> bool:
        """False if the ring is absent, unready, closed or dead."""
        options, closers = self.options, self._closers
        segment = open_segment(options.name)
        if segment is None:
            return False
        closers.add(segment.file.close, segment.unmap)
        is_new = previous is None or previous.generation != segment.description.generation
        if not (segment.is_live() or (options.group and is_new and segment.is_draining())):
            return False
        self.segment, self.description = segment, segment.description
        self.writer_pid = segment.writer_pid()
        _check_suits(options, self.description, previous)
        self.device = _find_device(options, self.description)
        self.source = _choose_source(options, self.description, self.device)
        seat = Seat(segment, resident=options.resident_on is not None)
        try:
            writer = Notifier(segment.semaphore_name(None))
            self.listener = Listener(segment.semaphore_name(seat.index))
        except FileNotFoundError:
            return False
        closers.add(writer.close, self.listener.close)
        if not self._import():
            return False
        closers.add(self.importer.close, lambda: self._leave(seat, writer))
        try:
            return self._join(seat, writer)
        except FileNotFoundError:  # The writer has just removed its semaphores.
            return False

    def watch_kernels(self, pass_on: Callable[[int], None]) -> ReleaseRecorder | None:
        watcher = self.importer.watch_kernels(pass_on)
        if watcher is not None:
            self._closers.add(watcher.close)
        return watcher

    def close(self) -> None:
        """May be interrupted and repeated."""
        self._lease = None
        self._closers.run()

    def writer(self) -> str:
        return f"the writer of ring {self.options.name!r} (pid {self.writer_pid})"

    def describe_loss(self, block: int) -> str:
        fate = "aborted" if self.cursor.ending is Ending.ABORTED else "died"
        return f"{self.writer()} {fate} before block {block}"

    def _join(self, seat: Seat, writer: Notifier) -> bool:
        options = self.options
        if not (options.lossy or options.group):
            try:
                self.releases = self.importer.release_recorder(seat.release_log)
            except DeviceError as error:
                raise RingError(f"ring {options.name!r} cannot be read: {error}.") from None
        handles = [] if self.releases is None else self.releases.handles
        where = options.resident_on or self.device.name
        info = replace(
            seat.describe(options.label, options.lossy, where, self.source), group=options.group
        )
        if options.group and not self._join_group(info, seat, writer):
            return False
        start = seat.join(info, handles)
        if options.group:
            start = self.share.table.finished()
        self.cursor = self.importer.cursor(seat, start, writer)
        self._closers.add(self.cursor.close)
        writer.notify()
        return True

    def _join_group(self, info: SeatInfo, seat: Seat, writer: Notifier) -> bool:
        options, group = self.options, Membership(self.segment)
        self._closers.add(lambda: group.leave(self.leaving))
        give_up = time.monotonic() + waiting.DYING_SECONDS
        as_founded = replace(info, label=str(options.group), grace=options.grace)
        while (outcome := group.try_to_join(as_founded)) is Joining.BUSY:
            if time.monotonic() > give_up:
                raise RingError(
                    f"group {options.group!r} of ring {options.name!r} cannot be joined, because "
                    "another process has stalled while it joined or left one. Resume or end that."
                )
            time.sleep(0.001)
        if outcome is Joining.TOO_LATE:
            return False
        on_the_gpu = {each.source == Source.IMPORTED for each in (info, group.info)}
        if self.description.is_filled_on_gpu and len(on_the_gpu) > 1:
            raise RingError(
                f"ring {options.name!r} is filled on the GPU and downloaded only for those who "
                f"need it, so every member of group {options.group!r} must read it as the first "
                f"did, on {group.info.device}. Change `device` or `mapped`, or use another group."
            )
        self.share = Share(self.segment, group, seat.index, writer)
        self._closers.add(self.share.drop_everything)
        return True

    def _leave(self, seat: Seat, writer: Notifier) -> None:
        if self.releases is not None:
            self.releases.close()  # Or its timer could store in a successor's seat.
        seat.leave()
        writer.notify()

    def _import(self) -> bool:
        segment = self.segment
        if self.source == Source.IMPORTED:
            # A file of its own, because it may outlive the seat: it goes with the last view.
            self._lease = reopen_file(self.options.name, segment.file)
            reach(Point.BEFORE_IMPORT_LOCK)
            is_member = self.options.group is not None
            if self._lease is None or not segment.lock_for_import(
                self._lease, while_draining=is_member
            ):
                return False
        try:
            reach(Point.BEFORE_IMPORT)
            self.importer = self.device.importer(
                segment, self.source, self.options.stream, self._lease
            )
            return True
        except DeviceError as error:
            problem = str(error)
        if self.source != Source.IMPORTED:
            raise RingError(
                f"ring {self.options.name!r} cannot be read on {self.device.name}: {problem}. Fix "
                "that, or read it with device 'cpu'."
            )
        give_up = time.monotonic() + waiting.DYING_SECONDS
        while segment.is_live():
            if time.monotonic() > give_up:
                raise RingError(
                    f"ring {self.options.name!r}: {problem}. {_likely_cause(segment, problem)}, or "
                    f"read with device 'cpu'. {WITHOUT_IPC}."
                )
            time.sleep(waiting.TICK)
        return False


def _check_suits(options: AttachOptions, ring: Description, previous: Description | None) -> None:
    if previous is not None and _outline(ring) != _outline(previous):
        raise RingChanged(
            f"ring {ring.name!r} held {_outline(previous)}, and its new writer sends "
            f"{_outline(ring)}. Attach again."
        )
    refusal = ValueError if previous is None else RingChanged
    if ring.slots < 2 and (options.lossy or options.lookahead):
        option = options.lossy_option if options.lossy else "lookahead"
        raise refusal(f"{option} needs 2 slots, and ring {ring.name!r} has 1. Give it more.")
    if options.resident_on and ring.is_filled_on_gpu:
        raise refusal(
            f"a resident kernel reads host memory, and ring {ring.name!r} is filled on the GPU. "
            "Use attach."
        )
    if options.lookahead > ring.shape[0]:
        raise refusal(
            f"lookahead is {options.lookahead:,}, but a block of ring {ring.name!r} has only "
            f"{ring.shape[0]:,} rows. Use larger blocks."
        )


def _outline(ring: Description) -> str:
    return f"{ring.shape} {ring.dtype}"


def _choose_source(options: AttachOptions, ring: Description, device: Device) -> Source:
    if device.uuid is None:
        return Source.SNAPSHOT if options.latest and ring.spare_slots else Source.HOST
    if device.uuid == ring.gpu_uuid and not options.mapped:
        return Source.IMPORTED
    # One that takes only some of the blocks uploads straight from the slots to private copies.
    return Source.MAPPED if options.mapped or options.lossy or options.group else Source.UPLOADED


def _find_device(options: AttachOptions, ring: Description) -> Device:
    try:
        return reader_device(options.device, ring.gpu_uuid)
    except DeviceError as error:
        raise RingError(
            f"ring {ring.name!r} cannot be read with device {options.device!r}: {error}. "
            "Fix that, or read it with device 'cpu'."
        ) from None


def _likely_cause(segment: Segment, problem: str) -> str:
    owner = os.fstat(segment.file.fd).st_uid
    if segment.writer_pid() == os.getpid():
        return (
            f"The writer has the same PID number as this process, {os.getpid()}, and CUDA takes "
            "them for one. Put both in one PID namespace (in Docker, `pid: service:anchor`)"
        )
    if owner != os.geteuid():
        return f"The writer runs as another user, uid {owner}. Run as that user"
    if "MapBufferObjectFailed" in problem:
        return (
            "The writer seems to have a separate /dev/shm, where the driver keeps its events. "
            "Share the whole of it (in Docker, `ipc: service:anchor`)"
        )
    return "Check that the GPU has free memory and supports IPC (Jetson, MIG and WSL2 may not)"
