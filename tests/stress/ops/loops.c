/* Operations that make loops with a cap, loops of tiles, and reductions. */
#include "stress/program.h"

#define MOST_TILES 4096

static task_plan *parse_any_loop(parser *from, step *out) {
    (read_one_in(from->in, 2) ? op_parallel_for : op_loop)(from, out);
    return &out->node->plan;
}

void op_capped_loop(parser *from, step *out) {
    task_plan *plan = parse_any_loop(from, out);
    plan->concurrency = 1 + read_below(from->in, 3);
}

void op_tile_loop(parser *from, step *out) {
    task_plan *plan = parse_any_loop(from, out);
    plan->concurrency = read_below(from->in, 4);
    if (plan->units > MOST_TILES)
        return;
    plan->form = LOOP_OF_TILES;
    plan->grain = 1;
}

void op_reduction(parser *from, step *out) {
    op_parallel_for(from, out);
    task_plan *plan = &out->node->plan;
    plan->concurrency = read_below(from->in, 4);
    if (plan->cleanup_body)
        return;
    plan->form = LOOP_REDUCING;
    plan->cleanup = false;
    plan->copy = 0;
}
