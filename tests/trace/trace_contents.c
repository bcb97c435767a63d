/* What a trace shows: tracks, spans, names and arrows. */
#include "trace/support/reading.h"

#include <pool/io.h>

SUITE("trace_contents")

static void start_trace(void) {
    EXPECT_OK(lp_trace_start(trace_path(), 0));
}

POOL_TEST(every_dependency_is_an_arrow_even_from_a_finished_parent) {
    start_trace();
    lp_task *early = SUBMIT(pool, succeed, NULL, .name = "early"), *latch = LATCH(pool);
    EXPECT_OK(lp_wait(early));
    lp_task *loop = SUBMIT_FOR(pool, 99, succeed_range, NULL, AFTER(early, latch), .name = "rows");
    lp_task *barrier = SUBMIT(pool, NULL, NULL, AFTER(loop));
    lp_task *failing = SUBMIT(pool, fail_plainly, NULL, AFTER(barrier), .name = "bad");
    lp_task *skipped = SUBMIT(pool, never_run, NULL, AFTER(failing), .name = "skipped");
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_EQ(lp_wait(skipped), FAILURE);
    stop_and_read_trace();
    EXPECT_LINES("arrow 'early' -> 'rows'", 1);
    EXPECT_LINES("arrow 'manual task' -> 'rows'", 1);
    EXPECT_LINES("arrow 'rows' -> 'barrier'", 1);
    EXPECT_LINES("arrow 'barrier' -> 'bad'", 1);
    EXPECT_LINES("arrow 'bad' -> 'skipped'", 1);
    EXPECT_LINES("arrow ", 5);
    EXPECT_LINES("status=42", 2);
    EXPECT_LINES("dropped 0.", 1);
}

POOL_TEST(each_run_of_a_plan_shows_its_steps_and_their_arrows) {
    lp_plan *plan;
    EXPECT_OK(lp_plan_create(pool, &plan));
    lp_task *first = SUBMIT(pool, succeed, NULL, .name = "clear", .plan = plan);
    lp_task *loop = SUBMIT_FOR(pool, 99, succeed_range, NULL, AFTER(first), .plan = plan);
    SUBMIT(pool, succeed, NULL, AFTER(loop), .name = "show", .plan = plan);
    start_trace();
    EXPECT_OK(lp_plan_submit(plan, OPTIONS(.name = "one"), NULL));
    EXPECT_OK(lp_plan_submit(plan, OPTIONS(.name = "two"), NULL));
    lp_plan_release(plan);
    EXPECT_OK(lp_pool_wait(pool));
    stop_and_read_trace();
    EXPECT_LINES("arrow 'clear' -> 'step 2'", 2);
    EXPECT_LINES("arrow 'step 2' -> 'show'", 2);
    EXPECT_LINES("arrow 'one' -> 'two'", 1);
    EXPECT_LINES("arrow ", 5);
}

PARALLEL_TEST(each_thread_of_a_loop_has_its_part_on_its_own_track) {
    int threads = shape_threads(variant);
    start_trace();
    struct meeting all = {.parties = threads};
    EXPECT_OK(lp_for(pool, threads, meet_range, &all, OPTIONS(.grain = 1, .name = "tiles")));
    stop_and_read_trace();
    EXPECT_LINES("track lp-worker-", threads - 1);
    EXPECT_LINES("span loop 'tiles' on caller ", 1);
    EXPECT_LINES("span loop 'tiles' on lp-worker-", threads - 1);
    EXPECT_LINES("units=1", threads);
}

static int spin_for_ns(void *ns, size_t begin, size_t end) {
    for (uint64_t until = now_ns() + (uint64_t)AS_NUMBER(ns); begin == 0 && now_ns() < until;) {
    }
    return end > begin ? 0 : FAILURE;
}

/* The first unit's length sweeps past the moment at which another thread arrives. */
PARALLEL_TEST(a_thread_that_comes_too_late_for_a_loop_has_no_span_to_hide_its_arrow) {
    enum { ROUNDS = 2000 };
    start_trace();
    for (int i = 0; i < ROUNDS; i++) {
        lp_task *loop, *barrier;
        EXPECT_OK(lp_submit_for(pool, 2, spin_for_ns, AS_ARG(i), NULL, &loop));
        EXPECT_OK(lp_submit(pool, NULL, NULL, OPTIONS(AFTER(loop)), &barrier));
        lp_release(loop);
        EXPECT_OK(wait_and_release(barrier));
    }
    stop_and_read_trace();
    EXPECT_LINES("units=0", 0);
    EXPECT_LINES("arrow 'loop' -> 'barrier'", ROUNDS);
}

