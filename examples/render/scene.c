/* A gold knot among glass and glazed balls, in a bowl of six-sided stone columns. y is up. */
#include "scene.h"

#include "bvh.h"

#include <stdlib.h>

#define TURN (2 * TRACE_PI)

enum { GOLD, SILVER, COPPER, GLASS, AQUA_GLASS, CORAL, IVORY, STONE, STONE_SHADES = 6 };

static const material materials[STONE + STONE_SHADES] = {
    [GOLD] = {MATERIAL_METAL, {1.0f, 0.64f, 0.22f}, 0.07f},
    [SILVER] = {MATERIAL_METAL, {0.92f, 0.93f, 0.95f}, 0.02f},
    [COPPER] = {MATERIAL_METAL, {0.95f, 0.50f, 0.32f}, 0.2f},
    [GLASS] = {MATERIAL_GLASS, {0.99f, 0.99f, 0.99f}, 0},
    [AQUA_GLASS] = {MATERIAL_GLASS, {0.62f, 0.93f, 0.95f}, 0},
    [CORAL] = {MATERIAL_GLAZED, {0.55f, 0.03f, 0.02f}, 0},
    [IVORY] = {MATERIAL_GLAZED, {0.80f, 0.74f, 0.62f}, 0},
    [STONE] = {MATERIAL_DIFFUSE, {0.46f, 0.45f, 0.41f}, 0},
    {MATERIAL_DIFFUSE, {0.26f, 0.37f, 0.36f}, 0},
    {MATERIAL_DIFFUSE, {0.10f, 0.27f, 0.29f}, 0},
    {MATERIAL_DIFFUSE, {0.05f, 0.19f, 0.24f}, 0},
    {MATERIAL_DIFFUSE, {0.025f, 0.10f, 0.16f}, 0},
    {MATERIAL_DIFFUSE, {0.015f, 0.05f, 0.10f}, 0},
};

/* ---- Meshes ---- */

/* Without `triangles`, a mesh only counts. */
typedef struct mesh {
    triangle *triangles;
    uint32_t count;
} mesh;

typedef struct vertex {
    vec3 position, normal;
} vertex;

static void add_smooth(mesh *m, vertex a, vertex b, vertex c, uint32_t finish) {
    if (m->triangles)
        m->triangles[m->count] = (triangle){a.position,
                                            sub(b.position, a.position),
                                            sub(c.position, a.position),
                                            {a.normal, b.normal, c.normal},
                                            finish};
    m->count++;
}

static void add_flat(mesh *m, vec3 a, vec3 b, vec3 c, uint32_t finish) {
    vec3 normal = unit(cross(sub(b, a), sub(c, a)));
    add_smooth(m, (vertex){a, normal}, (vertex){b, normal}, (vertex){c, normal}, finish);
}

static vec3 around_y(float turns, float radius, float y) {
    return vec(radius * sinf(TURN * turns), y, radius * cosf(TURN * turns));
}

/* ---- Curved shapes: u and v run from 0 to 1 ---- */

typedef vertex shape_fn(float u, float v);

static vertex ball(float u, float v) {
    vec3 point = around_y(u, sinf(TRACE_PI * v), -cosf(TRACE_PI * v));
    return (vertex){point, point};
}

/* The centre line of an upright torus knot. */
static vec3 knot_line(float u) {
    float radius = 1 + 0.4f * cosf(5 * TURN * u);
    return vec(radius * sinf(2 * TURN * u), radius * cosf(2 * TURN * u),
               0.36f * sinf(5 * TURN * u));
}

static vertex knot(float u, float v) {
    vec3 tangent = unit(sub(knot_line(u + 1e-3f), knot_line(u - 1e-3f)));
    vec3 side = unit(cross(tangent, vec(0, 0, 1)));
    vec3 normal = along(scale(side, cosf(TURN * v)), cross(side, tangent), sinf(TURN * v));
    return (vertex){along(knot_line(u), normal, 0.215f), normal};
}

typedef struct object {
    shape_fn *shape;
    int u_steps, v_steps;
    vec3 centre;
    float size;
    uint32_t finish;
} object;

static const object objects[] = {
    {knot, 360, 24, {0, 1.45f, 0}, 1, GOLD},
    {ball, 64, 32, {2.35f, 0.8f, 1.0f}, 0.8f, GLASS},
    {ball, 48, 24, {-2.5f, 0.7f, 0.1f}, 0.7f, SILVER},
    {ball, 48, 24, {-1.45f, 0.42f, 1.9f}, 0.42f, CORAL},
    {ball, 48, 24, {1.9f, 0.55f, -1.9f}, 0.55f, CORAL},
    {ball, 48, 24, {-1.3f, 0.5f, -2.4f}, 0.5f, AQUA_GLASS},
    {ball, 32, 16, {-2.7f, 0.3f, 1.7f}, 0.3f, AQUA_GLASS},
    {ball, 32, 16, {1.15f, 0.24f, 2.4f}, 0.24f, COPPER},
    {ball, 32, 16, {-0.55f, 0.16f, 2.6f}, 0.16f, IVORY},
};

static vertex object_vertex(const object *o, int i, int j) {
    vertex v = o->shape((float)(i % o->u_steps) / (float)o->u_steps, (float)j / (float)o->v_steps);
    v.position = along(o->centre, v.position, o->size);
    return v;
}

