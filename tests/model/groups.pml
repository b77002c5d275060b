/* A group whose members share the stream, and may die at any step: _protocol/groups.py.
 *
 * There is one seat for a group. A member takes one block at a time, and any that looks free: the
 * code's choice is one of those. Each call on a lock is a fence, and ring.pml checks JOIN and HEAD,
 * so there are no store buffers. Every statement is interleaved.
 *
 * MEMBERS        1 or 2 processes, each of which may live several times.
 * DEPARTURES     How often in all a member may die, or with READERS_LEAVE close early.
 * FOUNDED_FIRST  The group is there before the first block.
 * GRACE_ENDS     The grace may run out at any time, and a member may stay away. Otherwise the
 *                grace is endless, and each dead member is started again.
 */

#include "settings.pml"

#ifndef MEMBERS
#define MEMBERS 2
#endif
#define MOST_TRIES 3

/* Members are numbered from 1, so 0 can mean that a lock is free. */
#define THE_WRITER (MEMBERS + 1)
#define bit_of(who) (1 << (who))
#define take_out(who, set) set = set & ~bit_of(who)
#define name_of(block) ((block) + 1)

mtype = { LIVE, DRAINING, GONE, FINISHED, DROPPED };

/* ---- Shared memory and locks ---- */

mtype writer_state = LIVE;
byte head, data[SLOTS];
byte ticket, started_ticket, start, joins;
byte done[SLOTS], taken[SLOTS], taken_tries[SLOTS];
byte drops[SLOTS];
bit is_counted[SLOTS];  /* The low bit of `drops`. */
byte block_lock[SLOTS], groups_lock;
byte seat_lock, seat_sharers;  /* Who has it alone, and a bit for each that shares it. */

#define has_a_group (ticket % 2 == 1)
#define is_deserted (!seat_lock && !seat_sharers)
#define is_done(block) (done[(block) % SLOTS] > (block))
#define tries_of(block) \
    (taken[(block) % SLOTS] == name_of(block) -> taken_tries[(block) % SLOTS] : 0)

/* `finished() > block`, for a block that is still in the ring. */
#if SLOTS > 2
#error "A group's ring has 1 or 2 slots."
#endif
#define is_settled(block) ((block) < start || (block) < 0 || is_done(block))
#define oldest_is_settled is_settled(head - SLOTS)
#define all_are_settled (oldest_is_settled && is_settled(head - 1))

/* ---- What really happened. The protocol cannot see this. ---- */

mtype fate[BLOCKS];
byte times_lent[BLOCKS], deaths_on[BLOCKS];
byte lent_to[MEMBERS + 1], locked_by[MEMBERS + 1];  /* The name of a block, or 0. */
byte true_drops, owed_from = BLOCKS;  /* The present group must do every block from there. */
byte members_inside;                  /* A bit for each that has joined. */
byte departures;
bit is_killed[MEMBERS + 1], is_running[MEMBERS + 1];

#define is_owed(block) ((block) >= owed_from && !fate[block])

inline check_the_end() {
    for (i : 0 .. BLOCKS - 1) { require(i >= head || !is_owed(i), lost_block) };
    require(drops[0] + (SLOTS > 1 -> drops[SLOTS - 1] : 0) == true_drops, miscounted_drop)
}

/* ---- Ending a group: `dissolve_if_deserted` ---- */

inline dissolve_if_deserted(who, its_ticket, its_joins) {
    if
#ifdef WITHOUT_EXPIRY_UNDER_LOCK
    :: true ->
#else
    :: d_step { is_deserted -> seat_lock = who };
#endif
        if
        :: ticket == its_ticket && joins == its_joins ->
            d_step {
                ticket = its_ticket + 1;
                owed_from = (members_inside -> owed_from : BLOCKS);
                reached_if(who == THE_WRITER, "the writer ends a group");
                reached_if(who != THE_WRITER, "a member ends a group")
            }
        :: else
        fi;
        d_step { seat_lock = (seat_lock == who -> 0 : seat_lock) }
    :: !is_deserted
    fi
}

/* ---- The writer ---- */

#define sees_a_group (seen % 2 == 1)
#ifdef WITHOUT_WAIT_FOR_GROUPS
#define has_room true
#else
#define has_room (!sees_a_group || oldest_is_settled)
#endif