POOL_TEST(the_parts_of_a_loop_add_up) {
    start_trace();
    EXPECT_OK(lp_for(pool, 1000003, succeed_range, NULL, NULL));
    stop_and_read_trace();
    EXPECT_EQ(sum_after("units="), 1000003);
}

SHAPE_TEST(the_stolen_half_of_a_join_is_shown, TWO_THREADS) {
    start_trace();
    struct meeting both = {.parties = 2};
    EXPECT_OK(lp_join(pool, meet, &both, meet, &both));
    stop_and_read_trace();
    EXPECT_LINES("span join 'lp_join' on lp-worker-1", 1);
}

static int complete_at_once(void *unused, lp_task *task) {
    (void)unused;
    return lp_complete(task, 0);
}

SHAPE_TEST(plain_tasks_starts_and_cleanups_are_spans, NO_WORKERS) {
    start_trace();
    struct outcome outcome = {0};
    EXPECT_OK(lp_submit(pool, succeed, NULL, NULL, NULL));
    MANUAL(pool, complete_at_once, &outcome, .cleanup = note_cleanup, .name = "job");
    EXPECT_OK(lp_pool_wait(pool));
    stop_and_read_trace();
    EXPECT_LINES("span task 'task'", 1);
    EXPECT_LINES("span start 'job'", 1);
    EXPECT_LINES("span cleanup 'job'", 1);
}

SHAPE_TEST(any_name_stays_valid_json, NO_WORKERS) {
    char longest[LP_MAX_NAME + 1] = {0};
    memset(longest, 1, LP_MAX_NAME);
    start_trace();
    SUBMIT(pool, succeed, NULL, .name = ODD_NAME);
    SUBMIT(pool, succeed, NULL, .name = "folder\\");
    for (int i = 0; i < 20; i++)
        SUBMIT(pool, succeed, NULL, .name = longest);
    for (int byte = 1; byte < 256; byte++)
        DETACH(pool, succeed, NULL, .name = (char[]){(char)byte, (char)0x80, (char)0x80, 0});
    EXPECT_OK(lp_pool_wait(pool));
    stop_and_read_trace();
    EXPECT_LINES("span task ", 277);
    EXPECT_LINES("'folder\\\\'", 1);
    EXPECT_LINES("'\"\\\\\\n\\x1b\\x9b&%s\\xe9\\U0001f642"
                 "\\\\xff\\\\xc0\\\\xaf\\\\xed\\\\xa0\\\\x80\\\\xe2\\\\x82'",
                 1);
}

SHAPE_TEST(a_write_is_on_the_track_of_its_io_thread, TWO_THREADS) {
    start_trace();
    lp_task *latch = MANUAL(pool, NULL, NULL, .name = "frame"), *write;
    EXPECT_OK(lp_write_copy(pool, "/dev/null", "x", 1, &(lp_write_options){AFTER(latch)}, &write));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(wait_and_release(write));
    stop_and_read_trace();
    EXPECT_LINES("span io '/dev/null' on lp-io: what='write /dev/null'", 1);
    EXPECT_LINES("arrow 'frame' -> '/dev/null'", 1);
    EXPECT_LINES("arrow '/dev/null' -> '/dev/null'", 1);
}

POOL_TEST(a_full_trace_counts_what_it_drops) {
    EXPECT_OK(lp_trace_start(trace_path(), 4096));
    for (int i = 0; i < 1000; i++)
        DETACH(pool, succeed, NULL);
    EXPECT_OK(lp_pool_wait(pool));
    stop_and_read_trace();
    EXPECT_GE(lines_with("span "), 50);
    EXPECT_LE(lines_with("span "), 4096 / 48);
    EXPECT_EQ(lines_with("span ") + sum_after("\ndropped "), 1000);
    EXPECT_LINES("events dropped)", 1);
    EXPECT_EQ(log_lines_with("was full"), 1);
}
