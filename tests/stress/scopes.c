#include "stress/scopes.h"

#include "pool/task/frame.h"
#include "stress/oracle.h"
#include "stress/round.h"

/* Cancels are numbered through all rounds, since a thread may outlive the probes that it knew. */
static atomic_uint cancels;
static _Thread_local unsigned cancel_seen;

lp_priority asked_priority(const task_plan *plan) {
    return plan->high         ? LP_PRIORITY_HIGH
           : plan->background ? LP_PRIORITY_BACKGROUND
                              : LP_PRIORITY_NORMAL;
}

/* The only callback of another layer's task that has a script is an encoder. */
static bool is_encoder(const probe *task) {
    return task->plan.kind == PROBE_FOREIGN;
}

probe *scope_of_caller(void) {
    probe *caller = oracle_running();
    return !caller || oracle_in_cleanup() ? NULL : is_encoder(caller) ? NULL : caller->scope;
}

static lp_priority inherited_priority(void) {
    probe *caller = oracle_running();
    if (!caller || oracle_in_cleanup())
        return LP_PRIORITY_NORMAL;
    lp_priority own = is_encoder(caller) ? asked_priority(&caller->plan) : caller->priority;
    return scope_of_caller() || own == LP_PRIORITY_BACKGROUND ? own : LP_PRIORITY_NORMAL;
}

void scope_open(probe *scope, lp_priority priority, bool independent) {
    scope->is_scope = true;
    scope->scope = independent ? NULL : scope_of_caller();
    scope->priority = priority || independent ? priority : inherited_priority();
    if (!scope->plan.pool && scope->scope)
        scope->plan.pool = scope->scope->plan.pool;
}

/* acquire: from scope_note_cancel. The library orders the same two threads through its own flag. */
static unsigned cancel_of(const probe *scope) {
    return atomic_load_explicit(&scope->cancel_number, memory_order_acquire);
}

static unsigned nearest_cancel(const probe *task) {
    for (const probe *scope = task->scope; scope; scope = scope->scope)
        if (cancel_of(scope))
            return cancel_of(scope);
    return 0;
}

void scope_enter(probe *task, bool is_submitted) {
    const task_plan *plan = &task->plan;
    probe *group = plan->group;
    bool names_scope = group && group->is_scope;
    task->scope = names_scope ? group : scope_of_caller();
    task->member_of = group ? group : is_submitted ? task->scope : NULL;
    task->priority = plan->kind == PROBE_JOIN ? LP_PRIORITY_NORMAL : asked_priority(plan);
    if (task->priority == LP_PRIORITY_NORMAL)
        task->priority = names_scope ? group->priority : inherited_priority();
    /* A gate may get its lp_complete first, and other layers have their own rules. */
    if (plan->kind != PROBE_GATE && plan->kind != PROBE_FOREIGN && nearest_cancel(task))
        poke(&task->doomed, true);
}

lp_pool *scope_pool_argument(const probe *task) {
    return task->scope && task->scope->plan.pool == task->plan.pool ? NULL : task->plan.pool->pool;
}

void scope_note_cancel(probe *scope) {
    unsigned none = 0;
    /* release: to cancel_of. */
    atomic_compare_exchange_strong_explicit(&scope->cancel_number, &none, bump(&cancels, 1) + 1,
                                            memory_order_release, memory_order_relaxed);
    cancel_seen = cancel_of(scope);
}

void scope_check_call(probe *task) {
    if (task->plan.kind == PROBE_FOREIGN)
        return;
    for (const probe *scope = task->scope; scope && cancel_seen; scope = scope->scope)
        REQUIRE(peek(&scope->cancel_number) != cancel_seen, "scope",
                "task %zu started after its thread had seen scope %zu cancelled", id_of(task),
                id_of(scope));
    if (!lp__own_frame) /* the self-test calls the oracle directly */
        return;
    lp_pool *pool = task->plan.pool->pool;
    REQUIRE(!pool || lp_current_pool() == pool, "scope", "task %zu runs in the wrong pool",
            id_of(task));
    if (task->plan.kind == PROBE_JOIN)
        return;
    unsigned priority = lp__own_frame->task->entry.priority;
    REQUIRE(priority == task->priority, "scope", "task %zu has priority %u, not %u", id_of(task),
            priority, (unsigned)task->priority);
}

void scope_look_for_cancel(const probe *task) {
    unsigned cancel = nearest_cancel(task);
    cancel_seen = cancel ? cancel : cancel_seen;
}

bool scope_may_be_cancelled(const probe *task) {
    for (const probe *scope = task->scope; scope; scope = scope->scope)
        if (peek(&scope->cancelled))
            return true;
    return false;
}
