#include "stress/gpu/machine.h"
#include "stress/gpu/manager.h"

#include "cudasim/images.h"
#include "stress/oracle.h"
#include "stress/round.h"
#include "stress/watchdog.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pool/cuda.h>
#include <stdlib.h>

/* Tasks past MAX_CELLS in a round become barriers. */
enum { MAX_CELLS = 4096, WORDS = 4, CELL_BYTES = WORDS * sizeof(uint32_t) };
/* A copy of rows has a gap after each word on one side. Each cell has room behind it for that. */
enum { PITCH = 2 * sizeof(uint32_t), CELL_STRIDE = 3 * CELL_BYTES, GAP = 0x5a5a5a5a };

CUDASIM_IMAGES(kernels);

void *gpus_driver;

/* Written by the submitter, before the submission. */
typedef struct job {
    probe *task;
    test_gpus *gpus;
    const struct job *source; /* a parent that has a cell, or NULL */
    int device;
    unsigned number;      /* of its cell */
    bool has_gaps;        /* in `host` */
    lp_cuda_ptr cell;     /* 0 if it writes none */
    uint32_t *host;       /* what a copy reads or writes */
    uint32_t first, step; /* word i is to become first + i * step */
    CUevent event;        /* of a detour, or NULL */
    /* In place of a cell. Children either all read it, or the first one changes it in place. */
    lp_cuda_buffer *buffer;
    bool handed_on;
    atomic_uint heirs; /* counted by the children's submitters */
    struct job *donor; /* the parent whose buffer it uses, or NULL */
} job;

static test_gpus managers[2];
static unsigned manager_count;
static job *jobs[MAX_PROBES]; /* by the id of the probe */

/* ---- Managers ---- */

static void open_stream(test_gpus *gpus, int device) {
    CUdevice handle;
    MUST(DRIVER(cuDeviceGet)(&handle, device));
    MUST(DRIVER(cuDevicePrimaryCtxRetain)(&gpus->contexts[device], handle));
    MUST(DRIVER(cuDevicePrimaryCtxRelease)(handle));
    MUST(DRIVER(cuCtxPushCurrent)(gpus->contexts[device]));
    MUST(DRIVER(cuStreamCreate)(&gpus->streams[device], CU_STREAM_NON_BLOCKING));
    MUST(DRIVER(cuCtxPopCurrent)(&(CUcontext){0}));
}

/* After an injected fault destroying may fail, and then the stream is gone with its context. */
static void close_streams(const test_gpus *gpus) {
    for (unsigned i = 0; i < gpus->device_count; i++) {
        MUST(DRIVER(cuCtxPushCurrent)(gpus->contexts[gpus->devices[i]]));
        MUST(DRIVER(cuStreamDestroy)(gpus->streams[gpus->devices[i]]) && !machine_faulty());
        MUST(DRIVER(cuCtxPopCurrent)(&(CUcontext){0}));
    }
}

static void open_devices(test_gpus *gpus, lp_cuda_module *module) {
    for (int device = 0; device < lp_cuda_devices(gpus->cuda); device++) {
        if (device >= MAX_DEVICES || lp_cuda_module_load(module, device) != 0)
            continue;
        MUST(lp_cuda_alloc(gpus->cuda, device, MAX_CELLS * CELL_STRIDE,
                           &gpus->cells[gpus->device_count]));
        open_stream(gpus, device);
        gpus->devices[gpus->device_count++] = device;
        watchdog_feed();
    }
    REQUIRE(gpus->device_count, "result", "no device can be used: %s", lp_cuda_error(NULL));
}

