/* Starting and ending a trace: by a call, by the environment, at exit, and across fork(). */
#include "support/process.h"
#include "trace/support/reading.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

SUITE("trace_lifetime")

TEST(calls_out_of_turn_are_refused) {
    EXPECT_EQ(lp_trace_stop(), LP_ERR_STATE);
    EXPECT_EQ(lp_trace_start(NULL, 0), LP_ERR_INVALID);
    EXPECT_EQ(lp_trace_start(trace_path(), 4095), LP_ERR_LIMIT);
    EXPECT_EQ(lp_trace_start(trace_path(), SIZE_MAX), LP_ERR_LIMIT);
    EXPECT_OK(lp_trace_start(trace_path(), 0));
    EXPECT_EQ(lp_trace_start(trace_path(), 0), LP_ERR_STATE);
    stop_and_read_trace();
    EXPECT_LINES("span ", 0);
    EXPECT_EQ(lp_trace_stop(), LP_ERR_STATE);
}

TEST(an_unwritable_path_is_an_error_and_a_log_line) {
    EXPECT_EQ(lp_trace_start("/dev/null/run.json", 0), LP_ERR_IO);
    EXPECT_EQ(log_lines_with("\"/dev/null/run.json\": Not a directory"), 1);
    EXPECT_OK(lp_trace_start("/dev/full", 0));
    EXPECT_EQ(lp_trace_stop(), LP_ERR_IO);
    EXPECT_EQ(log_lines_with("No space left"), 1);
}

static int trace_and_dump_past_the_limit(void *arg) {
    FILE *file = tmpfile();
    EXPECT_OK(lp_trace_start(trace_path(), 0));
    EXPECT(signal(SIGXFSZ, SIG_DFL) != SIG_ERR);
    EXPECT_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, 10}));
    return lp_dump(file, LP_DUMP_TEXT) != LP_ERR_IO || lp_trace_stop() != LP_ERR_IO ||
           log_lines_with("File too large") != 1 || succeed(arg);
}

TEST(the_limit_on_file_sizes_gives_an_error_and_no_signal) {
    trace_path();
    EXPECT_OK(run_in_child(trace_and_dump_past_the_limit, NULL));
}

TEST(a_trace_to_a_descriptor_goes_between_what_the_program_writes_there) {
    int file = fileno(tmpfile());
    char path[32], text[1024] = "";
    (void)snprintf(path, sizeof path, "/dev/fd/%d", file);
    EXPECT(write(file, "head", 4) == 4 && lp_trace_start(path, 0) == 0);
    EXPECT(lp_trace_stop() == 0 && write(file, "tail", 4) == 4);
    EXPECT_GE(pread(file, text, sizeof text - 1, 0), 8);
    EXPECT(strstr(text, "head{") == text && strstr(text, "]}\ntail"));
}

TEST(a_trace_does_not_take_a_closed_standard_descriptor) {
    trace_path();
    EXPECT(close(STDIN_FILENO) == 0 && lp_trace_start(trace_path(), 0) == 0);
    EXPECT_EQ(fcntl(STDIN_FILENO, F_GETFD), -1);
    EXPECT_OK(lp_trace_stop());
}

TEST(an_unwritable_variable_is_logged_once_and_tasks_run) {
    setenv("LP_TRACE", "/dev/null/run.json", 1);
    for (int i = 0; i < 2; i++)
        EXPECT_OK(run_as_task(new_shaped_pool(TWO_THREADS), succeed, NULL));
    EXPECT_EQ(log_lines_with("cannot write the trace"), 1);
}

VARIANT_TEST(some_values_of_the_variable_mean_unset, 7) {
    setenv("LP_TRACE", (const char *[]){"", " 0\r", "AUTO", "off", "False ", "NO", "none"}[variant],
           1);
    new_shaped_pool(NO_WORKERS);
    EXPECT_EQ(lp_trace_stop(), LP_ERR_STATE);
    EXPECT_EQ(log_lines_with(""), 0);
}

VARIANT_TEST(a_word_for_yes_is_no_file_name, 3) {
    setenv("LP_TRACE", (const char *[]){"1", "on", " True\r"}[variant], 1);
    new_shaped_pool(NO_WORKERS);
    EXPECT_EQ(lp_trace_stop(), LP_ERR_STATE);
    EXPECT_EQ(log_lines_with("expected a path"), 1);
}