inline wait_until(condition) {
    do
    :: condition -> break
    :: d_step { !(condition) && seen != ticket -> seen = ticket }
#if defined(GRACE_ENDS) && !defined(WITHOUT_EXPIRY)
    :: d_step { !(condition) && seen == ticket && is_deserted -> joins_seen = joins };
        dissolve_if_deserted(THE_WRITER, seen, joins_seen);
        joins_seen = 0
#endif
    od
}

proctype Writer() {
    byte seen = ticket, joins_seen;

    do
    :: head < BLOCKS ->
        wait_until(has_room);
        atomic {
            require(head < SLOTS || !is_owed(head - SLOTS), lost_block);
            data[head % SLOTS] = name_of(head)
        };
        if
        :: head++
#ifdef WRITER_DIES
        :: goto gone
#endif
        fi;
        seen = ticket
    :: else -> break
    od;
    writer_state = DRAINING;
    seen = ticket;
    wait_until((!sees_a_group || all_are_settled));
    atomic { skip; d_step { check_the_end(); reached("a clean end") } };
gone:
    writer_state = GONE
}

/* ---- A member ---- */

#ifdef WITHOUT_GROUPS_LOCK
#define lock_the_groups() skip
#else
#define lock_the_groups() d_step { !groups_lock -> groups_lock = me }
#endif
#define unlock_the_groups() groups_lock = 0
#define unlock_the_seat() \
    d_step { take_out(me, seat_sharers); take_out(me, members_inside) }

/* `try_to_join`, again and again. Where the code finds a lock taken and retries, this waits. */
inline join() {
    do
    :: lock_the_groups();
        mine = ticket;
        if
        :: writer_state == GONE || (writer_state == DRAINING && mine % 2 == 0) ->
            unlock_the_groups();
            goto away
        :: writer_state == LIVE && mine % 2 == 0 ->
            d_step { is_deserted && !has_a_group -> seat_lock = me };
            d_step {
                for (i : 0 .. SLOTS - 1) { done[i] = 0; taken[i] = 0; drops[i] = 0 };
                true_drops = 0;
                start = head
            };
            d_step { ticket++; mine = ticket }
        :: else
        fi;
        d_step {
            !seat_lock || seat_lock == me ->
            seat_lock = 0;
            seat_sharers = seat_sharers | bit_of(me)
        };
        if
#ifndef WITHOUT_EXPIRY_TICKET_CHECK
        :: d_step { ticket != mine -> reached("a group goes under a joiner") };
            unlock_the_seat();
            unlock_the_groups()
#endif
        :: else -> break
        fi
    od;
    atomic {
#ifdef GRACE_ENDS  /* Otherwise no group ends early, and the count would only add states. */
        joins++;
#endif
        members_inside = members_inside | bit_of(me)
    };
    if
    :: started_ticket != mine ->
        block = head;
        d_step { start = block; block = 0 };
        d_step { started_ticket = mine; owed_from = min(owed_from, start) }
    :: else
    fi;
    unlock_the_groups()
}

#ifdef WITHOUT_PROBING_THE_TAKEN
#define looks_free(block) (!block_lock[(block) % SLOTS] && !tries_of(block))
#elif defined(WITHOUT_BLOCK_LOCK)
#define looks_free(block) true
#else
#define looks_free(block) (!block_lock[(block) % SLOTS])
#endif
#define is_wanted(block) (!is_settled(block) && looks_free(block))
#define slot (block % SLOTS)

#define store_tries(tries) d_step { taken[slot] = name_of(block); taken_tries[slot] = tries }
#define unlock_the_block() d_step { block_lock[slot] = 0; locked_by[me] = 0 }

inline mark_done(its_fate) {
    done[slot] = name_of(block);
    fate[block] = its_fate;
    times_lent[block] = 0;  /* Forgetting these saves states. */
    deaths_on[block] = 0
}

/* `give_up` and `_count_once`. */
inline give_up() {
    d_step {
        if
        :: tries == MOST_TRIES -> is_counted[slot] = false
        :: else -> reached_if(!is_counted[slot], "a dead member's drop is counted")
        fi
    };
    store_tries(MOST_TRIES + 1);
    if
#if defined(WITHOUT_COUNT_BY_ANY_MEMBER)
    :: tries == MOST_TRIES ->
#elif defined(WITHOUT_COUNT_MARK)
    :: tries >= MOST_TRIES ->
#else
    :: !is_counted[slot] ->
#endif
        d_step { drops[slot]++; is_counted[slot] = true }
    :: else
    fi;
    d_step {
        require(deaths_on[block] >= MOST_TRIES, lost_block);
        reached("a block is dropped");
        true_drops++;
        mark_done(DROPPED)
    };
    unlock_the_block()
}

