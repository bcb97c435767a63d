/* A pool's slot indices: a bitmap, and a way to ask sleeping holders to give theirs up.
 *
 *     seeker                              holder that is about to sleep
 *     lp__slots_seek_begin                lp__slots_are_sought
 *     lp__slots_seek; sleep; repeat       if so, lp__slots_release
 *
 * Either the holder sees the seeker, or the seeker wakes the holder to look again. And either the
 * seeker sees the free bit, or the release wakes the seeker. */
#pragma once

#include "queue/event_count.h"

#ifndef LP_SLOT_WORDS
#define LP_SLOT_WORDS 128
#endif

typedef struct lp__slots {
    LP_ATOMIC(unsigned) seekers; /* each seeker */
    lp__waiters seekers_asleep, holders_asleep;
    LP_ATOMIC(uint64_t) taken[LP_SLOT_WORDS]; /* a holder sets and clears its own bit */
} lp__slots;

static inline void lp__slots_init(lp__slots *slots) {
    lp__store(&slots->seekers, 0, LP_RELAXED);
    lp__waiters_init(&slots->seekers_asleep);
    lp__waiters_init(&slots->holders_asleep);
    for (unsigned word = 0; word < LP_SLOT_WORDS; word++)
        lp__store(&slots->taken[word], 0, LP_RELAXED);
}

static inline bool lp__slots_try(lp__slots *slots, int slot) {
    uint64_t bit = (uint64_t)1 << slot % 64;
    LP_ATOMIC(uint64_t) *word = &slots->taken[slot / 64];
    /* seq_cst: against lp__slots_release. */
    if (lp__load(word, LP_SEQ_CST) & bit)
        return false;
    /* seq_cst: against lp__slots_release, from which it also acquires the slot's scratch memory.
     * Kept over acq_rel: this writes the word even when it loses, so the holder's release would
     * acquire the seeker's registration from it. The handshake is the simpler argument. */
    return !(lp__fetch_or(word, bit, LP_SEQ_CST) & bit);
}

/* Takes a slot below `count`, and `preferred` if it can. Returns -1 if all are taken. */
static inline int lp__slots_take(lp__slots *slots, int count, int preferred) {
    if (preferred < count && lp__slots_try(slots, preferred))
        return preferred;
    for (int slot = 0; slot < count; slot++)
        if (lp__slots_try(slots, slot))
            return slot;
    return -1;
}

static inline void lp__slots_release(lp__slots *slots, int slot) {
    LP_PAUSE("slots.release");
    /* seq_cst: against lp__slots_try, and before the check for sleeping seekers. */
    lp__fetch_and(&slots->taken[slot / 64], ~((uint64_t)1 << slot % 64), LP_SEQ_CST);
    lp__notify(&slots->seekers_asleep);
}

static inline void lp__slots_seek_begin(lp__slots *slots) {
    /* seq_cst: against lp__slots_are_sought, and before the check for sleeping holders. */
    lp__fetch_add(&slots->seekers, 1, LP_SEQ_CST);
    lp__notify(&slots->holders_asleep);
}

/* lp__slots_take for a seeker that has read its event's key. After -1 it may sleep on that key; a
 * slot ends the search. */
static inline int lp__slots_seek(lp__slots *slots, int count, int preferred, unsigned event) {
    lp__waiters_add(&slots->seekers_asleep, event);
    int slot = lp__slots_take(slots, count, preferred);
    if (slot >= 0) /* a holder that misses this only gives up a slot that nobody needs */
        lp__fetch_sub(&slots->seekers, 1, LP_RELAXED);
    return slot;
}

/* For a holder that has read its event's key. After false, the next seeker wakes it. */
static inline bool lp__slots_are_sought(lp__slots *slots, unsigned event) {
    lp__waiters_add(&slots->holders_asleep, event);
    /* seq_cst: against lp__slots_seek_begin. */
    return lp__load(&slots->seekers, LP_SEQ_CST) != 0;
}
