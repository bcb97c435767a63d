/* embree.h against the real Embree. mk/adapters.mk builds it for version 3 and for version 4. */
#if EMBREE_MAJOR == 3
#include <embree3/rtcore.h>
#else
#include <embree4/rtcore.h>
#endif

#include <pool/embree.h>

#include "support/expect.h"
#include "support/suite.h"
#include "support/threads.h"

#include <dlfcn.h>
#include <sched.h>

enum { CUBES = 50000, SCENES = 16 };

static const lp_pool_options shapes[] = {
    {.no_workers = 1}, {.threads = 1}, {.threads = 2}, {.threads = 8}, {.threads = 8, .pin = 1}};

static lp_pool *pool;
static RTCDevice device;
static counter foreign_threads; /* started by a library other than libpool */
static counter foreign_calls;   /* of the builder, outside the pool's work */
static counter builders;        /* threads that the builder has called on */
static long meeting;            /* the builder's calls block until there are this many builders */

/* Every library's call comes here first. libpool is linked into this program. */
__attribute__((visibility("default"))) int
pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *arg) {
    int (*create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *) =
        dlsym(RTLD_NEXT, "pthread_create");
    Dl_info ours, theirs;
    EXPECT(dladdr(&pool, &ours) && dladdr(run, &theirs));
    foreign_threads += ours.dli_fbase != theirs.dli_fbase;
    return create(thread, how, run, arg);
}

static bool has_two_cpus(void) {
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) != 0 || CPU_COUNT(&cpus) > 1;
}

/* Cube n fills the first half of x = n to n + 1. Embree calls this from its parallel build. */
static void bound_cube(const struct RTCBoundsFunctionArguments *cube) {
    static _Thread_local bool counted;
    foreign_calls += lp_current_pool() != pool;
    builders += !counted;
    counted = true;
    await_count(&builders, meeting);
    float x = (float)cube->primID;
    *cube->bounds_o = (struct RTCBounds){
        .lower_x = x, .upper_x = x + 0.5f, .lower_y = 0, .upper_y = 1, .lower_z = 0, .upper_z = 1};
}

static RTCScene cubes(void) {
    RTCScene scene = rtcNewScene(device);
    RTCGeometry geometry = rtcNewGeometry(device, RTC_GEOMETRY_TYPE_USER);
    rtcSetGeometryUserPrimitiveCount(geometry, CUBES);
    rtcSetGeometryBoundsFunction(geometry, bound_cube, NULL);
    rtcCommitGeometry(geometry);
    rtcAttachGeometry(scene, geometry);
    rtcReleaseGeometry(geometry);
    EXPECT_OK(rtcGetDeviceError(device));
    return scene;
}

static bool note_cube(struct RTCPointQueryFunctionArguments *found) {
    *(bool *)found->userPtr |= found->primID == (unsigned)found->query->x;
    return false;
}

/* The tree leads to the right cube, all along the row. */
static void expect_built(RTCScene scene) {
    for (int cube = 0; cube < CUBES; cube += 499) {
        struct RTCPointQuery near = {
            .x = (float)cube + 0.25f, .y = 0.5f, .z = 0.5f, .radius = 0.1f};
        struct RTCPointQueryContext context;
        rtcInitPointQueryContext(&context);
        bool found = false;
        rtcPointQuery(scene, &near, &context, note_cube, &found);
        EXPECT(found);
    }
}

static void start(int shape) {
    EXPECT_OK(lp_pool_create(&shapes[shape], &pool));
    device = rtcNewDevice(LP_EMBREE_CONFIG);
    EXPECT(device);
    EXPECT_EQ(rtcGetDeviceProperty(device, RTC_DEVICE_PROPERTY_VERSION_MAJOR), RTC_VERSION_MAJOR);
}

static void expect_only_pool_threads(void) {
    EXPECT_GE(builders, 1);
    if (lp_pool_threads(pool) > 2 && !has_two_cpus())
        return; /* the exception in docs/adapters.md */
    EXPECT_EQ(foreign_calls, 0);
    EXPECT_EQ(foreign_threads, 0);
}

START_TEST(the_pool_builds_in_parallel_and_embree_starts_no_thread) {
    meeting = shapes[_i].threads > 1 && has_two_cpus() ? 2 : 1;
    start(_i);
    RTCScene scene = cubes();
    EXPECT_OK(lp_embree_commit(pool, device, scene, NULL));
    expect_built(scene);
    expect_only_pool_threads();
}
END_TEST

