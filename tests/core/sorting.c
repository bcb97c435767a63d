/* lp_sort, lp_stable_sort and lp_partition. The linker sends the library's posix_memalign and
 * lp_for through the wrappers here. */
#include "support/fixture.h"

#include <errno.h>
#include <pool/algorithm.h>
#include <stdlib.h>

SUITE("sorting")

enum { SORT, STABLE_SORT, PARTITION, KINDS };
enum { RANDOM, FEW_KEYS, EQUAL, ASCENDING, DESCENDING, ORGAN_PIPE, LAST_MISPLACED, PATTERNS };
enum { LARGE = 40003 }; /* long enough for a sort's parallel splits */

typedef struct item {
    uint32_t key, origin;
} item;

static item items[LARGE], input[LARGE];
static size_t count, passed;

static void fill(size_t wanted, int pattern) {
    uint64_t seed = count = wanted;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t back = (uint32_t)count - i;
        const uint32_t keys[PATTERNS] = {
            random_below(&seed, 1 << 30), random_below(&seed, 7), 3, i, back,
            i < back ? i : back,          back == 1 ? 0 : i};
        items[i] = input[i] = (item){keys[pattern], i};
    }
}

/* ---- The callbacks, whose `arg` may be a hook that is called first ---- */

typedef void hook(void);

static int compare(void *first, const void *a, const void *b) {
    if (first)
        (*(hook **)first)();
    uint32_t x = ((const item *)a)->key, y = ((const item *)b)->key;
    return (x > y) - (x < y);
}

static bool is_even(void *first, const void *one) {
    if (first)
        (*(hook **)first)();
    return ((const item *)one)->key % 2 == 0;
}

static int rearrange(int kind, lp_pool *on, hook *first, const lp_task_options *options) {
    void *arg = first ? &first : NULL;
    if (kind == PARTITION)
        return lp_partition(on, items, count, sizeof *items, is_even, arg, &passed, options);
    return (kind == SORT ? lp_sort : lp_stable_sort)(on, items, count, sizeof *items, compare, arg,
                                                     options);
}

static void expect_each_once(void) {
    static bool is_seen[LARGE];
    memset(is_seen, 0, count);
    for (size_t i = 0; i < count; i++) {
        uint32_t origin = items[i].origin;
        EXPECT(origin < count && !is_seen[origin] && items[i].key == input[origin].key);
        is_seen[origin] = true;
    }
}

static void expect_done(int kind) {
    expect_each_once();
    EXPECT(kind != PARTITION || passed <= count);
    for (size_t i = 0; i < count; i++) {
        if (kind == PARTITION)
            EXPECT_EQ(is_even(NULL, &items[i]), i < passed);
        else if (i && items[i - 1].key >= items[i].key)
            EXPECT(items[i - 1].key == items[i].key &&
                   (kind == SORT || items[i - 1].origin < items[i].origin));
    }
}

/* ---- Results ---- */

VARIANT_TEST(every_pattern_comes_out_right_at_every_kind_of_length, KINDS) {
    lp_pool *on = new_shaped_pool(EIGHT_THREADS);
    static const size_t lengths[] = {127, 128, 256, 257, 511, 512, 513, 1024, 1500, 4097, LARGE};
    for (size_t index = 0; index < 40 + LENGTH(lengths); index++)
        for (int pattern = 0; pattern < PATTERNS; pattern++) {
            fill(index < 40 ? index : lengths[index - 40], pattern);
            if (UNDER_TSAN && count == LARGE && pattern > FEW_KEYS)
                continue;
            EXPECT_OK(rearrange(variant, on, NULL, NULL));
            expect_done(variant);
        }
}

VARIANT_TEST(the_order_of_equal_elements_does_not_depend_on_threads_or_a_cap, KINDS) {
    static item first[LARGE];
    for (int run = 0; run <= SHAPES; run++) {
        fill(LARGE, FEW_KEYS);
        lp_pool *on = new_shaped_pool(run < SHAPES ? run : EIGHT_THREADS);
        EXPECT_OK(rearrange(variant, on, NULL, OPTIONS(.concurrency = run < SHAPES ? 0 : 3)));
        if (run == 0)
            memcpy(first, items, sizeof items);
        EXPECT_OK(memcmp(first, items, sizeof items));
    }
}

