#include "pool/wait/wait.h"

#include "pool/sched/credit.h"
#include "pool/sched/find.h"
#include "pool/sched/ready.h"
#include "pool/sched/slot.h"
#include "pool/sched/steal.h"
#include "pool/task/track.h"
#include "pool/wait/deep.h"
#include "pool/wait/follow.h"
#include "pool/wait/help.h"
#include "pool/wait/poll.h"
#include "pool/wait/walk.h"
#include "trace/switch.h"

typedef struct waiter {
    const lp__wait *wait;
    lp__helper helper;
    lp__walk walk;
    bool walk_has_task;
    uint64_t list_added, list_visited; /* what the task list's two calls last returned */
    lp__visit visit;                   /* to `any_work_of` */
    uint32_t attempts;
    uint64_t slept_since; /* the first sleep since we last helped, or 0 */
    uint64_t rest_until;
    lp__entry *next; /* a child that we readied there */
    lp__polling polling;
    uint64_t look_at; /* lp__rough_ns at which polling stops for a full look, or 0 */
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
    /* Without workers the oldest goes first, as nobody else would ever run it. */
    if (wait->task && !self->next && lp__has_workers(thread->pool) &&
        !lp__ready_has_urgent(thread->pool) && lp__help_task(&self->helper, wait->task))
        return true;
    lp__helper_register(&self->helper, &thread->pool->helpers);
    lp__entry *entry = lp__find_entry(thread, self->next);
    if (!entry)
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
    lp__helper_resume(&self->helper);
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
    if (self->wait->group && lp__walk_defers_group(walk, self->wait->group, &self->helper)) {
        /* A later member may depend on us, and a followed goal would report no deadlock. */
        if (self->helper.registers || !walk->goals.count)
            lp__follow_members(&self->helper, self->wait->group, added);
        return;
    }
    walk->dropped_one &= !again;
    self->list_added = added;
    self->list_visited =
        lp__task_list_for_each(list, again ? 0 : self->list_visited, lp__walk_add, walk);
}

/* Whether work is ready while all the workers are asleep in waits, and no spare can come. */
static bool is_stuck(waiter *self, lp_pool *pool) {
    lp__thread_state *own = lp__working_thread(pool);
    if (!self->helper.registers)
        return false;
    lp__helper_register(&self->helper, &pool->helpers);
    bool is_counted = own && own->number < LP_FIRST_EXTERNAL;
    int32_t others = (int32_t)lp__load(&pool->workers, LP_RELAXED) - is_counted +
                     (own && own == self->helper.lender);
    return !lp__spares_available(pool) && lp__vacancy_count(&pool->vacancies) >= others &&
           lp__pool_is_short(pool);
}

