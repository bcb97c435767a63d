/* The one waiting loop: help, spin a little, then watch everything that matters and sleep. */
#include "pool/wait.h"

#include "pool/ready.h"

#define SPIN_NS 30000
#define POLL_NS 500000

typedef struct waiter {
    const lp__wait *wait;
    lp__helper helper;
    lp__walk walk;
    bool walk_has_task;
    uint64_t roster_added, roster_visited; /* what those two calls last returned */
    lp__visit visit;                       /* to `any_work_of` */
    lp__entry *next;                       /* a child that we readied there */
} waiter;

static bool has_expired(const lp__wait *wait) {
    return wait->deadline_ns && lp__now_ns() >= wait->deadline_ns;
}

static bool should_leave_loop(void *arg) {
    const lp__wait *wait = ((waiter *)arg)->wait;
    return (!wait->is_costly && wait->done(wait->arg)) || has_expired(wait);
}

/* ---- Helping ---- */

static bool has_workers(lp_pool *pool) {
    return lp__load(&pool->workers, LP_RELAXED) != 0;
}

static bool run_any_work(waiter *self) {
    const lp__wait *wait = self->wait;
    lp__seat *seat = self->visit.seat;
    lp__entry *entry = wait->steals_first && !self->next ? lp__ready_steal(seat) : NULL;
    /* Without workers the oldest goes first, as nobody else would ever run it. */
    if (!entry && wait->task && !self->next && has_workers(seat->pool) &&
        !lp__ready_has_urgent(seat->pool) && lp__help_task(&self->helper, wait->task))
        return true;
    lp__helper_watch(&self->helper, &seat->pool->helpers);
    if (!entry && !(entry = lp__ready_find(seat, self->next)))
        return self->helper.watching && lp__ready_has_work(seat->pool);

    /* Our own waiters must not take what unrelated work submits for ours. */
    bool inside_task = !self->visit.borrowed;
    const lp__interrupt interrupt = {should_leave_loop, self, true};
    seat->helping_anything += inside_task;
    self->next = lp__entry_run(seat, entry, &interrupt);
    seat->helping_anything -= inside_task;
    return true;
}

static bool help_with_anything(waiter *self) {
    if (!self->visit.seat && lp__visit_begin(self->wait->any_work_of, &self->visit) != 0) {
        self->helper.must_poll = true;
        return false;
    }
    bool progress = run_any_work(self);
    if (!self->next)
        lp__seat_report(self->visit.seat);
    return progress;
}

static bool reaches_other_pools(const lp__wait *wait) {
    /* seq_cst, both: a watcher's look, against the submitters' stores. */
    return lp__load(&wait->any_work_of->has_foreign_edge, LP_SEQ_CST) ||
           (wait->spans_pools && lp__load(wait->spans_pools, LP_SEQ_CST));
}

static void add_roster_to_walk(waiter *self) {
    lp__roster *roster = self->wait->roster;
    lp__walk *walk = &self->walk;
    lp__helper_watch(&self->helper, &roster->watchers);
    uint64_t added = lp__roster_added(roster);
    bool again = walk->dropped_one && !walk->first.task; /* there is room for one at least */
    if (added == self->roster_added && !again)
        return;
    walk->dropped_one &= !again;
    self->roster_added = added;
    self->roster_visited =
        lp__roster_visit(roster, again ? 0 : self->roster_visited, lp__walk_add, walk);
}

static bool help_with_related(waiter *self) {
    const lp__wait *wait = self->wait;
    if (wait->task && !self->walk_has_task) {
        self->walk_has_task = true;
        lp__walk_add(wait->task, &self->walk);
    }
    if (wait->roster)
        add_roster_to_walk(self);
    return lp__walk_help(&self->walk, &self->helper) ||
           (self->walk.dropped_one && !self->walk.first.task) ||
           (wait->runner && lp__help_runner(&self->helper, wait->runner_pool, wait->runner));
}

static bool help(waiter *self) {
    const lp__wait *wait = self->wait;
    if (!wait->any_work_of)
        return help_with_related(self);
    if (help_with_anything(self))
        return true;
    if (!self->helper.watching)
        return false;
    if (wait->roster)
        lp__watch(&wait->roster->watchers, lp__own_bell());
    if (self->visit.seat && !reaches_other_pools(wait))
        return false;
    /* Work of another pool must not find itself inside this one. */
    lp__visit_end(&self->visit);
    self->visit = (lp__visit){0};
    return help_with_related(self);
}

