/* Rundown protection: threads use an object while it is open, and whoever closes it waits for those
 * that are inside. The flag shares a word with their count, so nobody enters after the close. */
#pragma once

#include "base/atomic.h"

#define LP_RUNDOWN_OPEN ((uint64_t)1 << 63)

typedef struct lp__rundown {
    LP_ATOMIC(uint64_t) word; /* users count themselves; one owner at a time opens and closes */
} lp__rundown;

static inline void lp__rundown_open(lp__rundown *rundown) {
    /* release: to lp__rundown_enter. */
    lp__store(&rundown->word, LP_RUNDOWN_OPEN, LP_RELEASE);
}

static inline bool lp__rundown_enter(lp__rundown *rundown) {
    uint64_t word = lp__load(&rundown->word, LP_RELAXED);
    /* acquire: from lp__rundown_open. */
    while (word & LP_RUNDOWN_OPEN &&
           !lp__cas(&rundown->word, &word, word + 1, LP_ACQUIRE, LP_RELAXED)) {
    }
    return (word & LP_RUNDOWN_OPEN) != 0;
}

static inline void lp__rundown_leave(lp__rundown *rundown) {
    LP_PAUSE("rundown.leave");
    /* release: to lp__rundown_close. */
    lp__fetch_sub(&rundown->word, 1, LP_RELEASE);
}

/* True once nobody is inside. Call it again until then. */
static inline bool lp__rundown_close(lp__rundown *rundown) {
    /* acquire: from lp__rundown_leave. */
    return (lp__fetch_and(&rundown->word, ~LP_RUNDOWN_OPEN, LP_ACQUIRE) & ~LP_RUNDOWN_OPEN) == 0;
}
