/* A run in steady state asks the system for no memory. The linker sends the library's requests
 * through the wrappers here. */
#include "support/fixture.h"

#include <sys/mman.h>

SUITE("memory of plans")

static counter requests;

int __real_posix_memalign(void **out, size_t alignment, size_t size);
void *__real_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset);

int __wrap_posix_memalign(void **out, size_t alignment, size_t size) {
    requests += (long)size;
    return __real_posix_memalign(out, alignment, size);
}

void *__wrap_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    requests += (long)size;
    return __real_mmap(at, size, protection, flags, fd, offset);
}

/* A ladder of plain steps, some with a copied argument, and now and then a loop. That has one unit,
 * since a longer one is dealt whenever it is preempted, and the first deal allocates. */
static lp_plan *new_plan(long steps) {
    lp_plan *plan;
    lp_task *recent[2] = {0};
    void *values;
    EXPECT_OK(lp_plan_create(pool, &plan));
    EXPECT_OK(lp_plan_values(plan, sizeof(long), &values));
    for (long i = 0; i < steps; i++) {
        lp_task *older = recent[i % 2];
        const lp_task_options *options = OPTIONS(AFTER(older, i % 4 ? NULL : recent[1]),
                                                 .arg_size = i % 2 * sizeof i, .plan = plan);
        recent[i % 2] = i % 100 ? submit_task(pool, succeed, &i, options)
                                : submit_loop(pool, 1, succeed_range, values, options);
        lp_release(older);
    }
    lp_release(recent[0]);
    lp_release(recent[1]);
    return plan;
}

static long bytes_for_runs(lp_plan *plan, long runs) {
    long before = requests;
    for (lp_task *run; runs--;) {
        EXPECT_OK(lp_plan_submit_values(plan, &runs, sizeof runs, NULL, &run));
        EXPECT_OK(wait_and_release(run));
    }
    return requests - before;
}

SHAPE_TEST(runs_after_the_first_few_allocate_nothing, NO_WORKERS) {
    lp_plan *plan = new_plan(1000);
    EXPECT_GE(bytes_for_runs(plan, 10), 1);
    EXPECT_EQ(bytes_for_runs(plan, SCALED(500)), 0);
    lp_plan_release(plan);
}

static long bytes_for_plan(long steps) {
    long before = requests;
    lp_plan *plan = new_plan(steps);
    bytes_for_runs(plan, 2);
    lp_plan_release(plan);
    return requests - before;
}

SHAPE_TEST(memory_is_in_proportion_to_the_steps, NO_WORKERS) {
    EXPECT_LE(bytes_for_plan(SCALED(1000000)), 15 * bytes_for_plan(SCALED(100000)));
}
