/* Viewports over a background job. Each pass is a tree of nested work in a scope of its own, and
 * follows the last, which is usually cancelled. Only a cancel ends the job, so a pass that nobody
 * helps with hangs unless the job gives way. */
#include "stress/oracle.h"
#include "stress/scenario.h"

#define DEPTH 4

static body_fn branch;

/* A plan's `data` is the number of levels that are still to come. */
static task_plan branch_plan(test_pool *pool, uintptr_t depth, rng *random) {
    task_plan plan = small_task(pool, random);
    plan.units = 1 + plan.units % 4;
    plan.body = branch;
    plan.data = (void *)depth;
    plan.status = rng_one_in(random, 64) ? (int)rng_range(random, 1, MAX_PLANNED_STATUS) : 0;
    plan.detached = true;
    return plan;
}

static void run_in_place(task_plan plan, rng *random) {
    plan.kind = rng_one_in(random, 2) ? PROBE_JOIN : PROBE_LOOP;
    plan.form = plan.kind == PROBE_LOOP ? (loop_form)rng_range(random, 0, 2) : LOOP_OF_RANGES;
    plan.grain = 1;
    plan.cleanup = false;
    plan.copy = 0;
    probe_run(&plan);
}

static void run_in_group(task_plan plan, rng *random) {
    lp_priority priority = (lp_priority)rng_range(random, 0, 2);
    plan.group =
        rng_one_in(random, 3) ? probe_group() : probe_scope(NULL, priority, rng_one_in(random, 4));
    probe *member = probe_submit(&plan);
    if (rng_one_in(random, 8))
        probe_cancel(plan.group);
    if (!rng_one_in(random, 4))
        probe_wait_group(plan.group, &member, 1);
}

static void branch(probe *self, size_t begin, size_t end) {
    (void)end;
    rng random = {self->plan.number + begin};
    uintptr_t depth = (uintptr_t)self->plan.data;
    if (!depth) {
        int slot = probe_blocking_begin();
        linger_ns(rng_spread(&random, 20000));
        probe_blocking_end(slot);
        return;
    }
    task_plan plan = branch_plan(self->plan.pool, depth - 1, &random);
    unsigned roll = rng_range(&random, 0, 3);
    if (roll < 2)
        run_in_place(plan, &random);
    else if (roll == 2)
        run_in_group(plan, &random);
    else
        probe_submit(&plan);
}

static void show_passes(void *pool, unsigned member, rng *random) {
    (void)member;
    probe *last = NULL;
    for (unsigned passes = UNDER_TSAN ? 20 : 60; passes; passes--) {
        task_plan plan = branch_plan(pool, DEPTH, random);
        plan.group = probe_scope(pool, (lp_priority)rng_range(random, 0, 1), false);
        plan.after = &last;
        plan.after_count = plan.order_only = 1;
        plan.detached = plan.background = false;
        probe *pass = probe_submit(&plan);
        probe_release(last);
        last = pass;
        linger_ns(rng_spread(random, 400000));
        if (rng_one_in(random, 4))
            probe_wait_group_related(plan.group, &pass, 1);
        else
            probe_cancel(plan.group);
    }
    probe_wait_related(last);
    probe_release(last);
}

/* ---- The job ---- */

static void idle_or_nest(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    task_plan inner = self->plan;
    inner.group = NULL;
    if (inner.number--)
        probe_run(&inner);
    else
        sleep_ns((uint64_t)20000 * inner.pool->threads); /* so that a big pool leaves some CPU */
}

static probe *start_job(test_pool *pool, rng *random) {
    task_plan job = {.kind = PROBE_LOOP, .pool = pool, .body = idle_or_nest, .endless = true};
    job.units = LP_MAX_BLOCKS;
    job.grain = 1;
    job.number = rng_range(random, 0, 2); /* the loops inside it */
    job.concurrency = rng_range(random, 0, 2);
    job.group = probe_scope(pool, LP_PRIORITY_BACKGROUND, false);
    return probe_submit(&job);
}

void scenario_scopes(unsigned threads, rng *random) {
    pool_plan plan = pool_vary(threads, random);
    plan.slots = 0;
    plan.spares = (int)rng_range(random, 8, 24); /* a nested loop needs one to give way */
    test_pool *pool = pool_open(&plan);
    probe *job = start_job(pool, random);
    for (unsigned probes = 8; probes; probes--) {
        linger_ns(rng_spread(random, 400000));
        task_plan other = small_task(pool, random);
        other.background = false;
        probe_watch(probe_submit(&other));
    }
    run_team(rng_range(random, 1, 3), show_passes, pool, random);
    probe_cancel(job->plan.group);
    EXPECT(probe_wait_group(job->plan.group, &job, 1), LP_ERR_CANCELLED);
}
