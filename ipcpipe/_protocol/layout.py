"""Where everything lies in a ring's segment. Any change here needs a new VERSION."""

from dataclasses import dataclass

# The magic, the version word and the OWNER and LIVE locks are the same in every version,
# so that any release can recognise another's ring and replace a dead one.
MAGIC = b"ipcpipe\0"
VERSION = 5

PAGE = 4096
WORD = 8
SEATS = 64
MAX_SLOTS = 1024
HANDLE_BYTES = 64
DESCRIPTOR_BYTES = 64
BLOCK_METADATA_BYTES = 4096

# A record log: two counts, then for each event how many blocks its latest record covers.
RECORDS, KNOWN_DONE, STOPS = range(3)
MAX_RELEASE_EVENTS = 32  # For each reader. The writer has a ready event for each slot.

# Words of the first page. Only the writer stores them.
VERSION_WORD, STATE, SLOTS, BLOCK_BYTES, DESCRIPTION_BYTES, PID, MASK_BYTES = range(1, 8)
SPARE_SLOTS, COUNTED_INPUTS = 8, 9
HEAD, ROWS, MISSING_ROWS, DROPPED_ROWS = range(16, 20)
CLAIMED = 32

# For watchers, from the writer's last failed claim: when that was, the block whose slot it
# needed, and a bit for each seat whose queued GPU work still had that slot.
HELD_AT_NS, HELD_BLOCK, HELD_BY_GPU_WORK = range(40, 43)

# Which block the spare slot holds, plus one, or else 0; and how often the writer has begun or ended
# a look for a newer one. See `snapshots.py`.
SNAPSHOT, SNAPSHOT_STEPS = range(44, 46)

# Counters: how many there are, then the word of the first value and the byte of the first name.
MAX_COUNTERS = COUNTER_NAME_BYTES = 32
COUNTER_COUNT, COUNTER_VALUES, COUNTER_NAMES = 48, 64, 1024
# Those with a value for each input have a region for their values.
MAX_INPUT_COUNTERS, MAX_COUNTED_INPUTS = 16, 4096
INPUT_COUNTER_COUNT, INPUT_COUNTER_NAMES = 49, 3072

# Values of STATE.
STARTING, READY, CLOSED, ABORTED = range(4)

# One ticket per seat, side by side so that the writer sees any change in one comparison.
# A ticket is odd while its seat is occupied, and only ever grows.
TICKETS = 256

# A page for each seat, which only its occupant stores to. First the words.
CURSOR, SKIPPED_BLOCKS, THREAD, RESIDENTS_SO_FAR = range(4)
AWAITED_HEAD = 4  # The occupant will release nothing until HEAD is at least this.
# A killed process's kernel may run on after its lock has gone, so each gets a cursor of its own.
RESIDENT_CURSORS = range(5, 17)
STARTED_TICKET = 17  # The occupant's ticket again, once it has chosen its first block.
GROUP_TICKET = 18  # The ticket again, if the occupant is a group. CURSOR is then its first block.
JOINS = 19  # How often a member has joined a group at this seat.
RELEASE_LOG = 24
# Then the bytes where a line of JSON about the occupant starts, and its release events' handles.
SEAT_INFO, SEAT_HANDLES = 1024, 2048

# A group's words for each slot: see `groups.py`. The last three are running totals, in all but
# their lowest bits.
DONE, TAKEN, REDELIVERED, GIVEN_UP_BLOCKS, GIVEN_UP_ROWS = range(5)
GROUP_WORDS = 5

# Locked bytes. They are names for kernel locks, and unrelated to what is stored there.
OWNER_LOCK, LIVE_LOCK, IMPORTER_LOCK, FIRST_SEAT_LOCK = range(4)
GROUPS_LOCK = FIRST_SEAT_LOCK + SEATS
FIRST_BLOCK_LOCK = GROUPS_LOCK + 1  # MAX_SLOTS of them for each seat.


@dataclass(frozen=True)
class Layout:
    """Byte offsets of the regions that follow the seats."""

    group_tables: int  # One for each seat.
    ready_log: int
    writer_handles: int  # Its GPU memory, then its ready events.
    descriptors: int
    download_flags: int
    block_metadata: int
    loss_masks: int
    input_counters: int
    description: int
    payload: int
    spare_slot: int  # Its descriptor, metadata and loss mask come after the other slots'.
    size: int

    @classmethod
    def of(
        cls,
        slots: int,
        block_bytes: int,
        mask_bytes: int,
        spare: int,
        inputs: int,
        description_bytes: int,
    ) -> "Layout":
        offsets = [seat_byte(SEATS, 0)]
        for nbytes in (
            SEATS * slots * GROUP_WORDS * WORD,
            (STOPS + slots) * WORD,
            (1 + slots) * HANDLE_BYTES,
            (slots + spare) * DESCRIPTOR_BYTES,
            slots,
            (slots + spare) * BLOCK_METADATA_BYTES,
            (slots + spare) * mask_bytes,
            MAX_INPUT_COUNTERS * inputs * WORD,
            description_bytes,
            slots * block_bytes,  # No padding: batches need neighbouring slots to touch.
            spare * block_bytes,
        ):
            offsets.append(offsets[-1] + -(-nbytes // PAGE) * PAGE)
        return cls(*offsets)


def release_events_for(slots: int) -> int:
    return min(slots, MAX_RELEASE_EVENTS)


def seat_byte(seat: int, offset: int) -> int:
    return (1 + seat) * PAGE + offset


def seat_word(seat: int, field: int) -> int:
    return seat_byte(seat, 0) // WORD + field
