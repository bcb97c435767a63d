/* What NVIDIA leaves unconfirmed, each way round. Those that concern faults are in faults.c. */
#include "cuda/support/sim.h"

static const char *const habits[] = {
    "seed=1",
    "timing=1",
    "max_delay_us=-1",
    "queues=1",
    "queues=2",
    "queue_depth=2",
    "queues=1,queue_depth=2",
    "pageable_waits=1",
    "free_waits=1",
    "pinning_waits=1",
    "module_waits=1",
    "callbacks_lock=1",
    "events_need_context=1",
    "register_by_page=1",
    "partly_pinned_fails=1",
    "device.no_register=1,device.integrated=1",
    "device.no_pools=1,device.no_write_value=1,device.no_readonly_register=1",
    "device.watchdog=1,device.pci_bus=7",
};

SIM_VARIANTS(each_habit_alone, LENGTH(habits)) {
    EXPECT(cudasim_parse(&sim, habits[variant]));
    start(2);
    run_pipeline((int[]){0, 1}, 2);
}

SIM_VARIANTS(each_habit_with_no_staging, LENGTH(habits)) {
    EXPECT(cudasim_parse(&sim, habits[variant]));
    settings.max_pinned = 32 * KIB;
    start(2);
    run_pipeline((int[]){0, 1}, 2);
    EXPECT_GE(STATS(CUDASIM_ALL).pageable_copies, 8);
}

static int pipeline_from(void *number) {
    int first = (int)AS_NUMBER(number);
    run_pipeline((int[]){first, first + 1}, 2);
    return 0;
}

SIM_VARIANTS(habits_at_random_with_several_submitters, 16) {
    settings = (lp_cuda_options){.max_in_flight = 1 + variant % 4 * 5, .max_pinned = 2 * MIB};
    pool = new_shaped_pool(variant % SHAPES);
    start_shuffled(4);
    run_threads(3, pipeline_from);
}

SIM_TEST(sixteen_devices) {
    int all[16];
    for (int i = 0; i < 16; i++)
        all[i] = i;
    settings.max_pinned = 8 * MIB;
    start_shuffled(16);
    run_pipeline(all, 16);
}

SUITE("cuda driver habits")
