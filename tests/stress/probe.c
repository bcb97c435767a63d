#include "stress/probe.h"

#include "stress/oracle.h"
#include "stress/round.h"
#include "stress/scopes.h"

#include <semaphore.h>
#include <string.h>

#define TASK_NAME "probe"

void plan_vary(task_plan *plan, rng *random) {
    uint64_t bits = rng_next(random);
    plan->cleanup = plan->cleanup_body || (bits & 3) == 0;
    plan->high = (bits >> 2 & 15) == 0;
    plan->timed = (bits >> 6 & 31) == 0;
    plan->named = (bits >> 11 & 31) == 0;
    plan->explain = bits >> 16 & 1;
    plan->copy = (bits >> 17 & 7) == 0 ? rng_spread(random, MAX_COPY) : 0;
    plan->background = (bits >> 20 & 15) == 0;
}

/* ---- Callbacks ---- */

typedef struct copied_arg {
    probe *task;
    unsigned char filling[MAX_COPY];
} copied_arg;

static unsigned char filling_of(const probe *task) {
    return (unsigned char)(id_of(task) | 1);
}

static probe *probe_of(void *arg) {
    probe *task = *(probe **)arg;
    const unsigned char *filling = (unsigned char *)arg + sizeof task;
    REQUIRE(task, "argument", "a task got the submitter's argument in place of a copy");
    if (task->find)
        return task->find(task);
    unsigned size = task->within ? 0 : task->plan.copy;
    REQUIRE(!size || (filling[0] == filling_of(task) && !memcmp(filling, filling + 1, size - 1)),
            "argument", "the copied argument of task %zu is damaged", id_of(task));
    return task;
}

static int run_first(void *arg) {
    return oracle_run(probe_of(arg), 0, 1);
}

static int run_second(void *arg) {
    return oracle_run(probe_of(arg), 1, 2);
}

static int run_range(void *arg, size_t begin, size_t end) {
    return oracle_run(probe_of(arg), begin, end);
}

static void run_cleanup(void *arg, int status) {
    oracle_cleanup(probe_of(arg), status);
}

/* ---- Tiles and reductions ---- */

/* One tile for each unit, with short ones at the edges. */
static lp_tiling tiling_of(const task_plan *plan) {
    size_t units = plan->units, columns = units % 3 == 0 ? 3 : 2 - units % 2;
    return (lp_tiling){columns * 4 - 1, units ? units / columns * 2 - 1 : 0, 4, 2};
}

static int run_tile(void *arg, const lp_tile *tile) {
    probe *task = probe_of(arg);
    size_t unit = tile->y_begin / 2 * (tiling_of(&task->plan).width / 4 + 1) + tile->x_begin / 4;
    return oracle_run(task, unit, unit + 1);
}

typedef struct reduced {
    probe *task;
    size_t begin, end;
} reduced;

static int reduce_block(void *task, size_t begin, size_t end, void *value) {
    int status = oracle_run(task, begin, end);
    *(reduced *)value = (reduced){task, begin, end};
    bump(&((probe *)task)->values, status == 0);
    return status;
}

static int reduce_pair(void *task, void *left, void *right) {
    reduced *a = left, *b = right;
    REQUIRE(a->end == b->begin, "range", "reduction %zu combined no neighbours", id_of(task));
    a->end = b->end;
    return 0;
}

static void drop_reduced(void *value) {
    bump(&((reduced *)value)->task->values, -1);
}

static int run_reduction(probe *task, const lp_task_options *options) {
    static const lp_reducer reducer = {sizeof(reduced), reduce_block, reduce_pair, drop_reduced};
    size_t units = task->plan.units;
    reduced all = {0};
    int status = lp_reduce(scope_pool_argument(task), units, &reducer, task, &all, options);
    REQUIRE(peek(&task->values) == (!status && units) &&
                (status || (all.begin == 0 && all.end == units)),
            "result", "reduction %zu lost a value or kept one", id_of(task));
    return status;
}

/* ---- Manual tasks ---- */

static int complete(probe *task, lp_task *handle) {
    task->completion_mark = 1;
    poke(&task->completed, true);
    if (task->plan.explain && task->plan.status)
        return lp_complete_with(handle, task->plan.status, (int)id_of(task) + 1, FAILURE_MESSAGE);
    return lp_complete(handle, task->plan.status);
}

