/* GPU tasks under the oracle. Each writes a cell of device memory of its own, from the cell of a
 * GPU parent if it has one. So a missing order shows as a race in the simulator, and as a wrong
 * value in a download. Others run on any device or the host, with buffers that follow them.
 * gpu/absent.c stands in where there is no CUDA toolkit. */
#ifndef STRESS_GPUS_H
#define STRESS_GPUS_H

#include "stress/probe.h"

typedef struct test_gpus test_gpus;

/* Why there are no GPU tasks, or NULL. It does not start the driver. */
const char *gpus_missing(void);

/* The pool's manager, which lasts until the end of the round; NULL if GPU tasks are missing. For
 * the round's own thread, before it starts others, and for two pools at most. */
test_gpus *gpus_open(test_pool *pool, rng *random);

/* Submits a task whose kind and device `choice` picks. Only a stream callback can have the plan's
 * status, and none runs its body. */
probe *gpus_submit(test_gpus *gpus, task_plan plan, uint64_t choice);

/* Has several threads use ordered buffers in tasks and in random plans, and checks their contents.
 * It makes `faults` calls of gpus_inject, which must be reserved. Some runs may be left going. */
void gpus_replay(test_gpus *gpus, unsigned faults, rng *random);

/* Reserves one call of gpus_inject, or refuses. It must come before the round's first GPU task. */
bool gpus_plan_fault(void);

/* Makes one of the next driver calls fail, or ruin its device. Any thread may call it. */
void gpus_inject(bool sticky, uint64_t choice);

/* Destroys the round's managers, once its pools are gone, and checks what the driver saw. */
void gpus_audit(void);

#endif
