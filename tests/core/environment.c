/* Promise 10: how LP_THREADS, and every other LP_ variable, is read. */
#include "base/cpus.h"
#include "base/env.h"
#include "support/suite.h"

#include <pool/pool.h>

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static atomic_int warnings;
static char first_warning[1024];

static void record(void *arg, const char *message) {
    (void)arg;
    if (atomic_fetch_add(&warnings, 1) == 0)
        snprintf(first_warning, sizeof first_warning, "%s", message);
}

static void capture_log(void) {
    lp_set_log(record, NULL);
}

static int size_of_new_pool(unsigned threads) {
    lp_pool *pool;
    ck_assert_int_eq(lp_pool_create(&(lp_pool_options){.threads = threads}, &pool), 0);
    int size = lp_pool_threads(pool);
    ck_assert_int_eq(lp_pool_destroy(pool), 0);
    return size;
}

/* A count that differs from this machine's default. */
static int unusual_count(void) {
    return lp__cpus_within_quota(lp__cpu_share_read()) == 5 ? 7 : 5;
}

/* Each spelling is what goes before and after the count. */
static const char *const spellings[][2] = {{"", ""},   {"  ", ""}, {"", "  "},      {"+", ""},
                                           {"", "\r"}, {"00", ""}, {"\t+", " \r\n"}};

static void set_threads(const char *const spelling[2]) {
    char value[32];
    snprintf(value, sizeof value, "%s%d%s", spelling[0], unusual_count(), spelling[1]);
    setenv("LP_THREADS", value, 1);
}

START_TEST(spaces_a_plus_and_a_carriage_return_do_not_matter) {
    set_threads(spellings[_i]);
    ck_assert_int_eq(size_of_new_pool(0), unusual_count());
    ck_assert_int_eq(warnings, 0);
}
END_TEST

START_TEST(it_sizes_the_default_pool_and_a_resize_to_the_default) {
    set_threads(spellings[0]);
    ck_assert_int_eq(lp_pool_threads(NULL), unusual_count());
    ck_assert_int_eq(lp_pool_resize(NULL, 2), 0);
    ck_assert_int_eq(lp_pool_threads(NULL), 2);
    ck_assert_int_eq(lp_pool_resize(NULL, 0), 0);
    ck_assert_int_eq(lp_pool_threads(NULL), unusual_count());
    ck_assert_int_eq(lp_pool_destroy(NULL), 0);
}
END_TEST

START_TEST(an_explicit_size_wins) {
    set_threads(spellings[0]);
    ck_assert_int_eq(size_of_new_pool(3), 3);
}
END_TEST

static const char *const unset_values[] = {"",   " ",    "\r",   "0",        "+0",
                                           "00", "auto", "AUTO", " aUtO \r", " 0\r"};

START_TEST(empty_zero_and_auto_mean_unset) {
    int usual = size_of_new_pool(0);
    setenv("LP_THREADS", unset_values[_i], 1);
    ck_assert_int_eq(size_of_new_pool(0), usual);
    ck_assert_int_eq(warnings, 0);
}
END_TEST

// clang-format off
static const char *const bad_values[] = {
    "many", "-3", "-0", "+", "++3", "+ 3", "3 3", "3x", "3.0", "0x3", "1e1", "3,3", "autom", "aut",
    "+auto", "%s%n", "4097", "4294967299", "18446744073709551619"};
// clang-format on

START_TEST(anything_else_gives_one_warning_and_the_default) {
    int usual = size_of_new_pool(0);
    setenv("LP_THREADS", bad_values[_i], 1);
    ck_assert_int_eq(size_of_new_pool(0), usual);
    ck_assert_int_eq(size_of_new_pool(0), usual);
    ck_assert_int_eq(warnings, 1);
    ck_assert_ptr_nonnull(strstr(first_warning, "LP_THREADS"));
    ck_assert_ptr_nonnull(strstr(first_warning, bad_values[_i]));
}
END_TEST

START_TEST(the_warning_is_one_short_line_whatever_the_value) {
    static char value[100000] = "a\nb\033[2J";
    size_t used = strlen(value);
    memset(value + used, 'x', sizeof value - used - 1);
    setenv("LP_THREADS", value, 1);
    ck_assert_int_ge(size_of_new_pool(0), 1);
    ck_assert_int_eq(warnings, 1);
    ck_assert_ptr_null(strpbrk(first_warning, "\n\033"));
    ck_assert_uint_lt(strlen(first_warning), 200);
    ck_assert_ptr_nonnull(strstr(first_warning, "from 1 to 4096"));
}
END_TEST

START_TEST(other_variables_have_their_own_limit_and_warning) {
    setenv("LP_SMALL", " +9\r", 1);
    setenv("LP_LARGE", "18446744073709551615", 1);
    ck_assert_uint_eq(lp__env_count("LP_SMALL", 9), 9);
    ck_assert_uint_eq(lp__env_count("LP_LARGE", UINT64_MAX), UINT64_MAX);
    ck_assert_int_eq(warnings, 0);
    setenv("LP_LARGE", "18446744073709551617", 1);
    for (int repeat = 0; repeat < 2; repeat++) {
        ck_assert_uint_eq(lp__env_count("LP_SMALL", 8), 0);
        ck_assert_uint_eq(lp__env_count("LP_LARGE", UINT64_MAX), 0);
    }
    ck_assert_int_eq(warnings, 2);
}
END_TEST

Suite *test_suite(void) {
    TCase *tests = tcase_create("LP_THREADS");
    tcase_add_checked_fixture(tests, capture_log, NULL);
    tcase_add_loop_test(tests, spaces_a_plus_and_a_carriage_return_do_not_matter, 0,
                        sizeof spellings / sizeof *spellings);
    tcase_add_test(tests, it_sizes_the_default_pool_and_a_resize_to_the_default);
    tcase_add_test(tests, an_explicit_size_wins);
    tcase_add_loop_test(tests, empty_zero_and_auto_mean_unset, 0,
                        sizeof unset_values / sizeof *unset_values);
    tcase_add_loop_test(tests, anything_else_gives_one_warning_and_the_default, 0,
                        sizeof bad_values / sizeof *bad_values);
    tcase_add_test(tests, the_warning_is_one_short_line_whatever_the_value);
    tcase_add_test(tests, other_variables_have_their_own_limit_and_warning);
    Suite *suite = suite_create("environment");
    suite_add_tcase(suite, tests);
    return suite;
}