static int exit_now(void *unused) {
    (void)unused;
    exit(0);
}

/* Its first task is the one that creates the default pool. */
static int exit_with_a_task_running(void *from_a_task) {
    static struct gate gate;
    char padded[80];
    (void)snprintf(padded, sizeof padded, " %s\r", trace_path());
    setenv("LP_TRACE", padded, 1);
    setenv("LP_THREADS", "3", 1);
    EXPECT_OK(lp_submit(NULL, pass_gate, &gate, NULL, NULL));
    await_count(&gate.entered, 1);
    return from_a_task ? run_as_task(NULL, exit_now, NULL) : exit_now(NULL);
}

VARIANT_TEST(exit_writes_the_trace_while_tasks_run, 2) {
    trace_path();
    EXPECT_OK(run_in_child(exit_with_a_task_running, AS_ARG(variant)));
    read_trace();
    EXPECT_LINES("unfinished=True", 1 + variant);
}

SHAPE_TEST(a_span_from_one_trace_does_not_end_in_the_next, TWO_THREADS) {
    struct gate gate = {0};
    EXPECT_OK(lp_trace_start(trace_path(), 0));
    lp_task *slow = SUBMIT(pool, pass_gate, &gate, .name = "slow");
    await_count(&gate.entered, 1);
    stop_and_read_trace();
    EXPECT_LINES("unfinished=True", 1);
    EXPECT_OK(lp_trace_start(trace_path(), 0));
    gate.open = 1;
    EXPECT_OK(lp_wait(SUBMIT(pool, succeed, NULL, AFTER(slow), .name = "next")));
    stop_and_read_trace();
    EXPECT_LINES("span ", 1);
    EXPECT_LINES("span task 'next'", 1);
}

static int work_and_exit(void *unused) {
    EXPECT_EQ(lp_trace_stop(), LP_ERR_STATE);
    EXPECT_EQ(lp_trace_start(trace_path(), 0), LP_ERR_IO);
    EXPECT_EQ(log_lines_with("another trace is using the file"), 1);
    EXPECT_OK(lp_wait(SUBMIT(pool, succeed, NULL, .name = "child")));
    return exit_now(unused);
}

SHAPE_TEST(a_forked_child_leaves_the_file_alone, NO_WORKERS) {
    EXPECT_OK(lp_trace_start(trace_path(), 0));
    EXPECT_OK(lp_wait(SUBMIT(pool, succeed, NULL, .name = "parent")));
    EXPECT_OK(run_in_child(work_and_exit, NULL));
    struct stat file;
    EXPECT_OK(stat(trace_path(), &file));
    EXPECT_EQ(file.st_size, 0);
    stop_and_read_trace();
    EXPECT_LINES("span ", 1);
    EXPECT_LINES("span task 'parent'", 1);
}

static counter workers_done;

static int work_or_look(void *number) {
    if (AS_NUMBER(number) >= 2) {
        lp_task *last = NULL;
        for (int i = 0; i < SCALED(20000); i++) {
            last = extend_chain(pool, last, succeed, NULL);
            if (i % 16 == 0)
                EXPECT_OK(lp_for(pool, 8, succeed_range, NULL, NULL));
        }
        EXPECT_OK(wait_and_release(last));
        workers_done++;
        return 0;
    }
    FILE *nowhere = fopen("/dev/null", "w");
    for (int round = 0; workers_done < 2; round++) {
        int status = number      ? lp_dump(nowhere, (lp_dump_format)(round % 2))
                     : round % 2 ? lp_trace_stop()
                                 : lp_trace_start("/dev/null", 1 << 16);
        EXPECT(status == 0 || (number && status == LP_ERR_STATE));
    }
    return fclose(nowhere);
}

POOL_TEST(starting_stopping_and_dumping_disturb_no_task) {
    run_threads(4, work_or_look);
    lp_counters counters;
    EXPECT_OK(lp_pool_counters(pool, &counters));
    EXPECT_EQ(counters.tasks, 2 * (SCALED(20000) + (SCALED(20000) + 15) / 16));
}
