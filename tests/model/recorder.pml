/* Recording behind kernels on the user's streams: _devices/cuda/recorder.py.
 *
 * A log is only right if each record is queued behind the one before. So a record goes on the
 * user's stream only if the last one went there too, or is complete. Otherwise it goes on the
 * library's own stream, which is first made to wait for all that came before.
 */

byte marked[PROCESSES];       /* The stream that was followed last. */
byte recorded_on[PROCESSES];  /* The user's stream that has the last record. */

#define forget_recorder() marked[me] = NO_STREAM; recorded_on[me] = NO_STREAM; unchecked[me] = 0

/* The lock that a process shares with the thread of its flush timer. */
bit is_flushing[PROCESSES];

#define take_flush_lock() yield(); d_step { !is_flushing[me]; is_flushing[me] = true }
#define drop_flush_lock() is_flushing[me] = false

/* Have the next record cover what is queued on `followed` now. */
inline follow(followed) {
    if
    :: followed != NO_STREAM ->
        stream_waits_for(OWN_STREAM, (followed == marked[me] -> 0 : gpu[me].mark));
        gpu[me].mark = gpu[me].on_stream[followed];
        marked[me] = followed
    :: else
    fi
}

/* Aim the next record at the library's own stream, behind all that was followed. */
inline aim_behind_the_followed() {
    recorded_on[me] = NO_STREAM;
    stream_waits_for(OWN_STREAM, gpu[me].mark);
    target = OWN_STREAM
}

/* Aim it behind `followed` too: at that very stream, if that keeps the records in order. */
inline aim_behind(followed) {
    if
    :: followed != NO_STREAM && followed == recorded_on[me] -> target = followed
    :: else ->
#ifdef WITHOUT_RECORD_IN_ONE_ORDER
        target = followed;
#else
        yield();
        target = (log_is_idle() -> followed : NO_STREAM);
#endif
        if
        :: target == NO_STREAM ->
            reached_if(followed != NO_STREAM, "a record follows another stream");
            follow(followed);
            aim_behind_the_followed()
        :: else
        fi
    fi
}

/* Cover the blocks below `up_to`, with a record on the stream `target`. */
inline record_on_target(up_to) {
    log_record(up_to, target);
    if
    :: target != OWN_STREAM -> follow(target); recorded_on[me] = target
    :: else
    fi
}