static bool help_with_related(waiter *self) {
    const lp__wait *wait = self->wait;
    if (wait->helps_only_if_stuck && !is_stuck(self, wait->task->pool))
        return false;
    self->helper.follows = self->helper.registers || ++self->attempts % LP_ATTEMPTS_PER_FOLLOW == 0;
    if (wait->task && !self->walk_has_task) {
        self->walk_has_task = true;
        lp__walk_add(wait->task, &self->walk);
    }
    if (wait->list)
        add_task_list_to_walk(self);
    return lp__walk_help(&self->walk, &self->helper) ||
           (self->walk.dropped_one && !self->walk.first.task) ||
           (wait->group && lp__follow_group(&self->helper, wait->group)) ||
           (wait->half && lp__follow(&self->helper, lp__run_of_half(wait->half))) ||
           self->walk.fresh;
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

/* Inside a task, a sleep that lasts lends the thread's place. */
static void sleep_on(waiter *self, uint32_t key, uint64_t deadline) {
    const lp__wait *wait = self->wait;
    uint64_t now = lp__now_ns();
    if (wait->deadline_ns && wait->deadline_ns < deadline)
        deadline = wait->deadline_ns;
    self->slept_since = self->slept_since ? self->slept_since : now;
    uint64_t lend_at = self->slept_since + LP_LEND_AFTER_NS;
    lp__thread_state *thread = lp__own_frame && !self->helper.lender ? lp__own_frame->thread : NULL;
    if (thread && now < lend_at && lp__spares_available(thread->pool))
        deadline = lend_at < deadline ? lend_at : deadline;
    else if (thread)
        lp__lend_begin(self->helper.lender = thread);
    lp__sleep(key, deadline);
}

/* Each of many awaited events wakes us, and each look goes over all that are left. So after a look
 * that was costly and in vain, we wake for a while only for the end, or for work that nobody
 * takes. */
static bool is_resting(waiter *self, uint64_t now) {
    const lp__wait *wait = self->wait;
    lp_pool *pool = wait->task    ? wait->task->pool
                    : wait->group ? lp__load(&wait->group->pool, LP_RELAXED)
                                  : wait->any_work_of;
    if (now >= self->rest_until || !pool)
        return false;
    lp__waiters_add(&pool->helpers, lp__own_event());
    return !lp__pool_is_short(pool);
}

/* One more attempt, which registers with whatever it looks at; sleeps if that finds nothing
 * either. Without `may_sleep` it only gives up a slot that is sought, as a sleep does. */
static bool help_or_sleep(waiter *self, bool may_sleep) {
    const lp__wait *wait = self->wait;
    unsigned event = lp__own_event();
    uint32_t key = lp__event_key(event);
    if (wait->waiters)
        lp__waiters_add(wait->waiters, event);
    if (wait->done(wait->arg))
        return false;
    uint64_t start = lp__now_ns();
    if (is_resting(self, start)) {
        sleep_on(self, key, self->rest_until);
        return false;
    }
    self->helper.registers = true;
    self->helper.must_poll = !wait->waiters;
    self->helper.watches_for_stall = false;
    bool progress = help(self);
    self->helper.registers = false;
    if (progress)
        return true;
    if (!may_sleep) { /* not even until now: the system would add its timer slack */
        lp__slots_give_up_sought();
        return false;
    }
    uint64_t now = lp__now_ns();
    if (self->slept_since && now - start >= LP_COSTLY_LOOK_NS &&
        self->walk.goals.count > LP_SMALL_WALK)
        self->rest_until = now + (now - start) * LP_REST_FACTOR;
    sleep_on(self, key,
             self->helper.must_poll           ? now + LP_WAIT_POLL_NS
             : self->helper.watches_for_stall ? now + LP_LONGEST_STALL_NS
                                              : LP_FOREVER);
    return false;
}

/* Polling can put off the sleep for as long as a device is busy with other work. What is awaited
 * may meanwhile need something that only the last look before a sleep does. */
static bool look_between_polls(waiter *self) {
    bool is_due = self->look_at && lp__rough_ns() >= self->look_at;
    bool progress = is_due && help_or_sleep(self, false);
    if (is_due || !self->look_at)
        self->look_at = lp__rough_ns() + LP_LONGEST_POLLING_NS;
    return progress;
}

static int keep_helping(waiter *self) {
    const lp__wait *wait = self->wait;
    uint64_t spin_until = 0;
    for (bool progress = false;;) {
        if (!(progress && wait->is_costly) && wait->done(wait->arg))
            return 0;
        if (self->slept_since || (spin_until && lp__rough_ns() >= spin_until))
            progress = help_or_sleep(self, true);
        else if (!(progress = help(self)) && spin_until)
            lp__cpu_relax();
        else if (!progress)
            spin_until = lp__rough_ns() + LP_WAIT_SPIN_NS;
        if (progress) {
            spin_until = self->slept_since = self->rest_until = 0;
        } else if (!self->slept_since &&
                   lp__wait_poll(&self->polling, wait, self->visit.thread, &self->next)) {
            spin_until = 0;
            progress = !self->next && look_between_polls(self);
        }
        if (self->helper.deadlock)
            return LP_ERR_DEADLOCK;
        if (has_expired(wait))
            return wait->done(wait->arg) ? 0 : LP_ERR_TIMEOUT;
    }
}

static int wait_here(const lp__wait *wait) {
    waiter self = {.wait = wait};
    self.helper.follow = lp__walk_add_followed;
    self.helper.follow_arg = &self.walk;
    const lp__interrupt interrupt = {should_leave_loop, &self, false};
    self.helper.interrupt = &interrupt;
    lp__notes *noted = lp__is_tracking() ? lp__track_wait_begin(wait->task, wait->list) : NULL;
    int result = keep_helping(&self);
    lp__helper_resume(&self.helper);
    if (noted)
        lp__track_wait_end(noted);
    lp__ready_push_child(self.visit.thread, self.next);
    lp__walk_end(&self.walk);
    lp__polling_end(&self.polling);
    lp__visit_end(&self.visit);
    return result;
}

/* A timed wait may end first, so its waiters do not follow it. */
int lp__wait_run(const lp__wait *wait) {
    const lp__frame *frame = lp__own_frame;
    if (!frame || (wait->deadline_ns && !wait->any_work_of))
        return wait_here(wait);
    lp__activity activity = {0};
    if (!wait->any_work_of)
        activity = (lp__activity){.task = wait->task, .group = wait->group, .half = wait->half};
    lp__activity_begin(&activity, frame);
    int result;
    if (!(activity.task || activity.group) || !lp__wait_needs_new_stack(frame->thread->pool) ||
        !lp__wait_on_new_stack(wait, &result))
        result = wait_here(wait);
    lp__activity_end(&activity);
    return result;
}
