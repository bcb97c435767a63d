/* The task graph. Each frame is a chain of two tasks:
 *
 *     trace (a loop over tiles)  ->  save (encoded on the pool, then written by an I/O thread)
 *
 * With GPUs, the kernels and downloads of gpus.c take the loop's place. With --wavefront, the
 * passes of wavefront.c do.
 *
 * Several frames are in flight, so one frame's last tiles, encoding and saving overlap the next
 * one's tracing. A new frame starts only when the oldest is saved, which bounds the memory. */
#include "frames.h"

#include "gpus.h"
#include "output.h"
#include "wavefront.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TILE = 16, BAR_WIDTH = 30, REDRAW_NS = 100 * 1000 * 1000 };

/* Each task sees what the one before it wrote, so nothing here needs a lock. */
typedef struct frame {
    const scene_view *view;
    shot camera;
    char *path;
    uint8_t *pixels; /* among the animation's pictures; written by trace, each part by one call */
    atomic_uint passes; /* written by wavefront.c, for the progress bar */
    lp_task *trace, *save;
} frame;

typedef struct animation {
    lp_pool *pool;
    const scene *world;
    const render_options *settings;
    lp_group *tasks;
    gpu_team *gpus;              /* NULL: the CPU traces */
    wavefront *on_gpus, *on_cpu; /* on_cpu is recorded only if it is needed */
    uint8_t *pictures;           /* one for each of `frames` */
    size_t picture_size;
    bool gpus_failed, on_terminal;
    uint32_t count;          /* of this process's frames */
    uint32_t saved;          /* frames so far */
    frame frames[IN_FLIGHT]; /* its nth frame is at n % IN_FLIGHT */
} animation;

/* ---- The tasks ---- */

static uint32_t tiles_across(uint32_t pixels) {
    return (pixels + TILE - 1) / TILE;
}

static int trace_tiles(void *arg, size_t begin, size_t end) {
    const frame *f = arg;
    uint32_t columns = tiles_across(f->camera.width);
    for (uint32_t tile = (uint32_t)begin; tile < end; tile++) {
        uint32_t left = tile % columns * TILE, top = tile / columns * TILE;
        for (uint32_t y = top; y < top + TILE && y < f->camera.height; y++)
            for (uint32_t x = left; x < left + TILE && x < f->camera.width; x++)
                trace_pixel(f->view, &f->camera, x, y, f->pixels);
    }
    return 0;
}

static int encode_frame(void *arg, lp_output *output) {
    const frame *f = arg;
    return encode_png(f->pixels, f->camera.width, f->camera.height, output);
}

/* ---- One frame ---- */

static int start_passes(animation *a, frame *f, uint32_t number, bool on_gpus) {
    int status =
        on_gpus || a->on_cpu ? 0 : wavefront_open(a->pool, NULL, a->world, a->settings, &a->on_cpu);
    if (status != 0)
        return status;
    return wavefront_trace(on_gpus ? a->on_gpus : a->on_cpu,
                           (wavefront_frame){number, f->camera, f->pixels, &f->passes}, a->tasks,
                           &f->trace);
}

static int start_tracing(animation *a, frame *f, uint32_t number) {
    bool on_gpus = a->gpus && !a->gpus_failed;
    if (a->settings->wavefront)
        return start_passes(a, f, number, on_gpus);
    if (on_gpus)
        return gpus_trace(a->gpus, (unsigned)(f - a->frames), f->camera, a->tasks, &f->trace);
    size_t tiles = (size_t)tiles_across(f->camera.width) * tiles_across(f->camera.height);
    lp_task_options loop = {.grain = 1, .group = a->tasks, .name = "trace"};
    return lp_submit_for(a->pool, tiles, trace_tiles, f, &loop, &f->trace);
}

static int start_frame(animation *a, uint32_t nth) {
    const render_options *settings = a->settings;
    uint32_t number = settings->first_frame + nth * settings->frame_step;
    frame *f = &a->frames[nth % IN_FLIGHT];
    f->view = &a->world->view;
    f->camera = scene_shot((float)number / (float)settings->frames, settings->width,
                           settings->height, settings->samples);
    size_t path_size = strlen(settings->output) + sizeof "/frame-4294967295.png";
    f->path = malloc(path_size);
    f->pixels = a->pictures + nth % IN_FLIGHT * a->picture_size;
    if (!f->path)
        return LP_ERR_MEMORY;
    snprintf(f->path, path_size, "%s/frame-%05u.png", settings->output, number);

    int status = start_tracing(a, f, number);
    if (status != 0)
        return status;

    /* The encoder goes ahead of other frames' tiles, so that its frame's slot is free soon. */
    lp_write_options save = {.after = &f->trace,
                             .after_count = 1,
                             .group = a->tasks,
                             .name = "save",
                             .priority = LP_PRIORITY_HIGH};
    return lp_write_encoded(a->pool, f->path, encode_frame, f, &save, &f->save);
}

