/* The path tracer, from a pixel's coordinates to its colour.
 *
 * This header is valid C11 and CUDA C++. It reads flat arrays that hold indices and no pointers, so
 * they can be copied to a GPU as they are. Its only floating-point operations are + - * / and
 * sqrtf, which round alike everywhere if contraction is off, and its random numbers depend only on
 * the pixel. So no pixel depends on where or when it is traced. */
#ifndef RENDER_TRACE_H
#define RENDER_TRACE_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define TRACE_FN static inline __host__ __device__
#else
#define TRACE_FN static inline
#endif

#define TRACE_PI 3.14159265f
#define TRACE_FAR 1e30f
#define TRACE_OFFSET 2e-4f /* lifts a new ray off its surface */

enum { BVH_WIDTH = 4, BVH_MAX_DEPTH = 20, TRACE_MAX_BOUNCES = 10 };

/* ---- Vectors ---- */

typedef struct vec3 {
    float x, y, z;
} vec3;

TRACE_FN float lesser(float a, float b) {
    return a < b ? a : b;
}

TRACE_FN float greater(float a, float b) {
    return a > b ? a : b;
}

TRACE_FN vec3 vec(float x, float y, float z) {
    vec3 v = {x, y, z};
    return v;
}

TRACE_FN vec3 add(vec3 a, vec3 b) {
    return vec(a.x + b.x, a.y + b.y, a.z + b.z);
}

TRACE_FN vec3 sub(vec3 a, vec3 b) {
    return vec(a.x - b.x, a.y - b.y, a.z - b.z);
}

TRACE_FN vec3 mul(vec3 a, vec3 b) {
    return vec(a.x * b.x, a.y * b.y, a.z * b.z);
}

TRACE_FN vec3 scale(vec3 a, float s) {
    return vec(a.x * s, a.y * s, a.z * s);
}

TRACE_FN vec3 along(vec3 from, vec3 direction, float distance) {
    return add(from, scale(direction, distance));
}

TRACE_FN vec3 blend(vec3 a, vec3 b, float t) {
    return along(a, sub(b, a), t);
}

TRACE_FN float dot(vec3 a, vec3 b) {
    return a.x * b.x + a.y * b.y + a.z * b.z;
}

TRACE_FN vec3 cross(vec3 a, vec3 b) {
    return vec(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x);
}

TRACE_FN vec3 unit(vec3 a) {
    return scale(a, 1 / sqrtf(greater(dot(a, a), 1e-30f)));
}

TRACE_FN float largest(vec3 a) {
    return greater(greater(a.x, a.y), a.z);
}

/* ---- The scene ---- */

typedef struct triangle {
    vec3 corner, edge1, edge2; /* anticlockwise, seen from outside */
    vec3 normals[3];
    uint32_t material;
} triangle;

/* Leads to `count` triangles from `first` on or, with count 0, to node `first`. */
typedef struct bvh_link {
    uint32_t first, count;
} bvh_link;

/* The children's boxes lie side by side, so that a compiler can test them at once. An unused
 * child's box is the point at TRACE_FAR. Node 0 is the root. */
typedef struct bvh_node {
    float low[3][BVH_WIDTH], high[3][BVH_WIDTH];
    bvh_link children[BVH_WIDTH];
} bvh_node;

enum {
    MATERIAL_DIFFUSE,
    MATERIAL_GLAZED /* diffuse, under a clear coat */,
    MATERIAL_METAL,
    MATERIAL_GLASS
};

typedef struct material {
    uint32_t kind;
    vec3 colour;
    float roughness; /* of a metal: GGX alpha, above 0 */
} material;

/* A rectangle with perpendicular edges, which shines towards edge1 x edge2. */
typedef struct area_light {
    vec3 corner, edge1, edge2, radiance;
} area_light;

