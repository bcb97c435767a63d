/* One device: what it is, its context, its threads, and its streams and events. */
#include "base/alloc.h"
#include "cuda/driver/system.h"
#include "cuda/manager.h"

/* A job takes about three entries of a launch queue, which is said to block at about 1024. */
enum { DEFAULT_IN_FLIGHT = 128, DEFAULT_OVERRUN_MS = 10000 };
/* A desktop shares the device, and its watchdog ends a kernel after a few seconds. */
enum { WATCHDOG_FLIGHT_SHARE = 16, WATCHDOG_PINNED_SHARE = 4, WATCHDOG_OVERRUN_MS = 1000 };

/* ---- Describing it, which needs no context ---- */

static lp__cu_result read_attributes(lp__gpu *gpu) {
    int major = 0, minor = 0, mode = 0, can_register = 0, shared_on_request = 0;
    const struct {
        lp__cu_attribute attribute;
        int *value;
    } wanted[] = {
        {LP_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &gpu->limits.threads},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, &gpu->limits.block[0]},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, &gpu->limits.block[1]},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, &gpu->limits.block[2]},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, &gpu->limits.grid[0]},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, &gpu->limits.grid[1]},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, &gpu->limits.grid[2]},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, &gpu->limits.shared},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &shared_on_request},
        {LP_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &gpu->info.multiprocessors},
        {LP_CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, &gpu->info.watchdog},
        {LP_CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, &mode},
        {LP_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {LP_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {LP_CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, &can_register},
    };
    lp__cu_result result = 0;
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted && result == 0; i++)
        result = gpu->cuda->driver.cuDeviceGetAttribute(wanted[i].value, wanted[i].attribute,
                                                        gpu->handle);
    if (shared_on_request > gpu->limits.shared)
        gpu->limits.shared = shared_on_request;
    gpu->info.capability = 10 * major + minor;
    gpu->info.prohibited = mode == LP_CU_COMPUTEMODE_PROHIBITED;
    gpu->can_register = can_register != 0;
    return result;
}

static lp__cu_result read_identity(lp__gpu *gpu) {
    const lp__cu_driver *driver = &gpu->cuda->driver;
    gpu->info.name = gpu->name;
    lp__cu_result result = driver->cuDeviceGet(&gpu->handle, gpu->cuda->first_ordinal + gpu->index);
    if (result == 0)
        result = driver->cuDeviceGetName(gpu->name, (int)sizeof gpu->name - 1, gpu->handle);
    if (result == 0)
        result = driver->cuDeviceGetUuid((struct CUuuid_st *)gpu->info.uuid, gpu->handle);
    if (result == 0)
        result = driver->cuDeviceTotalMem(&gpu->info.memory, gpu->handle);
    return result;
}

static int list_nearby_cpus(lp__gpu *gpu) {
    char bus_id[32] = "";
    if (gpu->cuda->driver.cuDeviceGetPCIBusId(bus_id, (int)sizeof bus_id - 1, gpu->handle) != 0)
        bus_id[0] = '\0';
    lp__cpu_set allowed;
    if (!lp__process_cpus(&allowed))
        allowed = (lp__cpu_set){{1}};
    gpu->info.cpus = lp__cpus_near("", bus_id, &allowed, &gpu->info.cpu_count);
    return gpu->info.cpus ? 0 : lp__cuda_pass(LP_ERR_MEMORY);
}

static void set_caps(lp__gpu *gpu, const lp_cuda_options *options) {
    unsigned overrun_ms = DEFAULT_OVERRUN_MS;
    gpu->max_in_flight =
        options->max_in_flight ? (unsigned)options->max_in_flight : DEFAULT_IN_FLIGHT;
    gpu->max_pinned = gpu->cuda->max_pinned;
    if (gpu->info.watchdog) {
        overrun_ms = WATCHDOG_OVERRUN_MS;
        gpu->max_in_flight = (gpu->max_in_flight - 1) / WATCHDOG_FLIGHT_SHARE + 1;
        gpu->max_pinned /= WATCHDOG_PINNED_SHARE;
    }
    gpu->overrun_ns = options->overrun_ns ? options->overrun_ns : overrun_ms * LP_NS_PER_MS;
}