static void clear_frame(frame *f) {
    lp_release(f->trace);
    lp_release(f->save);
    free(f->path);
    *f = (frame){0};
}

/* ---- Progress ---- */

static void draw_progress(const animation *a) {
    double frames_traced = a->saved;
    for (const frame *f = a->frames; f < a->frames + IN_FLIGHT; f++) {
        if (!f->trace)
            continue;
        size_t done = atomic_load_explicit(&f->passes, memory_order_relaxed),
               total = f->camera.samples;
        if (!a->settings->wavefront)
            lp_task_progress(f->trace, &done, &total);
        frames_traced += total ? (double)done / (double)total : 0;
    }
    double fraction = frames_traced / a->count;
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, '#', (size_t)(fraction * BAR_WIDTH));
    printf("\r[%-*s] %3d%%  %u of %u frames saved", BAR_WIDTH, bar, (int)(fraction * 100), a->saved,
           a->count);
    fflush(stdout);
}

static void erase_progress(const animation *a) {
    if (a->on_terminal)
        fputs("\r\033[K", stdout);
    fflush(stdout);
}

/* ---- All the frames ---- */

static bool report_start(const animation *a, int status) {
    if (status != 0) {
        erase_progress(a);
        fprintf(stderr, "render: cannot start a frame: %s\n", lp_strerror(status));
    }
    return status == 0;
}

/* The CPU traces a frame that a GPU has failed, and all that start later. */
static bool retrace_oldest_frame(animation *a, const lp_failure *failure) {
    if (!a->gpus_failed)
        fprintf(stderr, "render: a GPU has failed, so the CPU takes over: %s\n", failure->message);
    a->gpus_failed = true;
    clear_frame(&a->frames[a->saved % IN_FLIGHT]);
    return report_start(a, start_frame(a, a->saved));
}

static bool finish_oldest_frame(animation *a) {
    frame *f = &a->frames[a->saved % IN_FLIGHT];
    do {
        if (a->on_terminal)
            draw_progress(a);
    } while (lp_wait_timeout(f->save, REDRAW_NS, NULL) == LP_ERR_TIMEOUT);

    lp_failure failure;
    if (lp_task_failure(f->save, &failure) == 0) {
        erase_progress(a);
        if (failure.status == LP_ERR_GPU)
            return retrace_oldest_frame(a, &failure);
        fprintf(stderr, "render: cannot %s %s: %s\n", failure.name, f->path,
                failure.code != 0 ? strerror(failure.code) : failure.message);
        return false;
    }
    a->saved++;
    if (!a->on_terminal) {
        printf("Saved %s (%u of %u)\n", f->path, a->saved, a->count);
        fflush(stdout);
    }
    clear_frame(f);
    return true;
}

static void open_gpus(animation *a) {
    a->gpus = gpus_open(a->pool, a->world, a->pictures, a->picture_size);
    if (!a->gpus || !a->settings->wavefront)
        return;
    int status = wavefront_open(a->pool, a->gpus, a->world, a->settings, &a->on_gpus);
    a->gpus_failed = status != 0;
    if (a->gpus_failed)
        printf("Tracing on the CPU: %s\n",
               status == LP_ERR_GPU ? lp_cuda_error(NULL) : lp_strerror(status));
}

bool render_frames(lp_pool *pool, const scene *world, const render_options *settings) {
    animation a = {.pool = pool, .world = world, .settings = settings};
    /* Several processes would draw over each other's bars. */
    a.on_terminal = isatty(STDOUT_FILENO) && settings->frame_step == 1;
    a.count = (settings->frames - settings->first_frame - 1) / settings->frame_step + 1;
    a.picture_size = (size_t)settings->width * settings->height * 3;
    a.pictures = malloc(IN_FLIGHT * a.picture_size);
    bool going = report_start(&a, a.pictures ? lp_group_create(&a.tasks) : LP_ERR_MEMORY);
    if (going && !settings->cpu_only)
        open_gpus(&a);
    fflush(stdout);
    for (uint32_t started = 0; going && a.saved < a.count;) {
        if (started < a.count && started - a.saved < IN_FLIGHT)
            going = report_start(&a, start_frame(&a, started++));
        else
            going = finish_oldest_frame(&a);
    }
    erase_progress(&a);
    if (going && a.gpus && !a.gpus_failed)
        gpus_summarize(a.gpus);

    /* After a failure, later frames may still be using their buffers. */
    if (a.tasks) {
        lp_group_cancel(a.tasks);
        lp_group_wait(a.tasks);
        lp_group_release(a.tasks);
    }
    for (int i = 0; i < IN_FLIGHT; i++)
        clear_frame(&a.frames[i]);
    wavefront_close(a.on_gpus);
    wavefront_close(a.on_cpu);
    gpus_close(a.gpus);
    free(a.pictures);
    return a.saved == a.count;
}