/* Passed by value. The pointers lead to the memory of whichever device traces. */
typedef struct scene_view {
    const bvh_node *nodes;
    const triangle *triangles;
    const material *materials;
    area_light light;
    vec3 horizon, zenith; /* the sky's radiance */
} scene_view;

/* One frame's camera. `right` and `down` are one pixel long on the plane in focus. */
typedef struct shot {
    vec3 eye, target, right, down;
    float lens_radius; /* in those pixels */
    uint32_t width, height, samples;
} shot;

/* ---- Rays ---- */

typedef struct ray {
    vec3 origin, direction; /* of length 1 */
} ray;

typedef struct hit {
    float distance, u, v;
    uint32_t triangle;
} hit;

/* Moeller and Trumbore's test. Updates `nearest` if this hit is nearer. */
TRACE_FN bool hit_triangle(const triangle *triangles, uint32_t index, ray r, hit *nearest) {
    const triangle *t = &triangles[index];
    vec3 p = cross(r.direction, t->edge2), offset = sub(r.origin, t->corner);
    vec3 q = cross(offset, t->edge1);
    float determinant = dot(t->edge1, p);
    if (determinant == 0)
        return false;
    float inverse = 1 / determinant;
    hit h = {dot(t->edge2, q) * inverse, dot(offset, p) * inverse, dot(r.direction, q) * inverse,
             index};
    float margin = lesser(lesser(h.u, h.v), lesser(1 - h.u - h.v, h.distance));
    if (!(margin >= 0 && h.distance < nearest->distance))
        return false;
    *nearest = h;
    return true;
}

TRACE_FN float finite_inverse(float x) {
    return greater(x, -x) > 1 / TRACE_FAR ? 1 / x : TRACE_FAR;
}

/* Where the ray enters each child's box, or TRACE_FAR if it does not before `limit`. */
TRACE_FN void enter_children(const bvh_node *node, vec3 origin, vec3 inverse, float limit,
                             float *distances) {
    for (int i = 0; i < BVH_WIDTH; i++) {
        vec3 a = mul(sub(vec(node->low[0][i], node->low[1][i], node->low[2][i]), origin), inverse);
        vec3 b =
            mul(sub(vec(node->high[0][i], node->high[1][i], node->high[2][i]), origin), inverse);
        float enter = largest(vec(lesser(a.x, b.x), lesser(a.y, b.y), lesser(a.z, b.z)));
        float leave =
            lesser(lesser(greater(a.x, b.x), greater(a.y, b.y)), lesser(greater(a.z, b.z), limit));
        /* Far away, rounding can make a thin box seem to end before it begins. */
        distances[i] = ((enter <= leave * 1.000001f) & (leave > 0)) ? enter : TRACE_FAR;
    }
}

typedef struct visit {
    bvh_link link;
    float distance;
} visit;

/* Finds the nearest hit before `nearest->distance`, or with `any` the first that turns up. */
TRACE_FN bool hit_scene(const scene_view *scene, ray r, bool any, hit *nearest) {
    vec3 inverse = vec(finite_inverse(r.direction.x), finite_inverse(r.direction.y),
                       finite_inverse(r.direction.z));
    visit later[BVH_MAX_DEPTH * (BVH_WIDTH - 1)], next = {{0, 0}, 0};
    bool found = false;
    for (int pending = 0;;) {
        bvh_link link = next.link;
        next.distance = TRACE_FAR;
        if (link.count == 0) {
            const bvh_node *node = &scene->nodes[link.first];
            float distances[BVH_WIDTH];
            enter_children(node, r.origin, inverse, nearest->distance, distances);
            for (int i = 0; i < BVH_WIDTH;
                 i++) { /* The nearest child is next, and the rest later. */
                visit child = {node->children[i], distances[i]};
                if (child.distance == TRACE_FAR)
                    continue;
                if (next.distance != TRACE_FAR)
                    later[pending++] = child.distance < next.distance ? next : child;
                if (child.distance < next.distance)
                    next = child;
            }
        }
        for (uint32_t i = 0; i < link.count; i++)
            found |= hit_triangle(scene->triangles, link.first + i, r, nearest);
        while (next.distance >= nearest->distance) {
            if (pending == 0 || (any && found))
                return found;
            next = later[--pending];
        }
    }
}