test_gpus *gpus_open(test_pool *pool, rng *random) {
    if (gpus_missing())
        return NULL;
    for (unsigned i = 0; i < manager_count; i++)
        if (managers[i].pool == pool)
            return &managers[i];
    REQUIRE(manager_count < COUNT_OF(managers), "harness", "the round has too many managers");
    if (manager_count == 0)
        machine_begin(random);
    test_gpus *gpus = &managers[manager_count++];
    *gpus = (test_gpus){.pool = pool};
    lp_cuda_options options = {.max_in_flight = rng_spread(random, 255)};
    options.module_cache = rng_one_in(random, 2);
    options.background_only = rng_one_in(random, 4);
    MUST(lp_cuda_create(pool->pool, &options, &gpus->cuda));
    if (!gpus_driver)
        gpus_driver = dlopen("libcuda.so.1", RTLD_NOW);
    lp_cuda_module *module;
    MUST(lp_cuda_module_create(gpus->cuda, kernels_fatbin, kernels_fatbin_size, NULL, &module));
    MUST(lp_cuda_module_kernel(module, "iota", &gpus->iota));
    MUST(lp_cuda_module_kernel(module, "affine", &gpus->affine));
    open_devices(gpus, module);
    void *pinned;
    MUST(lp_cuda_alloc_host(gpus->cuda, gpus->devices[0], MAX_CELLS * CELL_STRIDE, &pinned));
    gpus->pinned = pinned;
    return gpus;
}

void gpus_audit(void) {
    if (manager_count == 0)
        return;
    while (manager_count) {
        close_streams(&managers[manager_count - 1]);
        EXPECT(lp_cuda_destroy(managers[--manager_count].cuda), 0);
        watchdog_feed();
    }
    for (size_t id = 0; id < record_count(); id++)
        jobs[id] = NULL;
    machine_end();
}

/* ---- The kinds of task ---- */

static int barrier(job *self, lp_cuda_task_options *options, lp_task **out) {
    self->cell = 0;
    int device = self->first % 2 ? LP_CUDA_ANY : self->device;
    return lp_cuda_submit(self->gpus->cuda, device, NULL, NULL, options, out);
}

static int launch(job *self, lp_cuda_task_options *options, lp_task **out) {
    const job *source = self->source;
    uint32_t count = WORDS, factor = 3, term = self->first;
    lp_cuda_ptr input = source && source->device == self->device ? source->cell : 0;
    lp_cuda_arg iota[] = {LP_CUDA_ARG(self->cell), LP_CUDA_ARG(count), LP_CUDA_ARG(term)};
    lp_cuda_arg affine[] = {LP_CUDA_ARG(self->cell), LP_CUDA_ARG(input), LP_CUDA_ARG(count),
                            LP_CUDA_ARG(factor), LP_CUDA_ARG(term)};
    lp_cuda_launch_config config = {self->gpus->iota, {1}, {WORDS}, 0, iota, COUNT_OF(iota)};
    if (input) {
        config.kernel = self->gpus->affine;
        config.args = affine;
        config.arg_count = COUNT_OF(affine);
        self->first = source->first * factor + term;
        self->step = source->step * factor;
    }
    return lp_cuda_launch(self->gpus->cuda, self->device, &config, options, out);
}

static int upload(job *self, lp_cuda_task_options *options, lp_task **out) {
    for (uint32_t i = 0; i < WORDS; i++)
        self->host[i] = self->first + i * self->step;
    return lp_cuda_upload(self->gpus->cuda, self->device, self->cell, self->host, CELL_BYTES,
                          options, out);
}

static int copy(job *self, lp_cuda_task_options *options, lp_task **out) {
    const job *source = self->source;
    if (!source)
        return upload(self, options, out);
    self->first = source->first;
    self->step = source->step;
    return lp_cuda_copy(self->gpus->cuda, self->device, self->cell, source->device, source->cell,
                        CELL_BYTES, options, out);
}

static void check_download(void *arg, int status) {
    const job *self = arg;
    for (uint32_t i = 0; i < WORDS && status == 0; i++)
        REQUIRE(self->host[i << self->has_gaps] == self->source->first + i * self->source->step &&
                    (!self->has_gaps || self->host[2 * i + 1] == GAP),
                "visibility", "download %zu brought a wrong word %u", id_of(self->task), i);
    if (self->task->plan.cleanup)
        oracle_cleanup(self->task, status);
}

static int download(job *self, lp_cuda_task_options *options, lp_task **out) {
    if (!self->source)
        return launch(self, options, out);
    self->cell = 0;
    options->cleanup = check_download;
    options->cleanup_arg = self;
    return lp_cuda_download(self->gpus->cuda, self->source->device, self->host, self->source->cell,
                            CELL_BYTES, options, out);
}

/* ---- Copies of rows ---- */

