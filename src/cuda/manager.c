#include "cuda/manager.h"

#include "base/alloc.h"
#include "base/container.h"
#include "base/os/descriptor.h"
#include "base/os/thread.h"
#include "base/process.h"
#include "base/sized.h"
#include "cuda/driver/device.h"
#include "cuda/driver/fault.h"
#include "cuda/driver/nvtx.h"
#include "cuda/memory/blocks.h"
#include "cuda/memory/buffer.h"
#include "cuda/module/folder.h"
#include "cuda/module/module.h"
#include "cuda/plan/graph.h"
#include "cuda/plan/plan.h"
#include "cuda/stream/direct.h"
#include "cuda/stream/poller.h"
#include "cuda/stream/stream.h"
#include "cuda/stream/submit_thread.h"
#include "cuda/stream/visit.h"
#include "pool/layer.h"

static int check_device(const lp_cuda *cuda, int device) {
    int status = lp__cuda_check(cuda);
    if (status == 0 && (device < 0 || device >= cuda->gpu_count))
        return LP_INVALID("there is no GPU %d; they count from 0 to %d", device,
                          cuda->gpu_count - 1);
    return status;
}

static LP_RARE int start_threads(lp__gpu *gpu) {
    void *(*const mains[])(void *) = {lp__submit_thread_main, lp__poller_main};
    pthread_mutex_lock(&gpu->cuda->shared.lock);
    while (gpu->threads < 2 && lp__thread_start(&gpu->thread[gpu->threads], LP_DEFAULT_STACK_SIZE,
                                                mains[gpu->threads], gpu))
        gpu->threads++;
    bool started = gpu->threads == 2;
    lp__store(&gpu->started, started, LP_RELAXED);
    pthread_mutex_unlock(&gpu->cuda->shared.lock);
    return started ? 0 : lp__cuda_pass(LP_ERR_THREAD);
}

int lp__cuda_use(lp_cuda *cuda, int device, lp__gpu **out) {
    int status = check_device(cuda, device);
    if (status)
        return status;
    lp__gpu *gpu = *out = &cuda->gpus[device];
    if (gpu->info.prohibited)
        return lp__cuda_fail(LP_ERR_NO_GPU, 0, "the compute mode of GPU %d prohibits its use",
                             device);
    if (lp__load(&cuda->stopping, LP_RELAXED))
        return lp__cuda_fail(LP_ERR_CLOSED, 0, "the manager is being destroyed");
    /* Nothing is published: the threads meet their callers through the injector and locks. */
    return lp__load(&gpu->started, LP_RELAXED) ? 0 : start_threads(gpu);
}

int lp_cuda_devices(lp_cuda *cuda) {
    int status = lp__cuda_check(cuda);
    return status ? status : cuda->gpu_count;
}

int lp_cuda_device_info_sized(lp_cuda *cuda, int device, lp_cuda_info *out, size_t size) {
    int status = check_device(cuda, device);
    if (status)
        return status;
    if (!out)
        return LP_INVALID("`out` is NULL");
    lp__write_sized(out, size, &cuda->gpus[device].info, sizeof *out);
    return 0;
}

static int allocate_for_caller(lp_cuda *cuda, int device, lp__block_kind kind, size_t size,
                               uint64_t *out) {
    if (!out || size == 0)
        return LP_INVALID("`size` is 0 or `out` is NULL");
    lp__gpu *gpu;
    int status = lp__cuda_use(cuda, device, &gpu);
    return status ? status : lp__blocks_alloc(gpu, kind, size, out);
}

int lp_cuda_alloc(lp_cuda *cuda, int device, size_t size, lp_cuda_ptr *out) {
    uint64_t base = 0;
    int status = allocate_for_caller(cuda, device, LP_BLOCK_DEVICE, size, out ? &base : NULL);
    if (out)
        *out = base;
    return status;
}

int lp_cuda_alloc_host(lp_cuda *cuda, int device, size_t size, void **out) {
    uint64_t base = 0;
    int status = allocate_for_caller(cuda, device, LP_BLOCK_HOST, size, out ? &base : NULL);
    if (out)
        *out = (void *)(uintptr_t)base;
    return status;
}

int lp_cuda_pin(lp_cuda *cuda, int device, void *memory, size_t size) {
    lp__gpu *gpu;
    int status = lp__blocks_check_span("host", (uintptr_t)memory, size);
    if (status == 0)
        status = lp__cuda_use(cuda, device, &gpu);
    return status ? status : lp__blocks_pin(gpu, memory, size);
}

