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

static LP_RARE int await_thief(lp__join_half *stolen) {
    lp__wait_run(&(lp__wait){
        .done = is_done, .arg = stolen, .waiters = &stolen->done.waiters, .half = stolen});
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
                   lp__ready_offer_half(thread, &second.entry);
    int a_status = a(a_arg);
    int b_status = !offered || take_back(thread, &second, position) ? second.run(second.arg)
                                                                    : await_thief(&second);
    return a_status ? a_status : b_status;
}

/* ---- In a scope ---- */

typedef struct scoped_half {
    lp_fn *run;
    void *arg;
    lp__frame *caller;
    int status;
} scoped_half;

static int run_unless_cancelled(void *arg) {
    scoped_half *half = arg;
    return lp__group_is_cancelled(half->caller->scope) ? LP_ERR_CANCELLED : half->run(half->arg);
}

/* The frame makes the half a part of the join's caller, and not of the loop. */
static int run_as_block(void *halves, size_t index, size_t end) {
    (void)end;
    scoped_half *half = (scoped_half *)halves + index;
    lp__frame frame;
    lp__frame_enter(&frame, lp__own_frame->thread, NULL, half->caller);
    half->status = run_unless_cancelled(half);
    lp__frame_leave(&frame);
    return 0;
}

/* A deque knows no priorities, so a join that has one runs as a loop of two blocks. */
static LP_RARE int join_in_scope(lp__thread_state *thread, lp_fn *a, void *a_arg, lp_fn *b,
                                 void *b_arg) {
    scoped_half halves[] = {{a, a_arg, lp__own_frame, LP_ERR_CANCELLED},
                            {b, b_arg, lp__own_frame, LP_ERR_CANCELLED}};
    if (lp__inherited_priority() == LP_PRIORITY_NORMAL ||
        lp_for(thread->pool, 2, run_as_block, halves, &(lp_task_options){.grain = 1}) ==
            LP_ERR_MEMORY)
        return join(thread, run_unless_cancelled, &halves[0], run_unless_cancelled, &halves[1]);
    return halves[0].status ? halves[0].status : halves[1].status;
}

/* ---- The call ---- */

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
    if (!thread)
        return join_from_outside(pool, a, a_arg, b, b_arg);
    return lp__own_frame->scope ? join_in_scope(thread, a, a_arg, b, b_arg)
                                : join(thread, a, a_arg, b, b_arg);
}