static void spread_on_host(job *self) {
    self->has_gaps = true;
    for (uint32_t i = 0; i < 2 * WORDS; i++)
        self->host[i] = i % 2 ? GAP : self->first + i / 2 * self->step;
}

static int upload_rows(job *self, lp_cuda_task_options *options, lp_task **out) {
    spread_on_host(self);
    lp_cuda_rows rows = {sizeof(uint32_t), WORDS, .from_pitch = PITCH};
    return lp_cuda_upload_2d(self->gpus->cuda, self->device, self->cell, self->host, &rows, options,
                             out);
}

static int download_rows(job *self, lp_cuda_task_options *options, lp_task **out) {
    if (!self->source)
        return upload_rows(self, options, out);
    spread_on_host(self);
    self->cell = 0;
    options->cleanup = check_download;
    options->cleanup_arg = self;
    lp_cuda_rows rows = {sizeof(uint32_t), WORDS, .to_pitch = PITCH};
    return lp_cuda_download_2d(self->gpus->cuda, self->source->device, self->host,
                               self->source->cell, &rows, options, out);
}

/* For a task that the oracle does not know, and that a cancel of the caller's scope must not skip.
 * Release the group after the submission. */
static lp_cuda_task_options outside_any_scope(void) {
    lp_cuda_task_options options = {0};
    EXPECT(lp_scope_create(&(lp_scope_options){.independent = 1}, &options.group), 0);
    return options;
}

/* Gives the place of one more parent, which the oracle does not know of. */
static lp_task **add_parent(lp_cuda_task_options *options) {
    size_t count = options->after_count++;
    lp_task **after = round_alloc((count + 1) * sizeof(lp_task *));
    for (size_t i = 0; i < count; i++)
        after[i] = options->after[i];
    options->after = after;
    return &after[count];
}

/* Takes every second word of what a kernel has written behind this cell on some device. */
static int copy_rows(job *self, lp_cuda_task_options *options, lp_task **out) {
    const test_gpus *gpus = self->gpus;
    unsigned index = self->first % gpus->device_count;
    lp_cuda_ptr wide = gpus->cells[index] + self->number * CELL_STRIDE + CELL_BYTES;
    uint32_t count = 2 * WORDS;
    lp_cuda_arg args[] = {LP_CUDA_ARG(wide), LP_CUDA_ARG(count), LP_CUDA_ARG(self->first)};
    lp_cuda_launch_config config = {gpus->iota, {1}, {count}, 0, args, COUNT_OF(args)};
    lp_task **written = add_parent(options);
    const lp_cuda_task_options apart = outside_any_scope();
    MUST(lp_cuda_launch(gpus->cuda, gpus->devices[index], &config, &apart, written));
    lp_group_release(apart.group);
    self->step = 2;
    lp_cuda_rows rows = {sizeof(uint32_t), WORDS, .from_pitch = PITCH};
    int status = lp_cuda_copy_2d(gpus->cuda, self->device, self->cell, gpus->devices[index], wide,
                                 &rows, options, out);
    lp_release(*written);
    return status;
}

/* ---- The application's own calls ---- */

static job *job_of(const probe *task, const test_gpus *gpus) {
    job *found = task ? jobs[id_of(task)] : NULL;
    return found && found->gpus == gpus ? found : NULL;
}

static int enqueue_fill(void *arg, int device, lp_cuda_stream stream) {
    const job *self = arg;
    const task_plan *plan = &self->task->plan;
    EXPECT(device, self->device);
    REQUIRE(!peek(&self->task->sealed), "order", "callback %zu ran after it had counted as over",
            id_of(self->task));
    for (unsigned i = 0; i < plan->after_count; i++)
        if (plan->after[i] && !job_of(plan->after[i], self->gpus))
            oracle_reported(plan->after[i], 0);
    if (DRIVER(cuMemsetD32Async)(self->cell, self->first, WORDS, stream) != CUDA_SUCCESS)
        return LP_ERR_GPU;
    poke(&self->task->failed, plan->status != 0);
    return plan->status;
}

static int callback(job *self, lp_cuda_task_options *options, lp_task **out) {
    self->step = 0;
    return lp_cuda_submit(self->gpus->cuda, self->device, enqueue_fill, self, options, out);
}