void probe_complete(probe *gate) {
    int result = complete(gate, gate->task);
    if (result == LP_ERR_CANCELLED) {
        poke(&gate->completion_refused, true);
        return;
    }
    expect_result(result, 0, "lp_complete of a gate");
    REQUIRE(lp_complete(gate->task, 0) != 0, "result", "task %zu was completed twice", id_of(gate));
}

/* Posting releases and only the completer acquires, so those who post are not ordered by it. */
static _Atomic(probe *) mailbox;
static sem_t mail;
static atomic_bool completer_stopping;
static pthread_t completer;

static void complete_later(probe *task, lp_task *handle) {
    task->to_complete = handle;
    probe *head = peek(&mailbox);
    do
        task->next_to_complete = head;
    while (!atomic_compare_exchange_weak_explicit(&mailbox, &head, task, memory_order_release,
                                                  memory_order_relaxed));
    sem_post(&mail);
}

static void *deliver(void *arg) {
    rng *random = arg;
    oracle_claim_thread();
    for (bool last = false; !last;) {
        if (sem_wait(&mail) != 0)
            continue;
        last = atomic_load_explicit(&completer_stopping, memory_order_acquire);
        probe *task = atomic_exchange_explicit(&mailbox, NULL, memory_order_acquire);
        if (task)
            linger_ns(rng_spread(random, 100000));
        for (; task; task = task->next_to_complete) {
            if (task->plan.kind == PROBE_GATE) {
                probe_complete(task);
                probe_release(task);
            } else {
                EXPECT(complete(task, task->to_complete), 0);
            }
        }
    }
    return NULL;
}

void completer_start(uint64_t seed) {
    static rng random;
    random.state = seed;
    sem_init(&mail, 0, 0);
    poke(&completer_stopping, false);
    completer = start_thread(deliver, &random);
}

void completer_stop(void) {
    /* Pairs with the load in deliver, whose last look then sees all that was posted. */
    atomic_store_explicit(&completer_stopping, true, memory_order_release);
    sem_post(&mail);
    pthread_join(completer, NULL);
    sem_destroy(&mail);
}

static int run_start(void *arg, lp_task *handle) {
    probe *task = probe_of(arg);
    int result = oracle_run(task, 0, 1);
    if (task->plan.completion == COMPLETE_LATER)
        complete_later(task, handle);
    else if (task->plan.completion == COMPLETE_AT_ONCE)
        EXPECT(complete(task, handle), 0);
    return result;
}

static void arrange_completion(probe *gate) {
    if (gate->plan.completion == COMPLETE_AT_ONCE) {
        probe_complete(gate);
    } else if (gate->plan.completion == COMPLETE_LATER) {
        probe_retain(gate);
        complete_later(gate, gate->task);
    }
    if (gate->plan.detached)
        probe_release(gate);
}

/* ---- Submitting ---- */

lp_task_options probe_options(const task_plan *plan) {
    return (lp_task_options){
        .after_count = plan->after_count,
        .cleanup = plan->cleanup ? run_cleanup : NULL,
        .grain = plan->kind == PROBE_LOOP && plan->form != LOOP_OF_TILES ? plan->grain : 0,
        .concurrency = plan->concurrency,
        .name = plan->named ? TASK_NAME : NULL,
        .priority = asked_priority(plan),
        .timed = plan->timed,
        .order_only = plan->order_only,
    };
}

static probe *prepare(const task_plan *plan, bool is_submitted, lp_task_options *options) {
    probe *task = record_new(plan);
    scope_enter(task, is_submitted);
    lp_task **after = plan->after_count ? round_alloc(plan->after_count * sizeof *after) : NULL;
    for (unsigned i = 0; i < plan->after_count; i++)
        after[i] = plan->after[i] ? plan->after[i]->task : NULL;
    *options = probe_options(&task->plan);
    options->after = after;
    options->group = plan->group ? plan->group->group : NULL;
    return task;
}

probe *probe_prepare(const task_plan *plan, lp_task_options *options) {
    return prepare(plan, true, options);
}

void probe_adopt(probe *task, lp_task *handle) {
    if (task->task != handle) /* a run's steps may be reading it already */
        task->task = handle;
    if (handle) /* release: to the dump of a hang. Every other reader is relaxed. */
        atomic_store_explicit(&task->handles, 1, memory_order_release);
    if (task->submitter && task->submitter->plan.pool != task->plan.pool)
        round_note_crossing();
}

