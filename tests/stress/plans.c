#include "stress/plans.h"

#include "stress/oracle.h"
#include "stress/round.h"
#include "stress/scopes.h"

#include <stdlib.h>
#include <string.h>

/* What a step's callbacks get, unless their argument lies in the values. */
typedef struct step_arg {
    probe marker; /* no record: it leads to the step's probe in the run under way */
    test_plan *plan;
    unsigned index;
} step_arg;

typedef struct recorded_step {
    size_t offset;   /* of its part of the values */
    test_file *file; /* of a write, if all runs share it */
    bool faulty, durable;
    char name[24];
} recorded_step;

/* Fixed once it is recorded, unless noted. The values start with the run's probe. */
struct test_plan {
    lp_plan *plan;
    test_pool *pool;
    const step_design *designs;
    recorded_step *steps;
    unsigned count;
    char *block;
    size_t size;
    bool in_turn, has_writes;
    pthread_mutex_t turn;
    probe *all_runs;         /* needs each run, since any of them may come before any other */
    _Atomic(probe *) latest; /* a run whose submission has returned */
    atomic_bool may_fill;    /* nobody has it yet, so its first run may do without values */
    atomic_bool released, dropped;
    test_plan *next; /* in `all_plans` */
};

static _Atomic(test_plan *) all_plans;

static bool is_write(const step_design *design) {
    return design->task.kind == PROBE_FOREIGN;
}

/* ---- Calls that must be refused ---- */

static int must_not_run(void *unused) {
    (void)unused;
    fail("result", "a refused step ran");
}

static int must_not_loop(void *unused, size_t begin, size_t end) {
    (void)begin, (void)end;
    return must_not_run(unused);
}

static void misuse_recording(test_plan *self, lp_task *step) {
    lp_pool *pool = self->pool->pool;
    const lp_task_options in_plan = {.plan = self->plan}, timed = {.plan = self->plan, .timed = 1};
    const lp_task_options outside = {.after = &step, .after_count = 1};
    lp_task_options in_other = outside;
    thread_state before = oracle_begin_wait(NULL, HELP_NONE);
    EXPECT(lp_wait(step), LP_ERR_STATE);
    lp_cancel(step);
    EXPECT(lp_submit(pool, must_not_run, NULL, &outside, NULL), LP_ERR_INVALID);
    EXPECT(lp_submit(pool, must_not_run, NULL, &timed, NULL), LP_ERR_INVALID);
    EXPECT(lp_for(pool, 1, must_not_loop, NULL, &in_plan), LP_ERR_INVALID);
    EXPECT(lp_plan_submit(self->plan, &in_plan, NULL), LP_ERR_INVALID);
    EXPECT(lp_plan_submit(self->plan, &outside, NULL), LP_ERR_INVALID);
    EXPECT(lp_plan_create(pool, &in_other.plan), 0);
    EXPECT(lp_submit(pool, must_not_run, NULL, &in_other, NULL), LP_ERR_INVALID);
    lp_plan_release(in_other.plan);
    oracle_end_wait(before);
}

static void misuse_sealed(const test_plan *self, const void *values) {
    const lp_task_options in_plan = {.plan = self->plan};
    EXPECT(lp_submit(NULL, must_not_run, NULL, &in_plan, NULL), LP_ERR_STATE);
    EXPECT(lp_plan_submit_values(self->plan, values, self->size - 1, NULL, NULL), LP_ERR_INVALID);
}

/* ---- Recording ---- */

static probe *find_step(probe *marker) {
    const step_arg *arg = (step_arg *)marker;
    REQUIRE(!peek(&arg->plan->dropped), "plan", "a step ran after its plan was freed");
    return (*(probe **)arg->plan->block)->plan.after[arg->index];
}

static void note_drop(void *plan) {
    test_plan *self = plan;
    REQUIRE(peek(&self->released), "plan", "a plan was freed before its release");
    REQUIRE(!swap(&self->dropped, true), "plan", "a plan was freed twice");
}

static int record_task(test_plan *self, unsigned index, lp_task_options *options, rng *random,
                       lp_task **out) {
    const task_plan *task = &self->designs[index].task;
    lp_pool *pool = task->pool == self->pool && rng_one_in(random, 2) ? NULL : task->pool->pool;
    if (rng_one_in(random, 3)) {
        options->arg_size = rng_one_in(random, 2) ? sizeof(probe *) : 0;
        return probe_call(task, pool, self->block + self->steps[index].offset, options, out);
    }
    step_arg *arg = round_alloc(sizeof *arg);
    *arg = (step_arg){{.self = &arg->marker, .find = find_step}, self, index};
    if (!task->copy)
        return probe_call(task, pool, arg, options, out);
    probe *volatile copied = &arg->marker;
    options->arg_size = sizeof copied;
    int result = probe_call(task, pool, (void *)&copied, options, out);
    copied = NULL;
    return result;
}

