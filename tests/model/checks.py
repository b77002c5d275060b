"""What is checked: the configurations that must pass, and how each fails without a rule.

settings.pml explains the switches. Unless they say otherwise, a ring has 2 slots and 3 blocks.
"""

from typing import NamedTuple

from tests.model.verifier import DEADLOCK


class Configuration(NamedTuple):
    switches: str
    goals: str  # What the search must come across, or it has proved too little. Split at commas.
    model: str = "ring"

    def missed_goals(self, verdict):
        return set(self.goals.split(", ")) - verdict.reached


LOSSLESS, LOSSY = "LOSSLESS_READERS=1", "LOSSY_READERS=1"
# The two halves of a GPU ring are checked apart where the whole would be too large.
READY_LOG = f"{LOSSLESS} GPU_READERS RING=UPLOADED NO_KERNELS"
RELEASE_LOG = f"{LOSSLESS} GPU_READERS"
SNAPSHOT_GOALS = "a torn copy is thrown away, an answer is taken behind the head, a clean end"

CONFIGURATIONS = {
    "joins_and_deaths": Configuration(
        f"{LOSSLESS} BLOCKS=4 WRITER_DIES READERS_DIE READERS_LEAVE OCCUPANTS=2",
        "a reader joins mid-stream, a dead reader is dropped, a successor reads, a death is seen, "
        "an abort is seen, the writer waits for a slot, a clean end",
    ),
    "waits_for_readers": Configuration(
        f"{LOSSLESS} WAITS_FOR_READERS", "a second lap, a clean end"
    ),
    "death_in_a_record": Configuration(
        f"{READY_LOG} SEATED_FIRST WRITER_DIES BLOCKS=4",
        "a block never arrives, an event is reused, a clean end",
    ),
    "batches": Configuration(
        f"{LOSSLESS} SLOTS=3 BLOCKS=4 CLAIM_BLOCKS=2 OPEN_CLAIMS=2 DISCARDS=1 BATCH=2 HOLDS=2",
        "a claim of 2, 2 open claims, an empty block, a batch of 2, a release out of order, "
        "a second lap, a clean end",
    ),
    "lossy": Configuration(
        f"{LOSSY} SLOTS=4 BLOCKS=6 CLAIM_BLOCKS=2 BATCH=2 WRITER_DIES",
        "a lossy batch of 2, blocks are skipped, a torn copy is thrown away, a death is seen, "
        "a lossy second lap, a clean end",
    ),
    "lossy_weak_order": Configuration(
        f"{LOSSY} BLOCKS=4 DISCARDS=1 STREAMING_STORES LOADS_PASS_COPY WRITER_DIES READERS_DIE",
        "a torn copy is thrown away, a dead reader is dropped, a lossy second lap, a clean end",
    ),
    "both_readers": Configuration(
        f"{LOSSLESS} {LOSSY} SEATED_FIRST",
        "a second lap, a lossy second lap, a torn copy is thrown away, a clean end",
    ),
    "whole_gpu_ring": Configuration(
        f"{LOSSLESS} GPU_READERS RING=UPLOADED SEATED_FIRST",
        "an event is reused, the writer waits for a slot, a second lap, a clean end",
    ),
    "uploads_and_death": Configuration(
        f"{READY_LOG} WRITER_DIES",
        "a block never arrives, an event is reused, a reader joins mid-stream, a clean end",
    ),
    "put_off_uploads": Configuration(
        f"{READY_LOG} SEATED_FIRST PUT_OFF_UPLOADS",
        "uploads are merged, a second lap, a clean end",
    ),
    "lossy_uploads": Configuration(
        f"{LOSSY} GPU_READERS RING=UPLOADED WRITER_DIES",
        "a torn copy is thrown away, a block never arrives, a lossy second lap, a clean end",
    ),
    "kernels_and_deaths": Configuration(
        f"{RELEASE_LOG} READERS_DIE READERS_LEAVE OCCUPANTS=2",
        "a dead reader is dropped, a successor reads, an event is reused, a clean end",
    ),
    "two_streams": Configuration(
        f"{RELEASE_LOG} SEATED_FIRST STREAMS=2 HOLDS=2 READERS_LEAVE",
        "a record follows another stream, a release out of order, a second lap, a clean end",
    ),
    "few_events": Configuration(
        f"{RELEASE_LOG} SEATED_FIRST SLOTS=3 EVENTS=2 BLOCKS=4",
        "the newest event is shared, an event is reused, a second lap, a clean end",
    ),
    "gpu_filled": Configuration(
        f"{LOSSLESS} GPU_READERS RING=GPU_FILLED NO_KERNELS SEATED_FIRST STREAMS=2",
        "a record follows another stream, a second lap, a clean end",
    ),
    "lossy_gpu_filled": Configuration(
        f"{LOSSY} GPU_READERS RING=GPU_FILLED SEATED_FIRST STREAMS=2 DISCARDS=1",
        "a torn copy is thrown away, a lossy second lap, a clean end",
    ),
    "downloads": Configuration(
        f"{LOSSLESS} RING=GPU_FILLED",
        "a reader joins mid-stream, a second lap, a clean end",
    ),
    "ready_log": Configuration(
        "SLOTS=3 EVENTS=2 BLOCKS=5 ASKS_A_RECENT_RECORD",
        "the newest event is shared, an event is reused behind a backlog, every block is seen",
        model="ready_log",
    ),
    "put_off_releases": Configuration(
        "BLOCKS=3", "releases are merged, every slot is given back", model="release_log"
    ),
    "put_off_two_streams": Configuration(
        "BLOCKS=2 STREAMS=2", "releases are merged, every slot is given back", model="release_log"
    ),
    "import": Configuration(
        "PLAIN_LOCKS", "an import as the writer ends, an import is refused", model="import"
    ),
    "snapshots": Configuration(
        f"{LOSSY} STARTS_WITH_A_SNAPSHOT BLOCKS=2 LOADS_PASS_COPY WRITER_DIES",
        f"{SNAPSHOT_GOALS}, a death in a download",
        model="snapshots",
    ),
    "lapped_snapshots": Configuration(
        f"{LOSSY} STARTS_WITH_A_SNAPSHOT BLOCKS=4 REQUESTS=1",
        f"{SNAPSHOT_GOALS}, a lapped block is given up",
        model="snapshots",
    ),
    "own_uploads": Configuration(
        "SLOTS=3 BLOCKS=7", "a slot is refilled ahead of a kernel, a clean end", model="own_gpu"
    ),
    "mapped": Configuration(
        "SLOTS=3 BLOCKS=7 MAPPED", "a release ahead of its kernel, a clean end", model="own_gpu"
    ),
    "group_deaths": Configuration(
        "MEMBERS=1 SLOTS=1 BLOCKS=2 FOUNDED_FIRST DEPARTURES=4",
        "a block is redelivered, a block is dropped, a dead member's drop is counted, a clean end",
        model="groups",
    ),
    "group_sharing": Configuration(
        "FOUNDED_FIRST DEPARTURES=1 WRITER_DIES",
        "blocks are done out of order, a block is done just before the lock, "
        "a block is redelivered, a dead writer's blocks are done, a clean end",
        model="groups",
    ),
    "group_expiry": Configuration(
        "SLOTS=1 BLOCKS=2 DEPARTURES=1 GRACE_ENDS READERS_LEAVE",
        "the writer ends a group, a member ends a group, a group goes under a joiner, "
        "a founder dies before it starts, a second group reads, a clean end",
        model="groups",
    ),
}

