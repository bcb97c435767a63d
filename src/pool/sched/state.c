#include "pool/sched/state.h"

#include "base/os/pages.h"
#include "base/topology.h"

lp_pool *lp__all_pools;
LP_ATOMIC(lp_pool *) lp__default_pool;
LP_THREAD_LOCAL lp__thread_state *lp__own_thread;

void lp__thread_reset(lp__thread_state *thread) {
    lp__deque_init(&thread->deque);
    for (int priority = 0; priority < LP_PRIORITIES; priority++)
        lp__stack_init(&thread->overflow[priority]);
    lp__store(&thread->taken, false, LP_RELAXED);
    lp__store(&thread->tasks.submitted, 0, LP_RELAXED);
    lp__store(&thread->tasks.finished, 0, LP_RELAXED);
    thread->unreported = 0;
    thread->credit = (lp__credit){0};
    lp__store(&thread->group, NULL, LP_RELAXED);
    lp__runner_clear(&thread->group_runner);
    lp__activities_init(&thread->activities);
    lp__store(&thread->regions, 0, LP_RELAXED);
    lp__store(&thread->is_spare, false, LP_RELAXED);
    thread->marks = 0;
    thread->slot = -1;
    thread->has_thread = false;
}

lp__thread_state *lp__thread_ensure(lp_pool *pool, uint32_t number) {
    lp__thread_state *thread = lp__thread_at(pool, number), *other = NULL;
    if (thread || !(thread = lp__map(sizeof *thread)))
        return thread;
    lp__thread_reset(thread);
    thread->pool = pool;
    thread->number = thread->turn = thread->victim = number;
    for (int priority = 0; priority < LP_PRIORITIES; priority++)
        thread->rounds[priority] = number;
    lp__entry_init(&thread->found.entry, LP_ENTRY_WORKSHARE, LP_PRIORITY_NORMAL);
    /* acq_rel: releases to lp__thread_at, and on failure acquires the winner's thread. */
    if (lp__cas(&pool->states[number], &other, thread, LP_ACQ_REL, LP_ACQUIRE))
        return thread;
    lp__pages_unmap(thread, sizeof *thread);
    return other;
}

bool lp__thread_ensure_external(lp_pool *pool, uint32_t external) {
    /* seq_cst, all: against scans of the threads, which must count one before anything is put on
     * it. */
    if (external < lp__load(&pool->externals, LP_SEQ_CST))
        return true;
    if (!lp__thread_ensure(pool, LP_FIRST_EXTERNAL + external))
        return false;
    lp__cas(&pool->externals, &external, external + 1, LP_SEQ_CST, LP_SEQ_CST);
    return true;
}

lp__thread_state *lp__thread_next(lp_pool *pool, const lp__thread_state *thread) {
    uint32_t number = thread ? thread->number + 1 : 0;
    /* seq_cst, both: against the stores that add a thread. */
    if (number < LP_FIRST_EXTERNAL && number >= lp__load(&pool->worker_states, LP_SEQ_CST))
        number = LP_FIRST_EXTERNAL;
    if (number >= LP_FIRST_EXTERNAL + lp__load(&pool->externals, LP_SEQ_CST))
        return NULL;
    return lp__thread_at(pool, number);
}

static lp__thread_state *external_from(lp_pool *pool, uint32_t external) {
    /* seq_cst, both: against the writes that add a thread, which precede its first push and
     * count. */
    uint32_t externals = lp__load(&pool->externals, LP_SEQ_CST);
    for (; external < externals && external >= LP_RESIDENT_EXTERNALS;
         external = (external | 63) + 1) {
        uint64_t present = lp__load(&pool->transients[external / 64], LP_SEQ_CST) >> external % 64;
        if (present)
            return lp__thread_at(pool,
                                 LP_FIRST_EXTERNAL + external + (uint32_t)__builtin_ctzll(present));
    }
    return external < externals ? lp__thread_at(pool, LP_FIRST_EXTERNAL + external) : NULL;
}

static uint32_t worker_span(lp_pool *pool) {
    /* seq_cst: against the store that adds a worker, which precedes its first push and count. */
    return lp__load(&pool->worker_span, LP_SEQ_CST);
}

lp__thread_state *lp__present_from(lp_pool *pool, uint32_t number) {
    if (number < worker_span(pool))
        return lp__thread_at(pool, number);
    return external_from(pool, number < LP_FIRST_EXTERNAL ? 0 : number - LP_FIRST_EXTERNAL);
}

lp__thread_state *lp__awake_from(lp_pool *pool, uint32_t number) {
    for (uint32_t span = worker_span(pool), at = number; at < span; at = (at | 63) + 1) {
        uint64_t awake = ~lp__idle_sleepers(&pool->idle, at / 64) >> at % 64;
        if (awake && at + (uint32_t)__builtin_ctzll(awake) < span)
            return lp__thread_at(pool, at + (uint32_t)__builtin_ctzll(awake));
    }
    return external_from(pool, number < LP_FIRST_EXTERNAL ? 0 : number - LP_FIRST_EXTERNAL);
}

void lp__note_quota(lp_pool *pool) {
    if (!lp__load(&pool->quota_is_unread, LP_RELAXED) || lp__pool_is_stopping(pool) ||
        !lp__exchange(&pool->quota_is_unread, false, LP_RELAXED))
        return;
    lp__thread_give_way(); /* a new worker often shares the CPU of its creator */
    lp__store(&pool->cpus, lp__cpus_within_quota(pool->share), LP_RELAXED);
}

void lp__note_id(lp__thread_state *thread) {
    lp__store(&thread->id, lp__own_thread_id(), LP_RELAXED);
}

void lp__note_place(lp__thread_state *thread) {
    if (lp__load(&thread->pool->workers, LP_RELAXED) < 2)
        return; /* a thief has no workers to choose between */
    uint32_t place = lp__cpu_place(lp__current_cpu());
    if (place != lp__load(&thread->place, LP_RELAXED))
        lp__store(&thread->place, place, LP_RELAXED);
}

void lp__finished_outside(lp_pool *pool) {
    lp__count_finish_outside(&pool->tasks);
}
