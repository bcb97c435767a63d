/* trace.h on a GPU: one thread for each pixel of the rows from `top` up to `bottom`. */
#include "trace.h"

#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void
#else /* The tests also run it on a simulator. */
#define KERNEL static void
#endif

KERNEL trace_rows(scene_view view, shot camera, uint32_t top, uint32_t bottom, uint8_t *image) {
    uint32_t x = blockIdx.x * blockDim.x + threadIdx.x;
    uint32_t y = blockIdx.y * blockDim.y + threadIdx.y + top;
    if (x < camera.width && y < bottom)
        trace_pixel(&view, &camera, x, y, image);
}