static int fill(job *self, lp_cuda_task_options *options, lp_task **out) {
    self->step = 0;
    return lp_cuda_memset(self->gpus->cuda, self->device, self->cell, self->first, sizeof(uint32_t),
                          WORDS, options, out);
}

static void destroy_event(void *arg, int status) {
    (void)status;
    const job *self = arg;
    MUST(DRIVER(cuCtxPushCurrent)(self->gpus->contexts[self->device]));
    MUST(DRIVER(cuEventDestroy)(self->event));
    MUST(DRIVER(cuCtxPopCurrent)(&(CUcontext){0}));
}

/* A task of ours, the application's stream and a kernel write the cell in turn. The first has no
 * parents, since the submitter waits until it is enqueued. */
static int detour(job *self, lp_cuda_task_options *options, lp_task **out) {
    if (machine_faulty())
        return fill(self, options, out);
    lp_cuda *cuda = self->gpus->cuda;
    CUstream stream = self->gpus->streams[self->device];
    lp_task *first, **theirs = add_parent(options);
    const lp_cuda_task_options apart = outside_any_scope();
    MUST(lp_cuda_memset(cuda, self->device, self->cell, 0, 1, CELL_BYTES, &apart, &first));
    thread_state before = oracle_begin_wait(NULL, HELP_NONE); /* a wait may take the slot away */
    MUST(lp_cuda_stream_wait_task(cuda, self->device, stream, first));
    oracle_end_wait(before);
    lp_release(first);
    MUST(DRIVER(cuCtxPushCurrent)(self->gpus->contexts[self->device]));
    MUST(DRIVER(cuMemsetD32Async)(self->cell, self->first, WORDS, stream));
    if (self->first % 2)
        MUST(DRIVER(cuEventCreate)(&self->event, CU_EVENT_DISABLE_TIMING) ||
             DRIVER(cuEventRecord)(self->event, stream));
    MUST(DRIVER(cuCtxPopCurrent)(&(CUcontext){0}));
    lp_cuda_task_options destroying = {
        .cleanup = destroy_event, .cleanup_arg = self, .group = apart.group};
    MUST(self->event ? lp_cuda_task_from_event(cuda, self->device, self->event, &destroying, theirs)
                     : lp_cuda_task_from_stream(cuda, self->device, stream, &apart, theirs));
    lp_group_release(apart.group);

    job written = {.device = self->device, .cell = self->cell, .first = self->first};
    self->source = &written;
    int status = launch(self, options, out);
    self->source = NULL;
    lp_release(*theirs);
    return status;
}

/* ---- Tasks whose buffers follow them ---- */

static void find_donor(job *self) {
    const task_plan *plan = &self->task->plan;
    for (unsigned i = 0; i < plan->after_count && !self->donor; i++) {
        job *parent = job_of(plan->after[i], self->gpus);
        if (parent && parent->buffer && (!parent->handed_on || bump(&parent->heirs, 1) == 0))
            self->donor = parent;
    }
}

static void new_buffer(job *self) {
    for (uint32_t i = 0; i < WORDS; i++)
        self->host[i] = self->first + i * self->step;
    MUST(lp_cuda_buffer_create(self->gpus->cuda, self->host, CELL_BYTES, NULL, &self->buffer));
}

static void inherit_buffer(job *self) {
    self->buffer = self->donor->buffer;
    self->host = self->donor->host;
}

static int transform(job *self, lp_cuda_task_options *options, lp_task **out) {
    self->cell = 0;
    find_donor(self);
    if (self->donor && self->donor->handed_on)
        inherit_buffer(self);
    else
        new_buffer(self);
    const job *input = self->donor ? self->donor : self;
    uint32_t count = WORDS, factor = 3, term = self->first;
    self->first = input->first * factor + term;
    self->step = input->step * factor;
    lp_cuda_use uses[] = {{self->buffer, LP_CUDA_WRITE}, {input->buffer, LP_CUDA_READ}};
    lp_cuda_arg args[] = {LP_CUDA_BUFFER_ARG(self->buffer), LP_CUDA_BUFFER_ARG(input->buffer),
                          LP_CUDA_ARG(count), LP_CUDA_ARG(factor), LP_CUDA_ARG(term)};
    lp_cuda_launch_config config = {self->gpus->affine, {1}, {WORDS}, 0, args, COUNT_OF(args)};
    options->uses = uses;
    options->use_count = COUNT_OF(uses);
    return lp_cuda_launch(self->gpus->cuda, term % 2 ? LP_CUDA_ANY : self->device, &config, options,
                          out);
}

