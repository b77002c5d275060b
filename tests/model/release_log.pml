/* A GPU reader's releases alone, with no ring around them.
 *
 * The flush timer's thread multiplies the states of the whole ring, so the quick checks of put-off
 * releases are made here. The user queues a kernel on each block, releases it, and in the end makes
 * no further call. The writer must get every slot back, and none while a kernel still reads it.
 */

#define LOSSLESS_READERS 1
#define READER 1
#define GPU_READERS
#define PUT_OFF_RELEASES
#define SLOTS BLOCKS

#include "settings.pml"
#include "memory.pml"
#include "gpu.pml"

#define may_be_pending(whose, index) is_pending(whose, index)
#define may_be_done(whose, index) (!is_pending(whose, index))
#define may_put_off() true

#include "records.pml"
#include "recorder.pml"
#include "releases.pml"

proctype Reader(byte me) {
    byte stop, stream, flushed, target;
    bit is_put_off;
    LOG_LOCALS;

    in_turns {
        do
        :: stop < BLOCKS ->
            if
            :: choose_a_stream(stream); d_step { queue(stream, READ, stop, 1) }
            :: true
            fi;
            stop++;
            release(stream);
            stream = NO_STREAM;
            target = 0;
            is_put_off = false
        :: else -> break
        od
    }
}

proctype Writer(byte me) {
    byte oldest_record, blocks_done;
    LOG_LOCALS;

    in_turns {
        do
        :: begin_poll();
            watch_log(READER, oldest_record, blocks_done);
            d_step { for (i : 0 .. blocks_done - 1) { memory[PAYLOAD(i)] = JUNK }; skip };
            if
            :: blocks_done == BLOCKS -> break
            :: else -> pause()
            fi
        od;
        end_poll();
        reached("every slot is given back")
    }
}

init {
    atomic {
        d_step { for (i : 0 .. BLOCKS - 1) { memory[PAYLOAD(i)] = name_of(i) }; skip };
        run Writer(WRITER);
        run Reader(READER);
        run StoreBuffer(READER);
        run Gpu(READER);
#ifndef WITHOUT_RELEASE_TIMER
        run ReleaseTimer(READER);
#endif
        run Turns()
    }
}
