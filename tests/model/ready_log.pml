/* The writer's record log alone, with no ring around it, so that it can be longer.
 *
 * A ring of more than 32 slots has fewer events than slots. Behind a backlog its log then shares
 * the newest event, or reuses an old one early. The writer may die at any step.
 */

#define RING UPLOADED
#define LOSSY_READERS 1
#define PEER 1
#define WRITER_DIES

#include "settings.pml"
#include "memory.pml"
#include "gpu.pml"

#define may_be_pending(whose, index) is_pending(whose, index)
#define may_be_done(whose, index) (!is_pending(whose, index))

#include "records.pml"

/* Work finishes in order, so the newest name in a block's slot says whether that block is done. */
#define is_done(block) (gpu_slot[(block) % SLOTS] >= name_of(block))

proctype Owner(byte me) {
    byte blocks_queued;
    LOG_LOCALS;

    in_turns {
        do
        :: blocks_queued < BLOCKS ->
            wait_until(blocks_queued < SLOTS || is_done(blocks_queued - SLOTS));
            d_step { queue(OWN_STREAM, FILL, blocks_queued, 1); blocks_queued++ };
            log_record(blocks_queued, OWN_STREAM)
        :: else -> break
        od;
stopped:
        blocks_queued = 0;
        forget_log_locals();
        yield();
        d_step {
            fence();
            locked[me] = false;
            settle_what_the_log_owes();
            destroy_context()
        }
    }
}

/* It looks once while the owner lives, at any moment, and once more when the owner has gone. */
proctype Peer(byte me) {
    byte oldest_record, blocks_done;
    bit is_last_look;
    LOG_LOCALS;

    in_turns {
        do
        :: watch_log(WRITER, oldest_record, blocks_done);
            require(blocks_done == 0 || is_done(blocks_done - 1), torn_block);
            if
            :: is_last_look -> break
            :: else -> wait_until(!locked[WRITER]); is_last_look = true
            fi
        od;
        require(blocks_done >= owed, lost_block);
        reached_if(blocks_done == BLOCKS, "every block is seen")
    }
}

init {
    atomic {
        locked[WRITER] = true;
        run Owner(WRITER);
        run Peer(PEER);
        run StoreBuffer(WRITER);
        run Gpu(WRITER);
        run Turns()
    }
}
