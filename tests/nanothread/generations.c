/* What differs between the ABI generations. Each test loads one library, and calls it by the
 * signatures in that Dr.Jit's header, which are spelled out here so that abi.h is checked too. */
#include "nanothread/support/client.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static const struct generation {
    const char *name;
    bool float_time, profile_argument, counts_caller;
} generations[] = {
    {"0.4", true, false, false},
    {"1.0", false, false, false},
    {"1.2", false, true, false},
    {"1.4", false, true, true},
};

#define GENERATIONS ((int)(sizeof generations / sizeof *generations))

static void *library;

#define CALL(name, ...) ((__typeof__(name) *)symbol(#name))(__VA_ARGS__)

static const struct generation *load(int index) {
    char program[PATH_MAX] = "", path[PATH_MAX + 64];
    ck_assert(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    snprintf(path, sizeof path, "%s/../../nanothread/%s/libnanothread.so", dirname(program),
             generations[index].name);
    library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    ck_assert_msg(library, "%s", dlerror());
    return &generations[index];
}

static void *symbol(const char *name) {
    void *address = dlsym(library, name);
    ck_assert_msg(address, "%s is not exported", name);
    return address;
}

START_TEST(exports_the_later_calls_from_their_generation_on) {
    const struct generation *generation = load(_i);
    ck_assert(symbol("core_count") && symbol("pool_work_until"));
    ck_assert_int_eq(!!dlsym(library, "task_query"), generation->profile_argument);
    ck_assert_int_eq(!!dlsym(library, "task_time_rel"), generation->profile_argument);
    ck_assert_int_eq(!!dlsym(library, "performance_core_count"), generation->counts_caller);
}
END_TEST

typedef struct meeting {
    int size, arrived, ids;
} meeting;

static void meet(uint32_t index, void *arg) {
    meeting *m = arg;
    add(&m->ids, 1 << CALL(pool_thread_id, ));
    count_unit(index, &m->arrived);
    await(&m->arrived, m->size);
}

/* That many threads meet, with the ids 0 to `threads` - 1, and the pool has no other worker. */
static void assert_threads(lp_pool *pool, int threads) {
    meeting m = {.size = threads};
    CALL(task_wait_and_release,
         CALL(task_submit_dep, pool, NULL, 0, threads, meet, &m, 0, 0, 0, 0));
    ck_assert_int_eq(m.ids, (1 << threads) - 1);
    await_workers(threads - 1);
}

START_TEST(a_size_counts_the_caller_only_since_1_4) {
    int uncounted = !load(_i)->counts_caller;
    lp_pool *pool = CALL(pool_create, 1, 1);
    ck_assert_uint_eq(CALL(pool_size, pool), 1);
    assert_threads(pool, 1 + uncounted);
    CALL(pool_set_size, pool, 3, 0);
    ck_assert_uint_eq(CALL(pool_size, pool), 3);
    assert_threads(pool, 3 + uncounted);
    CALL(pool_set_size, pool, 0, 0);
    ck_assert_uint_eq(CALL(pool_size, pool), !uncounted);
    CALL(pool_destroy, pool);
}
END_TEST

START_TEST(the_automatic_size_is_the_core_count) {
    setenv("LP_THREADS", "3", 1);
    int uncounted = !load(_i)->counts_caller;
    ck_assert_uint_eq(CALL(core_count, ), 3);
    ck_assert_uint_eq(CALL(pool_size, NULL), 3);
    assert_threads(NULL, 3 + uncounted);
    ck_assert_uint_eq(CALL(pool_size, NULL), 3);
    CALL(pool_destroy, NULL);
}
END_TEST

/* Before 1.2, whatever lies on the stack where the tenth argument would be must not matter. */
START_TEST(the_tenth_argument_profiles_only_since_1_2) {
    const struct generation *generation = load(_i);
    int runs = 0;
    lp_task *task = CALL(task_submit_dep, NULL, NULL, 0, 1, count_unit, &runs, 0, NULL, 0, 1);
    ck_assert_int_eq(runs, 1);
    ck_assert_int_eq(task != NULL, generation->profile_argument);
    CALL(task_release, task);
    CALL(pool_destroy, NULL);
}
END_TEST

static void nap(uint32_t index, void *arg) {
    (void)index;
    (void)arg;
    usleep(2000);
}

START_TEST(a_time_is_a_float_only_in_0_4) {
    const struct generation *generation = load(_i);
    CALL(pool_set_profile, 1);
    double start = seconds(CLOCK_MONOTONIC);
    lp_task *task = CALL(task_submit_dep, NULL, NULL, 0, 1, nap, NULL, 0, NULL, 1, 0);
    CALL(task_wait, task);
    double at_most = (seconds(CLOCK_MONOTONIC) - start) * 1001;
    double ms = generation->float_time ? ((float (*)(lp_task *))symbol("task_time"))(task)
                                       : ((double (*)(lp_task *))symbol("task_time"))(task);
    ck_assert_msg(ms >= 2 && ms <= at_most, "%g ms is not from 2 to %g", ms, at_most);
    CALL(task_release, task);
    CALL(pool_destroy, NULL);
}
END_TEST

START_TEST(the_time_back_to_an_earlier_task_is_0_since_1_4) {
    const struct generation *generation = load(_i);
    lp_task *earlier = CALL(task_submit_dep, NULL, NULL, 0, 1, nap, NULL, 0, NULL, 0, 1);
    lp_task *later = CALL(task_submit_dep, NULL, NULL, 0, 1, nap, NULL, 0, NULL, 0, 1);
    double gap = CALL(task_time_rel, earlier, later);
    ck_assert(gap >= 2);
    ck_assert(CALL(task_time_rel, later, earlier) == (generation->counts_caller ? 0 : -gap));
    CALL(task_release, earlier);
    CALL(task_release, later);
    CALL(pool_destroy, NULL);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite;
    TCase *tests = new_suite("nanothread: generations", &suite);
    tcase_add_loop_test(tests, exports_the_later_calls_from_their_generation_on, 0, GENERATIONS);
    tcase_add_loop_test(tests, a_size_counts_the_caller_only_since_1_4, 0, GENERATIONS);
    tcase_add_loop_test(tests, the_automatic_size_is_the_core_count, 0, GENERATIONS);
    tcase_add_loop_test(tests, the_tenth_argument_profiles_only_since_1_2, 0, GENERATIONS);
    tcase_add_loop_test(tests, a_time_is_a_float_only_in_0_4, 0, GENERATIONS);
    tcase_add_loop_test(tests, the_time_back_to_an_earlier_task_is_0_since_1_4, 2, GENERATIONS);
    return suite;
}