static lp_task *record_step(test_plan *self, unsigned index, lp_task **handles, rng *random) {
    const step_design *design = &self->designs[index];
    recorded_step *step = &self->steps[index];
    lp_task *after[MAX_STEP_PARENTS], *handle;
    for (unsigned i = 0; i < design->task.after_count; i++)
        after[i] = handles[design->after[i]];
    lp_task_options options = probe_options(&design->task);
    options.after = after;
    options.plan = self->plan;
    snprintf(step->name, sizeof step->name, options.name ? "%s" : "%sstep %u",
             options.name ? options.name : "", index + 1);

    void *part = self->block + step->offset;
    if (design->inner)
        EXPECT(lp_plan_submit_values(design->inner->plan, part, design->inner->size, &options,
                                     &handle),
               0);
    else if (is_write(design))
        handle = file_record(rng_one_in(random, 2) ? step->file : NULL, design->source, part,
                             step->durable, &options);
    else
        EXPECT(record_task(self, index, &options, random, &handle), 0);
    return handle;
}

/* Takes out of the design what a step cannot do, and returns the size of its part of the values. */
static size_t fit_step(test_plan *self, step_design *design, recorded_step *step, rng *random) {
    task_plan *task = &design->task;
    task->timed = false;
    if (design->inner)
        task->pool = design->inner->pool;
    else if (is_write(design) || !task->pool->pool) /* NULL stands for the run's pool */
        task->pool = self->pool;
    /* A step's cleanup is work of the run's pool, and the oracle knows one pool for each probe. */
    task->cleanup &= task->pool == self->pool;
    self->has_writes |= is_write(design) || (design->inner && design->inner->has_writes);
    if (!is_write(design))
        return design->inner ? design->inner->size : sizeof(probe *);
    step->faulty = rng_one_in(random, 3);
    step->durable = rng_one_in(random, 8);
    step->file = self->in_turn ? file_open(step->faulty) : NULL;
    file_fit(task, step->faulty, design->source);
    task->order_only = 0;
    return sizeof(write_values);
}

test_plan *plan_record(test_pool *pool, step_design *designs, unsigned count, bool in_turn,
                       rng *random) {
    test_plan *self = round_alloc(sizeof *self);
    *self = (test_plan){.pool = pool,
                        .designs = designs,
                        .steps = round_alloc(count * sizeof *self->steps),
                        .count = count,
                        .size = sizeof(probe *),
                        .in_turn = in_turn,
                        .turn = PTHREAD_MUTEX_INITIALIZER,
                        .all_runs = record_new(&(task_plan){.kind = PROBE_BARRIER, .pool = pool}),
                        .may_fill = in_turn && rng_one_in(random, 2)};
    for (unsigned i = 0; i < count; i++) {
        self->steps[i].offset = self->size;
        self->size += fit_step(self, &designs[i], &self->steps[i], random);
    }
    EXPECT(lp_plan_create(pool->pool, &self->plan), 0);
    EXPECT(lp_plan_values(self->plan, self->size, (void **)&self->block), 0);
    EXPECT(lp_plan_keep(self->plan, self, note_drop), 0);
    lp_task **handles = round_alloc(count * sizeof *handles);
    for (unsigned i = 0; i < count; i++) {
        handles[i] = record_step(self, i, handles, random);
        if (rng_one_in(random, 32))
            misuse_recording(self, handles[i]);
    }
    for (unsigned i = 0; i < count; i++)
        lp_release(handles[i]);
    self->next = swap(&all_plans, self);
    return self;
}

/* ---- The probes of a run ---- */

typedef struct run_setup {
    const probe *entry; /* of the outermost run, for its scope */
    uint64_t number;
    bool with_bodies;
} run_setup;

static probe *new_step(const task_plan *task, const run_setup *setup, lp_priority of_run) {
    probe *step = record_new(task);
    step->scope = setup->entry->scope;
    step->member_of = setup->entry->member_of;
    step->priority = asked_priority(task) ? asked_priority(task) : of_run;
    step->plan.high = step->priority == LP_PRIORITY_HIGH;
    step->plan.background = step->priority == LP_PRIORITY_BACKGROUND;
    return step;
}

static task_plan step_in_run(const task_plan *recorded, const run_setup *setup) {
    task_plan task = *recorded;
    task.number = scramble(task.number ^ setup->number);
    if (task.number % 3) {
        task.status = 0;
        task.completion = task.completion == COMPLETE_NEVER ? COMPLETE_AT_ONCE : task.completion;
    }
    if (!setup->with_bodies)
        task.body = task.cleanup_body = NULL;
    return task;
}

