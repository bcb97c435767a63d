/* Operations that run a whole workload. They are slow, so a program has only a few. */
#include "stress/workloads.h"

#include "stress/program.h"

#define MAX_WORKLOADS 6

static void parse_workload(parser *from, step *out, void (*run)(const step *)) {
    test_pool *pool = parse_pool(from);
    unsigned seed = read_byte(from->in);
    if (from->workloads++ < MAX_WORKLOADS)
        *out = (step){.run = run, .object = pool, .operand = seed};
}

static void run_long_loops(const step *self) {
    rng random = {self->operand};
    (rng_one_in(&random, 8) ? nest_long_loops : repeat_long_loop)(self->object, &random);
}

void op_long_loops(parser *from, step *out) {
    parse_workload(from, out, run_long_loops);
}

static void run_growing_group(const step *self) {
    rng random = {self->operand};
    grow_group(self->object, rng_one_in(&random, 16) ? 1500 : rng_range(&random, 1, 60), &random);
}

void op_growing_group(parser *from, step *out) {
    parse_workload(from, out, run_growing_group);
}
