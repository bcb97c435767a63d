/* The calls that submit tasks: each checks its arguments and copies them into a job. */
#include "base/sized.h"
#include "cuda/interop.h"
#include "cuda/manager.h"
#include "cuda/memory/blocks.h"
#include "cuda/module/module.h"
#include "cuda/placement/host.h"
#include "cuda/placement/needs.h"
#include "cuda/placement/order.h"
#include "cuda/plan/record.h"
#include "cuda/stream/copy.h"
#include "cuda/task.h"

#include <string.h>

/* What all the calls have in common. */
typedef struct submission {
    lp__gpu *gpu;
    lp_cuda_task_options options;
    lp__needs *needs; /* or NULL */
    lp_task **out;
} submission;

static int begin(submission *request, const lp_cuda_task_options *options, size_t options_size,
                 lp_task **out) {
    request->out = out;
    request->gpu = NULL;
    request->needs = NULL;
    return lp__cuda_pass(
        lp__read_sized(&request->options, sizeof request->options, options, options_size));
}

/* `out` may point into `after`, so it is not cleared at the start. */
static int end(lp_task **out, int status) {
    if (status && out)
        *out = NULL;
    return status;
}

/* The job takes over the needs. If there is no job, they are freed. */
static int create_job(const submission *request, int status, lp__job_kind kind,
                      lp__payload *payload, lp__job **out) {
    if (status == 0)
        status = lp__job_create(request->gpu, kind, &request->options, payload, out);
    if (status == 0)
        (*out)->needs = request->needs;
    else
        lp__needs_free(request->needs);
    return status;
}

/* `given` is as for lp__job_record. */
static LP_RARE int submit_special_job(const submission *request, lp__job *job, const void *given) {
    const lp_cuda_task_options *options = &request->options;
    if (options->plan)
        return lp__job_record(job, options, given, request->out);
    lp__job_submit_fn *submit = job->needs->on_host ? lp__host_submit : lp__job_submit;
    return job->needs->ordered ? lp__order_submit(job, options, submit, request->out)
                               : submit(job, options, request->out);
}

static inline int submit_job(const submission *request, lp__job *job, const void *given) {
    return request->options.plan || request->needs
               ? submit_special_job(request, job, given)
               : lp__job_submit(job, &request->options, request->out);
}

static int check_no_arg(const submission *request) {
    if (request->options.arg_size)
        return LP_INVALID("arg_size is only for lp_cuda_submit and lp_cuda_submit_host");
    return 0;
}

static int check_arg(const submission *request, const void *arg) {
    if (request->options.arg_size > LP_MAX_ARG_SIZE)
        return LP_PAST_LIMIT("arg_size is past LP_MAX_ARG_SIZE");
    if (request->options.arg_size && !arg)
        return LP_INVALID("`arg` is NULL, but arg_size is not 0");
    return 0;
}

static int create_callback(const submission *request, void *arg, lp__job **out) {
    size_t size = request->options.arg_size;
    lp__payload copy = {size, NULL};
    int status = create_job(request, check_arg(request, arg), LP_JOB_CALLBACK, &copy, out);
    if (status)
        return status;
    (*out)->callback.arg = size && arg ? memcpy(copy.bytes, arg, size) : arg;
    if (!(*out)->cleanup_arg)
        (*out)->cleanup_arg = (*out)->callback.arg;
    return 0;
}

static int submit_callback(const submission *request, lp_cuda_fn *enqueue, void *arg) {
    lp__job *job;
    int status = create_callback(request, arg, &job);
    if (status)
        return status;
    job->callback.enqueue = enqueue;
    return submit_job(request, job, arg);
}

int lp_cuda_submit_sized(lp_cuda *cuda, int device, lp_cuda_fn *enqueue, void *arg,
                         const lp_cuda_task_options *options, size_t options_size, lp_task **out) {
    submission request;
    int status = begin(&request, options, options_size, out);
    if (status == 0)
        status = lp__needs_create(cuda, device, &request.options, NULL, NULL, &request.gpu,
                                  &request.needs);
    return end(out, status ? status : submit_callback(&request, enqueue, arg));
}

