/* How workers go to sleep without missing work.
 *
 * A worker is working, spinning or asleep. One of those that spin, and each that has just been
 * woken, counts as a searcher; the others write nothing here. A thread that adds work wakes a
 * sleeper only if there is no searcher. In return, each worker checks every queue after it has set
 * its bit, and the last searcher does so when it stops:
 *
 *     adder                          worker
 *     push (seq_cst)                 lp__idle_prepare_park, or lp__idle_stop_search
 *     lp__idle_wake_one              check every queue (seq_cst); if there is work, wake someone
 *
 * Either the adder sees the sleeper's bit and no searcher, or the worker sees the work. Whoever
 * clears a sleeper's bit has already counted that worker as a searcher. */
#pragma once

#include "base/os/futex.h"

#ifndef LP_IDLE_WORKERS
#define LP_IDLE_WORKERS 4096
#endif
#define LP_IDLE_WORDS ((LP_IDLE_WORKERS + 63) / 64)

typedef struct lp__idle {
    LP_ATOMIC(uint32_t) searching; /* searchers, and wakers on their behalf */
    alignas(LP_CACHE_LINE)
        LP_ATOMIC(uint32_t) sleepers;             /* at least the bits; whoever changes one */
    LP_ATOMIC(uint32_t) words;                    /* of `asleep` in use; whoever adds a worker */
    LP_ATOMIC(uint64_t) asleep[LP_IDLE_WORDS];    /* a worker sets its bit, and a waker clears it */
    LP_ATOMIC(uint32_t) futexes[LP_IDLE_WORKERS]; /* raised by a worker's waker */
} lp__idle;

/* The futexes may hold anything. */
static inline void lp__idle_init(lp__idle *idle) {
    lp__store(&idle->searching, 0, LP_RELAXED);
    lp__store(&idle->sleepers, 0, LP_RELAXED);
    lp__store(&idle->words, 1, LP_RELAXED);
    for (unsigned word = 0; word < LP_IDLE_WORDS; word++)
        lp__store(&idle->asleep[word], 0, LP_RELAXED);
}

/* Before that worker's thread starts; one caller at a time. */
static inline void lp__idle_add_worker(lp__idle *idle, unsigned worker) {
    /* seq_cst: against lp__idle_first_asleep, as part of the worker's announcement.
     * Kept over release: the count of searchers also carries this, but only to callers that read
     * that count first. */
    if (worker / 64 >= lp__load(&idle->words, LP_RELAXED))
        lp__store(&idle->words, worker / 64 + 1, LP_SEQ_CST);
}

/* One load, for each push. */
static inline bool lp__idle_may_have_sleeper(lp__idle *idle) {
    /* seq_cst: against lp__idle_prepare_park. */
    return lp__load(&idle->sleepers, LP_SEQ_CST) != 0;
}

/* The bits of the workers from 64 * word on. */
static inline uint64_t lp__idle_sleepers(lp__idle *idle, unsigned word) {
    /* seq_cst: against lp__idle_prepare_park and lp__idle_unpark. */
    return lp__load(&idle->asleep[word], LP_SEQ_CST);
}

static inline bool lp__idle_is_asleep(lp__idle *idle, unsigned worker) {
    return (lp__idle_sleepers(idle, worker / 64) >> worker % 64 & 1) != 0;
}

/* The lowest sleeping worker, or -1 if none sleeps. Always waking the lowest keeps a few workers
 * warm and the rest asleep. */
static inline int lp__idle_first_asleep(lp__idle *idle) {
    /* seq_cst: against lp__idle_add_worker.
     * Kept over acquire: a caller that has read the count of searchers would see a new word anyway,
     * but not every caller has. */
    unsigned words = lp__load(&idle->words, LP_SEQ_CST);
    for (unsigned word = 0; word < words; word++) {
        uint64_t sleepers = lp__idle_sleepers(idle, word);
        if (sleepers)
            return (int)word * 64 + __builtin_ctzll(sleepers);
    }
    return -1;
}

static inline uint32_t lp__idle_searchers(lp__idle *idle) {
    /* seq_cst: against lp__idle_stop_search. */
    return lp__load(&idle->searching, LP_SEQ_CST);
}

static inline void lp__idle_start_search(lp__idle *idle) {
    /* seq_cst: against lp__idle_searchers, whose argument needs one order of all these writes.
     * Kept over acq_rel: an adder that misses this write only tries to wake one worker too many,
     * but that argument would no longer hold as it stands. */
    lp__fetch_add(&idle->searching, 1, LP_SEQ_CST);
}

/* Makes a spinning worker the searcher, unless there is one. */
static inline bool lp__idle_try_search(lp__idle *idle) {
    uint32_t none = 0;
    if (lp__load(&idle->searching, LP_RELAXED) != 0)
        return false;
    LP_PAUSE("idle.try_search");
    /* seq_cst: against lp__idle_searchers, whose argument needs one order of all these writes.
     * Kept over acq_rel: an adder that misses this write only tries to wake one worker too many. */
    return lp__cas(&idle->searching, &none, 1, LP_SEQ_CST, LP_RELAXED);
}

