/* trace.h's paths, cut into the four stages of a wavefront renderer. Each stage does one thing for
 * one path of a band, and the paths wait in memory between stages. The arithmetic is trace_pixel's,
 * in the same order, so the pixels are the same. This header is valid C11 and CUDA C++. */
#ifndef RENDER_STAGES_H
#define RENDER_STAGES_H

#include "trace.h"

typedef struct waiting_path {
    light_path path;
    sampler random;
    hit nearest;
    bool alive;
} waiting_path;

/* `count` consecutive pixels from `first` on, with one path each. Passed by value; the pointers
 * lead to the band's first pixel, in the memory of whichever device traces. */
typedef struct wave {
    waiting_path *paths;
    vec3 *sums;
    uint8_t *pixels;
    uint32_t first, count;
} wave;

/* One sample of every pixel. A frame's passes are numbered from 0, and run in that order. */
typedef struct pass {
    shot camera;
    uint32_t number;
} pass;

TRACE_FN void generate(const wave *w, const pass *now, uint32_t i) {
    uint32_t pixel = w->first + i, width = now->camera.width;
    waiting_path *p = &w->paths[i];
    p->random = sampler_for(pixel, now->number);
    p->path = start_path(camera_ray(&now->camera, pixel % width, pixel / width, &p->random));
    p->alive = true;
}

TRACE_FN void intersect(const wave *w, const scene_view *view, uint32_t i) {
    waiting_path *p = &w->paths[i];
    if (p->alive)
        p->nearest = nearest_hit(view, p->path.next);
}

TRACE_FN void shade(const wave *w, const scene_view *view, uint32_t i) {
    waiting_path *p = &w->paths[i];
    if (p->alive)
        p->alive = follow_hit(view, p->nearest, &p->random, &p->path);
}

/* Leaves the picture as it is after the passes so far. */
TRACE_FN void accumulate(const wave *w, const pass *now, uint32_t i) {
    w->sums[i] = add_sample(now->number ? w->sums[i] : vec(0, 0, 0), w->paths[i].path.radiance);
    develop_pixel(w->sums[i], now->number + 1, w->pixels + 3 * i);
}

#endif
