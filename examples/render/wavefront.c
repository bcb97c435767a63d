/* One plan serves every pass of every frame. The picture is cut into bands of rows, which the GPUs
 * get in turn, and each band is a chain of steps:
 *
 *     generate -> (intersect -> shade) for each bounce -> accumulate -> download  \
 *     ...                                                                          ->  present
 *
 * A GPU's bands share its array of paths, so each follows the last one's accumulate. That connects
 * all the steps of a GPU, and they go out as one CUDA graph. Without GPUs the stages are loops, and
 * there is nothing to download. With --save-passes, a write stands beside `present`. */
#include "wavefront.h"

#include "output.h"
#include "stages.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A band has at most MAX_PATHS paths. Two bands for each GPU share out the sky, which is cheap. */
enum { BLOCK = 64, MAX_PATHS = 1 << 20, BANDS_EACH = 2 };

/* What changes from run to run. */
typedef struct values {
    pass now;
    uint8_t *pixels;
    atomic_uint *passes;
    char path[]; /* for --save-passes */
} values;

/* The argument of a band's loops. */
typedef struct band {
    wave w;
    const scene_view *view;
    const pass *now;
    gpu *member; /* NULL on the CPU */
} band;

struct wavefront {
    lp_pool *pool;
    gpu_team *gpus;
    const render_options *settings;
    lp_plan *plan;
    values *running; /* the plan's block, which only its steps touch */
    values *next;    /* for wavefront_trace to fill */
    size_t values_size, picture_size;
    uint8_t *picture; /* where the bands arrive */
    band *bands;
    uint32_t band_count;
};

/* ---- The steps ---- */

#define STAGE_LOOP(stage, input)                                                                   \
    static int stage##_range(void *arg, size_t begin, size_t end) {                                \
        const band *b = arg;                                                                       \
        for (uint32_t i = (uint32_t)begin; i < end; i++)                                           \
            stage(&b->w, b->input, i);                                                             \
        return 0;                                                                                  \
    }
STAGE_LOOP(generate, now)
STAGE_LOOP(intersect, view)
STAGE_LOOP(shade, view)
STAGE_LOOP(accumulate, now)

typedef struct stage {
    const char *name, *kernel;
    lp_range_fn *loop;
    bool takes_scene; /* or else the pass */
} stage;

static const stage generating = {"generate", "generate_paths", generate_range, false},
                   intersecting = {"intersect", "intersect_paths", intersect_range, true},
                   shading = {"shade", "shade_paths", shade_range, true},
                   accumulating = {"accumulate", "accumulate_paths", accumulate_range, false};

/* A viewer would draw here. The count publishes nothing, so it is relaxed. */
static int present(void *arg) {
    const wavefront *t = arg;
    memcpy(t->running->pixels, t->picture, t->picture_size);
    atomic_store_explicit(t->running->passes, t->running->now.number + 1, memory_order_relaxed);
    return 0;
}

static int encode_pass(void *arg, lp_output *output) {
    const wavefront *t = arg;
    return encode_png(t->picture, t->settings->width, t->settings->height, output);
}

/* ---- Recording ---- */

static int record_kernel(wavefront *t, const band *b, const stage *s, lp_task *parent,
                         lp_task **out) {
    /* The pass lies in the plan's block, so each run reads it anew. */
    lp_cuda_arg scene_arg = LP_CUDA_ARG(*b->view), pass_arg = LP_CUDA_ARG(*b->now);
    lp_cuda_arg args[] = {LP_CUDA_ARG(b->w), s->takes_scene ? scene_arg : pass_arg};
    lp_cuda_launch_config config = {
        .grid = {(b->w.count + BLOCK - 1) / BLOCK}, .block = {BLOCK}, .args = args, .arg_count = 2};
    lp_cuda_task_options step = {
        .plan = t->plan, .after = &parent, .after_count = 1, .name = s->name};
    int status = lp_cuda_module_kernel(t->gpus->module, s->kernel, &config.kernel);
    return status ? status : lp_cuda_launch(t->gpus->cuda, b->member->device, &config, &step, out);
}

/* Records a stage after `*last`, and makes it the last. */
static int record_stage(wavefront *t, band *b, const stage *s, lp_task **last) {
    lp_task *parent = *last;
    *last = NULL;
    lp_task_options step = {.plan = t->plan, .after = &parent, .after_count = 1, .name = s->name};
    int status = b->member ? record_kernel(t, b, s, parent, last)
                           : lp_submit_for(t->pool, b->w.count, s->loop, b, &step, last);
    lp_release(parent);
    return status;
}

/* `*arrival` is the step after which the band is in the picture. */
static int record_band(wavefront *t, band *b, lp_task **last, lp_task **arrival) {
    int status = record_stage(t, b, &generating, last);
    for (int i = 0; i < 2 * TRACE_MAX_BOUNCES && status == 0; i++)
        status = record_stage(t, b, i % 2 ? &shading : &intersecting, last);
    if (status == 0)
        status = record_stage(t, b, &accumulating, last);
    if (status != 0)
        return status;
    if (!b->member) {
        lp_retain(*arrival = *last);
        return 0;
    }
    lp_cuda_task_options step = {
        .plan = t->plan, .after = last, .after_count = 1, .name = "download"};
    return lp_cuda_download(t->gpus->cuda, b->member->device, t->picture + 3 * (size_t)b->w.first,
                            (uintptr_t)b->w.pixels, 3 * (size_t)b->w.count, &step, arrival);
}

