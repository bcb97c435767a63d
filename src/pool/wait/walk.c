#include "pool/wait/walk.h"

#include "pool/sched/ready.h"
#include "pool/sched/steal.h"
#include "pool/task/memory.h"
#include "pool/wait/follow.h"
#include "pool/wait/help.h"

static LP_THREAD_LOCAL size_t marks_on_stack; /* of all the walks that this thread is in */

/* ---- The set of goals ---- */

static void push(lp__goal **list, lp__goal *goal) {
    goal->next = *list;
    *list = goal;
}

static lp__goal *find_goal(lp__walk *walk, const lp_task *task) {
    for (lp__hash_link *link = *lp__hash_chain(&walk->goals, lp__hash_address(task)); link;
         link = link->next)
        if (LP_CONTAINER(link, lp__goal, in_table)->task == task)
            return LP_CONTAINER(link, lp__goal, in_table);
    return NULL;
}

/* The task's goal, which is added if it is new. NULL if out of memory. */
static lp__goal *goal_for(lp__walk *walk, lp_task *task, bool is_followed) {
    lp__goal *goal = find_goal(walk, task);
    if (goal) {
        goal->is_followed &= is_followed;
        return goal;
    }
    /* The first goal is kept for what the wait cannot do without. */
    goal = walk->first.task || is_followed ? lp__record_new(sizeof *goal) : &walk->first;
    if (!goal)
        return NULL;
    *goal = (lp__goal){.task = task, .is_followed = is_followed};
    lp__node_retain(&task->node);
    lp__hash_insert(&walk->goals, &goal->in_table, lp__hash_address(task));
    push(&walk->fresh, goal);
    return goal;
}

void lp__walk_add(lp_task *task, void *walk) {
    if (!goal_for(walk, task, false))
        ((lp__walk *)walk)->dropped_one = true;
}

void lp__walk_add_followed(lp_task *task, void *walk) {
    if (!lp__task_is_over(task))
        goal_for(walk, task, true);
}

/* Forgets a goal that is in no list, and makes the goals that it blocked fresh. */
static void remove_goal(lp__walk *walk, lp__goal *goal) {
    for (lp__goal *blocked = goal->blocked, *next; blocked; blocked = next) {
        next = blocked->next;
        push(&walk->fresh, blocked);
    }
    if ((goal->has_marked || walk->marked_group) && walk->goals.count > LP_SMALL_WALK)
        lp__fetch_add(&goal->task->pool->walked, 1, LP_RELAXED);
    if (goal->has_marked) {
        walk->marks--;
        marks_on_stack--;
        if (!lp__task_is_over(goal->task)) {
            lp__flag_lower(&goal->task->is_walked);
            lp__notify(&goal->task->node.waiters);
        }
    }
    lp__hash_remove(&walk->goals, &goal->in_table);
    lp__task_release(goal->task);
    if (goal == &walk->first)
        goal->task = NULL;
    else
        lp__record_free(goal);
}

void lp__walk_end(lp__walk *walk) {
    while (walk->fresh || walk->frontier) {
        lp__goal **list = walk->fresh ? &walk->fresh : &walk->frontier, *goal = *list;
        *list = goal->next;
        remove_goal(walk, goal);
    }
    if (walk->marked_group) {
        marks_on_stack--;
        lp__flag_lower(&walk->marked_group->is_walked);
        lp__notify(&walk->marked_group->members.waiters);
    }
}

/* ---- Deferring ---- */

typedef struct descent {
    lp__walk *walk;
    const lp_group *group; /* whose members count as goals, or NULL */
    unsigned steps_left;
} descent;

/* Of an unfinished task, whose dependants and their edges are therefore all still there. */
static bool may_lead_to_goal(lp_task *task, descent *search) {
    /* acquire: from lp__node_link. */
    for (lp__edge *edge = lp__load(&task->node.successors, LP_ACQUIRE); edge && edge != LP_CLOSED;
         edge = edge->next)
        if (!search->steps_left-- || find_goal(search->walk, lp__task_of(edge->child)) ||
            (search->group && lp__group_of(lp__task_of(edge->child)) == search->group) ||
            may_lead_to_goal(lp__task_of(edge->child), search))
            return true;
    return false;
}

static bool may_be_prerequisite(const lp__frame *frame, const void *start) {
    descent search = *(const descent *)start;
    return frame->task && may_lead_to_goal(frame->task, &search);
}

