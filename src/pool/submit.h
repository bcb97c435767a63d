/* Turns a request into a task: checks it, lays out its record, and links it to its parents.
 * Everything that can fail comes before the first step that another thread can see. */
#pragma once

#include "pool/sched/state.h"

/* lp__admit_from_outside, with the usual case inline. */
static inline int lp__admit(lp_pool **pool) {
    lp_pool *known = lp__pool_or_default(*pool), *given = *pool;
    if (known && lp__load(&known->state, LP_RELAXED) == LP_POOL_OPEN) {
        lp__count_submit_outside(&known->tasks);
        if (lp__state_of(known) == LP_POOL_OPEN) {
            *pool = known;
            return 0;
        }
        lp__finished_outside(known);
    }
    int error = lp__admit_from_outside(&given);
    *pool = given;
    return error;
}

/* Creates a loop for lp_for, whose parents have finished. It is born claimed. If there is no memory
 * for it but it fits in `spare`, it lives there and stays on the caller. */
int lp__submit_in_place(lp_pool *pool, size_t count, lp_range_fn *run, void *arg,
                        const lp_task_options *options, lp__loop *spare, lp_task **out);

/* Submits a strand of a plan's run, from inside that run: an untracked member of `group` with a
 * copy of `arg`. It follows `parent`, which may be NULL, but takes no failure from it. */
int lp__submit_strand(lp_pool *pool, lp_fn *run, void *arg, size_t size, lp_group *group,
                      lp_task *parent);

/* Checks a caller's options, and points `*options` at a struct of our size, or leaves it NULL. */
int lp__task_options_read(const lp_task_options **options, size_t size, lp_task_options *scratch);
