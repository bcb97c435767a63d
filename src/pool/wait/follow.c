#include "pool/wait/follow.h"

#include "base/os/stack.h"
#include "pool/sched/ready.h"
#include "pool/sched/steal.h"

static LP_THREAD_LOCAL unsigned stolen_back; /* tasks on this thread's stack */

typedef struct loot {
    lp__visit visit;
    uintptr_t item;
    bool was_contested;
    lp_group *group;  /* a reference to the first group on the way, to look at its list later */
    uint64_t members; /* that had been listed while the run was waiting for them */
} loot;

static bool has_adopted(lp__thread_state *thread, const lp_group *group) {
    /* seq_cst: acquires from lp__credit_adopt, and is a waiter's check against it. */
    return lp__load(&thread->group, LP_SEQ_CST) == group;
}

/* ---- The deque ---- */

/* True if there is nothing more to do in this attempt. Older entries that lie in the way of the
 * run's own go to the injector, but only once we would otherwise sleep. */
static bool steal(lp__helper *helper, const lp__run *run, uint64_t note, loot *out) {
    lp__thread_state *victim = lp__thread_at(run->pool, lp__runner_thread(note));
    lp__helper_register(helper, &victim->waiters);
    lp__offer offer;
    for (;;) {
        if (!lp__deque_peek(&victim->deque, &offer) ||
            (run->group && !has_adopted(victim, run->group)))
            return false;
        if (!(offer.item & LP_UNRELATED) && lp__runner_pushed(run->runner, note, &offer))
            break;
        if (!helper->registers || lp__runner_read(run->runner) != note ||
            !lp__steal_aside(victim, &offer, lp__runner_position(note, offer.position)))
            return false;
    }
    if ((stolen_back >= LP_MOST_STOLEN_BACK && !(offer.item & LP_HALF)) ||
        !lp__helper_enter(helper, run->pool, &out->visit))
        return false;
    out->was_contested = !lp__deque_take(&victim->deque, &offer);
    out->item = out->was_contested ? 0 : offer.item;
    if (out->item && victim != out->visit.thread)
        lp__count_one(&out->visit.thread->steals);
    return true;
}

static void run_loot(lp__helper *helper, loot *stolen) {
    if (stolen->item) {
        lp__thread_state *thread = stolen->visit.thread;
        bool is_task = !(stolen->item & LP_HALF);
        stolen_back += is_task;
        lp__ready_push_child(thread,
                             lp__entry_run(thread, lp__entry_of(stolen->item), helper->interrupt));
        stolen_back -= is_task;
    }
    lp__visit_end(&stolen->visit);
}

/* ---- Activities ---- */

static bool belongs_to(const lp__frame *frame, const lp__run *run) {
    if (run->group)
        return frame->task && lp__group_of(frame->task) == run->group;
    return run->task ? frame->task == run->task : frame->half == run->half;
}

/* Returns the innermost of the activities that are part of the run, and sets `*end` to the first
 * that is not. The two are equal if there is none. */
static const lp__activity *part_of_run(const lp__activity *activity, const lp__run *run,
                                       const lp__activity **end) {
    const lp__activity *first = activity;
    for (const lp__frame *frame = activity ? activity->frame : NULL; frame; frame = frame->outer) {
        for (; activity && activity->frame == frame; activity = activity->outer)
            if (!activity->task && !activity->group && !activity->half)
                first = activity->outer;
        if (belongs_to(frame, run)) {
            *end = activity;
            return first;
        }
    }
    return *end = NULL;
}

/* The thread's innermost activity. If a half was stolen from further in, that is put in `theft`. */
static const lp__activity *innermost(lp__thread_state *thread, lp__activity *theft) {
    lp__activity_view view = lp__activities_view(&thread->activities);
    lp__join_half *half = view.last_stolen;
    const lp__activity *activity = view.innermost;
    if (!half || !lp__runner_read(&half->runner))
        return activity;
    *theft = (lp__activity){.outer = activity, .frame = half->caller, .half = half};
    const lp__frame *frame = half->caller;
    while (activity && frame && frame != activity->frame)
        frame = frame->outer;
    return frame ? theft : activity;
}

/* The next thread, in turn, that has adopted the group; or NULL. */
static lp__thread_state *next_adopter(lp__helper *helper, lp_pool *pool, lp_group *group) {
    lp__thread_state *thread = lp__awake_around(pool, helper->turn);
    for (uint32_t left = lp__load(&pool->threads, LP_RELAXED) + LP_RESIDENT_EXTERNALS; left;
         left--) {
        helper->turn = thread->number + 1;
        if (has_adopted(thread, group))
            return thread;
        thread = lp__awake_around(pool, helper->turn);
    }
    return NULL;
}

