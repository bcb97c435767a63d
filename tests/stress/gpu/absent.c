/* A build without GPU tasks. */
#include "stress/gpus.h"

const char *gpus_missing(void) {
    return "this build has no CUDA 13 toolkit; `make setup` gets one";
}

test_gpus *gpus_open(test_pool *pool, rng *random) {
    (void)pool, (void)random;
    return NULL;
}

probe *gpus_submit(test_gpus *gpus, task_plan plan, uint64_t choice) {
    (void)gpus, (void)plan, (void)choice;
    fail("harness", "a GPU task was submitted, but %s", gpus_missing());
}

void gpus_replay(test_gpus *gpus, unsigned faults, rng *random) {
    (void)gpus, (void)faults, (void)random;
    fail("harness", "a plan with GPU steps was asked for, but %s", gpus_missing());
}

bool gpus_plan_fault(void) {
    return false;
}

void gpus_inject(bool sticky, uint64_t choice) {
    (void)sticky, (void)choice;
    fail("harness", "a GPU fault was injected, but %s", gpus_missing());
}

void gpus_audit(void) {}
