// What clients do with a task once they have submitted it.
#include "nanothread/abi.h"
#include "nanothread/exceptions.h"
#include "nanothread/thread_ids.h"

#include <memory>

void task_retain(lp_task *task) {
    lp_retain(task);
}

void task_release(lp_task *task) {
    lp_release(task);
}

void task_wait(lp_task *task) {
    const dropin::InWait waiting;
    if (const int status = lp_wait(task))
        dropin::report(task, status);
}

void task_wait_and_release(lp_task *task) {
    const std::unique_ptr<lp_task, void (*)(lp_task *)> handle(task, lp_release);
    task_wait(task);
}

bool task_query(lp_task *task) {
    return lp_task_state(task) == LP_STATE_FINISHED;
}
