/* When a thread that has run out of work should look for more.
 *
 * Each look takes a cache line from the thread that makes the work, which costs that thread more
 * than a tiny task does. So a thread that has lately found only tiny work holds back for a few
 * microseconds. It still counts as searching, and the last look before sleep ignores all this. */
#pragma once

#include "base/os/processor.h"
#include "pool/sched/tuning.h"

/* Only its own thread touches it. A time of 0 means none. */
typedef struct lp__backoff {
    uint64_t injector_taken_at, injector_held_until;
    uint32_t picks_then;
    bool took_only_one;
    uint32_t patience_ns;
    uint64_t stolen_at, looked_at;
} lp__backoff;

static inline uint64_t lp__backoff_cap(uint64_t hold_ns) {
    return hold_ns < LP_LONGEST_HOLD_NS ? hold_ns : LP_LONGEST_HOLD_NS;
}

static inline void lp__backoff_took_injector(lp__backoff *backoff, uint32_t picks, bool only_one) {
    backoff->injector_taken_at = lp__rough_ns();
    backoff->picks_then = picks;
    backoff->took_only_one = only_one;
}

/* A lone task never causes a hold, so it costs no latency. If one entry led to many tasks, the
 * thread has followed a graph until it caught up with the submitter, so the hold begins only
 * now. */
static inline void lp__backoff_judge_injector(lp__backoff *backoff, uint64_t tasks) {
    uint64_t now = lp__rough_ns(), tiny_ns = tasks * LP_TINY_TASK_NS;
    if (now - backoff->injector_taken_at < tiny_ns)
        backoff->injector_held_until =
            (backoff->took_only_one ? now : backoff->injector_taken_at) + lp__backoff_cap(tiny_ns);
}

static inline bool lp__backoff_allows_injector(lp__backoff *backoff, uint32_t picks) {
    if (backoff->injector_taken_at && picks - backoff->picks_then > 1)
        lp__backoff_judge_injector(backoff, picks - backoff->picks_then);
    backoff->injector_taken_at = 0;
    /* The difference also ends a hold if the clock has gone back, as it may on another CPU. */
    if (backoff->injector_held_until &&
        backoff->injector_held_until - lp__rough_ns() > LP_LONGEST_HOLD_NS)
        backoff->injector_held_until = 0;
    return !backoff->injector_held_until;
}

static inline void lp__backoff_stole(lp__backoff *backoff) {
    backoff->stolen_at = lp__rough_ns();
}

/* Judges the last steal, whether it won anything or not, by how soon the thief is back. */
static inline bool lp__backoff_allows_steal(lp__backoff *backoff) {
    if (!backoff->stolen_at && !backoff->patience_ns)
        return true;
    uint64_t now = lp__rough_ns();
    if (backoff->stolen_at) {
        bool paid = now - backoff->stolen_at >= LP_PAYING_STEAL_NS;
        backoff->patience_ns =
            paid ? 0 : (uint32_t)lp__backoff_cap(2 * backoff->patience_ns + LP_GRACE_NS);
        backoff->stolen_at = 0;
        backoff->looked_at = now;
    }
    if (now - backoff->looked_at < backoff->patience_ns)
        return false;
    backoff->looked_at = now;
    return true;
}

static inline void lp__backoff_give_grace(const lp__backoff *backoff) {
    if (backoff->patience_ns)
        for (uint64_t start = lp__rough_ns(); lp__rough_ns() - start < LP_GRACE_NS;)
            lp__cpu_relax();
}
