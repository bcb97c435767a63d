#include "stress/oracle.h"

#include "base/atomic.h"
#include "pool/layer.h"
#include "stress/round.h"
#include "stress/scopes.h"
#include "stress/watchdog.h"

/* How many of a loop's cells one check reads. */
#define SAMPLE 24
/* How far a check looks through tasks that leave no trace of their own, such as barriers. */
#define LOOK_THROUGH 2

static _Thread_local thread_state here;

probe *oracle_running(void) {
    return here.running;
}

bool oracle_in_cleanup(void) {
    return here.in_cleanup;
}

int oracle_slot(void) {
    return here.slot ? (int)(here.slot - here.running->plan.pool->cells) : -1;
}

void oracle_claim_thread(void) {
    here.help = HELP_NONE;
}

uint64_t status_bit(int status) {
    if (status >= 0 && status <= MAX_PLANNED_STATUS + 1)
        return (uint64_t)1 << status;
    REQUIRE(status <= LP_ERR_INVALID && status > LP_ERR_INVALID - 32, "status",
            "no task returned %d", status);
    return (uint64_t)1 << (32 + LP_ERR_INVALID - status);
}

/* ---- Slots ---- */

static void claim_slot(void) {
    here.slot = NULL;
    test_pool *pool = here.running ? here.running->plan.pool : NULL;
    if (!pool || !pool->cells)
        return;
    int slot = lp_slot();
    REQUIRE(slot >= 0 && slot < pool->slots, "slot", "task %zu got slot %d of %d",
            id_of(here.running), slot, pool->slots);
    here.slot = &pool->cells[slot];
    probe *other = swap(&here.slot->holder, here.running);
    REQUIRE(!other, "slot", "task %zu shares slot %d with task %zu", id_of(here.running), slot,
            id_of(other));
    here.slot->scratch++;
}

static void leave_slot(void) {
    if (!here.slot)
        return;
    here.slot->scratch++;
    poke(&here.slot->holder, NULL);
    here.slot = NULL;
}

/* ---- What a finished task must look like ---- */

static void check_cells(probe *task, bool whole) {
    static _Thread_local size_t turn;
    size_t units = task->cells ? task->plan.units : 0;
    size_t stride = units / SAMPLE + 1;
    for (size_t unit = stride > 1 ? turn++ % stride : 0; unit < units; unit += stride) {
        uint32_t cell = task->cells[unit];
        REQUIRE(cell == 1 || (!whole && !cell), "visibility",
                "the write of unit %zu of task %zu is missing", unit, id_of(task));
    }
}

static void check_completion(probe *task, bool succeeded) {
    bool due = task->plan.kind == PROBE_GATE
                   ? succeeded
                   : task->plan.kind == PROBE_MANUAL && task->plan.completion != COMPLETE_NEVER &&
                         peek(&task->done);
    if (!due)
        return;
    REQUIRE(peek(&task->completed), "order", "task %zu ended before its lp_complete", id_of(task));
    REQUIRE(task->completion_mark, "visibility", "the write before lp_complete of %zu is missing",
            id_of(task));
}

static void check_parents(probe *task, bool succeeded, unsigned depth);

/* Everything but the cleanup is over. `succeeded` is false where the status is unknown. */
static void check_ended(probe *task, bool succeeded, unsigned depth) {
    size_t done = peek(&task->done);
    REQUIRE(peek(&task->started) == done, "order", "task %zu counts as over, but is running",
            id_of(task));
    REQUIRE(!succeeded || done == task->plan.units, "order",
            "task %zu counts as a success, but %zu of its %zu units have run", id_of(task), done,
            task->plan.units);
    REQUIRE(!succeeded || !peek(&task->failed), "status",
            "task %zu failed, but counts as a success", id_of(task));
    check_cells(task, done == task->plan.units);
    check_completion(task, succeeded);
    if (!done && depth)
        check_parents(task, succeeded, depth - 1);
}

bool cleanup_is_due(probe *task, bool succeeded) {
    return task->plan.cleanup && (!task->within || succeeded || peek(&task->within->has_begun));
}

static void check_finished(probe *task, bool succeeded, unsigned depth) {
    check_ended(task, succeeded, depth);
    if (cleanup_is_due(task, succeeded)) {
        REQUIRE(peek(&task->cleaned), "cleanup", "task %zu counts as finished before its cleanup",
                id_of(task));
        REQUIRE(task->cleanup_mark, "visibility", "the write in the cleanup of %zu is missing",
                id_of(task));
    }
    if (!peek(&task->sealed))
        poke(&task->sealed, true);
}

static void check_parents(probe *task, bool succeeded, unsigned depth) {
    for (unsigned i = 0; i < task->plan.after_count; i++)
        if (task->plan.after[i])
            check_finished(task->plan.after[i], succeeded && i >= task->plan.order_only, depth);
}

static void note_status(probe *task, int status) {
    uint64_t bit = status_bit(status);
    if (peek(&task->seen) == bit)
        return;
    uint64_t before = swap(&task->seen, bit);
    REQUIRE(!before || before == bit, "status", "task %zu has two statuses; the second is %d",
            id_of(task), status);
}

void oracle_finished(probe *task) {
    check_finished(task, false, LOOK_THROUGH);
}

void oracle_reported(probe *task, int status) {
    note_status(task, status);
    check_finished(task, status == 0, LOOK_THROUGH);
    watchdog_feed();
}

