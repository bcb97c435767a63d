#include "pool/plan/strand.h"

#include "pool/plan/step.h"
#include "pool/sched/ready.h"
#include "pool/submit.h"

#define NONE UINT32_MAX

/* Where a strand begins: with the edges from `begin` to `end`, if there are any; or else with step
 * `begin`, which is ready, or for which `task` has been submitted. */
typedef struct origin {
    lp_plan *plan;
    lp_task *task;
    uint32_t begin, end;
    int status; /* of the edges' parent */
} origin;

typedef struct strand {
    lp_plan *plan; /* it may be freed once the strand has no step or edge left */
    lp_task *task;
    uint32_t held; /* a list of ready steps for which there was no memory for a strand */
} strand;

static int run_strand(void *arg);

static bool spawn(lp_task *self, origin from, lp_task *parent) {
    return lp__submit_strand(self->pool, run_strand, &from, sizeof from, from.plan->run.group,
                             parent) == 0;
}

/* ---- Edges ---- */

static LP_RARE void offer(strand *self, uint32_t number) {
    if (spawn(self->task, (origin){self->plan, .begin = number}, NULL))
        return;
    self->plan->steps[number].next_held = self->held;
    self->held = number;
}

static LP_RARE uint32_t split_edges(const strand *self, uint32_t begin, uint32_t end, int status) {
    while (end - begin > LP_STRAND_EDGES) {
        uint32_t middle = begin + (end - begin) / 2;
        if (!spawn(self->task, (origin){self->plan, NULL, middle, end, status}, NULL))
            break;
        end = middle;
    }
    return end;
}

/* Returns the first child that got ready, or NONE, and offers the others. */
static inline uint32_t follow_edges(strand *self, uint32_t begin, uint32_t end, int status) {
    if (end - begin > LP_STRAND_EDGES)
        end = split_edges(self, begin, end, status);
    lp__replay *replays = self->plan->replays;
    const uint32_t *children = self->plan->children;
    uint32_t ready = NONE;
    for (uint32_t at = begin; at != end; at++) {
        uint32_t edge = children[at], child = edge & ~LP_ORDER_ONLY;
        if (!lp__step_count_arrive(&replays[child].count, edge & LP_ORDER_ONLY ? 0 : status))
            continue;
        if (ready == NONE)
            ready = child;
        else
            offer(self, child);
    }
    return ready;
}

static inline uint32_t follow_step(strand *self, uint32_t number, int status) {
    const lp__replay *replay = &self->plan->replays[number];
    return follow_edges(self, replay[0].first_child, replay[1].first_child, status);
}

/* ---- Steps ---- */

static LP_RARE void end_run(lp_plan *plan) {
    lp__plan_run *run = &plan->run;
    lp__store(&run->group->owner, NULL, LP_RELAXED);
    lp__series_set(&plan->series, NULL);
    if (run->failed_task) {
        lp__task_inherit_failure(run->task, run->failed_task);
        lp__task_release(run->failed_task);
    } else {
        lp__failure_implant(run->task, run->failure);
    }
    lp__complete_owned(run->task, 0, 0, NULL);
}

/* Returns the next step. A step's task gets a strand to follow it, or without memory a wait. */
static LP_RARE uint32_t run_slow_step(strand *self, uint32_t number, int skip) {
    lp_plan *plan = self->plan;
    if (number == plan->step_count) {
        end_run(plan);
        return NONE;
    }
    lp_task *task;
    int status = lp__step_begin(plan, self->task, number, skip, &task);
    if (task && spawn(self->task, (origin){plan, task, .begin = number}, task))
        return NONE;
    if (task) {
        lp__wait_related(task);
        status = lp__step_collect(plan, self->task, number, task);
    }
    return follow_step(self, number, status);
}

static inline uint32_t run_step(strand *self, uint32_t number) {
    lp_plan *plan = self->plan;
    lp__replay *replay = &plan->replays[number];
    int status = lp__step_count_take_failure(&replay->count);
    if (!status && lp__task_is_cancelled(self->task))
        status = LP_ERR_CANCELLED;
    if (status || !replay->run || plan->run.is_traced)
        return run_slow_step(self, number, status);
    status = replay->run(replay->arg);
    if (status || lp__load(&self->task->status, LP_RELAXED))
        status = lp__step_fail(plan, self->task, number, status);
    return follow_step(self, number, status);
}

/* ---- Strands ---- */

static uint32_t first_step(strand *self, const origin *from) {
    if (from->end)
        return follow_edges(self, from->begin, from->end, from->status);
    if (!from->task)
        return from->begin;
    int status = lp__step_collect(self->plan, self->task, from->begin, from->task);
    return follow_step(self, from->begin, status);
}

/* Whether the scheduler should get to choose before another step: for more urgent work, for a
 * waiter whose wait is over, or for a resize. */
static inline bool should_yield(const lp_task *task, uint32_t steps, uint64_t since) {
    if (task->entry.priority != LP_PRIORITY_HIGH &&
        (task->entry.priority == LP_PRIORITY_BACKGROUND || lp__ready_has_urgent(task->pool)))
        return true;
    uint32_t between_looks = steps < LP_STEPS_PER_CLOCK ? steps : LP_STEPS_PER_CLOCK;
    return !(steps & (between_looks - 1)) && lp__rough_ns() - since >= LP_STRAND_NS;
}

static uint32_t next_held(strand *self) {
    uint32_t number = self->held;
    if (number != NONE)
        self->held = self->plan->steps[number].next_held;
    return number;
}

/* A strand that yields makes its successor its own child, which its thread runs next without waking
 * another. */
static int run_strand(void *arg) {
    const origin *from = arg;
    strand self = {from->plan, lp__own_frame->task, NONE};
    uint64_t since = lp__rough_ns();
    uint32_t steps = 0;
    for (uint32_t number = first_step(&self, from); number != NONE; number = next_held(&self)) {
        do
            number = run_step(&self, number);
        while (number != NONE &&
               !(should_yield(self.task, ++steps, since) &&
                 spawn(self.task, (origin){self.plan, .begin = number}, self.task)));
    }
    return 0;
}

int lp__strands_start(lp_plan *plan, lp_task *run, void *watched) {
    const lp__replay *roots = &plan->replays[plan->step_count];
    if (!plan->step_count)
        return lp__complete_owned(run, 0, 0, NULL);
    lp_group *group = lp__inner_of(run);
    if ((group->enclosing = lp__group_of(run)))
        lp__wait_group_retain(&group->enclosing->count);
    lp__store(&group->owner, run, LP_RELAXED);
    plan->run = (lp__plan_run){
        .task = run, .group = group, .watched = watched, .is_traced = run->flags & LP_IS_TRACKED};
    const origin from = {plan, NULL, roots[0].first_child, roots[1].first_child, 0};
    lp__series_set(&plan->series, run);
    if (spawn(run, from, NULL))
        return 0;
    lp__series_set(&plan->series, NULL);
    return LP_ERR_MEMORY;
}
