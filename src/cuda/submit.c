/* The calls that submit tasks: each checks its arguments and copies them into a job. */
#include "base/sized.h"
#include "cuda/manager.h"
#include "cuda/memory.h"
#include "cuda/module.h"
#include "cuda/plan.h"

#include <string.h>

/* What all the calls have in common. */
typedef struct submission {
    lp__gpu *gpu;
    lp_cuda_task_options options;
    lp__plan *plan; /* or NULL */
    lp_task **out;
} submission;

static int begin(submission *request, const lp_cuda_task_options *options, size_t options_size,
                 lp_task **out) {
    request->out = out;
    request->plan = NULL;
    return lp__cuda_pass(
        lp__read_sized(&request->options, sizeof request->options, options, options_size));
}

/* `out` may point into `after`, so it is not cleared at the start. */
static int end(lp_task **out, int status) {
    if (status && out)
        *out = NULL;
    return status;
}

/* The job takes over the plan. If there is no job, the plan is freed. */
static int create_job(const submission *request, int status, lp__job_kind kind,
                      lp__payload *payload, lp__job **out) {
    if (status == 0)
        status = lp__job_create(request->gpu, kind, &request->options, payload, out);
    if (status == 0)
        (*out)->plan = request->plan;
    else
        lp__plan_free(request->plan);
    return status;
}

static int check_no_arg(const submission *request) {
    if (request->options.arg_size)
        return lp__cuda_fail(LP_ERR_INVALID, 0,
                             "arg_size is only for lp_cuda_submit and lp_cuda_submit_host");
    return 0;
}

/* ---- Callbacks, on a stream or on the host ---- */

static int check_arg(const submission *request, const void *arg) {
    if (request->options.arg_size > LP_MAX_ARG_SIZE)
        return lp__cuda_fail(LP_ERR_LIMIT, 0, "arg_size is past LP_MAX_ARG_SIZE");
    if (request->options.arg_size && !arg)
        return lp__cuda_fail(LP_ERR_INVALID, 0, "`arg` is NULL, but arg_size is not 0");
    return 0;
}

/* `*arg` becomes what the callback is to get. */
static int create_callback(const submission *request, void **arg, lp__job **out) {
    size_t size = request->options.arg_size;
    lp__payload copy = {size, NULL};
    int status = create_job(request, check_arg(request, *arg), LP_JOB_CALLBACK, &copy, out);
    if (status)
        return status;
    if (size && *arg)
        *arg = memcpy(copy.bytes, *arg, size);
    if (!(*out)->cleanup_arg)
        (*out)->cleanup_arg = *arg;
    return 0;
}

static int submit_callback(const submission *request, lp_cuda_fn *enqueue, void *arg) {
    lp__job *job;
    int status = create_callback(request, &arg, &job);
    if (status)
        return status;
    job->callback = (lp__callback){enqueue, arg};
    return lp__job_submit(job, &request->options, request->out);
}

int lp_cuda_submit_sized(lp_cuda *cuda, int device, lp_cuda_fn *enqueue, void *arg,
                         const lp_cuda_task_options *options, size_t options_size, lp_task **out) {
    submission request;
    int status = begin(&request, options, options_size, out);
    if (status == 0)
        status = lp__plan_create(cuda, device, &request.options, NULL, NULL, &request.gpu,
                                 &request.plan);
    return end(out, status ? status : submit_callback(&request, enqueue, arg));
}

int lp_cuda_submit_host_sized(lp_cuda *cuda, lp_fn *run, void *arg,
                              const lp_cuda_task_options *options, size_t options_size,
                              lp_task **out) {
    submission request;
    lp__job *guest;
    int status = begin(&request, options, options_size, out);
    if (status == 0)
        status = lp__plan_create_on_host(cuda, &request.options, &request.gpu, &request.plan);
    if (status == 0)
        status = create_callback(&request, &arg, &guest);
    if (status)
        return end(out, status);
    guest->host = (lp__host_call){run, arg};
    return end(out, lp__guest_submit(guest, &request.options, out));
}

/* ---- Kernels ---- */

static int check_extent(const lp__gpu *gpu, const char *what, unsigned extent[3],
                        const int limit[3]) {
    if (extent[0] == 0)
        return lp__cuda_fail(LP_ERR_INVALID, 0, "%s[0] is 0", what);
    for (int i = 0; i < 3; i++) {
        extent[i] += extent[i] == 0;
        if (extent[i] > (unsigned)limit[i])
            return lp__cuda_fail(LP_ERR_LIMIT, 0, "%s[%d] is %u, and GPU %d takes %d at most", what,
                                 i, extent[i], gpu->index, limit[i]);
    }
    return 0;
}

