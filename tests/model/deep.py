"""Larger searches of the protocol's model than `make test` has time for.

python -m tests.model.deep [NAME...]
"""

import shutil
import sys
import tempfile
import time

from tests.model.checks import (
    CONFIGURATIONS,
    LOSSLESS,
    LOSSY,
    READY_LOG,
    RELEASE_LOG,
    SNAPSHOT_GOALS,
    Configuration,
)
from tests.model.verifier import MISSING_TOOLS, verify

WHOLE_RING = f"{LOSSLESS} GPU_READERS RING=UPLOADED"


def at_every_step(name):
    """The same search with every statement interleaved, in case a `yield()` is missing."""
    quick = CONFIGURATIONS[name]
    return quick._replace(switches=f"{quick.switches} EVERY_STEP")


DEEP = {
    "two_lossless_readers": Configuration(
        "LOSSLESS_READERS=2 READERS_DIE", "a dead reader is dropped, a second lap, a clean end"
    ),
    "both_readers_and_deaths": Configuration(
        f"{LOSSLESS} {LOSSY} WRITER_DIES READERS_DIE",
        "a reader joins mid-stream, a death is seen, a second lap, a lossy second lap",
    ),
    "whole_gpu_ring_and_deaths": Configuration(
        f"{WHOLE_RING} WRITER_DIES READERS_DIE READERS_LEAVE",
        "a reader joins mid-stream, a block never arrives, a dead reader is dropped, a clean end",
    ),
    "announced_before_the_upload": Configuration(
        f"{WHOLE_RING} ANNOUNCE_FIRST WRITER_DIES",
        "a reader joins mid-stream, a block never arrives, a clean end",
    ),
    "whole_gpu_ring_in_batches": Configuration(
        f"{WHOLE_RING} SEATED_FIRST BLOCKS=4 CLAIM_BLOCKS=2 BATCH=2",
        "a claim of 2, a batch of 2, an event is reused, a clean end",
    ),
    "few_ready_events_and_death": Configuration(
        f"{READY_LOG} SEATED_FIRST WRITER_DIES SLOTS=3 EVENTS=2 BLOCKS=4",
        "the newest event is shared, a block never arrives, a clean end",
    ),
    "put_off_releases_in_a_ring": Configuration(
        f"{RELEASE_LOG} SEATED_FIRST PUT_OFF_RELEASES", "releases are merged, a clean end"
    ),
    "gpu_filled_out_of_order": Configuration(
        f"{LOSSY} GPU_READERS RING=GPU_FILLED SEATED_FIRST STREAMS=2 OPEN_CLAIMS=2 DISCARDS=1",
        "2 open claims, an empty block, a record follows another stream, a clean end",
    ),
    "downloads_and_death": Configuration(
        f"{LOSSLESS} RING=GPU_FILLED WRITER_DIES", "a block never arrives, a clean end"
    ),
    "lossy_downloads": Configuration(
        f"{LOSSY} RING=GPU_FILLED WRITER_DIES BLOCKS=4", "a torn copy is thrown away, a clean end"
    ),
    "no_reader_sees_a_torn_upload": Configuration(
        f"{LOSSY} GPU_READERS RING=UPLOADED WITHOUT_WAIT_FOR_OWN_WORK ALLOW_TORN_UPLOADS",
        "a lossy second lap, a clean end",
    ),
    "long_ready_log": Configuration(
        "SLOTS=5 EVENTS=4 BLOCKS=7 JOBS=12 BUFFERED=24",
        "the newest event is shared, an event is reused behind a backlog, every block is seen",
        model="ready_log",
    ),
    "long_release_log": Configuration(
        "BLOCKS=3 EVENTS=2 STREAMS=2",
        "releases are merged, the newest event is shared, every slot is given back",
        model="release_log",
    ),
    "two_snapshot_readers": Configuration(
        "LOSSY_READERS=2 STARTS_WITH_A_SNAPSHOT BLOCKS=2 WRITER_DIES",
        f"{SNAPSHOT_GOALS}, a death in a download",
        model="snapshots",
    ),
    "snapshots_from_the_start": Configuration(
        f"{LOSSY} WRITER_DIES",
        f"{SNAPSHOT_GOALS}, a lapped block is given up, a death in a download",
        model="snapshots",
    ),
    "two_drops_in_a_slot": Configuration(
        "MEMBERS=1 SLOTS=1 BLOCKS=2 FOUNDED_FIRST DEPARTURES=8",
        "a dead member's drop is counted, a clean end",
        model="groups",
    ),
    "drops_among_members": Configuration(
        "SLOTS=1 BLOCKS=2 FOUNDED_FIRST DEPARTURES=4",
        "a block is done just before the lock, a dead member's drop is counted, a clean end",
        model="groups",
    ),
    "groups_come_and_go": Configuration(
        "DEPARTURES=1 GRACE_ENDS READERS_LEAVE WRITER_DIES",
        "the writer ends a group, a second group reads, a block is redelivered, a clean end",
        model="groups",
    ),
    "joins_at_every_step": at_every_step("joins_and_deaths"),
    "lossy_at_every_step": at_every_step("lossy_weak_order"),
}


def passes(name):
    configuration, folder, began = DEEP[name], tempfile.mkdtemp(), time.monotonic()
    verdict = verify(configuration.model, configuration.switches, folder, is_large=True)
    print(f"{name:30} {verdict.states:12,} states {time.monotonic() - began:4.0f} s", flush=True)
    if verdict.error:
        print(verdict.report)  # It names the folder, which is kept for the trail.
        return False
    shutil.rmtree(folder)
    if missed := configuration.missed_goals(verdict):
        print(f"It never reached: {', '.join(missed)}.")
    return not missed


def main(names):
    if MISSING_TOOLS:
        sys.exit(f"Install {' and '.join(MISSING_TOOLS)} first.")
    if not set(names) <= set(DEEP):
        sys.exit(f"{__doc__}\nThe names are: {', '.join(DEEP)}.")
    if failed := [name for name in names or DEEP if not passes(name)]:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