/* The marking waiter and the spares may all be blocked on a lock of ours. So while the pool is
 * short of threads, we rely on them only as long as some large walk gets on. */
static bool others_get_on(lp__walk *walk, lp_pool *pool, lp__helper *helper) {
    uint64_t now = lp__now_ns(), walked = lp__load(&pool->walked, LP_RELAXED);
    if (!walk->stalls_at || walked != walk->walked)
        walk->stalls_at = now + LP_LONGEST_STALL_NS;
    walk->walked = walked;
    helper->watches_for_stall = true;
    return now < walk->stalls_at;
}

/* Whether marked work can be left to its marking waiter, and to workers and spares. We must also be
 * sure to miss no deadlock. */
static bool may_rely_on_others(lp__walk *walk, lp_pool *pool, const lp_group *group,
                               lp__helper *helper) {
    lp__helper_register(helper, &pool->helpers);
    /* seq_cst: against the submitter's store. */
    if (lp__load(&pool->has_foreign_edge, LP_SEQ_CST))
        return false;
    bool lends = lp__own_frame && lp__own_frame->thread->pool == pool && lp__spares_available(pool);
    if (!lp__pool_is_short(pool))
        walk->stalls_at = 0;
    else if (!lends || !others_get_on(walk, pool, helper))
        return false;
    return !lp__any_frame(may_be_prerequisite, &(descent){walk, group, LP_DEPENDANTS_CHECKED});
}

bool lp__walk_defers_group(lp__walk *walk, lp_group *group, lp__helper *helper) {
    if (walk->marked_group || marks_on_stack != walk->marks ||
        lp__task_list_unfinished(&group->members) <= LP_SMALL_WALK)
        return false;
    if (lp__flag_raise(&group->is_walked)) {
        walk->marked_group = group;
        walk->marks++;
        marks_on_stack++;
        return false;
    }
    /* seq_cst, both: against lp__group_add. */
    return !lp__load(&group->spans_pools, LP_SEQ_CST) &&
           may_rely_on_others(walk, lp__load(&group->pool, LP_SEQ_CST), group, helper);
}

/* Whether to leave a waiting task's parents to a marking waiter, which must not be beneath us. */
static bool may_defer(lp__walk *walk, lp_task *task, lp__helper *helper) {
    if (walk->goals.count + task->edge_count <= LP_SMALL_WALK || helper->only_looks ||
        marks_on_stack != walk->marks)
        return false;
    lp__helper_register(helper, &task->node.waiters);
    uint32_t pending = lp__node_pending(&task->node);
    return pending != 0 && pending != LP_CLAIMED && lp__flag_is_up(&task->is_walked) &&
           may_rely_on_others(walk, task->pool, NULL, helper);
}

/* ---- Following edges ---- */

static void let_go(lp_task *task) {
    if (lp__node_satisfy(&task->node, 1))
        lp__ready_push(task->pool, lp__own_thread, &task->entry, LP_UNRELATED);
}

/* Of a held task: its first unfinished parent from `*edge` on, or NULL. */
static lp_task *unfinished_parent(lp_task *task, uint32_t *edge) {
    for (; *edge < task->edge_count; ++*edge) {
        lp_task *parent = lp__task_of(lp__edges_of(task)[*edge].parent);
        if (!lp__task_is_over(parent))
            return parent;
    }
    return NULL;
}

bool lp__for_last_parents(lp_task *task, uint32_t most, lp__task_fn *call, void *arg) {
    if (!lp__node_hold(&task->node))
        return false;
    uint32_t edge = task->edge_count > most ? task->edge_count - most : 0;
    lp__series *series = lp__inner_of(task) ? lp__inner_of(task)->series : NULL;
    if (!series || !lp__series_visit(series, call, arg))
        for (lp_task *parent; (parent = unfinished_parent(task, &edge)); edge++)
            call(parent, arg);
    let_go(task);
    return true;
}

/* Adds the goal's parents, and puts it behind one of them. False if it belongs in the frontier. */
static bool block(lp__walk *walk, lp__goal *goal) {
    if (!lp__node_hold(&goal->task->node))
        return false;
    lp_task *parent = unfinished_parent(goal->task, &goal->next_edge);
    lp__goal *blocker = parent ? goal_for(walk, parent, goal->is_followed) : NULL;
    if (blocker)
        push(&blocker->blocked, goal);
    if (!goal->expanded) {
        goal->expanded = true;
        goal->has_marked = lp__flag_raise(&goal->task->is_walked);
        walk->marks += goal->has_marked;
        marks_on_stack += goal->has_marked;
        for (uint32_t edge = goal->next_edge; (parent = unfinished_parent(goal->task, &edge));
             edge++)
            goal_for(walk, parent, goal->is_followed);
    }
    let_go(goal->task);
    return blocker != NULL;
}

