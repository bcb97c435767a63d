/* The operation that records a plan and runs it. */
#include "stress/plans.h"
#include "stress/oracle.h"
#include "stress/program.h"

#define MAX_PLAN_STEPS 8
#define MAX_RUNS 4
#define MAX_NESTING 2
#define MOST_TILES 4096

enum { THEN_NOTHING, THEN_WAIT, THEN_CANCEL };

typedef struct design {
    test_pool *pool;
    unsigned count;
    step_design steps[MAX_PLAN_STEPS];
    struct design *inner[MAX_PLAN_STEPS];
} design;

/* The order of a plan's runs counts as an edge, so it has to follow the ranks. That is why one step
 * submits them all. A script may run only once, so the plan's steps have theirs in one run. */
typedef struct series {
    design *plan;
    unsigned length, with_scripts, seed;
    struct {
        node *task;
        unsigned then;
    } runs[MAX_RUNS];
} series;

static test_plan *record(design *planned, bool in_turn, rng *random) {
    for (unsigned i = 0; i < planned->count; i++)
        if (planned->inner[i])
            planned->steps[i].inner = record(planned->inner[i], false, random);
    test_plan *plan = plan_record(planned->pool, planned->steps, planned->count, in_turn, random);
    for (unsigned i = 0; i < planned->count; i++)
        if (planned->inner[i])
            plan_release(planned->steps[i].inner);
    return plan;
}

static void run_series(const step *self) {
    const series *planned = self->object;
    test_plan *plan = record(planned->plan, planned->seed % 4 != 0, &(rng){planned->seed});
    for (unsigned i = 0; i < planned->length; i++) {
        node *run = planned->runs[i].task;
        unsigned then = planned->runs[i].then;
        probe *after[MAX_NODE_PARENTS];
        task_plan options = node_plan(run, after);
        options.detached = !run->uses && then == THEN_NOTHING;
        probe *task = plan_submit(plan, options, i == planned->with_scripts);
        if (i + 1 == planned->length)
            plan_release(plan);
        release_parents(&options);
        node_publish(run, task);
        if (then == THEN_WAIT)
            probe_wait(task);
        else if (then == THEN_CANCEL)
            probe_cancel(task);
        if (!options.detached)
            probe_release(task);
    }
}

static void parse_work(parser *from, step_design *out, unsigned choice) {
    static const probe_kind kinds[] = {PROBE_CALL, PROBE_CALL,    PROBE_CALL,   PROBE_LOOP,
                                       PROBE_LOOP, PROBE_BARRIER, PROBE_MANUAL, PROBE_FOREIGN};
    probe_kind kind = kinds[choice % COUNT_OF(kinds)];
    out->source = (write_source)read_below(from->in, WRITE_SOURCES);
    bool has_no_callback = kind == PROBE_FOREIGN && out->source != WRITE_ENCODED;
    task_plan *task = &out->task;
    *task = parse_node(from, has_no_callback ? PROBE_BARRIER : kind)->plan;
    task->kind = kind;
    if (kind == PROBE_MANUAL)
        task->completion = (completion)read_below(from->in, task->status ? 3 : 2);
    if (kind != PROBE_LOOP)
        return;
    task->concurrency = read_below(from->in, 4);
    if (choice % 2 && task->units <= MOST_TILES) {
        task->form = LOOP_OF_TILES;
        task->grain = 1;
    }
}

static design *parse_design(parser *from, test_pool *outer, unsigned nesting) {
    reader *in = from->in;
    design *planned = round_alloc(sizeof *planned);
    planned->pool = parse_pool(from);
    if (outer && !planned->pool->pool) /* NULL stands for the outer run's pool */
        planned->pool = outer;
    planned->count = read_below(in, MAX_PLAN_STEPS + 1);
    for (unsigned i = 0; i < planned->count; i++) {
        step_design *made = &planned->steps[i];
        unsigned choice = read_byte(in);
        if (choice >= 240 && nesting < MAX_NESTING) {
            planned->inner[i] = parse_design(from, planned->pool, nesting + 1);
            made->task = parse_node(from, PROBE_BARRIER)->plan;
        } else {
            parse_work(from, made, choice);
        }
        made->task.group = NULL;
        made->task.number = read_byte(in);
        made->task.after_count = i ? read_below(in, 4) : 0;
        for (unsigned parent = 0; parent < made->task.after_count; parent++)
            made->after[parent] = read_below(in, i);
        made->task.order_only = read_one_in(in, 4) ? read_below(in, made->task.after_count + 1) : 0;
    }
    return planned;
}

void op_plan(parser *from, step *out) {
    series *planned = round_alloc(sizeof *planned);
    *out = (step){.run = run_series, .object = planned};
    planned->plan = parse_design(from, NULL, 0);
    planned->seed = read_byte(from->in);
    planned->length = 1 + read_below(from->in, MAX_RUNS);
    planned->with_scripts = read_below(from->in, planned->length);
    for (unsigned i = 0; i < planned->length; i++) {
        unsigned choice = read_byte(from->in);
        node *run = planned->runs[i].task = parse_node(from, PROBE_BARRIER);
        run->plan.number = read_byte(from->in);
        offer_node(from, run);
        planned->runs[i].then = choice >= 224   ? THEN_CANCEL
                                : choice >= 176 ? THEN_WAIT
                                                : THEN_NOTHING;
    }
}
