#include "support/tasks.h"

#include "support/expect.h"

lp_task *submit_task(lp_pool *on, lp_fn *run, void *arg, const lp_task_options *options) {
    lp_task *task = NULL;
    EXPECT_OK(lp_submit(on, run, arg, options, &task));
    EXPECT(task);
    return task;
}

lp_task *submit_loop(lp_pool *on, size_t count, lp_range_fn *run, void *arg,
                     const lp_task_options *options) {
    lp_task *task = NULL;
    EXPECT_OK(lp_submit_for(on, count, run, arg, options, &task));
    EXPECT(task);
    return task;
}

lp_task *submit_manual(lp_pool *on, lp_start_fn *start, void *arg, const lp_task_options *options) {
    lp_task *task = NULL;
    EXPECT_OK(lp_submit_manual(on, start, arg, options, &task));
    EXPECT(task);
    return task;
}

lp_task *extend_chain(lp_pool *on, lp_task *last, lp_fn *run, void *arg) {
    lp_task *next = submit_task(on, run, arg, OPTIONS(AFTER(last)));
    lp_release(last);
    return next;
}

int wait_and_release(lp_task *task) {
    int status = lp_wait(task);
    lp_release(task);
    return status;
}

int run_as_task(lp_pool *on, lp_fn *run, void *arg) {
    return wait_and_release(submit_task(on, run, arg, NULL));
}

int succeed(void *arg) {
    (void)arg;
    return 0;
}

int succeed_range(void *arg, size_t begin, size_t end) {
    EXPECT(begin < end);
    return succeed(arg);
}

int fail_plainly(void *arg) {
    (void)arg;
    return FAILURE;
}

int never_run(void *arg) {
    FAIL("a task ran that must not, with the argument %p", arg);
}

int never_run_range(void *arg, size_t begin, size_t end) {
    FAIL("units %zu to %zu ran that must not, with the argument %p", begin, end, arg);
}

int never_start(void *arg, lp_task *task) {
    FAIL("manual task %p started that must not, with the argument %p", (void *)task, arg);
}

void never_clean(void *arg, int status) {
    FAIL("a cleanup ran that must not, with the argument %p and status %d", arg, status);
}

int return_arg(void *arg) {
    return (int)AS_NUMBER(arg);
}

int wait_for_task(void *arg) {
    return lp_wait(arg);
}

int wait_for_group(void *arg) {
    return lp_group_wait(arg);
}

int wait_for_pool(void *arg) {
    return lp_pool_wait(arg);
}

int count_call(void *arg) {
    ++*(counter *)arg;
    return 0;
}

int count_units(void *arg, size_t begin, size_t end) {
    *(counter *)arg += (long)(end - begin);
    return 0;
}

int count_start(void *arg, lp_task *task) {
    EXPECT(task);
    return count_call(arg);
}

int pass_gate(void *arg) {
    struct gate *gate = arg;
    gate->entered++;
    await_count(&gate->open, 1);
    return 0;
}

int pass_gate_range(void *arg, size_t begin, size_t end) {
    EXPECT(begin < end);
    return pass_gate(arg);
}

int meet(void *arg) {
    struct meeting *meeting = arg;
    long parties = meeting->parties;
    long round = meeting->arrived++ / parties;
    await_count(&meeting->arrived, (round + 1) * parties);
    return 0;
}

int meet_range(void *arg, size_t begin, size_t end) {
    EXPECT_EQ(end - begin, 1);
    return meet(arg);
}

int note_run(void *arg) {
    ((struct outcome *)arg)->runs++;
    return 0;
}

void note_cleanup(void *arg, int status) {
    struct outcome *outcome = arg;
    EXPECT_GE(lp_slot(), 0); /* it is pool work */
    outcome->cleanups++;
    outcome->status = status;
}
