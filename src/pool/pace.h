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
    uint64_t inbox_taken_at, inbox_held_until;
    uint32_t picks_then;
    bool took_only_one;
    uint32_t patience_ns;
    uint64_t stolen_at, looked_at;
} lp__pace;

static inline uint64_t lp__pace_cap(uint64_t hold_ns) {
    return hold_ns < LP_LONGEST_HOLD_NS ? hold_ns : LP_LONGEST_HOLD_NS;
}

static inline void lp__pace_took_inbox(lp__pace *pace, uint32_t picks, bool only_one) {
    pace->inbox_taken_at = lp__rough_ns();
    pace->picks_then = picks;
    pace->took_only_one = only_one;
}

/* A lone task never causes a hold, so it costs no latency. If one entry led to many tasks, the seat
 * has followed a graph until it caught up with the submitter, so the hold begins only now. */
static inline void lp__pace_judge_inbox(lp__pace *pace, uint64_t tasks) {
    uint64_t now = lp__rough_ns(), tiny_ns = tasks * LP_TINY_TASK_NS;
    if (now - pace->inbox_taken_at < tiny_ns)
        pace->inbox_held_until =
            (pace->took_only_one ? now : pace->inbox_taken_at) + lp__pace_cap(tiny_ns);
}

static inline bool lp__pace_allows_inbox(lp__pace *pace, uint32_t picks) {
    if (pace->inbox_taken_at && picks - pace->picks_then > 1)
        lp__pace_judge_inbox(pace, picks - pace->picks_then);
    pace->inbox_taken_at = 0;
    /* The difference also ends a hold if the clock has gone back, as it may on another CPU. */
    if (pace->inbox_held_until && pace->inbox_held_until - lp__rough_ns() > LP_LONGEST_HOLD_NS)
        pace->inbox_held_until = 0;
    return !pace->inbox_held_until;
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
