/* A pool is destroyed while its tasks are still submitting more, with manual tasks that nobody will
 * complete, with parents and children in another pool, and with other threads waiting on it. */
#include "stress/scenario.h"

#define TASKS 48

typedef struct doomed_pool {
    test_pool *pool;
    probe *tasks[TASKS];
} doomed_pool;

static void breed(probe *self, size_t begin, size_t end) {
    (void)end;
    rng random = {self->plan.number};
    if (begin)
        return;
    /* Fewer than one child on average, so each line dies out. */
    for (unsigned i = rng_one_in(&random, 4) ? 3 : 0; i; i--) {
        task_plan child = small_task(self->plan.pool, &random);
        child.body = breed;
        child.detached = rng_one_in(&random, 2);
        probe *task = probe_submit(&child);
        if (!child.detached && rng_one_in(&random, 2))
            probe_wait(task);
    }
}

static void fill(doomed_pool *victim, test_pool *neighbour, rng *random) {
    for (unsigned i = 0; i < TASKS; i++) {
        task_plan task = small_task(rng_one_in(random, 6) ? neighbour : victim->pool, random);
        task.body = task.pool == victim->pool ? breed : NULL;
        if (task.pool == victim->pool && rng_one_in(random, 5)) {
            task.kind = rng_one_in(random, 2) ? PROBE_MANUAL : PROBE_GATE;
            task.completion = (completion)rng_range(random, 0, task.kind == PROBE_GATE ? 2 : 1);
        }
        task.after = &victim->tasks[i ? rng_range(random, 0, i - 1) : 0];
        task.after_count = i && rng_one_in(random, 2);
        victim->tasks[i] = probe_submit(&task);
    }
}

static void destroy_or_wait(void *shared, unsigned member, rng *random) {
    doomed_pool *victim = shared;
    if (member == 0) {
        linger_ns(rng_spread(random, 100000));
        pool_destroy_busy(victim->pool);
    }
    for (unsigned i = 0; i < TASKS; i++) {
        probe *task = victim->tasks[rng_range(random, 0, TASKS - 1)];
        if (member == 0 && task->plan.pool == victim->pool)
            EXPECT(probe_poll(task), true);
        else if (rng_one_in(random, 4))
            probe_wait_for(task, rng_spread(random, 50000));
        else
            probe_wait(task);
    }
}

void scenario_destroy(unsigned threads, rng *random) {
    test_pool *neighbour = open_varied_pool(2, random);
    for (unsigned lives = 1 + (UNDER_TSAN ? 16 : 40) / (threads + 1); lives; lives--) {
        pool_plan plan = pool_vary(threads, random);
        plan.no_workers = rng_one_in(random, 8);
        plan.use_default = !plan.no_workers && rng_one_in(random, 4);
        doomed_pool victim = {.pool = pool_open(&plan)};
        fill(&victim, neighbour, random);
        run_team(rng_range(random, 1, 3), destroy_or_wait, &victim, random);
    }
}
