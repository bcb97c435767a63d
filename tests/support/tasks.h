/* Short ways to submit, and the callbacks that many suites need. */
#ifndef TESTS_SUPPORT_TASKS_H
#define TESTS_SUPPORT_TASKS_H

#include "support/threads.h"

/* ---- Submitting ----
 *
 * The last arguments are fields of lp_task_options. The submission must succeed, and the handle is
 * released when the test ends. */

#define OPTIONS(...) (&(lp_task_options){__VA_ARGS__})
#define AFTER(...)                                                                                 \
    .after = (lp_task *[]){__VA_ARGS__},                                                           \
    .after_count = sizeof((lp_task *[]){__VA_ARGS__}) / sizeof(lp_task *)

#define SUBMIT(on, run, arg, ...) keep(submit_task(on, run, arg, OPTIONS(__VA_ARGS__)))
#define SUBMIT_FOR(on, count, run, arg, ...)                                                       \
    keep(submit_loop(on, count, run, arg, OPTIONS(__VA_ARGS__)))
#define MANUAL(on, start, arg, ...) keep(submit_manual(on, start, arg, OPTIONS(__VA_ARGS__)))
#define DETACH(on, run, arg, ...) EXPECT_OK(lp_submit(on, run, arg, OPTIONS(__VA_ARGS__), NULL))

/* A parent that holds its children back until lp_complete. */
#define LATCH(on) MANUAL(on, NULL, NULL)

/* These leave the handle to the caller. */
lp_task *submit_task(lp_pool *on, lp_fn *run, void *arg, const lp_task_options *options);
lp_task *submit_loop(lp_pool *on, size_t count, lp_range_fn *run, void *arg,
                     const lp_task_options *options);
lp_task *submit_manual(lp_pool *on, lp_start_fn *start, void *arg, const lp_task_options *options);

/* Submits a task after `last`, releases `last`, and returns the new end of the chain. */
lp_task *extend_chain(lp_pool *on, lp_task *last, lp_fn *run, void *arg);

int wait_and_release(lp_task *task);

/* Submits `run` and waits for it. */
int run_as_task(lp_pool *on, lp_fn *run, void *arg);

/* ---- Callbacks ---- */

enum { FAILURE = 42, OTHER_FAILURE = -7 };

lp_fn succeed, fail_plainly, never_run;
lp_range_fn succeed_range, never_run_range;
lp_start_fn never_start;
lp_cleanup_fn never_clean;

/* `arg` is the status to return. */
lp_fn return_arg;

/* `arg` is a task, a group or a pool to wait for. */
lp_fn wait_for_task, wait_for_group, wait_for_pool;

/* `arg` is a counter, of calls or of units. */
lp_fn count_call;
lp_range_fn count_units;
lp_start_fn count_start;

/* `arg` is a gate. The call counts itself as entered, and blocks until the gate is open. */
struct gate {
    counter entered, open;
};
lp_fn pass_gate;
lp_range_fn pass_gate_range;

/* `arg` is a meeting. Each call blocks until `parties` calls are there together. */
struct meeting {
    long parties;
    counter arrived;
};
lp_fn meet;
lp_range_fn meet_range;

/* `arg` is an outcome. Its fields are plain, so TSan checks the ordering that is promised. */
struct outcome {
    int runs, cleanups, status;
};
lp_fn note_run;
lp_cleanup_fn note_cleanup;

#define EXPECT_OUTCOME(outcome, wanted_runs, wanted_status)                                        \
    do {                                                                                           \
        EXPECT_EQ((outcome).runs, wanted_runs);                                                    \
        EXPECT_EQ((outcome).cleanups, 1);                                                          \
        EXPECT_EQ((outcome).status, wanted_status);                                                \
    } while (0)

#endif
