/* Tracing on every GPU that can be used. */
#ifndef RENDER_GPUS_H
#define RENDER_GPUS_H

#include "scene.h"

#include <pool/cuda.h>

enum { IN_FLIGHT = 3 }; /* frames at once; each has a slot */

typedef struct gpu {
    int device;
    scene_view view;
    lp_cuda_ptr pictures;
    uint64_t rows; /* that it was given, in all frames */
} gpu;

typedef struct gpu_team {
    lp_pool *pool;
    lp_cuda *cuda; /* owns the module and the device memory */
    lp_cuda_module *module;
    lp_cuda_kernel *kernel;
    uint8_t *pictures;
    size_t picture_size;
    gpu *members;
    unsigned count, turn;
} gpu_team;

/* Copies the scene to the GPUs, and pins `pictures`: IN_FLIGHT of `picture_size` bytes, side by
 * side. Prints which GPUs will trace, or why none can, and then gives NULL. */
gpu_team *gpus_open(lp_pool *pool, const scene *world, uint8_t *pictures, size_t picture_size);

/* Submits the tasks that fill the slot's picture. `*out` finishes after them all. The slot's last
 * frame must have finished. Returns 0 or an LP_ERR_ code. */
int gpus_trace(gpu_team *team, unsigned slot, shot camera, lp_group *group, lp_task **out);

/* Prints each GPU's share of the work. */
void gpus_summarize(const gpu_team *team);

/* Call it after the tasks have finished. NULL is ignored. */
void gpus_close(gpu_team *team);

#endif
