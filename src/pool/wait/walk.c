#include "pool/wait/walk.h"

#include "pool/sched/ready.h"
#include "pool/task/memory.h"

/* ---- The set of goals ---- */

static void push(lp__goal **list, lp__goal *goal) {
    goal->next = *list;
    *list = goal;
}

/* The task's goal, which is added if it is new. NULL if out of memory. */
static lp__goal *goal_for(lp__walk *walk, lp_task *task) {
    size_t hash = lp__hash_address(task);
    for (lp__hash_link *link = *lp__hash_chain(&walk->goals, hash); link; link = link->next)
        if (LP_CONTAINER(link, lp__goal, in_table)->task == task)
            return LP_CONTAINER(link, lp__goal, in_table);
    lp__goal *goal = walk->first.task ? lp__record_new(sizeof *goal) : &walk->first;
    if (!goal)
        return NULL;
    *goal = (lp__goal){.task = task};
    lp__node_retain(&task->node);
    lp__hash_insert(&walk->goals, &goal->in_table, hash);
    push(&walk->fresh, goal);
    return goal;
}

void lp__walk_add(lp_task *task, void *walk) {
    if (!goal_for(walk, task))
        ((lp__walk *)walk)->dropped_one = true;
}

/* Forgets a goal that is in no list, and makes the goals that it blocked fresh. */
static void remove_goal(lp__walk *walk, lp__goal *goal) {
    for (lp__goal *blocked = goal->blocked, *next; blocked; blocked = next) {
        next = blocked->next;
        push(&walk->fresh, blocked);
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

/* Adds the goal's parents, and puts it behind one of them. False if it belongs in the frontier. */
static bool block(lp__walk *walk, lp__goal *goal) {
    if (!lp__node_hold(&goal->task->node))
        return false;
    lp_task *parent = unfinished_parent(goal->task, &goal->next_edge);
    lp__goal *blocker = parent ? goal_for(walk, parent) : NULL;
    if (blocker)
        push(&blocker->blocked, goal);
    if (!goal->expanded) {
        goal->expanded = true;
        for (uint32_t edge = goal->next_edge; (parent = unfinished_parent(goal->task, &edge));
             edge++)
            goal_for(walk, parent);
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

static bool help_goal(lp__helper *helper, lp_task *goal) {
    uint32_t pending = lp__node_pending(&goal->node);
    bool waiting = pending != 0 && pending != LP_CLAIMED;
    lp_task *task = waiting ? descend(goal) : goal;
    lp__helper_register(helper, &task->node.waiters);
    bool progress = lp__task_is_over(task) || lp__help_task(helper, task);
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
            if (block(walk, goal))
                continue;
            push(link, goal);
        } else if (!(goal = *link)) {
            return false;
        }
        bool was_over = lp__task_is_over(goal->task);
        bool progress = !was_over && help_goal(helper, goal->task);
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
