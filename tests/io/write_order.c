/* Writes to one path take effect in the order of submission. That is an edge for waiting only. */
#include "io/support/files.h"

#include <limits.h>

FILE_SUITE("write order")

POOL_TEST(order_holds_when_parents_finish_backwards) {
    static const char *const words[] = {"a", "b", "c", "d", "e", "f", "g", "h", "i"};
    int reader = open_new_fifo("fifo");
    lp_task *latches[LENGTH(words)];
    for (int i = 0; i < (int)LENGTH(words); i++) {
        latches[i] = LATCH(pool);
        DETACH_WRITE(i % SOURCES, "fifo", words[i], AFTER(latches[i]));
        DETACH_WRITE(i % SOURCES, "file", words[i], AFTER(latches[i]));
    }
    for (size_t i = LENGTH(words) - 1; i > 0; i--)
        EXPECT_OK(lp_complete(latches[i], 0));
    await_others_asleep();
    EXPECT(!exists("file"));
    EXPECT_OK(lp_complete(latches[0], 0));
    EXPECT_OK(lp_io_flush(NULL, NULL));
    expect_to_read(reader, "abcdefghi");
    EXPECT(holds("file", "i"));
}

POOL_TEST(spellings_of_one_absolute_path_share_an_order_and_other_paths_do_not) {
    char folder[PATH_MAX], absolute[PATH_MAX + 16];
    snprintf(absolute, sizeof absolute, "%s/file", getcwd(folder, sizeof folder));
    lp_task *latch = LATCH(pool);
    WRITE("file", "first", AFTER(latch));
    WRITE(absolute, "second");
    lp_task *last = WRITE(".//./file", "third");
    EXPECT_OK(lp_wait(WRITE("other", "new")));
    EXPECT(!exists("file"));
    EXPECT_EQ(lp_task_state(last), LP_STATE_WAITING);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(last));
    EXPECT(holds("file", "third"));
}

SHAPE_TEST(many_paths_keep_their_own_orders, TWO_THREADS) {
    enum { PATHS = 200 };
    lp_task *latch = LATCH(pool);
    for (int i = 0; i < 2 * PATHS; i++)
        DETACH_WRITE(COPY, numbered("file", i % PATHS), i < PATHS ? "first" : "second",
                     AFTER(i < PATHS ? latch : NULL));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_io_flush(NULL, NULL));
    for (int i = 0; i < PATHS; i++)
        EXPECT(holds(numbered("file", i), "second"));
}

enum { WRITERS = 4, EACH = 100 };

static int write_own_sequence(void *writer) {
    for (int i = 0; i < EACH; i++) {
        char record[] = {(char)AS_NUMBER(writer), (char)i};
        lp_task *parent = i % 3 ? NULL : SUBMIT(pool, succeed, NULL);
        EXPECT_OK(lp_write_copy(pool, "fifo", record, 2, WRITE_OPTIONS(AFTER(parent)), NULL));
    }
    return 0;
}

POOL_TEST(threads_that_share_a_path_each_keep_their_order) {
    int reader = open_new_fifo("fifo"), next[WRITERS] = {0};
    run_threads(WRITERS, write_own_sequence);
    EXPECT_OK(lp_io_flush(NULL, NULL));
    for (int i = 0; i < WRITERS * EACH; i++) {
        unsigned char record[2];
        EXPECT(read(reader, record, 2) == 2 && record[0] < WRITERS);
        EXPECT_EQ(record[1], next[record[0]]++);
    }
}

static int encode_together(void *meeting, lp_output *output) {
    meet(meeting);
    return lp_output_append(output, "x", 1);
}

SHAPE_TEST(encoders_for_one_path_run_at_the_same_time, EIGHT_THREADS) {
    struct meeting meeting = {.parties = 4};
    int reader = open_new_fifo("fifo");
    for (int i = 0; i < 4; i++)
        ENCODE("fifo", encode_together, &meeting);
    expect_to_read(reader, "xxxx");
    EXPECT_OK(lp_io_flush(NULL, NULL));
}

