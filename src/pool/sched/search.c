#include "pool/sched/search.h"

#include "pool/sched/find.h"
#include "pool/sched/ready.h"

void lp__wake_worker(lp_pool *pool, unsigned number) {
    if (!lp__idle_wake(&pool->idle, number))
        lp__ready_notify(pool);
}

/* Whether the awake workers before this one, and a caller, already fill the CPUs. */
static bool lacks_cpu(const lp__thread_state *thread) {
    lp_pool *pool = thread->pool;
    if (thread->number + 1 < pool->cpus)
        return false;
    unsigned before = thread->number;
    for (unsigned word = 0; word * 64 < thread->number; word++) {
        uint64_t sleepers = lp__idle_sleepers(&pool->idle, word);
        if (word == thread->number / 64)
            sleepers &= ((uint64_t)1 << thread->number % 64) - 1;
        before -= (unsigned)__builtin_popcountll(sleepers);
    }
    return before > 0 && before + 1 >= pool->cpus;
}

/* Spinning would take the CPU from the threads that have work. While it naps the worker counts as
 * searching, so nobody wakes another, and it takes only the work that has lasted until it looks. */
static lp__entry *search_between_naps(lp__thread_state *thread) {
    lp_pool *pool = thread->pool;
    for (int nap = 0; nap < LP_NAPS && lp__idle_searchers(&pool->idle) <= pool->cpus; nap++) {
        LP_ATOMIC(uint32_t) never_woken = 0;
        lp__futex_wait(&never_woken, 0, lp__now_ns() + LP_NAP_NS);
        if (lp__is_surplus(thread))
            break;
        lp__entry *entry = lp__find_entry(thread, NULL);
        if (entry)
            return entry;
    }
    return NULL;
}

static lp__entry *search(lp__searcher *self) {
    lp__thread_state *thread = self->thread;
    if (lacks_cpu(thread))
        return search_between_naps(thread);
    uint64_t search_ns = thread->pool->cpus > 1 ? self->search_ns : 0;
    for (uint64_t start = 0; !lp__is_surplus(thread); lp__find_pause(thread)) {
        lp__entry *entry = lp__find_entry(thread, NULL);
        if (entry)
            return entry;
        uint64_t now = lp__rough_ns();
        start = start ? start : now;
        if (now - start >= search_ns)
            break;
    }
    return NULL;
}

static void sleep_until_woken(lp__searcher *self) {
    lp__thread_state *thread = self->thread;
    lp__heap_flush();
    uint64_t start = lp__rough_ns();
    lp__idle_prepare_park(&thread->pool->idle, thread->number);
    if (lp__is_surplus(thread))
        lp__wake_worker(thread->pool, thread->number);
    else if (lp__pool_has_work(thread->pool))
        lp__ready_notify(thread->pool);
    lp__count_one(&thread->sleeps);
    lp__idle_park(&thread->pool->idle, thread->number);
    lp__note_place(thread);

    if (lp__rough_ns() - start < 2 * LP_LONGEST_SEARCH_NS)
        self->search_ns = LP_LONGEST_SEARCH_NS;
    else if (self->search_ns / 2 >= LP_SHORTEST_SEARCH_NS)
        self->search_ns /= 2;
}

static void pass_on_work(lp_pool *pool) {
    if (lp__ready_has_sleeper(pool) && lp__pool_has_work(pool))
        lp__ready_notify(pool);
}

lp__entry *lp__await_work(lp__searcher *self) {
    lp_pool *pool = self->thread->pool;
    lp__entry *entry;
    lp__idle_start_search(&pool->idle);
    while (!(entry = search(self)) && !lp__is_surplus(self->thread))
        sleep_until_woken(self);
    if (lp__idle_stop_search(&pool->idle))
        pass_on_work(pool);
    return entry;
}