static int check_on_host(void *arg) {
    const job *self = arg, *donor = self->donor;
    oracle_reported(donor->task, 0);
    for (uint32_t i = 0; i < WORDS; i++) {
        REQUIRE(donor->host[i] == donor->first + i * donor->step, "visibility",
                "host task %zu found a wrong word %u", id_of(self->task), i);
        if (self->buffer)
            self->host[i] = self->first + i * self->step;
    }
    return 0;
}

static int visit_host(job *self, lp_cuda_task_options *options, lp_task **out) {
    find_donor(self);
    if (!self->donor)
        return transform(self, options, out);
    self->cell = 0;
    if (self->donor->handed_on)
        inherit_buffer(self);
    lp_cuda_use use = {self->donor->buffer, self->buffer ? LP_CUDA_READ_WRITE : LP_CUDA_READ};
    options->uses = &use;
    options->use_count = 1;
    return lp_cuda_submit_host(self->gpus->cuda, check_on_host, self, options, out);
}

/* ---- Submitting ---- */

static job *new_job(test_gpus *gpus, probe *task, unsigned cell, rng *random) {
    unsigned index = rng_range(random, 0, gpus->device_count - 1);
    job *self = round_alloc(sizeof *self);
    *self = (job){.task = task, .gpus = gpus, .device = gpus->devices[index], .step = 1};
    self->first = (uint32_t)rng_next(random) + cell;
    self->handed_on = rng_one_in(random, 2);
    self->number = cell;
    self->cell = gpus->cells[index] + cell * CELL_STRIDE;
    self->host = rng_one_in(random, 2) ? gpus->pinned + cell * CELL_STRIDE / sizeof(uint32_t)
                                       : round_alloc(CELL_STRIDE);
    for (unsigned i = 0; i < task->plan.after_count; i++) {
        const job *parent = job_of(task->plan.after[i], gpus);
        if (parent && parent->cell && (!self->source || rng_one_in(random, 2)))
            self->source = parent;
    }
    return jobs[id_of(task)] = self;
}

probe *gpus_submit(test_gpus *gpus, task_plan plan, uint64_t choice) {
    typedef int kind_fn(job *, lp_cuda_task_options *, lp_task **);
    static kind_fn *const kinds[] = {
        launch,     launch,   launch,  upload,    copy,        copy,          download,  download,
        download,   callback, barrier, transform, transform,   transform,     transform, visit_host,
        visit_host, fill,     detour,  detour,    upload_rows, download_rows, copy_rows};
    rng random = {choice};
    unsigned cell = bump(&gpus->cells_used, 1);
    kind_fn *kind = plan.status ? callback : kinds[rng_range(&random, 0, COUNT_OF(kinds) - 1)];
    plan.kind = PROBE_FOREIGN;
    plan.pool = gpus->pool;
    plan.units = plan.copy = 0;
    plan.timed = rng_one_in(&random, 8);
    plan.runs_ahead = true;
    plan.may_fail = machine_faulty() ? LP_ERR_GPU : 0;

    lp_task_options plain;
    probe *task = probe_prepare(&plan, &plain);
    lp_cuda_task_options options = {.after = plain.after,
                                    .after_count = plain.after_count,
                                    .cleanup = plain.cleanup,
                                    .cleanup_arg = task,
                                    .group = plain.group,
                                    .name = plain.name,
                                    .priority = plain.priority,
                                    .timed = plain.timed != 0};
    job *self = new_job(gpus, task, cell % MAX_CELLS, &random);
    lp_task *handle = NULL;
    MUST((cell < MAX_CELLS ? kind : barrier)(self, &options, plan.detached ? NULL : &handle));
    probe_adopt(task, handle);
    return task;
}

/* The user's module cache stays out of this. The manager's own memory still serves as one. */
__attribute__((constructor)) static void keep_modules_off_the_disk(void) {
    setenv("LP_CACHE_DIR", "/dev/null", 1);
}