static int compare_first_bytes(void *arg, const void *a, const void *b) {
    (void)arg;
    return *(const unsigned char *)a - *(const unsigned char *)b;
}

SHAPE_TEST(elements_of_any_size_move_whole, TWO_THREADS) {
    enum { COUNT = 700 };
    static unsigned char bytes[COUNT * 71];
    static const size_t sizes[] = {1, 3, 4, 12, 16, 31, 71};
    for (size_t run = 0; run < 2 * LENGTH(sizes); run++) {
        size_t size = sizes[run / 2];
        for (size_t i = 0; i < COUNT * size; i++)
            bytes[i] = (unsigned char)(i / size * 37 % 100 + i % size);
        EXPECT_OK((run % 2 ? lp_sort : lp_stable_sort)(pool, bytes, COUNT, size,
                                                       compare_first_bytes, NULL, NULL));
        for (size_t i = 0; i < COUNT * size; i++)
            EXPECT_EQ(bytes[i], i / size / 7 + i % size);
    }
}

SHAPE_TEST(a_long_array_has_more_than_the_smallest_blocks, TWO_THREADS) {
    enum { COUNT = 300007 };
    static unsigned char bytes[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        bytes[i] = (unsigned char)(i * i >> 7);
    size_t counts[256] = {0};
    for (size_t i = 0; i < COUNT; i++)
        counts[bytes[i]]++;
    EXPECT_OK(lp_stable_sort(pool, bytes, COUNT, 1, compare_first_bytes, NULL, NULL));
    for (size_t i = 0; i < COUNT; i++)
        EXPECT(counts[bytes[i]]-- && (!i || bytes[i - 1] <= bytes[i]));
}

/* ---- Work ---- */

static counter calls;

static void count_comparison(void) {
    atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed);
}

SHAPE_TEST(order_and_repeats_save_comparisons_and_a_partition_tests_once, TWO_THREADS) {
    static const struct {
        int kind, pattern, most_each;
    } cases[] = {{SORT, ASCENDING, 1},
                 {STABLE_SORT, EQUAL, 1},
                 {SORT, FEW_KEYS, 6},
                 {SORT, ORGAN_PIPE, 20},
                 {PARTITION, RANDOM, 1}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        fill(LARGE, cases[i].pattern);
        calls = 0;
        EXPECT_OK(rearrange(cases[i].kind, pool, count_comparison, NULL));
        EXPECT_LE(calls, cases[i].most_each * LARGE);
    }
}

/* McIlroy's adversary: a key is fixed only when it must be, and the likely pivot gets the lowest.
 */
static int compare_as_adversary(void *arg, const void *a, const void *b) {
    static uint32_t fixed = 2, candidate;
    uint32_t x = ((const item *)a)->origin, y = ((const item *)b)->origin;
    count_comparison();
    if (input[x].key == UINT32_MAX && input[y].key == UINT32_MAX)
        input[x == candidate ? x : y].key = fixed++;
    candidate = input[x].key == UINT32_MAX ? x : input[y].key == UINT32_MAX ? y : candidate;
    return compare(arg, &input[x], &input[y]);
}

SHAPE_TEST(an_adversary_cannot_make_the_sort_quadratic, ONE_THREAD) {
    fill(1 << 13, EQUAL);
    for (uint32_t i = 0; i < count; i++)
        input[i].key = i < 2 ? 1 - i : UINT32_MAX;
    EXPECT_OK(lp_sort(pool, items, count, sizeof *items, compare_as_adversary, NULL, NULL));
    EXPECT_GE(calls, 2 * 13 * count); /* it did spoil the pivots */
    EXPECT_LE(calls, 5 * 13 * count);
    for (size_t i = 0; i < count; i++)
        items[i].key = input[items[i].origin].key;
    expect_done(SORT);
}

/* ---- Nothing is lost ---- */

static int compare_at_random(void *percent, const void *a, const void *b) {
    static _Thread_local uint64_t seed;
    return a != b && random_below(&seed, 100) < AS_NUMBER(percent) ? -1 : 1;
}

SHAPE_TEST(a_comparison_that_contradicts_itself_loses_no_element, EIGHT_THREADS) {
    for (int run = 0; run < 6; run++) {
        fill(run < 2 ? LARGE : 3000, RANDOM);
        static const int percents[] = {50, 3, 100};
        EXPECT_OK((run % 2 ? lp_sort : lp_stable_sort)(
            pool, items, count, sizeof *items, compare_at_random, AS_ARG(percents[run / 2]), NULL));
        expect_each_once();
    }
}