inline lend_and_finish() {
#ifndef WITHOUT_TRIES_BEFORE_LENDING
    store_tries(tries + 1);
#endif
    d_step {
        require(!fate[block] && times_lent[block] < MOST_TRIES, repeated_block);
        for (i : 1 .. MEMBERS) { require(lent_to[i] != name_of(block), repeated_block) };
        reached_if(tries > 0, "a block is redelivered");
        reached_if(mine > 1, "a second group reads");
        times_lent[block]++;
        lent_to[me] = name_of(block)
    };
#ifdef WITHOUT_DONE_BEFORE_UNLOCK
    unlock_the_block();
#endif
    /* Slots only go forward, so the last moment of the loan is the one to check. */
    d_step {
        require(data[slot] == name_of(block), torn_block);
        reached_if(block > 0 && is_owed(block - 1), "blocks are done out of order");
        reached_if(writer_state == GONE, "a dead writer's blocks are done");
        lent_to[me] = 0;
        mark_done(FINISHED)
    };
    unlock_the_block()
}

inline try_the_block() {
    if
    :: d_step { looks_free(block) -> block_lock[slot] = me; locked_by[me] = name_of(block) };
        if
#ifndef WITHOUT_DONE_READ_UNDER_LOCK
        :: d_step { is_done(block) -> reached("a block is done just before the lock") };
            unlock_the_block()
#endif
        :: else ->
            tries = tries_of(block);
            if
            :: tries < MOST_TRIES -> lend_and_finish()
            :: else -> give_up()
            fi
        fi
    :: !looks_free(block)
    fi;
    d_step { block = 0; tries = 0 }
}

inline live() {
#ifdef GRACE_ENDS
    if :: goto away :: true fi;
#endif
    join();
    do
    :: d_step { is_wanted(head - 1) -> block = head - 1 }; try_the_block()
#if SLOTS > 1
    :: d_step { is_wanted(head - 2) -> block = head - 2 }; try_the_block()
#endif
    :: d_step { writer_state != LIVE && all_are_settled -> check_the_end() }; break
#if defined(READERS_LEAVE) && defined(GRACE_ENDS)
    :: d_step { departures < DEPARTURES -> departures++ }; break
#endif
    od;
#ifdef GRACE_ENDS
    joins_seen = joins;
    unlock_the_seat();
    dissolve_if_deserted(me, mine, joins_seen);
#endif
away:
    is_running[me] = false
}

proctype Member(byte me) {
    byte block, tries, joins_seen;
    byte mine;  /* The group's ticket, as this member found it. */

    do
    :: { live() } unless { is_killed[me] };
        atomic { mine = 0; block = 0; tries = 0; joins_seen = 0 };
        if
        :: d_step { is_killed[me] -> is_killed[me] = false; is_running[me] = true }
#ifdef GRACE_ENDS
        :: break
#else
        :: !is_killed[me] -> break
#endif
        fi
    od
}

/* kill -9. Linux drops all of a process's locks. */
inline kill(who) {
    d_step {
        departures < DEPARTURES && is_running[who] ->
        departures++;
        is_killed[who] = true;
        is_running[who] = false;
        reached_if(has_a_group && started_ticket != ticket, "a founder dies before it starts");
        if
        :: locked_by[who] && !fate[locked_by[who] - 1] -> deaths_on[locked_by[who] - 1]++
        :: else
        fi;
        locked_by[who] = 0;
        lent_to[who] = 0;
        for (i : 0 .. SLOTS - 1) { block_lock[i] = (block_lock[i] == who -> 0 : block_lock[i]) };
        groups_lock = (groups_lock == who -> 0 : groups_lock);
        seat_lock = (seat_lock == who -> 0 : seat_lock);
        take_out(who, seat_sharers);
        take_out(who, members_inside)
    }
}

/* It need not be able to stop early: a death before a member has done anything changes nothing. */
proctype Killer() {
end:
    do
    :: kill(1)
#if MEMBERS > 1
    :: kill(2)
#endif
    od
}

init {
    atomic {
#ifdef FOUNDED_FIRST
        ticket = 1; started_ticket = 1; owed_from = 0;
#endif
        for (j : 1 .. MEMBERS) { is_running[j] = true; run Member(j) };
        run Writer();
        run Killer()
    }
}
