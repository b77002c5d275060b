/* Recording a GPU reader's releases, each at once or several as one: _devices/cuda/releases.py.
 *
 * `release` covers the blocks below `stop`, behind the kernel on `followed`, if there is one.
 */

#ifndef PUT_OFF_RELEASES

#define flush_releases() skip

inline release(followed) {
    if
    :: followed == NO_STREAM -> log_extend(stop)
#ifndef NO_KERNELS
    :: else -> aim_behind(followed); record_on_target(stop)
#endif
    fi
}

#else

#if READERS > 1
#error "These variables are for one reader."
#endif

byte released, recorded;      /* Counts of blocks. The first is stored without the lock. */
bit is_timer_set;

/* The caller has the lock. */
inline record_what_was_put_off() {
    flushed = released;
    if
    :: flushed > recorded ->
        aim_behind_the_followed();
        log_record(flushed, target);
        yield();
        recorded = flushed;
        target = 0
    :: else
    fi;
    flushed = 0
}

inline flush_releases() {
    if
    :: released > recorded -> take_flush_lock(); record_what_was_put_off(); drop_flush_lock()
    :: else
    fi
}

proctype ReleaseTimer(byte me) {
    byte flushed, target;
    LOG_LOCALS;
end:
    do
    :: in_turns { d_step { is_timer_set; is_timer_set = false }; flush_releases() }
    od;
stopped:  /* `may_die` needs the label, but a process with a timer never dies. */
    skip
}

inline put_the_record_off(kernels) {
    reached_if(released > recorded, "releases are merged");
    follow(kernels);
    yield();
    released = stop;
    yield();
    is_timer_set = true;
    is_put_off = true
}

/* The code puts a record off only in a quick run of releases. Here it may do so at any time. */
inline release(followed) {
    if
    :: followed != NO_STREAM && may_put_off() -> put_the_record_off(followed)
    :: take_flush_lock();
        if
        :: followed == NO_STREAM -> record_what_was_put_off(); log_extend(stop)
        :: else ->
            if
#ifndef WITHOUT_RECORD_BEHIND_PUT_OFF
            :: released > recorded -> follow(followed); aim_behind_the_followed()
#endif
            :: else -> aim_behind(followed)
            fi;
            record_on_target(stop)
        fi;
        recorded = stop;
        drop_flush_lock()
    fi
}

#endif
