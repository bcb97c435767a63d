/* Finds the unfinished prerequisites of what a thread waits for, without recursion.
 *
 * Each such task becomes one goal. A goal that still has an unfinished parent is put on that
 * parent's `blocked` list, and is not looked at again until the parent has finished. The others
 * form the frontier, which the waiter helps with and watches. So a wait follows each edge about
 * twice, however often it sleeps. */
#include "pool/memory.h"
#include "pool/ready.h"
#include "pool/wait.h"

/* ---- The set of goals ---- */

static lp__goal **bucket_of(lp__walk *walk, const lp_task *task) {
    uint64_t hash = (uintptr_t)task * 0x9e3779b97f4a7c15u >> 32;
    return walk->buckets ? &walk->buckets[hash & walk->bucket_mask] : &walk->only_bucket;
}

static void put_in_bucket(lp__walk *walk, lp__goal *goal) {
    lp__goal **bucket = bucket_of(walk, goal->task);
    goal->same_hash = *bucket;
    *bucket = goal;
}

/* Without memory the chains only get longer. */
static void grow_buckets(lp__walk *walk) {
    size_t old_count = walk->bucket_mask + 1, count = walk->buckets ? 4 * old_count : 64;
    lp__goal **old = walk->buckets, **grown = lp__alloc_zeroed(count * sizeof *grown);
    if (!grown)
        return;
    walk->buckets = grown;
    walk->bucket_mask = count - 1;
    for (size_t i = 0; i < old_count; i++) {
        for (lp__goal *goal = old ? old[i] : walk->only_bucket, *next; goal; goal = next) {
            next = goal->same_hash;
            put_in_bucket(walk, goal);
        }
    }
    lp__free(old);
}

static void push(lp__goal **list, lp__goal *goal) {
    goal->next = *list;
    *list = goal;
}

/* The task's goal, which is added if it is new. NULL if out of memory. */
static lp__goal *goal_for(lp__walk *walk, lp_task *task) {
    lp__goal *goal = *bucket_of(walk, task);
    while (goal && goal->task != task)
        goal = goal->same_hash;
    if (goal || !(goal = walk->first.task ? lp__record_new(sizeof *goal) : &walk->first))
        return goal;
    if (++walk->count > walk->bucket_mask + 8)
        grow_buckets(walk);
    *goal = (lp__goal){.task = task};
    lp__node_retain(&task->node);
    put_in_bucket(walk, goal);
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
    lp__goal **link = bucket_of(walk, goal->task);
    while (*link != goal)
        link = &(*link)->same_hash;
    *link = goal->same_hash;
    walk->count--;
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
    lp__free(walk->buckets);
}

/* ---- Following edges ---- */

static void unpin(lp_task *task) {
    if (lp__node_satisfy(&task->node, 1))
        lp__ready_push(task->pool, lp__self.seat, &task->entry, LP_UNRELATED);
}

/* Of a pinned task: its first unfinished parent from `*edge` on, or NULL. */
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
    if (!lp__node_pin(&goal->task->node))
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
    unpin(goal->task);
    return blocker != NULL;
}

/* Returns a reference to the task, or to a prerequisite that has no unfinished parent. A task in
 * the frontier can only have one if memory ran out; this way down is slow, but needs none. */
static lp_task *descend(lp_task *task) {
    lp__node_retain(&task->node);
    while (lp__node_pin(&task->node)) {
        uint32_t edge = 0;
        lp_task *parent = unfinished_parent(task, &edge);
        lp_retain(parent);
        unpin(task);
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
    lp__helper_watch(helper, &task->node.watchers);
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

/* Going on from the last success keeps goals that we cannot help from being passed again and again.
 */
bool lp__walk_help(lp__walk *walk, lp__helper *helper) {
    lp__goal **resume = walk->resume;
    walk->resume = NULL;
    return (resume && help_from(walk, resume, helper)) || help_from(walk, &walk->frontier, helper);
}
