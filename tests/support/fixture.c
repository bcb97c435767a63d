#include "support/fixture.h"

#include <stdio.h>

enum { MAX_TESTS = 128, MAX_POOLS = 16, MAX_HANDLES = 1 << 16, MAX_GROUPS = 64, MAX_LINES = 64 };

lp_pool *pool;
int variant;

/* ---- Pools ---- */

static lp_pool *pools[MAX_POOLS];
static counter pool_count;
static struct gate occupied;

/* Relaxed, so that the fixture adds no ordering that could hide a race. */
static long next_index(counter *count, long limit) {
    long index = atomic_fetch_add_explicit(count, 1, memory_order_relaxed);
    EXPECT(index < limit);
    return index;
}

int shape_threads(int shape) {
    return shape == EIGHT_THREADS ? 8 : shape == TWO_THREADS ? 2 : 1;
}

int shape_workers(int shape) {
    return shape == ONE_THREAD ? 1 : shape_threads(shape) - 1;
}

lp_pool_options shape_options(int shape) {
    return (lp_pool_options){.threads = shape_threads(shape), .no_workers = shape == NO_WORKERS};
}

lp_pool *new_pool(lp_pool_options options) {
    lp_pool **created = &pools[next_index(&pool_count, MAX_POOLS)];
    EXPECT_OK(lp_pool_create(&options, created));
    return *created;
}

lp_pool *new_shaped_pool(int shape) {
    return new_pool(shape_options(shape));
}

void destroy_pool(lp_pool *early) {
    for (int i = 0; i < pool_count; i++)
        if (pools[i] == early)
            pools[i] = NULL;
    EXPECT_OK(lp_pool_destroy(early));
}

void occupy_workers(lp_pool *busy, int shape) {
    long before = occupied.entered;
    for (int i = 0; i < shape_workers(shape); i++)
        DETACH(busy, pass_gate, &occupied);
    await_count(&occupied.entered, before + shape_workers(shape));
}

void free_workers(void) {
    occupied.open = 1;
}

/* ---- Handles and groups ---- */

static lp_task *handles[MAX_HANDLES];
static lp_group *groups[MAX_GROUPS];
static counter handle_count, group_count;

lp_task *keep(lp_task *task) {
    return handles[next_index(&handle_count, MAX_HANDLES)] = task;
}

lp_group *new_group(void) {
    lp_group **created = &groups[next_index(&group_count, MAX_GROUPS)];
    EXPECT_OK(lp_group_create(created));
    return *created;
}

/* ---- The log ---- */

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char lines[MAX_LINES][512];
static int line_count;

static void capture_line(void *arg, const char *message) {
    (void)arg;
    for (const unsigned char *c = (const unsigned char *)message; *c; c++)
        EXPECT(*c >= ' ' && *c != 0x7f);
    pthread_mutex_lock(&log_lock);
    if (line_count < MAX_LINES)
        snprintf(lines[line_count++], sizeof lines[0], "%s", message);
    pthread_mutex_unlock(&log_lock);
}

int log_lines_with(const char *text) {
    int found = 0;
    pthread_mutex_lock(&log_lock);
    for (int i = 0; i < line_count; i++)
        found += strstr(lines[i], text) != NULL;
    pthread_mutex_unlock(&log_lock);
    return found;
}

/* ---- Tests ---- */

static struct {
    const TTest *test;
    int first, end;
} tests[MAX_TESTS];
static counter test_count;

void register_test(const TTest *test, int first, int end) {
    long index = next_index(&test_count, MAX_TESTS);
    tests[index].test = test;
    tests[index].first = first;
    tests[index].end = end;
}

/* Each test is a case of its own, so CK_RUN_CASE=name runs just that one, and
 * CK_EXCLUDE_TAGS=name all but that one. */
Suite *registered_suite(const char *name) {
    Suite *suite = suite_create(name);
    for (int i = 0; i < test_count; i++) {
        TCase *tcase = tcase_create(tests[i].test->name);
        tcase_set_tags(tcase, tests[i].test->name);
        tcase_add_loop_test(tcase, tests[i].test, tests[i].first, tests[i].end);
        suite_add_tcase(suite, tcase);
    }
    return suite;
}

void run_test(void (*body)(void), int index, bool shaped) {
    variant = index;
    lp_set_log(capture_line, NULL);
    if (shaped)
        pool = new_shaped_pool(index);
    body();
    free_workers();
    for (int i = 0; i < pool_count; i++)
        if (pools[i])
            destroy_pool(pools[i]);
    for (int i = 0; i < handle_count; i++)
        lp_release(handles[i]);
    for (int i = 0; i < group_count; i++)
        lp_group_release(groups[i]);
}
