"""Finding a live ring and taking a seat at it."""

import os
import time
from contextlib import ExitStack
from dataclasses import dataclass

import posix_ipc

from ._backends import reader_device
from ._backends.interface import Device, DeviceError, Importer
from ._endpoint import host_slots
from ._feeds import Feed, Link, LookaheadFeed, LossyFeed
from ._protocol import layout
from ._protocol.bells import Bell, Listener
from ._protocol.description import Description
from ._protocol.errors import RingChanged, RingError, RingTimeout
from ._protocol.ordering import fence
from ._protocol.seats import Seat, SeatInfo, process_token
from ._protocol.segment import Segment, open_file, open_segment
from ._protocol.waiting import TICK, deadline_after

_POLL_SECONDS = 0.02
_DYING_SECONDS = 2.0  # How long a killed writer may keep its lock after losing its GPU memory.


@dataclass(frozen=True)
class Wishes:
    """The arguments of `attach` or `resident`, checked."""

    name: str
    label: str
    device: str
    lossy: bool = False
    lookahead: int = 0
    stream: object = None
    resident_on: str | None = None  # The GPU of a kernel that will read the host's slots itself.


def join(wishes: Wishes, timeout: float | None) -> tuple[Feed, Device]:
    deadline = deadline_after(timeout)
    while (joined := try_to_join(wishes, None)) is None:
        left = deadline - time.monotonic()
        if left <= 0:
            raise RingTimeout(
                f"no live ring named {wishes.name!r} appeared in {timeout:g} s. Start its writer, "
                "and check that it shares this /dev/shm."
            )
        time.sleep(min(left, _POLL_SECONDS))
    return joined


def try_to_join(wishes: Wishes, previous: Description | None) -> tuple[Feed, Device] | None:
    """None if the ring is absent, unready, closed or dead."""
    segment = open_segment(wishes.name)
    if segment is None:
        return None
    with ExitStack() as undo:
        undo.callback(segment.file.close)
        undo.callback(segment.unmap)
        if not _is_live(segment):
            return None
        _check_suits(wishes, segment.description, previous)
        device = _find_device(wishes, segment.description)
        seat = Seat(segment, resident=wishes.resident_on is not None)
        try:
            writer_bell = Bell(segment.semaphore_name(None))
            undo.callback(writer_bell.close)
            listener = Listener(segment.semaphore_name(seat.index))
            undo.callback(listener.close)
        except (posix_ipc.ExistentialError, FileNotFoundError):
            return None
        importer = _import(segment, seat, device, wishes)
        if importer is None:
            return None
        undo.callback(importer.close)
        undo.callback(_leave, seat, importer, writer_bell)
        where = wishes.resident_on or device.name
        info = SeatInfo(
            wishes.label, os.getpid(), process_token(), wishes.lossy, where, seat.cursor
        )
        start = seat.join(info, importer.handles)
        writer_bell.ring()
        link = Link(segment, seat, importer, listener, writer_bell, start, undo.pop_all())
    if wishes.lossy:
        return LossyFeed(link), device
    return (LookaheadFeed(link, wishes.lookahead) if wishes.lookahead else Feed(link)), device


def _leave(seat: Seat, importer: Importer, writer_bell: Bell) -> None:
    importer.releases.close()  # Or its alarm could store in a successor's seat.
    seat.leave()
    writer_bell.ring()


def _is_live(segment: Segment) -> bool:
    return segment.writer_lives() and segment.words[layout.STATE] == layout.READY


def _check_suits(wishes: Wishes, ring: Description, previous: Description | None) -> None:
    if previous is not None and _outline(ring) != _outline(previous):
        raise RingChanged(
            f"ring {ring.name!r} held {_outline(previous)}, and its new writer sends "
            f"{_outline(ring)}. Attach again."
        )
    refusal = ValueError if previous is None else RingChanged
    if ring.slots < 2 and (wishes.lossy or wishes.lookahead):
        option = "lossy" if wishes.lossy else "lookahead"
        raise refusal(f"{option} needs 2 slots, and ring {ring.name!r} has 1. Give it more.")
    if wishes.resident_on and ring.fill == "device" and ring.gpu_uuid is not None:
        raise refusal(
            f"a resident kernel reads host memory, and ring {ring.name!r} is filled on the GPU. "
            "Use attach."
        )
    if wishes.lookahead > ring.shape[0]:
        raise refusal(
            f"lookahead is {wishes.lookahead:,}, but a block of ring {ring.name!r} has only "
            f"{ring.shape[0]:,} rows. Use larger blocks."
        )


def _outline(ring: Description) -> str:
    return f"{ring.shape} {ring.dtype}"


def _find_device(wishes: Wishes, ring: Description) -> Device:
    try:
        return reader_device(wishes.device, ring.gpu_uuid)
    except DeviceError as error:
        raise RingError(
            f"ring {ring.name!r} cannot be read with device {wishes.device!r}: {error}. "
            "Fix that, or read it with device 'cpu'."
        ) from None


def _import(segment: Segment, seat: Seat, device: Device, wishes: Wishes) -> Importer | None:
    lease = None
    if device.uuid is not None:
        # A file of its own, because it may outlive the seat: it goes with the last view.
        lease = open_file(wishes.name)
        if lease is None or not os.path.sameopenfile(lease.fd, segment.file.fd):
            return None
        lease.try_lock(layout.IMPORTER_LOCK, shared=True)
    fence()  # IMPORT: either the writer sees this lock, or we see that it has ended.
    if not _is_live(segment):
        return None
    try:
        slots, handles = host_slots(segment), segment.handles(None)
        return device.importer(slots, handles, wishes.stream, lease, seat.unrecorded())
    except DeviceError as error:
        problem = str(error)
    give_up = time.monotonic() + _DYING_SECONDS
    while _is_live(segment):
        if time.monotonic() > give_up:
            raise RingError(
                f"ring {wishes.name!r}: {problem}. {_likely_cause(segment, problem)}, or read "
                "with device 'cpu'."
            )
        time.sleep(TICK)
    return None


def _likely_cause(segment: Segment, problem: str) -> str:
    owner = os.fstat(segment.file.fd).st_uid
    if segment.words[layout.PID] == os.getpid():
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
