/* The driver under the GPU tasks: simulated.c or real.c. Each also defines gpus_missing,
 * gpus_plan_fault and gpus_inject. */
#ifndef STRESS_GPU_MACHINE_H
#define STRESS_GPU_MACHINE_H

#include "stress/gpus.h"

/* Before a round's first manager, and after its last. */
void machine_begin(rng *random);
void machine_end(void);

/* Whether a fault is planned for this round. */
bool machine_faulty(void);

#endif
