/* Each job is a small graph in a group. It is cancelled before it can start, in part or as a whole
 * while it runs, from outside or by one of its own tasks. */
#include "stress/oracle.h"
#include "stress/scenario.h"

#define JOB_SIZE 24

static void cancel_own_group(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    probe_cancel(self->plan.group);
    EXPECT(lp_cancelled(), true);
}

static void submit_job(test_pool *pool, probe *gate, probe *group, probe **job, rng *random) {
    for (unsigned i = 0; i < JOB_SIZE; i++) {
        task_plan task = small_task(pool, random);
        probe *after[] = {gate, i ? job[rng_range(random, 0, i - 1)] : NULL};
        if (rng_one_in(random, 8))
            task.kind = rng_one_in(random, 2) ? PROBE_MANUAL : PROBE_GATE;
        if (rng_one_in(random, 64))
            task.body = cancel_own_group;
        task.status = rng_one_in(random, 32) ? (int)rng_range(random, 1, MAX_PLANNED_STATUS) : 0;
        task.group = group;
        task.after = after;
        task.after_count = rng_range(random, 1, 2);
        job[i] = probe_submit(&task);
    }
}

/* The gate is shut, so none of them may ever run. */
static void cancel_in_time(probe *group, probe **job, rng *random) {
    bool whole = rng_one_in(random, 3);
    if (whole)
        probe_cancel(group);
    for (unsigned i = 0; i < JOB_SIZE; i++) {
        if (!whole && !rng_one_in(random, 8))
            continue;
        if (!whole)
            probe_cancel(job[i]);
        /* A gate may have had its lp_complete already. */
        poke(&job[i]->doomed, job[i]->plan.kind != PROBE_GATE);
    }
}

static void cancel_while_running(probe *group, probe **job, rng *random) {
    for (unsigned shots = rng_range(random, 1, 4); shots; shots--) {
        linger_ns(rng_spread(random, 20000));
        probe_cancel(rng_one_in(random, 4) ? group : job[rng_range(random, 0, JOB_SIZE - 1)]);
    }
}

/* It takes no parent, and a cancel is all that can end it. */
static void cancel_long_loop(test_pool *pool, rng *random) {
    task_plan endless = {.kind = PROBE_LOOP, .pool = pool, .units = LP_MAX_BLOCKS, .grain = 1};
    plan_vary(&endless, random);
    probe *loop = probe_submit(&endless);
    linger_ns(rng_spread(random, 200000));
    probe_cancel(loop);
    EXPECT(probe_wait(loop), LP_ERR_CANCELLED);
}

static void run_jobs(void *pool, unsigned member, rng *random) {
    for (unsigned jobs = UNDER_TSAN ? 20 : 100; jobs; jobs--) {
        probe *job[JOB_SIZE], *group = probe_group();
        task_plan shut = {.kind = PROBE_GATE, .pool = pool, .completion = COMPLETE_NEVER};
        probe *gate = probe_submit(&shut);
        submit_job(pool, gate, group, job, random);
        if (rng_one_in(random, 3))
            cancel_in_time(group, job, random);
        probe_complete(gate);
        probe_release(gate);
        cancel_while_running(group, job, random);
        if (rng_one_in(random, 3))
            probe_watch(job[JOB_SIZE - 1]);
        probe_wait_group(group, job, JOB_SIZE);
        for (unsigned i = 0; i < JOB_SIZE; i++) {
            EXPECT(probe_poll(job[i]), true);
            probe_release(job[i]);
        }
        if (member == 0 && rng_one_in(random, 16))
            cancel_long_loop(pool, random);
    }
}

void scenario_cancel(unsigned threads, rng *random) {
    run_team(rng_range(random, 1, 3), run_jobs, open_varied_pool(threads, random), random);
}
