/* The runs of a plan. Each is a manual task, whose inner group holds its strands and the tasks of
 * its steps, and which follows the run before it by an edge that only orders. */
#include "pool/plan/seal.h"
#include "pool/plan/strand.h"
#include "pool/submit.h"

#include <string.h>

/* The argument of a run's task. Its values follow it, if it has any. All fixed. */
typedef struct run_head {
    alignas(max_align_t) lp_plan *plan; /* a reference, until the cleanup */
    lp_cleanup_fn *cleanup;
    size_t values_size;
    void *watched;
    bool is_nested; /* `watched` belongs to the run of which this one is a step */
    /* Only for the submitter, who releases them: the plan's reference to the run before, and one to
     * this run if it is watched. A step may have released the user's by then. */
    lp_task *previous, *own;
} run_head;

/* The task aligns its copy only as far as the size of the whole asks. */
_Static_assert(sizeof(run_head) % LP_CACHE_LINE == 0, "the head keeps the values' alignment");

static const char run_tag;

static int start_run(void *arg, lp_task *task) {
    const run_head *head = arg;
    if (head->values_size)
        memcpy(lp__load(&head->plan->values, LP_RELAXED), head + 1, head->values_size);
    return lp__strands_start(head->plan, task, head->watched);
}

static void clean_up(void *arg, int status) {
    run_head *head = arg;
    if (head->cleanup)
        head->cleanup(head->values_size ? head + 1 : NULL, status);
    if (head->watched && !head->is_nested)
        head->plan->watcher->ended(head->watched, status);
    lp_plan_release(head->plan);
}

static int seal(lp_plan *plan) {
    pthread_mutex_lock(&plan->lock);
    int error = plan->replays ? 0 : lp__plan_seal(plan);
    pthread_mutex_unlock(&plan->lock);
    return error;
}

/* ---- Submitting ---- */

struct lp__run_request {
    lp_pool *pool; /* it has counted the run, so that nothing under a lock logs */
    run_head *head;
    const lp__interceptor *next;
};

static int submit_in_order(const lp__run_request *request, lp_task_options options, lp_task **out) {
    lp_plan *plan = request->head->plan;
    lp__ownership ownership = {.tag = &run_tag, .what = "run of a plan"};
    int error = lp_group_create(&ownership.inner);
    if (error)
        return error;
    options.arg_size = sizeof(run_head) + request->head->values_size;
    options.cleanup = clean_up;
    ownership.inner->series = &plan->series;
    lp__plan_retain(plan);
    pthread_mutex_lock(&plan->lock);
    ownership.ordered_after = plan->last_run;
    ownership.second_handle = &plan->last_run;
    error = lp__submit_owned(request->pool, start_run, request->head, &options, &ownership, out);
    if (!error && request->head->watched)
        lp_retain(request->head->own = plan->last_run);
    pthread_mutex_unlock(&plan->lock);
    if (error) {
        lp_group_release(ownership.inner);
        lp_plan_release(plan);
    } else {
        request->head->previous = ownership.ordered_after;
    }
    return error;
}

int lp__run_submit(const lp__run_request *request, const lp_task_options *options, lp_task **out) {
    const lp__interceptor *next = request->next;
    if (!next)
        return submit_in_order(request, *options, out);
    return next->call(next->data, &(lp__run_request){request->pool, request->head, next->next},
                      options, out);
}

static int submit_watched(lp_pool *pool, run_head *head, const lp_task_options *options,
                          lp_task **out) {
    const lp__run_watcher *watcher = head->is_nested ? NULL : head->plan->watcher;
    if (watcher && !(head->watched = watcher->begin(!out)))
        return LP_ERR_MEMORY;
    lp_task *detached = NULL;
    int error = lp__run_submit(&(lp__run_request){pool, head, head->plan->interceptors}, options,
                               out ? out : &detached);
    if (watcher)
        watcher->submitted(head->watched, error ? NULL : head->own);
    lp_release(detached);
    lp_release(head->own);
    return error;
}

/* The task copies one run of bytes, so the head and the values are put together first. Releasing
 * may run a callback, so it is left until no layer holds a lock. */
static int submit_admitted(lp_pool *pool, lp_plan *plan, const void *values, void *watched,
                           const lp_task_options *options, lp_task **out) {
    size_t size = values ? plan->values_size : 0;
    run_head *head = lp__scratch_new(sizeof *head + size);
    if (!head)
        return LP_ERR_MEMORY;
    *head = (run_head){.plan = plan,
                       .cleanup = options->cleanup,
                       .values_size = size,
                       .watched = watched,
                       .is_nested = watched != NULL};
    if (values)
        memcpy(head + 1, values, size);
    lp__plan_retain(plan); /* a step of this run may release it before we are done */
    int error = seal(plan);
    if (!error)
        error = submit_watched(pool, head, options, out);
    lp_release(head->previous);
    lp__scratch_free(head, sizeof *head + size);
    lp_plan_release(plan);
    return error;
}

/* A run that is a step takes its place in the order only when that step starts. It would wait for
 * ever behind an earlier run that has the outer run as a prerequisite. */
