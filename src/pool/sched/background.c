#include "pool/sched/background.h"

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

lp__entry *lp__find_background(lp__thread_state *thread) {
    lp_pool *pool = thread->pool;
    if (!lp__ready_has_background(pool) || lp__foreground_work(pool, 1))
        return NULL;
    lp__entry *entry = lp__find_dealt(thread, LP_BACKGROUND_WORKSHARES, true);
    return entry ? entry : lp__injector_take_counted(thread, LP_PRIORITY_BACKGROUND);
}

void lp__background_pause(lp__thread_state *thread) {
    lp_pool *pool = thread->pool;
    uint64_t start = lp__now_ns();
    if (start < thread->next_pause_at || !lp__spares_available(pool))
        return;
    lp__lend_begin(thread);
    LP_ATOMIC(uint32_t) never_woken = 0;
    do {
        lp__futex_wait(&never_woken, 0, lp__now_ns() + LP_WAIT_POLL_NS);
        if (lp__now_ns() - start >= LP_LONGEST_PAUSE_NS)
            thread->next_pause_at = lp__now_ns() + LP_LONGEST_PAUSE_NS;
    } while (thread->next_pause_at <= start && lp__foreground_work(pool, 1));
    lp__lend_end(thread);
}