/* ---- No failure travels along it ---- */

static int fail_first_rename(struct call *call) {
    static counter renames;
    return is_call(call, "renameat") && renames++ == 0 ? EIO : 0;
}

POOL_TEST(an_earlier_failure_does_not_stop_a_later_write) {
    set_call_hook(fail_first_rename);
    lp_task *latch = LATCH(pool), *first = WRITE("file", "first", AFTER(latch));
    lp_task *second = WRITE("file", "second");
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(second));
    EXPECT_EQ(lp_task_state(first), LP_STATE_FINISHED);
    expect_io_error(first, EIO, "/file");
    EXPECT(holds("file", "second"));
}

POOL_TEST(a_later_write_does_not_hide_an_earlier_failure_from_the_log) {
    set_call_hook(fail_first_rename);
    lp_task *latch = LATCH(pool);
    lp_release(submit_write(pool, COPY, "file", "first", WRITE_OPTIONS(AFTER(latch))));
    lp_release(submit_write(pool, COPY, "file", "second", NULL));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_io_flush(NULL, NULL));
    destroy_pool(pool);
    EXPECT_EQ(log_lines_with(strerror(EIO)), 1);
}

/* The write that drops out is the first, the middle or the last of three, and a fourth follows. */
POOL_TEST(a_skipped_or_cancelled_write_neither_stops_nor_reorders_the_others) {
    static const char *const words[] = {"a", "b", "c"}, *const wanted[] = {"bcd", "acd", "abd"};
    int reader = open_new_fifo("fifo");
    for (int i = 0; i < 3 * 2 * SOURCES; i++) {
        int lost = i % 3, cancel = i / 3 % 2;
        lp_task *latches[3], *writes[3];
        for (int j = 0; j < 3; j++) {
            latches[j] = LATCH(pool);
            writes[j] = WRITE_AS(i / 6, "fifo", words[j], AFTER(latches[j]));
        }
        if (cancel)
            lp_cancel(writes[lost]);
        EXPECT_OK(lp_complete(latches[lost], cancel ? 0 : FAILURE));
        settle(pool);
        lp_task *last = WRITE("fifo", "d");
        for (int j = 2; j >= 0; j--)
            EXPECT_OK(j == lost ? 0 : lp_complete(latches[j], 0));
        EXPECT_OK(lp_wait(last));
        EXPECT_EQ(lp_wait(writes[lost]), cancel ? LP_ERR_CANCELLED : FAILURE);
        expect_to_read(reader, wanted[lost]);
    }
}

/* ---- It counts for waiting ---- */

static int wait_for_the_later_write(void *earlier_pool) {
    lp_task *parent = SUBMIT(earlier_pool, succeed, NULL);
    keep(submit_write(earlier_pool, ENCODER, "file", "first", WRITE_OPTIONS(AFTER(parent))));
    return lp_wait(WRITE("file", "second"));
}

SHAPE_TEST(a_wait_inside_a_task_helps_the_earlier_write, NO_WORKERS) {
    EXPECT_OK(run_as_task(pool, wait_for_the_later_write, pool));
    EXPECT(holds("file", "second"));
}

SHAPE_TEST(order_and_help_reach_across_pools, NO_WORKERS) {
    EXPECT_OK(run_as_task(pool, wait_for_the_later_write, new_shaped_pool(NO_WORKERS)));
    EXPECT(holds("file", "second"));
}

static int encode_after_the_later_write(void *arg, lp_output *output) {
    (void)arg;
    EXPECT_EQ(lp_wait(WRITE("file", "second")), LP_ERR_DEADLOCK);
    return lp_output_append(output, "first", 5);
}

POOL_TEST(waiting_for_a_later_write_inside_an_earlier_one_is_a_named_error) {
    EXPECT_OK(lp_wait(ENCODE("file", encode_after_the_later_write, NULL)));
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT(holds("file", "second"));
}