/* Shows that the counters can see what the other tests rule out. */
START_TEST(a_plain_commit_uses_other_threads) {
    meeting = has_two_cpus() ? 2 : 1;
    start(2);
    rtcCommitScene(cubes());
    EXPECT_GE(foreign_calls, 1);
    EXPECT_GE(foreign_threads, meeting - 1);
}
END_TEST

static int build_scenes(void *arg, size_t begin, size_t end) {
    (void)arg;
    for (size_t i = begin; i < end; i++) {
        RTCScene scene = cubes();
        EXPECT_OK(lp_embree_commit(pool, device, scene, NULL));
        expect_built(scene);
        rtcReleaseScene(scene);
    }
    return 0;
}

START_TEST(scenes_are_built_inside_a_loop) {
    start(_i);
    EXPECT_OK(lp_for(pool, SCENES, build_scenes, NULL, &(lp_task_options){.grain = 1}));
    expect_only_pool_threads();
}
END_TEST

static bool cancel_midway(void *scope, double progress) {
    (void)progress;
    EXPECT_OK(lp_group_cancel(scope));
    return !lp_cancelled();
}

START_TEST(a_cancelled_build_can_be_repeated) {
    start(_i);
    RTCScene scene = cubes();
    lp_group *scope;
    EXPECT_OK(lp_scope_create(&(lp_scope_options){.pool = pool}, &scope));
    const lp_task_options in_scope = {.group = scope};
    rtcSetSceneProgressMonitorFunction(scene, cancel_midway, scope);
    EXPECT_EQ(lp_embree_commit(NULL, device, scene, &in_scope), LP_ERR_CANCELLED);

    rtcSetSceneProgressMonitorFunction(scene, NULL, NULL);
    EXPECT_EQ(lp_embree_commit(NULL, device, scene, &in_scope), LP_ERR_CANCELLED);
    EXPECT_OK(lp_embree_commit(pool, device, scene, NULL));
    expect_built(scene);
    expect_only_pool_threads();
}
END_TEST

static bool refuse_memory(void *arg, ssize_t bytes, bool afterwards) {
    (void)arg, (void)afterwards;
    return bytes <= 0;
}

START_TEST(an_error_of_any_thread_reaches_the_caller) {
    start(_i);
    RTCScene scene = cubes();
    lp_group *group;
    lp_failure failure;
    EXPECT_OK(lp_group_create(&group));
    rtcSetDeviceMemoryMonitorFunction(device, refuse_memory, NULL);
    EXPECT_EQ(lp_embree_commit(pool, device, scene, &(lp_task_options){.group = group}),
              LP_ERR_MEMORY);
    EXPECT_OK(lp_group_failure(group, &failure));
    EXPECT_EQ(failure.code, RTC_ERROR_OUT_OF_MEMORY);
    EXPECT_TEXT(failure.name, "Embree commit");

    rtcSetDeviceMemoryMonitorFunction(device, NULL, NULL);
    rtcSetGeometryUserPrimitiveCount(rtcGetGeometry(scene, 0), 1); /* and not committed */
    EXPECT_EQ(lp_embree_commit(pool, device, scene, NULL), LP_ERR_INVALID);
}
END_TEST

START_TEST(bad_arguments_are_refused) {
    start(2);
    RTCScene scene = cubes();
    EXPECT_EQ(lp_embree_commit(pool, NULL, scene, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_embree_commit(pool, device, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_embree_commit(pool, device, scene, &(lp_task_options){.grain = 2}),
              LP_ERR_INVALID);
    EXPECT_EQ(lp_embree_commit(pool, device, scene, &(lp_task_options){.arg_size = 8}),
              LP_ERR_INVALID);
    EXPECT_EQ(builders, 0);
}
END_TEST

Suite *test_suite(void) {
    const int count = sizeof shapes / sizeof *shapes;
    Suite *suite = suite_create("Embree " RTC_VERSION_STRING);
    TCase *tests = tcase_create("embree");
    tcase_add_loop_test(tests, the_pool_builds_in_parallel_and_embree_starts_no_thread, 0, count);
    tcase_add_test(tests, a_plain_commit_uses_other_threads);
    tcase_add_loop_test(tests, scenes_are_built_inside_a_loop, 0, count);
    tcase_add_loop_test(tests, a_cancelled_build_can_be_repeated, 0, count);
    tcase_add_loop_test(tests, an_error_of_any_thread_reaches_the_caller, 0, count);
    tcase_add_test(tests, bad_arguments_are_refused);
    suite_add_tcase(suite, tests);
    return suite;
}
