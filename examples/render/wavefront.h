/* Tracing a frame in passes, each of which is one run of a plan. */
#ifndef RENDER_WAVEFRONT_H
#define RENDER_WAVEFRONT_H

#include "gpus.h"
#include "options.h"

#include <stdatomic.h>

typedef struct wavefront wavefront;

/* Records the plan for the GPUs or, with `gpus` NULL, for the pool's workers. Returns 0 or an
 * LP_ERR_ code. Close `*out` either way. */
int wavefront_open(lp_pool *pool, gpu_team *gpus, const scene *world,
                   const render_options *settings, wavefront **out);

typedef struct wavefront_frame {
    uint32_t number;
    shot camera;
    uint8_t *pixels;     /* gets the picture so far, after each pass */
    atomic_uint *passes; /* gets their count */
} wavefront_frame;

/* Submits all the frame's passes. `*out` is the last, which fails if any does. */
int wavefront_trace(wavefront *tracer, wavefront_frame frame, lp_group *group, lp_task **out);

/* Call it after the passes have finished, and before gpus_close. NULL is ignored. */
void wavefront_close(wavefront *tracer);

#endif
