#include "cuda/driver/device.h"

#include "base/alloc.h"
#include "base/os/quota.h"
#include "base/ranks.h"
#include "cuda/driver/system.h"

/* A job takes about three entries of a launch queue, which is said to block at about 1024. */
enum { DEFAULT_IN_FLIGHT = 128, DEFAULT_OVERRUN_MS = 10000, PINNED_DIVISOR = 4 };
/* A desktop shares the device, and its watchdog ends a kernel after a few seconds. */
enum { WATCHDOG_FLIGHT_DIVISOR = 16, WATCHDOG_PINNED_DIVISOR = 4, WATCHDOG_OVERRUN_MS = 1000 };

static lp__cu_result read_attributes(lp__gpu *gpu) {
    int major = 0, minor = 0, mode = 0, can_register = 0, shared_on_request = 0;
    const struct {
        lp__cu_attribute attribute;
        int *value;
    } wanted[] = {
        {LP_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &gpu->max_threads},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, &gpu->max_block[0]},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, &gpu->max_block[1]},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, &gpu->max_block[2]},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, &gpu->max_grid[0]},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, &gpu->max_grid[1]},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, &gpu->max_grid[2]},
        {LP_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, &gpu->max_shared},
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
    if (shared_on_request > gpu->max_shared)
        gpu->max_shared = shared_on_request;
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
    gpu->min_window = gpu->max_in_flight;
    gpu->max_pinned = gpu->cuda->max_pinned;
    if (gpu->info.watchdog) {
        overrun_ms = WATCHDOG_OVERRUN_MS;
        gpu->min_window = (gpu->max_in_flight - 1) / WATCHDOG_FLIGHT_DIVISOR + 1;
        gpu->max_pinned /= WATCHDOG_PINNED_DIVISOR;
    }
    gpu->window = gpu->min_window;
    gpu->overrun_ns = options->overrun_ns ? options->overrun_ns : overrun_ms * LP_NS_PER_MS;
}

static int describe(lp__gpu *gpu, const lp_cuda_options *options) {
    lp__cu_result result = read_identity(gpu);
    if (result == 0)
        result = read_attributes(gpu);
    if (result != 0)
        return lp__cuda_fail(LP_ERR_NO_GPU, result,
                             "no GPU: the driver cannot describe device %d: %s (%u)", gpu->index,
                             lp__cu_error_name(&gpu->cuda->driver, result), result);
    set_caps(gpu, options);
    return list_nearby_cpus(gpu);
}

/* A device that gives no answer counts, and is reported when the manager describes it. */
static bool is_usable(const lp__cu_driver *driver, int ordinal) {
    int device = 0, mode = 0;
    return driver->cuDeviceGet(&device, ordinal) != 0 ||
           driver->cuDeviceGetAttribute(&mode, LP_CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device) != 0 ||
           mode != LP_CU_COMPUTEMODE_PROHIBITED;
}

static int nth_usable(const lp__cu_driver *driver, int visible, unsigned nth) {
    int ordinal = 0;
    while (ordinal < visible - 1 && !(is_usable(driver, ordinal) && nth-- == 0))
        ordinal++;
    return ordinal;
}

/* Divides a node's GPUs among its ranks: this one gets as many as the result says, from `*first`
 * on. Prohibited devices do not count, so no rank is left with only those. */
static int gpus_of_rank(const lp__cu_driver *driver, int visible, int *first) {
    *first = 0;
    lp__rank rank = lp__local_rank();
    if (rank.count == 1 || !lp__ranks_share_gpus(rank, (unsigned)visible))
        return visible;
    unsigned usable = 0;
    for (int ordinal = 0; ordinal < visible; ordinal++)
        usable += is_usable(driver, ordinal);
    lp__portion mine = lp__portion_of(rank, usable);
    *first = nth_usable(driver, visible, mine.first);
    int last = nth_usable(driver, visible, mine.first + mine.count - 1);
    return last > *first ? last - *first + 1 : 1;
}

/* The ranks of a node share its memory, and as a rule one cgroup too. */
static size_t default_max_pinned(void) {
    uint64_t memory = lp__machine_memory(), quota = lp__memory_quota("");
    if (quota && (quota < memory || memory == 0))
        memory = quota;
    return (size_t)(memory / PINNED_DIVISOR / lp__local_rank().count);
}

int lp__gpus_list(lp_cuda *cuda, const lp_cuda_options *options) {
    int count = 0;
    lp__cu_result result = cuda->driver.cuDeviceGetCount(&count);
    if (result != 0 || count <= 0)
        return lp__cuda_fail(LP_ERR_NO_GPU, result, "no GPU: the driver lists no device");
    if (!options->all_devices)
        count = gpus_of_rank(&cuda->driver, count, &cuda->first_ordinal);
    cuda->max_pinned = options->max_pinned ? options->max_pinned : default_max_pinned();
    cuda->gpus = lp__alloc_zeroed((size_t)count * sizeof *cuda->gpus);
    if (!cuda->gpus)
        return lp__cuda_pass(LP_ERR_MEMORY);
    cuda->gpu_count = count;
    for (int i = 0; i < count; i++) {
        pthread_mutex_init(&cuda->gpus[i].own.lock, NULL);
        lp__store(&cuda->gpus[i].domain, &cuda->gpus[i].own, LP_RELAXED);
    }
    bool usable = false;
    for (int i = 0; i < count; i++) {
        lp__gpu *gpu = &cuda->gpus[i];
        gpu->cuda = cuda;
        gpu->index = i;
        int status = describe(gpu, options);
        if (status)
            return status;
        usable |= !gpu->info.prohibited;
    }
    if (!usable)
        return lp__cuda_fail(LP_ERR_NO_GPU, 0, "no GPU: the compute mode prohibits every device");
    return 0;
}
