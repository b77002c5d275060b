/* Shared memory as x86 shows it, file locks, waiting, and death.
 *
 * On x86 a store goes into its core's store buffer, and reaches memory later, oldest first. The
 * core sees its own stores at once, and its loads do not wait for them. So two processes that each
 * store and then load can both miss the other's store, unless both fence in between.
 */

/* ---- Taking turns ----
 *
 * Only the order of actions that another process can see or affect matters: a load, a lock, and
 * the record or query of an event. So each process runs inside one `in_turns { }`, and says
 * `yield()` before every such action. The others move only at a yield, or while it is blocked.
 * A store needs no yield, as nobody sees it until it leaves the buffer.
 *
 * -DEVERY_STEP interleaves all statements instead. It is far slower, and shows up a missing yield.
 */

#ifdef EVERY_STEP
#define in_turns
#define yield() skip
#else
#define in_turns atomic
#define yield() turn_ends ! true  /* A rendezvous ends the sender's atomic run. */
#endif

chan turn_ends = [0] of { bit };

proctype Turns() {
end:
    do
    :: turn_ends ? true
    od
}

/* ---- The words of the segment: _protocol/layout.py ---- */

#define HEAD 0
#define CLAIMED 1
#define STATE 2
#define DESCRIPTOR(slot) (3 + (slot))
#define PAYLOAD(slot) (3 + SLOTS + (slot))
#define FLAG(slot) (3 + 2 * SLOTS + (slot))
#define TICKET(reader) (2 + 3 * SLOTS + (reader))
#define CURSOR(reader) (2 + 3 * SLOTS + READERS + (reader))

/* The writer's record log is the ready log, and a reader's is its release log. */
#define LOG(owner) (3 + 3 * SLOTS + 2 * READERS + (owner) * (2 + EVENTS))
#define RECORDS(owner) LOG(owner)
#define KNOWN_DONE(owner) (LOG(owner) + 1)
#define STOPS(owner, event) (LOG(owner) + 2 + (event))

#ifndef WORDS
#ifdef USES_GPU
#define WORDS LOG(PROCESSES)
#else
#define WORDS LOG(0)
#endif
#endif

/* Values of STATE. */
#define READY 0
#define CLOSED 1
#define ABORTED 2

/* A slot's data is one word that names its block, and so is its descriptor. A copy that overlaps a
 * write shows up as the wrong name, in the interleaving that has the write first. */
#define name_of(block) ((block) + 1)
#define NO_ROWS 64  /* Added to the descriptor of an empty block, in a discarded claim's place. */
#define JUNK 99     /* What a discarded claim leaves in its slot. */

byte memory[WORDS];  /* What other processes, and the GPU, see. */
byte stored[WORDS];  /* What a word's owner sees: its latest store, buffered or not. */

#ifdef READS_GPU_SLOTS
#define data_in(slot) gpu_slot[slot]
#else
#define data_in(slot) memory[PAYLOAD(slot)]
#endif

/* ---- Waiting ----
 *
 * The code polls, and no sleep outlasts a tick, so semaphores only save time and are left out. A
 * polling loop never blocks, though, and Spin finds a deadlock only where everything is blocked.
 * So if nothing at all changed during a failed poll, the process may sleep until something does.
 */

byte quiet;  /* A bit for each process: nothing has changed since its poll began. */

#define begin_poll() quiet = quiet | (1 << me)
#define end_poll() quiet = quiet & ~(1 << me)
#define wake_everyone() quiet = 0

inline pause() {
    if
    :: quiet & (1 << me) -> !(quiet & (1 << me))  /* Sleep. */
    :: end_poll()
    fi
}

/* A wait whose condition, once true, stays true. It needs no poll. */
#define wait_until(condition) (condition)

/* ---- Death ----
 *
 * Nobody can tell a death between two loads from one just after the action before them. So a
 * process may stop after each action that others can see, and lose its lock any time later.
 * It jumps to its label `stopped`, and zeroes its variables so that all its deaths look alike.
 */

bit locked[PROCESSES];  /* The writer's LIVE lock, and each reader's seat lock. */

#if defined(WRITER_DIES) && defined(READERS_DIE)
#define IS_MORTAL true
#elif defined(WRITER_DIES)
#define IS_MORTAL (me == WRITER)
#elif defined(READERS_DIE)
#define IS_MORTAL (me != WRITER)
#endif

#ifdef IS_MORTAL
#define may_die() if :: IS_MORTAL -> goto stopped :: true fi
#else
#define may_die() skip
#endif

/* ---- Stores ---- */

#ifndef BUFFERED
#define BUFFERED 14
#endif

chan store_buffer[PROCESSES] = [BUFFERED] of { byte, byte };

/* Storing what a word already holds changes nothing, unless the GPU writes that word too. */
inline buffer_a_store() {
    if
    :: stored[i] != j || (i >= FLAG(0) && i < FLAG(SLOTS)) ->
        require(len(store_buffer[me]) < BUFFERED, model_too_small);
        stored[i] = j;
        store_buffer[me] ! i, j
    :: else
    fi
}

#define store(word, value) d_step { i = word; j = value; buffer_a_store() }; may_die()

/* `keep_order` has no twin here, because x86 keeps those orders unasked. */
#define fence() (len(store_buffer[me]) == 0)

proctype StoreBuffer(byte owner) {
end:
    do
    :: d_step {
            store_buffer[owner] ? i, j;
            memory[i] = j;
            wake_everyone()
        }
    od
}
