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
