/* Running a claimed task, finishing it, and freeing it. */
#include "pool/task.h"

#include "pool/memory.h"
#include "pool/ready.h"

/* A plain task takes a few tens of nanoseconds, so its path is compiled as one piece. */
#define LP_FLAT __attribute__((flatten))
#define LP_RARE __attribute__((noinline))

_Static_assert(sizeof(lp_task) + sizeof(lp__edge) <= 128, "a task with a parent fits in two lines");

void lp__task_begin(lp_task *task) {
    lp__edge *edges = lp__edges_of(task);
    for (uint32_t i = 0; i < task->edge_count; i++) {
        lp_task *parent = lp__task_of(edges[i].parent);
        if (lp__task_status(parent) != 0 && !(i == 0 && task->flags & LP_IS_ORDERED))
            lp__task_inherit_failure(task, parent);
        lp__task_release(parent);
    }
    if (task->flags & LP_IS_TIMED)
        lp__extras_of(task)->start_ns = lp__now_ns();
}

void lp__task_conclude(lp_task *task) {
    if (lp__task_is_cancelled(task))
        lp__task_fail(task, LP_ERR_CANCELLED, 0, NULL);
    if (task->flags & LP_IS_TIMED)
        lp__extras_of(task)->end_ns = lp__now_ns();
}

static LP_RARE void run_cleanup(lp__seat *seat, lp_task *task, lp_cleanup_fn *cleanup) {
    lp__frame frame;
    lp__task_enter(&frame, seat, task);
    frame.is_cleanup = true;
    lp__span span;
    lp__task_span_begin(&span, task, LP_SPAN_CLEANUP);
    cleanup(task->arg, lp__load(&task->status, LP_RELAXED));
    lp__task_span_end(&span, task);
    lp__task_leave(&frame);
}

/* Queues the children that get ready, but for the oldest that this seat can run next. */
static LP_RARE lp__entry *satisfy_children(lp__seat *seat, lp__edge *edges) {
    lp__entry *kept = NULL;
    lp__prefetch((char *)edges - sizeof(lp_task)); /* a plain child's counter, with its edge */
    for (lp__node *ready; (ready = lp__node_next_ready(&edges));) {
        lp_task *child = lp__task_of(ready);
        if (lp__task_has_no_start(child)) {
            lp__manual_pass(child);
        } else if (!seat || child->pool != seat->pool) {
            lp__ready_push_shared(child->pool, &child->entry);
        } else {
            lp__ready_push_child(seat, kept);
            kept = &child->entry;
        }
    }
    return kept;
}

static LP_RARE void tell_rosters(lp_task *task) {
    if (task->flags & LP_IS_LISTED)
        lp__roster_finished(&task->pool->roster);
    if (task->flags & LP_IS_TRACKED)
        lp__track_finished();
}

lp__entry *lp__task_finish(lp__seat *seat, lp_task *task) {
    lp__extras *extras = lp__extras_of(task);
    lp_group *group = extras ? extras->group : NULL;
    if (extras && extras->cleanup)
        run_cleanup(seat, task, extras->cleanup);
    if (extras && task->flags & LP_IS_TRACKED)
        lp__track_finishing(task);
    if (group && lp__load(&task->status, LP_RELAXED) != 0)
        lp__group_note_failure(group, task);

    lp__edge *edges = lp__node_finish(&task->node);
    lp__entry *next = edges ? satisfy_children(seat, edges) : NULL;
    if (group)
        lp__roster_finished(&group->members);
    if (task->flags & (LP_IS_LISTED | LP_IS_TRACKED))
        tell_rosters(task);
    if (seat)
        seat->unreported++;
    return next;
}

