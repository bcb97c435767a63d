/* The example's BVH against brute force, and its light transport against known answers. */
#include "../../examples/render/bvh.h"
#include "../../examples/render/scene.h"
#include "support/suite.h"

#include <stdlib.h>

static lp_pool *pool;

static void create_pool(void) {
    ck_assert_int_eq(lp_pool_create(&(lp_pool_options){.threads = 4}, &pool), 0);
}

static void destroy_pool(void) {
    ck_assert_int_eq(lp_pool_destroy(pool), 0);
}

/* Returns whether the ray hits anything. */
static bool compare_with_brute_force(const scene_view *view, uint32_t count, ray r, float limit) {
    hit expected = {.distance = limit}, nearest = expected, any = expected;
    bool hits = false;
    for (uint32_t i = 0; i < count; i++)
        hits |= hit_triangle(view->triangles, i, r, &expected);
    ck_assert_int_eq(hit_scene(view, r, false, &nearest), hits);
    ck_assert_float_eq(nearest.distance, expected.distance);
    ck_assert_int_eq(hit_scene(view, r, true, &any), hits);
    return hits;
}

START_TEST(the_bvh_finds_what_brute_force_finds) {
    enum { RAYS = 120 };
    static const vec3 along_axes[] = {{0, -1, 0}, {1, 0, 0}, {0, 0, -1}};
    scene world;
    ck_assert_int_eq(scene_create(pool, &world), 0);
    ck_assert_uint_gt(world.triangle_count, 20000);
    ck_assert_uint_gt(world.node_count, world.triangle_count / 20);
    int hits = 0;
    for (uint32_t i = 0; i < RAYS; i++) {
        sampler random = {reverse_bits(i), 1};
        pair where = next_pair(&random), way = next_pair(&random);
        ray r = {vec(6 * where.u - 3, 0.5f, 6 * where.v - 3),
                 i % 4 ? unit(on_circle(way.u, 1, way.v - 0.5f)) : along_axes[i % 3]};
        hits +=
            compare_with_brute_force(&world.view, world.triangle_count, r, i % 5 ? TRACE_FAR : 1);
    }
    ck_assert_int_gt(hits, RAYS / 4);
    ck_assert_int_lt(hits, RAYS);
    scene_destroy(&world);
}
END_TEST

/* A stack of triangles: one, many in the same place, or ever further apart for a lopsided tree. */
START_TEST(awkward_meshes_build_and_lose_no_triangle) {
    enum { MOST = 300 };
    static triangle triangles[MOST];
    static bvh_node nodes[MOST];
    uint32_t count = _i == 0 ? 1 : MOST, node_count;
    for (uint32_t i = 0; i < count; i++)
        triangles[i] =
            (triangle){{0, 0, _i == 2 ? powf(1.2f, (float)i) : 1}, {1, 0, 0}, .edge2 = {0, 1, 0}};
    ck_assert_int_eq(bvh_build(pool, triangles, count, nodes, &node_count), 0);
    ck_assert_uint_le(node_count, count);
    scene_view view = {.nodes = nodes, .triangles = triangles};
    for (uint32_t i = 0; i < count; i++) {
        ray r = {{0.25f, 0.25f, triangles[i].corner.z * 0.9f}, {0, 0, 1}};
        ck_assert(compare_with_brute_force(&view, count, r, TRACE_FAR));
    }
}
END_TEST

/* Looks straight down at a wide floor, under a 2 x 2 lamp at height 1. */
static float floor_radiance(material finish, float lamp, float sky) {
    enum { SAMPLES = 4096 };
    vec3 up = {0, 1, 0};
    triangle floor = {{-50, 0, -50}, {0, 0, 200}, {200, 0, 0}, {up, up, up}, 0};
    bvh_node node;
    uint32_t node_count;
    ck_assert_int_eq(bvh_build(pool, &floor, 1, &node, &node_count), 0);
    scene_view view = {&node,           &floor,
                       &finish,         {{-1, 1, -1}, {2, 0, 0}, {0, 0, 2}, {lamp, lamp, lamp}},
                       {sky, sky, sky}, {sky, sky, sky}};
    float sum = 0;
    for (uint32_t i = 0; i < SAMPLES; i++) {
        sampler random = {reverse_bits(i), 1};
        sum += trace_path(&view, (ray){{0, 0.5f, 0}, {0, -1, 0}}, &random).x;
    }
    return sum / SAMPLES;
}

START_TEST(light_arrives_in_the_right_amount) {
    const float form_factor = 2 * sqrtf(2) * atanf(sqrtf(0.5f)) / TRACE_PI;
    material grey = {MATERIAL_DIFFUSE, {0.5f, 0.5f, 0.5f}, 0};
    ck_assert_float_eq_tol(floor_radiance(grey, 1, 0), 0.5f * form_factor, 0.002f);
    ck_assert_float_eq_tol(floor_radiance(grey, 0, 1), 0.5f, 0.002f);
    ck_assert_float_eq_tol(floor_radiance((material){MATERIAL_METAL, {1, 1, 1}, 0.02f}, 1, 0), 1,
                           0.01f);
    material glass = {MATERIAL_GLASS, {1, 1, 1}, 0};
    ck_assert_float_eq_tol(floor_radiance(glass, 1, 0), 0.04f, 0.002f);
    ck_assert_float_eq_tol(floor_radiance(glass, 0, 1), 1, 0.002f);
}
END_TEST

Suite *test_suite(void) {
    TCase *tests = tcase_create("tracing");
    tcase_add_checked_fixture(tests, create_pool, destroy_pool);
    tcase_add_test(tests, the_bvh_finds_what_brute_force_finds);
    tcase_add_loop_test(tests, awkward_meshes_build_and_lose_no_triangle, 0, 3);
    tcase_add_test(tests, light_arrives_in_the_right_amount);
    Suite *suite = suite_create("render: tracing");
    suite_add_tcase(suite, tests);
    return suite;
}
