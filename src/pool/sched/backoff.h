/* When a thread that has run out of work should look for more.
 *
 * Each look takes a cache line from the thread that makes the work, which costs that thread more
 * than a tiny task does. So thieves probe at growing intervals, and a pool that has lately had only
 * tiny tasks from outside leaves its injector alone for a few microseconds. The last check before
 * sleeping ignores all this. A time of 0 means none. */
#pragma once

#include "base/atomic.h"
#include "base/os/processor.h"
#include "pool/sched/tuning.h"

/* One for each pool. Any thread that takes the injector writes it; it publishes nothing. */
typedef struct lp__injector_hold {
    LP_ATOMIC(uint64_t) until, length_ns;
    LP_ATOMIC(uint64_t) taken_at;
    LP_ATOMIC(const struct lp__backoff *) taker;
} lp__injector_hold;

/* Only its own thread touches it. */
typedef struct lp__backoff {
    uint64_t injector_taken_at;
    uint32_t picks_then;
    bool took_only_one;
    uint32_t empty_rounds; /* of probes, since the last steal */
    uint32_t gap_ns;       /* between two rounds, because they found nothing */
    uint32_t patience_ns;  /* the same, because steals did not pay */
    uint64_t stolen_at, probed_at;
} lp__backoff;

static inline uint64_t lp__backoff_cap(uint64_t hold_ns) {
    return hold_ns < LP_LONGEST_HOLD_NS ? hold_ns : LP_LONGEST_HOLD_NS;
}

/* ---- The injector ---- */

/* Tasks come as a stream if a thread finds several, or finds one just after another thread did.
 * Many idle threads would otherwise take each task singly, and slow its submitter down enough for
 * that to last. */
static inline void lp__backoff_took_injector(lp__backoff *backoff, lp__injector_hold *hold,
                                             uint32_t picks, bool only_one) {
    backoff->injector_taken_at = lp__rough_ns();
    backoff->picks_then = picks;
    backoff->took_only_one = only_one;
    uint64_t length_ns = lp__load(&hold->length_ns, LP_RELAXED);
    bool is_stream =
        !only_one ||
        (lp__load(&hold->taker, LP_RELAXED) != backoff &&
         backoff->injector_taken_at - lp__load(&hold->taken_at, LP_RELAXED) < LP_STREAM_HOLD_NS);
    lp__store(&hold->taker, backoff, LP_RELAXED);
    lp__store(&hold->taken_at, backoff->injector_taken_at, LP_RELAXED);
    if (is_stream && length_ns < LP_STREAM_HOLD_NS)
        length_ns = LP_STREAM_HOLD_NS;
    if (length_ns)
        lp__store(&hold->until, backoff->injector_taken_at + length_ns, LP_RELAXED);
}

/* A lone task ends the hold, so it costs no latency. If one entry led to many tasks, the thread has
 * followed a graph until it caught up with the submitter, so the hold begins only now. */
static inline void lp__backoff_judge_injector(lp__backoff *backoff, lp__injector_hold *hold,
                                              uint64_t tasks) {
    uint64_t now = tasks > 1 ? lp__rough_ns() : 0, tiny_ns = tasks * LP_TINY_TASK_NS;
    uint64_t length_ns =
        now && now - backoff->injector_taken_at < tiny_ns ? lp__backoff_cap(tiny_ns) : 0;
    uint64_t from = backoff->took_only_one ? now : backoff->injector_taken_at;
    backoff->injector_taken_at = 0;
    if (!length_ns && !lp__load(&hold->length_ns, LP_RELAXED))
        return;
    lp__store(&hold->length_ns, length_ns, LP_RELAXED);
    lp__store(&hold->until, length_ns ? from + length_ns : 0, LP_RELAXED);
}

static inline bool lp__injector_is_held(lp__injector_hold *hold) {
    uint64_t until = lp__load(&hold->until, LP_RELAXED);
    /* The difference also ends a hold if the clock has gone back, as it may on another CPU. */
    return until && until - lp__rough_ns() <= LP_LONGEST_HOLD_NS;
}

static inline bool lp__backoff_allows_injector(lp__backoff *backoff, lp__injector_hold *hold,
                                               uint32_t picks) {
    if (backoff->injector_taken_at)
        lp__backoff_judge_injector(backoff, hold, picks - backoff->picks_then);
    return !lp__injector_is_held(hold);
}

/* ---- Probes ---- */

/* Judges the last steal, whether it won anything or not, by how soon the thief is back. */
static inline bool lp__backoff_allows_probes(lp__backoff *backoff) {
    if (!(backoff->stolen_at | backoff->patience_ns | backoff->gap_ns))
        return true;
    uint64_t now = lp__rough_ns();
    if (backoff->stolen_at) {
        bool paid = now - backoff->stolen_at >= LP_PAYING_STEAL_NS;
        backoff->patience_ns =
            paid ? 0 : (uint32_t)lp__backoff_cap(2 * backoff->patience_ns + LP_GRACE_NS);
        backoff->stolen_at = 0;
        backoff->probed_at = now;
    }
    if (now - backoff->probed_at < backoff->patience_ns + backoff->gap_ns)
        return false;
    backoff->probed_at = now;
    return true;
}

/* The gap follows the number of probes, so all idle threads together probe a busy one at one rate,
 * however many they are. */
static inline void lp__backoff_found_nothing(lp__backoff *backoff, uint32_t probes) {
    uint32_t longest = probes * LP_PROBE_GAP_NS, gap = 2 * backoff->gap_ns + LP_PROBE_GAP_NS;
    backoff->gap_ns = gap < longest ? gap : longest;
    backoff->empty_rounds++;
}

static inline void lp__backoff_found_work(lp__backoff *backoff) {
    backoff->gap_ns = backoff->empty_rounds = 0;
}
