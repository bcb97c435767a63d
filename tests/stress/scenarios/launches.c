/* A JIT compiler's traffic: short loops, one after another, each following the last. */
#include "stress/scenario.h"

static void launch(void *pool, unsigned member, rng *random) {
    (void)member;
    unsigned wait_every = 1 + rng_spread(random, 255), max_units = 1 + rng_spread(random, 63);
    bool blocking = rng_one_in(random, 3);
    probe *previous = NULL;
    for (unsigned i = 0; i < (UNDER_TSAN ? 1500 : 8000); i++) {
        task_plan kernel = {.kind = PROBE_LOOP, .pool = pool, .grain = rng_range(random, 0, 1)};
        kernel.units = rng_range(random, 1, max_units);
        plan_vary(&kernel, random);
        kernel.after = &previous;
        kernel.after_count = previous != NULL;
        probe *next = NULL;
        if (blocking || rng_one_in(random, 64))
            EXPECT(probe_run(&kernel), 0);
        else
            next = probe_submit(&kernel);
        probe_release(previous);
        previous = next;
        if (next && i % wait_every == 0)
            EXPECT(probe_wait(next), 0);
    }
    if (previous)
        probe_watch(previous);
}

void scenario_launches(unsigned threads, rng *random) {
    run_team(1 + rng_spread(random, 3), launch, open_varied_pool(threads, random), random);
}
