/* All the submitters add children to the current parent. Now and then one of them moves on to the
 * next, and lets the old one finish while the others are still adding. */
#include "stress/scenario.h"

#define PARENTS (2048 / SLOWDOWN)

typedef struct family {
    test_pool *pools[2];
    probe *gates[PARENTS], *parents[PARENTS];
    atomic_uint current;
    unsigned brood; /* the mean number of children of a parent */
} family;

static probe *add_child(family *all, body_fn *body, bool detached, rng *random) {
    unsigned at = peek(&all->current);
    at = at < PARENTS ? at : PARENTS - 1;
    probe *after[] = {all->parents[at], all->parents[at - (at && rng_one_in(random, 2))]};
    task_plan child = {.pool = all->pools[rng_one_in(random, 8)], .body = body, .data = all};
    plan_vary(&child, random);
    child.number = rng_next(random);
    child.after = after;
    child.after_count = rng_one_in(random, 4) ? 2 : 1;
    child.detached = detached;
    return probe_submit(&child);
}

static void add_from_task(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    add_child(self->plan.data, NULL, true, &(rng){self->plan.number});
}

static void add_children(void *shared, unsigned member, rng *random) {
    (void)member;
    family *all = shared;
    while (peek(&all->current) < PARENTS) {
        add_child(all, rng_one_in(random, 8) ? add_from_task : NULL, true, random);
        unsigned at = rng_one_in(random, all->brood) ? bump(&all->current, 1) : PARENTS;
        if (at < PARENTS)
            probe_complete(all->gates[at]);
    }
    probe_watch(add_child(all, NULL, false, random));
}

void scenario_children(unsigned threads, rng *random) {
    static family all;
    all.pools[0] = open_varied_pool(threads, random);
    all.pools[1] = rng_one_in(random, 3) ? open_varied_pool(2, random) : all.pools[0];
    all.brood = rng_range(random, 2, 24);
    poke(&all.current, 0);
    for (unsigned i = 0; i < PARENTS; i++) {
        task_plan gate = {.kind = PROBE_GATE, .pool = all.pools[0], .completion = COMPLETE_NEVER};
        gate.status = rng_one_in(random, 16) ? (int)rng_range(random, 1, MAX_PLANNED_STATUS) : 0;
        all.parents[i] = all.gates[i] = probe_submit(&gate);
        task_plan parent = small_task(all.pools[0], random);
        parent.after = &all.gates[i];
        parent.after_count = 1;
        if (rng_one_in(random, 2))
            all.parents[i] = probe_submit(&parent);
    }
    run_team(rng_range(random, 2,
                       threads < 4    ? 4
                       : threads < 32 ? threads
                                      : 32),
             add_children, &all, random);
}
