#include "run.h"

#include "frames.h"
#include "output.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static bool succeeded(int status, const char *action) {
    if (status != 0)
        fprintf(stderr, "render: cannot %s: %s\n", action, lp_strerror(status));
    return status == 0;
}

static bool render_scene(lp_pool *pool, const scene *world, const render_options *settings) {
    /* A pool's size counts its caller, but from here on this thread only shows the progress. One
     * more worker takes its place; if the system refuses, the others do the work. */
    int threads = lp_pool_threads(pool);
    lp_pool_resize(pool, (unsigned)threads + 1);

    printf("Rendering %u triangles at %ux%u; frames: %u, samples: %u, threads: %d\n",
           world->triangle_count, settings->width, settings->height, settings->frames,
           settings->samples, threads);
    fflush(stdout);
    double start = seconds();
    if (!render_frames(pool, world, settings))
        return false;
    printf("Done in %.1f s. The frames are in %s\n", seconds() - start, settings->output);
    return true;
}

bool run_renderer(const render_options *settings) {
    int error = make_folder(settings->output);
    if (error != 0) {
        fprintf(stderr, "render: cannot create the folder %s: %s\n", settings->output,
                strerror(error));
        return false;
    }

    lp_pool *pool;
    if (!succeeded(lp_pool_create(&(lp_pool_options){.threads = settings->threads}, &pool),
                   "start the threads"))
        return false;
    scene world;
    bool done = succeeded(scene_create(pool, &world), "build the scene") &&
                render_scene(pool, &world, settings);
    scene_destroy(&world);
    lp_pool_destroy(pool);
    return done;
}