bool lp__roster_needs_caller(lp__roster *roster) {
    lp__walk walk = {0};
    lp__helper helper = {.only_looks = true};
    lp__roster_visit(roster, 0, lp__walk_add, &walk);
    while (lp__walk_help(&walk, &helper) && !helper.deadlock) {
    }
    lp__walk_end(&walk);
    return helper.deadlock;
}

/* ---- The loop ---- */

/* One more attempt, watching whatever it looks at; sleeps if that finds nothing either. */
static void help_or_sleep(waiter *self) {
    const lp__wait *wait = self->wait;
    unsigned bell = lp__own_bell();
    uint32_t ticket = lp__bell_ticket(bell);
    if (wait->watchers)
        lp__watch(wait->watchers, bell);
    self->helper.watching = true;
    self->helper.must_poll = !wait->watchers;
    if (!wait->done(wait->arg) && !help(self)) {
        uint64_t deadline = wait->deadline_ns ? wait->deadline_ns : LP_FOREVER;
        if (self->helper.must_poll && lp__now_ns() + POLL_NS < deadline)
            deadline = lp__now_ns() + POLL_NS;
        lp__sleep(ticket, deadline);
    }
    self->helper.watching = false;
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
            spin_until = lp__rough_ns() + SPIN_NS;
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
    lp__notes *noted = lp__is_tracking() ? lp__track_wait_begin(wait->task, wait->roster) : NULL;
    int result = keep_helping(&self);
    if (noted)
        lp__track_wait_end(noted);
    lp__ready_push_child(self.visit.seat, self.next);
    lp__walk_end(&self.walk);
    lp__visit_end(&self.visit);
    return result;
}

/* ---- Waiting for a task ---- */

static bool is_finished(void *task) {
    return lp__node_is_finished(&((lp_task *)task)->node);
}

typedef enum help_with { NOTHING, RELATED_WORK, ANY_WORK, STARTED_WORK_FIRST } help_with;

/* Kept out of line, so that a wait that runs its task at once uses little stack. */
static __attribute__((noinline)) int await_task(lp_task *task, help_with work, uint64_t deadline) {
    return lp__wait_run(&(lp__wait){.done = is_finished,
                                    .arg = task,
                                    .watchers = &task->node.watchers,
                                    .deadline_ns = deadline,
                                    .task = work == NOTHING ? NULL : task,
                                    .any_work_of = work >= ANY_WORK ? task->pool : NULL,
                                    .steals_first = work == STARTED_WORK_FIRST});
}

static inline int wait_related(lp_task *task) {
    if (lp__task_is_over(task))
        return 0;
    lp__seat *seat = lp__working_seat(task->pool);
    if (seat && lp__claim_and_run(seat, task, NULL) && is_finished(task))
        return 0;
    return await_task(task, RELATED_WORK, 0);
}

int lp__wait_related(lp_task *task) {
    return task ? wait_related(task) : 0;
}

static inline int wait_for_task(lp_task *task, help_with outside) {
    if (lp__self.frame)
        return wait_related(task);
    return lp__task_is_over(task) ? 0 : await_task(task, outside, 0);
}

static inline int wait_and_observe(lp_task *task, help_with outside) {
    int error = task ? wait_for_task(task, outside) : 0;
    return error || !task || lp__task_status(task) == 0 ? error : lp__task_observe(task);
}

int lp_wait(lp_task *task) {
    return wait_and_observe(task, ANY_WORK);
}

int lp__wait_stealing_first(lp_task *task) {
    return wait_and_observe(task, STARTED_WORK_FIRST);
}

int lp__wait_quietly(lp_task *task, int *status) {
    int error = task ? wait_for_task(task, ANY_WORK) : 0;
    if (!error)
        *status = task ? lp__task_status(task) : 0;
    return error;
}

static int await_task_for(lp_task *task, uint64_t timeout_ns) {
    if (lp__inside_task(task))
        return LP_ERR_DEADLOCK;
    uint64_t now = lp__now_ns();
    uint64_t deadline = timeout_ns < LP_FOREVER - now ? now + timeout_ns : 0;
    help_with work = has_workers(task->pool) ? NOTHING : lp__self.frame ? RELATED_WORK : ANY_WORK;
    return await_task(task, work, deadline);
}

int lp_wait_timeout(lp_task *task, uint64_t timeout_ns, int *status) {
    int error = !task || lp__task_is_over(task) ? 0 : await_task_for(task, timeout_ns);
    if (!error && status)
        *status = task ? lp__task_observe(task) : 0;
    return error;
}
