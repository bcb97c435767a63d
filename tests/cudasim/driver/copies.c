/* Copies, memsets and value writes. Host memory is touched only when the operation runs. */
#include "cudasim/kernel.h"
#include "sim.h"

#include <stdlib.h>
#include <string.h>

/* One end of a copy, while it is being checked. */
struct end {
    struct region *region; /* NULL for memory that the driver does not know */
    struct place place;
    bool pageable;
};

static struct end end_in(struct region *region, size_t offset) {
    return (struct end){region, {region->object.handle, offset, 0, region->bytes + offset}, false};
}

static struct device *owner_of(const struct end *end) {
    return end->region && end->region->object.kind == DEVICE_MEMORY ? end->region->object.device
                                                                    : NULL;
}

static CUresult find_device_end(CUdeviceptr address, size_t size, struct end *out) {
    struct region *region = region_on_device(address);
    if (!region || !span_holds(&region->on_device, address, size))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory",
                      "%zu bytes at %#llx are not in one allocation", size, address);
    *out = end_in(region, address - region->on_device.begin);
    return check_health(region->object.kind == DEVICE_MEMORY ? region->object.device : self.device);
}

static CUresult find_host_end(const struct device *device, uintptr_t address, size_t size,
                              struct end *out) {
    if (!address || is_device_address(address))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory", "%#lx is no host address",
                      (unsigned long)address);
    struct region *region = region_on_host(address, size);
    *out = (struct end){.place.bytes = (char *)address, .pageable = true};
    if (!region)
        return CUDA_SUCCESS;
    if (span_holds(&region->on_host, address, size)) {
        *out = end_in(region, address - region->on_host.begin);
        out->pageable = !region->portable && region->object.device != device;
    } else if (region->object.kind == PINNED_MEMORY) {
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory", "it overruns a pinned allocation");
    } else {
        REQUIRE(!sim.config.partly_pinned_fails);
    }
    return CUDA_SUCCESS;
}

static CUresult check_ends(const struct device *device, const struct end *to,
                           const struct end *from) {
    if ((owner_of(to) || owner_of(from)) && owner_of(to) != device && owner_of(from) != device)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory",
                      "the stream or graph is of another device");
    if (to->region && to->region->read_only)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory", "it was registered as read-only");
    return CUDA_SUCCESS;
}

static CUresult find_end(const struct device *device, struct address address, size_t size,
                         struct end *out) {
    if (address.side == ON_HOST)
        return find_host_end(device, address.value, size, out);
    TRY(find_device_end(address.value, size, out));
    if (address.context && address.context != (CUcontext)out->region->object.device)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "context", "the memory is of another context");
    return CUDA_SUCCESS;
}

static bool overlap(const struct place *to, const struct place *from, size_t size, size_t rows) {
    for (size_t i = 0, k = 0; i < rows && k < rows;) {
        uintptr_t a = (uintptr_t)to->bytes + i * to->pitch,
                  b = (uintptr_t)from->bytes + k * from->pitch;
        if ((a < b ? b - a : a - b) < size)
            return true;
        ++*(a < b ? &i : &k);
    }
    return false;
}

/* A memset has a `from` that is nowhere. */
static CUresult find_ends(const struct device *device, const struct work *work, struct end *to,
                          struct end *from) {
    size_t last = work->rows - 1;
    *from = (struct end){0};
    TRY(find_end(device, work->to, last * work->to.pitch + work->size, to));
    if (work->kind == OP_COPY)
        TRY(find_end(device, work->from, last * work->from.pitch + work->size, from));
    to->place.pitch = work->to.pitch;
    from->place.pitch = work->from.pitch;
    return CUDA_SUCCESS;
}

CUresult check_transfer(struct device *device, const struct work *work) {
    struct end to, from;
    self.device = device;
    TRY(find_ends(device, work, &to, &from));
    TRY(check_ends(device, &to, &from));
    if (work->kind == OP_COPY && overlap(&to.place, &from.place, work->size, work->rows))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory", "the two ranges overlap");
    return CUDA_SUCCESS;
}

struct op *enqueue_transfer(struct stream *stream, const struct work *work) {
    struct end to, from;
    if (find_ends(stream->object.device, work, &to, &from) != CUDA_SUCCESS)
        abort(); /* it has been checked */
    cudasim_stats *stats = &stream->object.device->stats;
    struct op *op = enqueue(stream, work->kind);
    op->copy.to = to.place;
    op->copy.from = from.place;
    op->copy.size = work->size;
    op->copy.rows = work->rows;
    op->copy.pattern = work->pattern;
    op->copy.pattern_size = work->pattern_size;
    op->copy.pageable = to.pageable || from.pageable;
    if (work->kind == OP_COPY)
        op->copy.counter = !owner_of(&to)     ? &stats->downloads
                           : !owner_of(&from) ? &stats->uploads
                                              : &stats->copies;
    if (to.region)
        note_use(&to.region->uses, op->point);
    if (from.region)
        note_use(&from.region->uses, op->point);
    op->copy.host_to_host = work->kind == OP_COPY && !owner_of(&to) && !owner_of(&from);
    return op;
}