static int check_shape(const lp__gpu *gpu, void *launch) {
    lp_cuda_launch_config *config = launch;
    const lp__limits *limits = &gpu->limits;
    int status = check_extent(gpu, "grid", config->grid, limits->grid);
    if (status == 0)
        status = check_extent(gpu, "block", config->block, limits->block);
    if (status)
        return status;
    uint64_t threads = (uint64_t)config->block[0] * config->block[1] * config->block[2];
    if (threads > (uint64_t)limits->threads)
        return lp__cuda_fail(LP_ERR_LIMIT, 0,
                             "a block has %llu threads, and GPU %d takes %d at most",
                             (unsigned long long)threads, gpu->index, limits->threads);
    if (config->shared > (size_t)limits->shared)
        return lp__cuda_fail(LP_ERR_LIMIT, 0, "`shared` is %zu, and GPU %d takes %d at most",
                             config->shared, gpu->index, limits->shared);
    return 0;
}

static size_t padded(size_t size) {
    return (size + sizeof(void *) - 1) & ~(sizeof(void *) - 1);
}

/* NULL unless the argument stands for one of the task's buffers. */
static lp__claim *claim_of(const lp_cuda_arg *arg, const lp__plan *plan) {
    return arg->size == 0 ? lp__plan_claim(plan, arg->value) : NULL;
}

/* The payload holds a pointer to each value, their sizes, and the values. */
static int measure_args(const lp_cuda_launch_config *config, const lp__plan *plan,
                        size_t *payload) {
    if (config->arg_count > LP_CUDA_MAX_ARGS)
        return lp__cuda_fail(LP_ERR_LIMIT, 0, "arg_count is past LP_CUDA_MAX_ARGS");
    if (config->arg_count && !config->args)
        return lp__cuda_fail(LP_ERR_INVALID, 0, "`args` is NULL, but arg_count is not 0");
    *payload = config->arg_count * sizeof(void *) + padded(config->arg_count * sizeof(uint16_t));
    size_t room = LP_CUDA_MAX_ARG_BYTES;
    for (size_t i = 0; i < config->arg_count; i++) {
        const lp_cuda_arg *arg = &config->args[i];
        size_t size = claim_of(arg, plan) ? sizeof(lp_cuda_ptr) : arg->size;
        if (!arg->value || size == 0)
            return lp__cuda_fail(LP_ERR_INVALID, 0,
                                 "args[%zu] has no value or no size, and is no buffer in `uses`",
                                 i);
        if (size > room)
            return lp__cuda_fail(LP_ERR_LIMIT, 0, "the arguments are past LP_CUDA_MAX_ARG_BYTES");
        room -= size;
        *payload += padded(arg->size);
    }
    return 0;
}

static void copy_launch(lp__launch *launch, const lp_cuda_launch_config *config,
                        const lp__plan *plan, void *payload) {
    launch->kernel = config->kernel;
    memcpy(launch->grid, config->grid, sizeof launch->grid);
    memcpy(launch->block, config->block, sizeof launch->block);
    launch->shared = (unsigned)config->shared;
    launch->count = (unsigned)config->arg_count;
    launch->values = payload;
    launch->sizes = (uint16_t *)(launch->values + launch->count);
    char *value = (char *)launch->sizes + padded(launch->count * sizeof *launch->sizes);
    for (unsigned i = 0; i < launch->count; i++) {
        const lp_cuda_arg *arg = &config->args[i];
        lp__claim *claim = claim_of(arg, plan);
        launch->values[i] = claim ? &claim->address : memcpy(value, arg->value, arg->size);
        launch->sizes[i] = (uint16_t)(claim ? sizeof claim->address : arg->size);
        value += padded(arg->size);
    }
}

static int read_config(const lp_cuda *cuda, lp_cuda_launch_config *config,
                       const lp_cuda_launch_config *theirs, size_t size) {
    int status = lp__read_sized(config, sizeof *config, theirs, size);
    if (status)
        return lp__cuda_pass(status);
    if (!config->kernel || lp__kernel_manager(config->kernel) != cuda)
        return lp__cuda_fail(LP_ERR_INVALID, 0, "the launch has no kernel of this manager");
    return 0;
}

