/* Launching a kernel, and the calls of kernel.h that its host build makes. */
#include "cudasim/kernel.h"
#include "sim.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* It holds copies, because the module may be unloaded too early. */
struct launch {
    uintptr_t module;
    const cudasim_binding *binding;
    cudasim_position position;
    struct signature signature;
    char params[];
};

/* Constructors add to it without the lock. Release there pairs with acquire in find_binding. */
static _Atomic(cudasim_binding *) bindings;

/* The kernel that runs now. Only the thread that set sim.executing uses it. */
static struct {
    struct op *op;
    cudasim_position position;
    bool started;
    unsigned params_read;
    uint64_t nanoseconds, gates;
    CUresult fault;
} running;

void cudasim_bind(cudasim_binding *binding) {
    binding->next = atomic_load_explicit(&bindings, memory_order_relaxed);
    while (!atomic_compare_exchange_weak_explicit(&bindings, &binding->next, binding,
                                                  memory_order_release, memory_order_relaxed))
        continue;
}

static const cudasim_binding *find_binding(const char *name) {
    const cudasim_binding *binding = atomic_load_explicit(&bindings, memory_order_acquire);
    while (binding && strcmp(binding->name, name) != 0)
        binding = binding->next;
    return binding;
}

/* ---- Launching ---- */

static bool fits(cudasim_dim size, cudasim_dim limit) {
    return size.x && size.y && size.z && size.x <= limit.x && size.y <= limit.y &&
           size.z <= limit.z;
}

static CUresult check_shape(const struct function *function, cudasim_dim grid, cudasim_dim block,
                            unsigned shared) {
    REQUIRE(fits(grid, (cudasim_dim){MAX_GRID_X, MAX_GRID_YZ, MAX_GRID_YZ}));
    REQUIRE(fits(block, (cudasim_dim){MAX_BLOCK_XY, MAX_BLOCK_XY, MAX_BLOCK_Z}));
    REQUIRE(block.x * block.y * block.z <= (unsigned)function->object.device->model->max_threads);
    REQUIRE(shared <= (unsigned)function->max_shared);
    return CUDA_SUCCESS;
}

static CUresult copy_packed(char *to, const struct signature *signature, void **extra) {
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        REQUIRE(extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER ||
                extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE);
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else
            size = extra[1];
    }
    REQUIRE(size && *size >= signature->bytes && (buffer || !*size));
    if (*size > signature->bytes)
        return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    if (*size)
        memcpy(to, buffer, *size);
    return CUDA_SUCCESS;
}

static CUresult copy_params(char *to, const struct signature *signature, void **params,
                            void **extra) {
    REQUIRE(!params || !extra);
    if (extra)
        return copy_packed(to, signature, extra);
    for (unsigned i = 0; i < signature->count; i++) {
        REQUIRE(params && params[i]);
        memcpy(to + signature->params[i].offset, params[i], signature->params[i].size);
    }
    return CUDA_SUCCESS;
}

CUresult describe_launch(const CUDA_KERNEL_NODE_PARAMS_v1 *params, struct work *out) {
    REQUIRE(params);
    cudasim_dim grid = {params->gridDimX, params->gridDimY, params->gridDimZ},
                block = {params->blockDimX, params->blockDimY, params->blockDimZ};
    struct function *function;
    char values[MAX_PARAM_BYTES];
    TRY(find_object(params->func, FUNCTION, &function));
    TRY(require_current(function->object.device));
    TRY(check_shape(function, grid, block, params->sharedMemBytes));
    const struct signature *signature = function->signature;
    TRY(copy_params(values, signature, params->kernelParams, params->extra));
    const cudasim_binding *binding = find_binding(signature->name);
    if (!binding)
        return REFUSE(CUDA_ERROR_NOT_FOUND, "launch", "%s has no CUDASIM_BIND", signature->name);

    struct launch *launch = allocate(sizeof *launch + signature->bytes);
    launch->binding = binding;
    launch->module = function->module->object.handle;
    launch->position = (cudasim_position){.block_size = block, .grid_size = grid};
    launch->signature = *signature;
    memcpy(launch->params, values, signature->bytes);
    *out = (struct work){.kind = OP_KERNEL, .name = binding->name, .launch = launch};
    return CUDA_SUCCESS;
}

CUresult check_launch(const struct device *device, const struct launch *launch) {
    const struct module *module = peek_object(launch->module);
    if (module && module->object.device == device)
        return CUDA_SUCCESS;
    return REFUSE(CUDA_ERROR_INVALID_HANDLE, "graph", "the module of %s is %s",
                  launch->binding->name, module ? "on another device" : "unloaded");
}

struct launch *clone_launch(const struct launch *launch) {
    size_t size = sizeof *launch + launch->signature.bytes;
    return memcpy(allocate(size), launch, size);
}

