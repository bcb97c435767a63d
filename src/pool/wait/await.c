/* The waits for a task and for a group. */
#include "pool/sched/run.h"
#include "pool/task/failure.h"
#include "pool/wait/deep.h"

static bool is_finished(void *task) {
    return lp__node_is_finished(&((lp_task *)task)->node);
}

typedef enum help_with { NOTHING, RELATED_IF_STUCK, RELATED_WORK, ANY_WORK } help_with;

/* Kept out of line, so that a wait that runs its task at once uses little stack. */
static LP_RARE int await_task(lp_task *task, help_with work, uint64_t deadline) {
    return lp__wait_run(&(lp__wait){.done = is_finished,
                                    .arg = task,
                                    .waiters = &task->node.waiters,
                                    .deadline_ns = deadline,
                                    .task = work == NOTHING ? NULL : task,
                                    .helps_only_if_stuck = work == RELATED_IF_STUCK,
                                    .any_work_of = work == ANY_WORK ? task->pool : NULL});
}

static inline int wait_related(lp_task *task) {
    if (lp__task_is_over(task))
        return 0;
    lp__thread_state *thread = lp__working_thread(task->pool);
    if (thread && !lp__wait_needs_new_stack(task->pool) && lp__claim_and_run(thread, task, NULL) &&
        is_finished(task))
        return 0;
    return await_task(task, RELATED_WORK, 0);
}

int lp__wait_related(lp_task *task) {
    return task ? wait_related(task) : 0;
}

static inline int wait_for_task(lp_task *task) {
    if (lp__own_frame)
        return wait_related(task);
    return lp__task_is_over(task) ? 0 : await_task(task, ANY_WORK, 0);
}

int lp_wait(lp_task *task) {
    int error = task ? wait_for_task(task) : 0;
    return error || !task || lp__task_status(task) == 0 ? error : lp__task_observe(task);
}

int lp_wait_related(lp_task *task) {
    int error = lp__wait_related(task);
    return error || !task ? error : lp__task_observe(task);
}

int lp__wait_quietly(lp_task *task, int *status) {
    int error = task ? wait_for_task(task) : 0;
    if (!error)
        *status = task ? lp__task_status(task) : 0;
    return error;
}

/* It may end before the task does, so it counts as timed, and nobody follows it. */
int lp__wait_until(lp_task *task, bool (*done)(void *), void *arg) {
    return lp__wait_run(&(lp__wait){.done = done,
                                    .arg = arg,
                                    .waiters = &task->node.waiters,
                                    .deadline_ns = LP_FOREVER,
                                    .task = task});
}

void lp__wake_waiters(lp_task *task) {
    lp__notify(&task->node.waiters);
}

static int await_task_for(lp_task *task, uint64_t timeout_ns) {
    if (lp__inside_task(task))
        return LP_ERR_DEADLOCK;
    uint64_t now = lp__now_ns();
    uint64_t deadline = timeout_ns < LP_FOREVER - now ? now + timeout_ns : LP_FOREVER;
    help_with work = lp__has_workers(task->pool) ? (lp__own_frame ? RELATED_IF_STUCK : NOTHING)
                                                 : (lp__own_frame ? RELATED_WORK : ANY_WORK);
    return await_task(task, work, deadline);
}

int lp_wait_timeout(lp_task *task, uint64_t timeout_ns, int *status) {
    if (lp__task_is_step(task))
        return lp__task_observe(task);
    int error = !task || lp__task_is_over(task) ? 0 : await_task_for(task, timeout_ns);
    if (!error && status)
        *status = task ? lp__task_observe(task) : 0;
    return error;
}

/* ---- Groups ---- */

static bool is_idle(void *group) {
    return lp__wait_group_is_idle(&((lp_group *)group)->count);
}

static bool is_member(const lp__frame *frame, const void *group) {
    return frame->task && lp__group_of(frame->task) == group;
}

static int wait_for_members(lp_group *group, bool only_related) {
    if (is_idle(group))
        return 0;
    if (group->epoch != lp__fork_epoch)
        return LP_ERR_FORKED;
    if (lp__any_frame(is_member, group))
        return LP_ERR_DEADLOCK;
    lp_pool *pool = only_related ? NULL : lp__load(&group->pool, LP_SEQ_CST);
    return lp__wait_run(&(lp__wait){.done = is_idle,
                                    .arg = group,
                                    .waiters = &group->count.waiters,
                                    .any_work_of = pool,
                                    .list = &group->members,
                                    .group = group});
}

static int wait_for_group(lp_group *group, bool only_related) {
    int error = group ? wait_for_members(group, only_related) : LP_ERR_INVALID;
    if (error)
        return error;
    lp_task *failed = lp__group_first_failed(group);
    return failed ? lp__task_observe(failed) : 0;
}

int lp_group_wait(lp_group *group) {
    return wait_for_group(group, lp__own_frame != NULL);
}

int lp_group_wait_related(lp_group *group) {
    return wait_for_group(group, true);
}
