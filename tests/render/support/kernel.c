/* The host build of the example's kernel, for the simulator. */
#include "cudasim/kernel.h"

#include "../../../examples/render/kernel.cu" // NOLINT(bugprone-suspicious-include): two compilers

#define READS_ALL(pointer) CUDASIM_READS(pointer, cudasim_bytes_left(pointer) / sizeof *(pointer))

CUDASIM_BIND(trace_rows) {
    CUDASIM_PARAM(scene_view, view);
    CUDASIM_PARAM(shot, camera);
    CUDASIM_PARAM(uint32_t, top);
    CUDASIM_PARAM(uint32_t, bottom);
    CUDASIM_PARAM(uint8_t *, image);
    view.nodes = READS_ALL(view.nodes);
    view.triangles = READS_ALL(view.triangles);
    view.materials = READS_ALL(view.materials);
    size_t row = (size_t)camera.width * 3;
    uint8_t *rows = CUDASIM_WRITES(image + top * row, (bottom - top) * row);
    CUDASIM_EACH_THREAD trace_rows(view, camera, top, bottom, rows - top * row);
}