static long fatal_call;
static lp_group *job;

static bool is_fatal(void) {
    return atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed) == fatal_call;
}

static void fail_once(void) {
    if (is_fatal())
        lp_fail(FAILURE, 5, "no such key");
}

static void cancel_once(void) {
    if (is_fatal())
        EXPECT_OK(lp_group_cancel(job));
}

static long calls_to_finish(int kind, lp_pool *on) {
    fill(3000, RANDOM);
    EXPECT_OK(rearrange(kind, on, count_comparison, NULL));
    return calls;
}

VARIANT_TEST(a_failure_at_any_point_loses_no_element_and_the_group_has_its_reason, KINDS) {
    lp_pool *on = new_shaped_pool(EIGHT_THREADS);
    for (long all = calls_to_finish(variant, on); fatal_call < all; fatal_call += all / 41) {
        fill(count, RANDOM);
        calls = 0;
        job = new_group();
        EXPECT_EQ(rearrange(variant, on, fail_once, OPTIONS(.group = job, .name = "keys")),
                  FAILURE);
        expect_each_once();
        lp_failure failure;
        EXPECT_OK(lp_group_failure(job, &failure));
        EXPECT_TEXT(failure.message, "no such key");
        EXPECT_TEXT(failure.name, "keys");
    }
}

static int rearrange_and_cancel(void *kind) {
    return rearrange((int)AS_NUMBER(kind), NULL, cancel_once, NULL);
}

VARIANT_TEST(a_cancel_of_the_group_or_the_scope_stops_it_soon_and_loses_no_element, 2 * KINDS) {
    lp_pool *on = new_shaped_pool(variant < KINDS ? ONE_THREAD : EIGHT_THREADS);
    int kind = variant % KINDS;
    for (long all = calls_to_finish(kind, on); fatal_call < all; fatal_call += all / 41) {
        fill(count, RANDOM);
        calls = 0;
        EXPECT_OK(variant < KINDS ? lp_group_create(&job)
                                  : lp_scope_create(&(lp_scope_options){.pool = on}, &job));
        EXPECT_EQ(variant < KINDS
                      ? rearrange(kind, on, cancel_once, OPTIONS(.group = job))
                      : lp_wait(SUBMIT(NULL, rearrange_and_cancel, AS_ARG(kind), .group = job)),
                  LP_ERR_CANCELLED);
        EXPECT(variant >= KINDS || calls <= fatal_call + all / 2);
        expect_each_once();
        lp_group_release(job);
    }
}

static int always_less(void *arg, size_t a, size_t b, bool *out) {
    (void)arg, (void)a, (void)b;
    *out = true;
    return 0;
}

static int sort_nothing(void *arg, size_t begin, size_t end) {
    (void)arg, (void)begin, (void)end;
    return 0;
}

static int check_sides(void *arg, size_t a, size_t a_end, size_t b, size_t b_end, size_t to) {
    (void)arg;
    size_t length = a_end - a + b_end - b, from = to < count ? count : 0;
    EXPECT(length && to + length <= 2 * count - from);
    EXPECT(a >= from && b >= from && a_end <= from + count && b_end <= from + count);
    return is_fatal() ? FAILURE : 0;
}

SHAPE_TEST(each_merge_goes_from_one_side_to_the_other_after_a_failure_too, ONE_THREAD) {
    const lp_sequence sides = {.less = always_less, .sort_few = sort_nothing, .merge = check_sides};
    count = 1100;
    for (int status = FAILURE; status; fatal_call++) {
        calls = 0;
        status = lp_stable_sort_sequence(pool, count, &sides, NULL, NULL);
        EXPECT_EQ(status, calls > fatal_call ? FAILURE : 0);
    }
}

static bool has_no_memory;

int __real_posix_memalign(void **out, size_t alignment, size_t size);
int __wrap_posix_memalign(void **out, size_t alignment, size_t size) {
    return has_no_memory ? ENOMEM : __real_posix_memalign(out, alignment, size);
}

/* Stands in for lp_for, which is refused like this when a task record cannot be had. */
static long loops_left = -1;

