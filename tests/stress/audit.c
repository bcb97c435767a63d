#include "stress/oracle.h"

#include "pool/task/testing.h"
#include "stress/round.h"
#include "stress/scopes.h"
#include "stress/watchdog.h"

#include <inttypes.h>
#include <stdlib.h>

#define SUCCESS ((uint64_t)1) /* status_bit(0) */
#define CANCELLED status_bit(LP_ERR_CANCELLED)

/* ---- Statuses ----
 *
 * Races decide whether a cancel comes in time and which failed parent is first, so each probe has a
 * set of possible outcomes. It shrinks to one if anybody was told the status. */

static bool may_be_cancelled(probe *task) {
    const task_plan *plan = &task->plan;
    bool unstarted_manual =
        plan->kind == PROBE_GATE || (plan->kind == PROBE_MANUAL && !peek(&task->done));
    return peek(&task->cancelled) || (plan->group && peek(&plan->group->cancelled)) ||
           (task->within && may_be_cancelled(task->within)) || scope_may_be_cancelled(task) ||
           (unstarted_manual && plan->pool->destroyed_busy);
}

/* What the task's own work can have led to, had its parents succeeded and nobody cancelled it. */
static uint64_t own_outcomes(probe *task) {
    const task_plan *plan = &task->plan;
    if (peek(&task->failed))
        return status_bit(plan->status);
    if (peek(&task->done) != plan->units)
        return 0;
    if (plan->kind == PROBE_MANUAL || plan->kind == PROBE_GATE)
        return peek(&task->completed) && !peek(&task->completion_refused) ? status_bit(plan->status)
                                                                          : 0;
    return SUCCESS;
}

static bool has_skipped_half(probe *task) {
    return task->plan.kind == PROBE_JOIN && peek(&task->done) < 2;
}

static uint64_t possible_outcomes(probe *task) {
    uint64_t inherited = 0;
    bool may_start = !peek(&task->doomed);
    for (unsigned i = 0; i < task->plan.after_count; i++) {
        const probe *parent = i < task->plan.order_only ? NULL : task->plan.after[i];
        inherited |= parent ? parent->outcomes & ~SUCCESS : 0;
        may_start &= !parent || (parent->outcomes & SUCCESS);
    }
    bool ran = peek(&task->started) != 0;
    REQUIRE(may_start || !ran, "status", "task %zu ran, but should have been skipped", id_of(task));
    /* A gate can be failed before its parents have finished, and the first failure wins. */
    bool fails_early = task->plan.kind == PROBE_GATE && task->plan.status;
    uint64_t own = may_start || fails_early ? own_outcomes(task) : 0;
    if (task->plan.runs_ahead && peek(&task->failed))
        own |= status_bit(task->plan.status);
    if ((may_start || task->plan.runs_ahead) && task->plan.may_fail)
        own |= status_bit(task->plan.may_fail);
    /* A join's first half may be skipped after its second has failed. */
    bool failure_stands =
        ran && own && !(own & SUCCESS) && !has_skipped_half(task) && !task->plan.streams;
    return own | (ran ? 0 : inherited) |
           (may_be_cancelled(task) && !failure_stands ? CANCELLED : 0);
}

static void audit_task(probe *task) {
    size_t id = id_of(task), done = peek(&task->done), units = task->plan.units;
    uint64_t possible = possible_outcomes(task), seen = peek(&task->seen);
    REQUIRE(possible && (!has_skipped_half(task) || scope_may_be_cancelled(task)), "exactly-once",
            "task %zu ran %zu of its %zu units, with no reason to skip any", id, done, units);
    REQUIRE(task->cells || done < units || peek(&task->coverage) == scramble(units) - scramble(0),
            "exactly-once", "the ranges of task %zu overlap", id);
    if (seen && !(seen & possible))
        oracle_describe(stderr, task);
    REQUIRE(!seen || (seen & possible), "status",
            "task %zu ended with the status bit %#" PRIx64 ", not one of %#" PRIx64, id, seen,
            possible);
    REQUIRE(!cleanup_is_due(task, false) || peek(&task->cleaned), "cleanup",
            "the cleanup of task %zu never ran", id);
    task->outcomes = seen ? seen : possible;
    if (task->member_of && !task->within)
        task->member_of->outcomes |= task->outcomes;
}

