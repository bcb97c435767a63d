#include "pool/sched/visit.h"

#include "pool/sched/ready.h"
#include "pool/sched/slot.h"

LP_THREAD_LOCAL lp_pool *lp__pool_of_hook;

static void give_back(lp__thread_state *thread) {
    /* release: to the next borrower, and to whoever reuses the pool. */
    lp__store(&thread->taken, false, LP_RELEASE);
}

static int borrow(lp_pool *pool, lp__thread_state **out) {
    for (uint32_t external = 0; external < LP_MAX_EXTERNALS; external++) {
        if (!lp__thread_ensure_external(pool, external))
            return LP_ERR_MEMORY;
        lp__thread_state *thread = lp__thread_at(pool, LP_FIRST_EXTERNAL + external);
        /* seq_cst, the exchange and the state: acquires from give_back. And either we see that the
         * pool is dead, or whoever wants to reuse it sees us. */
        if (lp__load(&thread->taken, LP_RELAXED) || lp__exchange(&thread->taken, true, LP_SEQ_CST))
            continue;
        LP_PAUSE("visit.borrow");
        if (lp__state_of(pool) == LP_POOL_DEAD) {
            give_back(thread);
            return LP_ERR_CLOSED;
        }
        *out = thread;
        return 0;
    }
    return LP_ERR_LIMIT;
}

int lp__visit_begin(lp_pool *pool, lp__visit *visit) {
    lp__thread_state *outer = lp__own_thread;
    *visit = (lp__visit){0};
    if (outer && outer->pool == pool) {
        visit->thread = outer;
        return 0;
    }
    int error = borrow(pool, &visit->thread);
    if (error)
        return error;
    visit->borrowed = true;
    visit->thread->outer = outer;
    lp__thread_occupy(visit->thread);
    lp__note_place(visit->thread);
    visit->changed_flush = pool->flush_to_zero || (outer && outer->pool->flush_to_zero);
    if (visit->changed_flush)
        visit->flush = lp__set_flush(pool->flush_to_zero);
    return 0;
}

/* Entries that the external thread leaves behind stay where thieves look, and were announced when
 * pushed. */
void lp__visit_end(lp__visit *visit) {
    if (!visit->borrowed)
        return;
    if (visit->changed_flush)
        lp__restore_flush(visit->flush);
    lp__own_thread = visit->thread->outer;
    if (lp__pool_is_stopping(visit->thread->pool))
        lp__ready_hand_over(visit->thread);
    lp__slot_release(visit->thread);
    lp__report_finished(visit->thread);
    give_back(visit->thread);
}

static bool is_in_pool(const lp__frame *frame, const void *pool) {
    return frame->thread->pool == pool;
}

bool lp__inside_pool(const lp_pool *pool) {
    for (const lp__thread_state *thread = lp__own_thread; thread; thread = thread->outer)
        if (thread->pool == pool)
            return true;
    return lp__pool_of_hook == pool || lp__any_frame(is_in_pool, pool);
}