# Each rule, then a configuration and its error when -DWITHOUT_<rule> takes the rule out.
REMOVALS = [
    ("JOIN_WRITER_FENCE", "joins_and_deaths", "torn_block"),
    ("JOIN_READER_FENCE", "joins_and_deaths", "torn_block"),
    ("JOIN_SECOND_LOOK", "joins_and_deaths", "torn_block"),
    ("STARTED", "waits_for_readers", "lost_block"),
    ("LOSSY_CLAIM_FIRST", "lossy", "torn_block"),
    ("LOSSY_WRITER_FENCE", "lossy_weak_order", "torn_block"),
    ("LOSSY_WRITER_FENCE", "lossy_uploads", "torn_block"),
    ("LOSSY_READER_FENCE", "lossy_weak_order", "torn_block"),
    ("LOSSY_CHECK_BEFORE_COPY", "lossy", "lapped_descriptor"),
    ("LOSSY_CHECK_AFTER_COPY", "lossy", "torn_block"),
    ("HEAD_AFTER_DATA", "joins_and_deaths", "torn_block"),
    ("HEAD_AFTER_DESCRIPTORS", "joins_and_deaths", "torn_block"),
    ("HEAD_READ_FIRST", "joins_and_deaths", "torn_block"),
    ("READY", "uploads_and_death", "torn_block"),
    ("READY", "lossy_uploads", "torn_block"),
    ("RECORD_FIRST_IN_READY_LOG", "uploads_and_death", "torn_block"),
    ("RECORD_FIRST_IN_RELEASE_LOG", "two_streams", "torn_block"),
    ("RECORD_COUNT_THEN_QUERY", "ready_log", "torn_block"),
    ("RECORD_IN_ONE_ORDER", "two_streams", "torn_block"),
    ("RECORD_BEHIND_PUT_OFF", "put_off_two_streams", "torn_block"),
    ("REUSE", "uploads_and_death", "lost_block"),
    ("REUSE_PASS_THE_UNCOUNTED", "death_in_a_record", "lost_block"),
    ("FLAG_LOWERED_FIRST", "downloads", "torn_block"),
    ("FLAG_RAISED_LAST", "downloads", "torn_block"),
    ("FLAG_READ_AFTER_HEAD", "downloads", "torn_block"),
    ("IMPORT_WRITER_FENCE", "import", "freed_in_use"),
    ("IMPORT_READER_FENCE", "import", "freed_in_use"),
    ("IMPORT_WRITER_CHECK", "import", "freed_in_use"),
    ("IMPORT_READER_CHECK", "import", "freed_in_use"),
    ("ENDING_LIVENESS_FIRST", "joins_and_deaths", "false_death"),
    ("ENDING_HEAD_LAST", "joins_and_deaths", "lost_block"),
    ("WAIT_FOR_CURSORS", "joins_and_deaths", "torn_block"),
    ("WAIT_FOR_RELEASE_RECORDS", "two_streams", "torn_block"),
    ("WAIT_FOR_OWN_WORK", "lossy_uploads", "torn_upload"),
    ("WAIT_FOR_OWN_WORK", "lossy_gpu_filled", "torn_block"),
    ("WAIT_FOR_OWN_DOWNLOADS", "downloads", "torn_block"),
    ("WAIT_FOR_ABANDONED", "lossy_gpu_filled", "torn_block"),
    ("UPLOAD_TIMER", "put_off_uploads", DEADLOCK),
    ("RELEASE_TIMER", "put_off_releases", DEADLOCK),
    ("WRAP_ENDS_CLAIM", "batches", "past_the_end"),
    ("WRAP_ENDS_BATCH", "batches", "past_the_end"),
    ("WRAP_ENDS_UPLOAD", "put_off_uploads", "past_the_end"),
    ("DROPPING_THE_DEAD", "joins_and_deaths", DEADLOCK),
    ("LEAVE_WAITS_FOR_KERNELS", "two_streams", "torn_block"),
    ("CLOSE_WAITS_FOR_OWN_WORK", "lossy_uploads", DEADLOCK),
    ("SNAPSHOT_CLAIMED_AFTER_DESCRIPTOR", "lapped_snapshots", "lapped_descriptor"),
    ("SNAPSHOT_CLAIMED_AFTER_DOWNLOAD", "lapped_snapshots", "torn_block"),
    ("SNAPSHOT_LOWERED_FIRST", "snapshots", "torn_block"),
    ("SNAPSHOT_WRITER_FENCE", "snapshots", "torn_block"),
    ("SNAPSHOT_READER_FENCE", "snapshots", "torn_block"),
    ("SNAPSHOT_CHECK_BEFORE_COPY", "snapshots", "lapped_descriptor"),
    ("SNAPSHOT_CHECK_AFTER_COPY", "snapshots", "torn_block"),
    ("SNAPSHOT_ANSWER", "snapshots", "stale_block"),
    ("SNAPSHOT_ANSWER_BEGUN_LATER", "snapshots", "stale_block"),
    ("SNAPSHOT_STEP_FENCE", "snapshots", "stale_block"),
    ("SNAPSHOT_LOWERED_IF_LAPPED", "lapped_snapshots", "stale_block"),
    ("SNAPSHOT_AT_CLOSE", "snapshots", "lost_block"),
    ("OWN_UPLOAD_AWAITED", "own_uploads", "torn_block"),
    ("OWN_UPLOAD_BEHIND_KERNELS", "own_uploads", "torn_block"),
    ("MAPPED_CURSOR_BEHIND_KERNELS", "mapped", "torn_block"),
    ("MAPPED_TIMER", "mapped", DEADLOCK),
    ("WAIT_FOR_GROUPS", "group_sharing", "lost_block"),
    ("BLOCK_LOCK", "group_sharing", "repeated_block"),
    ("DONE_BEFORE_UNLOCK", "group_sharing", "repeated_block"),
    ("DONE_READ_UNDER_LOCK", "group_sharing", "repeated_block"),
    ("PROBING_THE_TAKEN", "group_sharing", DEADLOCK),
    ("TRIES_BEFORE_LENDING", "group_deaths", "repeated_block"),
    ("COUNT_BY_ANY_MEMBER", "group_deaths", "miscounted_drop"),
    ("COUNT_MARK", "group_deaths", "miscounted_drop"),
    ("GROUPS_LOCK", "group_expiry", "lost_block"),
    ("EXPIRY", "group_expiry", DEADLOCK),
    ("EXPIRY_UNDER_LOCK", "group_expiry", "lost_block"),
    ("EXPIRY_TICKET_CHECK", "group_expiry", "lost_block"),
]

# Fences that are there for other machines. Each passes without its fence on x86 and Linux.
_PLAIN_LOSSY = CONFIGURATIONS["lossy"].switches
NOT_NEEDED_ON_X86 = {
    "lossy_reader": ("ring", f"{_PLAIN_LOSSY} WITHOUT_LOSSY_READER_FENCE"),
    "lossy_writer_with_plain_stores": ("ring", f"{_PLAIN_LOSSY} WITHOUT_LOSSY_WRITER_FENCE"),
    "import": ("import", "WITHOUT_IMPORT_WRITER_FENCE WITHOUT_IMPORT_READER_FENCE"),
}
