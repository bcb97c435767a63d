/* Chains of tasks, each of which blocks in a region until its child has finished. Nobody helps, so
 * a vacancy that no spare fills is a hang. The pool has just enough spares and slots. */
#include "stress/scenario.h"

#define MOST_CALLERS 4
#define DEPTH 3

static body_fn block_on_child;

/* A link's `data` is the number of links that are still to come. */
static probe *submit_link(test_pool *pool, uintptr_t depth, rng *random) {
    task_plan link = small_task(pool, random);
    link.body = block_on_child;
    link.data = (void *)depth;
    link.concurrency = link.kind == PROBE_LOOP ? rng_range(random, 0, 2) : 0;
    return probe_submit(&link);
}

static void block_on_child(probe *self, size_t begin, size_t end) {
    (void)end;
    rng random = {self->plan.number + begin};
    uintptr_t depth = (uintptr_t)self->plan.data;
    if (begin || !depth) {
        int slot = probe_blocking_begin();
        linger_ns(rng_spread(&random, 20000));
        probe_blocking_end(slot);
        return;
    }
    probe *child = rng_one_in(&random, 2) ? submit_link(self->plan.pool, depth - 1, &random) : NULL;
    probe_blocking_begin();
    child = child ? child : submit_link(self->plan.pool, depth - 1, &random);
    probe_watch(child);
    probe_blocking_end(-1);
    probe_release(child);
}

static void run_chains(void *shared, unsigned member, rng *random) {
    (void)member;
    test_pool *pool = shared;
    for (unsigned chains = UNDER_TSAN ? 15 : 40; chains; chains--) {
        probe *first = submit_link(pool, rng_range(random, 1, DEPTH), random);
        if (rng_one_in(random, 8))
            pool_resize(pool, rng_range(random, 1, pool->threads));
        probe_watch(first);
        probe_release(first);
        linger_ns(rng_spread(random, 200000));
    }
}

void scenario_blocking(unsigned threads, rng *random) {
    unsigned callers = rng_range(random, 1, MOST_CALLERS), blocked = callers * DEPTH;
    pool_plan plan = pool_vary(rng_one_in(random, 2) ? threads : rng_range(random, 1, 3), random);
    /* A resize may leave all the blocked tasks to spares, and one more must run their children. */
    plan.spares = (int)blocked + 1;
    plan.slots = plan.threads + blocked + 1;
    run_team(callers, run_chains, pool_open(&plan), random);
}
