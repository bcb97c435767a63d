/* Device, pinned and registered memory.
 *
 * A device address is a number that no process can map, so host code that follows it crashes.
 * Addresses are never reused, and allocations lie far apart. The bytes are on the heap, where a
 * sanitizer sees a kernel overrun them. */
#include "sim.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_ADDRESS ((uintptr_t)0x01de << 48)
#define LAST_ADDRESS ((uintptr_t)0x01ff << 48)
enum { PAGE = 4096, GAP = 1 << 20, NEW_JUNK = 0xcd, FREED_JUNK = 0xdd };

static uintptr_t next_address = FIRST_ADDRESS;
static void *by_device_address, *by_host_address; /* trees of struct span */
static struct region *dead; /* freed, but the operation now executing may use their bytes */

/* ---- Finding ---- */

static int compare_spans(const void *left, const void *right) {
    const struct span *a = left, *b = right;
    if (a->begin < b->begin)
        return b->begin - a->begin < a->size ? 0 : -1;
    return a->begin - b->begin < b->size ? 0 : 1;
}

static struct region *find_span(void *const *tree, uintptr_t address, size_t size) {
    struct span **found = tfind(&(struct span){address, size, NULL}, tree, compare_spans);
    return found ? (*found)->region : NULL;
}

struct region *region_on_device(uintptr_t address) {
    return find_span(&by_device_address, address, 1);
}

struct region *region_on_host(uintptr_t address, size_t size) {
    return find_span(&by_host_address, address, size);
}

bool is_device_address(uintptr_t address) {
    return address >= FIRST_ADDRESS && address < LAST_ADDRESS;
}

bool span_holds(const struct span *span, uintptr_t address, size_t size) {
    return address >= span->begin && size <= span->size &&
           address - span->begin <= span->size - size;
}

/* ---- Creating and destroying ---- */

static void count_pinned(cudasim_stats *stats, uint64_t change) {
    stats->pinned_bytes += change;
    if (stats->peak_pinned_bytes < stats->pinned_bytes)
        stats->peak_pinned_bytes = stats->pinned_bytes;
}

static void count_bytes(const struct region *region, uint64_t change) {
    if (region->object.kind == DEVICE_MEMORY) {
        region->object.device->stats.device_bytes += change;
    } else {
        count_pinned(&region->object.device->stats, change);
        count_pinned(&sim.total, change);
    }
}

static void add_span(void **tree, struct span *span, struct span value) {
    *span = value;
    if (!tsearch(span, tree, compare_spans))
        abort();
}

static struct region *add_region(enum kind kind, char *bytes, size_t size) {
    struct region *region = allocate(sizeof *region);
    add_object(&region->object, kind, self.device);
    region->bytes = bytes;
    uintptr_t address = (uintptr_t)bytes;
    if (kind != DEVICE_MEMORY)
        add_span(&by_host_address, &region->on_host, (struct span){address, size, region});
    if (kind != PINNED_MEMORY) {
        address = next_address + (kind == REGISTERED_MEMORY ? address % PAGE : 0);
        next_address += (size / GAP + 2) * GAP;
    }
    add_span(&by_device_address, &region->on_device, (struct span){address, size, region});
    count_bytes(region, size);
    return region;
}

