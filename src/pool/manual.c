/* Manual tasks. Two parts must both be over before one finishes: the pool's (the parents, then
 * `start`) and the outside's (lp_complete). Each drops one of `holds`. Whoever drops the last
 * concludes the task, and finishes it too unless that would run a callback outside the pool's work;
 * then it leaves the finish to the sequel. */
#include "pool/ready.h"
#include "pool/task.h"

/* Bits of `steps`, which anyone may set and nobody clears. */
enum {
    OPEN = 1,     /* lp_complete is allowed */
    ENDED = 2,    /* somebody has won the right to drop the outside's hold */
    COMPLETED = 4 /* lp_complete has been called */
};

/* Values of `due`: set by whoever asks for the sequel, and cleared by whoever runs it. */
enum { NOTHING_DUE, FINISH_DUE, START_DUE };

void lp__manual_init(lp__manual *manual, const lp__ownership *ownership) {
    lp__entry_init(&manual->sequel, LP_ENTRY_SEQUEL, manual->task.entry.priority);
    manual->tag = ownership ? ownership->tag : NULL;
    manual->data = ownership ? ownership->data : NULL;
    manual->drop = ownership ? ownership->drop : NULL;
    lp__store(&manual->steps, manual->task.run.start ? 0 : OPEN, LP_RELAXED);
    lp__store(&manual->holds, 2, LP_RELAXED);
    lp__store(&manual->due, NOTHING_DUE, LP_RELAXED);
    lp__store(&manual->sequel_queued, false, LP_RELAXED);
}

void *lp__owner_data(lp_task *task, const void *tag) {
    bool matches = task && lp__task_is_owned(task) && lp__manual_of(task)->tag == tag;
    return matches ? lp__manual_of(task)->data : NULL;
}

/* Returns the bits as they were. These only pick a winner; the holds carry the data. */
static unsigned take_step(lp__manual *manual, uint8_t bits) {
    LP_PAUSE("manual.step");
    return lp__fetch_or(&manual->steps, bits, LP_RELAXED);
}

/* True for the last holder, which gets the task's own reference. */
static bool drop_holds(lp__manual *manual, uint32_t holds) {
    LP_PAUSE("manual.hold");
    /* acq_rel: the last holder sees what the other part wrote, and its failure. */
    if (lp__fetch_sub(&manual->holds, holds, LP_ACQ_REL) != holds)
        return false;
    lp__task_conclude(&manual->task);
    return true;
}

/* The entry may still be queued from an earlier sequel that a waiter ran in place. As with a loop's
 * ticket, either we see that it has been taken, or its taker sees what is due. */
static void ask_for_sequel(lp__manual *manual, uint8_t due) {
    lp_task *task = &manual->task;
    lp__node_retain(&task->node); /* first, since a waiter may run the sequel at once */
    /* seq_cst, both: against lp__manual_run_sequel. The first also precedes the ring. */
    lp__store(&manual->due, due, LP_SEQ_CST);
    LP_PAUSE("manual.sequel");
    lp__ring(&task->node.watchers);
    if (lp__exchange(&manual->sequel_queued, true, LP_SEQ_CST))
        lp__task_release(task);
    else
        lp__ready_push(task->pool, lp__working_seat(task->pool), &manual->sequel, LP_UNRELATED);
}

static void finish_later(lp__manual *manual) {
    ask_for_sequel(manual, FINISH_DUE);
    lp__task_release(&manual->task);
}

/* ---- The pool's part ---- */

/* False if nothing was started, so that no lp_complete will come. */
static bool call_start(lp__seat *seat, lp__manual *manual) {
    lp_task *task = &manual->task;
    take_step(manual, OPEN);
    lp__frame frame;
    lp__task_enter(&frame, seat, task);
    lp__span span;
    lp__task_span_begin(&span, task, LP_SPAN_START);
    int status = task->run.start(task->arg, task);
    lp__task_span_end(&span, task);
    lp__task_leave(&frame);
    lp__task_fail(task, status, 0, NULL);
    return status == 0;
}

/* If nothing is under way outside, this ends the outside's part too. */
static lp__entry *end_pools_part(lp__seat *seat, lp__manual *manual, bool under_way) {
    bool ends_both = !under_way && !(take_step(manual, ENDED) & ENDED);
    if (!drop_holds(manual, ends_both ? 2 : 1))
        return NULL;
    if (!seat) {
        finish_later(manual);
        return NULL;
    }
    lp__entry *next = lp__task_finish(seat, &manual->task);
    lp__task_release(&manual->task);
    return next;
}

