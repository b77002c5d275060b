"""Where everything lies in a ring's segment. Any change here needs a new VERSION."""

import struct
from dataclasses import dataclass
from typing import Final

# The magic, the version word and the OWNER and LIVE locks are the same in every version,
# so that any release can recognise another's ring and replace a dead one.
MAGIC = b"ipcpipe\0"
VERSION = 2

PAGE = 4096
WORD = 8
SEATS = 64
MAX_SLOTS = 1024
HANDLE_BYTES = 64
BLOCK_METADATA_BYTES = 4096

# Words of the first page. Only the writer stores them.
VERSION_WORD, STATE, SLOTS, BLOCK_BYTES, DESCRIPTION_BYTES, PID = range(1, 7)
HEAD, ROWS, MISSING_ROWS, DROPPED_ROWS = range(16, 20)
CLAIMED = 32
HELD_BY = 40  # For watchers: the cursor word of the reader that the next claim waits for, or 0.

# Counters: how many there are, then the word of the first value and the byte of the first name.
MAX_COUNTERS = COUNTER_NAME_BYTES = 32
COUNTER_COUNT, COUNTER_VALUES, COUNTER_NAMES = 48, 64, 1024

# Values of STATE.
STARTING, READY, CLOSED, ABORTED = range(4)

# One ticket per seat, side by side so that the writer sees any change in one comparison.
# A ticket is odd while its seat is occupied, and only ever grows.
TICKETS = 256

# A seat: its words, then a line of JSON about its occupant. Only the occupant stores them.
SEAT_BYTES = 1024
CURSOR, SKIPPED_BLOCKS, THREAD, RESIDENTS_SO_FAR = range(4)
UNRECORDED = 4  # One more than a released slot whose event is still to be recorded, or 0.
# A killed process's kernel may run on after its lock has gone, so each gets a cursor of its own.
RESIDENT_CURSORS = range(5, 17)
SEAT_INFO = 192

# Locked bytes. They are names for kernel locks, and unrelated to what is stored there.
OWNER_LOCK, LIVE_LOCK, IMPORTER_LOCK, FIRST_SEAT_LOCK = range(4)

# A block's offset, rows, missing_rows, dropped_rows and time_ns, then the two fields below,
# then all the rows dropped so far. resident.cuh reads the first five.
DESCRIPTOR = struct.Struct("=QQQQqQQQ")
Descriptor = tuple[int, int, int, int, int, int, int, int]
PUBLISHED_NS: Final = 5  # On the monotonic clock.
METADATA_BYTES: Final = 6


@dataclass(frozen=True)
class Layout:
    """Byte offsets of the regions that follow the first page and the seats."""

    descriptors: int
    downloaded: int
    covers: int
    block_metadata: int
    writer_handles: int
    reader_handles: int
    description: int
    payload: int
    size: int

    @classmethod
    def of(cls, slots: int, block_bytes: int, description_bytes: int) -> "Layout":
        offsets = [PAGE + SEATS * SEAT_BYTES]
        for nbytes in (
            slots * DESCRIPTOR.size,
            slots * WORD,
            slots * WORD,
            slots * BLOCK_METADATA_BYTES,
            (1 + slots) * HANDLE_BYTES,
            SEATS * slots * HANDLE_BYTES,
            description_bytes,
            slots * block_bytes,  # No padding: lookahead needs neighbouring slots to touch.
        ):
            offsets.append(offsets[-1] + round_up(nbytes, PAGE))
        return cls(*offsets)


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def seat_word(seat: int, field: int) -> int:
    return (PAGE + seat * SEAT_BYTES) // WORD + field
