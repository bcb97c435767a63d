#ifndef RENDER_SCENE_H
#define RENDER_SCENE_H

#include "trace.h"

#include <pool/pool.h>

/* A view of arrays in host memory, and their lengths. */
typedef struct scene {
    scene_view view;
    uint32_t node_count, triangle_count, material_count;
} scene;

/* Generates the meshes and builds their BVH. Returns 0 or an LP_ERR_ code. */
int scene_create(lp_pool *pool, scene *out);
void scene_destroy(scene *world);

/* The camera after `turns` of its orbit. */
shot scene_shot(float turns, uint32_t width, uint32_t height, uint32_t samples);

#endif
