#include "stress/program.h"

#include "stress/oracle.h"

#define MAX_DEPTH 6
#define MAX_STEPS 2048 /* at the top level */
#define MAX_CALLERS 8

unsigned read_byte(reader *in) {
    return in->next < in->end ? *in->next++ : 0;
}

unsigned read_below(reader *in, unsigned bound) {
    return read_byte(in) % bound;
}

bool read_one_in(reader *in, unsigned n) {
    return read_below(in, n) == n - 1;
}

/* ---- Scripts ---- */

static const struct {
    op_fn *parse;
    unsigned weight;
} ops[] = {
#define OP(name, weight) {op_##name, weight},
#include "stress/ops.def"
#undef OP
};

/* Appends at most one step, and returns the new end of the script. */
static step **parse_step(parser *from, step **end) {
    unsigned total = 0;
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        total += ops[i].weight;
    size_t op = 0;
    for (unsigned pick = read_below(from->in, total); pick >= ops[op].weight; op++)
        pick -= ops[op].weight;
    step *parsed = round_alloc(sizeof *parsed);
    ops[op].parse(from, parsed);
    if (!parsed->run)
        return end;
    *end = parsed;
    return &parsed->next;
}

step *parse_script(parser *from) {
    static const unsigned lengths[] = {0, 0, 0, 0, 1, 2, 3, 5};
    unsigned length = from->depth < MAX_DEPTH ? lengths[read_below(from->in, 8)] : 0;
    step *script = NULL, **end = &script;
    from->depth++;
    while (length-- && from->in->next < from->in->end)
        end = parse_step(from, end);
    from->depth--;
    return script;
}

void run_script(const step *script) {
    for (; script; script = script->next)
        script->run(script);
}

/* ---- Tasks ---- */

static void run_units(probe *self, size_t begin, size_t end) {
    const node *task = self->plan.data;
    if (begin == 0)
        run_script(task->first_unit);
    if (end == self->plan.units)
        run_script(task->last_unit);
}

static void run_cleanup_script(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    run_script(((const node *)self->plan.data)->in_cleanup);
}

test_pool *parse_pool(parser *from) {
    return from->pools[read_below(from->in, from->pool_count)];
}

/* If the program has the default pool, NULL must go on meaning that. */
test_pool *parse_scope_pool(parser *from) {
    test_pool *pool = parse_pool(from);
    return read_one_in(from->in, 3) || !from->pools[0]->pool ? NULL : pool;
}

static probe *parse_group(parser *from) {
    if (!read_one_in(from->in, 2))
        return probe_group();
    test_pool *pool = parse_scope_pool(from);
    return probe_scope(pool, (lp_priority)read_below(from->in, 3), false);
}

node *parse_reference(parser *from) {
    unsigned pick = read_byte(from->in);
    if (!from->node_count)
        return NULL;
    unsigned back = pick < 192 ? pick % 4 : pick - 188;
    node *task = from->nodes[from->node_count - 1 - back % from->node_count];
    task->uses++;
    return task;
}

static void parse_loop_shape(reader *in, task_plan *plan) {
    static const size_t scales[] = {1, 1, 1, 1, 1, 16, 128, (size_t)1 << 33};
    size_t scale = scales[read_below(in, COUNT_OF(scales))];
    plan->units = read_below(in, 32) * scale;
    plan->units += scale > 1 ? read_below(in, 8) : 0;
    plan->grain = read_one_in(in, 2) ? (1 + read_below(in, 5)) * scale : 0;
    plan->failing_unit = plan->units * read_byte(in) / 256;
}

static void parse_options(parser *from, node *task) {
    reader *in = from->in;
    task_plan *plan = &task->plan;
    plan_vary(plan, &(rng){read_byte(in)});
    if (read_one_in(in, 16))
        plan->status = 1 + (int)read_below(in, MAX_PLANNED_STATUS);
    if (plan->kind == PROBE_JOIN) {
        plan->failing_unit = read_below(in, 3);
        plan->cleanup = false;
        return;
    }
    if (read_one_in(in, 4)) {
        probe **group = &from->groups[read_below(in, COUNT_OF(from->groups))];
        plan->group = *group ? *group : (*group = parse_group(from));
    }
    static const unsigned parent_counts[] = {0, 0, 0, 0, 1, 1, 2, MAX_NODE_PARENTS};
    plan->after_count = parent_counts[read_below(in, COUNT_OF(parent_counts))];
    for (unsigned i = 0; i < plan->after_count; i++)
        task->after[i] = parse_reference(from);
    if (plan->after_count && read_one_in(in, 4))
        plan->order_only = 1 + read_below(in, plan->after_count);
}

