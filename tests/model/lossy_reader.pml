/* A lossy reader: _ring/lossy_lender.py. The writer never waits for it, so it copies each batch,
 * and then checks that no later block had claimed those slots.
 */

/* The code's `_most`. A larger batch would count as having fallen behind. */
#define LOSSY_BATCH (SLOTS >= 4 -> BATCH : 1)

/* Sets `first`: the next block, or the newest ones if it is behind. */
inline lossy_start() {
    look();
    yield();
    first = max(next, memory[CLAIMED] - SLOTS);
    if
    :: first < head -> first = max(first, complete - LOSSY_BATCH)  /* It is behind, or stale. */
    :: first >= head || head - next <= SLOTS / 2
    fi
}

/* A CPU that lets loads pass one another may read CLAIMED here, for the check after the copy. */
inline maybe_load_early() {
#ifdef LOADS_PASS_COPY
    if :: yield(); early_claimed = memory[CLAIMED] :: true fi;
#endif
    skip
}

/* `is_intact`. If all that was read of the batch may not be its own, the poll has found nothing. */
inline check_intact() {
#ifndef WITHOUT_LOSSY_READER_FENCE
    fence();
    early_claimed = 0;
#endif
    yield();
    d_step {
        if
        :: (early_claimed -> early_claimed : memory[CLAIMED]) > first + SLOTS ->
            reached_if(is_torn, "a torn copy is thrown away");
            found = UNPUBLISHED
        :: else
        fi;
        early_claimed = 0
    }
}

inline copy_block(place) {
    if
    :: place < full_blocks() ->
        yield();
        is_torn = is_torn || data_in((first + place) % SLOTS) != name_of(first + place)
    :: else
    fi
}

inline lossy_poll() {
    lossy_start();
    if
    :: first >= head -> found = UNPUBLISHED
    :: else -> find(LOSSY_BATCH)
    fi;
#ifndef WITHOUT_LOSSY_CHECK_BEFORE_COPY
    if :: found == FOUND -> check_intact() :: else fi;
#endif
    if
    :: found == FOUND ->
        require(describes_the_batch(), lapped_descriptor);
        maybe_load_early();
        /* `details` reads the descriptors again, with the metadata that is kept beside them. */
        yield();
        is_torn = memory[DESCRIPTOR(first % SLOTS)] != descriptor[0];
        copy_block(0);
#if BATCH > 1
        copy_block(1);
#endif
#ifndef WITHOUT_LOSSY_CHECK_AFTER_COPY
        check_intact()
#endif
    :: else
    fi
}

inline use_the_lossy_reader() {
    do
    :: begin_poll();
        look_for_ending();
        lossy_poll();
        if
        :: found == FOUND ->
            d_step {
                require(!is_torn, torn_block);
                reached_if(count > 1, "a lossy batch of 2");
                reached_if(first > next, "blocks are skipped");
                reached_if(first >= SLOTS, "a lossy second lap");
                next = first + count;
                forget_batch()
            }
        :: is_finished() ->
            /* It may skip any block but the newest, and that one only if its slot was claimed. */
            first = max(next, stored[CLAIMED] - SLOTS);
            check_the_ending(first);
            break
        :: else ->
            forget_batch();
            is_torn = false;
            pause()
        fi
    od
}

proctype LossyReader(byte me) {
    CURSOR_LOCALS;
    byte early_claimed;
    bit is_torn;

    in_turns {
        open_cursor();
        use_the_lossy_reader();
        vacate();
stopped:
        skip;
        d_step { forget_cursor(); end_poll() };
        yield();
        d_step { drop_lock() }
    }
}
