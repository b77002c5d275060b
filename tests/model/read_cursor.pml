/* The reader's half of the handshake: _protocol/read_cursor.py and downloads.py. */

#define DIED 3  /* An ending, beside CLOSED and ABORTED. */

/* What a poll found. */
mtype = { FOUND, UNPUBLISHED, IN_FLIGHT };

#define CURSOR_LOCALS \
    byte next;                    /* The first block that it has not had. */ \
    byte head, complete;          /* Blocks announced, and whole, as of the last look. */ \
    byte arrived, oldest_record;  /* Its watcher of the ready log or of the flags. */ \
    byte ending, first, count, descriptor[2]; \
    mtype found; \
    bit is_dead; \
    LOG_LOCALS

#define forget_batch() first = 0; count = 0; found = 0; descriptor[0] = 0; descriptor[1] = 0
#define forget_cursor() \
    next = 0; head = 0; complete = 0; arrived = 0; oldest_record = 0; ending = 0; \
    forget_batch(); forget_log_locals()

#define has_rows(place) (descriptor[place] < NO_ROWS)
#define describes(place) (descriptor[place] % NO_ROWS == name_of(first + place))
#define describes_the_batch() (describes(0) && (count == 1 || describes(1)))
/* Only the last block of a batch can be empty. */
#define full_blocks() (count - !has_rows(count - 1))

inline open_cursor() {
    join();
    head = next;
    complete = next;
#ifdef READS_DOWNLOADS
    arrived = next
#endif
}

/* DownloadWatcher: raises `arrived` past the blocks that are downloaded, or lapped. */
inline watch_flags() {
#ifdef WITHOUT_FLAG_READ_AFTER_HEAD
    records = arrived + SLOTS;
#else
    yield();
    records = memory[HEAD];
#endif
    yield();
    arrived = max(arrived, min(records, memory[CLAIMED] - SLOTS));
    do
    :: arrived < records ->
        yield();
        if :: memory[FLAG(arrived % SLOTS)] -> arrived++ :: else -> break fi
    :: else -> break
    od;
#ifdef WITHOUT_FLAG_READ_AFTER_HEAD
    yield();
    arrived = min(arrived, memory[HEAD]);
#endif
    records = 0
}

inline look() {
    yield();
    head = memory[HEAD];
#if defined(WITHOUT_READY) || !(defined(READS_GPU_SLOTS) || defined(READS_DOWNLOADS))
    complete = head
#else
    if
    :: head > complete ->
#ifdef READS_GPU_SLOTS
        watch_log(WRITER, oldest_record, arrived);
#else
        watch_flags();
#endif
        complete = min(arrived, head)
    :: else
    fi
#endif
}

/* Sets `found`, and with FOUND the `count` and descriptors of the batch that starts at `first`. */
inline find(most) {
#ifdef WITHOUT_HEAD_READ_FIRST
    yield();
    descriptor[0] = memory[DESCRIPTOR(first % SLOTS)];
#endif
    if
    :: first + most > complete -> look()
    :: else
    fi;
    if
    :: first >= complete -> found = (first >= head -> UNPUBLISHED : IN_FLIGHT)
    :: else ->
        yield();
        d_step {
            found = FOUND;
            count = min(most, complete - first);
#ifndef WITHOUT_WRAP_ENDS_BATCH
            count = min(count, SLOTS - first % SLOTS);
#endif
            require(first % SLOTS + count <= SLOTS, past_the_end);
#ifndef WITHOUT_HEAD_READ_FIRST
            descriptor[0] = memory[DESCRIPTOR(first % SLOTS)];
#endif
            count = (has_rows(0) -> count : 1)
        };
        if
        :: count > 1 -> yield(); descriptor[1] = memory[DESCRIPTOR(first % SLOTS + 1)]
        :: else
        fi
    fi
}

/* Only a death needs the probe. The code makes it once a tick, and here every poll does. */
inline probe_the_writer() {
#ifdef WRITER_DIES
    yield();
    is_dead = !locked[WRITER];
#endif
    skip
}

/* Liveness, then state, and only then the head. */
inline look_for_ending() {
    if
    :: !ending ->
#ifndef WITHOUT_ENDING_LIVENESS_FIRST
        probe_the_writer();
#endif
        yield();
        ending = memory[STATE];
#ifdef WITHOUT_ENDING_LIVENESS_FIRST
        probe_the_writer();
#endif
        ending = (ending == READY && is_dead -> DIED : ending);
        is_dead = false
    :: else
    fi
}

/* ReaderCore._look: whether this writer has nothing more to give. */
#define is_finished() \
    ((found == UNPUBLISHED && ending) || (found == IN_FLIGHT && ending && ending != CLOSED))

/* For the checks only. The reader has had the blocks below `have`, or may skip them. */
inline check_the_ending(have) {
    d_step {
        require(ending != DIED || stored[STATE] == READY, false_death);
        require(have >= (ending == CLOSED -> stored[HEAD] : owed), lost_block);
        reached_if(ending == CLOSED && next == BLOCKS, "a clean end");
        reached_if(ending == ABORTED, "an abort is seen");
        reached_if(ending == DIED, "a death is seen");
        reached_if(found == IN_FLIGHT, "a block never arrives");
        skip
    }
}