int lp__gpu_describe(lp__gpu *gpu, const lp_cuda_options *options) {
    lp__circle_init(&gpu->spares);
    lp__circle_init(&gpu->offers[0]);
    lp__circle_init(&gpu->offers[1]);
    lp__circle_init(&gpu->replicas);
    lp__cu_result result = read_identity(gpu);
    if (result == 0)
        result = read_attributes(gpu);
    if (result != 0)
        return lp__cuda_fail(LP_ERR_NO_GPU, result,
                             "no GPU: the driver cannot describe device %d: %s (%u)", gpu->index,
                             lp__cu_error_name(result), result);
    set_caps(gpu, options);
    return list_nearby_cpus(gpu);
}

/* ---- Threads ---- */

int lp__gpu_start_threads(lp__gpu *gpu) {
    void *(*const mains[])(void *) = {lp__feeder_main, lp__poller_main};
    pthread_mutex_lock(&gpu->cuda->lock);
    while (gpu->threads < 2 && lp__thread_start(&gpu->thread[gpu->threads], LP_DEFAULT_STACK_SIZE,
                                                mains[gpu->threads], gpu))
        gpu->threads++;
    bool started = gpu->threads == 2;
    lp__store(&gpu->started, started, LP_RELAXED);
    pthread_mutex_unlock(&gpu->cuda->lock);
    return started ? 0 : lp__cuda_pass(LP_ERR_THREAD);
}

/* ---- The context ---- */

int lp__gpu_result(lp__gpu *gpu, lp__cu_result result, const char *call) {
    if (result == 0)
        return 0;
    if (lp__cu_error_kind(result) == LP_CU_STICKY) {
        lp__gpu_fault(gpu, result);
        return lp__cuda_healthy(gpu->cuda);
    }
    return lp__cuda_fail(LP_ERR_GPU, result, "%s failed on GPU %d: %s (%u)", call, gpu->index,
                         lp__cu_error_name(result), result);
}

/* Retaining takes long, so racing threads each do it rather than wait behind a lock. The context
 * is the driver's to guard; acquire and release only pass on the order of our calls. */
int lp__gpu_context(lp__gpu *gpu, lp__cu_context *out) {
    *out = lp__load(&gpu->context, LP_ACQUIRE);
    if (*out)
        return 0;
    int status = LP_GPU_CALL(gpu, cuDevicePrimaryCtxRetain, out, gpu->handle);
    lp__cu_context none = NULL;
    if (status == 0 && !lp__cas(&gpu->context, &none, *out, LP_ACQ_REL, LP_ACQUIRE))
        LP_CU_INSIST(gpu->cuda->driver.cuDevicePrimaryCtxRelease(gpu->handle));
    return status;
}

int lp__gpu_enter(lp__gpu *gpu, lp__gpu_visit *visit) {
    *visit = (lp__gpu_visit){.mode = LP_CU_STREAM_CAPTURE_MODE_RELAXED};
    int status = lp__cuda_healthy(gpu->cuda);
    if (status == 0)
        status = LP_GPU_CALL(gpu, cuThreadExchangeStreamCaptureMode, &visit->mode);
    if (status)
        return status;
    visit->gpu = gpu;
    lp__cu_context context;
    status = lp__gpu_context(gpu, &context);
    if (status == 0)
        status = LP_GPU_CALL(gpu, cuCtxPushCurrent, context);
    visit->pushed = status == 0;
    if (status)
        lp__gpu_leave(visit);
    return status;
}

void lp__gpu_enter_quietly(lp__gpu *gpu, lp__gpu_visit *visit) {
    const lp__cu_driver *driver = &gpu->cuda->driver;
    *visit = (lp__gpu_visit){.gpu = gpu, .mode = LP_CU_STREAM_CAPTURE_MODE_RELAXED};
    LP_CU_INSIST(driver->cuThreadExchangeStreamCaptureMode(&visit->mode));
    lp__cu_result result;
    LP_CU_INSIST(result = driver->cuCtxPushCurrent(lp__load(&gpu->context, LP_ACQUIRE)));
    visit->pushed = result == 0;
}

