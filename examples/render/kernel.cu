/* trace.h and stages.h on a GPU. */
#include "stages.h"

#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void
#else /* The tests also run it on a simulator. */
#define KERNEL static void
#endif

/* One thread for each pixel of the rows from `top` up to `bottom`. */
KERNEL trace_rows(scene_view view, shot camera, uint32_t top, uint32_t bottom, uint8_t *image) {
    uint32_t x = blockIdx.x * blockDim.x + threadIdx.x;
    uint32_t y = blockIdx.y * blockDim.y + threadIdx.y + top;
    if (x < camera.width && y < bottom)
        trace_pixel(&view, &camera, x, y, image);
}

/* One thread for each path of a wave. */
#define STAGE_KERNEL(stage, input_type)                                                            \
    KERNEL stage##_paths(wave w, input_type input) {                                               \
        uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;                                        \
        if (i < w.count)                                                                           \
            stage(&w, &input, i);                                                                  \
    }
STAGE_KERNEL(generate, pass)
STAGE_KERNEL(intersect, scene_view)
STAGE_KERNEL(shade, scene_view)
STAGE_KERNEL(accumulate, pass)
