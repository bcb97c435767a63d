/* Tile loops cover their rectangle once, in aligned tiles, with all of a loop's options. */
#include "support/fixture.h"

#include <stdlib.h>

SUITE("tile loops")

enum { BLOCKING, SUBMITTED, WAYS };

static int run_tiles(int way, lp_tiling tiling, lp_tile_fn *run, void *arg,
                     const lp_task_options *options) {
    if (way == BLOCKING)
        return lp_for_tiles(pool, &tiling, run, arg, options);
    lp_task *task = AS_ARG(1);
    int error = lp_submit_tiles(pool, &tiling, run, arg, options, &task);
    EXPECT(!error != !task);
    tiling = (lp_tiling){0};
    return error ? error : wait_and_release(task);
}

struct coverage {
    lp_tiling tiling;
    size_t columns;
    unsigned char *visits; /* one for each tile */
};

static void check_side(size_t begin, size_t end, size_t step, size_t limit) {
    EXPECT(begin % step == 0 && begin < end && end <= limit);
    EXPECT(end - begin == step || (end == limit && end - begin < step));
}

static int cover(void *arg, const lp_tile *tile) {
    struct coverage *c = arg;
    const lp_tiling *t = &c->tiling;
    check_side(tile->x_begin, tile->x_end, t->tile_width, t->width);
    check_side(tile->y_begin, tile->y_end, t->tile_height, t->height);
    c->visits[tile->y_begin / t->tile_height * c->columns + tile->x_begin / t->tile_width]++;
    return 0;
}

static void check_coverage(lp_tiling tiling, size_t columns, size_t rows) {
    for (int way = 0; way < WAYS; way++) {
        struct coverage c = {tiling, columns, calloc(columns * rows + 1, 1)};
        EXPECT_OK(run_tiles(way, tiling, cover, &c, NULL));
        for (size_t i = 0; i <= columns * rows; i++)
            EXPECT_EQ(c.visits[i], i < columns * rows);
        free(c.visits);
    }
}

POOL_TEST(tiles_cover_the_rectangle_once) {
    check_coverage((lp_tiling){1920, 1080, 32, 32}, 60, 34);
    check_coverage((lp_tiling){65, 31, 8, 16}, 9, 2);
    check_coverage((lp_tiling){7, 5, 1, 1}, 7, 5);
    check_coverage((lp_tiling){3, 3, 16, SIZE_MAX}, 1, 1);
    check_coverage((lp_tiling){0, SIZE_MAX, 1, 1}, 0, 0);
    check_coverage((lp_tiling){SIZE_MAX, 0, 1, 1}, 0, 0);
    check_coverage((lp_tiling){SIZE_MAX, SIZE_MAX, SIZE_MAX - 1, (size_t)1 << 62}, 2, 4);
}

static int never_run_tile(void *arg, const lp_tile *tile) {
    return never_run_range(arg, tile->x_begin, tile->x_end);
}

static const lp_tiling four_by_four = {4, 4, 1, 1};

SHAPE_TEST(bad_requests_are_refused, TWO_THREADS) {
    const size_t half = (size_t)1 << 32;
    for (int way = 0; way < WAYS; way++) {
        lp_tile_fn *run = never_run_tile;
        EXPECT_EQ(run_tiles(way, (lp_tiling){4, 4, 0, 1}, run, NULL, NULL), LP_ERR_INVALID);
        EXPECT_EQ(run_tiles(way, (lp_tiling){4, 4, 1, 0}, run, NULL, NULL), LP_ERR_INVALID);
        EXPECT_EQ(run_tiles(way, (lp_tiling){half, half, 1, 1}, run, NULL, NULL), LP_ERR_LIMIT);
        EXPECT_EQ(run_tiles(way, (lp_tiling){65536, 65536, 1, 1}, run, NULL, NULL), LP_ERR_LIMIT);
        EXPECT_EQ(run_tiles(way, four_by_four, NULL, NULL, NULL), LP_ERR_INVALID);
        EXPECT_EQ(run_tiles(way, four_by_four, run, NULL, OPTIONS(.grain = 2)), LP_ERR_INVALID);
        EXPECT_EQ(run_tiles(way, four_by_four, run, NULL, OPTIONS(.arg_size = 8)), LP_ERR_INVALID);
        EXPECT_EQ(run_tiles(way, four_by_four, run, &way, OPTIONS(.arg_size = SIZE_MAX)),
                  LP_ERR_LIMIT);
        EXPECT_EQ(
            run_tiles(way, four_by_four, run, &way,
                      OPTIONS(.arg_size = sizeof way, .after_count = 1, .cleanup = never_clean)),
            LP_ERR_INVALID);
    }
    EXPECT_EQ(lp_for_tiles(pool, NULL, never_run_tile, NULL, NULL), LP_ERR_INVALID);
}

static size_t copied_size;
static counter copies_seen;

static void check_copy(void *arg, int status) {
    const unsigned char *bytes = arg;
    EXPECT_OK(status);
    EXPECT_EQ((uintptr_t)arg % (copied_size % 64 ? 16 : 64), 0);
    EXPECT(bytes[0] == 7 && memcmp(bytes, bytes + 1, copied_size - 1) == 0);
    copies_seen++;
}

static int check_copy_in_tile(void *arg, const lp_tile *tile) {
    (void)tile;
    check_copy(arg, 0);
    return 0;
}

POOL_TEST(the_argument_is_copied_for_tiles_and_cleanup) {
    static const size_t sizes[] = {1, 24, 64, 4096, 100000};
    static unsigned char bytes[100000];
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        lp_task *latch = LATCH(pool), *task;
        copies_seen = 0;
        memset(bytes, 7, copied_size = sizes[i]);
        EXPECT_OK(lp_submit_tiles(
            pool, &four_by_four, check_copy_in_tile, bytes,
            OPTIONS(AFTER(latch), .arg_size = sizes[i], .cleanup = check_copy), &task));
        EXPECT_OK(lp_for_tiles(pool, &four_by_four, check_copy_in_tile, bytes,
                               OPTIONS(.arg_size = sizes[i], .cleanup = check_copy)));
        memset(bytes, 0, sizes[i]);
        EXPECT_OK(lp_complete(latch, 0));
        EXPECT_OK(wait_and_release(task));
        EXPECT_EQ(copies_seen, 2 * 17);
    }
}

static int fail_in_the_second_row(void *arg, const lp_tile *tile) {
    (void)arg;
    return tile->y_begin == 1 ? FAILURE : 0;
}

POOL_TEST(a_failure_reaches_the_cleanup_and_the_caller) {
    for (int way = 0; way < WAYS; way++) {
        struct outcome outcome = {0};
        EXPECT_EQ(run_tiles(way, four_by_four, fail_in_the_second_row, &outcome,
                            OPTIONS(.cleanup = note_cleanup)),
                  FAILURE);
        EXPECT_OUTCOME(outcome, 0, FAILURE);
    }
}

static int first_waits_for_the_rest(void *done, const lp_tile *tile) {
    if (tile->x_begin == 0 && tile->y_begin == 0)
        await_count(done, 32 * 32 - 1);
    return count_call(done);
}

PARALLEL_TEST(no_tile_is_stuck_behind_a_slow_one) {
    for (int way = 0; way < WAYS; way++) {
        counter done = 0;
        EXPECT_OK(run_tiles(way, (lp_tiling){64, 64, 2, 2}, first_waits_for_the_rest, &done, NULL));
        EXPECT_EQ(done, 32 * 32);
    }
}
