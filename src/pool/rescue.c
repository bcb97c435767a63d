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
    /* A searcher may be napping, but it will look for work again by itself. */
    int32_t searchers = (int32_t)lp__idle_searchers(&pool->idle);
    int32_t napping = searchers < found.blocked ? searchers : found.blocked;
    found.running += napping;
    found.blocked -= napping;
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

/* Pushes are watched only while a vacancy is open, so a busy pool pays nothing for its rescuer. */
static void change_vacancies(lp_pool *pool, int32_t opened, int32_t wanted) {
    if (wanted == opened)
        return;
    if (!opened)
        lp__vacancy_watch(&pool->vacancies, 1);
    lp__vacancy_open(&pool->vacancies, wanted - opened);
    if (!wanted)
        lp__vacancy_watch(&pool->vacancies, -1);
}

static uint64_t next_period(uint64_t period, bool is_urgent, uint64_t census_ns) {
    period = is_urgent ? LP_RESCUE_PERIOD_NS : 2 * period;
    if (period < LP_CENSUS_REST_FACTOR * census_ns)
        period = LP_CENSUS_REST_FACTOR * census_ns;
    return period < LP_LONGEST_RESCUE_PERIOD_NS ? period : LP_LONGEST_RESCUE_PERIOD_NS;
}

void lp__rescue(lp_pool *pool) {
    int32_t opened = 0;
    bool was_stuck = false;
    for (uint64_t period = LP_RESCUE_PERIOD_NS, idle_ns = 0;
         idle_ns < LP_RESCUE_LINGER_NS && !lp__pool_is_stopping(pool);) {
        pause_for(pool, period);
        uint64_t start = lp__now_ns();
        bool has_work = lp__pool_work(pool, 1);
        idle_ns = has_work ? 0 : idle_ns + period;
        census found = has_work || opened ? take_census(pool, opened) : (census){.running = 1};
        bool is_stuck = has_work && !found.running;
        bool is_needed =
            (is_stuck && was_stuck) || (opened && (found.blocked || !lp__has_workers(pool)));
        /* The caller's place counts too, since it may be blocked outside the pool. */
        int32_t wanted = is_needed ? found.blocked + !found.has_caller : 0;
        period = next_period(period, wanted || is_stuck, lp__now_ns() - start);
        change_vacancies(pool, opened, wanted);
        opened = wanted;
        was_stuck = is_stuck;
        if (opened && lp__pool_work(pool, 1))
            lp__ready_notify(pool);
    }
    change_vacancies(pool, opened, 0);
}