/* Reports the tasks that the run waits for, and moves on to the innermost other thing that it waits
 * for. False if there is none. */
static bool move_on(lp__helper *helper, lp__thread_state *thread, lp__run *run, loot *out) {
    lp__activity theft;
    const lp__activity *end, *onward = NULL;
    for (const lp__activity *activity = part_of_run(innermost(thread, &theft), run, &end);
         activity != end; activity = activity->outer) {
        if (activity->task)
            helper->follow(activity->task, helper->follow_arg);
        else if (!onward)
            onward = activity;
    }
    if (!onward)
        return false;
    if (onward->half) {
        *run = lp__run_of_half(onward->half);
        return true;
    }
    /* seq_cst: against lp__group_add. */
    lp_pool *pool = lp__load(&onward->group->pool, LP_SEQ_CST);
    lp__helper_register(helper, &onward->group->members.waiters);
    if (helper->registers && pool && !out->group) {
        out->group = onward->group;
        out->members = lp__task_list_added(&out->group->members);
        lp__wait_group_retain(&out->group->count);
    }
    lp__thread_state *adopter = pool ? next_adopter(helper, pool, onward->group) : NULL;
    if (adopter)
        *run = (lp__run){pool, &adopter->group_runner, .group = onward->group};
    return adopter != NULL;
}

typedef struct awaited_members {
    lp__helper *helper;
    uint64_t last;
} awaited_members;

/* The run's wait may have ended since we left its thread, and the group be in use for other
 * work. */
static void follow_if_awaited(lp_task *member, void *arg) {
    const awaited_members *awaited = arg;
    if (lp__extras_of(member)->in_group.number <= awaited->last)
        awaited->helper->follow(member, awaited->helper->follow_arg);
}

void lp__follow_members(lp__helper *helper, lp_group *group, uint64_t last) {
    size_t most = 2 * (size_t)lp__load(&lp__load(&group->pool, LP_RELAXED)->threads, LP_RELAXED);
    lp__task_list_for_newest(&group->members, 0, most, follow_if_awaited,
                             &(awaited_members){helper, last});
}

/* A run that we have moved on to exists only while the activity that led to it does. So we leave a
 * thread only after we have entered the next, and read all that we need there. */
bool lp__follow(lp__helper *helper, lp__run run) {
    lp__thread_state *entered = NULL;
    loot stolen = {0};
    bool progress = false;
    /* Each hop passes a waiter that follows the rest of the way too, and a pool's worth is
     * enough. */
    uint32_t hops = lp__stack_is_low() ? 0 : lp__load(&run.pool->threads, LP_RELAXED) + 1;
    for (; hops; hops--) {
        uint64_t note = lp__runner_read(run.runner);
        if (!note || (progress = steal(helper, &run, note, &stolen)) || !helper->follows)
            break;
        lp__thread_state *thread = lp__thread_at(run.pool, lp__runner_thread(note));
        lp__activity_view view = lp__activities_view(&thread->activities);
        if (!view.innermost && !view.last_stolen)
            break;
        if (!lp__rundown_enter(&thread->activities.followers)) {
            helper->must_poll = true; /* it is just ending an activity, and may have others */
            break;
        }
        bool goes_on = move_on(helper, thread, &run, &stolen);
        if (entered)
            lp__rundown_leave(&entered->activities.followers);
        entered = thread;
        if (!goes_on)
            break;
    }
    if (entered)
        lp__rundown_leave(&entered->activities.followers);
    if (stolen.group) {
        lp__follow_members(helper, stolen.group, stolen.members);
        lp__group_drop(stolen.group);
    }
    if (progress)
        run_loot(helper, &stolen);
    return progress;
}

/* Each attempt looks at one thread, and the last before sleeping at all. */
bool lp__follow_group(lp__helper *helper, lp_group *group) {
    /* seq_cst: against lp__group_add. */
    lp_pool *pool = lp__load(&group->pool, LP_SEQ_CST);
    if (!pool)
        return false;
    lp__thread_state *other = lp__awake_around(pool, helper->registers ? 0 : helper->turn);
    for (; other; other = helper->registers ? lp__awake_from(pool, other->number + 1) : NULL) {
        helper->turn = other->number;
        if (has_adopted(other, group) &&
            lp__follow(helper, (lp__run){pool, &other->group_runner, .group = group}))
            return true;
        helper->turn = other->number + 1;
    }
    return false;
}