int lp_cuda_submit_host_sized(lp_cuda *cuda, lp_fn *run, void *arg,
                              const lp_cuda_task_options *options, size_t options_size,
                              lp_task **out) {
    submission request;
    lp__job *job;
    int status = begin(&request, options, options_size, out);
    if (status == 0)
        status = lp__needs_create_on_host(cuda, &request.options, &request.gpu, &request.needs);
    if (status == 0)
        status = create_callback(&request, arg, &job);
    if (status)
        return end(out, status);
    job->callback.run = run;
    return end(out, submit_special_job(&request, job, arg));
}

static LP_RARE int refuse_extent(const lp__gpu *gpu, const char *what, const unsigned extent[3],
                                 const int limit[3]) {
    if (extent[0] == 0)
        return LP_INVALID("%s[0] is 0", what);
    int i = extent[0] > (unsigned)limit[0] ? 0 : extent[1] > (unsigned)limit[1] ? 1 : 2;
    return LP_PAST_LIMIT("%s[%d] is %u, and GPU %d takes %d at most", what, i, extent[i],
                         gpu->index, limit[i]);
}

static bool is_within(const unsigned extent[3], const int limit[3]) {
    return extent[0] - 1 < (unsigned)limit[0] && extent[1] <= (unsigned)limit[1] &&
           extent[2] <= (unsigned)limit[2];
}

static int check_shape(const lp__gpu *gpu, void *launch) {
    const lp_cuda_launch_config *config = launch;
    if (!is_within(config->grid, gpu->max_grid))
        return refuse_extent(gpu, "grid", config->grid, gpu->max_grid);
    if (!is_within(config->block, gpu->max_block))
        return refuse_extent(gpu, "block", config->block, gpu->max_block);
    uint64_t threads = (uint64_t)config->block[0] * config->block[1] * config->block[2];
    if (threads > (uint64_t)gpu->max_threads)
        return LP_PAST_LIMIT("a block has %llu threads, and GPU %d takes %d at most",
                             (unsigned long long)threads, gpu->index, gpu->max_threads);
    if (config->shared > (size_t)gpu->max_shared)
        return LP_PAST_LIMIT("`shared` is %zu, and GPU %d takes %d at most", config->shared,
                             gpu->index, gpu->max_shared);
    return 0;
}

static size_t padded(size_t size) {
    return (size + sizeof(void *) - 1) & ~(sizeof(void *) - 1);
}

/* A kernel that took a buffer's handle for an address would ruin the context. */
static bool is_buffer_handle(lp_cuda_arg arg, const lp__needs *needs) {
    const void *handle;
    if (!needs || arg.size != sizeof handle)
        return false;
    memcpy(&handle, arg.value, sizeof handle);
    return lp__needs_claim(needs, handle) != NULL;
}

/* The payload holds a pointer to each value, their sizes, and the values. An argument of size 0
 * stands for one of the task's buffers. */
static int measure_args(const lp_cuda_launch_config *config, const lp__needs *needs,
                        size_t *payload) {
    const lp_cuda_arg *args = config->args;
    size_t count = config->arg_count, room = LP_CUDA_MAX_ARG_BYTES, values = 0;
    if (count > LP_CUDA_MAX_ARGS)
        return LP_PAST_LIMIT("arg_count is past LP_CUDA_MAX_ARGS");
    if (count && !args)
        return LP_INVALID("`args` is NULL, but arg_count is not 0");
    for (size_t i = 0; i < count; i++) {
        size_t size = args[i].size;
        values += padded(size);
        if (size == 0 && lp__needs_claim(needs, args[i].value))
            size = sizeof(lp_cuda_ptr);
        if (!args[i].value || size == 0)
            return LP_INVALID("args[%zu] has no value or no size, and is no buffer in `uses`", i);
        if (is_buffer_handle(args[i], needs))
            return LP_INVALID("args[%zu] is a buffer's handle; give it as LP_CUDA_BUFFER_ARG", i);
        if (size > room)
            return LP_PAST_LIMIT("the arguments are past LP_CUDA_MAX_ARG_BYTES");
        room -= size;
    }
    *payload = count * sizeof(void *) + padded(count * sizeof(uint16_t)) + values;
    return 0;
}

