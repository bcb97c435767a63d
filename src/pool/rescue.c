#include "pool/rescue.h"

#include "base/os/thread.h"
#include "pool/sched/ready.h"
#include "pool/sched/steal.h"

typedef struct census {
    int32_t running, blocked; /* threads that have lent their place are neither */
    bool has_caller;
} census;

/* Without `is_whole`, it stops at the first thread that is running. An idle worker counts as
 * one. */
static census take_census(lp_pool *pool, bool is_whole) {
    census found = {0};
    for (lp__thread_state *thread = lp__present_from(pool, 0);
         thread && (is_whole || !found.running);
         thread = lp__present_from(pool, thread->number + 1)) {
        bool is_worker = thread->number < LP_FIRST_EXTERNAL;
        if (!is_worker && !lp__load(&thread->taken, LP_RELAXED))
            continue;
        found.has_caller |= !is_worker && !lp__load(&thread->is_spare, LP_RELAXED);
        if (lp__load(&thread->regions, LP_RELAXED))
            continue;
        if ((is_worker && lp__idle_is_asleep(&pool->idle, thread->number)) ||
            !lp__thread_is_blocked(lp__load(&thread->id, LP_RELAXED)))
            found.running++;
        else
            found.blocked++;
    }
    return found;
}

static void pause_for(lp_pool *pool, uint64_t ns) {
    unsigned event = lp__own_event();
    for (uint64_t until = lp__now_ns() + ns; lp__now_ns() < until;) {
        uint32_t key = lp__event_key(event);
        lp__waiters_add(&pool->stop_waiters, event);
        if (lp__pool_is_stopping(pool))
            return;
        lp__event_wait(event, key, until);
    }
}

void lp__rescue(lp_pool *pool) {
    int32_t opened = 0;
    bool was_stuck = false;
    lp__vacancy_watch(&pool->vacancies, 1);
    for (uint64_t period = LP_RESCUE_PERIOD_NS, idle_ns = 0;
         idle_ns < LP_RESCUE_LINGER_NS && !lp__pool_is_stopping(pool);) {
        pause_for(pool, period);
        bool has_work = lp__pool_work(pool, 1);
        idle_ns = has_work ? 0 : idle_ns + period;
        census found = has_work || opened ? take_census(pool, opened) : (census){.running = 1};
        bool is_stuck = has_work && !found.running;
        /* The caller's place counts too, since it may be blocked outside the pool. */
        int32_t wanted =
            (is_stuck && was_stuck) || (opened && (found.blocked || !lp__has_workers(pool)))
                ? found.blocked + !found.has_caller
                : 0;
        was_stuck = is_stuck;
        lp__vacancy_open(&pool->vacancies, wanted - opened);
        opened = wanted;
        if (opened && lp__pool_work(pool, 1))
            lp__ready_notify(pool);
        period = opened || is_stuck                     ? LP_RESCUE_PERIOD_NS
                 : period < LP_LONGEST_RESCUE_PERIOD_NS ? 2 * period
                                                        : period;
    }
    lp__vacancy_open(&pool->vacancies, -opened);
    lp__vacancy_watch(&pool->vacancies, -1);
}
