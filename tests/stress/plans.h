/* Plans under the oracle. Each run gets a probe of its own for each step, which the step finds
 * through the run's values. So the oracle checks a step as it would that task, and a run that saw
 * another's values would run a probe twice.
 *
 * Two probes stand for a run. Its entry has the run's parents, and is a parent of the first steps.
 * The other has all the steps as parents, and holds the handle. */
#ifndef STRESS_PLANS_H
#define STRESS_PLANS_H

#include "stress/files.h"

#define MAX_STEP_PARENTS 6

typedef struct test_plan test_plan;

typedef struct step_design {
    /* A call, loop, barrier or manual task; a write if it is PROBE_FOREIGN. It has `after_count`
     * and `order_only`, but no `after` or group. A step with a status fails in some of the runs. */
    task_plan task;
    unsigned after[MAX_STEP_PARENTS]; /* earlier steps */
    test_plan *inner;                 /* if set, the step is a barrier that runs this plan */
    write_source source;
} step_design;

/* With `in_turn`, submitters take turns, and all runs write the same files. Such a plan cannot be
 * a step. `steps` must last for the round. */
test_plan *plan_record(test_pool *pool, step_design *steps, unsigned count, bool in_turn,
                       rng *random);

/* Submits a run with the options of `run`, from any thread. Its steps get numbers made from
 * `run.number`, and run their bodies only `with_bodies`. */
probe *plan_submit(test_plan *plan, task_plan run, bool with_bodies);

void plan_release(test_plan *plan);

/* Checks that the round's plans were freed, once its pools are destroyed. */
void plans_audit(void);

#endif