/* Nearly every argument has one of two sizes, for which the copy is one instruction. */
static void *copy_value(void *to, lp_cuda_arg arg) {
    return arg.size == 8   ? memcpy(to, arg.value, 8)
           : arg.size == 4 ? memcpy(to, arg.value, 4)
                           : memcpy(to, arg.value, arg.size);
}

static void copy_launch(lp__launch *launch, const lp_cuda_launch_config *config,
                        const lp__needs *needs, void *payload) {
    const lp_cuda_arg *args = config->args;
    size_t count = config->arg_count;
    void **values = payload;
    uint16_t *sizes = (uint16_t *)(values + count);
    launch->kernel = config->kernel;
    launch->name = lp__kernel_name(config->kernel);
    memcpy(launch->grid, config->grid, sizeof launch->grid);
    memcpy(launch->block, config->block, sizeof launch->block);
    launch->shared = (unsigned)config->shared;
    launch->count = (unsigned)count;
    launch->values = values;
    launch->sizes = sizes;
    char *value = (char *)sizes + padded(count * sizeof *sizes);
    for (size_t i = 0; i < count; i++) {
        lp_cuda_arg arg = args[i];
        sizes[i] = (uint16_t)(arg.size ? arg.size : sizeof(lp_cuda_ptr));
        values[i] = arg.size ? copy_value(value, arg) : &lp__needs_claim(needs, arg.value)->address;
        value += padded(arg.size);
    }
}

static int read_config(const lp_cuda *cuda, lp_cuda_launch_config *config,
                       const lp_cuda_launch_config *theirs, size_t size) {
    int status = lp__read_sized(config, sizeof *config, theirs, size);
    if (status)
        return lp__cuda_pass(status);
    if (!config->kernel || lp__kernel_manager(config->kernel) != cuda)
        return LP_INVALID("the launch has no kernel of this manager");
    for (int i = 1; i < 3; i++) {
        config->grid[i] += config->grid[i] == 0;
        config->block[i] += config->block[i] == 0;
    }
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
        status = lp__needs_create(cuda, device, &request.options, check_shape, &config,
                                  &request.gpu, &request.needs);
    if (status == 0)
        status = measure_args(&config, request.needs, &args.size);
    status = create_job(&request, status, LP_JOB_KERNEL, &args, &job);
    if (status)
        return end(out, status);
    copy_launch(&job->launch, &config, job->needs, args.bytes);
    lp__kernel_retain(config.kernel);
    return end(out, submit_job(&request, job, config.args));
}

static int begin_copy(submission *request, lp_cuda *cuda, int device,
                      const lp_cuda_task_options *theirs, size_t options_size, lp_task **out) {
    const lp_cuda_task_options *options = &request->options;
    int status = begin(request, theirs, options_size, out);
    if (status == 0 && (device == LP_CUDA_ANY || options->uses || options->use_count ||
                        options->min_memory || options->min_capability))
        return LP_INVALID("a copy or a memset names its device, and has no uses or needs");
    if (status == 0)
        status = lp__cuda_use(cuda, device, &request->gpu);
    return status ? status : check_no_arg(request);
}

/* Fills in the pitches, and makes one row of rows that have no gaps. Nothing to copy is no row. */
static int read_rows(lp_cuda_rows *rows, const lp_cuda_rows *theirs) {
    if (!theirs)
        return LP_INVALID("`rows` is NULL");
    size_t width = theirs->width, height = width ? theirs->height : 0;
    *rows = (lp_cuda_rows){width, height, theirs->to_pitch ? theirs->to_pitch : width,
                           theirs->from_pitch ? theirs->from_pitch : width};
    if (rows->to_pitch < width || rows->from_pitch < width)
        return LP_INVALID("a pitch is less than the width of %zu bytes", width);
    size_t pitch = rows->to_pitch > rows->from_pitch ? rows->to_pitch : rows->from_pitch;
    if (height > 1 && pitch > (SIZE_MAX - width) / (height - 1))
        return LP_INVALID("%zu rows with a pitch of %zu bytes wrap around", height, pitch);
    if (height > 1 && pitch == width)
        *rows = lp__one_row(width * height);
    return 0;
}

