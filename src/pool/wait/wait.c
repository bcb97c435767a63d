#include "pool/wait/wait.h"

#include "pool/sched/credit.h"
#include "pool/sched/find.h"
#include "pool/sched/ready.h"
#include "pool/sched/run.h"
#include "pool/sched/slot.h"
#include "pool/sched/steal.h"
#include "pool/sched/visit.h"
#include "pool/task/group.h"
#include "pool/task/track.h"
#include "pool/wait/walk.h"
#include "trace/switch.h"

typedef struct waiter {
    const lp__wait *wait;
    lp__helper helper;
    lp__walk walk;
    bool walk_has_task;
    uint64_t list_added, list_visited; /* what the task list's two calls last returned */
    lp__visit visit;                   /* to `any_work_of` */
    lp__entry *next;                   /* a child that we readied there */
} waiter;

static bool has_expired(const lp__wait *wait) {
    return wait->deadline_ns && lp__now_ns() >= wait->deadline_ns;
}

static bool should_leave_loop(void *arg) {
    const lp__wait *wait = ((waiter *)arg)->wait;
    return (!wait->is_costly && wait->done(wait->arg)) || has_expired(wait);
}

/* ---- Helping ---- */

static bool run_any_work(waiter *self) {
    const lp__wait *wait = self->wait;
    lp__thread_state *thread = self->visit.thread;
    lp__entry *entry = wait->first && !self->next ? wait->first(thread) : NULL;
    /* Without workers the oldest goes first, as nobody else would ever run it. */
    if (!entry && wait->task && !self->next && lp__has_workers(thread->pool) &&
        !lp__ready_has_urgent(thread->pool) && lp__help_task(&self->helper, wait->task))
        return true;
    lp__helper_register(&self->helper, &thread->pool->helpers);
    if (!entry && !(entry = lp__find_entry(thread, self->next)))
        return self->helper.registers && lp__pool_work(thread->pool, 1);

    /* Our own waiters must not take what unrelated work submits for ours. */
    uintptr_t marks = thread->marks;
    const lp__interrupt interrupt = {should_leave_loop, self, true};
    thread->marks |= self->visit.borrowed ? 0 : LP_UNRELATED;
    self->next = lp__entry_run(thread, entry, &interrupt);
    thread->marks = marks;
    return true;
}

static bool help_with_anything(waiter *self) {
    if (!self->visit.thread && lp__visit_begin(self->wait->any_work_of, &self->visit) != 0) {
        self->helper.must_poll = true;
        return false;
    }
    bool progress = run_any_work(self);
    if (!progress)
        lp__credit_flush(self->visit.thread);
    if (!self->next)
        lp__report_finished(self->visit.thread);
    return progress;
}

static bool reaches_other_pools(const lp__wait *wait) {
    /* seq_cst, both: a waiter's look, against the submitters' stores. */
    return lp__load(&wait->any_work_of->has_foreign_edge, LP_SEQ_CST) ||
           (wait->group && lp__load(&wait->group->spans_pools, LP_SEQ_CST));
}

static void add_task_list_to_walk(waiter *self) {
    lp__task_list *list = self->wait->list;
    lp__walk *walk = &self->walk;
    lp__helper_register(&self->helper, &list->waiters);
    uint64_t added = lp__task_list_added(list);
    bool again = walk->dropped_one && !walk->first.task; /* there is room for one at least */
    if (added == self->list_added && !again)
        return;
    walk->dropped_one &= !again;
    self->list_added = added;
    self->list_visited =
        lp__task_list_for_each(list, again ? 0 : self->list_visited, lp__walk_add, walk);
}

static bool help_with_related(waiter *self) {
    const lp__wait *wait = self->wait;
    if (wait->task && !self->walk_has_task) {
        self->walk_has_task = true;
        lp__walk_add(wait->task, &self->walk);
    }
    if (wait->list)
        add_task_list_to_walk(self);
    return lp__walk_help(&self->walk, &self->helper) ||
           (self->walk.dropped_one && !self->walk.first.task) ||
           (wait->group && lp__help_group(&self->helper, wait->group)) ||
           (wait->runner && lp__help_runner(&self->helper, wait->runner_pool, wait->runner));
}

static bool help(waiter *self) {
    const lp__wait *wait = self->wait;
    if (!wait->any_work_of)
        return help_with_related(self);
    if (help_with_anything(self))
        return true;
    if (!self->helper.registers)
        return false;
    if (wait->list)
        lp__waiters_add(&wait->list->waiters, lp__own_event());
    if (self->visit.thread && !reaches_other_pools(wait))
        return false;
    /* Work of another pool must not find itself inside this one. */
    lp__visit_end(&self->visit);
    self->visit = (lp__visit){0};
    return help_with_related(self);
}

bool lp__task_list_needs_caller(lp__task_list *list) {
    lp__walk walk = {0};
    lp__helper helper = {.only_looks = true};
    lp__task_list_for_each(list, 0, lp__walk_add, &walk);
    while (lp__walk_help(&walk, &helper) && !helper.deadlock) {
    }
    lp__walk_end(&walk);
    return helper.deadlock;
}

/* ---- The loop ---- */

/* One more attempt, which registers with whatever it looks at; sleeps if that finds nothing
 * either. */
static void help_or_sleep(waiter *self) {
    const lp__wait *wait = self->wait;
    unsigned event = lp__own_event();
    uint32_t key = lp__event_key(event);
    if (wait->waiters)
        lp__waiters_add(wait->waiters, event);
    self->helper.registers = true;
    self->helper.must_poll = !wait->waiters;
    if (!wait->done(wait->arg) && !help(self)) {
        uint64_t deadline = wait->deadline_ns ? wait->deadline_ns : LP_FOREVER;
        if (self->helper.must_poll && lp__now_ns() + LP_WAIT_POLL_NS < deadline)
            deadline = lp__now_ns() + LP_WAIT_POLL_NS;
        lp__sleep(key, deadline);
    }
    self->helper.registers = false;
}

static int keep_helping(waiter *self) {
    const lp__wait *wait = self->wait;
    uint64_t spin_until = 0;
    for (bool progress = false;;) {
        if (!(progress && wait->is_costly) && wait->done(wait->arg))
            return 0;
        if ((progress = help(self)))
            spin_until = 0;
        else if (!spin_until)
            spin_until = lp__rough_ns() + LP_WAIT_SPIN_NS;
        else if (lp__rough_ns() < spin_until)
            lp__cpu_relax();
        else
            help_or_sleep(self);
        if (self->helper.deadlock)
            return LP_ERR_DEADLOCK;
        if (has_expired(wait))
            return wait->done(wait->arg) ? 0 : LP_ERR_TIMEOUT;
    }
}

int lp__wait_run(const lp__wait *wait) {
    waiter self = {.wait = wait};
    const lp__interrupt interrupt = {should_leave_loop, &self, false};
    self.helper.interrupt = &interrupt;
    lp__notes *noted = lp__is_tracking() ? lp__track_wait_begin(wait->task, wait->list) : NULL;
    int result = keep_helping(&self);
    if (noted)
        lp__track_wait_end(noted);
    lp__ready_push_child(self.visit.thread, self.next);
    lp__walk_end(&self.walk);
    lp__visit_end(&self.visit);
    return result;
}
