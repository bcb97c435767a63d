/* A dump tells what each unfinished task waits for, and a stall puts one in the log. */
#include "support/process.h"
#include "trace/support/reading.h"

#include <stdlib.h>

SUITE("dumps")

TEST(a_dump_needs_tracking_and_a_working_stream) {
    EXPECT_EQ(lp_dump(stderr, LP_DUMP_TEXT), LP_ERR_STATE);
    EXPECT_OK(lp_track_tasks(true));
    EXPECT_EQ(lp_dump(NULL, LP_DUMP_TEXT), LP_ERR_INVALID);
    EXPECT_EQ(lp_dump(stderr, (lp_dump_format)2), LP_ERR_INVALID);
    FILE *full = fopen("/dev/full", "w");
    EXPECT_EQ(lp_dump(full, LP_DUMP_TEXT), LP_ERR_IO);
    (void)fclose(full);
    read_dump(LP_DUMP_TEXT);
    EXPECT_TEXT(text_read(), "unfinished tasks: 0\n");
}

SHAPE_TEST(each_task_says_what_it_waits_for, NO_WORKERS) {
    lp_task *unseen = LATCH(pool);
    EXPECT_OK(lp_track_tasks(true));
    lp_task *done = SUBMIT(pool, succeed, NULL);
    EXPECT_OK(lp_wait(done));
    lp_task *latch = MANUAL(pool, NULL, NULL, .name = "input");
    lp_task *ready = SUBMIT(pool, succeed, NULL);
    SUBMIT_FOR(pool, 5, succeed_range, NULL, AFTER(done, latch, unseen, ready), .name = "rows");
    read_dump(LP_DUMP_TEXT);
    EXPECT_TEXT(text_read(),
                "unfinished tasks: 3\n"
                "#2 manual task \"input\" waits for lp_complete\n"
                "#3 task is ready, and waits for a caller, since its pool has no workers\n"
                "#4 loop \"rows\" waits for #2, an untracked task, #3\n");
    read_dump(LP_DUMP_DOT);
    EXPECT_LINES("[label=", 3);
    EXPECT_LINES(" -> ", 2);
    EXPECT_LINES("  2 -> 4;", 1);
    EXPECT_LINES("  3 -> 4;", 1);
}

static void await_in_dump(const char *part) {
    for (int rounds = 0; read_dump(LP_DUMP_TEXT), !lines_with(part);)
        back_off(&rounds);
}

SHAPE_TEST(a_wait_inside_a_task_is_shown, TWO_THREADS) {
    EXPECT_OK(lp_track_tasks(true));
    lp_task *latch = LATCH(pool);
    lp_task *waiter = SUBMIT(pool, wait_for_task, latch);
    await_in_dump(", and waits for #1\n");
    EXPECT_LINES("#2 task is running on thread ", 1);
    SUBMIT(pool, succeed, NULL);
    await_in_dump("#3 task is ready, and waits for a free thread\n");
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(waiter));
}

static int dump_at_unit_two(void *unused, size_t begin, size_t end) {
    (void)unused;
    if (begin == 2 && end == 3)
        read_dump(LP_DUMP_TEXT);
    return 0;
}

static int run_a_loop(void *unused) {
    return lp_for(pool, 5, dump_at_unit_two, unused, OPTIONS(.grain = 1));
}

SHAPE_TEST(a_loop_shows_its_progress_and_its_caller, NO_WORKERS) {
    EXPECT_OK(lp_track_tasks(true));
    EXPECT_OK(run_as_task(pool, run_a_loop, NULL));
    EXPECT_LINES(", and waits for #2\n", 1);
    EXPECT_LINES("#2 loop is running, 2 of 5 units done\n", 1);
}

SHAPE_TEST(names_stay_text, NO_WORKERS) {
    EXPECT_OK(lp_track_tasks(true));
    SUBMIT(pool, succeed, NULL, .name = ODD_NAME);
    read_dump(LP_DUMP_TEXT);
    EXPECT_LINES("\"\\\"\\\\\\x0a\\x1b\\xc2\\x9b&%s\xc3\xa9\xf0\x9f\x99\x82"
                 "\\xff\\xc0\\xaf\\xed\\xa0\\x80\\xe2\\x82\" is ready",
                 1);
    read_dump(LP_DUMP_DOT);
    EXPECT_LINES("\\n\\\"\\\\\\\\x0a\\\\x1b\\\\xc2\\\\x9b&amp;%s\xc3\xa9", 1);
}

SHAPE_TEST(only_dot_lists_all_of_many_parents, NO_WORKERS) {
    EXPECT_OK(lp_track_tasks(true));
    lp_task *parents[100];
    for (size_t i = 0; i < LENGTH(parents); i++)
        parents[i] = LATCH(pool);
    SUBMIT(pool, NULL, NULL, .after = parents, .after_count = LENGTH(parents));
    read_dump(LP_DUMP_TEXT);
    EXPECT_LINES("#11, #12 and 88 more\n", 1);
    read_dump(LP_DUMP_DOT);
    EXPECT_LINES(" -> 101;", 100);
}

/* ---- Stalls ---- */

static void await_log_lines(const char *part, int count) {
    for (int rounds = 0; log_lines_with(part) < count;)
        back_off(&rounds);
}

TEST(each_stall_is_logged_once_and_its_thread_leaves) {
    setenv("LP_STALL_SECONDS", " +1\r", 1);
    int threads = baseline_threads();
    pool = new_shaped_pool(NO_WORKERS);
    EXPECT_EQ(process_threads(), threads);
    uint64_t start = now_ns();
    lp_task *first = MANUAL(pool, NULL, NULL, .name = "first");
    lp_task *second = MANUAL(pool, NULL, NULL, .name = "second");
    await_log_lines("#2 manual task \"second\" waits for lp_complete", 1);
    EXPECT_GE(now_ns() - start, 1000 * MILLISECOND);
    sleep_ms(1300); /* time for a second report, which must not come */
    EXPECT_EQ(log_lines_with("nothing has moved for 1 s; unfinished tasks: 2"), 1);
    EXPECT_OK(lp_complete(first, 0));
    await_log_lines("\"second\"", 2);
    EXPECT_EQ(log_lines_with("\"first\""), 1);
    EXPECT_OK(lp_complete(second, 0));
    await_process_threads(threads);
}

TEST(a_bad_stall_time_gives_one_warning) {
    setenv("LP_STALL_SECONDS", "soon", 1);
    new_shaped_pool(NO_WORKERS);
    new_shaped_pool(NO_WORKERS);
    EXPECT_EQ(log_lines_with("ignoring LP_STALL_SECONDS"), 1);
    EXPECT_EQ(lp_dump(stderr, LP_DUMP_TEXT), LP_ERR_STATE);
}

SHAPE_TEST(tracking_does_not_keep_a_failure_from_the_log, NO_WORKERS) {
    EXPECT_OK(lp_track_tasks(true));
    for (int i = 0; i < 3; i++)
        LATCH(pool);
    lp_pool *other = new_shaped_pool(NO_WORKERS);
    DETACH(other, fail_plainly, NULL, .name = "unseen");
    destroy_pool(other);
    EXPECT_EQ(log_lines_with("unseen"), 1);
}
