/* lp_join. The second half lives on the caller's stack and is offered through the caller's deque,
 * so a join that nobody steals costs one push and one pop. */
#include "pool/loop/call.h"
#include "pool/sched/ready.h"
#include "pool/sched/run.h"
#include "pool/wait/wait.h"

/* Takes the half back from its position in the deque, unless it was stolen. Tasks that the first
 * half left on top of it move to the injector; none of those is a join, since joins nest. */
static LP_RARE bool dig_out(lp__thread_state *thread, const lp__join_half *second,
                            int64_t position) {
    lp__deque *deque = &thread->deque;
    while (lp__deque_top(deque) <= position && lp__deque_bottom(deque) > position) {
        lp__entry *entry = lp__entry_of(lp__deque_pop(deque));
        if (entry == &second->entry)
            return true;
        if (entry)
            lp__ready_push_shared(thread->pool, entry);
    }
    return false;
}

static inline bool take_back(lp__thread_state *thread, const lp__join_half *second,
                             int64_t position) {
    if (lp__deque_bottom(&thread->deque) == position + 1 &&
        lp__entry_of(lp__load(lp__deque_cell(&thread->deque, position), LP_RELAXED)) ==
            &second->entry)
        return lp__deque_pop(&thread->deque) != 0;
    return dig_out(thread, second, position);
}

static bool is_done(void *stolen) {
    return lp__latch_is_open(&((lp__join_half *)stolen)->done);
}

static LP_RARE int await_thief(lp__thread_state *thread, lp__join_half *stolen) {
    lp__wait_run(&(lp__wait){.done = is_done,
                             .arg = stolen,
                             .waiters = &stolen->done.waiters,
                             .runner = &stolen->runner,
                             .runner_pool = thread->pool});
    return stolen->status;
}

static inline int join(lp__thread_state *thread, lp_fn *a, void *a_arg, lp_fn *b, void *b_arg) {
    lp__join_half second;
    second.entry.kind = LP_ENTRY_JOIN;
    second.run = b;
    second.arg = b_arg;
    second.caller = lp__own_frame;
    lp__runner_clear(&second.runner);
    lp__waiters_init(&second.done.waiters);
    int64_t position = lp__deque_bottom(&thread->deque);
    bool offered = lp__load(&thread->pool->threads, LP_RELAXED) > 1 &&
                   lp__ready_push_local(thread, &second.entry, 0);
    int a_status = a(a_arg);
    int b_status = !offered || take_back(thread, &second, position) ? second.run(second.arg)
                                                                    : await_thief(thread, &second);
    return a_status ? a_status : b_status;
}

static LP_RARE int join_from_outside(lp_pool *pool, lp_fn *a, void *a_arg, lp_fn *b, void *b_arg) {
    lp__call call;
    int status = lp__call_begin(&pool, &call);
    if (status)
        return status;
    status = lp_join(pool, a, a_arg, b, b_arg);
    lp__call_end(&call);
    return status;
}

LP_FLAT int lp_join(lp_pool *pool, lp_fn *a, void *a_arg, lp_fn *b, void *b_arg) {
    if (!a || !b)
        return LP_ERR_INVALID;
    lp__thread_state *thread = lp__working_thread(lp__pool_or_default(pool));
    return thread ? join(thread, a, a_arg, b, b_arg) : join_from_outside(pool, a, a_arg, b, b_arg);
}