static bool is_same_side(struct address old, struct address new) {
    return old.side == new.side &&old.owner == new.owner;
}

bool is_same_route(const struct work *old, const struct work *new) {
    bool same_shape = old->size == new->size && old->rows == new->rows &&
                      old->to.pitch == new->to.pitch && old->pattern_size == new->pattern_size;
    /* A driver may refuse any change to the shape of a memset, so this one does. */
    return is_same_side(old->to, new->to) &&
           (old->kind == OP_COPY ? is_same_side(old->from, new->from) : same_shape);
}

static struct work copy_work(struct address to, struct address from, size_t size, size_t rows) {
    return (struct work){
        .kind = OP_COPY, .name = self.call, .to = to, .from = from, .size = size, .rows = rows};
}

static CUresult copy_rows(CUstream handle, struct work work) {
    struct stream *stream;
    TRY(find_stream_with_room(handle, &stream));
    if (work.size == 0 || work.rows == 0)
        return CUDA_SUCCESS;
    TRY(submit_work(stream, &work));
    if (stream->capture)
        return CUDA_SUCCESS;
    const struct op *op = stream->queue->last;
    if (!op->copy.host_to_host && !(op->copy.pageable && sim.config.pageable_waits))
        return CUDA_SUCCESS;
    /* The stall is not promised, so the host learns nothing from it. */
    wake_engine();
    return await_point(op->point, &(struct clock){0});
}

static CUresult copy(CUstream handle, struct address target, struct address source, size_t size) {
    return copy_rows(handle, copy_work(target, source, size, 1));
}

static struct address on_host(const void *pointer) {
    return (struct address){.side = ON_HOST, .value = (uintptr_t)pointer};
}

static struct address on_device(CUdeviceptr pointer, CUcontext context) {
    const struct region *region = region_on_device(pointer);
    return (struct address){ON_DEVICE, pointer, context, region ? region->object.device : NULL, 0};
}

static struct address anywhere(CUdeviceptr pointer) {
    return is_device_address(pointer) ? on_device(pointer, NULL) : on_host((const void *)pointer);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER(cuMemcpyAsync, NEEDS_CONTEXT);
    return copy(stream, anywhere(to), anywhere(from), size);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    ENTER(cuMemcpyHtoDAsync, NEEDS_CONTEXT);
    return copy(stream, on_device(to, NULL), on_host(from), size);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER(cuMemcpyDtoHAsync, NEEDS_CONTEXT);
    return copy(stream, on_host(to), on_device(from, NULL), size);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER(cuMemcpyDtoDAsync, NEEDS_CONTEXT);
    return copy(stream, on_device(to, NULL), on_device(from, NULL), size);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size, CUstream stream) {
    struct device *device;
    ENTER(cuMemcpyPeerAsync, NEEDS_CONTEXT);
    TRY(find_context(to_context, &device));
    TRY(find_context(from_context, &device));
    return copy(stream, on_device(to, to_context), on_device(from, from_context), size);
}

static struct address of_rows(CUmemorytype type, const void *host, CUdeviceptr device, size_t pitch,
                              size_t offset) {
    struct address address = type == CU_MEMORYTYPE_HOST     ? on_host(host)
                             : type == CU_MEMORYTYPE_DEVICE ? on_device(device, NULL)
                                                            : anywhere(device);
    address.value += offset;
    address.pitch = pitch;
    return address;
}

static bool is_linear(CUmemorytype type) {
    return type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE ||
           type == CU_MEMORYTYPE_UNIFIED;
}

static CUresult describe_rows(const CUDA_MEMCPY2D *c, struct work *out) {
    REQUIRE(c && is_linear(c->dstMemoryType) && is_linear(c->srcMemoryType));
    if (c->dstPitch < c->dstXInBytes + c->WidthInBytes ||
        c->srcPitch < c->srcXInBytes + c->WidthInBytes)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory", "a row is longer than its pitch");
    size_t to = c->dstY * c->dstPitch + c->dstXInBytes,
           from = c->srcY * c->srcPitch + c->srcXInBytes;
    *out = copy_work(of_rows(c->dstMemoryType, c->dstHost, c->dstDevice, c->dstPitch, to),
                     of_rows(c->srcMemoryType, c->srcHost, c->srcDevice, c->srcPitch, from),
                     c->WidthInBytes, c->Height);
    return CUDA_SUCCESS;
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *params, CUstream stream) {
    struct work work;
    ENTER(cuMemcpy2DAsync, NEEDS_CONTEXT);
    TRY(describe_rows(params, &work));
    REQUIRE(!sim.config.refuses_pitches);
    return copy_rows(stream, work);
}

/* One row may leave its pitch as 0. */
static size_t pitch_of(const CUDA_MEMCPY3D *c, size_t pitch, size_t x, size_t y) {
    return pitch || y || c->Height > 1 ? pitch : x + c->WidthInBytes;
}