int lp_cuda_launch_sized(lp_cuda *cuda, int device, const lp_cuda_launch_config *theirs,
                         size_t config_size, const lp_cuda_task_options *options,
                         size_t options_size, lp_task **out) {
    submission request;
    lp_cuda_launch_config config;
    lp__payload args = {0};
    lp__job *job;
    int status = begin(&request, options, options_size, out);
    if (status == 0)
        status = lp__cuda_check(cuda);
    if (status == 0)
        status = check_no_arg(&request);
    if (status == 0)
        status = read_config(cuda, &config, theirs, config_size);
    if (status == 0)
        status = lp__plan_create(cuda, device, &request.options, check_shape, &config, &request.gpu,
                                 &request.plan);
    if (status == 0)
        status = measure_args(&config, request.plan, &args.size);
    status = create_job(&request, status, LP_JOB_KERNEL, &args, &job);
    if (status)
        return end(out, status);
    copy_launch(&job->launch, &config, job->plan, args.bytes);
    lp__kernel_retain(config.kernel);
    return end(out, lp__job_submit(job, &request.options, out));
}

/* ---- Copies ---- */

static int begin_copy(submission *request, lp_cuda *cuda, int device,
                      const lp_cuda_task_options *options, size_t options_size, lp_task **out) {
    int status = begin(request, options, options_size, out);
    if (status == 0 && (device == LP_CUDA_ANY || lp__options_need_plan(&request->options)))
        return lp__cuda_fail(LP_ERR_INVALID, 0,
                             "a copy names its device, and has no uses or needs");
    return status ? status : lp__cuda_use(cuda, device, &request->gpu);
}

static int submit_transfer(const submission *request, lp__job_kind kind, char *host,
                           lp_cuda_ptr device, size_t size) {
    int status = check_no_arg(request);
    if (status || size == 0)
        return status ? status : submit_callback(request, NULL, NULL);
    bool pinned = false;
    lp__job *job;
    status = lp__blocks_check_device(request->gpu, device, size);
    if (status == 0)
        status = lp__blocks_check_host(request->gpu->cuda, host, size, &pinned);
    if (status == 0)
        status = lp__job_create(request->gpu, kind, &request->options, NULL, &job);
    if (status)
        return status;
    job->transfer = (lp__transfer){.host = host, .device = device, .size = size};
    job->route = pinned ? LP_ROUTE_DIRECT : LP_ROUTE_UNPINNED;
    return lp__job_submit(job, &request->options, request->out);
}

int lp_cuda_upload_sized(lp_cuda *cuda, int device, lp_cuda_ptr to, const void *from, size_t size,
                         const lp_cuda_task_options *options, size_t options_size, lp_task **out) {
    submission request;
    int status = begin_copy(&request, cuda, device, options, options_size, out);
    return end(out,
               status ? status : submit_transfer(&request, LP_JOB_UPLOAD, (char *)from, to, size));
}

int lp_cuda_download_sized(lp_cuda *cuda, int device, void *to, lp_cuda_ptr from, size_t size,
                           const lp_cuda_task_options *options, size_t options_size,
                           lp_task **out) {
    submission request;
    int status = begin_copy(&request, cuda, device, options, options_size, out);
    return end(out, status ? status : submit_transfer(&request, LP_JOB_DOWNLOAD, to, from, size));
}

static int submit_copy(const submission *request, const lp__device_copy *copy) {
    int status = lp__blocks_check_device(request->gpu, copy->to, copy->size);
    if (status == 0)
        status = lp__blocks_check_device(copy->source, copy->from, copy->size);
    if (status)
        return status;
    if (copy->source == request->gpu && copy->to < copy->from + copy->size &&
        copy->from < copy->to + copy->size)
        return lp__cuda_fail(LP_ERR_INVALID, 0, "the two ranges of the copy overlap");
    lp__job *job;
    status = lp__job_create(request->gpu, LP_JOB_COPY, &request->options, NULL, &job);
    if (status)
        return status;
    job->copy = *copy;
    return lp__job_submit(job, &request->options, request->out);
}

int lp_cuda_copy_sized(lp_cuda *cuda, int to_device, lp_cuda_ptr to, int from_device,
                       lp_cuda_ptr from, size_t size, const lp_cuda_task_options *options,
                       size_t options_size, lp_task **out) {
    submission request;
    lp__device_copy copy = {.to = to, .from = from, .size = size};
    int status = begin_copy(&request, cuda, to_device, options, options_size, out);
    if (status == 0)
        status = check_no_arg(&request);
    if (status == 0)
        status = lp__cuda_use(cuda, from_device, &copy.source);
    if (status == 0)
        status = size ? submit_copy(&request, &copy) : submit_callback(&request, NULL, NULL);
    return end(out, status);
}
