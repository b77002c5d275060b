"""Named places where a test can run the other side of a race, or kill this process."""

from collections.abc import Callable
from enum import Enum, auto


class Point(Enum):
    """Each name says what has just happened, or what is about to."""

    # Making and removing a ring.
    BEFORE_OWNER_LOCK = auto()
    NAME_TAKEN = auto()
    HEADER_WRITTEN = auto()
    SEMAPHORES_MADE = auto()
    BEFORE_READY = auto()
    BEFORE_END_STATE = auto()
    END_STATE_STORED = auto()
    SEMAPHORES_REMOVED = auto()
    BEFORE_DRAIN = auto()

    # Joining and leaving.
    SEAT_LOCKED = auto()
    BEFORE_IMPORT_LOCK = auto()
    BEFORE_IMPORT = auto()
    BEFORE_TICKET = auto()
    TICKET_STORED = auto()
    SEAT_FOUND_DEAD = auto()
    SEAT_LEFT = auto()

    # Sharing blocks in a group.
    GROUP_FOUND = auto()
    BEFORE_BLOCK_LOCK = auto()
    BEFORE_BLOCK_DONE = auto()
    BEFORE_GROUP_COUNT = auto()

    # Publishing and releasing.
    BEFORE_HEAD = auto()
    HEAD_STORED = auto()
    BEFORE_UPLOAD = auto()  # Gets the stream, and the range of blocks.
    EVENT_RECORDED = auto()  # Gets the count of blocks that the record covers.
    BEFORE_CURSOR = auto()
    FLUSH_TIMER_DUE = auto()

    # Reading.
    BEFORE_WRITER_PROBE = auto()
    WRITER_PROBED = auto()
    BEFORE_OWN_UPLOAD = auto()  # Gets the stream, and the range of blocks.
    BEFORE_LOSSY_DESCRIPTORS = auto()
    BEFORE_LOSSY_COPY = auto()  # Gets the first block's number.
    BEFORE_SNAPSHOT_DOWNLOAD = auto()  # The same.

    # Each turn of a wait.
    WRITER_WAITING = auto()
    READER_WAITING = auto()
    READER_WAITING_FOR_KERNELS = auto()
    RESIDENT_WAITING = auto()


# Empty outside tests. The data path checks that before it calls `reach`, which saves the call.
armed: dict[Point, Callable[..., object]] = {}


def reach(point: Point, *details: int) -> None:
    action = armed.get(point)
    if action is not None:
        action(*details)
