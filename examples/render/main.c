/* A path tracer on libpool. bvh.c shows lp_join, frames.c a task graph, gpus.c GPU tasks, and
 * wavefront.c a plan. */
#include "run.h"

#include <stdlib.h>

int main(int argc, char **argv) {
    render_options settings = parse_options(argc, argv);
    return run_renderer(&settings) ? EXIT_SUCCESS : EXIT_FAILURE;
}
