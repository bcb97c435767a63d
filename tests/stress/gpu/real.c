/* Whichever libcuda.so.1 the loader finds. It takes no injected faults. */
#include "stress/gpu/machine.h"

#include <stdlib.h>

const char *gpus_missing(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && !*visible ? "CUDA_VISIBLE_DEVICES is empty" : NULL;
}

void machine_begin(rng *random) {
    (void)random;
}

void machine_end(void) {}

bool machine_faulty(void) {
    return false;
}

bool gpus_plan_fault(void) {
    return false;
}

void gpus_inject(bool sticky, uint64_t choice) {
    (void)sticky, (void)choice;
    fail("harness", "only the simulator takes injected faults");
}
