/* A scenario is the middle of a round: it opens pools and uses them, and need not clean up. To add
 * one, define it in a file in scenarios/ and add its row to scenarios.def. */
#ifndef STRESS_SCENARIO_H
#define STRESS_SCENARIO_H

#include "stress/round.h"

typedef void scenario_fn(unsigned threads, rng *random);

/* The self-test is the same harness with another table. */
#ifndef SCENARIO_TABLE
#define SCENARIO_TABLE "stress/scenarios.def"
#endif

#define SCENARIO(name, summary) scenario_fn scenario_##name;
#include SCENARIO_TABLE
#undef SCENARIO

/* The busiest scenarios divide their work by this, so that rounds stay short. */
#define SLOWDOWN (UNDER_TSAN ? 16 : 1)

static inline test_pool *open_varied_pool(unsigned threads, rng *random) {
    pool_plan plan = pool_vary(threads, random);
    return pool_open(&plan);
}

/* A call or a short loop, with its options set at random. */
static inline task_plan small_task(test_pool *pool, rng *random) {
    task_plan plan = {.pool = pool, .number = rng_next(random)};
    if (rng_one_in(random, 4)) {
        plan.kind = PROBE_LOOP;
        plan.units = rng_range(random, 1, 16);
        plan.grain = rng_range(random, 0, 2);
    }
    plan_vary(&plan, random);
    return plan;
}

/* Returns once all the workers of a pool of `threads` have been inside its tasks at the same time.
 * Nobody helps, so it hangs if one stays asleep. */
void meet_every_worker(test_pool *pool, unsigned threads, rng *random);

#endif