static int record_ending(wavefront *t, lp_task *const *arrivals) {
    lp_task_options step = {
        .plan = t->plan, .after = arrivals, .after_count = t->band_count, .name = "present"};
    lp_write_options write = {
        .plan = t->plan, .after = arrivals, .after_count = t->band_count, .name = "save a pass of"};
    int status = lp_submit(t->pool, present, t, &step, NULL);
    if (status == 0 && t->settings->save_passes)
        status = lp_write_encoded(t->pool, t->running->path, encode_pass, t, &write, NULL);
    return status;
}

static unsigned count_tracers(const wavefront *t) {
    return t->gpus ? t->gpus->count : 1;
}

static int record(wavefront *t) {
    lp_task **arrivals = calloc(t->band_count, sizeof *arrivals);
    if (!arrivals)
        return LP_ERR_MEMORY;
    int status = 0;
    for (unsigned tracer = 0; tracer < count_tracers(t); tracer++) {
        lp_task *last = NULL;
        for (uint32_t i = tracer; i < t->band_count && status == 0; i += count_tracers(t))
            status = record_band(t, &t->bands[i], &last, &arrivals[i]);
        lp_release(last);
    }
    if (status == 0)
        status = record_ending(t, arrivals);
    for (uint32_t i = 0; i < t->band_count; i++)
        lp_release(arrivals[i]);
    free(arrivals);
    return status;
}

/* ---- Memory ---- */

/* The manager frees a GPU's memory, and the plan the host's. Does nothing if `*status` is set. */
static void *allocate(wavefront *t, const gpu *member, size_t size, int *status) {
    if (*status != 0)
        return NULL;
    if (member) {
        lp_cuda_ptr address = 0;
        *status = lp_cuda_alloc(t->gpus->cuda, member->device, size, &address);
        return (void *)(uintptr_t)address;
    }
    void *memory = calloc(1, size);
    *status = memory ? lp_plan_keep(t->plan, memory, free) : LP_ERR_MEMORY;
    if (*status == 0)
        return memory;
    free(memory);
    return NULL;
}

static int cut_bands(wavefront *t, const scene *world) {
    uint32_t width = t->settings->width, height = t->settings->height, tracers = count_tracers(t);
    uint32_t rows = (height - 1) / (BANDS_EACH * tracers) + 1;
    rows = rows < MAX_PATHS / width ? rows : MAX_PATHS / width;
    t->band_count = (height - 1) / rows + 1;
    int status = 0;
    t->bands = allocate(t, NULL, t->band_count * sizeof *t->bands, &status);
    for (uint32_t i = 0, top = 0; top < height && status == 0; i++, top += rows) {
        gpu *member = t->gpus ? &t->gpus->members[i % tracers] : NULL;
        wave w = {.first = top * width,
                  .count = (top + rows < height ? rows : height - top) * width};
        w.paths = i < tracers ? allocate(t, member, w.count * sizeof *w.paths, &status)
                              : t->bands[i - tracers].w.paths;
        w.sums = allocate(t, member, w.count * sizeof *w.sums, &status);
        w.pixels =
            (member ? (uint8_t *)(uintptr_t)member->pictures : t->picture) + 3 * (size_t)w.first;
        t->bands[i] = (band){w, member ? &member->view : &world->view, &t->running->now, member};
    }
    return status;
}

static int set_up(wavefront *t, const scene *world) {
    const render_options *settings = t->settings;
    t->picture_size = (size_t)settings->width * settings->height * 3;
    t->values_size =
        sizeof(values) + strlen(settings->output) + sizeof "/frame-4294967295-pass-4294967295.png";
    void *block = NULL;
    int status = lp_plan_create(t->pool, &t->plan);
    if (status == 0)
        status = lp_plan_values(t->plan, t->values_size, &block);
    t->running = block;
    t->next = allocate(t, NULL, t->values_size, &status);
    t->picture = allocate(t, NULL, t->picture_size, &status);
    if (status == 0 && t->gpus)
        status =
            lp_cuda_pin(t->gpus->cuda, t->gpus->members[0].device, t->picture, t->picture_size);
    if (status == 0)
        status = cut_bands(t, world);
    return status == 0 ? record(t) : status;
}

int wavefront_open(lp_pool *pool, gpu_team *gpus, const scene *world,
                   const render_options *settings, wavefront **out) {
    *out = malloc(sizeof **out);
    if (!*out)
        return LP_ERR_MEMORY;
    **out = (wavefront){.pool = pool, .gpus = gpus, .settings = settings};
    return set_up(*out, world);
}

void wavefront_close(wavefront *t) {
    if (!t)
        return;
    if (t->gpus && t->picture)
        lp_cuda_unpin(t->gpus->cuda, t->picture);
    lp_plan_release(t->plan);
    free(t);
}

/* ---- Replaying ---- */

int wavefront_trace(wavefront *t, wavefront_frame frame, lp_group *group, lp_task **out) {
    for (const band *b = t->bands; t->gpus && b < t->bands + t->band_count; b++)
        b->member->rows += b->w.count / frame.camera.width;
    int status = 0;
    *out = NULL;
    for (uint32_t number = 0; number < frame.camera.samples && status == 0; number++) {
        t->next->now = (pass){frame.camera, number};
        t->next->pixels = frame.pixels;
        t->next->passes = frame.passes;
        snprintf(t->next->path, t->values_size - sizeof(values), "%s/frame-%05u-pass-%05u.png",
                 t->settings->output, frame.number, number);
        /* Runs follow each other anyway. The edge carries a failure on to the frame's end. */
        lp_task *previous = *out;
        lp_task_options run = {
            .after = &previous, .after_count = 1, .group = group, .name = "pass"};
        status = lp_plan_submit_values(t->plan, t->next, t->values_size, &run, out);
        lp_release(previous);
    }
    return status;
}
