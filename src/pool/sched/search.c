#include "pool/sched/search.h"

#include "pool/sched/find.h"
#include "pool/sched/ready.h"
#include "pool/sched/steal.h"

void lp__wake_worker(lp_pool *pool, unsigned number) {
    if (!lp__idle_wake(&pool->idle, number))
        lp__ready_notify(pool);
}

/* Whether the awake workers before this one, and a caller, already fill the CPUs. */
static bool lacks_cpu(const lp__thread_state *thread) {
    lp_pool *pool = thread->pool;
    if (thread->number + 1 < lp__pool_cpus(pool))
        return false;
    unsigned before = thread->number;
    for (unsigned word = 0; word * 64 < thread->number; word++) {
        uint64_t sleepers = lp__idle_sleepers(&pool->idle, word);
        if (word == thread->number / 64)
            sleepers &= ((uint64_t)1 << thread->number % 64) - 1;
        before -= (unsigned)__builtin_popcountll(sleepers);
    }
    return before > 0 && before + 1 >= lp__pool_cpus(pool);
}

/* Spinning would take the CPU from the threads that have work. While it naps the worker counts as a
 * searcher, so no push wakes another, and it takes only the work that has lasted until it looks. */
static lp__entry *search_between_naps(lp__searcher *self) {
    lp__thread_state *thread = self->thread;
    lp_pool *pool = thread->pool;
    if (!self->is_searcher)
        lp__idle_start_search(&pool->idle);
    self->is_searcher = true;
    for (int nap = 0;
         nap < LP_NAPS && (!nap || lp__idle_searchers(&pool->idle) <= lp__pool_cpus(pool)); nap++) {
        LP_ATOMIC(uint32_t) never_woken = 0;
        lp__futex_wait(&never_woken, 0, lp__now_ns() + LP_NAP_NS);
        if (lp__is_surplus(thread))
            break;
        lp__entry *entry = lp__find_elsewhere(thread, LP_LOOK_EVERYWHERE);
        if (entry)
            return entry;
    }
    return NULL;
}

/* One searcher is enough. If the others turn out to have stopped, we stay. */
static void leave_search_to_others(lp__searcher *self) {
    lp__idle *idle = &self->thread->pool->idle;
    if (lp__idle_searchers(idle) < 2)
        return;
    if ((self->is_searcher = lp__idle_stop_search(idle)))
        lp__idle_start_search(idle);
}

static lp__entry *search(lp__searcher *self) {
    lp__thread_state *thread = self->thread;
    lp_pool *pool = thread->pool;
    if (lacks_cpu(thread))
        return search_between_naps(self);
    lp__entry *entry = self->is_searcher ? lp__find_elsewhere(thread, LP_LOOK_EVERYWHERE) : NULL;
    if (!entry && self->is_searcher)
        leave_search_to_others(self);
    uint64_t start = entry ? 0 : lp__rough_ns(),
             search_ns = lp__pool_cpus(pool) > 1 ? self->search_ns : 0;
    for (uint64_t spent = 0, next_try = 0;
         !entry && spent < search_ns && !lp__is_surplus(thread);) {
        /* Each spinner tries at times of its own, or all would pounce when the searcher stops. */
        if (!self->is_searcher && spent >= next_try) {
            self->is_searcher = lp__idle_try_search(&pool->idle);
            next_try = spent + LP_PROBE_GAP_NS * lp__working_cpus(pool) / 2;
        }
        entry =
            lp__find_elsewhere(thread, self->is_searcher ? LP_LOOK_AT_INJECTOR : LP_LOOK_AROUND);
        if (!entry) {
            lp__cpu_relax();
            spent = lp__rough_ns() - start;
        }
    }
    return entry;
}

static void sleep_until_woken(lp__searcher *self) {
    lp__thread_state *thread = self->thread;
    /* Nobody scans a sleeper, and a search that saw other work has left our background list. */
    if (!lp__stack_is_empty(&thread->overflow[LP_PRIORITY_BACKGROUND]))
        lp__ready_hand_over(thread);
    lp__heap_flush();
    lp__note_quota(thread->pool);
    uint64_t start = lp__rough_ns();
    lp__idle_prepare_park(&thread->pool->idle, thread->number);
    if (self->is_searcher)
        lp__idle_stop_search(&thread->pool->idle);
    if (lp__is_surplus(thread))
        lp__wake_worker(thread->pool, thread->number);
    else if (lp__pool_work(thread->pool, 1))
        lp__ready_notify(thread->pool);
    lp__count_one(&thread->sleeps);
    lp__idle_park(&thread->pool->idle, thread->number);
    self->is_searcher = true;
    lp__note_place(thread);

    if (lp__rough_ns() - start < 2 * LP_LONGEST_SEARCH_NS)
        self->search_ns = LP_LONGEST_SEARCH_NS;
    else if (self->search_ns / 2 >= LP_SHORTEST_SEARCH_NS)
        self->search_ns /= 2;
}

/* A worker that was woken and found work wakes several, so that waking spreads as a tree. */
static void pass_on_work(lp_pool *pool, const lp__entry *found, bool was_woken) {
    if (!lp__ready_has_sleeper(pool))
        return;
    size_t ours =
        found && found->kind == LP_ENTRY_WORKSHARE; /* a block that we have yet to claim */
    size_t work = lp__pool_work(pool, (was_woken ? LP_WAKE_FAN_OUT : 1) + ours);
    if (work <= ours)
        return;
    if (was_woken)
        lp__idle_wake_some(&pool->idle, work - ours, LP_MAX_THREADS);
    lp__ready_notify(pool);
}

lp__entry *lp__await_work(lp__searcher *self) {
    lp_pool *pool = self->thread->pool;
    lp__entry *entry;
    bool has_slept = false;
    self->is_searcher = false;
    for (; !(entry = search(self)) && !lp__is_surplus(self->thread); has_slept = true)
        sleep_until_woken(self);
    if (self->is_searcher && (lp__idle_stop_search(&pool->idle) || has_slept))
        pass_on_work(pool, entry, has_slept && entry);
    return entry;
}