static void audit_group(probe *group) {
    uint64_t possible = group->outcomes | SUCCESS | (peek(&group->cancelled) ? CANCELLED : 0);
    REQUIRE(!(peek(&group->seen) & ~possible), "status",
            "group %zu reported a status that no member had", id_of(group));
    lp_group_release(group->group);
}

/* ---- Related work ----
 *
 * A task needs its parents, what it submitted and what it waited for; a group needs its members.
 * A wait may run whatever the awaited task needs, directly or not. */

static struct doubt { probe *awaited, *ran; } doubts[1024];
static atomic_size_t doubt_count;

void audit_later(probe *awaited, probe *ran) {
    size_t at = bump(&doubt_count, 1);
    if (at < COUNT_OF(doubts))
        doubts[at] = (struct doubt){awaited, ran};
}

static void add_edges(probe *task) {
    for (unsigned i = 0; i < task->plan.after_count; i++)
        if (task->plan.after[i])
            link_push(&task->needs, task->plan.after[i]);
    if (task->submitter)
        link_push(&task->submitter->needs, task);
    if (task->member_of)
        link_push(&task->member_of->needs, task);
}

static void mark_needed(probe *awaited) {
    static probe *stack[MAX_PROBES];
    size_t depth = 0;
    awaited->reached_from = stack[depth++] = awaited;
    while (depth) {
        probe *task = stack[--depth];
        for (probe_link *link = peek(&task->needs); link; link = link->next)
            if (link->to->reached_from != awaited) {
                link->to->reached_from = awaited;
                stack[depth++] = link->to;
            }
    }
}

static int by_awaited(const void *a, const void *b) {
    const probe *left = ((const struct doubt *)a)->awaited;
    const probe *right = ((const struct doubt *)b)->awaited;
    return (left > right) - (left < right);
}

static void audit_helping(void) {
    size_t count = swap(&doubt_count, 0);
    if (!count)
        return;
    count = count < COUNT_OF(doubts) ? count : COUNT_OF(doubts);
    for (size_t id = 0; id < record_count(); id++)
        add_edges(record_at(id));
    qsort(doubts, count, sizeof *doubts, by_awaited);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || doubts[i].awaited != doubts[i - 1].awaited)
            mark_needed(doubts[i].awaited);
        REQUIRE(doubts[i].ran->reached_from == doubts[i].awaited, "helping",
                "a wait for %zu ran task %zu, which is unrelated", id_of(doubts[i].awaited),
                id_of(doubts[i].ran));
        watchdog_feed();
    }
}

/* ---- The whole ---- */

/* Handles outlive their pools. */
static void release_handles(probe *task) {
    if (peek(&task->handles) == 0)
        return;
    REQUIRE(probe_poll(task), "order", "task %zu is unfinished after lp_pool_destroy", id_of(task));
    while (peek(&task->handles) > 0)
        probe_release(task);
}

size_t audit(void) {
    _Atomic(probe_link *) groups = NULL;
    size_t tasks = 0;
    for (size_t id = 0, count = record_count(); id < count; id++) {
        probe *task = record_at(id);
        if (!task->self)
            continue;
        if (task->plan.kind == PROBE_GROUP) {
            link_push(&groups, task);
            continue;
        }
        release_handles(task);
        audit_task(task);
        watchdog_feed();
        tasks++;
    }
    for (probe_link *link = peek(&groups); link; link = link->next)
        audit_group(link->to);
    audit_helping();
    size_t live = lp__test_live_records();
    REQUIRE(live == 0, "leak", "the library still holds %zu records", live);
    return tasks;
}