/* ---- Random numbers: Sobol points with hashed Owen scrambling, shuffled anew for each pair ----
 */

typedef struct sampler {
    uint32_t reversed_index, seed;
} sampler;

typedef struct pair {
    float u, v; /* from 0 up to 1 */
} pair;

TRACE_FN uint32_t mix_bits(uint32_t x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

TRACE_FN uint32_t reverse_bits(uint32_t x) {
    x = (x & 0x55555555u) << 1 | (x >> 1 & 0x55555555u);
    x = (x & 0x33333333u) << 2 | (x >> 2 & 0x33333333u);
    x = (x & 0x0f0f0f0fu) << 4 | (x >> 4 & 0x0f0f0f0fu);
    return x << 24 | (x & 0xff00u) << 8 | (x >> 8 & 0xff00u) | x >> 24;
}

/* Flips each bit by a hash of the bits below it, then reverses the result. */
TRACE_FN uint32_t scramble(uint32_t x, uint32_t seed) {
    x = (x + seed) * (seed >> 15 | 1);
    x ^= x * 0x9e3779b8u;
    x ^= x * 0x85ebca6au;
    return reverse_bits(x);
}

TRACE_FN pair next_pair(sampler *s) {
    s->seed = mix_bits(s->seed + 0x9e3779b9u);
    uint32_t first = scramble(s->reversed_index, s->seed), second = first;
    /* The second dimension's generator matrix is Pascal's triangle modulo 2. */
    second ^= second >> 1 & 0x55555555u;
    second ^= second >> 2 & 0x33333333u;
    second ^= second >> 4 & 0x0f0f0f0fu;
    second ^= second >> 8 & 0x00ff00ffu;
    second ^= second >> 16;
    pair p = {(float)(scramble(first, mix_bits(s->seed + 1)) >> 8) * (1.0f / 16777216),
              (float)(scramble(second, mix_bits(s->seed + 2)) >> 8) * (1.0f / 16777216)};
    return p;
}

/* The point `turns` around a circle at height z: a series for a quarter of the angle, squared twice
 * as a complex number. */
TRACE_FN vec3 on_circle(float turns, float radius, float z) {
    float a = (turns - 0.5f) * (TRACE_PI / 2), a2 = a * a;
    float s = a * (1 - a2 * (1.0f / 6 - a2 * (1.0f / 120 - a2 * (1.0f / 5040))));
    float c2 = 1 - 2 * s * s, s2 = 2 * s * sqrtf(1 - s * s);
    return vec(radius * (c2 * c2 - s2 * s2), radius * 2 * s2 * c2, z);
}

/* ---- Surfaces. Directions point away from them, in a frame whose z is the shading normal. ---- */

typedef struct surface {
    vec3 position, facing; /* the triangle's own normal, on the side that the ray came from */
    vec3 x, y, z, to_eye;
    material finish;
    bool outside;
} surface;

typedef struct bounce {
    vec3 direction, weight; /* the weight is the BSDF times the cosine, over the density */
    float density;          /* by solid angle; 0 for a mirror or glass */
} bounce;

TRACE_FN vec3 to_local(const surface *s, vec3 v) {
    return vec(dot(v, s->x), dot(v, s->y), dot(v, s->z));
}

TRACE_FN surface surface_at(const scene_view *scene, ray r, hit h) {
    const triangle *t = &scene->triangles[h.triangle];
    vec3 flat = unit(cross(t->edge1, t->edge2));
    vec3 smooth =
        along(along(scale(t->normals[0], 1 - h.u - h.v), t->normals[1], h.u), t->normals[2], h.v);
    surface s;
    s.position = along(along(t->corner, t->edge1, h.u), t->edge2, h.v);
    s.finish = scene->materials[t->material];
    s.outside = dot(flat, r.direction) < 0;
    s.facing = scale(flat, s.outside ? 1.0f : -1.0f);
    s.z = unit(scale(smooth, s.outside ? 1.0f : -1.0f));
    if (dot(s.z, r.direction) >= 0)
        s.z = s.facing;
    s.x = unit(cross(s.z, s.z.x * s.z.x < 0.5f ? vec(1, 0, 0) : vec(0, 1, 0)));
    s.y = cross(s.z, s.x);
    s.to_eye = to_local(&s, scale(r.direction, -1));
    s.to_eye.z = greater(s.to_eye.z, 1e-4f);
    return s;
}

TRACE_FN ray ray_from(const surface *s, vec3 direction) {
    float lift = dot(direction, s->facing) > 0 ? TRACE_OFFSET : -TRACE_OFFSET;
    ray r = {along(s->position, s->facing, lift), direction};
    return r;
}

/* Schlick's approximation: how far the reflectance has risen towards 1 at this angle. */
TRACE_FN float grazing(float cosine) {
    float m = 1 - cosine;
    return m * m * m * m * m;
}

TRACE_FN float ggx_unmasked(float cosine, float alpha2) {
    return 2 * cosine / (cosine + sqrtf(alpha2 + (1 - alpha2) * cosine * cosine));
}

/* What a diffuse or metal surface does with light from `direction`. */
TRACE_FN bounce rough_bounce(const surface *s, vec3 direction) {
    bounce b = {direction, s->finish.colour, direction.z * (1 / TRACE_PI)};
    if (direction.z <= 0) {
        b.weight = vec(0, 0, 0);
    } else if (s->finish.kind == MATERIAL_METAL) {
        vec3 facet = unit(add(direction, s->to_eye));
        float alpha2 = s->finish.roughness * s->finish.roughness;
        float spread = facet.x * facet.x + facet.y * facet.y + alpha2 * facet.z * facet.z;
        vec3 fresnel = blend(b.weight, vec(1, 1, 1), grazing(dot(facet, direction)));
        b.weight = scale(fresnel, ggx_unmasked(direction.z, alpha2));
        b.density = alpha2 * ggx_unmasked(s->to_eye.z, alpha2) /
                    (4 * TRACE_PI * spread * spread * s->to_eye.z);
    }
    return b;
}

/* Cosine-weighted for a diffuse surface. For a metal, off one of the facets that the eye sees. */
TRACE_FN vec3 rough_direction(const surface *s, pair p) {
    if (s->finish.kind != MATERIAL_METAL)
        return on_circle(p.u, sqrtf(p.v), sqrtf(1 - p.v));
    vec3 stretch = vec(s->finish.roughness, s->finish.roughness, 1);
    vec3 eye = unit(mul(s->to_eye, stretch));
    float z = 1 - p.v * (1 + eye.z);
    vec3 facet = unit(mul(add(on_circle(p.u, sqrtf(greater(1 - z * z, 0)), z), eye), stretch));
    return sub(scale(facet, 2 * dot(facet, s->to_eye)), s->to_eye);
}

/* Picks reflection or refraction at a smooth boundary with a refractive index of 1.5. */
TRACE_FN bounce smooth_bounce(const surface *s, float choice) {
    vec3 eye = s->to_eye;
    bounce b = {vec(-eye.x, -eye.y, eye.z), vec(1, 1, 1), 0};
    float ratio = s->outside ? 1 / 1.5f : 1.5f;
    float cosine = sqrtf(greater(1 - ratio * ratio * (1 - eye.z * eye.z), 0));
    if (choice >= 0.04f + 0.96f * grazing(s->outside ? eye.z : cosine)) {
        b.direction = vec(-eye.x * ratio, -eye.y * ratio, -cosine);
        b.weight = s->finish.colour;
    }
    return b;
}

/* ---- Light ---- */

/* The density, by solid angle, with which sampling the light finds this point on it. Negative
 * behind it. */
TRACE_FN float light_density(const area_light *light, vec3 direction, float distance) {
    float projected_area = -dot(cross(light->edge1, light->edge2), direction);
    return projected_area > 1e-6f ? distance * distance / projected_area : -1;
}

/* The power heuristic: the share of a path that goes to the strategy with `density`. */
TRACE_FN float share(float density, float other) {
    float ratio = other / density;
    return 1 / (1 + ratio * ratio);
}

/* Next-event estimation: the light that comes straight from one point of the lamp. */
TRACE_FN vec3 direct_light(const scene_view *scene, const surface *s, pair p) {
    const area_light *light = &scene->light;
    vec3 way = sub(along(along(light->corner, light->edge1, p.u), light->edge2, p.v), s->position);
    vec3 direction = unit(way);
    hit blocker = {dot(way, direction), 0, 0, 0};
    float density = light_density(light, direction, blocker.distance);
    bounce b = rough_bounce(s, to_local(s, direction));
    if (density <= 0 || b.density <= 0 || dot(direction, s->facing) <= 0 ||
        hit_scene(scene, ray_from(s, direction), true, &blocker))
        return vec(0, 0, 0);
    return scale(mul(light->radiance, b.weight), b.density / density * share(density, b.density));
}

/* What a ray that has hit nothing sees: the sky, and perhaps the lamp, which is above everything.
 */
TRACE_FN vec3 background(const scene_view *scene, ray r, float bounce_density) {
    const area_light *light = &scene->light;
    vec3 sky = blend(scene->horizon, scene->zenith, sqrtf(greater(r.direction.y, 0)));
    vec3 normal = cross(light->edge1, light->edge2), from_corner = sub(r.origin, light->corner);
    if (dot(normal, r.direction) > -1e-6f)
        return sky;
    float distance = -dot(normal, from_corner) / dot(normal, r.direction);
    vec3 point = along(from_corner, r.direction, distance);
    float u = dot(point, light->edge1) / dot(light->edge1, light->edge1);
    float v = dot(point, light->edge2) / dot(light->edge2, light->edge2);
    if (distance < 0 || lesser(u, v) < 0 || greater(u, v) > 1)
        return sky;
    float density = light_density(light, r.direction, distance);
    return along(sky, light->radiance, bounce_density > 0 ? share(bounce_density, density) : 1);
}

/* ---- Paths ---- */

typedef struct light_path {
    ray next;
    vec3 weight, radiance;
    float density;  /* of the last bounce */
    bool scattered; /* it has left a diffuse surface */
} light_path;

/* Moves the path on from a surface. False if it ends there. */
TRACE_FN bool scatter(const scene_view *scene, surface *s, sampler *random, light_path *p) {
    pair choice = next_pair(random);
    if (p->scattered) { /* Dulling what is seen only indirectly trades sparks for a little bias. */
        s->finish.roughness = greater(s->finish.roughness, 0.35f);
        choice.u = 0.99f;
    }
    bounce b = smooth_bounce(s, choice.u);
    bool off_glaze = s->finish.kind == MATERIAL_GLAZED && b.direction.z > 0;
    if (s->finish.kind != MATERIAL_GLASS && !off_glaze) {
        p->radiance = add(p->radiance, mul(p->weight, direct_light(scene, s, next_pair(random))));
        b = rough_bounce(s, rough_direction(s, next_pair(random)));
    }
    vec3 direction =
        along(along(scale(s->x, b.direction.x), s->y, b.direction.y), s->z, b.direction.z);
    p->next = ray_from(s, direction);
    p->density = b.density;
    p->weight = mul(p->weight, b.weight);
    float survival = lesser(largest(p->weight) * (p->scattered ? 3.0f : 8.0f), 1);
    p->scattered |= b.density > 0 && s->finish.kind != MATERIAL_METAL;
    if (choice.v >= survival)
        return false;
    p->weight = scale(p->weight, 1 / survival);
    return true;
}

TRACE_FN light_path start_path(ray first) {
    light_path p = {first, {1, 1, 1}, {0, 0, 0}, 0, false};
    return p;
}

/* Its distance is TRACE_FAR if there is none. */
TRACE_FN hit nearest_hit(const scene_view *scene, ray r) {
    hit h = {TRACE_FAR, 0, 0, 0};
    hit_scene(scene, r, false, &h);
    return h;
}

/* Takes the path to what its next ray has hit, and on from there. False if it ends. */
TRACE_FN bool follow_hit(const scene_view *scene, hit h, sampler *random, light_path *p) {
    if (h.distance == TRACE_FAR) {
        p->radiance = add(p->radiance, mul(p->weight, background(scene, p->next, p->density)));
        return false;
    }
    surface s = surface_at(scene, p->next, h);
    return scatter(scene, &s, random, p);
}

TRACE_FN vec3 trace_path(const scene_view *scene, ray first, sampler *random) {
    light_path p = start_path(first);
    for (int bounces = 0; bounces < TRACE_MAX_BOUNCES; bounces++)
        if (!follow_hit(scene, nearest_hit(scene, p.next), random, &p))
            break;
    return p.radiance;
}

TRACE_FN ray camera_ray(const shot *camera, uint32_t x, uint32_t y, sampler *random) {
    pair film = next_pair(random), lens = next_pair(random);
    vec3 aim = along(camera->target, camera->right, (float)x + film.u - (float)camera->width / 2);
    aim = along(aim, camera->down, (float)y + film.v - (float)camera->height / 2);
    vec3 shift = on_circle(lens.u, camera->lens_radius * sqrtf(lens.v), 0);
    vec3 origin = along(along(camera->eye, camera->right, shift.x), camera->down, shift.y);
    ray r = {origin, unit(sub(aim, origin))};
    return r;
}

/* Narkowicz's fit of the ACES film curve, then the power 7/16, which is close to sRGB's. */
TRACE_FN uint8_t develop(float x) {
    float root = sqrtf(
        lesser(greater(x * (2.51f * x + 0.03f) / (x * (2.43f * x + 0.59f) + 0.14f), 1e-9f), 1));
    return (uint8_t)(root / sqrtf(sqrtf(sqrtf(root))) * 255 + 0.5f);
}

TRACE_FN sampler sampler_for(uint32_t pixel, uint32_t sample) {
    sampler random = {reverse_bits(sample), mix_bits(pixel)};
    return random;
}

TRACE_FN vec3 add_sample(vec3 sum, vec3 radiance) {
    const float brightest = 8; /* One sample's limit, against sparks. */
    return along(sum, radiance, brightest / greater(largest(radiance), brightest));
}

TRACE_FN void develop_pixel(vec3 sum, uint32_t samples, uint8_t *rgb) {
    vec3 mean = scale(sum, 1 / (float)samples);
    rgb[0] = develop(mean.x);
    rgb[1] = develop(mean.y);
    rgb[2] = develop(mean.z);
}

/* Writes one pixel of `image`, which has rows of 8-bit RGB from the top down. */
TRACE_FN void trace_pixel(const scene_view *scene, const shot *camera, uint32_t x, uint32_t y,
                          uint8_t *image) {
    uint32_t pixel = y * camera->width + x;
    vec3 sum = vec(0, 0, 0);
    for (uint32_t i = 0; i < camera->samples; i++) {
        sampler random = sampler_for(pixel, i);
        sum = add_sample(sum, trace_path(scene, camera_ray(camera, x, y, &random), &random));
    }
    develop_pixel(sum, camera->samples, image + 3 * pixel);
}

#endif
