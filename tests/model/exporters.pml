/* What the writer's device does with a block, for each kind of ring. Each kind defines:
 *
 *   fill         what the user does with a new claim
 *   submit       queue what makes the `count` blocks below `head` ready
 *   blocks_done  leave in `own_done` how many blocks the writer's GPU work is done with
 *   is_idle      whether all of that work is complete
 */

#define is_kept(block) (fate[block] == OPEN || fate[block] == PUBLISHED)

inline fill_on_the_host(from, how_many) {
    for (block : from .. from + how_many - 1) {
#if defined(STREAMING_STORES) || RING == UPLOADED
        /* An upload sees what the CPU stored before queueing it, so that skips the buffer too. */
        yield();
        memory[PAYLOAD(block % SLOTS)] = (is_kept(block) -> name_of(block) : JUNK);
        may_die()
#else
        store(PAYLOAD(block % SLOTS), (is_kept(block) -> name_of(block) : JUNK))
#endif
    };
    block = 0
}

#if RING == HOST  /* ---- _devices/cpu.py ---- */

#define fill(from, how_many) fill_on_the_host(from, how_many)
#define submit() skip
#define blocks_done() own_done = head
#define is_idle() true

#elif RING == UPLOADED  /* ---- _devices/cuda/uploads.py ---- */

/* The upload that is put off, if `put_off_stop` is not 0. */
byte put_off_first, put_off_stop, put_off_full_blocks;

#define fill(from, how_many) fill_on_the_host(from, how_many)
#define is_idle() (!put_off_stop && log_is_idle())

inline blocks_done() {
    watch_log(WRITER, oldest_record, ready);
    own_done = ready
}

inline upload(from, full_blocks, up_to) {
    d_step { queue(OWN_STREAM, UPLOAD, from, full_blocks) };
    log_record(up_to, OWN_STREAM)
}

#ifndef PUT_OFF_UPLOADS
#define submit() upload(head - count, (is_empty -> 0 : count), head)
#else

/* The caller has the lock. */
inline send_what_was_put_off() {
    if
    :: put_off_stop ->
        reached_if(put_off_full_blocks > CLAIM_BLOCKS, "uploads are merged");
        upload(put_off_first, put_off_full_blocks, put_off_stop);
        d_step { put_off_stop = 0; put_off_first = 0; put_off_full_blocks = 0; wake_everyone() }
    :: else
    fi
}

/* The code puts an upload off only behind a backlog. Here it may do so at any time. */
inline submit() {
    take_flush_lock();
    d_step {
        put_off_first = (put_off_stop -> put_off_first : head - count);
        put_off_full_blocks = put_off_full_blocks + (is_empty -> 0 : count);
        put_off_stop = head
    };
    if
#ifdef WITHOUT_WRAP_ENDS_UPLOAD
    :: !is_empty
#else
    :: !is_empty && head % SLOTS != 0  /* The next block will lie straight after this one. */
#endif
    :: send_what_was_put_off()
    fi;
    drop_flush_lock()
}

inline flush_uploads() {
    take_flush_lock();
    send_what_was_put_off();
    drop_flush_lock()
}

proctype UploadTimer(byte me) {
    LOG_LOCALS;
end:
    do
    :: in_turns { put_off_stop -> flush_uploads() }
    od;
stopped:  /* `may_die` needs the label, but a process with a timer never dies. */
    skip
}
#endif

#else  /* ---- _devices/cuda/device_fill.py ---- */

inline fill(from, how_many) {
    choose_a_stream(stream_of[from]);
    d_step {
        j = is_kept(from) + (how_many > 1 && is_kept(from + how_many - 1));
        if :: j > 0 -> queue(stream_of[from], FILL, from, j) :: else fi;
        if :: j < how_many -> queue(stream_of[from], SPOIL, from + j, how_many - j) :: else fi;
        j = 0
    };
    may_die()
}

#define submit() aim_behind(stream_of[head - count]); record_on_target(head)
#define is_idle() (log_is_idle() && !gpu[me].abandoned && !gpu[me].downloads)

/* A CPU reader cannot query an event, so a second copy raises a flag for each block. */
inline download() {
    d_step {
        stream_waits_for(DOWNLOAD_STREAM, gpu[me].on_stream[target]);
#ifndef WITHOUT_FLAG_RAISED_LAST
        queue(DOWNLOAD_STREAM, DOWNLOAD, head - count, (is_empty -> 0 : count));
#endif
        queue(DOWNLOAD_STREAM, RAISE_FLAGS, head - count, count);
#ifdef WITHOUT_FLAG_RAISED_LAST
        queue(DOWNLOAD_STREAM, DOWNLOAD, head - count, (is_empty -> 0 : count));
#endif
        gpu[me].downloads = gpu[me].downloads | (3 << (gpu[me].jobs - 2))
    };
    may_die()
}

/* The downloads have a private record log. Here the writer just sees which are unfinished. */
inline stop_at_the_first_download() {
#if defined(READS_DOWNLOADS) && !defined(WITHOUT_WAIT_FOR_OWN_DOWNLOADS)
    yield();
    d_step {
        for (i : 0 .. JOBS - 1) {
            j = (gpu[me].downloads & (1 << i) -> gpu[me].job[i].first_block : head);
            own_done = min(own_done, j)
        };
        skip
    };
#endif
    skip
}

inline blocks_done() {
#if DISCARDS
    yield();
#endif
    if
    :: gpu[me].abandoned -> own_done = head - SLOTS
    :: else ->
        watch_log(WRITER, oldest_record, ready);
        own_done = ready;
        stop_at_the_first_download()
    fi
}

#endif

#ifndef PUT_OFF_UPLOADS
#define flush_uploads() skip
#endif