static lp__entry *pass(lp__seat *seat, lp__manual *manual) {
    return end_pools_part(seat, manual, manual->tag || !lp__task_is_stopped(&manual->task));
}

lp__entry *lp__manual_start(lp__seat *seat, lp__manual *manual) {
    lp_task *task = &manual->task;
    if (!task->run.start)
        return pass(seat, manual);
    if (!manual->tag && lp__load(&task->pool->state, LP_RELAXED) != LP_POOL_OPEN)
        lp__task_fail(task, LP_ERR_CANCELLED, 0, NULL);
    return end_pools_part(seat, manual, !lp__task_is_stopped(task) && call_start(seat, manual));
}

void lp__manual_pass(lp_task *task) {
    if (lp__node_claim(&task->node)) {
        lp__task_begin(task);
        pass(NULL, lp__manual_of(task));
    }
    lp__task_release(task);
}

void lp__restart_owned(lp_task *task) {
    lp__manual *manual = lp__manual_of(task);
    lp__fetch_add(&manual->holds, 1, LP_RELAXED); /* the outside's hold keeps it above 0 */
    ask_for_sequel(manual, START_DUE);
}

bool lp__manual_sequel_is_due(lp__manual *manual) {
    /* seq_cst: a watcher's look, against ask_for_sequel. */
    return lp__load(&manual->due, LP_SEQ_CST) != NOTHING_DUE;
}

lp__entry *lp__manual_run_sequel(lp__seat *seat, lp__manual *manual, bool from_queue) {
    /* seq_cst, both: against ask_for_sequel, from which the second also acquires. */
    if (from_queue)
        lp__store(&manual->sequel_queued, false, LP_SEQ_CST);
    switch (lp__exchange(&manual->due, NOTHING_DUE, LP_SEQ_CST)) {
    case FINISH_DUE:
        return lp__task_finish(seat, &manual->task);
    case START_DUE:
        return end_pools_part(seat, manual, call_start(seat, manual));
    default:
        return NULL;
    }
}

/* ---- The outside's part ---- */

void lp__manual_abandon(lp_task *task) {
    if (!lp__task_has_no_start(task) || lp__task_is_owned(task))
        return;
    lp__manual *manual = lp__manual_of(task);
    if (take_step(manual, ENDED) & ENDED)
        return;
    lp__task_fail(task, LP_ERR_CANCELLED, 0, NULL);
    if (drop_holds(manual, 1))
        finish_later(manual);
}

void lp__manual_abandon_listed(lp_task *task, void *unused) {
    (void)unused;
    lp__manual_abandon(task);
}

static void finish_here(lp_task *task) {
    lp_pool *pool = task->pool;
    lp__seat *seat = lp__working_seat(pool);
    lp__ready_push_child(seat, lp__task_finish(seat, task));
    lp__task_release(task);
    if (!seat)
        lp__finished_outside(pool);
}

int lp__complete_owned(lp_task *task, int status, int code, const char *message) {
    if (!task || task->kind != LP_TASK_MANUAL)
        return LP_ERR_INVALID;
    if (lp__task_is_inherited(task))
        return LP_ERR_FORKED;
    lp__manual *manual = lp__manual_of(task);
    if (!(lp__load(&manual->steps, LP_RELAXED) & OPEN))
        return LP_ERR_STATE;
    unsigned before = take_step(manual, ENDED | COMPLETED);
    if (before & ENDED)
        return before & COMPLETED || task->run.start ? LP_ERR_STATE : LP_ERR_CANCELLED;

    lp__task_fail(task, status, code, message);
    if (!drop_holds(manual, 1))
        return 0;
    const lp__extras *extras = lp__extras_of(task);
    if (extras && extras->cleanup)
        finish_later(manual);
    else
        finish_here(task);
    return 0;
}

int lp__complete_reported(lp_task *task, int status, int code, const char *message) {
    if (task && status)
        lp__store(&task->observed, true, LP_RELAXED);
    return lp__complete_owned(task, status, code, message);
}

int lp_complete_with(lp_task *task, int status, int code, const char *message) {
    if (task && lp__task_is_owned(task))
        return LP_ERR_INVALID;
    return lp__complete_owned(task, status, code, message);
}

int lp_complete(lp_task *task, int status) {
    return lp_complete_with(task, status, 0, NULL);
}
