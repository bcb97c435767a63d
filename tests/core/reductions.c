/* A reduction has one shape at every pool size, and accounts for each value that it makes. */
#include "support/fixture.h"

#include <errno.h>
#include <stdlib.h>

SUITE("reductions")

/* ---- The shape ---- */

/* Neither commutative nor associative, so that any other tree gives another number. */
static uint64_t mix(uint64_t left, uint64_t right) {
    uint64_t mixed = (left ^ left >> 29) * 0x9e3779b97f4a7c15 + right * 3;
    return mixed ^ mixed >> 32;
}

static int hash_block(void *arg, size_t begin, size_t end, void *value) {
    *(uint64_t *)value = mix(begin, end);
    return succeed(arg);
}

static int hash_pair(void *arg, void *left, void *right) {
    *(uint64_t *)left = mix(*(uint64_t *)left, *(uint64_t *)right);
    return succeed(arg);
}

static const lp_reducer hashing = {sizeof(uint64_t), hash_block, hash_pair, NULL};

/* As pool.h words it. */
static uint64_t hash_level_by_level(size_t count, size_t grain) {
    grain = grain ? grain : count / 1024 + (count % 1024 != 0);
    size_t n = count / grain + (count % grain != 0);
    uint64_t *values = calloc(n, sizeof *values);
    for (size_t i = 0; i < n; i++)
        values[i] = mix(i * grain, i + 1 < n ? (i + 1) * grain : count);
    for (; n > 1; n = (n + 1) / 2)
        for (size_t i = 0; i < n; i += 2)
            values[i / 2] = i + 1 < n ? mix(values[i], values[i + 1]) : values[i];
    uint64_t root = values[0];
    free(values);
    return root;
}

static void check_shape(size_t count, size_t grain) {
    uint64_t root;
    EXPECT_OK(lp_reduce(pool, count, &hashing, NULL, &root, OPTIONS(.grain = grain)));
    EXPECT_EQ(root, hash_level_by_level(count, grain));
}

POOL_TEST(the_tree_depends_only_on_the_count_and_the_grain) {
    static const size_t counts[] = {127, 128, 129, 257, 1023, 1025, 2049, SCALED(100000) + 3};
    static const size_t grains[] = {0, 1, 3, 64, SIZE_MAX};
    for (size_t count = 1; count < 40; count++)
        check_shape(count, 1);
    for (size_t c = 0; c < LENGTH(counts); c++)
        for (size_t g = 0; g < LENGTH(grains); g++)
            check_shape(counts[c], grains[g]);
    check_shape(SIZE_MAX, 0);
    check_shape(SIZE_MAX, (size_t)3 << 60);
}

