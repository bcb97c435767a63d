/* A scene is a tree of objects. Loading one submits its parts and waits for them, waits for
 * textures that it shares with others, and builds its hierarchy with joins and loops. */
#include "stress/oracle.h"
#include "stress/scenario.h"

#define TEXTURES 12
#define MAX_PARTS 5
#define DEPTH_MASK 7u /* a probe's number is its seed, with the levels below it in these bits */

typedef struct scene {
    test_pool *pool;
    probe *textures[TEXTURES];
} scene;

static task_plan nested(scene *world, body_fn *body, unsigned depth, rng *random) {
    task_plan plan = {.pool = world->pool, .body = body, .data = world};
    plan.number = (rng_next(random) & ~(uint64_t)DEPTH_MASK) | depth;
    return plan;
}

static void split_bounds(probe *self, size_t begin, size_t end) {
    (void)end;
    rng random = {self->plan.number + begin};
    unsigned depth = self->plan.number & DEPTH_MASK;
    task_plan halves =
        nested(self->plan.data, depth ? split_bounds : NULL, depth ? depth - 1 : 0, &random);
    halves.kind = depth ? PROBE_JOIN : PROBE_LOOP;
    halves.units = rng_range(&random, 1, 40);
    probe_run(&halves);
}

static void wait_for_parts(probe *const *parts, unsigned count, probe *group, rng *random) {
    if (group)
        probe_wait_group(group, parts, count);
    unsigned first = rng_range(random, 0, count - 1);
    for (unsigned i = 0; i < count; i++) {
        probe *part = parts[(first + i) % count];
        probe_wait(part);
        probe_release(part);
    }
}

static void load_object(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    scene *world = self->plan.data;
    rng random = {self->plan.number};
    unsigned depth = self->plan.number & DEPTH_MASK;
    if (rng_one_in(&random, 3))
        probe_wait(world->textures[rng_range(&random, 0, TEXTURES - 1)]);
    if (!depth) {
        task_plan mesh = nested(world, split_bounds, rng_spread(&random, 2), &random);
        mesh.kind = PROBE_JOIN;
        if (rng_one_in(&random, 3))
            probe_run(&mesh);
        return;
    }
    probe *parts[MAX_PARTS], *group = rng_one_in(&random, 4) ? probe_group() : NULL;
    unsigned count = rng_range(&random, 1, MAX_PARTS);
    for (unsigned i = 0; i < count; i++) {
        probe *after[] = {i && rng_one_in(&random, 3) ? parts[i - 1] : NULL,
                          world->textures[rng_range(&random, 0, TEXTURES - 1)]};
        task_plan part = nested(world, load_object, depth - 1, &random);
        plan_vary(&part, &random);
        part.group = group;
        part.after = after;
        part.after_count = rng_range(&random, 0, 2);
        parts[i] = probe_submit(&part);
    }
    wait_for_parts(parts, count, group, &random);
}

static void load_scene(void *shared, unsigned member, rng *random) {
    (void)member;
    scene world = {.pool = shared};
    for (unsigned load = 0; load < (UNDER_TSAN ? 2 : 8); load++) {
        for (unsigned i = 0; i < TEXTURES; i++) {
            task_plan texture = nested(&world, split_bounds, rng_range(random, 0, 1), random);
            texture.kind = rng_one_in(random, 4) ? PROBE_MANUAL : PROBE_CALL;
            texture.after = world.textures;
            texture.after_count = i && rng_one_in(random, 3) ? i : 0;
            world.textures[i] = probe_submit(&texture);
        }
        task_plan root = nested(&world, load_object, rng_range(random, 2, 5), random);
        probe *loading = probe_submit(&root);
        if (!world.pool->no_workers && rng_one_in(random, 2))
            probe_watch(loading);
        EXPECT(probe_wait(loading), 0);
        wait_for_parts(world.textures, TEXTURES, NULL, random);
    }
}

void scenario_loading(unsigned threads, rng *random) {
    pool_plan plan = pool_vary(threads, random);
    plan.no_workers = rng_one_in(random, 10);
    run_team(rng_range(random, 1, 3), load_scene, pool_open(&plan), random);
}
