// What clients do with a task once they have submitted it.
#include "nanothread/abi.h"
#include "nanothread/exceptions.h"
#include "nanothread/library.h"
#include "nanothread/submit.h"

#include <memory>

void task_retain(lp_task *task) {
    lp_retain(task);
}

void task_release(lp_task *task) {
    int status = 0;
    if (dropin::any_unattended.load(std::memory_order_relaxed) && dropin::runs_on_release(task))
        lp__wait_quietly(task, &status); // a failure stays unobserved, so that it is logged
    lp_release(task);
}

void task_wait(lp_task *task) {
    if (const int status = dropin::wait(task))
        dropin::report(task, status);
}

void task_wait_and_release(lp_task *task) {
    const std::unique_ptr<lp_task, void (*)(lp_task *)> handle(task, lp_release);
    task_wait(task);
}

bool task_query(lp_task *task) {
    return lp_task_state(task) == LP_STATE_FINISHED;
}