node *parse_node(parser *from, probe_kind kind) {
    node *task = round_alloc(sizeof *task);
    task->plan =
        (task_plan){.kind = kind, .pool = parse_pool(from), .body = run_units, .data = task};
    if (kind != PROBE_BARRIER && kind != PROBE_GATE)
        task->first_unit = parse_script(from);
    if (kind == PROBE_LOOP || kind == PROBE_JOIN)
        task->last_unit = parse_script(from);
    if (kind != PROBE_JOIN && read_one_in(from->in, 8)) {
        task->plan.cleanup_body = run_cleanup_script;
        task->in_cleanup = parse_script(from);
    }
    if (kind == PROBE_LOOP)
        parse_loop_shape(from->in, &task->plan);
    /* Last, so that the task joins no group that its own scripts wait for. */
    parse_options(from, task);
    return task;
}

void offer_node(parser *from, node *task) {
    if (from->node_count < MAX_NODES)
        from->nodes[from->node_count++] = task;
}

/* Passing a handle between threads needs an ordering in any program. This one, the partner of the
 * store in node_publish, carries the submitter's past and nothing of the task's own work. */
probe *node_take(node *task) {
    return task ? atomic_load_explicit(&task->submitted, memory_order_acquire) : NULL;
}

void node_publish(node *task, probe *submitted) {
    for (unsigned i = 0; i < task->uses; i++)
        probe_retain(submitted);
    atomic_store_explicit(&task->submitted, submitted, memory_order_release);
}

task_plan node_plan(node *task, probe *after[MAX_NODE_PARENTS]) {
    task_plan plan = task->plan;
    for (unsigned i = 0; i < plan.after_count; i++)
        after[i] = node_take(task->after[i]);
    plan.after = after;
    return plan;
}

void release_parents(const task_plan *plan) {
    for (unsigned i = 0; i < plan->after_count; i++)
        probe_release(plan->after[i]);
}

/* ---- The whole program ---- */

static void open_pools(parser *from, unsigned threads) {
    reader *in = from->in;
    from->pool_count = read_one_in(in, 3) ? 2 : 1;
    from->max_threads = threads ? threads : 6;
    from->unattended = true;
    for (unsigned i = 0; i < from->pool_count; i++) {
        unsigned size = 1 + read_below(in, 6);
        pool_plan plan = pool_vary(threads && i == 0 ? threads : size, &(rng){read_byte(in)});
        plan.no_workers = read_one_in(in, 8);
        plan.use_default = read_one_in(in, 8) && i == 0 && !plan.no_workers;
        from->pools[i] = pool_open(&plan);
        from->unattended &= !plan.no_workers;
    }
}

static void run_caller(void *scripts, unsigned member, rng *random) {
    (void)random;
    run_script(((step **)scripts)[member]);
}

void program_run(reader *in, unsigned threads) {
    parser from = {.in = in};
    open_pools(&from, threads);
    static const unsigned teams[] = {1, 2, 3, 4, 1, 2, 6, MAX_CALLERS};
    unsigned callers = teams[read_below(in, COUNT_OF(teams))];
    bool destroy_busy = read_one_in(in, 2) && from.pool_count == 1;
    step *scripts[MAX_CALLERS] = {0}, **ends[MAX_CALLERS];
    for (unsigned i = 0; i < MAX_CALLERS; i++)
        ends[i] = &scripts[i];
    for (unsigned steps = 0; steps < MAX_STEPS && in->next < in->end; steps++) {
        unsigned caller = read_below(in, callers);
        ends[caller] = parse_step(&from, ends[caller]);
    }
    run_team(callers, run_caller, scripts, &(rng){0});
    if (destroy_busy)
        pool_destroy_busy(from.pools[0]);
}