int lp_cuda_trim(lp_cuda *cuda, int device) {
    int status = check_device(cuda, device);
    if (status == 0)
        status = lp__cuda_healthy(cuda);
    if (status)
        return status;
    lp__modules_trim(&cuda->gpus[device]);
    lp__blocks_reclaim(&cuda->gpus[device]);
    return 0;
}

static int use_for_module(const lp_cuda_module *module, int device, lp__gpu **out) {
    if (!module)
        return LP_INVALID("the module is NULL");
    return lp__cuda_use(lp__module_manager(module), device, out);
}

int lp_cuda_module_load(lp_cuda_module *module, int device) {
    lp__gpu *gpu = NULL;
    int status = use_for_module(module, device, &gpu);
    return status ? status : lp__module_load(module, gpu);
}

int lp_cuda_module_global(lp_cuda_module *module, int device, const char *name, lp_cuda_ptr *out,
                          size_t *size) {
    if (!name || !out)
        return LP_INVALID("`name` or `out` is NULL");
    size_t ignored;
    size = size ? size : &ignored;
    *out = *size = 0;
    lp__gpu *gpu = NULL;
    int status = use_for_module(module, device, &gpu);
    return status ? status : lp__module_global(module, gpu, name, out, size);
}

int lp_cuda_module_native(lp_cuda_module *module, int device, struct CUmod_st **out) {
    if (!out)
        return LP_INVALID("`out` is NULL");
    *out = NULL;
    lp__gpu *gpu = NULL;
    int status = use_for_module(module, device, &gpu);
    return status ? status : lp__module_handle(module, gpu, out);
}

int lp_cuda_kernel_native(lp_cuda_kernel *kernel, int device, struct CUfunc_st **out) {
    if (out)
        *out = NULL;
    if (!kernel || !out)
        return LP_INVALID("`kernel` or `out` is NULL");
    lp__gpu *gpu;
    int status = lp__cuda_use(lp__kernel_manager(kernel), device, &gpu);
    return status ? status : lp__kernel_handle(kernel, gpu, out);
}

static void free_manager(lp_cuda *cuda) {
    for (int i = 0; i < cuda->gpu_count; i++) {
        lp__free((void *)cuda->gpus[i].info.cpus);
        lp__free(cuda->gpus[i].events);
        pthread_mutex_destroy(&cuda->gpus[i].own.lock);
    }
    pthread_mutex_destroy(&cuda->shared.lock);
    pthread_mutex_destroy(&cuda->order_lock);
    pthread_mutex_destroy(&cuda->resource_lock);
    pthread_cond_destroy(&cuda->changed);
    pthread_cond_destroy(&cuda->trimmed);
    lp__cache_destroy(cuda->cache);
    lp__free(cuda->gpus);
    lp__free(cuda);
}

static lp_cuda *new_manager(lp_pool *pool, const lp_cuda_options *options) {
    lp_cuda *cuda = lp__alloc_zeroed(sizeof *cuda);
    if (!cuda)
        return NULL;
    cuda->pool = pool;
    cuda->fork_epoch = lp__fork_epoch;
    cuda->peer_access = options->peer_access != 0;
    cuda->background_only = options->background_only != 0;
    cuda->profiled = lp__nvtx_attach();
    pthread_mutex_init(&cuda->shared.lock, NULL);
    pthread_mutex_init(&cuda->order_lock, NULL);
    pthread_mutex_init(&cuda->resource_lock, NULL);
    pthread_cond_init(&cuda->changed, NULL);
    pthread_cond_init(&cuda->trimmed, NULL);
    return cuda;
}

int lp_cuda_create_sized(lp_pool *pool, const lp_cuda_options *theirs, size_t options_size,
                         lp_cuda **out) {
    if (!out)
        return LP_INVALID("`out` is NULL");
    *out = NULL;
    lp_cuda_options options;
    int status = lp__read_sized(&options, sizeof options, theirs, options_size);
    if (status == 0)
        status = lp__process_prepare();
    if (status)
        return lp__cuda_pass(status);
    if (options.max_in_flight > LP_CUDA_MAX_IN_FLIGHT)
        return LP_PAST_LIMIT("max_in_flight is %zu, and may be %d at most", options.max_in_flight,
                             LP_CUDA_MAX_IN_FLIGHT);
    lp_cuda *cuda = new_manager(pool, &options);
    if (!cuda)
        return lp__cuda_pass(LP_ERR_MEMORY);
    lp__standard_descriptors_hold(); /* the driver opens its devices, and keeps them */
    status = lp__cu_load(&cuda->driver);
    lp__standard_descriptors_release();
    if (status == 0)
        status = lp__gpus_list(cuda, &options);
    if (status == 0 && (options.module_cache || lp__cache_folder_is_chosen()) &&
        !(cuda->cache = lp__cache_create(&cuda->driver)))
        status = lp__cuda_pass(LP_ERR_MEMORY);
    if (status)
        free_manager(cuda);
    else
        *out = cuda;
    return status;
}

