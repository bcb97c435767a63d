/* Devices, their primary contexts, and each thread's context stack. */
#include "sim.h"

#include <stdio.h>
#include <string.h>

/* ---- Devices ---- */

CUresult find_device(CUdevice ordinal, struct device **out) {
    if (ordinal < 0 || ordinal >= sim.visible_count)
        return CUDA_ERROR_INVALID_DEVICE;
    *out = self.device = sim.visible[ordinal];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER(cuDeviceGetCount, NEEDS_INIT);
    REQUIRE(count);
    *count = sim.visible_count;
    return CUDA_SUCCESS;
}

/* Opens a call about the device `ordinal`, and names that `device`. */
#define ENTER_DEVICE(name, ordinal)                                                                \
    struct device *device;                                                                         \
    ENTER_CALL(CALL_##name, NEEDS_INIT);                                                           \
    TRY(find_device(ordinal, &device))

CUresult cuDeviceGet(CUdevice *out, int ordinal) {
    ENTER_DEVICE(cuDeviceGet, ordinal);
    REQUIRE(out);
    *out = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice ordinal) {
    ENTER_DEVICE(cuDeviceGetName, ordinal);
    REQUIRE(name && size > 0);
    snprintf(name, (size_t)size, "Simulated GPU %d (sm_%d)", device->number, device->model->arch);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice ordinal) {
    ENTER_DEVICE(cuDeviceGetUuid, ordinal);
    REQUIRE(uuid);
    memset(uuid->bytes, 0x51, sizeof uuid->bytes);
    uuid->bytes[0] = (char)device->number;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice ordinal) {
    ENTER_DEVICE(cuDeviceTotalMem, ordinal);
    REQUIRE(bytes);
    *bytes = (size_t)device->model->memory_mib << 20;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice ordinal) {
    ENTER_DEVICE(cuDeviceGetAttribute, ordinal);
    return device_attribute(device->model, attribute, value);
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice ordinal) {
    ENTER_DEVICE(cuDeviceGetPCIBusId, ordinal);
    REQUIRE(id && size >= (int)sizeof "0000:00:00.0");
    if (device->model->pci_bus < 0)
        return CUDA_ERROR_NOT_SUPPORTED;
    snprintf(id, (size_t)size, "0000:%02X:00.0", (unsigned)device->model->pci_bus & 0xff);
    return CUDA_SUCCESS;
}

static bool can_access(const struct device *device, const struct device *peer) {
    return device != peer && (device->model->peers >> peer->number & 1);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice ordinal, CUdevice peer_ordinal) {
    struct device *peer;
    ENTER_DEVICE(cuDeviceCanAccessPeer, ordinal);
    TRY(find_device(peer_ordinal, &peer));
    REQUIRE(can);
    *can = can_access(device, peer);
    return CUDA_SUCCESS;
}

/* ---- Primary contexts ---- */

CUresult find_context(CUcontext context, struct device **out) {
    for (int i = 0; i < sim.visible_count; i++) {
        *out = sim.visible[i];
        if ((CUcontext)*out != context)
            continue;
        if ((*out)->stats.retains)
            return CUDA_SUCCESS;
        return REFUSE(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context", "the context is not retained");
    }
    return REFUSE(CUDA_ERROR_INVALID_CONTEXT, "context", "%p is no context", (void *)context);
}

static bool is_open(const void *device) {
    return !((const struct device *)device)->closing;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal) {
    ENTER_DEVICE(cuDevicePrimaryCtxRetain, ordinal);
    REQUIRE(context);
    if (device->model->compute_mode == CU_COMPUTEMODE_PROHIBITED)
        return CUDA_ERROR_UNKNOWN;
    if (device->model->taken)
        return CUDA_ERROR_DEVICE_UNAVAILABLE;
    TRY(block_until(device, is_open, device));
    if (!device->stats.retains)
        TRY(check_health(device));
    device->stats.retains++;
    *context = (CUcontext)device;
    return CUDA_SUCCESS;
}

static bool has_no_work(const void *device) {
    return ((const struct device *)device)->ops == 0;
}

static CUresult close_context(struct device *device) {
    if (device->stats.pending && !device->stats.fault)
        flag("in-use", "the last release drops unfinished work");
    device->closing = true;
    wake_engine();
    CUresult result = block_until(device, has_no_work, device);
    device->closing = false;
    announce_change();
    TRY(result);
    list_objects(device, &sim.leaks);
    destroy_objects(device);
    /* Whatever it ran is over, so it cannot race with anything later. */
    for (unsigned slot = 0; slot < sim.slots; slot++)
        if (sim.streams[slot]->object.device == device)
            sim.observed.at[slot] = sim.streams[slot]->issued;
    device->peers_open = 0;
    for (int i = 0; i < sim.config.devices; i++)
        sim.devices[i].peers_open &= ~(1U << device->number);
    if (sim.config.release_clears_fault)
        device->stats.fault = 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
    ENTER_DEVICE(cuDevicePrimaryCtxRelease, ordinal);
    if (!device->stats.retains)
        return REFUSE(CUDA_ERROR_INVALID_CONTEXT, "context", "more releases than retains");
    return --device->stats.retains ? CUDA_SUCCESS : close_context(device);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active) {
    ENTER_DEVICE(cuDevicePrimaryCtxGetState, ordinal);
    REQUIRE(flags && active);
    *flags = CU_CTX_SCHED_AUTO;
    *active = device->stats.retains != 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext context, unsigned flags) {
    struct device *peer;
    ENTER(cuCtxEnablePeerAccess, USES_CONTEXT);
    REQUIRE(flags == 0);
    TRY(find_context(context, &peer));
    if (!can_access(self.device, peer))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (self.device->peers_open >> peer->number & 1)
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    if (__builtin_popcount(self.device->peers_open) == 8)
        return CUDA_ERROR_TOO_MANY_PEERS;
    self.device->peers_open |= 1U << peer->number;
    return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext context) {
    struct device *peer;
    ENTER(cuCtxDisablePeerAccess, USES_CONTEXT);
    TRY(find_context(context, &peer));
    if (!(self.device->peers_open >> peer->number & 1))
        return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    self.device->peers_open &= ~(1U << peer->number);
    return CUDA_SUCCESS;
}

/* ---- The calling thread ---- */

struct device *current_device(void) {
    return self.depth ? self.stack[self.depth - 1].device : NULL;
}

CUresult require_current(const struct device *owner) {
    if (owner == current_device())
        return CUDA_SUCCESS;
    return REFUSE(CUDA_ERROR_INVALID_HANDLE, "context", "device %d is not current", owner->number);
}

CUresult cuCtxPushCurrent(CUcontext context) {
    struct device *device;
    ENTER(cuCtxPushCurrent, NEEDS_INIT);
    TRY(find_context(context, &device));
    if (self.depth == MAX_CONTEXT_DEPTH)
        return REFUSE(CUDA_ERROR_OUT_OF_MEMORY, "context", "pushes are not being popped");
    self.stack[self.depth].device = device;
    self.stack[self.depth++].pushed = true;
    sim.pushes++;
    return CUDA_SUCCESS;
}

static void pop(void) {
    sim.pushes -= self.stack[--self.depth].pushed;
    self.stack[self.depth].pushed = false;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    ENTER(cuCtxPopCurrent, NEEDS_INIT);
    if (!self.depth)
        return REFUSE(CUDA_ERROR_INVALID_CONTEXT, "context", "more pops than pushes");
    if (context)
        *context = (CUcontext)current_device();
    pop();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    struct device *device;
    ENTER(cuCtxSetCurrent, NEEDS_INIT);
    if (context) {
        TRY(find_context(context, &device));
        self.depth += self.depth == 0;
        self.stack[self.depth - 1].device = device;
    } else if (self.depth) {
        pop();
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER(cuCtxGetCurrent, NEEDS_INIT);
    REQUIRE(context);
    *context = (CUcontext)current_device();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *ordinal, CUcontext context) {
    ENTER(cuCtxGetDevice, NEEDS_INIT);
    struct device *device = current_device();
    REQUIRE(ordinal);
    if (!context && !device)
        return CUDA_ERROR_INVALID_CONTEXT; /* a fair way to ask whether there is one */
    TRY(find_context(context ? context : (CUcontext)device, &device));
    *ordinal = device->ordinal;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *ordinal) {
    return cuCtxGetDevice_v2(ordinal, NULL);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER(cuThreadExchangeStreamCaptureMode, NEEDS_INIT);
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = self.capture_mode;
    self.capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
