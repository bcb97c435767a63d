/* The memory of a round. It is static, and cleared only between rounds, so a callback that comes
 * late or twice meets the oracle's checks and not freed memory. */
#include "stress/oracle.h"

#include "stress/round.h"

#include <string.h>

#define MAX_CELLS 4096
#define PROBE_STRETCH 32
#define HEAP_STRETCH 2048
#define DUMP_LIMIT 60

static probe probes[MAX_PROBES];
static _Alignas(16) char heap[64u << 20];
static _Alignas(64) atomic_size_t probes_used;
static _Alignas(64) atomic_size_t heap_used;
static _Alignas(64) atomic_uint round_number = 1;

/* Each thread reserves a stretch at a time. Threads that met at the counters for every task would
 * spend more time there than in the library. */
typedef struct stretch {
    size_t next, end;
    unsigned round;
} stretch;

static size_t reserve(stretch *own, atomic_size_t *used, size_t amount, size_t at_a_time) {
    if (amount > at_a_time / 4)
        return bump(used, amount);
    if (own->round != peek(&round_number) || own->next + amount > own->end) {
        size_t start = bump(used, at_a_time);
        *own = (stretch){start, start + at_a_time, peek(&round_number)};
    }
    own->next += amount;
    return own->next - amount;
}

void *round_alloc(size_t size) {
    static _Thread_local stretch own;
    size = (size + 7) & ~(size_t)7;
    size_t offset = reserve(&own, &heap_used, size, HEAP_STRETCH);
    REQUIRE(offset + size + HEAP_STRETCH <= sizeof heap, "harness", "the round is out of memory");
    return heap + offset;
}

/* The audit goes by id, so a task's must be above its parents'. */
static size_t new_id(const task_plan *plan) {
    static _Thread_local stretch own;
    size_t id = reserve(&own, &probes_used, 1, PROBE_STRETCH);
    for (unsigned i = 0; i < plan->after_count; i++)
        if (plan->after[i] && id_of(plan->after[i]) > id)
            id = bump(&probes_used, 1);
    REQUIRE(id + PROBE_STRETCH <= MAX_PROBES, "harness", "the round has too many tasks");
    return id;
}

static size_t units_of(const task_plan *plan) {
    switch (plan->kind) {
    case PROBE_CALL:
    case PROBE_MANUAL:
        return 1;
    case PROBE_JOIN:
        return 2;
    case PROBE_LOOP:
    case PROBE_FOREIGN:
        return plan->units;
    default:
        return 0;
    }
}

probe *record_new(const task_plan *plan) {
    probe *task = &probes[new_id(plan)];
    task->self = task;
    task->plan = *plan;
    task->submitter = oracle_running();
    if (plan->kind == PROBE_FOREIGN) /* the other layers have no such option */
        task->plan.order_only = 0;
    size_t units = task->plan.units = units_of(plan);
    if (units <= MAX_CELLS)
        task->cells = units > 1 ? round_alloc(units * sizeof *task->cells) : &task->only_cell;
    if (plan->after_count) {
        size_t size = plan->after_count * sizeof *plan->after;
        task->plan.after = memcpy(round_alloc(size), plan->after, size);
    }
    return task;
}

size_t record_count(void) {
    return peek(&probes_used);
}

probe *record_at(size_t id) {
    return &probes[id];
}

size_t id_of(const probe *task) {
    return (size_t)(task - probes);
}

void records_reset(void) {
    memset(probes, 0, swap(&probes_used, 0) * sizeof *probes);
    memset(heap, 0, swap(&heap_used, 0));
    bump(&round_number, 1);
}

void link_push(_Atomic(probe_link *) *list, probe *to) {
    probe_link *link = round_alloc(sizeof *link);
    link->to = to;
    link->next = swap(list, link);
}

/* ---- The dump ----
 *
 * The watchdog reads the plans of a hung process, with nothing to order it after their writers. A
 * race report about that would take the place of the dump. */
#define UNORDERED_READS __attribute__((no_sanitize("thread"), noinline))

static const char *const kind_names[] = {"call", "loop", "barrier", "manual",
                                         "gate", "join", "group",   "foreign"};
static const char *const priority_names[] = {"", ", high priority", ", background"};
static const char *const state_names[] = {"waiting", "ready", "running", "finished"};

/* The library's reads of the task are checked, so they need the ordering from probe_adopt. */
static bool has_handle(probe *task) {
    return atomic_load_explicit(&task->handles, memory_order_acquire) > 0;
}

UNORDERED_READS static bool looks_finished(probe *task) {
    if (!task->self || task->plan.kind == PROBE_GROUP || peek(&task->sealed) ||
        peek(&task->cleaned))
        return true;
    if (has_handle(task))
        return lp_task_state(task->task) == LP_STATE_FINISHED;
    return !task->plan.cleanup && peek(&task->done) == task->plan.units;
}

UNORDERED_READS static void dump_one(FILE *out, probe *task) {
    fprintf(out, "  task %zu: %s in pool %u, of %zu units %zu started and %zu done", id_of(task),
            kind_names[task->plan.kind], task->plan.pool ? task->plan.pool->id : 0,
            task->plan.units, peek(&task->started), peek(&task->done));
    if (has_handle(task))
        fprintf(out, ", state %s", state_names[lp_task_state(task->task)]);
    if (task->submitter)
        fprintf(out, ", made by %zu", id_of(task->submitter));
    if (task->within)
        fprintf(out, ", step of %zu", id_of(task->within));
    if (task->member_of)
        fprintf(out, ", in group %zu", id_of(task->member_of));
    if (task->scope)
        fprintf(out, ", in scope %zu", id_of(task->scope));
    for (unsigned i = 0; i < task->plan.after_count && i < 8; i++)
        if (task->plan.after[i])
            fprintf(out, ", after %zu", id_of(task->plan.after[i]));
    probe *awaited = peek(&task->waiting_for);
    if (awaited)
        fprintf(out, ", waits for %zu", id_of(awaited));
    fprintf(out, "%s%s%s%s\n", priority_names[task->priority],
            peek(&task->failed) ? ", failed" : "", peek(&task->cancelled) ? ", cancelled" : "",
            peek(&task->cleaning) ? ", in its cleanup" : "");
}

void oracle_describe(FILE *out, probe *task) {
    dump_one(out, task);
    for (probe *run = task->within; run; run = run->within)
        dump_one(out, run);
}

void oracle_dump(FILE *out) {
    size_t unfinished = 0;
    fputs("unfinished tasks (one with neither handle nor cleanup may have been skipped):\n", out);
    for (size_t id = 0; id < record_count(); id++)
        if (!looks_finished(&probes[id]) && unfinished++ < DUMP_LIMIT)
            dump_one(out, &probes[id]);
    fprintf(out, "  %zu in all\n", unfinished);
    round_describe(out);
}
