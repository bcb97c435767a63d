/* lp_pool_configure_default. */
#include "support/fixture.h"
#include "support/process.h"

#include <float.h>

SUITE("options of the default pool")

static counter started, stopped;

static void note_start(void *arg, unsigned worker) {
    EXPECT(arg == &started && worker < 2);
    pthread_attr_t attributes;
    size_t size;
    EXPECT_OK(pthread_getattr_np(pthread_self(), &attributes));
    EXPECT_OK(pthread_attr_getstacksize(&attributes, &size));
    EXPECT_OK(pthread_attr_destroy(&attributes));
    EXPECT_GE(size, 20 << 20);
    EXPECT_EQ(lp_pool_slots(NULL), 77);
    started++;
}

static void note_stop(void *arg, unsigned worker) {
    EXPECT(arg == &started && worker < 2);
    stopped++;
}

static int expect_flushing(void *wanted, size_t begin, size_t end) {
    volatile float smallest = FLT_MIN;
    volatile float half = smallest / 2;
    EXPECT_EQ(half == 0, AS_NUMBER(wanted));
    return begin < end ? 0 : FAILURE;
}

static int nest(void *wanted) {
    return lp_for(NULL, 100, expect_flushing, wanted, NULL);
}

TEST(the_options_reach_nested_work_and_hold_each_time_that_the_pool_is_made) {
    int threads_before = baseline_threads();
    EXPECT_OK(lp_pool_configure_default(&(lp_pool_options){.threads = 3,
                                                           .flush_to_zero = 1,
                                                           .slots = 77,
                                                           .stack_size = 20 << 20,
                                                           .worker_start = note_start,
                                                           .worker_stop = note_stop,
                                                           .worker_arg = &started}));
    EXPECT_LE(process_threads(), threads_before);
    for (int round = 1; round <= 3; round++) {
        EXPECT_OK(run_as_task(NULL, nest, AS_ARG(1)));
        EXPECT_EQ(lp_pool_threads(NULL), 3);
        await_count(&started, 2 * round);
        EXPECT_OK(lp_pool_destroy(NULL));
        EXPECT_EQ(stopped, 2 * round);
    }
    EXPECT_OK(lp_for(new_shaped_pool(TWO_THREADS), 100, expect_flushing, AS_ARG(0), NULL));
    EXPECT_OK(lp_pool_configure_default(NULL));
    EXPECT_OK(run_as_task(NULL, nest, AS_ARG(0)));
    EXPECT_EQ(started, 6);
}

TEST(they_are_refused_with_a_reason_while_the_pool_exists) {
    EXPECT_OK(lp_pool_configure_default(&(lp_pool_options){.threads = 3}));
    EXPECT_EQ(lp_pool_threads(NULL), 3);
    EXPECT_EQ(lp_pool_configure_default(&(lp_pool_options){.threads = 5}), LP_ERR_STATE);
    EXPECT_EQ(log_lines_with("the default pool exists already"), 1);
    EXPECT_OK(lp_pool_destroy(NULL));
    EXPECT_EQ(lp_pool_threads(NULL), 3);
}

TEST(bad_ones_are_refused_at_once_and_change_nothing) {
    EXPECT_OK(lp_pool_configure_default(&(lp_pool_options){.threads = 3}));
    EXPECT_EQ(lp_pool_configure_default(&(lp_pool_options){.stack_size = 1}), LP_ERR_LIMIT);
    EXPECT_EQ(lp_pool_configure_default(&(lp_pool_options){.confine = 1, .numa_node = 999}),
              LP_ERR_INVALID);
    EXPECT_EQ(log_lines_with("NUMA node 999"), 1);
    const struct {
        lp_pool_options known;
        long later;
    } newer = {.later = 1};
    EXPECT_EQ(lp_pool_configure_default_sized(&newer.known, sizeof newer), LP_ERR_UNSUPPORTED);
    EXPECT_EQ(lp_pool_threads(NULL), 3);
}

TEST(a_resize_that_creates_the_pool_changes_only_its_threads) {
    EXPECT_OK(lp_pool_configure_default(&(lp_pool_options){.no_workers = 1, .slots = 9}));
    EXPECT_EQ(lp_pool_resize(NULL, 10), LP_ERR_LIMIT);
    EXPECT_OK(lp_pool_resize(NULL, 4));
    EXPECT(lp_pool_threads(NULL) == 4 && lp_pool_slots(NULL) == 9);
}

/* The linker sends a step of creating a pool here, which comes after the options have been read. */
static bool configures_meanwhile;

void __real_lp__tracking_prepare(void);
void __wrap_lp__tracking_prepare(void) {
    if (configures_meanwhile)
        EXPECT_OK(lp_pool_configure_default(&(lp_pool_options){.slots = 55}));
    configures_meanwhile = false;
    __real_lp__tracking_prepare();
}

TEST(options_that_are_accepted_while_the_pool_is_being_created_take_effect) {
    configures_meanwhile = true;
    EXPECT_EQ(lp_pool_slots(NULL), 55);
}