/* ---- Waits ---- */

thread_state oracle_begin_wait(probe *awaited, help allowed) {
    leave_slot();
    thread_state before = here;
    here.awaited = awaited;
    here.help = allowed;
    if (here.running && awaited) {
        poke(&here.running->waiting_for, awaited);
        if (awaited->submitter != here.running)
            link_push(&here.running->needs, awaited);
    }
    return before;
}

void oracle_end_wait(thread_state before) {
    here = before;
    if (here.running)
        poke(&here.running->waiting_for, NULL);
    claim_slot();
}

static void check_welcome(probe *task) {
    REQUIRE(here.help != HELP_NONE, "helping", "task %zu ran inside a call that must run nothing",
            id_of(task));
    if (here.help == HELP_ANY)
        return;
    probe *ancestor = task;
    for (unsigned steps = 0; ancestor && ancestor != here.awaited && steps < 32; steps++)
        ancestor = ancestor->submitter;
    if (ancestor != here.awaited)
        audit_later(here.awaited, task);
}

/* ---- Callbacks ---- */

/* A spare's outermost callback is work of its own pool. */
static void count_spare(test_pool *pool, int change) {
    if (here.running || !lp__is_spare())
        return;
    REQUIRE(bump(&pool->spares_at_work, change) + change <= pool->most_spares, "spares",
            "pool %u has over %d spares at work", pool->id, pool->most_spares);
}

static thread_state enter(probe *task, bool is_cleanup) {
    check_welcome(task);
    for (probe *run = task->within; run; run = run->within) {
        if (!peek(&run->has_begun))
            poke(&run->has_begun, true);
        if (run->plan.pool != task->plan.pool)
            round_note_crossing();
    }
    count_spare(task->plan.pool, 1);
    thread_state before = here;
    here = (thread_state){.running = task, .help = HELP_NONE, .in_cleanup = is_cleanup};
    claim_slot();
    LP_PAUSE("stress.callback");
    return before;
}

static void leave(thread_state before) {
    probe *task = here.running;
    leave_slot();
    here = before;
    count_spare(task->plan.pool, -1);
    if (!task->plan.endless)
        watchdog_feed();
}

static void check_range(probe *task, size_t begin, size_t end) {
    size_t units = task->plan.units, grain = task->plan.kind == PROBE_LOOP ? task->plan.grain : 0;
    bool valid = begin < end && end <= units;
    if (valid && grain)
        valid =
            begin % grain == 0 && end - begin == (units - begin < grain ? units - begin : grain);
    REQUIRE(valid, "range", "task %zu (%zu units, grain %zu) got the range %zu to %zu", id_of(task),
            units, grain, begin, end);
}

static void write_cells(probe *task, size_t begin, size_t end) {
    if (!task->cells) {
        bump(&task->coverage, scramble(end) - scramble(begin));
        return;
    }
    for (size_t unit = begin; unit < end; unit++)
        REQUIRE(task->cells[unit]++ == 0, "exactly-once", "unit %zu of task %zu ran twice", unit,
                id_of(task));
}

/* A manual task that starts well gets its planned status from lp_complete. */
static int planned_result(probe *task, size_t begin, size_t end) {
    const task_plan *plan = &task->plan;
    if (!plan->status || (plan->kind == PROBE_MANUAL && plan->completion != COMPLETE_NEVER))
        return 0;
    bool both = plan->kind == PROBE_JOIN && plan->failing_unit == 2;
    if (!both && (plan->failing_unit < begin || plan->failing_unit >= end))
        return 0;
    poke(&task->failed, true);
    if (plan->explain && plan->kind != PROBE_JOIN)
        return lp_fail(plan->status, (int)id_of(task) + 1, FAILURE_MESSAGE);
    return plan->status + (both && begin == 1);
}

int oracle_run(probe *task, size_t begin, size_t end) {
    check_range(task, begin, end);
    REQUIRE(bump(&task->started, end - begin) <= task->plan.units - (end - begin), "exactly-once",
            "task %zu ran more than its %zu units", id_of(task), task->plan.units);
    REQUIRE(!peek(&task->sealed) && !peek(&task->cleaning), "order",
            "task %zu ran after it had counted as over", id_of(task));
    check_parents(task, true, LOOK_THROUGH);
    scope_check_call(task);
    thread_state before = enter(task, false);
    size_t cap = task->plan.concurrency;
    REQUIRE(!cap || bump(&task->inside, 1) < cap, "cap", "loop %zu has over %zu threads",
            id_of(task), cap);
    if (task->plan.body)
        task->plan.body(task, begin, end);
    write_cells(task, begin, end);
    int result = planned_result(task, begin, end);
    if (cap)
        bump(&task->inside, (size_t)-1);
    leave(before);
    scope_look_for_cancel(task);
    bump(&task->done, end - begin);
    return result;
}

void oracle_cleanup(probe *task, int status) {
    REQUIRE(!swap(&task->cleaning, true), "cleanup", "the cleanup of task %zu ran twice",
            id_of(task));
    note_status(task, status);
    check_ended(task, status == 0, LOOK_THROUGH);
    thread_state before = enter(task, true);
    if (task->plan.cleanup_body)
        task->plan.cleanup_body(task, 0, 0);
    task->cleanup_mark = 1;
    leave(before);
    poke(&task->cleaned, true);
}
