/* A lossless reader: _ring/lender.py and reader_core.py, and a user who reads each batch in place,
 * with the CPU or with a kernel.
 */

typedef Loan {
    byte start;
    byte filled;  /* How many of its blocks have data. */
    byte stream   /* Where a kernel that reads it was queued, if anywhere. */
}

#define is_whole(which) \
    ((loan[which].filled < 1 || data_in(loan[which].start % SLOTS) == name_of(loan[which].start)) \
     && (loan[which].filled < 2 \
         || data_in((loan[which].start + 1) % SLOTS) == name_of(loan[which].start + 1)))

#define clear_loan(which) loan[which].start = 0; loan[which].filled = 0; loan[which].stream = 0

/* Only a release in order may be put off: we could not be waiting for a slot that it keeps. */
#define may_put_off() (held == 1 && is_newest)

#include "releases.pml"

inline take() {
    d_step {
        loan[held].start = first;
        loan[held].filled = full_blocks();
        require(describes_the_batch() && is_whole(held), torn_block);
        reached_if(count > 1, "a batch of 2");
        reached_if(first >= SLOTS, "a second lap");
        reached_if(occupant > 0, "a successor reads");
        next = first + count;
        is_newest = true;
        held++;
        end_poll();
        forget_batch()
    };
#if defined(GPU_READERS) && !defined(NO_KERNELS)
    if
    :: choose_a_stream(loan[held - 1].stream);
        d_step { queue(loan[held - 1].stream, READ, loan[held - 1].start, loan[held - 1].filled) };
        may_die()
    :: true  /* The user queues nothing on this one. */
    fi;
#endif
#if HOLDS > 1
    if :: held > 1 -> flush_releases() :: else fi
#endif
}

/* Give back loan `which`. The cursor stops at the oldest block that is still held. */
inline give_back() {
    yield();
    d_step {
        require(is_whole(which), torn_block);
        reached_if(which > 0, "a release out of order");
        stop = (held == 1 -> next : loan[HOLDS - 1 - which].start)
    };
#ifdef GPU_READERS
    release(loan[which].stream);
#endif
    store(CURSOR(me), stop);
    d_step {
        held--;
        is_newest = (held && which == 0);
        loan[which].start = loan[held].start;
        loan[which].filled = loan[held].filled;
        loan[which].stream = loan[held].stream;
        clear_loan(held);
        which = 0; stop = 0; target = 0
    };
    is_put_off || fence();  /* Before it wakes the writer. */
    is_put_off = false
}

/* One turn of ReaderCore._wait. */
inline poll() {
    begin_poll();
#ifndef WITHOUT_ENDING_HEAD_LAST
    look_for_ending();
#endif
#ifdef PUT_OFF_RELEASES
    if :: flush_releases() :: end_poll() fi;  /* The code flushes once a tick while it waits. */
#endif
    first = next;
    find(BATCH);
#ifdef WITHOUT_ENDING_HEAD_LAST
    look_for_ending()
#endif
}

inline use_the_reader() {
    do
    :: !is_closing && held < HOLDS ->
        poll();
        if
        :: found == FOUND -> take()
        :: is_finished() -> check_the_ending(next); is_closing = true; end_poll(); forget_batch()
        :: else ->
            forget_batch();
            if  /* While it holds a batch, the user asks for another only with a time-out. */
            :: held > 0 -> end_poll()
            :: else -> pause()
            fi
        fi
    :: held > 0 ->
        if :: true :: held > 1 -> which = 1 fi;
        give_back();
#ifdef PUT_OFF_RELEASES
        /* The user may make no further call until the writer has used the slots that it freed. */
        if :: true :: held == 0 -> wait_until(memory[HEAD] >= min(next + SLOTS, BLOCKS)) fi
#endif
#ifdef READERS_LEAVE
    :: !is_closing -> is_closing = true
#endif
    :: is_closing && held == 0 -> break
    od
}

/* Once the seat is left, the writer reuses the slots that our kernels may still be reading. */
inline leave() {
#if defined(GPU_READERS) && !defined(WITHOUT_LEAVE_WAITS_FOR_KERNELS)
    flush_releases();
    wait_until(log_is_idle());
#endif
    vacate();
#ifdef GPU_READERS
    wait_until(gpu[me].jobs == 0)  /* The process lives on, and so does what it has queued. */
#endif
}

inline forget_reader() {
    forget_cursor();
    clear_loan(0);
    clear_loan(HOLDS - 1);
    held = 0; which = 0; stop = 0; target = 0; is_closing = false; is_newest = false;
    end_poll()
}

proctype LosslessReader(byte me) {
    CURSOR_LOCALS;
    Loan loan[HOLDS];
    byte held, which, stop, flushed, target, occupant;
    bit is_closing, is_put_off;
    bit is_newest;  /* Whether it still holds the batch that it took last. */

    in_turns {
        do
        :: occupant < OCCUPANTS ->
            open_cursor();
            use_the_reader();
            leave();
stopped:
            skip;
            d_step { forget_reader() };
            yield();
            d_step {
                drop_lock();
#ifdef GPU_READERS
                destroy_context();
                forget_recorder();
#endif
                occupant++
            }
        :: else -> break
        od
    }
}
