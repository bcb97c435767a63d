/* Sealing fuses the connected steps of a layer, and never makes a cycle. The layer here is a fake.
 */
#include "pool/layer.h"
#include "support/fixture.h"

#include <stdlib.h>

SUITE("batches of plans")

enum { MOST_STEPS = 200, MOST_PARENTS = 3, CPU = 0 };

static lp_plan *plan;
static int step_count, batches, dropped_batches, dropped_steps, builds_until_error = -1;

/* Plain, so TSan checks the order. */
static struct step {
    lp_task *handle;
    struct step *parents[MOST_PARENTS];
    int key, batch, runs, cleanups, status;
} steps[MOST_STEPS];

struct batch {
    size_t count;
    struct step *steps[];
};

static int run_step(void *arg) {
    struct step *step = arg;
    step->runs++;
    for (int i = 0; i < MOST_PARENTS; i++)
        EXPECT(!step->parents[i] || step->parents[i]->runs == step->runs);
    return 0;
}

static int run_batch(void *arg) {
    const struct batch *batch = arg;
    for (size_t i = 0; i < batch->count; i++)
        run_step(batch->steps[i]);
    return 0;
}

static int submit_batch(void *batch, const lp__step_start *start, lp_task **out) {
    return lp_submit(start->pool, run_batch, batch, OPTIONS(.group = start->group), out);
}

static int build(const lp__batch_step *given, size_t count, void **out) {
    if (builds_until_error-- == 0)
        return LP_ERR_MEMORY;
    struct batch *batch = *out = malloc(sizeof *batch + count * sizeof(struct step *));
    batch->count = count;
    batches++;
    for (size_t i = 0; i < count; i++) {
        struct step *step = batch->steps[i] = given[i].data;
        step->batch = batches;
        EXPECT_EQ(step->key, batch->steps[0]->key);
        uint32_t inside = 0;
        for (int k = 0; k < MOST_PARENTS; k++)
            if (step->parents[k] && step->parents[k]->batch == batches)
                EXPECT(given[given[i].parents[inside++]].data == step->parents[k]);
        EXPECT_EQ(given[i].parent_count, inside);
    }
    return 0;
}

static void drop_batch(void *batch) {
    dropped_batches++;
    free(batch);
}

static void drop_step(void *step) {
    dropped_steps += step != NULL;
}

static void note_status(void *step, int status) {
    ((struct step *)step)->cleanups++;
    ((struct step *)step)->status = status;
}

static bool only_in_chains;

static struct step *add(int key, struct step *a, struct step *b, struct step *c) {
    static const lp__step_type type = {submit_batch, drop_step, build, drop_batch};
    static const char keys[4];
    if (!plan)
        EXPECT_OK(lp_plan_create(pool, &plan));
    struct step *step = &steps[step_count++];
    *step = (struct step){.parents = {a, b, c}, .key = key};
    const lp_task_options *options =
        OPTIONS(AFTER(a ? a->handle : NULL, b ? b->handle : NULL, c ? c->handle : NULL),
                .cleanup = note_status, .plan = plan);
    const lp__step_kind kind = {
        .type = &type, .data = step, .key = &keys[key], .only_in_chains = only_in_chains};
    EXPECT_OK(key == CPU ? lp_submit(pool, run_step, step, options, &step->handle)
                         : lp__plan_record(pool, &kind, step, options, &step->handle));
    return step;
}

#define ADD(...) ADD_4(__VA_ARGS__, NULL, NULL, NULL, NULL)
#define ADD_4(key, a, b, c, ...) add(key, a, b, c)

/* Returns the number of batches. */
static int run_twice_and_release(void) {
    lp_task *run;
    EXPECT_OK(lp_plan_submit(plan, NULL, NULL));
    EXPECT_OK(lp_plan_submit(plan, NULL, &run));
    lp_plan_release(plan);
    EXPECT_OK(wait_and_release(run));
    for (int i = 0; i < step_count; i++) {
        EXPECT(steps[i].runs == 2 && steps[i].cleanups == 2 && steps[i].status == 0);
        dropped_steps -= steps[i].key != CPU;
        lp_release(steps[i].handle);
    }
    EXPECT(dropped_batches == batches && dropped_steps == 0);
    int made = batches;
    plan = NULL;
    step_count = batches = dropped_batches = 0;
    return made;
}

SHAPE_TEST(connected_steps_of_one_key_make_one_batch, NO_WORKERS) {
    struct step *top = ADD(1, ADD(CPU));
    ADD(CPU, ADD(1, ADD(1, top), ADD(1, top), ADD(1)));
    EXPECT_EQ(run_twice_and_release(), 1);
    ADD(1, ADD(1, ADD(1)), ADD(CPU, ADD(CPU)));
    EXPECT_EQ(run_twice_and_release(), 1);
}

SHAPE_TEST(steps_stay_apart_without_an_edge_or_a_common_key, NO_WORKERS) {
    ADD(1);
    ADD(2, ADD(1));
    EXPECT_EQ(run_twice_and_release(), 3);
}

SHAPE_TEST(a_way_round_through_other_work_splits_a_batch, NO_WORKERS) {
    struct step *first = ADD(1, ADD(1));
    ADD(1, ADD(1, first, ADD(CPU, first)));
    EXPECT_EQ(run_twice_and_release(), 2);
}

SHAPE_TEST(a_fan_stays_open_if_only_chains_may_fuse, NO_WORKERS) {
    only_in_chains = true;
    struct step *top = ADD(1, ADD(1));
    ADD(1, ADD(1, ADD(1, top)), ADD(1, top));
    EXPECT_EQ(run_twice_and_release(), 4);
}

SHAPE_TEST(a_failed_build_leaves_the_plan_open, NO_WORKERS) {
    struct step *last = ADD(2, ADD(1));
    builds_until_error = 1;
    EXPECT_EQ(lp_plan_submit(plan, NULL, NULL), LP_ERR_MEMORY);
    EXPECT_EQ(dropped_batches, 1);
    ADD(2, last);
    EXPECT_EQ(run_twice_and_release(), 1 + 2);
}

static struct step *recent_step(unsigned *seed, int reach) {
    int back = rand_r(seed) % reach;
    return back < step_count && rand_r(seed) % 3 ? &steps[step_count - 1 - back] : NULL;
}

POOL_TEST(random_graphs_run_in_order) {
    for (unsigned graph = 0; graph < SCALED(400); graph++) {
        unsigned seed = graph * SHAPES + (unsigned)variant;
        int reach = 1 + rand_r(&seed) % 20, keys = 2 + rand_r(&seed) % 3;
        for (int left = 1 + rand_r(&seed) % MOST_STEPS; left; left--) {
            struct step *a = recent_step(&seed, reach), *b = recent_step(&seed, reach);
            int key = a && rand_r(&seed) % 2 ? a->key : rand_r(&seed) % keys;
            add(key, a, b, recent_step(&seed, reach));
        }
        run_twice_and_release();
    }
}
