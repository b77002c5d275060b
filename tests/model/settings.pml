/* The sizes and choices that make one configuration. Each is set with -D, as in checks.py.
 *
 * A rule of the protocol is taken out with -DWITHOUT_<RULE>. Those switches stand where the rule
 * does, so `grep WITHOUT_ *.pml` lists them.
 */

/* ---- The ring ---- */

#define HOST 0        /* No GPU: readers read the slots that the writer's CPU filled. */
#define UPLOADED 1    /* The CPU fills a slot, and the GPU copies it to the slot's twin. */
#define GPU_FILLED 2  /* Kernels fill the twin, which is downloaded if a CPU reader is seated. */

#ifndef RING
#define RING HOST
#endif
#ifndef SLOTS
#define SLOTS 2
#endif
#ifndef BLOCKS  /* The length of the stream. */
#define BLOCKS 3
#endif
#ifndef EVENTS  /* The code has `slots` in the ready log, and min(slots, 32) in a release log. */
#define EVENTS SLOTS
#endif
#ifndef STREAMS  /* How many streams a user queues kernels on: 1 or 2. */
#define STREAMS 1
#endif

/* ---- The writer ---- */

#ifndef CLAIM_BLOCKS  /* The most blocks in one claim: 1 or 2. */
#define CLAIM_BLOCKS 1
#endif
#ifndef OPEN_CLAIMS
#define OPEN_CLAIMS 1
#endif
#ifndef DISCARDS  /* How many claims may be discarded, in whole or in part. */
#define DISCARDS 0
#endif

/* ---- The readers ---- */

#ifndef LOSSLESS_READERS
#define LOSSLESS_READERS 0
#endif
#ifndef LOSSY_READERS
#define LOSSY_READERS 0
#endif
#ifndef BATCH  /* The most blocks in one batch: 1 or 2. */
#define BATCH 1
#endif
#ifndef HOLDS  /* How many batches a lossless reader may hold at once: 1 or 2. */
#define HOLDS 1
#endif
#ifndef OCCUPANTS  /* How many lossless readers take each seat, one after another. */
#define OCCUPANTS 1
#endif

/* ---- Choices that are off unless they are defined ----
 *
 * GPU_READERS       The readers are on the GPU. On a HOST ring, that is as if uploads took no time.
 * NO_KERNELS        They queue no kernels, so their releases need no record.
 * SEATED_FIRST      The writer starts once the readers' `attach` has returned, and not at any time.
 * WAITS_FOR_READERS The writer starts once its own `wait_for_readers` has returned.
 * WRITER_DIES       The writer may die at any step, or abort.
 * READERS_DIE       A reader may die at any step.
 * READERS_LEAVE     A lossless reader may close before the stream ends.
 * ANNOUNCE_FIRST    A block is announced before its upload is queued, as for a resident kernel.
 * PUT_OFF_UPLOADS   An upload may wait for the next, to go as one.
 * PUT_OFF_RELEASES  A release's record may wait for the next, to cover both.
 * ASKS_A_RECENT_RECORD  A watcher that is far behind may skip the records before a complete one.
 * STREAMING_STORES  The CPU fills slots with non-temporal stores, which pass its store buffer.
 * LOADS_PASS_COPY   A load may be done before the lossy copy that precedes it. x86 forbids this.
 * ALLOW_TORN_UPLOADS  Only what reaches a reader is checked, and not what each upload carries.
 */

#if (defined(PUT_OFF_UPLOADS) && defined(WRITER_DIES)) \
    || (defined(PUT_OFF_RELEASES) && defined(READERS_DIE))
#error "A death stops only one thread here, so a process with a flush timer cannot die."
#endif

#if RING != HOST || defined(GPU_READERS)
#define USES_GPU
#endif
#if RING != HOST && defined(GPU_READERS)
#define READS_GPU_SLOTS
#elif RING == GPU_FILLED
#define READS_DOWNLOADS
#endif

/* Processes are numbered: the writer, the lossless readers, and then the lossy ones. */
#define WRITER 0
#define READERS (LOSSLESS_READERS + LOSSY_READERS)
#define PROCESSES (1 + READERS)

#define min(a, b) ((a) < (b) -> (a) : (b))
#define max(a, b) ((a) > (b) -> (a) : (b))

/* ---- What can go wrong ----
 *
 * These are always 0. They are there so that a failed assertion prints the error's name.
 */
hidden byte torn_block;         /* A reader had data or a descriptor that is not the block's. */
hidden byte lost_block;         /* A reader ended without a block that it was owed. */
hidden byte repeated_block;     /* A group lent a block that was held, done, or out of tries. */
hidden byte miscounted_drop;    /* A group's total of dropped blocks is not how many it dropped. */
hidden byte stale_block;        /* A latest reader took an older block than the newest complete. */
hidden byte false_death;        /* A reader took a clean close for a death. */
hidden byte past_the_end;       /* A run of blocks went beyond the last slot. */
hidden byte lapped_descriptor;  /* A later block's descriptor set the size of a copy. */
hidden byte torn_upload;        /* The host's slot was refilled before its upload had read it. */
hidden byte freed_in_use;       /* GPU memory was freed while a reader had it imported. */
hidden byte model_too_small;    /* A queue of the model's own is full. */

#define require(condition, error) assert(error || (condition))

/* Tells the tests that the search came by here, so that a model that does nothing cannot pass. */
#define reached(goal) printf("reached: "); printf(goal); printf("\n")
#define reached_if(condition, goal) if :: (condition) -> reached(goal) :: else fi

/* Scratch for loops inside one d_step. It is no part of the state. */
hidden byte i, j;
