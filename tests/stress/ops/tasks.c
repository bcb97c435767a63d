/* Operations that make tasks. */
#include "stress/oracle.h"
#include "stress/program.h"

/* What the submitter does with its own handle before it lets go. */
enum { THEN_NOTHING, THEN_WAIT, THEN_CANCEL };

static void run_submit(const step *self) {
    probe *after[MAX_NODE_PARENTS];
    task_plan plan = node_plan(self->node, after);
    plan.detached = !self->node->uses && self->operand == THEN_NOTHING;
    probe *task = probe_submit(&plan);
    release_parents(&plan);
    node_publish(self->node, task);
    if (self->operand == THEN_WAIT)
        probe_wait(task);
    else if (self->operand == THEN_CANCEL)
        probe_cancel(task);
    if (!plan.detached)
        probe_release(task);
}

static void parse_submit(parser *from, step *out, probe_kind kind) {
    out->run = run_submit;
    out->node = parse_node(from, kind);
    unsigned then = read_below(from->in, 32);
    out->operand = then == 31 ? THEN_CANCEL : then >= 26 ? THEN_WAIT : THEN_NOTHING;
    offer_node(from, out->node);
}

void op_call(parser *from, step *out) {
    parse_submit(from, out, PROBE_CALL);
}

void op_loop(parser *from, step *out) {
    parse_submit(from, out, PROBE_LOOP);
}

void op_barrier(parser *from, step *out) {
    parse_submit(from, out, PROBE_BARRIER);
}

void op_manual(parser *from, step *out) {
    parse_submit(from, out, PROBE_MANUAL);
    task_plan *plan = &out->node->plan;
    plan->completion = (completion)read_below(from->in, plan->status ? 3 : 2);
}

void op_gate(parser *from, step *out) {
    parse_submit(from, out, PROBE_GATE);
    out->node->plan.completion = (completion)read_below(from->in, 2);
}

static void run_here(const step *self) {
    probe *after[MAX_NODE_PARENTS];
    task_plan plan = node_plan(self->node, after);
    probe_run(&plan);
    release_parents(&plan);
}

void op_parallel_for(parser *from, step *out) {
    *out = (step){.run = run_here, .node = parse_node(from, PROBE_LOOP)};
}

void op_join(parser *from, step *out) {
    *out = (step){.run = run_here, .node = parse_node(from, PROBE_JOIN)};
}

/* ---- Scopes within tasks, and blocking regions ---- */

typedef struct scoped {
    test_pool *pool;
    lp_priority priority;
    bool independent, in_place, cancels, waits;
} scoped;

static void run_scope(const step *self) {
    const scoped *planned = self->object;
    probe *after[MAX_NODE_PARENTS];
    task_plan plan = node_plan(self->node, after);
    plan.group = probe_scope(planned->pool, planned->priority, planned->independent);
    plan.detached = true;
    probe *task = planned->in_place ? NULL : probe_submit(&plan);
    if (planned->in_place)
        probe_run(&plan);
    release_parents(&plan);
    linger_ns(self->operand);
    if (planned->cancels)
        probe_cancel(plan.group);
    if (planned->waits)
        probe_wait_group_related(plan.group, &task, task != NULL);
}

/* The scope is made when the step runs, so it nests in that of the running task. */
void op_scope(parser *from, step *out) {
    scoped *planned = round_alloc(sizeof *planned);
    unsigned bits = read_byte(from->in);
    *planned = (scoped){.pool = parse_scope_pool(from),
                        .priority = (lp_priority)read_below(from->in, 3),
                        .independent = (bits & 3) == 3,
                        .in_place = (bits >> 2 & 3) == 3,
                        .cancels = (bits >> 4 & 3) == 3,
                        .waits = bits >> 6 & 1};
    *out = (step){.run = run_scope, .object = planned};
    out->node = parse_node(from, planned->in_place || bits >> 7 ? PROBE_LOOP : PROBE_CALL);
    out->node->plan.group = NULL;
    out->operand = (uint64_t)100 << read_below(from->in, 10);
}

static void run_region(const step *self) {
    int slot = probe_blocking_begin();
    run_script(self->object);
    linger_ns(self->operand);
    probe_blocking_end(self->object ? -1 : slot);
}

void op_blocking_region(parser *from, step *out) {
    *out = (step){.run = run_region, .operand = (uint64_t)100 << read_below(from->in, 13)};
    out->object = parse_script(from);
}

/* ---- Bursts ---- */

/* Enough detached tasks to overflow a deque, or to need a new block of records. */
static void run_burst(const step *self) {
    probe *parent = node_take(self->node);
    task_plan plan = {.pool = self->object, .after = &parent, .after_count = 1, .detached = true};
    rng random = {self->operand};
    for (uint64_t i = 0; i < self->operand && record_count() < MAX_PROBES / 2; i++) {
        plan_vary(&plan, &random);
        probe_submit(&plan);
    }
    probe_release(parent);
}

void op_burst(parser *from, step *out) {
    static const unsigned sizes[] = {3, 5, 10, 20, 40, 70, 300, 1100};
    out->run = run_burst;
    out->object = parse_pool(from);
    out->operand = sizes[read_below(from->in, COUNT_OF(sizes))];
    out->node = read_one_in(from->in, 2) ? parse_reference(from) : NULL;
}
