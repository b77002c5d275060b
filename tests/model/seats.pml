/* Taking and leaving a seat (_protocol/seats.py), and the writer's picture of the seats
 * (_protocol/reader_table.py). Each reader has a seat of its own, which its successors take too.
 */

/* ---- The reader's side ---- */

bit has_attached[PROCESSES];  /* Whether the seat's first occupant has finished joining. */

/* A ticket is odd while its seat is occupied, and only ever grows. */
inline vacate() {
    if
    :: stored[TICKET(me)] % 2 -> store(TICKET(me), stored[TICKET(me)] + 1)
    :: else
    fi
}

inline start_at_head() {
    yield();
    next = memory[HEAD];
    if
    :: me <= LOSSLESS_READERS ->  /* The writer never looks at a lossy reader's cursor. */
        store(CURSOR(me), next);
#ifdef GPU_READERS
        store(RECORDS(me), 0);
        store(KNOWN_DONE(me), next)
#endif
    :: else
    fi
}

/* Leaves in `next` the first block that is safe to read. */
inline join() {
    yield();
    locked[me] = true;
    wake_everyone();
    may_die();
    vacate();  /* A dead occupant's ticket is still there. */
    start_at_head();
    store(TICKET(me), stored[TICKET(me)] + 1);
#ifndef WITHOUT_JOIN_READER_FENCE
    fence();
#endif
#ifndef WITHOUT_JOIN_SECOND_LOOK
    start_at_head();
#endif
#if defined(SEATED_FIRST) || defined(WAITS_FOR_READERS)
    require(has_attached[me] || next == 0, lost_block);
    has_attached[me] = true;
    wake_everyone();
#endif
    reached_if(next > 0 && next < BLOCKS, "a reader joins mid-stream")
}

/* The kernel drops a lock only after the process's stores, whether it leaves or dies. */
inline drop_lock() {
    fence();
    locked[me] = false;
    wake_everyone()
}

/* ---- The writer's side ---- */

typedef ReaderEntry {
    bit is_seated;
    byte oldest_record;  /* These two are the RecordWatcher of its release log. */
    byte released
}

byte ticket_in_table[PROCESSES];  /* Each seat's ticket, as the writer last saw it. */

#define TABLE_LOCALS ReaderEntry entry[PROCESSES]; byte seat

#define each_seat(last) for (seat : 1 .. last)
#if LOSSY_READERS
#define has_lossy (entry[READERS].is_seated || entry[LOSSLESS_READERS + 1].is_seated)
#else
#define has_lossy false
#endif
#define has_readers (entry[1].is_seated || entry[READERS].is_seated)

/* Once a reader has gone, its entry still has its events, and a query may give either answer. */
#define is_gone(whose) \
    (whose != WRITER && (!locked[whose] || stored[TICKET(whose)] != ticket_in_table[whose]))
#define may_be_pending(whose, index) (is_pending(whose, index) || is_gone(whose))
#define may_be_done(whose, index) (!is_pending(whose, index) || is_gone(whose))

inline unseat(which) {
    entry[which].is_seated = false;
    entry[which].oldest_record = 0;
    entry[which].released = 0
}

inline read_seat() {
    yield();
    if
    :: locked[seat] ->
        yield();
        entry[seat].is_seated = (memory[TICKET(seat)] == ticket_in_table[seat])
    :: else
    fi
}

/* Notice who has joined and who has left. */
inline refresh_readers() {
    each_seat(READERS) {
        yield();
        if
        :: memory[TICKET(seat)] != ticket_in_table[seat] ->
            ticket_in_table[seat] = memory[TICKET(seat)];
            unseat(seat);
            free_until = 0;
            if
            :: ticket_in_table[seat] % 2 -> read_seat()
            :: else
            fi
        :: else
        fi
    };
    seat = 0
}

inline drop_the_dead() {
#if defined(READERS_DIE) && !defined(WITHOUT_DROPPING_THE_DEAD)
    each_seat(READERS) {
        yield();
        if
        :: entry[seat].is_seated && !locked[seat] -> reached("a dead reader is dropped");
            unseat(seat)
        :: else
        fi
    };
#endif
    seat = 0
}
