/* libpool: Embree's scene builds on a pool's threads, for Embree 3 and 4.
 *
 * Include <embree3/rtcore.h> or <embree4/rtcore.h> first, and link Embree yourself. All the code is
 * in this header. The conventions at the top of pool.h hold here too. */
#ifndef LP_EMBREE_H
#define LP_EMBREE_H

#ifndef RTC_VERSION_MAJOR
#error "include <embree3/rtcore.h> or <embree4/rtcore.h> before <pool/embree.h>"
#endif

#include <pool/pool.h>

#include <string.h>
#include <unistd.h>

/* For rtcNewDevice, alone or followed by more: LP_EMBREE_CONFIG ",verbose=1". It reserves every
 * place in a build for threads that join it, which leaves none for Embree's own. Do not add
 * `threads`: with oneTBB inside Embree, that limits every user of oneTBB in the process. */
#define LP_EMBREE_CONFIG "user_threads=4096"

/* Not public. */
typedef struct lp__embree_build {
    RTCDevice device;
    RTCScene scene;
    int ended; /* set by each thread that comes back from Embree */
} lp__embree_build;

static inline int lp__embree_fail(enum RTCError error) {
    if (error == RTC_ERROR_CANCELLED)
        return lp_fail(LP_ERR_CANCELLED, (int)error, "Embree's build was cancelled");
    if (error == RTC_ERROR_OUT_OF_MEMORY)
        return lp_fail(LP_ERR_MEMORY, (int)error, "Embree ran out of memory");
    return lp_fail(LP_ERR_INVALID, (int)error, "Embree could not commit the scene");
}

/* Whichever thread comes first leads the build, and only that one gets its error. `ended` saves
 * latecomers the trip and publishes nothing, so it is relaxed. */
static inline int lp__embree_join(void *arg, size_t begin, size_t end) {
    lp__embree_build *build = (lp__embree_build *)arg;
    (void)begin, (void)end;
    if (__atomic_load_n(&build->ended, __ATOMIC_RELAXED))
        return 0;
    rtcJoinCommitScene(build->scene);
    __atomic_store_n(&build->ended, 1, __ATOMIC_RELAXED);
    const enum RTCError error = rtcGetDeviceError(build->device);
    return error == RTC_ERROR_NONE ? 0 : lp__embree_fail(error);
}

/* rtcCommitScene, as a loop of the pool: the caller builds, and free threads join in until it is
 * done. `device` is the scene's, and was created with LP_EMBREE_CONFIG. `options` are as for
 * lp_for, so `concurrency` caps the threads; LP_ERR_INVALID with a `grain`, `arg_size` or
 * `cleanup`.
 *
 * An error of Embree's, even an earlier one that one of these threads left unread, gives
 * LP_ERR_MEMORY, LP_ERR_CANCELLED or LP_ERR_INVALID, with the RTCError as the failure's code.
 * A cancel skips a build that has not begun. To stop one that has, give the scene a progress
 * monitor that returns !lp_cancelled(). After any failure, commit again before tracing. */
static inline int lp_embree_commit(lp_pool *pool, RTCDevice device, RTCScene scene,
                                   const lp_task_options *options) {
    lp_task_options loop;
    memset(&loop, 0, sizeof loop);
    if (options)
        loop = *options;
    if (!device || !scene || loop.grain || loop.arg_size || loop.cleanup)
        return LP_ERR_INVALID;
    loop.grain = 1;
    if (!loop.name)
        loop.name = "Embree commit";

    /* Embree has a place for each CPU, and further threads would only queue for one. */
    const long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    lp__embree_build build = {device, scene, 0};
    return lp_for(pool, cpus > 0 ? (size_t)cpus : 1, lp__embree_join, &build, &loop);
}

#endif