static void *argument_for(probe *task, copied_arg *copy, lp_task_options *options) {
    if (!task->plan.copy)
        return task;
    copy->task = task;
    memset(copy->filling, filling_of(task), task->plan.copy);
    options->arg_size = sizeof copy->task + task->plan.copy;
    return copy;
}

int probe_call(const task_plan *plan, lp_pool *pool, void *arg, const lp_task_options *options,
               lp_task **out) {
    const lp_tiling tiling = tiling_of(plan);
    if (plan->form == LOOP_OF_TILES)
        return lp_submit_tiles(pool, &tiling, run_tile, arg, options, out);
    if (plan->kind == PROBE_LOOP)
        return lp_submit_for(pool, plan->units, run_range, arg, options, out);
    if (plan->kind == PROBE_MANUAL || plan->kind == PROBE_GATE)
        return lp_submit_manual(pool, plan->kind == PROBE_GATE ? NULL : run_start, arg, options,
                                out);
    return lp_submit(pool, plan->kind == PROBE_CALL ? run_first : NULL, arg, options, out);
}

probe *probe_submit(const task_plan *plan) {
    lp_task_options options;
    copied_arg copy;
    probe *task = probe_prepare(plan, &options);
    void *arg = argument_for(task, &copy, &options);
    lp_pool *pool = scope_pool_argument(task);
    lp_task *handle = NULL;
    lp_task **out = plan->detached && plan->kind != PROBE_GATE ? NULL : &handle;
    EXPECT(probe_call(plan, pool, arg, &options, out), 0);
    *(probe *volatile *)&copy.task = NULL;
    probe_adopt(task, handle);
    if (plan->kind == PROBE_GATE)
        arrange_completion(task);
    return task;
}

static int run_here(probe *task, void *arg, const lp_task_options *options) {
    lp_pool *pool = scope_pool_argument(task);
    const lp_tiling tiling = tiling_of(&task->plan);
    if (task->plan.kind == PROBE_JOIN)
        return lp_join(pool, run_first, arg, run_second, arg);
    if (task->plan.form == LOOP_OF_TILES)
        return lp_for_tiles(pool, &tiling, run_tile, arg, options);
    if (task->plan.form == LOOP_REDUCING)
        return run_reduction(task, options);
    return lp_for(pool, task->plan.units, run_range, arg, options);
}

int probe_run(const task_plan *plan) {
    lp_task_options options;
    copied_arg copy;
    probe *task = prepare(plan, false, &options);
    void *arg = argument_for(task, &copy, &options);
    thread_state before = oracle_begin_wait(task, HELP_RELATED);
    int status = run_here(task, arg, &options);
    oracle_end_wait(before);
    oracle_reported(task, status);
    probe_adopt(task, NULL);
    return status;
}

/* ---- Handles ---- */

void probe_retain(probe *task) {
    lp_retain(task->task);
    bump(&task->handles, 1);
}

void probe_release(probe *task) {
    if (!task)
        return;
    REQUIRE(bump(&task->handles, -1) > 0, "harness", "task %zu has no handle", id_of(task));
    lp_release(task->task);
}

void probe_cancel(probe *task) {
    poke(&task->cancelled, true);
    if (task->plan.kind == PROBE_GROUP)
        EXPECT(lp_group_cancel(task->group), 0);
    else
        lp_cancel(task->task);
    if (task->is_scope)
        scope_note_cancel(task);
}

/* ---- Waiting ---- */

/* A planned failure that explains itself has the id of its probe, plus 1, as its code. */
static void check_failure(probe *task, const lp_failure *failure, int status) {
    bool valid = failure->status == status && failure->name && failure->message;
    if (valid && status > 0 && failure->code) {
        const probe *origin = record_at((size_t)(failure->code - 1) % MAX_PROBES);
        const char *name = origin->name ? origin->name : origin->plan.named ? TASK_NAME : "";
        valid = origin->plan.status == status && strcmp(failure->message, FAILURE_MESSAGE) == 0 &&
                strcmp(failure->name, name) == 0;
    }
    REQUIRE(valid, "status", "the failure of %zu does not fit its status %d", id_of(task), status);
}

