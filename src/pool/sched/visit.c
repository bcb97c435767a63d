#include "pool/sched/visit.h"

#include "pool/sched/blocking.h"
#include "pool/sched/credit.h"
#include "pool/sched/ready.h"
#include "pool/sched/slot.h"

LP_THREAD_LOCAL lp_pool *lp__pool_of_hook;

static void give_back(lp__thread_state *thread) {
    /* release: to the next borrower, and to whoever reuses the pool. */
    lp__store(&thread->taken, false, LP_RELEASE);
}

static int borrow(lp_pool *pool, lp__thread_state **out) {
    for (uint32_t external = 0; external < LP_MAX_EXTERNALS; external++) {
        if (external && !lp__thread_ensure_external(pool, external)) /* the first always exists */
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

static bool is_transient(const lp__thread_state *thread) {
    return thread->number >= LP_FIRST_EXTERNAL + LP_RESIDENT_EXTERNALS;
}

static LP_RARE void set_present(lp__thread_state *thread, bool present) {
    uint32_t external = thread->number - LP_FIRST_EXTERNAL;
    LP_ATOMIC(uint64_t) *word = &thread->pool->transients[external / 64];
    uint64_t bit = (uint64_t)1 << external % 64;
    /* seq_cst, both: against scans of the threads. Leaving also releases the fold to them. */
    if (present)
        lp__fetch_or(word, bit, LP_SEQ_CST);
    else
        lp__fetch_and(word, ~bit, LP_SEQ_CST);
}

LP_FLAT int lp__visit_begin(lp_pool *pool, lp__visit *visit) {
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
    lp__own_thread = visit->thread;
    if (is_transient(visit->thread))
        set_present(visit->thread, true);
    if (pool->spares.rescues)
        lp__note_id(visit->thread);
    if (visit->thread->visits++ % LP_VISITS_PER_PLACE == 0)
        lp__note_place(visit->thread);
    visit->thread->float_mode = pool->float_mode;
    visit->callers_mode = lp__float_switch(pool->float_mode);
    return 0;
}

/* Entries that a resident state's borrower leaves behind stay where thieves look, and were
 * announced when pushed. */
void lp__visit_end(lp__visit *visit) {
    if (!visit->borrowed)
        return;
    lp__credit_flush(visit->thread);
    lp__check_regions(visit->thread);
    lp__float_switch(visit->callers_mode); /* a task may have left any mode */
    lp__own_thread = visit->thread->outer;
    if (is_transient(visit->thread) || lp__pool_is_stopping(visit->thread->pool))
        lp__ready_hand_over(visit->thread);
    if (visit->thread->slot >= 0)
        lp__slot_release(visit->thread);
    lp__report_finished(visit->thread);
    if (is_transient(visit->thread)) {
        lp__count_fold(&visit->thread->pool->tasks, &visit->thread->tasks);
        set_present(visit->thread, false);
    }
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
