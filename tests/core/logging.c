/* A failure that nobody can observe goes to the log, as one line of text. */
#include "base/log.h"
#include "base/text.h"
#include "support/fixture.h"
#include "support/process.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

SUITE("logging")

static int fail_saying(void *arg) {
    return lp_fail(FAILURE, 0, arg);
}

POOL_TEST(a_detached_failure_is_logged_once_with_its_name_and_message) {
    DETACH(pool, fail_saying, "no such texture", .name = "loader");
    DETACH(pool, succeed, NULL, .name = "fine");
    destroy_pool(pool);
    EXPECT_EQ(log_lines_with(""), 1);
    EXPECT_EQ(log_lines_with("loader"), 1);
    EXPECT_EQ(log_lines_with("no such texture"), 1);
}

POOL_TEST(a_failure_is_logged_if_every_handle_went_before_it) {
    lp_task *latch = LATCH(pool);
    lp_task *last = submit_task(pool, fail_saying, "orphan", OPTIONS(AFTER(latch)));
    for (int i = 0; i < 50; i++)
        last = extend_chain(pool, last, never_run, NULL);
    lp_release(last);
    EXPECT_OK(lp_complete(latch, 0));
    destroy_pool(pool);
    EXPECT_EQ(log_lines_with("orphan"), 1);
}

POOL_TEST(a_failure_is_logged_if_its_group_went_before_it) {
    lp_group *group;
    EXPECT_OK(lp_group_create(&group));
    lp_task *latch = LATCH(pool);
    DETACH(pool, fail_saying, "member", AFTER(latch), .group = group);
    lp_group_release(group);
    EXPECT_OK(lp_complete(latch, 0));
    destroy_pool(pool);
    EXPECT_EQ(log_lines_with("member"), 1);
}

static int fail_later(void *arg, lp_task *task) {
    return lp_complete_with(task, FAILURE, 0, arg);
}

POOL_TEST(a_detached_manual_failure_is_logged) {
    EXPECT_OK(lp_submit_manual(pool, fail_later, "device lost", NULL, NULL));
    EXPECT_OK(lp_pool_wait(pool));
    destroy_pool(pool);
    EXPECT_EQ(log_lines_with("device lost"), 1);
}

static int fail_range(void *arg, size_t begin, size_t end) {
    EXPECT(begin < end);
    return fail_saying(arg);
}

POOL_TEST(an_observed_failure_is_not_logged) {
    EXPECT_EQ(run_as_task(pool, fail_saying, "by a wait"), FAILURE);
    EXPECT_EQ(lp_for(pool, 100, fail_range, "by lp_for", NULL), FAILURE);
    EXPECT_EQ(lp_join(pool, succeed, NULL, fail_saying, "by lp_join"), FAILURE);
    lp_task *parent = submit_task(pool, fail_saying, "through a dependant", NULL);
    EXPECT_EQ(wait_and_release(extend_chain(pool, parent, never_run, NULL)), FAILURE);

    lp_group *group;
    EXPECT_OK(lp_group_create(&group));
    DETACH(pool, fail_saying, "by a group", .group = group);
    EXPECT_EQ(lp_group_wait(group), FAILURE);
    lp_group_release(group);
    destroy_pool(pool);
    EXPECT_EQ(log_lines_with(""), 0);
}

/* The fixture's callback rejects control characters. */
SHAPE_TEST(names_and_messages_stay_text, NO_WORKERS) {
    static char huge[20000];
    memset(huge, '\n', sizeof huge - 1);
    DETACH(pool, fail_saying, "%s%n\r\n\033[2J\177", .name = "a\nb%p");
    DETACH(pool, fail_saying, huge);
    destroy_pool(pool);
    lp__log("%s\t%d", "tab", 7);
    EXPECT_EQ(log_lines_with(""), 3);
    EXPECT_EQ(log_lines_with("%s%n"), 1);
    EXPECT_EQ(log_lines_with("b%p"), 1);
    EXPECT_EQ(log_lines_with("tab"), 1);
}

SHAPE_TEST(bytes_that_are_not_utf8_are_escaped, NO_WORKERS) {
    DETACH(pool, fail_saying, "\xed\xa0\x80 \xc2\x9b \xe7\x94", .name = "caf\xe9 \x9b é画");
    destroy_pool(pool);
    EXPECT_EQ(log_lines_with("caf\\xe9 \\x9b é画"), 1);
    EXPECT_EQ(log_lines_with("\\xed\\xa0\\x80 \\xc2\\x9b \\xe7\\x94"), 1);
}

