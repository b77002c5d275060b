/* A GPU reader attaches just as the writer ends. The writer must not free GPU memory that the
 * reader goes on to import.
 *
 * The reader takes the IMPORTER lock and then checks that the ring is live (`lock_for_import` in
 * _protocol/segment.py). The writer ends the stream, gives up its LIVE lock, and then frees the
 * memory if nobody has the IMPORTER lock (`free_retired_memory` in _ring/hosted_ring.py).
 *
 * Linux takes a spinlock for every call on a file's locks, which is a fence in itself. The code
 * does not count on that, and -DPLAIN_LOCKS treats each lock as an ordinary word of memory.
 */

#define LOSSLESS_READERS 1
#define READER 1

#define LIVE_LOCK_DROPPED LOG(0)
#define IMPORTER_LOCK (LOG(0) + 1)
#define WORDS (LOG(0) + 2)

#include "settings.pml"
#include "memory.pml"

#ifdef PLAIN_LOCKS
#define enter_the_kernel() skip
#else
#define enter_the_kernel() fence()
#endif

bit is_freed;

proctype Writer(byte me) {
    store(STATE, CLOSED);
#ifndef WITHOUT_IMPORT_WRITER_FENCE
    fence();
#endif
    store(LIVE_LOCK_DROPPED, true);
    enter_the_kernel();
#ifndef WITHOUT_IMPORT_WRITER_CHECK
    !memory[IMPORTER_LOCK];  /* Until then the memory is kept. */
#endif
    is_freed = true
}

proctype Reader(byte me) {
    bit is_live = true;

    store(IMPORTER_LOCK, true);
#ifndef WITHOUT_IMPORT_READER_FENCE
    fence();
#endif
#ifndef WITHOUT_IMPORT_READER_CHECK
    enter_the_kernel();
    is_live = !memory[LIVE_LOCK_DROPPED];
    is_live = is_live && memory[STATE] == READY;
#endif
    if
    :: is_live ->
        reached_if(stored[STATE] == CLOSED, "an import as the writer ends");
        require(!is_freed, freed_in_use)
    :: else -> reached("an import is refused")
    fi;
    store(IMPORTER_LOCK, false)
}

init {
    atomic {
        run Writer(WRITER);
        run Reader(READER);
        run StoreBuffer(WRITER);
        run StoreBuffer(READER)
    }
}
