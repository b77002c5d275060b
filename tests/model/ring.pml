/* The ring's protocol: one writer, and readers that join, read, leave and die.
 *
 * docs/model.md says what this proves and what it leaves out. Start with settings.pml and
 * memory.pml. Most other files are named after the Python that they follow.
 */

#include "settings.pml"
#include "memory.pml"
#ifndef USES_GPU
byte owed;  /* For the checks only: a lost writer owes its readers the blocks below this. */
#define LOG_LOCALS byte records
#define forget_log_locals() records = 0
#else
#include "gpu.pml"
#endif
#include "seats.pml"
#ifdef USES_GPU
#include "records.pml"
#include "recorder.pml"
#endif
#include "writer.pml"
#include "read_cursor.pml"
#if LOSSLESS_READERS
#include "lossless_reader.pml"
#endif
#if LOSSY_READERS
#include "lossy_reader.pml"
#endif

init {
    byte who;
    atomic {
        locked[WRITER] = true;
        run Writer(WRITER);
        for (who : 0 .. READERS) { run StoreBuffer(who) };
#if RING != HOST
        run Gpu(WRITER);
#endif
#if defined(PUT_OFF_UPLOADS) && !defined(WITHOUT_UPLOAD_TIMER)
        run UploadTimer(WRITER);
#endif
#if LOSSLESS_READERS
        for (who : 1 .. LOSSLESS_READERS) {
            run LosslessReader(who);
#ifdef GPU_READERS
            run Gpu(who);
#endif
#if defined(PUT_OFF_RELEASES) && !defined(WITHOUT_RELEASE_TIMER)
            run ReleaseTimer(who);
#endif
        };
#endif
#if LOSSY_READERS
        for (who : LOSSLESS_READERS + 1 .. READERS) { run LossyReader(who) };
#endif
        run Turns()
    }
}
