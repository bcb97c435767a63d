/* lp_for_each, and tiles in three dimensions. Counts are plain memory, so TSan checks the order. */
#include "support/fixture.h"

#include <pool/algorithm.h>
#include <pool/local.h>

SUITE("series and boxes")

/* ---- Series ---- */

typedef struct series {
    size_t length, given, bad_next, bad_run; /* the last two count from 1 */
    char runs[10000];
    long by_slot[3];
} series;

static int next(void *arg, void **item) {
    series *self = arg;
    EXPECT_LE(self->given, self->length); /* it is not asked again after the end */
    if (self->given++ < self->length)
        *item = &self->runs[self->given - 1];
    return self->given == self->bad_next ? OTHER_FAILURE : 0;
}

static int run(void *arg, void *item) {
    series *self = arg;
    ++*(char *)item;
    self->by_slot[lp_loop_slot()]++;
    return (size_t)((char *)item - self->runs) + 1 == self->bad_run ? FAILURE : 0;
}

POOL_TEST(each_item_runs_once_with_a_slot_below_the_cap) {
    static const size_t lengths[] = {0, 1, 127, 128, 129, 128 + 2048, 10000};
    static const size_t grains[] = {0, 7, SIZE_MAX};
    for (size_t index = 0; index < LENGTH(grains) * LENGTH(lengths); index++) {
        series self = {.length = lengths[index / LENGTH(grains)]};
        EXPECT_OK(lp_for_each(pool, next, run, &self,
                              OPTIONS(.concurrency = 3, .grain = grains[index % LENGTH(grains)])));
        for (size_t i = 0; i < LENGTH(self.runs); i++)
            EXPECT_EQ(self.runs[i], i < self.length);
        EXPECT_EQ(self.by_slot[0] + self.by_slot[1] + self.by_slot[2], self.length);
    }
}

POOL_TEST(a_failure_of_either_callback_ends_the_walk) {
    series early = {.length = 10000, .bad_next = 5}, late = {.length = 10000, .bad_next = 3000};
    series bad_item = {.length = 10000, .bad_run = 5};
    EXPECT_EQ(lp_for_each(pool, next, run, &early, OPTIONS(.concurrency = 3)), OTHER_FAILURE);
    EXPECT_EQ(lp_for_each(pool, next, run, &late, OPTIONS(.concurrency = 3)), OTHER_FAILURE);
    EXPECT_EQ(lp_for_each(pool, next, run, &bad_item, OPTIONS(.concurrency = 3)), FAILURE);
    EXPECT(early.given == 5 && late.given == 3000 && !late.runs[2999] && bad_item.given < 3000);
    EXPECT_EQ(lp_for_each(pool, NULL, run, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_for_each(pool, next, NULL, NULL, NULL), LP_ERR_INVALID);
}

static counter has_run;

static int next_once_an_item_has_run(void *arg, void **item) {
    if (((series *)arg)->given == 1000)
        await_count(&has_run, 1);
    return next(arg, item);
}

static int note_item(void *arg, void *item) {
    (void)arg, (void)item;
    return count_call(&has_run);
}

PARALLEL_TEST(items_run_while_later_ones_are_being_fetched) {
    EXPECT_OK(
        lp_for_each(pool, next_once_an_item_has_run, note_item, &(series){.length = 2000}, NULL));
    EXPECT_EQ(has_run, 2000);
}

/* ---- Boxes ---- */

static const lp_tiling_3d box = {11, 7, 5, 4, 3, 2};
static int voxels[5][7][11];

static int add_to_voxels(void *amount, const lp_tile_3d *tile) {
    EXPECT(tile->x_begin % 4 == 0 && tile->y_begin % 3 == 0 && tile->z_begin % 2 == 0);
    for (size_t z = tile->z_begin; z < tile->z_end; z++)
        for (size_t y = tile->y_begin; y < tile->y_end; y++)
            for (size_t x = tile->x_begin; x < tile->x_end; x++)
                voxels[z][y][x] += *(int *)amount;
    return 0;
}

static void expect_voxels(void *amount, int status) {
    EXPECT_OK(status);
    for (size_t i = 0; i < 5 * 7 * 11; i++)
        EXPECT_EQ(voxels[i / 77][i / 11 % 7][i % 11], *(int *)amount);
    memset(voxels, 0, sizeof voxels);
    has_run++;
}

POOL_TEST(the_tiles_cover_the_box_once_whether_run_or_submitted) {
    int amount = 3;
    EXPECT_OK(
        lp_for_tiles_3d(pool, &box, add_to_voxels, &amount, OPTIONS(.cleanup = expect_voxels)));
    lp_task *held = LATCH(pool), *task;
    EXPECT_OK(lp_submit_tiles_3d(
        pool, &box, add_to_voxels, &amount,
        OPTIONS(AFTER(held), .arg_size = sizeof amount, .cleanup = expect_voxels), &task));
    amount = 0;
    EXPECT_OK(lp_complete(held, 0));
    EXPECT_OK(lp_wait(keep(task)));
    size_t done;
    lp_task_progress(task, &done, NULL);
    EXPECT(done == 3 * 3 * 3 && has_run == 2);
}

POOL_TEST(recorded_tiles_use_their_copy_or_the_values_of_each_run) {
    lp_plan *plan;
    void *values;
    lp_task *first, *second;
    EXPECT_OK(lp_plan_create(pool, &plan));
    EXPECT_OK(lp_plan_values(plan, sizeof(int), &values));
    EXPECT_OK(lp_submit_tiles_3d(pool, &box, add_to_voxels, &(int){100},
                                 OPTIONS(.plan = plan, .arg_size = sizeof(int)), &first));
    EXPECT_OK(lp_submit_tiles_3d(pool, &box, add_to_voxels, values,
                                 OPTIONS(.plan = plan, AFTER(keep(first)), .arg_size = sizeof(int)),
                                 NULL));
    EXPECT_EQ(lp_for_tiles_3d(pool, &box, add_to_voxels, values, OPTIONS(.plan = plan)),
              LP_ERR_INVALID);
    for (int amount = 1; amount <= 3; amount++) {
        EXPECT_OK(lp_plan_submit_values(plan, &amount, sizeof amount, NULL, &second));
        expect_voxels(&(int){100 + amount}, wait_and_release(second));
    }
    lp_plan_release(plan);
}

SHAPE_TEST(an_empty_box_runs_nothing_and_a_bad_one_is_refused, TWO_THREADS) {
    static const struct {
        lp_tiling_3d tiling;
        int status;
    } cases[] = {{{SIZE_MAX, SIZE_MAX, 0, 1, 1, 1}, 0},
                 {{0, 9, 9, 1, 1, 1}, 0},
                 {{9, 9, 9, 1, 1, 0}, LP_ERR_INVALID},
                 {{2048, 2048, 1024, 1, 1, 1}, LP_ERR_LIMIT},
                 {{1 << 30, 1 << 30, 1 << 4, 1, 1, 1}, LP_ERR_LIMIT}};
    for (size_t i = 0; i < LENGTH(cases); i++)
        EXPECT_EQ(lp_for_tiles_3d(pool, &cases[i].tiling, add_to_voxels, NULL, NULL),
                  cases[i].status);
    lp_task *task = AS_ARG(1);
    EXPECT_EQ(lp_submit_tiles_3d(pool, NULL, add_to_voxels, NULL, NULL, &task), LP_ERR_INVALID);
    EXPECT(!task);
    EXPECT_EQ(lp_for_tiles_3d(pool, &box, add_to_voxels, NULL, OPTIONS(.grain = 2)),
              LP_ERR_INVALID);
}
