/* The host build of the example's kernels, for the simulator. */
#include "cudasim/kernel.h"

#include "../../../examples/render/kernel.cu" // NOLINT(bugprone-suspicious-include): two compilers

#define READS_ALL(pointer) CUDASIM_READS(pointer, cudasim_bytes_left(pointer) / sizeof *(pointer))

static void read_scene(scene_view *view) {
    view->nodes = READS_ALL(view->nodes);
    view->triangles = READS_ALL(view->triangles);
    view->materials = READS_ALL(view->materials);
}

CUDASIM_BIND(trace_rows) {
    CUDASIM_PARAM(scene_view, view);
    CUDASIM_PARAM(shot, camera);
    CUDASIM_PARAM(uint32_t, top);
    CUDASIM_PARAM(uint32_t, bottom);
    CUDASIM_PARAM(uint8_t *, image);
    read_scene(&view);
    size_t row = (size_t)camera.width * 3;
    uint8_t *rows = CUDASIM_WRITES(image + top * row, (bottom - top) * row);
    CUDASIM_EACH_THREAD trace_rows(view, camera, top, bottom, rows - top * row);
}

CUDASIM_BIND(generate_paths) {
    CUDASIM_PARAM(wave, w);
    CUDASIM_PARAM(pass, now);
    w.paths = CUDASIM_WRITES(w.paths, w.count);
    CUDASIM_EACH_THREAD generate_paths(w, now);
}

static void run_on_scene(void (*kernel)(wave w, scene_view view)) {
    CUDASIM_PARAM(wave, w);
    CUDASIM_PARAM(scene_view, view);
    w.paths = CUDASIM_WRITES(w.paths, w.count);
    read_scene(&view);
    CUDASIM_EACH_THREAD kernel(w, view);
}

CUDASIM_BIND(intersect_paths) {
    run_on_scene(intersect_paths);
}

CUDASIM_BIND(shade_paths) {
    run_on_scene(shade_paths);
}

CUDASIM_BIND(accumulate_paths) {
    CUDASIM_PARAM(wave, w);
    CUDASIM_PARAM(pass, now);
    w.paths = CUDASIM_READS(w.paths, w.count);
    w.sums = CUDASIM_WRITES(w.sums, w.count);
    w.pixels = CUDASIM_WRITES(w.pixels, 3 * w.count);
    CUDASIM_EACH_THREAD accumulate_paths(w, now);
}