static void add_object(mesh *m, const object *o) {
    for (int i = 0; i < o->u_steps; i++) {
        for (int j = 0; j < o->v_steps; j++) {
            vertex a = object_vertex(o, i, j), c = object_vertex(o, i + 1, j + 1);
            add_smooth(m, a, object_vertex(o, i + 1, j), c, o->finish);
            add_smooth(m, a, c, object_vertex(o, i, j + 1), o->finish);
        }
    }
}

/* ---- The ground ---- */

/* A six-sided column with a bevelled top. */
static void add_column(mesh *m, vec3 top, float radius, float length, uint32_t finish) {
    const float bevel = 0.025f;
    vec3 rings[3][6];
    for (int i = 0; i < 6; i++) {
        rings[0][i] = add(top, around_y((float)i / 6, radius - bevel, 0));
        rings[1][i] = add(top, around_y((float)i / 6, radius, -bevel));
        rings[2][i] = add(top, around_y((float)i / 6, radius, -bevel - length));
    }
    for (int i = 1; i < 5; i++)
        add_flat(m, rings[0][0], rings[0][i], rings[0][i + 1], finish);
    for (int ring = 0; ring < (length > 0 ? 2 : 1); ring++) {
        const vec3 *upper = rings[ring], *lower = rings[ring + 1];
        for (int i = 0; i < 6; i++) {
            add_flat(m, upper[i], lower[i], lower[(i + 1) % 6], finish);
            add_flat(m, upper[i], lower[(i + 1) % 6], upper[(i + 1) % 6], finish);
        }
    }
}

static float noise(uint32_t *seed) {
    *seed = mix_bits(*seed + 1);
    return (float)(*seed >> 8) / 16777216;
}

/* Level and pale in the middle; higher, rougher and darker further out. */
static void add_ground(mesh *m) {
    const float pitch = 0.72f, level_radius = 3.6f, outer_radius = 17;
    const int reach = 28;
    uint32_t seed = 1;
    for (int row = -reach; row <= reach; row++) {
        for (int column = -reach; column <= reach; column++) {
            vec3 top =
                scale(vec((float)column + (float)row / 2, 0, (float)row * 0.8660254f), pitch);
            float distance = sqrtf(dot(top, top)), out = greater(distance - level_radius, 0);
            if (distance > outer_radius)
                continue;
            float step = lesser(out * 0.25f, 0.6f) * noise(&seed);
            top.y = 0.016f * out * out + step;
            float length = step + 0.1f * out; /* reaches below every neighbour's top */
            float shade = greater(distance * 0.55f - 1.1f + 1.5f * noise(&seed), 0);
            add_column(m, top, pitch * 0.5775f, length,
                       STONE + (uint32_t)lesser(shade, STONE_SHADES - 1));
        }
    }
}

static uint32_t generate(triangle *triangles) {
    mesh m = {triangles, 0};
    add_ground(&m);
    for (size_t i = 0; i < sizeof objects / sizeof *objects; i++)
        add_object(&m, &objects[i]);
    return m.count;
}

/* ---- Light and camera ---- */

/* A square lamp that faces the middle of the scene. */
static area_light lamp(vec3 centre, float size, vec3 radiance) {
    vec3 edge1 = scale(unit(cross(centre, vec(0, 1, 0))), size);
    vec3 edge2 = scale(unit(cross(edge1, centre)), size);
    return (area_light){along(centre, add(edge1, edge2), -0.5f), edge1, edge2, radiance};
}

int scene_create(lp_pool *pool, scene *out) {
    uint32_t count = generate(NULL);
    triangle *triangles = calloc(count, sizeof *triangles);
    bvh_node *nodes = aligned_alloc(sizeof *nodes, count * sizeof *nodes);
    *out = (scene){.view = {.nodes = nodes,
                            .triangles = triangles,
                            .materials = materials,
                            .light = lamp(vec(-7.5f, 8.5f, 3), 7, vec(9.5f, 7.3f, 5)),
                            .horizon = {0.42f, 0.30f, 0.24f},
                            .zenith = {0.04f, 0.11f, 0.22f}},
                   .triangle_count = count,
                   .material_count = sizeof materials / sizeof *materials};
    int status = triangles && nodes
                     ? bvh_build(pool, triangles, generate(triangles), nodes, &out->node_count)
                     : LP_ERR_MEMORY;
    if (status != 0)
        scene_destroy(out);
    return status;
}

void scene_destroy(scene *world) {
    free((void *)world->view.nodes);
    free((void *)world->view.triangles);
    *world = (scene){0};
}

shot scene_shot(float turns, uint32_t width, uint32_t height, uint32_t samples) {
    vec3 eye = around_y(turns + 0.015f, 10, 4.3f), target = vec(0, 0.95f, 0.3f);
    vec3 forward = sub(target, eye), right = unit(cross(forward, vec(0, 1, 0)));
    float pixel = greater(8.4f / (float)width, 4.72f / (float)height); /* so that the group fits */
    return (shot){.eye = eye,
                  .target = target,
                  .right = scale(right, pixel),
                  .down = scale(unit(cross(forward, right)), pixel),
                  .lens_radius = 0.09f / pixel,
                  .width = width,
                  .height = height,
                  .samples = samples};
}