void lp__gpu_leave(lp__gpu_visit *visit) {
    if (!visit->gpu)
        return;
    const lp__cu_driver *driver = &visit->gpu->cuda->driver;
    lp__cu_context popped;
    if (visit->pushed)
        LP_CU_INSIST(driver->cuCtxPopCurrent(&popped));
    LP_CU_INSIST(driver->cuThreadExchangeStreamCaptureMode(&visit->mode));
    visit->gpu = NULL;
}

/* ---- Streams and events ---- */

static int allocate_tables(lp__gpu *gpu) {
    size_t devices = (size_t)gpu->cuda->gpu_count;
    if (!gpu->events)
        gpu->events = lp__alloc_zeroed(gpu->max_in_flight * sizeof *gpu->events);
    if (!gpu->waits)
        gpu->waits = lp__alloc(devices * LP_GPU_LANES * sizeof *gpu->waits);
    if (!gpu->peers)
        gpu->peers = lp__alloc_zeroed(devices * sizeof *gpu->peers);
    return gpu->events && gpu->waits && gpu->peers ? 0 : lp__cuda_pass(LP_ERR_MEMORY);
}

static int create_streams(lp__gpu *gpu) {
    int least = 0, greatest = 0;
    int status = LP_GPU_CALL(gpu, cuCtxGetStreamPriorityRange, &least, &greatest);
    for (int i = 0; i < LP_GPU_LANES && status == 0; i++) {
        lp_cuda_stream stream = gpu->lanes[i].stream;
        if (!stream)
            status = LP_GPU_CALL(gpu, cuStreamCreateWithPriority, &stream,
                                 LP_CU_STREAM_NON_BLOCKING, i == LP_GPU_LANE_URGENT ? greatest : 0);
        if (status == 0)
            gpu->lanes[i].stream = stream;
    }
    return status;
}

/* All that it can ever need, so that a deeper queue later creates none. */
static int create_events(lp__gpu *gpu) {
    int status = 0;
    for (unsigned i = 0; i < gpu->max_in_flight && status == 0; i++) {
        lp__cu_event handle = gpu->events[i].handle;
        if (!handle)
            status = LP_GPU_CALL(gpu, cuEventCreate, &handle, LP_CU_EVENT_DISABLE_TIMING);
        if (status == 0)
            gpu->events[i] = (lp__event){handle, gpu, i ? &gpu->events[i - 1] : NULL, 0};
    }
    return status;
}

int lp__gpu_open(lp__gpu *gpu) {
    int status = allocate_tables(gpu);
    if (status == 0)
        status = create_streams(gpu);
    if (status == 0)
        status = create_events(gpu);
    if (status)
        return status;
    pthread_mutex_lock(&gpu->cuda->lock);
    gpu->free_events = &gpu->events[gpu->max_in_flight - 1];
    pthread_mutex_unlock(&gpu->cuda->lock);
    gpu->open = true;
    return 0;
}

void lp__gpu_close(lp__gpu *gpu) {
    lp_cuda *cuda = gpu->cuda;
    if (!lp__load(&gpu->context, LP_RELAXED))
        return;
    lp__gpu_visit visit;
    lp__gpu_enter_quietly(gpu, &visit);
    for (int i = 0; gpu->peers && i < cuda->gpu_count; i++)
        if (gpu->peers[i] == LP_PEER_ENABLED && !lp__load(&cuda->abandoned, LP_RELAXED))
            LP_CU_INSIST(
                cuda->driver.cuCtxDisablePeerAccess(lp__load(&cuda->gpus[i].context, LP_RELAXED)));
    for (unsigned i = 0; gpu->events && i < gpu->max_in_flight && gpu->events[i].handle; i++)
        LP_CU_INSIST(cuda->driver.cuEventDestroy(gpu->events[i].handle));
    for (int i = 0; i < LP_GPU_LANES && gpu->lanes[i].stream; i++)
        LP_CU_INSIST(cuda->driver.cuStreamDestroy(gpu->lanes[i].stream));
    lp__gpu_leave(&visit);
}
