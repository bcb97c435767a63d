#include "pool/sched/blocking.h"

#include "base/log.h"
#include "pool/sched/ready.h"
#include "pool/sched/steal.h"

void lp__lend_begin(lp__thread_state *thread) {
    lp_pool *pool = thread->pool;
    uint32_t regions = lp__load(&thread->regions, LP_RELAXED);
    lp__store(&thread->regions, regions + 1, LP_RELAXED);
    if (regions)
        return;
    lp__vacancy_watch(&pool->vacancies, 1);
    lp__vacancy_open(&pool->vacancies, 1);
    if (lp__pool_work(pool, 1))
        lp__ready_notify(pool);
}

void lp__lend_end(lp__thread_state *thread) {
    uint32_t regions = lp__load(&thread->regions, LP_RELAXED) - 1;
    lp__store(&thread->regions, regions, LP_RELAXED);
    if (regions)
        return;
    lp__vacancy_open(&thread->pool->vacancies, -1);
    lp__vacancy_watch(&thread->pool->vacancies, -1);
}

bool lp__lend_try_end(lp__thread_state *thread) {
    uint32_t regions = lp__load(&thread->regions, LP_RELAXED) - 1;
    if (!regions && !lp__vacancy_fill(&thread->pool->vacancies))
        return false;
    lp__store(&thread->regions, regions, LP_RELAXED);
    if (!regions)
        lp__vacancy_watch(&thread->pool->vacancies, -1);
    return true;
}

void lp__close_regions(lp__thread_state *thread) {
    static LP_ATOMIC(bool) logged; /* any thread; it publishes nothing */
    lp__store(&thread->regions, 1, LP_RELAXED);
    lp__lend_end(thread);
    if (!lp__exchange(&logged, true, LP_RELAXED))
        lp__log("a task returned between lp_blocking_begin and lp_blocking_end");
}

int lp_blocking_begin(void) {
    lp__frame *frame = lp__own_frame;
    if (!frame)
        return 0;
    if (frame->regions == UINT16_MAX)
        return LP_ERR_LIMIT;
    frame->regions++;
    lp__lend_begin(frame->thread);
    return 0;
}

int lp_blocking_end(void) {
    lp__frame *frame = lp__own_frame;
    if (!frame)
        return 0;
    if (!frame->regions)
        return LP_ERR_STATE;
    frame->regions--;
    lp__lend_end(frame->thread);
    return 0;
}
