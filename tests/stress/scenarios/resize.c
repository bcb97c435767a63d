/* Several threads, and tasks too, resize the pool while it is busy. Leaving workers must strand no
 * task, and the last size must hold. */
#include "stress/scenario.h"

#define BATCH 16

static void resize_somehow(test_pool *pool, rng *random) {
    unsigned most = pool->threads + 1;
    pool_resize(pool, rng_one_in(random, 3) ? 1 : 1 + rng_spread(random, most - 1));
}

static void work_and_resize(probe *self, size_t begin, size_t end) {
    (void)end;
    rng random = {self->plan.number + begin};
    /* These stay in the worker's own queue, which it may be about to leave. */
    for (unsigned i = rng_range(&random, 0, 3); i; i--) {
        task_plan child = small_task(self->plan.pool, &random);
        child.detached = true;
        probe_submit(&child);
    }
    if (rng_one_in(&random, 64))
        resize_somehow(self->plan.pool, &random);
}

static void load_and_resize(void *pool, unsigned member, rng *random) {
    (void)member;
    for (unsigned batches = UNDER_TSAN ? 8 : 24; batches; batches--) {
        probe *batch[BATCH];
        for (unsigned i = 0; i < BATCH; i++) {
            task_plan task = small_task(pool, random);
            task.body = work_and_resize;
            batch[i] = probe_submit(&task);
            if (rng_one_in(random, BATCH))
                resize_somehow(pool, random);
        }
        bool helping = rng_one_in(random, 2);
        for (unsigned i = 0; i < BATCH; i++) {
            if (helping)
                probe_wait(batch[i]);
            else
                probe_watch(batch[i]);
            probe_release(batch[i]);
        }
    }
}

void scenario_resize(unsigned threads, rng *random) {
    test_pool *pool = open_varied_pool(threads, random);
    run_team(rng_range(random, 1, 3), load_and_resize, pool, random);
    pool_resize(pool, pool->threads);
    EXPECT(lp_pool_threads(pool->pool), (int)pool->threads);
    meet_every_worker(pool, pool->threads, random);
}
