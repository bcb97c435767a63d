/* Several threads weave kernels, copies, stream callbacks and CPU tasks into graphs over all the
 * devices, and cancel some. */
#include "stress/gpus.h"
#include "stress/oracle.h"
#include "stress/scenario.h"

enum { WINDOW = 4, STEPS = 250, MAX_FAULTS = 12 };

typedef struct loom {
    test_pool *pool;
    test_gpus *gpus;
    unsigned faults; /* that the first thread injects */
    bool sticky;     /* the last of them is */
} loom;

/* A failure spreads to every dependant, so now and then a task has no parent. */
static probe *add_task(const loom *shared, probe *const *recent, probe *group, rng *random) {
    probe *after[] = {recent[rng_range(random, 0, WINDOW - 1)],
                      recent[rng_range(random, 0, WINDOW - 1)]};
    task_plan plan = small_task(shared->pool, random);
    plan.after = after;
    plan.after_count = rng_one_in(random, 4) ? 0 : 1 + rng_one_in(random, 3);
    plan.group = rng_one_in(random, 8) ? group : NULL;
    plan.status = rng_one_in(random, 100) ? (int)rng_range(random, 1, MAX_PLANNED_STATUS) : 0;
    return rng_one_in(random, 5) ? probe_submit(&plan)
                                 : gpus_submit(shared->gpus, plan, rng_next(random));
}

static void weave(void *arg, unsigned member, rng *random) {
    const loom *shared = arg;
    probe *recent[WINDOW] = {0}, *group = probe_group();
    unsigned faults = member == 0 ? shared->faults : 0, wait_every = 4 + rng_spread(random, 255);
    for (unsigned step = 0; step < STEPS; step++) {
        probe *task = add_task(shared, recent, group, random);
        probe_release(recent[step % WINDOW]);
        recent[step % WINDOW] = task;
        if (rng_one_in(random, 100))
            probe_cancel(task);
        if (step == STEPS * 3 / 4 && rng_one_in(random, 3))
            probe_cancel(group);
        if (faults && rng_one_in(random, STEPS / MAX_FAULTS))
            gpus_inject(--faults == 0 && shared->sticky, rng_next(random));
        if (rng_one_in(random, wait_every))
            probe_wait(task);
    }
    probe_watch(recent[0]);
    probe_wait_group(group, NULL, 0);
}

static void run_loom(unsigned threads, unsigned faults, rng *random) {
    loom shared = {.pool = open_varied_pool(threads, random), .sticky = rng_one_in(random, 2)};
    shared.gpus = gpus_open(shared.pool, random);
    while (shared.faults < faults && gpus_plan_fault())
        shared.faults++;
    run_team(1 + rng_spread(random, 3), weave, &shared, random);
    if (rng_one_in(random, 3))
        pool_destroy_busy(shared.pool);
}

void scenario_gpu(unsigned threads, rng *random) {
    run_loom(threads, 0, random);
}

void scenario_gpu_faults(unsigned threads, rng *random) {
    run_loom(threads, 1 + rng_spread(random, MAX_FAULTS - 1), random);
}

void scenario_gpu_plans(unsigned threads, rng *random) {
    pool_plan plan = pool_vary(threads, random);
    plan.no_workers = rng_one_in(random, 8);
    test_gpus *gpus = gpus_open(pool_open(&plan), random);
    unsigned faults = 0,
             wanted = rng_one_in(random, 2) ? 1 + rng_spread(random, MAX_FAULTS - 1) : 0;
    while (faults < wanted && gpus_plan_fault())
        faults++;
    gpus_replay(gpus, faults, random);
}
