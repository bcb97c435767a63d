#include "pool/spare.h"

#include "pool/rescue.h"
#include "pool/sched/find.h"
#include "pool/sched/ready.h"
#include "pool/sched/run.h"
#include "pool/sched/steal.h"
#include "pool/sched/visit.h"
#include "pool/sched/worker.h"

bool lp__is_spare(void) {
    const lp__thread_state *thread = lp__own_thread;
    while (thread && !lp__load(&thread->is_spare, LP_RELAXED))
        thread = thread->outer;
    return thread != NULL;
}

bool lp__pool_has_thread(lp_pool *pool) {
    return lp__has_workers(pool) || lp__load(&pool->spares.threads, LP_RELAXED);
}

bool lp__spares_are_idle(void *pool) {
    return !lp__vacancy_spares(&((lp_pool *)pool)->vacancies);
}

static bool is_surplus(void *pool) {
    return lp__load(&((lp_pool *)pool)->vacancies.count, LP_RELAXED) < 0;
}

/* What a blocked thread has submitted comes first: that may be what it is blocked on, whereas new
 * work may block us in the same way. */
static lp__entry *find(lp__thread_state *thread, lp__entry *next) {
    lp__entry *entry = NULL;
    if (!next && !lp__deque_size(&thread->deque) && !lp__ready_has_urgent(thread->pool))
        entry = lp__steal_nested(thread);
    if (!entry)
        entry = lp__find_entry(thread, next);
    while (!entry && !is_surplus(thread->pool) && lp__pool_work(thread->pool, 1))
        entry = lp__find_elsewhere(thread, LP_LOOK_EVERYWHERE);
    return entry;
}

static void work(lp_pool *pool) {
    lp__visit visit;
    if (lp__visit_begin(pool, &visit) != 0) {
        lp__thread_nap(); /* we will be summoned again at once */
        return;
    }
    lp__thread_state *thread = visit.thread;
    lp__float_switch(thread->float_mode = visit.callers_mode); /* as the hook has left it */
    lp__store(&thread->is_spare, true, LP_RELAXED);
    const lp__interrupt interrupt = {is_surplus, pool, true};
    lp__entry *entry, *next = NULL;
    for (bool is_first = true; !is_surplus(pool) && (entry = find(thread, next));
         is_first = false) {
        for (size_t more = is_first ? lp__pool_work(pool, 2) : 0; more; more--)
            lp__ready_notify(pool); /* so that summoning spreads as a tree */
        next = lp__entry_run(thread, entry, &interrupt);
    }
    lp__ready_push_child(thread, next);
    lp__store(&thread->is_spare, false, LP_RELAXED);
    lp__visit_end(&visit);
}

void *lp__spare_main(void *arg) {
    lp_pool *pool = arg;
    lp__thread_begin("lp-spare");
    lp__bind_worker(pool->node, false, 0);
    lp__float_switch(pool->float_mode);
    lp__heap_attach();
    unsigned number;
    lp__spare_job job = lp__spare_arrive(pool, &number);
    lp__call_hook(pool, pool->worker_start, (unsigned)pool->slots + number);
    while (job != LP_SPARE_END) {
        if (job == LP_SPARE_WORK)
            work(pool);
        else
            lp__rescue(pool);
        lp__heap_flush();
        lp__parking parking;
        lp__spare_park(pool, &parking, job);
        if (lp__pool_work(pool, 1))
            lp__ready_notify(pool);
        job = lp__spare_await_job(pool, &parking);
    }
    lp__call_hook(pool, pool->worker_stop, (unsigned)pool->slots + number);
    lp__spare_depart(pool, number);
    return NULL;
}
