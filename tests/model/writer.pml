/* The writer: its claims (_ring/claims.py), how it ends (_ring/writer_core.py), and a user who
 * claims, fills, publishes and discards in every order that the sizes allow.
 */

/* The fate of each claimed block that is not yet sent. The user decides at the claim which blocks
 * it will discard, so that it can fill those with junk. */
mtype = { OPEN, OPEN_TO_DISCARD, PUBLISHED, DISCARDED };

#define is_open(block) (fate[block] == OPEN || fate[block] == OPEN_TO_DISCARD)

#include "exporters.pml"
#include "write_cursor.pml"

/* Claim up to `count` blocks at `next`, and fill them. */
inline lend() {
    if
    :: next + count > free_until -> wait_for_room()
    :: else
    fi;
    d_step {
        count = min(count, free_until - next);
#ifndef WITHOUT_WRAP_ENDS_CLAIM
        count = min(count, SLOTS - next % SLOTS);
#endif
        require(next % SLOTS + count <= SLOTS, past_the_end);
        reached_if(count > 1, "a claim of 2");
        reached_if(open_claims > 0, "2 open claims");
        size[next] = count;
        fate[next] = OPEN;
        fate[next + count - 1] = OPEN;
        open_claims++
    };
#if DISCARDS
    if
    :: true
    :: discards < DISCARDS ->
        discards++;
        fate[next + count - 1] = OPEN_TO_DISCARD;
        if :: true :: count > 1 -> fate[next] = OPEN_TO_DISCARD fi
    fi;
#endif
#if defined(WITHOUT_LOSSY_CLAIM_FIRST)
    fill(next, count);
    claim(next + count);
#elif defined(WITHOUT_HEAD_AFTER_DATA)
    claim(next + count);
#else
    claim(next + count);
    fill(next, count);
#endif
    next = next + count;
    count = 0
}

/* Publish or discard the claim that starts at `block`. Sets `due`: the blocks below it can go. */
inline end_claim() {
    d_step {
        open_claims--;
#if RING == GPU_FILLED && !defined(WITHOUT_WAIT_FOR_ABANDONED)
        if  /* Its kernels may still write to slots that the next claim would get. */
        :: fate[block + size[block] - 1] == OPEN_TO_DISCARD ->
            free_until = 0;
            gpu[me].abandoned = gpu[me].abandoned | gpu[me].on_stream[stream_of[block]]
        :: else
        fi;
#endif
        j = 0;
        for (i : block .. block + size[block] - 1) {
            fate[i] = (fate[i] == OPEN -> PUBLISHED : DISCARDED);
            j = j + (fate[i] == PUBLISHED)
        };
        size[block] = j;
        stream_of[block] = (j -> stream_of[block] : 0);
        do  /* No later claim needs the place of these kept. */
        :: next > head && fate[next - 1] == DISCARDED -> next--; fate[next] = 0
        :: else -> break
        od;
        i = head;
        do
        :: i < next && !is_open(i) -> i++; due = (fate[i - 1] == PUBLISHED -> i : due)
        :: else -> break
        od;
        block = 0
    }
}

/* A block's number gives its slot, so a discarded block before a published one is sent empty. */
inline send_what_is_due() {
    do
    :: head < due ->
        is_empty = (fate[head] == DISCARDED);
        count = (is_empty -> 1 : size[head]);
        head = head + count;
#ifdef ANNOUNCE_FIRST
        announce();
        submit();
#else
        submit();
        announce();
#endif
        notify();
#ifdef READS_DOWNLOADS
        if :: has_readers -> download() :: else fi;
#endif
        skip;
        d_step {
            reached_if(is_empty, "an empty block");
            fate[head - count] = 0;
            fate[head - 1] = 0;
            size[head - count] = 0;
            stream_of[head - count] = 0;
            count = 0;
            is_empty = false;
            target = 0
        }
    :: else -> due = 0; break
    od
}

/* For the checks only: fix what the readers are owed, should the stream end here. */
inline settle_what_is_owed() {
#if defined(READS_GPU_SLOTS)
    settle_what_the_log_owes();
    owed = min(owed, stored[HEAD])
#elif defined(READS_DOWNLOADS)
    owed = downloaded
#else
    owed = stored[HEAD]
#endif
}

inline forget_writer() {
    for (i : 0 .. BLOCKS - 1) { fate[i] = 0; size[i] = 0; stream_of[i] = 0 };
    for (i : 1 .. READERS) { unseat(i); ticket_in_table[i] = 0 };
    head = 0; next = 0; free_until = 0; due = 0; open_claims = 0; discards = 0;
    block = 0; count = 0; is_empty = false; target = 0; oldest_record = 0; ready = 0;
    forget_log_locals()
}

inline choose_an_open_claim() {
    block = head;  /* The oldest claim is open, or else was discarded. */
    do
    :: is_open(block) && size[block] -> break
    :: is_open(block) && size[block] && count + 1 < open_claims -> count++; block++
    :: else -> block++
    od;
    count = 0
}

inline close() {
#ifndef WITHOUT_CLOSE_WAITS_FOR_OWN_WORK
    flush_uploads();
    wait_until(is_idle());
#endif
    store(STATE, CLOSED);
    fence();
    if
    :: wait_for_releases()
    :: true  /* Its time-out may end that wait at once. */
    fi
}

inline use_the_writer() {
    do
    :: next < BLOCKS && open_claims < OPEN_CLAIMS && next - head < SLOTS ->
        if
        :: count = 1
        :: CLAIM_BLOCKS > 1 && next + 1 < BLOCKS -> count = 2
        fi;
        lend()
    :: open_claims > 0 ->
        choose_an_open_claim();
        end_claim();
        send_what_is_due();
#if defined(PUT_OFF_UPLOADS) && defined(SEATED_FIRST)
        /* The user may make no further call until the reader has answered. */
        if :: true :: true -> wait_until(memory[CURSOR(1)] == head) fi
#endif
    :: open_claims == 0 && head + discards >= BLOCKS -> close(); break
#ifdef WRITER_DIES
    :: true ->  /* An abort, whose wait for its own work has timed out. */
        yield();
        d_step { settle_what_is_owed() };
        store(STATE, ABORTED);
        break
#endif
    od
}

proctype Writer(byte me) {
    byte head;  /* The blocks below this are sent, or being sent. */
    byte next;  /* Where the next claim starts. */
    byte free_until, due, open_claims, discards;
    mtype fate[BLOCKS];
    byte size[BLOCKS], stream_of[BLOCKS];  /* Of each claim, by its first block. */
    byte oldest_record, ready;             /* The RecordWatcher of its own log. */
    byte block, count, target;
    short own_done, finished;
    bit is_empty, must_wait;
    TABLE_LOCALS;
    LOG_LOCALS;

    in_turns {
#if defined(SEATED_FIRST)
        wait_until(has_attached[1] && has_attached[READERS]);
        refresh_readers();
#elif defined(WAITS_FOR_READERS)
        wait_for_readers();
#endif
        may_die();
        use_the_writer();
stopped:
        skip;
        d_step { forget_writer(); end_poll() };
        yield();
        d_step {
            drop_lock();
            if :: stored[STATE] == READY -> settle_what_is_owed() :: else fi;
#if RING != HOST
            destroy_context();
            forget_recorder();
#endif
            skip
        }
    }
}