struct op *enqueue_launch(struct stream *stream, const struct launch *launch) {
    struct module *module = peek_object(launch->module);
    struct op *op = enqueue(stream, OP_KERNEL);
    op->launch = clone_launch(launch);
    note_use(&module->uses, op->point);
    return op;
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream_handle, void **params, void **extra) {
    struct stream *stream;
    struct work work;
    ENTER(cuLaunchKernel, NEEDS_CONTEXT);
    TRY(find_stream_with_room(stream_handle, &stream));
    TRY(require_current(stream->object.device));
    TRY(describe_launch(&(CUDA_KERNEL_NODE_PARAMS_v1){handle, grid_x, grid_y, grid_z, block_x,
                                                      block_y, block_z, shared, params, extra},
                        &work));
    CUresult result = submit_work(stream, &work);
    free_work(&work);
    return result;
}

/* ---- Running ---- */

void run_kernel(struct op *op) {
    struct device *device = op->stream->object.device;
    uint64_t start = now();
    memset(&running, 0, sizeof running);
    running.op = op;
    running.position = op->launch->position;
    device->stats.kernels++;
    unlock();
    op->launch->binding->run();
    lock();
    if (running.params_read != op->launch->signature.count)
        flag("launch", "the image has %u parameters, and the binding %u",
             op->launch->signature.count, running.params_read);
    op->gates = running.gates;
    op->fault = running.fault;
    uint64_t duration = (running.nanoseconds + (uint64_t)sim.config.kernel_us * 1000) * 100 /
                        (uint64_t)device->model->speed_percent;
    uint64_t limit = (uint64_t)device->model->watchdog_ms * 1000000;
    if (device->model->watchdog && limit && duration > limit) {
        duration = limit;
        op->fault = CUDA_ERROR_LAUNCH_TIMEOUT;
    }
    op->due = duration ? start + duration : 0;
}

void cudasim_trap(int result) {
    if (!running.fault)
        running.fault = (CUresult)result;
}

void cudasim_spin(uint64_t nanoseconds) {
    if (running.nanoseconds < nanoseconds)
        running.nanoseconds = nanoseconds;
}

void cudasim_await_gate(int gate) {
    if (gate >= 0 && gate < CUDASIM_MAX_GATES)
        running.gates |= (uint64_t)1 << gate;
    else
        cudasim_trap(CUDA_ERROR_ASSERT);
}

void cudasim_param(void *value, size_t size) {
    const struct launch *launch = running.op->launch;
    size_t offset, expected = 0;
    describe_param(&launch->signature, running.params_read++, &offset, &expected);
    if (size == expected) {
        memcpy(value, launch->params + offset, size);
        return;
    }
    memset(value, 0, size);
    lock();
    cudasim_trap((int)REFUSE(CUDA_ERROR_LAUNCH_FAILED, "launch",
                             "parameter %u has %zu bytes in the image, and %zu in the binding",
                             running.params_read, expected, size));
    unlock();
}

static const char *objection(const struct region *region, uintptr_t address, size_t size,
                             enum cudasim_access access) {
    const struct device *device = running.op->stream->object.device;
    if (!region)
        return is_device_address(address) ? "are freed, or were never allocated"
                                          : "are at a host address";
    if (!span_holds(&region->on_device, address, size))
        return "overrun their allocation";
    if (region->read_only && access != CUDASIM_READ)
        return "were registered as read-only";
    const struct device *owner = region->object.device;
    if (owner != device && !region->portable &&
        !(region->object.kind == DEVICE_MEMORY && (device->peers_open >> owner->number & 1)))
        return "belong to a device that this one has no access to";
    return NULL;
}

void *cudasim_translate(const void *pointer, size_t size, enum cudasim_access access) {
    uintptr_t address = (uintptr_t)pointer;
    if (size && !pointer)
        cudasim_trap(CUDA_ERROR_ILLEGAL_ADDRESS);
    if (!size || running.fault)
        return NULL;
    lock();
    struct region *region = region_on_device(address);
    const char *why = objection(region, address, size, access);
    char *bytes = NULL;
    if (why) {
        cudasim_trap((int)REFUSE(CUDA_ERROR_ILLEGAL_ADDRESS, "memory", "%zu bytes at %p %s", size,
                                 pointer, why));
    } else {
        size_t offset = address - region->on_device.begin;
        check_access(region, running.op, offset, size, (int)access);
        bytes = region->bytes + offset;
    }
    unlock();
    return bytes;
}

void *cudasim_variable(const char *name) {
    lock();
    uintptr_t address = find_variable(running.op->launch->module, name, NULL);
    unlock();
    return (void *)address;
}

size_t cudasim_bytes_left(const void *pointer) {
    lock();
    const struct region *region = region_on_device((uintptr_t)pointer);
    /* A wild pointer gets room for an element, so that its use is caught. */
    size_t left = region ? region->on_device.begin + region->on_device.size - (uintptr_t)pointer
                         : MAX_PARAM_BYTES;
    unlock();
    return left;
}

/* False when it wraps round. */
static bool advance(cudasim_dim *index, cudasim_dim size) {
    if (++index->x < size.x)
        return true;
    index->x = 0;
    if (++index->y < size.y)
        return true;
    index->y = 0;
    if (++index->z < size.z)
        return true;
    index->z = 0;
    return false;
}

bool cudasim_next_thread(void) {
    cudasim_position *at = &running.position;
    bool first = !running.started;
    running.started = true;
    return !running.fault &&
           (first || advance(&at->thread, at->block_size) || advance(&at->block, at->grid_size));
}

const cudasim_position *cudasim_where(void) {
    return &running.position;
}