TEST(long_text_loses_its_middle_and_no_part_of_a_character) {
    char out[16];
    EXPECT_TEXT(lp__printable(out, sizeof out, "123456789012345"), "123456789012345");
    EXPECT_TEXT(lp__printable(out, sizeof out, "1234567890123456"), "123456...123456");
    EXPECT_TEXT(lp__printable(out, sizeof out, "a画画画画画画画b"), "a画...画b");
    EXPECT_TEXT(lp__printable(out, sizeof out, "a\n\n\n\n\nb"), "a\\x0a...\\x0ab");
}

static void expect_both_ends(void *arg, const char *line) {
    EXPECT(strstr(line, "with status 42 and code 0: first") && strstr(line, "  last"));
    count_call(arg);
}

SHAPE_TEST(the_reason_survives_the_longest_name_and_message, NO_WORKERS) {
    static char name[LP_MAX_NAME + 1], message[8000];
    memset(name, '\xff', LP_MAX_NAME);
    snprintf(message, sizeof message, "first%7000s", "last");
    counter calls = 0;
    lp_set_log(expect_both_ends, &calls);
    DETACH(pool, fail_saying, message, .name = name);
    destroy_pool(pool);
    EXPECT_EQ(calls, 1);
}

static int log_where_it_cannot_go(void *arg) {
    int ends[2];
    EXPECT(pipe(ends) == 0 && close(ends[0]) == 0);
    EXPECT_EQ(dup2(variant ? fileno(tmpfile()) : ends[1], STDERR_FILENO), STDERR_FILENO);
    EXPECT_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}));
    EXPECT(signal(SIGPIPE, SIG_DFL) != SIG_ERR && signal(SIGXFSZ, SIG_DFL) != SIG_ERR);
    lp_set_log(NULL, NULL);
    lp__log("lost");
    sigset_t blocked;
    EXPECT_OK(pthread_sigmask(SIG_BLOCK, NULL, &blocked));
    return sigismember(&blocked, SIGPIPE) || sigismember(&blocked, SIGXFSZ) || succeed(arg);
}

VARIANT_TEST(a_broken_or_full_standard_error_does_not_kill_the_process, 2) {
    EXPECT_OK(run_in_child(log_where_it_cannot_go, NULL));
}

SHAPE_TEST(the_default_log_is_standard_error, NO_WORKERS) {
    int ends[2], saved = dup(STDERR_FILENO);
    EXPECT_OK(pipe(ends));
    EXPECT_EQ(dup2(ends[1], STDERR_FILENO), STDERR_FILENO);
    lp_set_log(NULL, NULL);
    DETACH(pool, fail_saying, "to stderr");
    destroy_pool(pool);
    EXPECT_EQ(dup2(saved, STDERR_FILENO), STDERR_FILENO);
    close(ends[1]);
    char line[512] = "";
    EXPECT_GE(read(ends[0], line, sizeof line - 1), 1);
    EXPECT(strstr(line, "to stderr"));
    EXPECT(strchr(line, '\n') == line + strlen(line) - 1);
    EXPECT_EQ(log_lines_with(""), 0);
}

static counter lines[2];

static void count_in_first(void *arg, const char *message) {
    EXPECT(arg == &lines[0] && *message);
    count_call(arg);
}

static void count_in_second(void *arg, const char *message) {
    EXPECT(arg == &lines[1] && *message);
    count_call(arg);
}

WORKER_TEST(a_callback_always_gets_its_own_argument) {
    for (int i = 0; i < SCALED(20000); i++) {
        lp_set_log(i % 2 ? count_in_second : count_in_first, &lines[i % 2]);
        DETACH(pool, fail_plainly, NULL);
    }
    destroy_pool(pool);
    EXPECT_EQ(lines[0] + lines[1], SCALED(20000));
}

static void call_back_into_the_library(void *arg, const char *message) {
    lp_set_log(count_in_first, &lines[0]);
    lp__log("again: %s", message);
    EXPECT_OK(lp_pool_resize(pool, 2));
    DETACH(pool, count_call, arg);
}

POOL_TEST(the_callback_runs_under_no_lock) {
    lp_set_log(call_back_into_the_library, &lines[1]);
    DETACH(pool, fail_plainly, NULL);
    EXPECT_OK(lp_pool_wait(pool));
    await_count(&lines[1], 1);
    EXPECT_EQ(lines[0], 1);
}