SHAPE_TEST(bad_requests_are_refused_and_no_units_leave_the_result_alone, TWO_THREADS) {
    static const lp_reducer partial[] = {
        {0, hash_block, hash_pair, NULL}, {8, NULL, hash_pair, NULL}, {8, hash_block, NULL, NULL}};
    uint64_t root = 5;
    for (size_t i = 0; i < LENGTH(partial); i++)
        EXPECT_EQ(lp_reduce(pool, 9, &partial[i], NULL, &root, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_reduce(pool, 9, NULL, NULL, &root, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_reduce(pool, 9, &hashing, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_reduce(pool, 9, &hashing, &root, &root, OPTIONS(.arg_size = 8)), LP_ERR_INVALID);
    EXPECT_EQ(lp_reduce(pool, 9, &hashing, NULL, &root, OPTIONS(.cleanup = never_clean)),
              LP_ERR_INVALID);
    EXPECT_EQ(lp_reduce(pool, SIZE_MAX, &hashing, NULL, &root, OPTIONS(.grain = 1)), LP_ERR_LIMIT);
    EXPECT_OK(lp_reduce(pool, 0, &hashing, NULL, &root, NULL));
    EXPECT_EQ(root, 5);
}

/* ---- Values ---- */

struct range {
    struct range *self; /* NULL once dropped */
    size_t begin, end;
};

static counter alive, most_alive, calls;
static long troubled_call = -1; /* counting both kinds */
static lp_fn *trouble;
static size_t value_size = sizeof(struct range);

static int count_towards_trouble(void *arg) {
    return atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed) == troubled_call
               ? trouble(arg)
               : 0;
}

static int make_range(void *arg, size_t begin, size_t end, void *value) {
    int status = count_towards_trouble(arg);
    if (status)
        return status;
    EXPECT_EQ((uintptr_t)value % 64, 0);
    memset(value, 1, value_size);
    *(struct range *)value = (struct range){value, begin, end};
    long now = atomic_fetch_add_explicit(&alive, 1, memory_order_relaxed) + 1;
    if (now > atomic_load_explicit(&most_alive, memory_order_relaxed))
        atomic_store_explicit(&most_alive, now, memory_order_relaxed);
    return 0;
}

static int append_range(void *arg, void *left, void *right) {
    struct range *a = left, *b = right;
    EXPECT(a->self == a && b->self == b && a->end == b->begin);
    a->end = b->end;
    return count_towards_trouble(arg);
}

static void drop_range(void *value) {
    struct range *range = value;
    EXPECT(range->self == range);
    range->self = NULL;
    atomic_fetch_sub_explicit(&alive, 1, memory_order_relaxed);
}

/* Returns the status, having checked that nothing but a whole result is left. */
static int reduce_ranges(size_t count, lp_task_options options) {
    const lp_reducer ranges = {value_size, make_range, append_range, drop_range};
    struct range *root = aligned_alloc(64, (value_size + 63) / 64 * 64);
    options.grain = 1;
    calls = 0;
    int status = lp_reduce(pool, count, &ranges, options.group, root, &options);
    if (status == 0) {
        EXPECT(root->begin == 0 && root->end == count);
        drop_range(root);
    }
    EXPECT_EQ(alive, 0);
    free(root);
    return status;
}

POOL_TEST(few_values_are_alive_at_once) {
    EXPECT_OK(reduce_ranges(SCALED(1000000), (lp_task_options){0}));
    EXPECT_LE(most_alive, 64 * shape_threads(variant));
}

POOL_TEST(values_can_be_large) {
    value_size = 300000;
    EXPECT_OK(reduce_ranges(37, (lp_task_options){0}));
}

static int fail_quietly(void *arg) {
    lp_fail(FAILURE, 0, NULL);
    return succeed(arg);
}

static int cancel_group(void *group) {
    return lp_group_cancel(group);
}

static void trouble_calls_in_turn(lp_fn *cause, int wanted) {
    static const long counts[] = {1, 13, 2500};
    trouble = cause;
    for (size_t c = 0; c < LENGTH(counts); c++)
        for (troubled_call = 2 * counts[c] - 2; troubled_call >= 0;
             troubled_call -= 1 + counts[c] / 8) {
            lp_task_options options = {0};
            EXPECT_OK(lp_group_create(&options.group));
            EXPECT_EQ(reduce_ranges(counts[c], options), wanted);
            EXPECT_EQ(lp_group_wait(options.group), wanted);
            EXPECT(shape_threads(variant) > 1 || calls <= troubled_call + 13);
            lp_group_release(options.group);
        }
}

POOL_TEST(a_failure_or_a_cancel_anywhere_stops_it_and_drops_every_value) {
    trouble_calls_in_turn(fail_plainly, FAILURE);
    trouble_calls_in_turn(fail_quietly, FAILURE);
    trouble_calls_in_turn(cancel_group, LP_ERR_CANCELLED);
}

POOL_TEST(a_failed_parent_skips_it) {
    lp_task *parent = SUBMIT(pool, fail_plainly, NULL);
    EXPECT_EQ(reduce_ranges(100, (lp_task_options){AFTER(parent)}), FAILURE);
    EXPECT_EQ(calls, 0);
}

/* ---- Running out of memory ---- */

static counter refused_request = -1, requests;

int __real_posix_memalign(void **out, size_t alignment, size_t size);

int __wrap_posix_memalign(void **out, size_t alignment, size_t size) {
    bool refused = size >= 100000 && requests++ == refused_request;
    return refused ? ENOMEM : __real_posix_memalign(out, alignment, size);
}

POOL_TEST(no_memory_for_a_value_is_an_error) {
    value_size = 100000;
    for (refused_request = 0; refused_request < 12; refused_request++) {
        requests = 0;
        EXPECT_EQ(reduce_ranges(13, (lp_task_options){0}), LP_ERR_MEMORY);
    }
    uint64_t root;
    lp_reducer huge = {SIZE_MAX, hash_block, hash_pair, NULL};
    EXPECT_EQ(lp_reduce(pool, 2, &huge, NULL, &root, NULL), LP_ERR_MEMORY);
}
