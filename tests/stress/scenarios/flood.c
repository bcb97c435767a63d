/* Volume: tiny tasks that overflow the queues and recycle records as fast as they can. */
#include "stress/scenario.h"

#define TASKS (32000 / SLOWDOWN)

/* In each of these, a probe's number is how many tasks it is still to make. */

static void spawn(probe *self, body_fn *body, uint64_t descendants) {
    task_plan child = {
        .pool = self->plan.pool, .body = body, .number = descendants, .detached = true};
    child.cleanup = descendants % 8 == 1;
    probe_submit(&child);
}

static void grow_tree(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    uint64_t left = self->plan.number / 2, right = self->plan.number - left;
    if (left)
        spawn(self, grow_tree, left - 1);
    if (right)
        spawn(self, grow_tree, right - 1);
}

static void grow_fan(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    for (uint64_t i = 0; i < self->plan.number; i++)
        spawn(self, NULL, i);
}

/* Each task follows two of the last few. */
static void grow_braid(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    probe *recent[4] = {0};
    for (uint64_t i = 0; i < self->plan.number; i++) {
        probe *after[] = {recent[i % 4], recent[scramble(i) % 4]};
        recent[i % 4] =
            probe_submit(&(task_plan){.pool = self->plan.pool, .after = after, .after_count = 2});
        probe_release(after[0]);
    }
}

static void grow_joins(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    task_plan halves = {.kind = PROBE_JOIN, .pool = self->plan.pool, .body = grow_joins};
    if (!self->plan.number)
        return;
    halves.number = (self->plan.number - 1) / 2;
    probe_run(&halves);
}

static void flood(void *pool, unsigned member, rng *random) {
    (void)member;
    static body_fn *const shapes[] = {grow_tree, grow_fan, grow_braid, grow_joins};
    for (unsigned made = 0; made < TASKS;) {
        task_plan root = {.pool = pool, .number = rng_range(random, 1, TASKS / 8)};
        root.body = shapes[rng_range(random, 0, COUNT_OF(shapes) - 1)];
        made += (unsigned)root.number;
        if (rng_one_in(random, 3)) {
            root.body(&(probe){.plan = root}, 0, 1); /* from outside the pool */
            continue;
        }
        probe *task = probe_submit(&root);
        if (rng_one_in(random, 2))
            probe_wait(task);
    }
}

void scenario_flood(unsigned threads, rng *random) {
    run_team(1 + rng_spread(random, 3), flood, open_varied_pool(threads, random), random);
}
