/* Declares tests, and owns their pools, handles and groups. Each test runs in its own process, so
 * static variables start at zero. Check's loop index is `variant`, and closes a failure's name. */
#ifndef TESTS_SUPPORT_FIXTURE_H
#define TESTS_SUPPORT_FIXTURE_H

#include "support/expect.h"
#include "support/sanitizers.h"
#include "support/settle.h"
#include "support/suite.h"
#include "support/tasks.h"
#include "support/threads.h"

#include <pool/pool.h>

/* A count that keeps the test quick under a sanitizer. */
#define SCALED(count) ((count) / (UNDER_TSAN ? 20 : SANITIZED ? 5 : 1))

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* ---- Pools that are destroyed when the test ends ---- */

enum shape { NO_WORKERS, ONE_THREAD, TWO_THREADS, EIGHT_THREADS, SHAPES };

extern lp_pool *pool; /* the pool of a SHAPE_TEST */
extern int variant;

lp_pool_options shape_options(int shape);
int shape_threads(int shape);
int shape_workers(int shape);

lp_pool *new_pool(lp_pool_options options);
lp_pool *new_shaped_pool(int shape);
void destroy_pool(lp_pool *early);

/* Returns once every worker of the pool is stuck in a task, until free_workers or the test's end.
 */
void occupy_workers(lp_pool *busy, int shape);
void free_workers(void);

/* ---- Handles and groups that are released when the test ends ---- */

lp_task *keep(lp_task *task);
lp_group *new_group(void);

/* ---- The log, which every test captures ---- */

int log_lines_with(const char *text);

/* ---- Declaring tests ---- */

void register_test(const TTest *test, int first, int end);
Suite *registered_suite(const char *name);
void run_test(void (*body)(void), int index, bool shaped);

#define DECLARE_TEST(name, first, end, shaped)                                                     \
    static void name##_body(void);                                                                 \
    START_TEST(name) {                                                                             \
        run_test(name##_body, _i, shaped);                                                         \
    }                                                                                              \
    END_TEST                                                                                       \
    __attribute__((constructor)) static void name##_register(void) {                               \
        register_test(name, first, end);                                                           \
    }                                                                                              \
    static void name##_body(void)

/* These start with no pool. */
#define TEST(name) DECLARE_TEST(name, 0, 1, false)
#define VARIANT_TEST(name, count) DECLARE_TEST(name, 0, count, false)

/* These run once for each shape from `first` to `last`, with `pool` in the shape `variant`. */
#define SHAPES_TEST(name, first, last) DECLARE_TEST(name, first, (last) + 1, true)
#define SHAPE_TEST(name, shape) SHAPES_TEST(name, shape, shape)
#define POOL_TEST(name) SHAPES_TEST(name, NO_WORKERS, EIGHT_THREADS)
#define WORKER_TEST(name) SHAPES_TEST(name, ONE_THREAD, EIGHT_THREADS)
#define PARALLEL_TEST(name) SHAPES_TEST(name, TWO_THREADS, EIGHT_THREADS)

#define SUITE(name)                                                                                \
    Suite *test_suite(void) {                                                                      \
        return registered_suite(name);                                                             \
    }

#endif
