/* lp_scan. */
#include "support/fixture.h"

#include <pool/algorithm.h>

SUITE("scans")

/* A value is the stretch of units that it covers, so only neighbours in order can be combined. */
typedef struct stretch {
    _Alignas(32) size_t begin;
    size_t end;
} stretch;

static counter live, written, calls;
static long fatal_call = -1;
static lp_group *cancelled;

static int next_status(void) {
    if (atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed) != fatal_call)
        return 0;
    return cancelled ? lp_group_cancel(cancelled) : FAILURE;
}

static int make(void *grain, size_t begin, size_t end, void *value) {
    EXPECT(begin % (size_t)grain == 0 && end - begin <= (size_t)grain &&
           (uintptr_t)value % 32 == 0);
    int status = next_status();
    if (!status) {
        *(stretch *)value = (stretch){begin, end};
        atomic_fetch_add_explicit(&live, 1, memory_order_relaxed);
    }
    return status;
}

static int combine(void *arg, const void *left, void *right) {
    (void)arg;
    const stretch *before = left;
    EXPECT_EQ(before->end, ((stretch *)right)->begin);
    ((stretch *)right)->begin = before->begin;
    return next_status();
}

static int write_block(void *arg, size_t begin, size_t end, const void *before) {
    (void)arg;
    const stretch *prefix = before;
    EXPECT(prefix ? prefix->begin == 0 && prefix->end == begin : begin == 0);
    atomic_fetch_add_explicit(&written, (long)(end - begin), memory_order_relaxed);
    return next_status();
}

static void drop(void *value) {
    EXPECT(((stretch *)value)->end);
    ((stretch *)value)->end = 0;
    live--;
}

static const lp_scanner stretches = {sizeof(stretch), make, combine, write_block, drop};

POOL_TEST(each_block_is_written_once_with_all_that_comes_before_it) {
    static const size_t cases[][3] = {
        /* count, grain, the grain that is used */
        {0, 0, 256},  {1, 0, 256},  {257, 0, 256}, {1025 * 1024, 0, 1025},  {9000001, 0, 4096},
        {1024, 1, 1}, {1025, 1, 1}, {5000, 3, 3},  {10, SIZE_MAX, SIZE_MAX}};
    for (size_t run = 0; run < 4 * LENGTH(cases); run++) {
        const size_t *given = cases[run / 4];
        stretch total = {7, 7};
        written = live = 0;
        EXPECT_OK(lp_scan(pool, given[0], &stretches, (void *)given[2],
                          run & 1 ? &(stretch){0} : NULL, run & 2 ? &total : NULL,
                          OPTIONS(.grain = given[1])));
        bool has_total = run & 2 && given[0];
        EXPECT(written == (long)given[0] && live == has_total);
        EXPECT(has_total ? total.begin == 0 && total.end == given[0] : total.end == 7);
    }
}

VARIANT_TEST(a_failure_or_a_cancel_at_any_point_leaves_no_value, 4) {
    lp_pool *on = new_shaped_pool(variant & 1 ? TWO_THREADS : ONE_THREAD);
    enum { COUNT = 300, CALLS = 3 * COUNT - 1 };
    for (fatal_call = CALLS - 1; fatal_call >= 0; fatal_call -= 17) {
        calls = 0;
        cancelled = variant & 2 ? new_group() : NULL;
        stretch total;
        EXPECT_EQ(lp_scan(on, COUNT, &stretches, AS_ARG(1), NULL, &total,
                          OPTIONS(.grain = 1, .group = cancelled)),
                  cancelled ? LP_ERR_CANCELLED : FAILURE);
        EXPECT_EQ(live, 0);
    }
}

static float numbers[300000];

static int add_block(void *arg, size_t begin, size_t end, void *value) {
    (void)arg;
    for (*(float *)value = 0; begin < end; begin++)
        *(float *)value += numbers[begin];
    return 0;
}

static int add(void *arg, const void *left, void *right) {
    (void)arg;
    *(float *)right += *(const float *)left;
    return 0;
}

static int write_in_place(void *arg, size_t begin, size_t end, const void *before) {
    (void)arg;
    for (float sum = *(const float *)before; begin < end; begin++)
        numbers[begin] = sum += numbers[begin];
    return 0;
}

TEST(floats_in_place_come_out_the_same_at_any_number_of_threads) {
    static float first[LENGTH(numbers)];
    for (int shape = 0; shape < SHAPES; shape++) {
        for (size_t i = 0; i < LENGTH(numbers); i++)
            numbers[i] = 1 / (float)(i % 1000 + 1);
        EXPECT_OK(lp_scan(new_shaped_pool(shape), LENGTH(numbers),
                          &(lp_scanner){sizeof(float), add_block, add, write_in_place, NULL}, NULL,
                          &(float){0}, NULL, NULL));
        for (size_t i = 0; i < LENGTH(numbers); i++)
            EXPECT(shape ? numbers[i] == first[i] : (first[i] = numbers[i]) > 0);
    }
    EXPECT(first[LENGTH(first) - 1] > 2245 && first[LENGTH(first) - 1] < 2246);
}

SHAPE_TEST(bad_arguments_are_refused, TWO_THREADS) {
    stretch value = {0};
    lp_plan *plan;
    EXPECT_OK(lp_plan_create(pool, &plan));
    EXPECT_EQ(lp_scan(pool, 9, &stretches, NULL, NULL, NULL, OPTIONS(.plan = plan)),
              LP_ERR_INVALID);
    lp_plan_release(plan);
    EXPECT_EQ(lp_scan(pool, 9, NULL, NULL, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_scan(pool, 9, &stretches, NULL, &value, &value, NULL), LP_ERR_INVALID);
    lp_scanner bad = stretches;
    bad.size = SIZE_MAX;
    EXPECT_EQ(lp_scan(pool, 9, &bad, NULL, NULL, NULL, NULL), LP_ERR_MEMORY);
    bad.write = NULL;
    EXPECT_EQ(lp_scan(pool, 9, &bad, NULL, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(calls, 0);
}
