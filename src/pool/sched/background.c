#include "pool/sched/background.h"

#include "base/os/thread.h"
#include "pool/sched/blocking.h"
#include "pool/sched/injector.h"
#include "pool/sched/ready.h"
#include "pool/sched/steal.h"

bool lp__background_check(lp_pool *pool) {
    lp__flag_lower(&pool->foreground_may_wait);
    if (!lp__foreground_work(pool, 1))
        return false;
    lp__flag_raise(&pool->foreground_may_wait);
    return true;
}

/* A spare that started background work in the place of a paused loop might be unable to leave it,
 * and would need a spare of its own at the next pause. seq_cst: against lp__background_pause, which
 * takes its place back before it lowers the count. */
static bool is_standing_in(lp__thread_state *thread) {
    return lp__load(&thread->is_spare, LP_RELAXED) &&
           (lp__load(&thread->pool->spares.paused_loops, LP_SEQ_CST) ||
            lp__vacancy_count(&thread->pool->vacancies) < 0);
}

lp__entry *lp__find_background(lp__thread_state *thread) {
    lp_pool *pool = thread->pool;
    if (!lp__ready_has_background(pool) || lp__foreground_work(pool, 1))
        return NULL;
    if (is_standing_in(thread)) {
        lp__futex_wake_all(&pool->spares.paused_loops);
        lp__thread_nap();
        return NULL;
    }
    lp__entry *entry = lp__find_dealt(thread, LP_BACKGROUND_WORKSHARES, true);
    return entry ? entry : lp__injector_take_counted(thread, LP_PRIORITY_BACKGROUND);
}

void lp__background_pause(lp__thread_state *thread) {
    lp_pool *pool = thread->pool;
    uint64_t start = lp__now_ns();
    if (start < thread->next_pause_at || !lp__spares_available(pool))
        return;
    LP_ATOMIC(uint32_t) *paused = &pool->spares.paused_loops;
    lp__fetch_add(paused, 1, LP_SEQ_CST); /* seq_cst, both: against is_standing_in. */
    lp__lend_begin(thread);
    do {
        lp__futex_wait(paused, lp__load(paused, LP_RELAXED), lp__now_ns() + LP_WAIT_POLL_NS);
        if (lp__now_ns() - start >= LP_LONGEST_PAUSE_NS)
            thread->next_pause_at = lp__now_ns() + LP_LONGEST_PAUSE_NS;
    } while (thread->next_pause_at <= start && lp__foreground_work(pool, 1));
    lp__lend_end(thread);
    lp__fetch_sub(paused, 1, LP_SEQ_CST);
}