/* True for the last searcher, which must pass on any work that adders left to the searchers. */
static inline bool lp__idle_stop_search(lp__idle *idle) {
    LP_PAUSE("idle.stop_search");
    /* seq_cst: against lp__idle_searchers, and before the last look at the queues. */
    return lp__fetch_sub(&idle->searching, 1, LP_SEQ_CST) == 1;
}

/* The worker then stops searching, if it was, checks for work once more, and calls
 * lp__idle_park. */
static inline void lp__idle_prepare_park(lp__idle *idle, unsigned worker) {
    LP_PAUSE("idle.announce");
    /* seq_cst: against lp__idle_may_have_sleeper. */
    lp__fetch_add(&idle->sleepers, 1, LP_SEQ_CST);
    LP_PAUSE("idle.set_bit");
    /* seq_cst: against lp__idle_sleepers. */
    lp__fetch_or(&idle->asleep[worker / 64], (uint64_t)1 << worker % 64, LP_SEQ_CST);
}

/* Returns once the worker has been woken, and so counts as searching again. */
static inline void lp__idle_park(lp__idle *idle, unsigned worker) {
    for (;;) {
        /* acquire: from lp__idle_unpark. If we see its alarm, we see the bit cleared.
         * Kept over relaxed: C11 would then let the seq_cst load below miss the cleared bit, and we
         * would sleep for good. In the model, such a load sees each seq_cst write that has run. */
        uint32_t wakes = lp__load(&idle->futexes[worker], LP_ACQUIRE);
        if (!lp__idle_is_asleep(idle, worker))
            return;
        LP_PAUSE("idle.park");
        lp__futex_wait(&idle->futexes[worker], wakes, LP_FOREVER);
    }
}

/* Hands a sleeper the search count that the caller has added. If the worker turns out to be awake,
 * takes the count back and returns false. */
static inline bool lp__idle_unpark(lp__idle *idle, unsigned worker) {
    uint64_t bit = (uint64_t)1 << worker % 64;
    LP_PAUSE("idle.unpark");
    /* seq_cst: against lp__idle_sleepers, both in lp__idle_park and in thieves that skip sleepers.
     * Kept over acq_rel: the alarm and the count of searchers also carry this, but a scan should
     * not have to rely on having read them. */
    if (!(lp__fetch_and(&idle->asleep[worker / 64], ~bit, LP_SEQ_CST) & bit)) {
        lp__idle_stop_search(idle);
        return false;
    }
    lp__fetch_sub(&idle->sleepers, 1, LP_RELAXED);
    LP_PAUSE("idle.wakes");
    /* release: to lp__idle_park.
     * Kept over relaxed: C11 would then let the worker see the new futex value but miss its cleared
     * bit, and sleep for good. The model cannot show that. */
    lp__fetch_add(&idle->futexes[worker], 1, LP_RELEASE);
    lp__futex_wake_all(&idle->futexes[worker]);
    return true;
}

/* Makes sure that a worker will look at the queues. False if all of them are working. */
static inline bool lp__idle_wake_one(lp__idle *idle) {
    LP_PAUSE("idle.wake_one");
    /* After a failed unpark we go round again, because others may have relied on our count. */
    while (lp__idle_searchers(idle) == 0) {
        int worker = lp__idle_first_asleep(idle);
        if (worker < 0)
            return false;
        uint32_t none = 0;
        /* seq_cst, both: against lp__idle_searchers, and on failure against lp__idle_stop_search.
         * Kept over acq_rel: an adder that misses this write only tries to wake one worker too
         * many.
         * Kept over acquire: the failure's order is implied only by the load that opens this
         * loop. */
        if (!lp__cas(&idle->searching, &none, 1, LP_SEQ_CST, LP_SEQ_CST))
            break;
        if (lp__idle_unpark(idle, (unsigned)worker))
            break;
    }
    return true;
}

/* Wakes up to `count` of the workers below `limit`, even if there are searchers. It gives up when
 * it loses a sleeper to another waker, since many wakers only stall each other. Others may have
 * relied on the count of that attempt, so the caller must go on as if it had added work. */
static inline void lp__idle_wake_some(lp__idle *idle, size_t count, unsigned limit) {
    for (int worker;
         count && (worker = lp__idle_first_asleep(idle)) >= 0 && (unsigned)worker < limit;) {
        lp__idle_start_search(idle);
        count = lp__idle_unpark(idle, (unsigned)worker) ? count - 1 : 0;
    }
}

/* Wakes this worker if it is asleep; a worker may call it on itself. On false, others may have
 * relied on our count, so the caller must go on as if it had added work. */
static inline bool lp__idle_wake(lp__idle *idle, unsigned worker) {
    if (!lp__idle_is_asleep(idle, worker))
        return true;
    lp__idle_start_search(idle);
    return lp__idle_unpark(idle, worker);
}
