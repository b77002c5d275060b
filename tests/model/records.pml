/* A record log: how a process tells a peer that its GPU work on a run of blocks is complete.
 *
 * This follows _protocol/records.py. The owner records an event behind its work, and
 * then logs how many blocks that record covers. A process that calls these declares LOG_LOCALS.
 */

#define LOG_LOCALS byte number, records, covered; bit has_event
#define forget_log_locals() number = 0; records = 0; covered = 0; has_event = false

#if EVENTS >= SLOTS
#define UNSHARED EVENTS
#else
#define UNSHARED (EVENTS / 2)
#endif
#define RECENT (UNSHARED / 4 + 1)
#define BLOCKS_PER_SHARED_EVENT ((SLOTS + UNSHARED - 1) / UNSHARED)

/* The event of the record that is `back` before record `n`. */
#define event_of(n, back) (((n) + 2 * EVENTS - (back)) % EVENTS)
#define own_stop(back) stored[STOPS(me, event_of(number, back))]

#define log_is_idle() \
    (stored[RECORDS(me)] == 0 || !is_pending(me, event_of(stored[RECORDS(me)], 1)))

/* ---- For the checks only: what a lost writer owes its readers ----
 *
 * A GPU reader is owed each block whose record was seen to be complete, or could have been, while
 * the writer was not in the middle of a record. Blocks that are still on their way are not owed.
 */

mtype = { RECORDING };
mtype log_phase;
byte owed;

#ifdef WRITER_DIES
#define enter_phase(phase) log_phase = (me == WRITER -> phase : log_phase)
#else
#define enter_phase(phase) skip
#endif

inline owe_what_is_complete() {
    for (i : 0 .. EVENTS - 1) {
        j = (me != WRITER || is_pending(WRITER, i) -> 0 : stored[STOPS(WRITER, i)]);
        owed = max(owed, j)
    };
    skip
}

inline settle_what_the_log_owes() {
    if
    :: log_phase == 0 -> owe_what_is_complete()
    :: else
    fi;
    log_phase = 0
}

/* ---- The owner's end: RecordLog ---- */

#if defined(WITHOUT_RECORD_FIRST_IN_READY_LOG)
#define RECORDS_FIRST (me != WRITER)
#elif defined(WITHOUT_RECORD_FIRST_IN_RELEASE_LOG)
#define RECORDS_FIRST (me == WRITER)
#endif

/* Each record before this number is known to have an event. The code starts it at UNSHARED. */
byte unchecked[PROCESSES];

/* `_is_complete`: if the record `back` before this one is complete, this one has an event. */
inline look_back(back) {
    yield();
    if
    :: !is_pending(me, event_of(number, back)) ->
        has_event = true;
#ifndef WITHOUT_REUSE
        /* A slow peer may not have seen it complete before its event is recorded again. */
        store(KNOWN_DONE(me), max(stored[KNOWN_DONE(me)], own_stop(back)))
#endif
    :: else
    fi
}

/* One recent record that is complete answers for the next several too. */
inline look_for_a_recent_record(distance) {
    if
    :: !has_event ->
        look_back(distance);
        unchecked[me] = (has_event -> number - distance + UNSHARED + 1 : unchecked[me])
    :: else
    fi
}

/* Record `number` gets an event of its own, or else `number` steps back to share the newest. */
inline find_an_event() {
    look_for_a_recent_record(RECENT);
#if UNSHARED > RECENT
    look_for_a_recent_record(UNSHARED);
#endif
#if EVENTS > UNSHARED
    if
    :: !has_event && own_stop(1) - own_stop(2) >= BLOCKS_PER_SHARED_EVENT ->
        if
        :: number < EVENTS -> has_event = true
        :: else ->
            look_back(EVENTS);
            reached_if(has_event, "an event is reused behind a backlog")
        fi
    :: else
    fi;
#endif
    reached_if(!has_event, "the newest event is shared");
    number = number - !has_event;
    has_event = false
}

inline log_record(up_to, where) {
#ifdef WRITER_DIES
    yield();
    d_step { owe_what_is_complete(); enter_phase(RECORDING) };
#endif
    number = stored[RECORDS(me)];
    if
    :: number >= max(UNSHARED, unchecked[me]) -> find_an_event()
    :: else
    fi;
    reached_if(number >= EVENTS, "an event is reused");
#ifdef RECORDS_FIRST
    if :: RECORDS_FIRST -> record_event(number % EVENTS, where) :: else fi;
#else
    record_event(number % EVENTS, where);
#endif
    store(STOPS(me, number % EVENTS), up_to);
    enter_phase(0);
    store(RECORDS(me), number + 1);
#ifdef RECORDS_FIRST
    if :: !RECORDS_FIRST -> record_event(number % EVENTS, where) :: else fi;
#endif
    number = 0
}

inline log_extend(up_to) {
    number = stored[RECORDS(me)];
    store((number -> STOPS(me, event_of(number, 1)) : KNOWN_DONE(me)), up_to);
    number = 0
}

/* ---- The peer's end: RecordWatcher ---- */

/* The writer also watches its own log. Records finish in order, so one turn is enough for that. */
#define yield_to(whose) if :: whose != me -> yield() :: else fi
#define load_from(whose, word) (whose == me -> stored[word] : memory[word])

/* Raises `done`. `position` is the oldest record that may still have news. */
inline watch_log(whose, position, done) {
    yield();
    records = load_from(whose, RECORDS(whose));
    yield_to(whose);
    done = max(done, load_from(whose, KNOWN_DONE(whose)));
    position = max(position, records - EVENTS);
#ifdef ASKS_A_RECENT_RECORD
    if
    :: position + 1 < records ->
        yield_to(whose);
        covered = load_from(whose, STOPS(whose, event_of(records, 1)));
        yield_to(whose);
        if
        :: may_be_done(whose, event_of(records, 1)) ->
            position = records - 1;
            done = max(done, covered)
        :: may_be_pending(whose, event_of(records, 1))
        fi;
        covered = 0
    :: true
    fi;
#endif
    do
    :: position < records ->
        yield_to(whose);
#ifdef WITHOUT_RECORD_COUNT_THEN_QUERY
        if
        :: may_be_pending(whose, position % EVENTS) -> break
        :: may_be_done(whose, position % EVENTS) -> yield_to(whose)
        fi;
        done = max(done, load_from(whose, STOPS(whose, position % EVENTS)));
#else
        covered = load_from(whose, STOPS(whose, position % EVENTS));
        if
        :: covered > done ->
            yield_to(whose);
            if
#ifdef WITHOUT_REUSE_PASS_THE_UNCOUNTED
            :: may_be_pending(whose, position % EVENTS) -> break
#else
            /* A count beyond the newest record's belongs to a record that is not yet counted. */
            :: may_be_pending(whose, position % EVENTS) ->
                yield_to(whose);
                if
                :: covered <= load_from(whose, STOPS(whose, event_of(records, 1))) -> break
                :: else
                fi
#endif
            :: may_be_done(whose, position % EVENTS) -> done = covered
            fi
        :: else
        fi;
        covered = 0;
#endif
        if
        :: position + 1 == records -> break  /* The newest may yet be extended, so stay on it. */
        :: else -> position++
        fi
    :: else -> break
    od;
    records = 0;
    covered = 0
}
