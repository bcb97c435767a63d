#include "pool/plan/step.h"

#include "pool/task/frame.h"
#include "pool/task/group.h"
#include "pool/task/track.h"

#include <string.h>

/* ---- Failures: the run keeps the first, and the log gets the others ---- */

LP_RARE int lp__step_fail(lp_plan *plan, lp_task *self, uint32_t number, int status) {
    lp__task_fail(self, status, 0, NULL);
    lp__step_label label;
    lp__loose_failure failure = lp__failure_extract(self, lp__step_name(plan, number, &label));
    if (lp__flag_raise(&plan->run.has_failed))
        plan->run.failure = failure;
    else
        lp__failure_log(failure);
    return failure.status;
}

/* ---- Arguments and cleanups, which a batch has for each of its steps ---- */

static void copy_arg(lp__step *step) {
    if (step->arg_size)
        memcpy(step->arg, step->original, step->arg_size);
}

static void clean_up(lp__step *step, lp_task *self, int status) {
    if (!step->cleanup)
        return;
    lp__frame frame;
    lp__frame_enter(&frame, lp__own_frame->thread, self, NULL);
    frame.is_cleanup = true;
    frame.scope = NULL;
    step->cleanup(step->work.layer.cleanup_arg ? step->work.layer.cleanup_arg : step->arg, status);
    lp__frame_leave(&frame);
}

static void begin(lp_plan *plan, lp__step *step) {
    copy_arg(step);
    if (step->batch && step->batch->has_chores)
        for (uint32_t i = 1; i < step->batch->count; i++)
            copy_arg(&plan->steps[step->batch->steps[i]]);
}

static int end(lp_plan *plan, lp__step *step, lp_task *self, int status) {
    clean_up(step, self, status);
    if (step->batch && step->batch->has_chores)
        for (uint32_t i = 1; i < step->batch->count; i++)
            clean_up(&plan->steps[step->batch->steps[i]], self, status);
    return status;
}

/* ---- Steps that are tasks ---- */

static uint32_t steps_in(const lp__step *step) {
    return step->batch ? step->batch->count : 1;
}

static lp__step *step_of(lp_plan *plan, lp__step *first, uint32_t index) {
    return index ? &plan->steps[first->batch->steps[index]] : first;
}

/* The tasks have no edges of their own, so the trace is told the plan's. `task` is NULL for a step
 * that is skipped. */
static LP_RARE void trace_edges(lp_plan *plan, lp__step *first, lp_task *task) {
    uint64_t own = lp__task_number(task);
    for (uint32_t index = 0; index < steps_in(first); index++) {
        lp__step *step = step_of(plan, first, index);
        step->trace_number = own;
        for (uint32_t i = 0; own && i < step->parent_count; i++) {
            uint32_t parent = plan->parents[step->first_parent + i] & ~LP_ORDER_ONLY;
            uint64_t other = plan->steps[parent].trace_number;
            if (other && other != own)
                lp__record_edge(other, own);
        }
    }
}

static int submit(lp_plan *plan, lp_task *self, uint32_t number, lp_task **out) {
    const lp__step *step = &plan->steps[number];
    const lp__step_work *work = &step->work;
    lp__step_label label;
    const lp__step_start start = {step->pool ? step->pool : self->pool,
                                  step->arg,
                                  plan->run.group,
                                  lp__step_name(plan, number, &label),
                                  step->priority ? step->priority : self->entry.priority,
                                  plan->run.watched};
    if (work->layer.type)
        return work->layer.type->submit(step->batch ? step->batch->data : work->layer.data, &start,
                                        out);
    const lp_task_options options = {.grain = step->grain,
                                     .group = start.group,
                                     .name = start.name,
                                     .priority = start.priority,
                                     .concurrency = step->concurrency};
    if (work->kind == LP_TASK_LOOP)
        return lp_submit_for(start.pool, work->count, work->run.range, step->arg, &options, out);
    if (work->kind == LP_TASK_MANUAL)
        return lp_submit_manual(start.pool, work->run.start, step->arg, &options, out);
    return lp_submit(start.pool, work->run.plain, step->arg, &options, out);
}

static bool needs_task(const lp_plan *plan, const lp__step *step, const lp_task *self) {
    return step->work.kind != LP_TASK_PLAIN || step->work.layer.type || plan->run.is_traced ||
           (step->pool && step->pool != self->pool) ||
           (step->priority && step->priority != self->entry.priority);
}

int lp__step_begin(lp_plan *plan, lp_task *self, uint32_t number, int skip, lp_task **task) {
    lp__step *step = &plan->steps[number];
    *task = NULL;
    begin(plan, step);
    int status = skip;
    if (!skip) {
        if (needs_task(plan, step, self))
            status = submit(plan, self, number, task);
        else if (step->work.run.plain)
            status = step->work.run.plain(step->arg);
        if (status || lp__load(&self->status, LP_RELAXED))
            status = lp__step_fail(plan, self, number, status);
        else if (step->cleanup && lp__task_is_cancelled(self))
            status = LP_ERR_CANCELLED;
    }
    if (plan->run.is_traced)
        trace_edges(plan, step, *task);
    return *task ? 0 : end(plan, step, self, status);
}

int lp__step_collect(lp_plan *plan, lp_task *self, uint32_t number, lp_task *task) {
    int status = lp__task_status(task);
    if (status && lp__flag_raise(&plan->run.has_failed))
        plan->run.failed_task = task;
    else
        lp__task_release(task);
    return end(plan, &plan->steps[number], self, status);
}