static void check_handle(probe *task, int status) {
    oracle_reported(task, status);
    EXPECT(lp_task_state(task->task), LP_STATE_FINISHED);
    lp_failure failure;
    EXPECT(lp_task_failure(task->task, &failure), status ? 0 : LP_ERR_STATE);
    if (status)
        check_failure(task, &failure, status);
    uint64_t start = 0, end = 0;
    EXPECT(lp_task_times(task->task, &start, &end), task->plan.timed ? 0 : LP_ERR_STATE);
    REQUIRE(start <= end, "result", "task %zu ended before it started", id_of(task));
    size_t done, total, units = task->plan.units;
    lp_task_progress(task->task, &done, &total);
    REQUIRE(!units || (total == units && done <= peek(&task->done) && (status || done == units)),
            "result", "finished task %zu shows a progress of %zu of %zu", id_of(task), done, total);
}

static help help_in_wait(void) {
    return oracle_running() ? HELP_RELATED : HELP_ANY;
}

static int wait_with(int (*wait)(lp_task *), probe *task, help allowed) {
    thread_state before = oracle_begin_wait(task, allowed);
    int status = wait(task->task);
    oracle_end_wait(before);
    check_handle(task, status);
    return status;
}

int probe_wait(probe *task) {
    return wait_with(lp_wait, task, help_in_wait());
}

int probe_wait_related(probe *task) {
    return wait_with(lp_wait_related, task, HELP_RELATED);
}

bool probe_wait_for(probe *task, uint64_t timeout_ns) {
    int status = 0;
    uint64_t start = now_ns();
    bool may_help = task->plan.pool->no_workers || oracle_running();
    thread_state before = oracle_begin_wait(task, may_help ? help_in_wait() : HELP_NONE);
    int result = lp_wait_timeout(task->task, timeout_ns, &status);
    oracle_end_wait(before);
    if (result == LP_ERR_TIMEOUT) {
        REQUIRE(now_ns() - start >= timeout_ns, "result", "lp_wait_timeout timed out early");
        return false;
    }
    expect_result(result, 0, "lp_wait_timeout");
    check_handle(task, status);
    return true;
}

bool probe_poll(probe *task) {
    if (lp_task_state(task->task) != LP_STATE_FINISHED)
        return false;
    /* First, because the wait could supply an ordering that lp_task_state lacks. */
    oracle_finished(task);
    wait_with(lp_wait, task, HELP_NONE);
    return true;
}

void probe_watch(probe *task) {
    for (unsigned polls = 0; !probe_poll(task);)
        back_off(&polls);
}

probe *probe_group(void) {
    probe *group = record_new(&(task_plan){.kind = PROBE_GROUP});
    EXPECT(lp_group_create(&group->group), 0);
    return group;
}

probe *probe_scope(test_pool *pool, lp_priority priority, bool independent) {
    probe *scope = record_new(&(task_plan){.kind = PROBE_GROUP, .pool = pool});
    scope_open(scope, priority, independent);
    lp_scope_options options = {pool ? pool->pool : NULL, priority, independent};
    EXPECT(lp_scope_create(&options, &scope->group), 0);
    return scope;
}

static int wait_for_group(probe *group, bool related, probe *const *members, size_t count) {
    thread_state before = oracle_begin_wait(group, related ? HELP_RELATED : help_in_wait());
    int status = (related ? lp_group_wait_related : lp_group_wait)(group->group);
    oracle_end_wait(before);
    atomic_fetch_or_explicit(&group->seen, status_bit(status), memory_order_relaxed);
    for (size_t i = 0; i < count; i++) {
        if (status)
            oracle_finished(members[i]);
        else
            oracle_reported(members[i], 0);
    }
    lp_failure failure;
    if (status && lp_group_failure(group->group, &failure) == 0)
        check_failure(group, &failure, status);
    else
        REQUIRE(!status || peek(&group->cancelled), "status", "group %zu failed for no reason",
                id_of(group));
    return status;
}

int probe_wait_group(probe *group, probe *const *members, size_t count) {
    return wait_for_group(group, false, members, count);
}

int probe_wait_group_related(probe *group, probe *const *members, size_t count) {
    return wait_for_group(group, true, members, count);
}

/* ---- Blocking ---- */

int probe_blocking_begin(void) {
    int slot = oracle_slot();
    EXPECT(lp_blocking_begin(), 0);
    return slot;
}

void probe_blocking_end(int slot) {
    EXPECT(lp_blocking_end(), 0);
    if (slot >= 0)
        REQUIRE(lp_slot() == slot, "slot", "task %zu lost slot %d in a blocking region",
                id_of(oracle_running()), slot);
}