static int submit_transfer(const submission *request, lp__job_kind kind, char *host,
                           lp_cuda_ptr device, const lp_cuda_rows *theirs) {
    lp_cuda_rows rows = {0};
    int status = read_rows(&rows, theirs);
    if (status || rows.height == 0)
        return status ? status : submit_callback(request, NULL, NULL);
    lp__job *job;
    status = lp__transfer_create(request->gpu, kind, &request->options, host, device, rows, &job);
    return status ? status : submit_job(request, job, NULL);
}

int lp_cuda_upload_2d_sized(lp_cuda *cuda, int device, lp_cuda_ptr to, const void *from,
                            const lp_cuda_rows *rows, const lp_cuda_task_options *options,
                            size_t options_size, lp_task **out) {
    submission request;
    int status = begin_copy(&request, cuda, device, options, options_size, out);
    return end(out,
               status ? status : submit_transfer(&request, LP_JOB_UPLOAD, (char *)from, to, rows));
}

int lp_cuda_download_2d_sized(lp_cuda *cuda, int device, void *to, lp_cuda_ptr from,
                              const lp_cuda_rows *rows, const lp_cuda_task_options *options,
                              size_t options_size, lp_task **out) {
    submission request;
    int status = begin_copy(&request, cuda, device, options, options_size, out);
    return end(out, status ? status : submit_transfer(&request, LP_JOB_DOWNLOAD, to, from, rows));
}

/* Two rectangles of one picture may lie side by side, so this compares their rows, in order. */
static bool overlaps(const lp__device_copy *copy) {
    const lp_cuda_rows *rows = &copy->rows;
    if (copy->to >= copy->from + lp__rows_span(rows, rows->from_pitch) ||
        copy->from >= copy->to + lp__rows_span(rows, rows->to_pitch))
        return false;
    for (size_t i = 0, k = 0; i < rows->height && k < rows->height;) {
        lp_cuda_ptr to = copy->to + i * rows->to_pitch, from = copy->from + k * rows->from_pitch;
        if ((to < from ? from - to : to - from) < rows->width)
            return true;
        ++*(to < from ? &i : &k);
    }
    return false;
}

static int submit_copy(const submission *request, const lp__device_copy *copy) {
    const lp_cuda_rows *rows = &copy->rows;
    int status =
        lp__blocks_check_device(request->gpu, copy->to, lp__rows_span(rows, rows->to_pitch));
    if (status == 0)
        status = lp__blocks_check_device(copy->source, copy->from,
                                         lp__rows_span(rows, rows->from_pitch));
    if (status)
        return status;
    if (copy->source == request->gpu && overlaps(copy))
        return LP_INVALID("the two ranges of the copy overlap");
    lp__job *job;
    status = lp__copy_create(request->gpu, &request->options, *copy, &job);
    return status ? status : submit_job(request, job, NULL);
}

int lp_cuda_copy_2d_sized(lp_cuda *cuda, int to_device, lp_cuda_ptr to, int from_device,
                          lp_cuda_ptr from, const lp_cuda_rows *rows,
                          const lp_cuda_task_options *options, size_t options_size, lp_task **out) {
    submission request;
    lp__device_copy copy = {.to = to, .from = from};
    int status = begin_copy(&request, cuda, to_device, options, options_size, out);
    if (status == 0)
        status = lp__cuda_use(cuda, from_device, &copy.source);
    if (status == 0)
        status = read_rows(&copy.rows, rows);
    if (status == 0)
        status =
            copy.rows.height ? submit_copy(&request, &copy) : submit_callback(&request, NULL, NULL);
    return end(out, status);
}

