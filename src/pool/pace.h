/* When a thread that has run out of work should look for more.
 *
 * Each look takes a cache line from the thread that makes the work, which costs that thread more
 * than a tiny task does. So a seat that has lately found only tiny work holds back for a few
 * microseconds. It still counts as searching, and the last look before sleep ignores all this.
 * Times are those of lp__rough_ns; docs/performance.md has the workloads that set them. */
#ifndef LP_POOL_PACE_H
#define LP_POOL_PACE_H

#include "pool/os.h"

/* A stream of tasks that are shorter than this is taken from the inbox in batches. */
#define LP_TINY_TASK_NS 300

/* Stolen work that is shorter than this would have been done sooner by its owner. */
#define LP_PAYING_STEAL_NS 1000

/* How long a thief that is holding back leaves an entry for its owner to take back. */
#define LP_GRACE_NS 300

#define LP_LONGEST_HOLD_NS 8000

/* Between two looks at every queue, a searcher looks this often at the inbox alone. */
#define LP_LINGER_PAUSES 4

/* Only the seat's owner touches it. A time of 0 means none. */
typedef struct lp__pace {
    uint64_t inbox_taken_at;
    uint32_t picks_then;
    uint32_t patience_ns;
    uint64_t stolen_at, looked_at;
} lp__pace;

static inline uint64_t lp__pace_cap(uint64_t hold_ns) {
    return hold_ns < LP_LONGEST_HOLD_NS ? hold_ns : LP_LONGEST_HOLD_NS;
}

static inline void lp__pace_took_inbox(lp__pace *pace, uint32_t picks) {
    pace->inbox_taken_at = lp__rough_ns();
    pace->picks_then = picks;
}

/* A lone task never causes a hold, so it costs no latency. */
static inline bool lp__pace_allows_inbox(lp__pace *pace, uint32_t picks) {
    uint64_t tasks = picks - pace->picks_then;
    if (pace->inbox_taken_at && tasks > 1 &&
        lp__rough_ns() - pace->inbox_taken_at < lp__pace_cap(tasks * LP_TINY_TASK_NS))
        return false;
    pace->inbox_taken_at = 0;
    return true;
}

static inline void lp__pace_stole(lp__pace *pace) {
    pace->stolen_at = lp__rough_ns();
}

/* Judges the last steal, whether it won anything or not, by how soon the thief is back. */
static inline bool lp__pace_allows_steal(lp__pace *pace) {
    if (!pace->stolen_at && !pace->patience_ns)
        return true;
    uint64_t now = lp__rough_ns();
    if (pace->stolen_at) {
        bool paid = now - pace->stolen_at >= LP_PAYING_STEAL_NS;
        pace->patience_ns = paid ? 0 : (uint32_t)lp__pace_cap(2 * pace->patience_ns + LP_GRACE_NS);
        pace->stolen_at = 0;
        pace->looked_at = now;
    }
    if (now - pace->looked_at < pace->patience_ns)
        return false;
    pace->looked_at = now;
    return true;
}

static inline void lp__pace_give_grace(const lp__pace *pace) {
    if (pace->patience_ns)
        for (uint64_t start = lp__rough_ns(); lp__rough_ns() - start < LP_GRACE_NS;)
            lp__cpu_relax();
}

#endif