lp__entry *lp__task_run(lp__seat *seat, lp_task *task, const lp__interrupt *interrupt) {
    lp__task_begin(task);
    if (task->kind == LP_TASK_LOOP)
        return lp__loop_start(seat, lp__loop_of(task), interrupt);
    if (task->kind == LP_TASK_MANUAL)
        return lp__manual_start(seat, lp__manual_of(task));

    if (task->run.plain && !lp__task_is_stopped(task)) {
        lp__frame frame;
        lp__task_enter(&frame, seat, task);
        int status =
            task->flags & LP_IS_TRACKED ? lp__track_call(task) : task->run.plain(task->arg);
        lp__task_leave(&frame);
        if (status)
            lp__task_fail(task, status, 0, NULL);
    }
    lp__task_conclude(task);
    return lp__task_finish(seat, task);
}

void lp__task_retract(lp__seat *seat, lp_task *task, lp__entry *entry) {
    if (lp__ready_take_back(seat, entry))
        lp__task_release(task);
    else
        lp__ready_retract(seat, entry);
}

LP_FLAT bool lp__claim_and_run(lp__seat *seat, lp_task *task, const lp__interrupt *interrupt) {
    if (!lp__node_claim(&task->node))
        return false;
    lp__task_retract(seat, task, &task->entry);
    lp__ready_push_child(seat, lp__task_run(seat, task, interrupt));
    return true;
}

/* ---- Entries ---- */

lp_task *lp__entry_task(lp__entry *entry) {
    switch (entry->kind) {
    case LP_ENTRY_TICKET:
        return &LP_CONTAINER(entry, lp__piece, ticket)->loop->task;
    case LP_ENTRY_SEQUEL:
        return &LP_CONTAINER(entry, lp__manual, sequel)->task;
    default:
        return LP_CONTAINER(entry, lp_task, entry);
    }
}

bool lp__entry_is_stale(lp__entry *entry) {
    lp__node *node = &lp__entry_task(entry)->node;
    return entry->kind == LP_ENTRY_TASK ? lp__node_pending(node) == LP_CLAIMED
                                        : lp__node_is_finished(node);
}

LP_FLAT lp__entry *lp__entry_run(lp__seat *seat, lp__entry *entry, const lp__interrupt *interrupt) {
    if (entry->kind == LP_ENTRY_JOIN) {
        lp__join_run_stolen(seat, entry);
        return NULL;
    }
    lp_task *task = lp__entry_task(entry);
    lp__entry *next = NULL;
    if (entry->kind == LP_ENTRY_TASK) {
        if (lp__node_claim(&task->node))
            next = lp__task_run(seat, task, interrupt);
    } else if (entry->kind == LP_ENTRY_TICKET) {
        lp__piece *piece = LP_CONTAINER(entry, lp__piece, ticket);
        lp__share_ticket_taken(&piece->share);
        next = lp__loop_work(seat, piece, interrupt);
    } else {
        next = lp__manual_run_sequel(seat, lp__manual_of(task), true);
    }
    lp__task_release(task);
    return next;
}

/* ---- Handles ---- */

static LP_RARE void free_with_parts(lp_task *task) {
    if (lp__load(&task->status, LP_RELAXED) != 0)
        lp__failure_free(task);
    if (task->kind == LP_TASK_LOOP)
        lp__loop_free_pieces(lp__loop_of(task));
    if (task->kind == LP_TASK_MANUAL && lp__manual_of(task)->drop)
        lp__manual_of(task)->drop(lp__manual_of(task)->data);
    lp_group *group = lp__group_of(task);
    if (group)
        lp__group_drop(group);
    if (task->flags & LP_IS_LARGE)
        lp__large_free(task);
    else if (!(task->flags & LP_IS_ON_STACK))
        lp__record_free(task);
}

__attribute__((noinline)) void lp__task_free(lp_task *task) {
    if (task->kind == LP_TASK_PLAIN && !task->flags && lp__load(&task->status, LP_RELAXED) == 0)
        lp__record_free(task);
    else
        free_with_parts(task);
}

void lp_retain(lp_task *task) {
    if (task)
        lp__node_retain(&task->node);
}

void lp_release(lp_task *task) {
    if (task)
        lp__task_release(task);
}