static CUresult allocate_region(enum kind kind, size_t size, struct region **out) {
    void *bytes;
    if (posix_memalign(&bytes, kind == DEVICE_MEMORY ? 256 : PAGE, size) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *out = add_region(kind, memset(bytes, NEW_JUNK, size), size);
    return CUDA_SUCCESS;
}

struct region *new_variable(size_t size) {
    struct region *region = add_region(DEVICE_MEMORY, allocate(size), size);
    count_bytes(region, -(uint64_t)size); /* a module takes none of the device's memory here */
    region->in_module = true;
    return region;
}

void free_dead_regions(void) {
    /* The compiler would drop a plain memset before free. */
    static void *(*const volatile scribble)(void *, int, size_t) = memset;
    while (dead && !sim.executing) {
        struct region *region = dead;
        dead = region->next_dead;
        if (region->object.kind != REGISTERED_MEMORY)
            free(scribble(region->bytes, FREED_JUNK, region->on_device.size));
        free(region->accesses);
        free(region);
    }
}

void destroy_region(struct region *region) {
    tdelete(&region->on_device, &by_device_address, compare_spans);
    if (region->object.kind != DEVICE_MEMORY)
        tdelete(&region->on_host, &by_host_address, compare_spans);
    if (!region->in_module)
        count_bytes(region, -(uint64_t)region->on_device.size);
    remove_object(&region->object);
    region->next_dead = dead;
    dead = region;
    free_dead_regions();
}

/* `address` must be where a region of this kind begins. */
static CUresult release(struct region *region, enum kind kind, uintptr_t address, bool waits) {
    if (!region || region->object.kind != kind ||
        address != (kind == DEVICE_MEMORY ? region->on_device : region->on_host).begin)
        return REFUSE(kind == REGISTERED_MEMORY ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED
                                                : CUDA_ERROR_INVALID_VALUE,
                      "memory", "no such memory begins at %#lx", (unsigned long)address);
    TRY(check_health(region->object.device));
    struct clock seen = sim.observed;
    const void *handle = (void *)region->object.handle;
    if (waits)
        TRY(wait_for_device(self.device));
    TRY(find_object(handle, kind, &region));
    check_unused(&region->uses, &seen, "the memory");
    destroy_region(region);
    return CUDA_SUCCESS;
}

/* ---- Device memory ---- */

static size_t total_bytes(const struct device *device) {
    return (size_t)device->model->memory_mib << 20;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    ENTER(cuMemGetInfo, USES_CONTEXT);
    if (available)
        *available = total_bytes(self.device) - self.device->stats.device_bytes;
    if (total)
        *total = total_bytes(self.device);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *out, size_t size) {
    struct region *region;
    ENTER(cuMemAlloc, USES_CONTEXT | UNSAFE_IN_CAPTURE);
    REQUIRE(out && size);
    if (size > total_bytes(self.device) - self.device->stats.device_bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(allocate_region(DEVICE_MEMORY, size, &region));
    *out = region->on_device.begin;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER(cuMemFree, NEEDS_CONTEXT | UNSAFE_IN_CAPTURE);
    if (!address)
        return CUDA_SUCCESS;
    return release(region_on_device(address), DEVICE_MEMORY, address, sim.config.free_waits);
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    ENTER(cuMemGetAddressRange, USES_CONTEXT);
    const struct region *region = region_on_device(address);
    if (!region)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = region->on_device.begin;
    if (size)
        *size = region->on_device.size;
    return CUDA_SUCCESS;
}

/* ---- Host memory ---- */

static CUresult prepare_pinning(size_t size) {
    if (sim.config.pinning_waits)
        TRY(wait_for_device(self.device));
    size_t limit = sim.config.pinned_mib ? (size_t)sim.config.pinned_mib << 20 : (size_t)1 << 36;
    return size > limit - sim.total.pinned_bytes ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

static CUresult allocate_pinned(void **out, size_t size, unsigned flags) {
    struct region *region;
    REQUIRE(out && size && flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED);
    TRY(prepare_pinning(size));
    TRY(allocate_region(PINNED_MEMORY, size, &region));
    region->portable = flags & CU_MEMHOSTALLOC_PORTABLE;
    *out = region->bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags) {
    ENTER(cuMemHostAlloc, USES_CONTEXT | UNSAFE_IN_CAPTURE);
    return allocate_pinned(out, size, flags);
}

CUresult cuMemAllocHost(void **out, size_t size) {
    ENTER(cuMemAllocHost, USES_CONTEXT | UNSAFE_IN_CAPTURE);
    return allocate_pinned(out, size, 0);
}

CUresult cuMemFreeHost(void *pointer) {
    uintptr_t address = (uintptr_t)pointer;
    ENTER(cuMemFreeHost, NEEDS_CONTEXT | UNSAFE_IN_CAPTURE);
    if (!pointer)
        return CUDA_SUCCESS;
    return release(region_on_host(address, 1), PINNED_MEMORY, address, sim.config.free_waits);
}

static bool is_taken(uintptr_t address, size_t size) {
    if (!sim.config.register_by_page)
        return region_on_host(address, size) != NULL;
    size_t slack = address % PAGE;
    return region_on_host(address - slack, (slack + size + PAGE - 1) / PAGE * PAGE) != NULL;
}

CUresult cuMemHostRegister(void *pointer, size_t size, unsigned flags) {
    ENTER(cuMemHostRegister, USES_CONTEXT | UNSAFE_IN_CAPTURE);
    const cudasim_device *model = self.device->model;
    bool read_only = flags & CU_MEMHOSTREGISTER_READ_ONLY;
    REQUIRE(pointer && size && flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY);
    REQUIRE(!is_device_address((uintptr_t)pointer));
    if (model->no_register || (read_only && model->no_readonly_register))
        return CUDA_ERROR_NOT_SUPPORTED;
    TRY(prepare_pinning(size));
    if (is_taken((uintptr_t)pointer, size))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    struct region *region = add_region(REGISTERED_MEMORY, pointer, size);
    region->portable = flags & CU_MEMHOSTREGISTER_PORTABLE;
    region->read_only = read_only;
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *pointer) {
    uintptr_t address = (uintptr_t)pointer;
    ENTER(cuMemHostUnregister, NEEDS_CONTEXT | UNSAFE_IN_CAPTURE);
    return release(region_on_host(address, 1), REGISTERED_MEMORY, address,
                   sim.config.pinning_waits);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *out, void *pointer, unsigned flags) {
    ENTER(cuMemHostGetDevicePointer, USES_CONTEXT);
    const struct region *region = region_on_host((uintptr_t)pointer, 1);
    REQUIRE(out && region && flags == 0);
    *out = region->on_device.begin + ((uintptr_t)pointer - region->on_host.begin);
    return CUDA_SUCCESS;
}

/* ---- Pointer attributes ---- */

/* For memory that the driver does not know, `region` is NULL and the values are null. */
static CUresult describe(void *out, CUpointer_attribute attribute, uintptr_t address,
                         const struct region *region) {
    static const struct region unknown = {.object.kind = DEVICE_MEMORY};
    const struct region *about = region ? region : &unknown;
    bool on_host = about->object.kind != DEVICE_MEMORY;
    const struct span *span =
        on_host && !is_device_address(address) ? &about->on_host : &about->on_device;
    size_t offset = region ? address - span->begin : 0;
    REQUIRE(out);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)out = (CUcontext)about->object.device;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)out = on_host ? CU_MEMORYTYPE_HOST : region ? CU_MEMORYTYPE_DEVICE : 0;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)out = about->on_device.begin + offset;
        break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *(void **)out = on_host ? about->bytes + offset : NULL;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)out = about->object.handle;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)out = 0;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)out = region ? region->object.device->ordinal : CU_DEVICE_INVALID;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)out = span->begin;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)out = span->size;
        break;
    default:
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "usage", "attribute %d is not simulated",
                      (int)attribute);
    }
    return CUDA_SUCCESS;
}

static const struct region *region_anywhere(uintptr_t address) {
    return is_device_address(address) ? region_on_device(address) : region_on_host(address, 1);
}

CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
    ENTER(cuPointerGetAttribute, MAY_NEED_CONTEXT);
    const struct region *region = region_anywhere(address);
    REQUIRE(region);
    REQUIRE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || region->object.kind != DEVICE_MEMORY);
    return describe(out, attribute, address, region);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out,
                                CUdeviceptr address) {
    ENTER(cuPointerGetAttributes, MAY_NEED_CONTEXT);
    REQUIRE(attributes && out);
    for (unsigned i = 0; i < count; i++)
        TRY(describe(out[i], attributes[i], address, region_anywhere(address)));
    return CUDA_SUCCESS;
}