/* Returns a reference to the task, or to a prerequisite that has no unfinished parent. A task in
 * the frontier can only have one if memory ran out; this way down is slow, but needs none. */
static lp_task *descend(lp_task *task) {
    lp__node_retain(&task->node);
    while (lp__node_hold(&task->node)) {
        uint32_t edge = 0;
        lp_task *parent = unfinished_parent(task, &edge);
        lp_retain(parent);
        let_go(task);
        if (!parent)
            break;
        lp__task_release(task);
        task = parent;
    }
    return task;
}

typedef struct inner_members {
    lp__walk *walk;
    bool dropped_one;
} inner_members;

static void add_inner_member(lp_task *member, void *arg) {
    inner_members *members = arg;
    members->dropped_one |= !goal_for(members->walk, member, true);
}

/* The run of a plan stands for the members of its inner group. The listed ones become goals, and
 * the others are stolen. */
static bool help_inner(lp__walk *walk, lp__goal *goal, lp_group *inner, lp__helper *helper) {
    if (helper->only_looks)
        return false;
    lp__helper_register(helper, &inner->members.waiters);
    uint64_t added = lp__task_list_added(&inner->members);
    if (added != goal->inner_added) {
        inner_members members = {walk, false};
        uint64_t visited = lp__task_list_for_each(&inner->members, goal->inner_visited,
                                                  add_inner_member, &members);
        helper->must_poll |= members.dropped_one;
        if (!members.dropped_one) {
            goal->inner_added = added;
            goal->inner_visited = visited;
        }
    }
    return lp__follow_group(helper, inner);
}

static bool help_goal(lp__walk *walk, lp__goal *goal, lp__helper *helper) {
    uint32_t pending = lp__node_pending(&goal->task->node);
    bool waiting = pending != 0 && pending != LP_CLAIMED;
    lp_task *task = waiting ? descend(goal->task) : goal->task;
    lp__helper_register(helper, &task->node.waiters);
    /* A cycle through what we have followed is not ours to report: a join or an lp_for cannot. */
    bool progress =
        lp__task_is_over(task) ||
        (!(goal->is_followed && lp__inside_task(task)) &&
         (lp__help_task(helper, task) ||
          (!waiting && lp__inner_of(task) && help_inner(walk, goal, lp__inner_of(task), helper))));
    if (waiting)
        lp__task_release(task);
    return progress;
}

/* Goes through the fresh goals, and through the frontier from `link` to its end. */
static bool help_from(lp__walk *walk, lp__goal **link, lp__helper *helper) {
    for (;;) {
        /* A fresh goal joins the frontier right where we are, so that none is looked at twice. */
        lp__goal *goal = walk->fresh;
        if (goal) {
            walk->fresh = goal->next;
            goal->is_deferred = !goal->expanded && may_defer(walk, goal->task, helper);
            if (!goal->is_deferred && block(walk, goal))
                continue;
            push(link, goal);
        } else if (!(goal = *link)) {
            return false;
        } else if (goal->is_deferred && !may_defer(walk, goal->task, helper)) {
            *link = goal->next;
            push(&walk->fresh, goal);
            continue;
        }
        if (goal->is_deferred) {
            link = &goal->next;
            continue;
        }
        bool was_over = lp__task_is_over(goal->task);
        bool progress = !was_over && help_goal(walk, goal, helper);
        if (was_over || (progress && lp__task_is_over(goal->task))) {
            *link = goal->next;
            remove_goal(walk, goal);
        } else {
            link = &goal->next;
        }
        if (progress) {
            walk->resume = link;
            return true;
        }
    }
}

/* Going on from the last success keeps goals that we cannot help from being passed again and
 * again. */
bool lp__walk_help(lp__walk *walk, lp__helper *helper) {
    lp__goal **resume = walk->resume;
    walk->resume = NULL;
    return (resume && help_from(walk, resume, helper)) || help_from(walk, &walk->frontier, helper);
}