bool lp__cuda_on_own_thread(const lp_cuda *cuda) {
    for (int i = 0; i < cuda->gpu_count; i++)
        for (unsigned t = 0; t < cuda->gpus[i].threads; t++)
            if (pthread_equal(cuda->gpus[i].thread[t], pthread_self()))
                return true;
    return lp__direct_is_running(cuda);
}

static bool any_job_left(lp_cuda *cuda) {
    /* A submit thread empties its injector and counts the jobs without unlocking in between. */
    for (int i = 0; i < cuda->gpu_count; i++)
        if (!lp__stack_is_empty(&cuda->gpus[i].injector))
            return true;
    return cuda->shared.unretired > 0;
}

/* Waiting through the scheduler runs the pool work that the job needs, even with no workers. */
static int await_watched(lp_cuda *cuda) {
    lp_task *task = LP_CONTAINER(cuda->shared.watched.first, lp__job, watch)->task;
    lp_retain(task);
    pthread_mutex_unlock(&cuda->shared.lock);
    int ignored;
    int status = lp__wait_quietly(task, &ignored);
    lp_release(task);
    pthread_mutex_lock(&cuda->shared.lock);
    return status;
}

static int drain(lp_cuda *cuda, bool then_stop) {
    lp__cuda_join_all(cuda);
    pthread_mutex_lock(&cuda->shared.lock);
    int status = lp__cuda_on_own_thread(cuda) ? LP_ERR_DEADLOCK : 0;
    while (status == 0) {
        if (cuda->shared.watched.first)
            status = await_watched(cuda);
        else if (any_job_left(cuda))
            pthread_cond_wait(&cuda->changed, &cuda->shared.lock);
        else
            break;
    }
    lp__store(&cuda->stopping, then_stop && status == 0, LP_RELAXED);
    pthread_mutex_unlock(&cuda->shared.lock);
    return lp__cuda_pass(status);
}

/* A run may submit tasks, and a task may submit runs. The last drain is for the jobs of runs that
 * were submitted meanwhile. A submitter may still hold the order lock when its task is over. */
static int finish_work(lp_cuda *cuda) {
    int status = 0;
    for (bool found_run = true; status == 0 && found_run;)
        if ((status = drain(cuda, false)) == 0)
            status = lp__gpu_plans_await_run(cuda, &found_run);
    if (status)
        return status;
    lp__gpu_plans_close(cuda);
    status = drain(cuda, true);
    pthread_mutex_lock(&cuda->order_lock);
    pthread_mutex_unlock(&cuda->order_lock);
    return status;
}

static void join_threads(lp__gpu *gpu) {
    lp__cuda_wake(&gpu->submit_asleep);
    lp__cuda_wake(&gpu->poller_asleep);
    for (unsigned t = 0; t < gpu->threads; t++)
        pthread_join(gpu->thread[t], NULL);
}

int lp_cuda_destroy(lp_cuda *cuda) {
    /* In a forked child the locks may be held, and the driver must not be called. */
    if (!cuda || cuda->fork_epoch != lp__fork_epoch)
        return 0;
    int status = finish_work(cuda);
    if (status)
        return status;
    for (int i = 0; i < cuda->gpu_count; i++)
        join_threads(&cuda->gpus[i]);
    lp__cuda_await_visitors(cuda);
    lp__graphs_destroy_all(cuda);
    lp__modules_release_all(cuda);
    lp__buffers_release_all(cuda);
    lp__blocks_free_all(cuda);
    for (int i = 0; i < cuda->gpu_count; i++)
        lp__gpu_close(&cuda->gpus[i]);
    /* The contexts stay if work was abandoned, for which the last release might wait. */
    for (int i = 0; i < cuda->gpu_count && !lp__load(&cuda->abandoned, LP_RELAXED); i++)
        if (lp__load(&cuda->gpus[i].context, LP_RELAXED))
            LP_CU_RETRY(cuda->driver.cuDevicePrimaryCtxRelease(cuda->gpus[i].handle));
    free_manager(cuda);
    return 0;
}
