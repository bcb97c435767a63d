/* A host whose OpenMP has bound the main thread to its first place. This file plays that runtime.
 */
#include "support/fixture.h"

#include <sched.h>
#include <stdlib.h>

SUITE("OpenMP host")

static cpu_set_t places; /* one CPU each */

LP_API int omp_get_num_places(void) {
    return CPU_COUNT(&places);
}

LP_API int omp_get_place_num_procs(int place) {
    return place < CPU_COUNT(&places);
}

LP_API void omp_get_place_proc_ids(int place, int *cpus) {
    for (*cpus = 0; !CPU_ISSET((size_t)*cpus, &places) || place-- > 0;)
        ++*cpus;
}

static int expect_every_cpu(void *arg) {
    cpu_set_t own;
    EXPECT(sched_getaffinity(0, sizeof own, &own) == 0 && CPU_EQUAL(&own, &places));
    return succeed(arg);
}

TEST(the_pool_gets_the_cpus_of_all_places) {
    int usual = lp_pool_threads(new_pool((lp_pool_options){0})), first;
    EXPECT_OK(sched_getaffinity(0, sizeof places, &places));
    omp_get_place_proc_ids(0, &first);
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)first, &one);
    EXPECT_OK(sched_setaffinity(0, sizeof one, &one));
    setenv("OMP_PLACES", "threads", 1);

    EXPECT_EQ(lp_pool_threads(NULL), usual);
    await_finished(SUBMIT(NULL, expect_every_cpu, NULL));
    EXPECT_EQ(log_lines_with(""), 0);
}