/* The entry has no callback, so those of `run` go to the probe that this returns. */
static probe *make_run(test_plan *self, probe *entry, task_plan run, const run_setup *setup,
                       char *values) {
    probe **steps = round_alloc((self->count + 1) * sizeof *steps);
    for (unsigned i = 0; i < self->count; i++) {
        const step_design *design = &self->designs[i];
        const recorded_step *recorded = &self->steps[i];
        char *part = values + recorded->offset;
        task_plan task = step_in_run(&design->task, setup);
        probe *after[MAX_STEP_PARENTS + 1];
        for (unsigned parent = 0; parent < task.after_count; parent++)
            after[parent] = steps[design->after[parent]];
        after[task.after_count++] = entry;
        task.after = after;
        if (design->inner) {
            task_plan inner_entry = task;
            inner_entry.cleanup = false;
            probe *inner = new_step(&inner_entry, setup, entry->priority);
            steps[i] = make_run(design->inner, inner, task, setup, part);
            continue;
        }
        steps[i] = new_step(&task, setup, entry->priority);
        steps[i]->name = recorded->name;
        memcpy(part, &steps[i], sizeof steps[i]);
        if (is_write(design))
            file_step(recorded->file ? recorded->file : file_open(recorded->faulty), steps[i],
                      recorded->durable, (write_values *)part);
    }
    steps[self->count] = entry;
    run.after = steps;
    run.after_count = self->count + 1;
    run.order_only = 0;
    probe *whole = new_step(&run, setup, entry->priority);
    for (unsigned i = 0; i <= self->count; i++)
        steps[i]->within = whole;
    link_push(&self->all_runs->needs, whole);
    link_push(&whole->needs, self->all_runs);
    return *(probe **)values = whole;
}

/* ---- Submitting ---- */

/* The library is not told of `earlier`, which must have finished first all the same. */
static probe *make_entry(task_plan run, probe *earlier, lp_task_options *options) {
    probe **after = round_alloc((run.after_count + 1) * sizeof *after);
    after[0] = earlier;
    for (unsigned i = 0; i < run.after_count; i++)
        after[i + 1] = run.after[i];
    run.after = after;
    run.after_count++;
    run.order_only++;
    probe *entry = probe_prepare(&run, options);
    entry->plan.cleanup = false;
    options->after++;
    options->after_count--;
    options->order_only--;
    return entry;
}

/* It comes between this run's write of a file and the next one's. */
static void write_after(const test_plan *self, probe *run, rng *random) {
    unsigned index = rng_range(random, 0, self->count - 1);
    task_plan write = {
        .pool = self->pool, .after = &run, .after_count = 1, .number = rng_next(random)};
    if (self->steps[index].file)
        probe_release(file_write(self->steps[index].file,
                                 (write_source)rng_range(random, 0, WRITE_SOURCES - 1), write));
}

static probe *submit_run(test_plan *self, task_plan run, bool with_bodies) {
    rng random = {run.number};
    bool reported = run.detached && self->has_writes;
    bool fills = !reported && !run.cleanup && swap(&self->may_fill, false);
    poke(&self->may_fill, false);
    run.kind = PROBE_BARRIER;
    run.pool = self->pool;
    run.cleanup |= reported;
    run.status = 0;
    run.copy = 0;
    lp_task_options options;
    /* acquire: from the store below. It carries that submitter's past, as passing a handle does. */
    probe *earlier = atomic_load_explicit(&self->latest, memory_order_acquire);
    probe *entry = make_entry(run, earlier, &options);
    char *values = calloc(1, self->size);
    REQUIRE(values, "harness", "out of memory");
    probe *whole = make_run(self, entry, run, &(run_setup){entry, run.number, with_bodies}, values);
    if (reported)
        files_expect_report(whole);

    lp_task **out = run.detached ? NULL : &whole->task;
    if (fills)
        memcpy(self->block, values, self->size);
    EXPECT(fills ? lp_plan_submit(self->plan, &options, out)
                 : lp_plan_submit_values(self->plan, values, self->size, &options, out),
           0);
    probe_adopt(whole, whole->task);
    atomic_store_explicit(&self->latest, whole, memory_order_release);
    if (rng_one_in(&random, 16))
        misuse_sealed(self, values);
    free(values);
    if (self->in_turn && self->has_writes && out)
        write_after(self, whole, &random);
    return whole;
}

probe *plan_submit(test_plan *self, task_plan run, bool with_bodies) {
    if (self->in_turn)
        pthread_mutex_lock(&self->turn);
    probe *whole = submit_run(self, run, with_bodies);
    if (self->in_turn)
        pthread_mutex_unlock(&self->turn);
    return whole;
}

void plan_release(test_plan *self) {
    poke(&self->released, true);
    lp_plan_release(self->plan);
}

void plans_audit(void) {
    for (test_plan *self = swap(&all_plans, NULL); self; self = self->next)
        REQUIRE(peek(&self->dropped), "plan", "a plan was never freed");
}
