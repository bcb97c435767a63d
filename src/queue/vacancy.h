/* The places of blocked threads that no spare has filled.
 *
 * A thread that blocks opens a vacancy, and takes it back the moment that it can go on. It never
 * waits for that, since the spare may be blocked on its lock. The count is then negative, and a
 * spare leaves after its task. A spare that leaves for any reason opens a vacancy too.
 *
 *     adder                          whoever opens a vacancy
 *     push (seq_cst)                 lp__vacancy_open
 *     lp__vacancy_fill               check every queue (seq_cst)
 *     if so, summon a spare          if there is work, go on as an adder
 *
 * Either the adder sees the vacancy, or the other sees the work. The same holds for a spare that
 * gets the pool back under its limit, and for a rescuer that arms the rescue as it leaves. */
#pragma once

#include "base/atomic.h"

typedef struct lp__vacancies {
    LP_ATOMIC(int32_t) count; /* anyone */
    LP_ATOMIC(int32_t)
    watchers; /* not 0 while a push that finds no worker has more to do; anyone */

    /* Written under the summoners' lock. */
    LP_ATOMIC(uint32_t) spares;      /* that have been summoned to fill a vacancy */
    LP_ATOMIC(bool) rescue_is_armed; /* the next adder that gets no spare summons a rescuer */
} lp__vacancies;

static inline void lp__vacancies_init(lp__vacancies *vacancies) {
    lp__store(&vacancies->count, 0, LP_RELAXED);
    lp__store(&vacancies->watchers, 0, LP_RELAXED);
    lp__store(&vacancies->spares, 0, LP_RELAXED);
    lp__store(&vacancies->rescue_is_armed, false, LP_RELAXED);
}

static inline void lp__vacancy_watch(lp__vacancies *vacancies, int32_t change) {
    /* seq_cst: against lp__vacancy_is_watched. */
    lp__fetch_add(&vacancies->watchers, change, LP_SEQ_CST);
}

/* One load, for each push. */
static inline bool lp__vacancy_is_watched(lp__vacancies *vacancies) {
    /* seq_cst: against lp__vacancy_watch. */
    return lp__load(&vacancies->watchers, LP_SEQ_CST) != 0;
}

/* A negative change takes places back. While a thread's own place is open, it must be watching. */
static inline void lp__vacancy_open(lp__vacancies *vacancies, int32_t change) {
    LP_PAUSE("vacancy.open");
    /* seq_cst: against lp__vacancy_count, and before the check of the queues. */
    lp__fetch_add(&vacancies->count, change, LP_SEQ_CST);
}

static inline int32_t lp__vacancy_count(lp__vacancies *vacancies) {
    /* seq_cst: against lp__vacancy_open. */
    return lp__load(&vacancies->count, LP_SEQ_CST);
}

/* True if the place is now the caller's: to work in, to give to a spare, or to open again. */
static inline bool lp__vacancy_fill(lp__vacancies *vacancies) {
    for (int32_t count; (count = lp__vacancy_count(vacancies)) > 0;) {
        LP_PAUSE("vacancy.fill");
        /* This publishes nothing: the spare is summoned under a lock. */
        if (lp__cas(&vacancies->count, &count, count - 1, LP_RELAXED, LP_RELAXED))
            return true;
    }
    return false;
}

/* ---- The limit on spares ---- */

static inline uint32_t lp__vacancy_spares(lp__vacancies *vacancies) {
    /* seq_cst: against lp__vacancy_remove_spare.
     * Kept over acquire: the count of vacancies also carries this, but only to callers that read
     * that count first. */
    return lp__load(&vacancies->spares, LP_SEQ_CST);
}

/* Under the same hold of the lock as the check of the limit. */
static inline void lp__vacancy_add_spare(lp__vacancies *vacancies) {
    lp__fetch_add(&vacancies->spares, 1, LP_RELAXED);
}

static inline void lp__vacancy_remove_spare(lp__vacancies *vacancies) {
    LP_PAUSE("vacancy.remove_spare");
    /* seq_cst: against lp__vacancy_spares, and before the check of the queues.
     * Kept over acq_rel: the opening below also carries this, but only to callers that read the
     * count of vacancies first. */
    lp__fetch_sub(&vacancies->spares, 1, LP_SEQ_CST);
    lp__vacancy_open(vacancies, 1);
}

/* ---- The rescue, which is watching while it is armed ---- */

static inline bool lp__vacancy_is_armed(lp__vacancies *vacancies) {
    /* seq_cst: against lp__vacancy_arm. */
    return lp__load(&vacancies->rescue_is_armed, LP_SEQ_CST);
}

static inline void lp__vacancy_arm(lp__vacancies *vacancies) {
    lp__vacancy_watch(vacancies, 1);
    LP_PAUSE("vacancy.arm");
    /* seq_cst: against lp__vacancy_is_armed, and before the check of the queues. */
    lp__store(&vacancies->rescue_is_armed, true, LP_SEQ_CST);
}

static inline void lp__vacancy_disarm(lp__vacancies *vacancies) {
    lp__store(&vacancies->rescue_is_armed, false, LP_RELAXED);
    lp__vacancy_watch(vacancies, -1);
}
