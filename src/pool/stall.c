#include "pool/stall.h"

#include "base/log.h"
#include "base/os/processor.h"
#include "base/os/thread.h"
#include "pool/dump.h"
#include "pool/task/track.h"
#include "trace/switch.h"

#include <inttypes.h>

#define LOOK_EVERY_NS (LP_SECOND_NS / 4)

/* seq_cst, like the task list's counts: a submitter adds a task and then reads this flag, while the
 * stall thread clears the flag and then reads the counts. */
static LP_ATOMIC(bool) has_thread;

void lp__stall_forked(void) {
    lp__store(&has_thread, false, LP_RELAXED);
}

/* Two equal readings mean that no tracked task has moved in between. */
typedef struct progress {
    uint64_t added, finished;
    uint64_t steps; /* tasks that have started, and units of loops that are done */
} progress;

static void add_steps(lp_task *task, void *arg) {
    progress *sum = arg;
    sum->steps += lp_task_state(task) == LP_STATE_RUNNING;
    if (task->kind == LP_TASK_LOOP)
        sum->steps += lp__loop_units_done(lp__loop_of(task));
}

/* Goes through the tasks only if the counts have stood still. */
static bool has_moved(progress *last) {
    progress now = {.finished = lp__load(&lp__tracked.finished, LP_SEQ_CST)};
    now.added = lp__task_list_added(&lp__tracked);
    bool moved = now.added != last->added || now.finished != last->finished;
    if (!moved)
        lp__task_list_for_each(&lp__tracked, 0, add_steps, &now);
    moved |= now.steps != last->steps;
    *last = now;
    return moved;
}

static bool may_leave(void) {
    if (!lp__task_list_is_idle(&lp__tracked))
        return false;
    lp__store(&has_thread, false, LP_SEQ_CST);
    return lp__task_list_is_idle(&lp__tracked) || lp__exchange(&has_thread, true, LP_SEQ_CST);
}

static void pause_between_looks(void) {
    LP_ATOMIC(uint32_t) never_woken = 0;
    for (uint64_t until = lp__now_ns() + LOOK_EVERY_NS; lp__now_ns() < until;)
        lp__futex_wait(&never_woken, 0, until);
}

/* It counts looks, not time, so a process that was suspended has not stalled. */
static void *look_for_stalls(void *unused) {
    lp__thread_begin("lp-stall");
    uint64_t seconds = lp__load(&lp__stall_seconds, LP_RELAXED), still_looks = 0;
    progress last = {0};
    do {
        pause_between_looks();
        still_looks = has_moved(&last) ? 0 : still_looks + 1;
        if (still_looks == seconds * (LP_SECOND_NS / LOOK_EVERY_NS) &&
            last.added != last.finished) {
            lp__log("nothing has moved for %" PRIu64 " s; unfinished tasks: %" PRIu64, seconds,
                    last.added - last.finished);
            lp__dump_to_log();
        }
    } while (!may_leave());
    return unused;
}

/* If the thread cannot start, the next submission tries again. */
void lp__stall_notice_task(void) {
    if (!lp__load(&lp__stall_seconds, LP_RELAXED) || lp__load(&has_thread, LP_SEQ_CST) ||
        lp__exchange(&has_thread, true, LP_SEQ_CST))
        return;
    pthread_t thread;
    if (lp__thread_start(&thread, LP_DEFAULT_STACK_SIZE, look_for_stalls, NULL))
        pthread_detach(thread);
    else
        lp__store(&has_thread, false, LP_SEQ_CST);
}
