/* Long loops and growing groups, from more callers than have a resident thread state. In some
 * rounds the pool is resized meanwhile, so that workers leave with blocks and credit. */
#include "stress/scenario.h"
#include "stress/workloads.h"

#define MOST_CALLERS 9

typedef struct crowd {
    test_pool *pool;
    body_fn *work; /* a probe's number seeds it */
    unsigned turns;
    bool resizes;
} crowd;

static void take_turns(void *shared, unsigned member, rng *random) {
    (void)member;
    const crowd *all = shared;
    for (unsigned turn = 0; turn < all->turns; turn++) {
        task_plan plan = {.pool = all->pool, .body = all->work, .number = rng_next(random)};
        probe *task = rng_one_in(random, 3) ? probe_submit(&plan) : NULL;
        if (all->resizes && rng_one_in(random, 3))
            pool_resize(all->pool, rng_range(random, 1, all->pool->threads));
        if (!task)
            all->work(&(probe){.plan = plan}, 0, 1);
        else if (rng_one_in(random, 2))
            probe_wait(task);
        else
            probe_watch(task);
        probe_release(task);
    }
}

static void run_crowd(body_fn *work, unsigned turns, unsigned threads, rng *random) {
    unsigned callers = rng_one_in(random, 3) ? 1 : rng_range(random, 2, MOST_CALLERS);
    crowd all = {open_varied_pool(threads, random), work, turns / callers, rng_one_in(random, 3)};
    run_team(callers, take_turns, &all, random);
}

static void run_loops(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    rng random = {self->plan.number};
    (rng_one_in(&random, 8) ? nest_long_loops : repeat_long_loop)(self->plan.pool, &random);
}

void scenario_loops(unsigned threads, rng *random) {
    run_crowd(run_loops, UNDER_TSAN ? 27 : 90, threads, random);
}

static void run_group(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    rng random = {self->plan.number};
    grow_group(self->plan.pool, rng_one_in(&random, 6) ? 2000 : 1 + rng_spread(&random, 200),
               &random);
}

void scenario_groups(unsigned threads, rng *random) {
    run_crowd(run_group, UNDER_TSAN ? 18 : 45, threads, random);
}
