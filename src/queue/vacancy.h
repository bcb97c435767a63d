/* The places of blocked threads that no spare has filled.
 *
 * A thread that blocks opens a vacancy, and takes it back the moment that it can go on. It never
 * waits for that, since the spare may be blocked on its lock. The count is then negative, and a
 * spare leaves after its task. A spare that leaves for any reason opens a vacancy too.
 *
 *     adder                          whoever opens a vacancy
 *     push (seq_cst)                 lp__vacancy_open
 *     lp__vacancy_fill; if so,       check every queue (seq_cst); if there is work, go on as an
 * adder summon a spare
 *
 * Either the adder sees the vacancy, or the other sees the work. */
#pragma once

#include "base/atomic.h"

/* Starts zeroed. Anyone writes both. */
typedef struct lp__vacancies {
    LP_ATOMIC(int32_t) count;
    LP_ATOMIC(int32_t) watchers; /* not 0 while a push that finds no worker has more to do */
} lp__vacancies;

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

/* True if the caller must summon a spare, or else open the vacancy again. */
static inline bool lp__vacancy_fill(lp__vacancies *vacancies) {
    for (int32_t count; (count = lp__vacancy_count(vacancies)) > 0;) {
        LP_PAUSE("vacancy.fill");
        /* This publishes nothing: the spare is summoned under a lock. */
        if (lp__cas(&vacancies->count, &count, count - 1, LP_RELAXED, LP_RELAXED))
            return true;
    }
    return false;
}