CUresult describe_copy(const CUDA_MEMCPY3D *c, struct work *out) {
    REQUIRE(c && c->WidthInBytes && c->Height && c->Depth);
    REQUIRE(!c->srcLOD && !c->dstLOD && !c->reserved0 && !c->reserved1);
    if (c->Depth > 1 || c->srcZ || c->dstZ)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "usage", "copies with depth are not simulated");
    CUDA_MEMCPY2D rows = {
        .srcXInBytes = c->srcXInBytes,
        .srcY = c->srcY,
        .srcMemoryType = c->srcMemoryType,
        .srcHost = c->srcHost,
        .srcDevice = c->srcDevice,
        .srcPitch = pitch_of(c, c->srcPitch, c->srcXInBytes, c->srcY),
        .dstXInBytes = c->dstXInBytes,
        .dstY = c->dstY,
        .dstMemoryType = c->dstMemoryType,
        .dstHost = c->dstHost,
        .dstDevice = c->dstDevice,
        .dstPitch = pitch_of(c, c->dstPitch, c->dstXInBytes, c->dstY),
        .WidthInBytes = c->WidthInBytes,
        .Height = c->Height,
    };
    TRY(describe_rows(&rows, out));
    REQUIRE(c->Height == 1 || !sim.config.refuses_pitches);
    return CUDA_SUCCESS;
}

CUresult describe_fill(const CUDA_MEMSET_NODE_PARAMS *params, struct work *out) {
    REQUIRE(params && params->width && params->height);
    size_t element = params->elementSize, pitch = params->height > 1 ? params->pitch : 0;
    REQUIRE(element == 1 || element == 2 || element == 4);
    REQUIRE(params->dst % element == 0 && params->width <= SIZE_MAX / element);
    REQUIRE(params->height == 1 || (pitch % element == 0 && pitch >= params->width * element));
    *out = (struct work){.kind = OP_FILL,
                         .name = self.call,
                         .to = on_device(params->dst, NULL),
                         .size = params->width * element,
                         .rows = params->height,
                         .pattern = params->value,
                         .pattern_size = element};
    out->to.pitch = pitch;
    return CUDA_SUCCESS;
}

static CUresult fill(CUstream handle, CUdeviceptr target, uint32_t pattern, unsigned pattern_size,
                     size_t count) {
    struct stream *stream;
    struct work work;
    REQUIRE(target % pattern_size == 0);
    TRY(find_stream_with_room(handle, &stream));
    if (count == 0)
        return CUDA_SUCCESS;
    TRY(describe_fill(&(CUDA_MEMSET_NODE_PARAMS){target, 0, pattern, pattern_size, count, 1},
                      &work));
    return submit_work(stream, &work);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    ENTER(cuMemsetD8Async, NEEDS_CONTEXT);
    return fill(stream, to, value, 1, count);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
    ENTER(cuMemsetD16Async, NEEDS_CONTEXT);
    return fill(stream, to, value, 2, count);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    ENTER(cuMemsetD32Async, NEEDS_CONTEXT);
    return fill(stream, to, value, 4, count);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned flags) {
    ENTER(cuStreamWriteValue32, USES_CONTEXT);
    REQUIRE(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER);
    if (self.device->model->no_write_value)
        return CUDA_ERROR_NOT_SUPPORTED;
    return fill(stream, to, value, 4, 1);
}

/* ---- Running ---- */

/* False if the memory is gone, which was flagged when it went. */
static bool touch(const struct op *op, const struct place *place, enum cudasim_access access) {
    struct region *region = peek_object(place->region);
    for (size_t row = 0; region && row < op->copy.rows; row++)
        check_access(region, op, place->offset + row * place->pitch, op->copy.size, (int)access);
    return region || !place->region;
}

static void fill_row(const struct op *op, char *row) {
    if (op->copy.pattern_size == 2) {
        for (size_t at = 0; at < op->copy.size; at += 2)
            memcpy(row + at, &(uint16_t){(uint16_t)op->copy.pattern}, 2);
    } else if (op->copy.pattern_size == 1) {
        memset(row, (int)op->copy.pattern, op->copy.size);
    } else {
        /* Release: pairs with the acquire load of a host that polls a written value. */
        for (size_t at = 0; at < op->copy.size; at += 4)
            __atomic_store_n((uint32_t *)(row + at), op->copy.pattern, __ATOMIC_RELEASE);
    }
}

void run_copy(struct op *op) {
    if (!touch(op, &op->copy.from, CUDASIM_READ) || !touch(op, &op->copy.to, CUDASIM_WRITE))
        return;
    if (op->copy.counter)
        ++*op->copy.counter;
    op->stream->object.device->stats.pageable_copies += op->copy.pageable;
    unlock();
    for (size_t row = 0; row < op->copy.rows; row++) {
        char *to = op->copy.to.bytes + row * op->copy.to.pitch;
        if (op->kind == OP_COPY)
            memcpy(to, op->copy.from.bytes + row * op->copy.from.pitch, op->copy.size);
        else
            fill_row(op, to);
    }
    lock();
}
