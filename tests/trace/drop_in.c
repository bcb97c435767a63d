/* LP_TRACE in a program that knows only libnanothread.so. */
#include "nanothread/abi.h"
#include "support/process.h"
#include "trace/support/reading.h"

#include <stdlib.h>

SUITE("drop_in")

static void do_nothing(uint32_t index, void *payload) {
    (void)index;
    (void)payload;
}

static int submit_and_exit(void *unused) {
    setenv("LP_TRACE", trace_path(), 1);
    lp_task *loop = task_submit_dep(NULL, NULL, 0, 64, do_nothing, unused, 0, NULL, 1, 0);
    task_wait_and_release(task_submit_dep(NULL, &loop, 1, 1, do_nothing, NULL, 0, NULL, 1, 0));
    task_release(loop);
    exit(0);
}

TEST(the_drop_in_writes_a_trace_at_exit) {
    trace_path();
    EXPECT_OK(run_in_child(submit_and_exit, NULL));
    read_trace();
    EXPECT_EQ(sum_after("units="), 64);
    EXPECT_LINES("arrow 'loop' -> 'task'", 1);
}
