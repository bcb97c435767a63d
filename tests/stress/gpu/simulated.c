/* The simulator, as another machine in each round. */
#include "stress/gpu/machine.h"

#include "cudasim/cudasim.h"

#include <cuda.h>
#include <string.h>

/* Written by the round's thread before any GPU task. */
static unsigned planned_faults;
static bool may_hang; /* a healthy device, when it waits for a ruined one */

const char *gpus_missing(void) {
    return NULL;
}

/* Nothing can bring back a driver call that blocks on a hung device (docs/gpus.md). So a machine
 * that may hang has no such call, and every wait must still return. */
static void never_block(cudasim_config *config) {
    config->pageable_waits = config->free_waits = config->pinning_waits = config->module_waits = 0;
    config->queue_depth = 1 << 20;
}

void machine_begin(rng *random) {
    cudasim_config config = {.devices = 1 + (int)rng_spread(random, 3)};
    cudasim_shuffle(&config, (int)rng_range(random, 1, 1000000));
    config.max_delay_us = rng_one_in(random, 2) ? -1 : 50;
    config.no_graphs = rng_one_in(random, 6);
    for (int i = 0; i < config.devices; i++) {
        /* Past 75 the kernels are compiled, through the module cache. */
        config.device[i].arch = (const int[]){75, 86, 90}[rng_range(random, 0, 2)];
        config.device[i].watchdog = rng_one_in(random, 6);
        config.device[i].peers = (int)rng_range(random, 0, 15) & ~(1 << i);
    }
    may_hang = config.waiter == CUDASIM_WAITER_HANGS && !config.fault_hits_process;
    if (may_hang)
        never_block(&config);
    cudasim_reset(&config);
}

void machine_end(void) {
    REQUIRE(!*cudasim_violations(), "driver", "%s", cudasim_violations());
    /* The manager leaves what hung work may use. */
    REQUIRE(cudasim_has_hung() || !*cudasim_leaks(), "leak", "the driver still holds:\n%s",
            cudasim_leaks());
    planned_faults = 0;
}

bool machine_faulty(void) {
    return planned_faults != 0;
}

bool gpus_plan_fault(void) {
    if (planned_faults == CUDASIM_MAX_INJECTIONS)
        return false;
    planned_faults++;
    return true;
}

void gpus_inject(bool sticky, uint64_t choice) {
    static const struct {
        const char *name;
        CUresult refusal;
    } calls[] = {
        {"cuLaunchKernel", CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES},
        {"cuMemcpyHtoDAsync", CUDA_ERROR_INVALID_VALUE},
        {"cuMemcpyDtoHAsync", CUDA_ERROR_INVALID_VALUE},
        {"cuMemcpyPeerAsync", CUDA_ERROR_INVALID_VALUE},
        {"cuStreamWaitEvent", CUDA_ERROR_OUT_OF_MEMORY},
        {"cuEventRecord", CUDA_ERROR_OUT_OF_MEMORY},
        {"cuEventCreate", CUDA_ERROR_OUT_OF_MEMORY},
        {"cuMemAlloc", CUDA_ERROR_OUT_OF_MEMORY},
        {"cuMemHostAlloc", CUDA_ERROR_OUT_OF_MEMORY},
        {"cuLaunchHostFunc", CUDA_ERROR_OUT_OF_MEMORY},
        {"cuGraphInstantiateWithFlags", CUDA_ERROR_OUT_OF_MEMORY},
        {"cuGraphExecKernelNodeSetParams", CUDA_ERROR_INVALID_VALUE},
        {"cuGraphLaunch", CUDA_ERROR_OUT_OF_MEMORY},
    };
    static const CUresult faults[] = {CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_LAUNCH_TIMEOUT,
                                      CUDA_ERROR_LAUNCH_FAILED};
    rng random = {choice};
    unsigned call = rng_range(&random, 0, COUNT_OF(calls) - 1), nth = 1 + rng_spread(&random, 15);
    /* After three refusals of a record, the manager blocks until the stream has drained. */
    if (may_hang && !sticky && strcmp(calls[call].name, "cuEventRecord") == 0)
        return;
    if (sticky)
        cudasim_fault(calls[call].name, nth, faults[rng_range(&random, 0, COUNT_OF(faults) - 1)]);
    else
        cudasim_fail(calls[call].name, nth, rng_range(&random, 1, 3), calls[call].refusal);
}