int lp_cuda_upload_sized(lp_cuda *cuda, int device, lp_cuda_ptr to, const void *from, size_t size,
                         const lp_cuda_task_options *options, size_t options_size, lp_task **out) {
    lp_cuda_rows row = lp__one_row(size);
    return lp_cuda_upload_2d_sized(cuda, device, to, from, &row, options, options_size, out);
}

int lp_cuda_download_sized(lp_cuda *cuda, int device, void *to, lp_cuda_ptr from, size_t size,
                           const lp_cuda_task_options *options, size_t options_size,
                           lp_task **out) {
    lp_cuda_rows row = lp__one_row(size);
    return lp_cuda_download_2d_sized(cuda, device, to, from, &row, options, options_size, out);
}

int lp_cuda_copy_sized(lp_cuda *cuda, int to_device, lp_cuda_ptr to, int from_device,
                       lp_cuda_ptr from, size_t size, const lp_cuda_task_options *options,
                       size_t options_size, lp_task **out) {
    lp_cuda_rows row = lp__one_row(size);
    return lp_cuda_copy_2d_sized(cuda, to_device, to, from_device, from, &row, options,
                                 options_size, out);
}

static int check_element(lp_cuda_ptr to, uint32_t value, size_t size, size_t count) {
    if (size != 1 && size != 2 && size != 4)
        return LP_INVALID("element_size is %zu, and must be 1, 2 or 4", size);
    if ((uint64_t)value >> 8 * size)
        return LP_INVALID("the value %#x does not fit in %zu bytes", (unsigned)value, size);
    if (to % size)
        return LP_INVALID("address %#llx is no multiple of element_size", to);
    return count > SIZE_MAX / size ? LP_INVALID("%zu elements wrap around", count) : 0;
}

static int submit_fill(const submission *request, lp__fill fill) {
    lp__job *job;
    int status = lp__blocks_check_device(request->gpu, fill.to, fill.count * fill.element_size);
    status = create_job(request, status, LP_JOB_MEMSET, NULL, &job);
    if (status)
        return status;
    job->fill = fill;
    return submit_job(request, job, NULL);
}

int lp_cuda_memset_sized(lp_cuda *cuda, int device, lp_cuda_ptr to, uint32_t value,
                         size_t element_size, size_t count, const lp_cuda_task_options *options,
                         size_t options_size, lp_task **out) {
    submission request;
    int status = begin_copy(&request, cuda, device, options, options_size, out);
    if (status == 0)
        status = check_element(to, value, element_size, count);
    if (status == 0)
        status = count ? submit_fill(&request, (lp__fill){to, count, value, (uint32_t)element_size})
                       : submit_callback(&request, NULL, NULL);
    return end(out, status);
}

static int begin_import(submission *request, lp_cuda *cuda, int device,
                        const lp_cuda_task_options *theirs, size_t options_size, lp_task **out) {
    const lp_cuda_task_options *options = &request->options;
    int status = begin(request, theirs, options_size, out);
    if (status == 0 && options->plan)
        return LP_INVALID("the application's work cannot be recorded; make it a parent of the run");
    if (status == 0 && (options->after_count || options->arg_size || options->use_count ||
                        options->min_memory || options->min_capability || options->timed))
        return LP_INVALID(
            "the application's work takes only a cleanup, a group, a name and a priority");
    return status ? status : lp__cuda_use(cuda, device, &request->gpu);
}

int lp_cuda_task_from_stream_sized(lp_cuda *cuda, int device, lp_cuda_stream stream,
                                   const lp_cuda_task_options *options, size_t options_size,
                                   lp_task **out) {
    submission request;
    int status = begin_import(&request, cuda, device, options, options_size, out);
    return end(out,
               status ? status : lp__import_stream(request.gpu, stream, &request.options, out));
}

int lp_cuda_task_from_event_sized(lp_cuda *cuda, int device, lp_cuda_event event,
                                  const lp_cuda_task_options *options, size_t options_size,
                                  lp_task **out) {
    submission request;
    int status = begin_import(&request, cuda, device, options, options_size, out);
    return end(out, status ? status : lp__import_event(request.gpu, event, &request.options, out));
}
