/* Deferred GPU work: streams, events, and the jobs that are queued on them.
 *
 * Each process has a list of unfinished jobs, and a job runs at any time once those that it is
 * behind have run. A set of jobs is a bit mask over that list:
 *
 *   a stream is the set that the next job queued on it will be behind;
 *   an event is the set that holds its latest record, so it is complete when that is empty.
 *
 * Jobs read and write memory directly. Queueing one does not empty the CPU's store buffer: a real
 * driver may well do so, but the protocol does not count on it.
 */

#ifndef JOBS
#define JOBS 8
#endif
#if JOBS > 8
#define JobSet short
#else
#define JobSet byte
#endif

#define NO_STREAM 0
#define OWN_STREAM 1  /* The library's: for uploads, and for records behind several streams. */
#define DOWNLOAD_STREAM 2
#define USER_STREAM 3  /* And the next, if STREAMS is 2. */
#define ALL_STREAMS (USER_STREAM + STREAMS)

mtype = { UPLOAD, FILL, SPOIL, DOWNLOAD, RAISE_FLAGS, READ, RECORD };

typedef Job {
    mtype kind;
    byte first_block;
    byte blocks;
    JobSet behind
}

typedef Context {
    byte jobs;
    Job job[JOBS];
    JobSet on_stream[ALL_STREAMS];
    JobSet event[EVENTS];
    JobSet mark;       /* The Recorder's local event. */
    JobSet abandoned;  /* The kernels of discarded claims. */
    JobSet downloads
}

Context gpu[PROCESSES];
byte gpu_slot[SLOTS];
byte downloaded;  /* For the checks only: the flags of the blocks below this have been raised. */

#define is_pending(owner, index) (gpu[owner].event[index] != 0)

inline choose_a_stream(choice) {
    if
    :: choice = USER_STREAM
#if STREAMS > 1
    :: choice = USER_STREAM + 1
#endif
    fi
}

/* It needs no yield, as the job may wait for as long as it likes. */
inline queue(where, what, from, how_many) {
    require(gpu[me].jobs < JOBS, model_too_small);
    require((from) % SLOTS + (how_many) <= SLOTS, past_the_end);
    gpu[me].job[gpu[me].jobs].kind = what;
    gpu[me].job[gpu[me].jobs].first_block = from;
    gpu[me].job[gpu[me].jobs].blocks = how_many;
    gpu[me].job[gpu[me].jobs].behind = gpu[me].on_stream[where];
    gpu[me].on_stream[where] = gpu[me].on_stream[where] | (1 << gpu[me].jobs);
    gpu[me].jobs++
}

inline record_event(index, where) {
    yield();
    d_step { gpu[me].event[index] = 1 << gpu[me].jobs; queue(where, RECORD, 0, 0) };
    may_die()
}

#define stream_waits_for(where, set) gpu[me].on_stream[where] = gpu[me].on_stream[where] | (set)

/* When a process ends, what it had queued never runs, so a pending event stays pending. */
inline destroy_context() {
    for (i : 0 .. JOBS - 1) { clear_job(me, i) };
    for (i : 0 .. ALL_STREAMS - 1) { gpu[me].on_stream[i] = 0 };
    for (i : 0 .. EVENTS - 1) { gpu[me].event[i] = (me == WRITER && is_pending(me, i)) };
    gpu[me].jobs = 0;
    gpu[me].mark = 0;
    gpu[me].abandoned = 0;
    gpu[me].downloads = 0
}

inline clear_job(whose, at) {
    gpu[whose].job[at].kind = 0;
    gpu[whose].job[at].first_block = 0;
    gpu[whose].job[at].blocks = 0;
    gpu[whose].job[at].behind = 0
}

#define JOB gpu[owner].job[chosen]

inline run_job() {
    for (i : JOB.first_block .. JOB.first_block + JOB.blocks - 1) {
        j = i % SLOTS;
        if
        :: JOB.kind == UPLOAD ->
#ifndef ALLOW_TORN_UPLOADS
            require(memory[PAYLOAD(j)] == name_of(i), torn_upload);
#endif
            gpu_slot[j] = memory[PAYLOAD(j)]
        :: JOB.kind == FILL -> gpu_slot[j] = name_of(i)
        :: JOB.kind == SPOIL -> gpu_slot[j] = JUNK
        :: JOB.kind == DOWNLOAD -> memory[PAYLOAD(j)] = gpu_slot[j]
        :: JOB.kind == RAISE_FLAGS -> memory[FLAG(j)] = 1; downloaded = i + 1
        :: JOB.kind == READ -> require(data_in(j) == name_of(i), torn_block)
        fi
    }
}

/* The later jobs move up the list, so that the same queue is always the same state. */
#define without_chosen(set) (((set) & ((1 << chosen) - 1)) | (((set) >> (chosen + 1)) << chosen))
#define drop_chosen(set) set = without_chosen(set)

inline remove_job() {
    gpu[owner].jobs--;
    for (i : chosen .. gpu[owner].jobs - 1) {
        gpu[owner].job[i].kind = gpu[owner].job[i + 1].kind;
        gpu[owner].job[i].first_block = gpu[owner].job[i + 1].first_block;
        gpu[owner].job[i].blocks = gpu[owner].job[i + 1].blocks;
        gpu[owner].job[i].behind = without_chosen(gpu[owner].job[i + 1].behind)
    };
    clear_job(owner, gpu[owner].jobs);
    for (i : 0 .. ALL_STREAMS - 1) { drop_chosen(gpu[owner].on_stream[i]) };
    for (i : 0 .. EVENTS - 1) { drop_chosen(gpu[owner].event[i]) };
    drop_chosen(gpu[owner].mark);
    drop_chosen(gpu[owner].abandoned);
    drop_chosen(gpu[owner].downloads)
}

proctype Gpu(byte owner) {
    byte chosen;
end:
    do
    :: atomic {
            gpu[owner].jobs > 0;
            do
            :: chosen + 1 < gpu[owner].jobs -> chosen++
            :: JOB.behind == 0 -> d_step { run_job(); remove_job(); wake_everyone() }; break
            :: else -> break
            od;
            chosen = 0
        }
    od
}