int __real_lp_for_sized(lp_pool *on, size_t units, lp_range_fn *run, void *arg,
                        const lp_task_options *options, size_t size);
int __wrap_lp_for_sized(lp_pool *on, size_t units, lp_range_fn *run, void *arg,
                        const lp_task_options *options, size_t size) {
    if (loops_left == 0)
        return LP_ERR_MEMORY;
    if (loops_left > 0)
        loops_left--;
    return __real_lp_for_sized(on, units, run, arg, options, size);
}

VARIANT_TEST(running_out_of_memory_at_any_point_loses_no_element, KINDS) {
    lp_pool *on = new_shaped_pool(ONE_THREAD);
    long allowed = 0;
    for (int status = LP_ERR_MEMORY; status; allowed++) {
        EXPECT_EQ(status, LP_ERR_MEMORY);
        fill(3000, RANDOM);
        loops_left = allowed;
        status = rearrange(variant, on, NULL, NULL);
        expect_each_once();
    }
    EXPECT_GE(allowed, 4);
    expect_done(variant);

    fill(3000, RANDOM);
    loops_left = -1;
    has_no_memory = true;
    EXPECT_EQ(rearrange(variant, on, NULL, NULL), variant == STABLE_SORT ? LP_ERR_MEMORY : 0);
    has_no_memory = false;
    EXPECT_EQ(memcmp(items, input, count * sizeof *items) == 0, variant == STABLE_SORT);
}

/* ---- Options ---- */

static void stay_below_two(void) {
    EXPECT_LE(++calls, 2);
    static _Thread_local unsigned own_calls;
    if (++own_calls % 512 == 0)
        sched_yield();
    calls--;
}

VARIANT_TEST(concurrency_caps_the_whole_call, KINDS) {
    fill(SANITIZED ? 5000 : LARGE, RANDOM);
    EXPECT_OK(rearrange(variant, new_shaped_pool(EIGHT_THREADS), stay_below_two,
                        OPTIONS(.concurrency = 2)));
    expect_done(variant);
}

static int fill_items(void *arg) {
    (void)arg;
    fill(2000, RANDOM);
    return 0;
}

POOL_TEST(the_parents_come_first_and_their_failure_is_passed_on) {
    for (int kind = 0; kind < KINDS; kind++) {
        fill(2000, EQUAL);
        lp_task *failed = SUBMIT(pool, fail_plainly, NULL);
        EXPECT_EQ(rearrange(kind, pool, count_comparison, OPTIONS(AFTER(failed))), FAILURE);
        EXPECT_EQ(calls, 0);
        lp_task *made = SUBMIT(pool, fill_items, NULL);
        EXPECT_OK(lp_sort(pool, items, 2000, sizeof *items, compare, NULL, OPTIONS(AFTER(made))));
        expect_done(SORT);
    }
}

SHAPE_TEST(bad_arguments_are_refused, TWO_THREADS) {
    fill(100, RANDOM);
    lp_plan *plan;
    EXPECT_OK(lp_plan_create(pool, &plan));
    const lp_task_options bad[] = {
        {.grain = 1}, {.arg_size = 8}, {.cleanup = never_clean}, {.plan = plan}};
    for (size_t i = 0; i < KINDS * LENGTH(bad); i++)
        EXPECT_EQ(rearrange((int)(i % KINDS), pool, count_comparison, &bad[i / KINDS]),
                  LP_ERR_INVALID);
    lp_plan_release(plan);
    EXPECT_EQ(calls, 0);
    EXPECT_EQ(lp_sort(pool, NULL, 1, 8, compare, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_sort(pool, items, 1, 0, compare, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_stable_sort(pool, items, 1, 8, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_stable_sort(pool, items, SIZE_MAX / 8, 8, compare, NULL, NULL), LP_ERR_LIMIT);
    EXPECT_EQ(lp_partition(pool, items, 1, 8, NULL, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_sort_sequence(pool, 1, &(lp_sequence){0}, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_stable_sort_sequence(pool, 1, &(lp_sequence){0}, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_partition_sequence(pool, 1, NULL, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT_OK(lp_partition(pool, NULL, 0, 8, is_even, NULL, NULL, NULL));
    EXPECT_OK(lp_stable_sort(pool, NULL, 0, 8, compare, NULL, NULL));
}
