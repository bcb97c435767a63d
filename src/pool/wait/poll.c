#include "pool/wait/poll.h"

#include "pool/sched/manual.h"
#include "pool/sched/steal.h"
#include "pool/wait/walk.h"

/* A search looks at so many tasks in all, and at so many parents or members of each. One that finds
 * nothing costs the wait only some latency, since the layer's own thread polls too. */
enum { MOST_SEARCHED = 32, MOST_BRANCHES = 4 };

/* Many waiters may find the same task. Those that are not needed should seldom take its locks. */
#define RETRY_NS 4000

typedef struct search {
    lp_task *tasks[MOST_SEARCHED]; /* references */
    unsigned count;
} search;

static bool has_poll(lp_task *task) {
    return task->kind == LP_TASK_MANUAL && lp__manual_of(task)->poll;
}

static void add(lp_task *task, void *arg) {
    search *found = arg;
    if (found->count == MOST_SEARCHED)
        return;
    lp__node_retain(&task->node);
    found->tasks[found->count++] = task;
}

/* Breadth first. Gives a reference, or NULL. */
static lp_task *find_polled(const lp__wait *wait) {
    search found;
    found.count = 0;
    if (wait->task)
        add(wait->task, &found);
    if (wait->list)
        lp__task_list_for_newest(wait->list, 0, MOST_BRANCHES, add, &found);
    lp_task *polled = NULL;
    for (unsigned i = 0; i < found.count; i++) {
        lp_task *task = found.tasks[i];
        bool matters = !polled && !lp__task_is_over(task);
        if (matters && has_poll(task)) {
            polled = task;
            continue;
        }
        if (matters && !lp__for_last_parents(task, MOST_BRANCHES, add, &found) &&
            lp__inner_of(task))
            lp__task_list_for_newest(&lp__inner_of(task)->members, 0, MOST_BRANCHES, add, &found);
        lp__task_release(task);
    }
    return polled;
}

/* Polling must not keep a thread from lending its place to work that is ready. That place is in the
 * pool of the task that waits, which need not be the polled task's. */
static bool poll_task(lp__polling *polling, lp__thread_state *thread, lp__entry **next) {
    if (lp__own_frame && lp__pool_work(lp__own_frame->thread->pool, 1))
        return false;
    const lp__manual *manual = lp__manual_of(polling->task);
    const lp__heir heir = {thread, next}, *outer = lp__own_heir;
    lp__own_heir = thread ? &heir : NULL;
    bool polled = manual->poll(manual->data, &polling->state);
    lp__own_heir = outer;
    return polled || *next;
}

bool lp__wait_poll(lp__polling *polling, const lp__wait *wait, lp__thread_state *thread,
                   lp__entry **next) {
    if (!lp__load(&lp__any_task_polls, LP_RELAXED) ||
        (polling->next_at && lp__rough_ns() < polling->next_at))
        return false;
    if (!polling->task || lp__task_is_over(polling->task)) {
        lp__polling_end(polling);
        *polling = (lp__polling){.task = find_polled(wait)};
    }
    bool polled = polling->task && poll_task(polling, thread, next);
    polling->next_at = polled ? 0 : lp__rough_ns() + RETRY_NS;
    return polled;
}

void lp__polling_end(lp__polling *polling) {
    if (polling->task)
        lp__task_release(polling->task);
}
