/* lp_for: a loop that its caller starts and waits for. */
#include "pool/loop/call.h"
#include "pool/loop/loop.h"
#include "pool/plan/record.h"
#include "pool/sched/finish.h"
#include "pool/submit.h"

/* The parents come first, so that the caller is there to start the loop. It inherits their failure
 * like any task; the barrier only lets one wait help with all of them. */
static int await_parents(lp_pool *pool, const lp_task_options *options) {
    lp_task_options parents = {.after = options->after,
                               .after_count = options->after_count,
                               .group = &lp__no_scope,
                               .order_only = options->order_only};
    lp_task *barrier;
    int error = lp_submit(pool, NULL, NULL, &parents, &barrier);
    if (!error)
        error = lp__wait_related(barrier);
    lp_release(barrier);
    return error;
}

/* The other threads usually end within a moment of us, and helping them would only disturb them. */
static LP_RARE void await_the_others(lp_task *task) {
    for (uint64_t start = lp__rough_ns(); lp__rough_ns() - start < LP_PAYING_STEAL_NS;
         lp__cpu_relax())
        if (lp__node_is_finished(&task->node))
            return;
    lp__wait_related(task);
}

/* `caller` is the frame that has called lp_for, or NULL. Its waiters can follow it to the loop. */
static int run_in_place(lp__thread_state *thread, lp_task *task, const lp__frame *caller) {
    lp__task_begin(task);
    lp__activity activity = {.outer = &activity, .frame = caller, .task = task};
    bool is_followed = caller && !lp__loop_of(task)->stays_on_caller;
    lp__loop_start(thread, lp__loop_of(task), NULL,
                   is_followed ? &activity : NULL); /* it has no handle, so no children */
    if (!lp__node_is_finished(&task->node))
        await_the_others(task);
    if (activity.outer != &activity) /* a loop that has nothing to run does not begin it */
        lp__activity_end(&activity);
    int status = lp__task_status(task) ? lp__task_observe(task) : 0;
    lp__task_release(task);
    return status;
}

int lp_for_sized(lp_pool *pool, size_t count, lp_range_fn *run, void *arg,
                 const lp_task_options *options, size_t size) {
    lp_task_options scratch;
    int error = !run      ? LP_ERR_INVALID
                : options ? lp__task_options_read(&options, size, &scratch)
                          : 0;
    if (error)
        return error;
    if (options && options->plan)
        return lp__plan_refuse(LP_ERR_INVALID, options, "a call that waits cannot be recorded");
    const lp__frame *caller = lp__own_frame;
    if (options && options->group && (error = lp__pool_from_scope(&pool, options->group)))
        return error;
    lp__call call;
    if ((error = lp__call_begin(&pool, &call)))
        return error;
    lp__loop spare;
    lp_task *task;
    int status = options && options->after_count ? await_parents(pool, options) : 0;
    if (status == 0)
        status = lp__submit_in_place(pool, count, run, arg, options, &spare, &task);
    if (status == 0) {
        lp__loop_of(task)->starter_has_mode = call.visit.borrowed;
        status = run_in_place(call.visit.thread, task, caller);
    }
    lp__call_end(&call);
    return status;
}
