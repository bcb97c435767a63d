#include "pool/sched/worker.h"

#include "pool/sched/blocking.h"
#include "pool/sched/credit.h"
#include "pool/sched/find.h"
#include "pool/sched/ready.h"
#include "pool/sched/run.h"
#include "pool/sched/search.h"
#include "pool/sched/slot.h"
#include "pool/sched/steal.h"
#include "pool/sched/visit.h"
#include "pool/task/scavenger.h"

#include <stdio.h>

static bool is_surplus(void *thread) {
    return lp__is_surplus(thread);
}

static void work_until_surplus(lp__searcher *self) {
    lp__thread_state *thread = self->thread;
    const lp__interrupt interrupt = {is_surplus, thread, true};
    lp__entry *next = NULL;
    while (!lp__is_surplus(thread)) {
        lp__entry *entry = lp__find_entry(thread, next);
        if (!entry) {
            lp__credit_flush(thread);
            lp__check_regions(thread);
            lp__report_finished(thread);
            entry = lp__await_work(self);
        }
        next = entry ? lp__entry_run(thread, entry, &interrupt) : NULL;
    }
    lp__ready_push_child(thread, next);
    lp__credit_flush(thread);
    lp__check_regions(thread);
    lp__ready_hand_over(thread);
    /* The last search may have taken another's job for a block that was already gone. */
    if (lp__pool_work(thread->pool, 1))
        lp__ready_notify(thread->pool);
    lp__slot_release(thread);
    lp__report_finished(thread);
    lp__count_fold(&thread->pool->tasks, &thread->tasks);
}

/* Under the control lock. seq_cst: against scans of the threads, which must count one before
 * anything is put on it, and before the look at the pool's waiters. */
static void set_span(lp_pool *pool, unsigned span) {
    lp__store(&pool->worker_span, span, LP_SEQ_CST);
}

static void shrink_span(lp_pool *pool) {
    unsigned span = lp__load(&pool->worker_span, LP_RELAXED);
    while (span > 0 && !lp__thread_at(pool, span - 1)->has_thread)
        span--;
    set_span(pool, span);
}

/* False if the pool has grown again meanwhile. */
static bool leave(lp__thread_state *thread) {
    lp_pool *pool = thread->pool;
    LP_PAUSE("worker.leave");
    lp__control_lock();
    bool leaving = lp__is_surplus(thread);
    if (leaving && !lp__pool_is_stopping(pool)) {
        pthread_detach(thread->handle);
        thread->has_thread = false;
        shrink_span(pool);
    }
    lp__control_unlock();
    lp__notify(&pool->tasks.waiters);
    return leaving;
}

/* The hook runs as an outside thread, so that it leaves nothing in the thread's queues. */
void lp__call_hook(lp_pool *pool, lp_worker_fn *hook, unsigned number) {
    if (!hook)
        return;
    lp__control_lock(); /* only to wait until whoever started us has opened the pool */
    lp__control_unlock();
    lp__thread_state *thread = lp__own_thread;
    lp__own_thread = NULL;
    lp__pool_of_hook = pool;
    hook(pool->worker_arg, number);
    lp__pool_of_hook = NULL;
    lp__own_thread = thread;
}

static void *run_worker(void *arg) {
    lp__searcher self = {.thread = arg, .search_ns = LP_SHORTEST_SEARCH_NS};
    lp__thread_state *thread = self.thread;
    char name[32];
    (void)snprintf(name, sizeof name, "lp-worker-%u", thread->number + 1);
    if (!thread->number)
        lp__thread_use_all_cpus();
    lp__thread_begin(name);
    /* The first CPU is left to the caller. */
    lp__bind_worker(thread->pool->node, thread->pool->pin, thread->number + 1);
    lp__note_place(thread);
    lp__note_id(thread);
    lp__heap_attach();
    lp__own_thread = thread;
    do {
        lp__float_switch(thread->pool->float_mode);
        lp__call_hook(thread->pool, thread->pool->worker_start, thread->number);
        thread->float_mode = lp__float_get();
        work_until_surplus(&self);
        lp__call_hook(thread->pool, thread->pool->worker_stop, thread->number);
    } while (!leave(thread));
    lp__own_thread = NULL; /* thread destructors may still call us */
    return NULL;
}

unsigned lp__worker_number(void) {
    const lp__thread_state *thread = lp__own_thread;
    return thread && thread->number < LP_FIRST_EXTERNAL ? thread->number + 1 : 0;
}

unsigned lp__pool_workers(lp_pool *pool) {
    unsigned workers = lp__load(&pool->workers, LP_RELAXED);
    unsigned span = lp__load(&pool->worker_span, LP_RELAXED);
    return workers > span ? workers : span;
}

/* ---- Starting and stopping ---- */

static int start_worker(lp_pool *pool, unsigned number) {
    lp__thread_state *thread = lp__thread_ensure(pool, number);
    if (!thread)
        return LP_ERR_MEMORY;
    if (thread->has_thread)
        return 0; /* it was surplus, and has not left yet */
    lp__idle_add_worker(&pool->idle, number);
    /* seq_cst: against lp__thread_next, which must count the thread before it counts a task. */
    if (number >= lp__load(&pool->worker_states, LP_RELAXED))
        lp__store(&pool->worker_states, number + 1, LP_SEQ_CST);
    if (number >= lp__load(&pool->worker_span, LP_RELAXED))
        set_span(pool, number + 1);
    thread->has_thread = (number ? lp__thread_start : lp__thread_start_elsewhere)(
        &thread->handle, pool->stack_size, run_worker, thread);
    if (!thread->has_thread)
        shrink_span(pool);
    return thread->has_thread ? 0 : LP_ERR_THREAD;
}

/* seq_cst, for each store of `workers`: against lp__is_surplus. */
int lp__workers_set(lp_pool *pool, unsigned count) {
    unsigned before = lp__load(&pool->workers, LP_RELAXED);
    int error = 0;
    lp__store(&pool->workers, count, LP_SEQ_CST);
    for (unsigned number = before; number < count && !error; number++)
        if ((error = start_worker(pool, number)))
            lp__store(&pool->workers, count = number, LP_SEQ_CST);

    unsigned span = lp__load(&pool->worker_span, LP_RELAXED);
    for (unsigned number = count; number < span; number++)
        lp__wake_worker(pool, number);
    if (count)
        lp__scavenger_allow();
    return error;
}

void lp__workers_dismiss(lp_pool *pool) {
    /* seq_cst: against lp__pool_is_stopping. */
    lp__store(&pool->stopping, true, LP_SEQ_CST);
    lp__workers_set(pool, 0);
}

/* Once the workers are dismissed, only this call changes `has_thread` and the span. */
void lp__workers_join(lp_pool *pool) {
    unsigned span = lp__load(&pool->worker_span, LP_RELAXED);
    for (unsigned number = 0; number < span; number++) {
        lp__thread_state *thread = lp__thread_at(pool, number);
        if (thread->has_thread)
            pthread_join(thread->handle, NULL);
        thread->has_thread = false;
    }
    set_span(pool, 0);
    lp__notify(&pool->tasks.waiters);
}