static int check_parents(lp_plan *plan, const lp_task_options *options) {
    if (lp__load(&plan->outer_steps, LP_RELAXED))
        for (size_t i = 0; i < options->after_count; i++)
            if (options->after[i])
                return lp__plan_refuse(LP_ERR_STATE, options,
                                       "a plan that is a step of another takes no parents; make it "
                                       "the only step of a new plan, and give them to that");
    return lp__check_no_step_is_parent(options);
}

static int submit_run(lp_pool *pool, lp_plan *plan, const void *values, void *watched,
                      const lp_task_options *options, lp_task **out) {
    int error = check_parents(plan, options);
    if (error || (error = lp__pool_from_scope(&pool, options->group)))
        return error;
    bool is_outside = !lp__working_thread(lp__pool_or_default(pool));
    if (is_outside && (error = lp__admit(&pool)))
        return error;
    error = submit_admitted(pool, plan, values, watched, options, out);
    if (is_outside)
        lp__finished_outside(pool);
    return error;
}

lp_task *lp__plan_last_run(lp_plan *plan) {
    pthread_mutex_lock(&plan->lock);
    lp_task *run = plan->last_run;
    lp_retain(run);
    pthread_mutex_unlock(&plan->lock);
    return run;
}

/* ---- A run as a step of another plan ---- */

static int submit_nested(void *data, const lp__step_start *start, lp_task **out) {
    lp_plan *plan = data;
    const lp_task_options options = {
        .group = start->group, .name = start->name, .priority = start->priority};
    return submit_run(plan->pool ? plan->pool : start->pool, plan, start->arg, start->watched,
                      &options, out);
}

static void drop_nested(void *data) {
    lp_plan *plan = data;
    lp__fetch_sub(&plan->outer_steps, 1, LP_RELAXED);
    lp_plan_release(plan);
}

static unsigned depth_of(lp_plan *plan) {
    pthread_mutex_lock(&plan->lock);
    unsigned depth = plan->inner_depth + 1;
    pthread_mutex_unlock(&plan->lock);
    return depth;
}

static void note_inner_depth(lp_plan *outer, unsigned depth) {
    pthread_mutex_lock(&outer->lock);
    if (outer->inner_depth < depth)
        outer->inner_depth = depth;
    pthread_mutex_unlock(&outer->lock);
}

/* The inner plan is sealed first, so no plan can come to contain itself. */
static int record_run(lp_plan *plan, const void *values, lp_task_options options, lp_task **out) {
    static const lp__step_type nested = {.submit = submit_nested, .drop = drop_nested};
    if (options.plan == plan)
        return lp__plan_refuse(LP_ERR_INVALID, &options, "a plan cannot be a step of itself");
    int error = seal(plan);
    if (error)
        return error;
    if (plan->interceptors)
        return lp__plan_refuse(LP_ERR_INVALID, &options,
                               "a plan with ordered buffers cannot be a step of another");
    unsigned depth = depth_of(plan);
    if (depth >= LP_MAX_PLAN_DEPTH)
        return lp__plan_refuse(LP_ERR_LIMIT, &options, "plans are nested too deeply");
    options.arg_size = values ? plan->values_size : 0;
    const lp__step_work work = {.layer = {.type = &nested, .data = plan, .watcher = plan->watcher}};
    lp__plan_retain(plan);
    lp__fetch_add(&plan->outer_steps, 1, LP_RELAXED);
    if ((error = lp__step_record(NULL, &work, (void *)values, &options, out)))
        drop_nested(plan);
    else
        note_inner_depth(options.plan, depth);
    return error;
}

/* ---- The calls ---- */

static int clear_if_refused(int error, lp_task **out) {
    if (error && out)
        *out = NULL;
    return error;
}

static int check_and_submit(lp_plan *plan, const void *values, const lp_task_options *given,
                            size_t size, lp_task **out) {
    lp_task_options options = {0};
    int error = lp__task_options_read(&given, size, &options);
    if (error)
        return error;
    if (!plan || (given && given->arg_size))
        return LP_ERR_INVALID;
    if (plan->epoch != lp__fork_epoch)
        return LP_ERR_FORKED;
    given = given ? given : &options;
    return given->plan ? record_run(plan, values, *given, out)
                       : submit_run(plan->pool, plan, values, NULL, given, out);
}

int lp_plan_submit_sized(lp_plan *plan, const lp_task_options *options, size_t size,
                         lp_task **out) {
    return clear_if_refused(check_and_submit(plan, NULL, options, size, out), out);
}

int lp_plan_submit_values_sized(lp_plan *plan, const void *values, size_t values_size,
                                const lp_task_options *options, size_t size, lp_task **out) {
    if (!plan || !values)
        return clear_if_refused(LP_ERR_INVALID, out);
    /* acquire: from lp_plan_values. */
    if (!lp__load(&plan->values, LP_ACQUIRE) || values_size != plan->values_size)
        return clear_if_refused(
            lp__plan_refuse(LP_ERR_INVALID, NULL, "a run's values must have the size of the block"),
            out);
    return clear_if_refused(check_and_submit(plan, values, options, size, out), out);
}

int lp__plan_record(lp_pool *pool, const lp__step_kind *kind, void *arg,
                    const lp_task_options *options, lp_task **out) {
    lp_task_options unused;
    int error = lp__task_options_read(&options, sizeof *options, &unused);
    if (!error)
        error = lp__step_record(pool, &(lp__step_work){.layer = *kind}, arg, options, out);
    return clear_if_refused(error, out);
}
