/* The writer's half of the handshake (_protocol/write_cursor.py), and its waits
 * (_ring/writer_waits.py).
 */

/* Sets `free_until`: the blocks below it may be claimed. */
inline look_for_room() {
#ifdef WITHOUT_WAIT_FOR_OWN_WORK
    own_done = head;
#else
    blocks_done();
#endif
    finished = own_done;
#if LOSSLESS_READERS && !defined(WITHOUT_WAIT_FOR_CURSORS)
    each_seat(LOSSLESS_READERS) {
        if
        :: entry[seat].is_seated ->
#if defined(GPU_READERS) && !defined(WITHOUT_WAIT_FOR_RELEASE_RECORDS)
            watch_log(seat, entry[seat].oldest_record, entry[seat].released);
            finished = min(finished, entry[seat].released)
#else
            yield();
            finished = min(finished, memory[CURSOR(seat)])
#endif
        :: else
        fi
    };
    seat = 0;
#endif
    d_step {
        free_until = max(0, finished + SLOTS);
        if
        :: has_lossy ->  /* Leave half the ring whole, for copies to be made from. */
            finished = own_done + max(1, SLOTS / 2);
            finished = (own_done == head -> max(finished, next + 1) : max(0, finished));
            free_until = min(free_until, finished)
        :: else
        fi;
        own_done = 0;
        finished = 0
    }
}

inline check_peers() {
    begin_poll();
    refresh_readers();
    drop_the_dead();
    flush_uploads()
}

/* The first look may go by the table as it stands. */
inline wait_for_room() {
    do
    :: if :: check_peers() :: !must_wait fi;
        look_for_room();
        if
        :: free_until > next -> break
        :: else -> reached("the writer waits for a slot"); must_wait = true; pause()
        fi
    od;
    end_poll();
    must_wait = false
}

/* A reader that has its ticket but has not yet chosen its first block would miss what came next. */
#ifdef WITHOUT_STARTED
#define counts_as_attached(which) entry[which].is_seated
#else
#define counts_as_attached(which) (entry[which].is_seated && has_attached[which])
#endif

inline wait_for_readers() {
    do
    :: check_peers();
        if
        :: counts_as_attached(1) && counts_as_attached(LOSSLESS_READERS) -> break
        :: else -> pause()
        fi
    od;
    end_poll()
}

/* As it closes: until the lossless readers have released every block. */
inline wait_for_releases() {
#if LOSSLESS_READERS
    do
    :: check_peers();
        each_seat(LOSSLESS_READERS) {
            yield();
            must_wait = must_wait || (entry[seat].is_seated && memory[CURSOR(seat)] < head)
        };
        seat = 0;
        if
        :: must_wait -> must_wait = false; pause()
        :: else -> break
        fi
    od;
#endif
    end_poll()
}

/* Warn lossy readers that the blocks below `up_to` are taking their slots. */
inline claim(up_to) {
#if LOSSY_READERS || defined(READS_DOWNLOADS)  /* Otherwise nobody reads the word. */
    if
    :: up_to > stored[CLAIMED] -> store(CLAIMED, up_to)
    :: else
    fi;
#endif
#if LOSSY_READERS && !defined(WITHOUT_LOSSY_WRITER_FENCE)
    !has_lossy || fence();
#endif
    skip
}

#define each_announced for (block : from .. from + count - 1)

inline describe(from) {
    each_announced { store(DESCRIPTOR(block % SLOTS), name_of(block) + is_empty * NO_ROWS) };
    block = 0
}

inline lower_flags(from) {
#ifdef READS_DOWNLOADS
    each_announced { store(FLAG(block % SLOTS), 0) };
#endif
    block = 0
}

/* Describe the `count` blocks below `head`, and then show that head. */
inline announce() {
#ifndef WITHOUT_HEAD_AFTER_DESCRIPTORS
    describe(head - count);
#endif
#ifndef WITHOUT_FLAG_LOWERED_FIRST
    lower_flags(head - count);
#endif
    store(HEAD, head);
#ifdef WITHOUT_HEAD_AFTER_DESCRIPTORS
    describe(head - count);
#endif
#ifdef WITHOUT_HEAD_AFTER_DATA
    fill(head - count, count);
#endif
#ifdef WITHOUT_FLAG_LOWERED_FIRST
    lower_flags(head - count);
#endif
}

/* Admit whoever has joined. */
inline notify() {
#ifndef WITHOUT_JOIN_WRITER_FENCE
    fence();
#endif
    refresh_readers()
}
