/* Operations on GPUs. A build without GPU tasks reads the same bytes, and makes no step. */
#include "stress/gpus.h"
#include "stress/program.h"

#include <stdio.h>

__attribute__((constructor)) static void say_if_missing(void) {
    if (gpus_missing())
        fprintf(stderr, "*** SKIPPED: the GPU scenarios and operations: %s. ***\n", gpus_missing());
}

static void run_gpu_task(const step *self) {
    probe *after[MAX_NODE_PARENTS];
    task_plan plan = node_plan(self->node, after);
    plan.detached = !self->node->uses;
    probe *task = gpus_submit(self->object, plan, self->operand);
    release_parents(&plan);
    node_publish(self->node, task);
    if (!plan.detached)
        probe_release(task);
}

void op_gpu_task(parser *from, step *out) {
    node *task = parse_node(from, PROBE_BARRIER);
    /* An edge between GPU tasks is the point, so most follow the newest task. */
    if (task->plan.after_count == 0 && !read_one_in(from->in, 4))
        task->after[task->plan.after_count++] = parse_reference(from);
    *out = (step){.node = task, .operand = read_byte(from->in)};
    out->object = gpus_open(task->plan.pool, &(rng){read_byte(from->in)});
    out->run = out->object ? run_gpu_task : NULL;
    offer_node(from, task);
}

static void run_gpu_fault(const step *self) {
    gpus_inject(self->operand % 8 == 7, self->operand);
}

/* Most draws make nothing, so that long programs also run on healthy devices. */
void op_gpu_fault(parser *from, step *out) {
    out->operand = read_byte(from->in);
    if (read_one_in(from->in, 16) && gpus_open(from->pools[0], &(rng){out->operand}) &&
        gpus_plan_fault())
        out->run = run_gpu_fault;
}
