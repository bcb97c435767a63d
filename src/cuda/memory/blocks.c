#include "cuda/memory/blocks.h"

#include "base/alloc.h"
#include "base/container.h"
#include "base/log.h"
#include "cuda/driver/context.h"
#include "cuda/driver/fault.h"

#include <search.h>

/* An allocation that no spare fits first frees the spares, if they are past one of these. */
enum { MAX_SPARES = 256, SPARE_DIVISOR = 8 };

/* The most reclaims for one allocation, so that it ends however fast others allocate and free. */
enum { MAX_RECLAIMS = 16 };

/* Under the resource lock. */
typedef struct allocation {
    uint64_t base;
    size_t capacity, size;
    lp__gpu *gpu;
    lp__list_link link; /* while it is spare */
    lp__block_kind kind;
    bool spare;
    bool pinned; /* it counts against the caps */
} allocation;

static void lock(lp_cuda *cuda) {
    pthread_mutex_lock(&cuda->resource_lock);
}

static void unlock(lp_cuda *cuda) {
    pthread_mutex_unlock(&cuda->resource_lock);
}

static void *host_address(const allocation *block) {
    return (void *)(uintptr_t)block->base;
}

/* ---- Finding blocks: under the lock ---- */

/* Ranges that overlap are equal, so a search finds a block that shares a byte with its key. */
static int compare(const void *left, const void *right) {
    const allocation *a = left, *b = right;
    return a->base + a->capacity <= b->base ? -1 : b->base + b->capacity <= a->base;
}

static void **tree(lp_cuda *cuda, lp__block_kind kind) {
    return &cuda->blocks[kind != LP_BLOCK_DEVICE];
}

static allocation *find(lp_cuda *cuda, lp__block_kind kind, uint64_t base, size_t size) {
    allocation key = {.base = base, .capacity = size};
    allocation **node = tfind(&key, tree(cuda, kind), compare);
    return node ? *node : NULL;
}

static allocation *find_live(lp_cuda *cuda, lp__block_kind kind, uint64_t base) {
    allocation *found = find(cuda, kind, base, 1);
    return found && found->base == base && found->kind == kind && !found->spare ? found : NULL;
}

static bool holds(const allocation *block, uint64_t base, size_t size) {
    return !block->spare && base >= block->base && base + size <= block->base + block->size;
}

static void forget(const allocation *block) {
    (void)tdelete(block, tree(block->gpu->cuda, block->kind), compare);
}

/* ---- Checking ranges ---- */

int lp__blocks_check_span(const char *what, uint64_t base, size_t size) {
    if (base == 0 || size == 0 || base + size < base)
        return LP_INVALID("the %s range is NULL or empty, or wraps around", what);
    return 0;
}

static int outside(const allocation *block, const char *what, uint64_t base, size_t size) {
    return LP_INVALID("%zu bytes at %s address %#llx %s %zu bytes at %#llx", size, what,
                      (unsigned long long)base,
                      block->spare ? "touch the freed" : "leave the allocation of", block->size,
                      (unsigned long long)block->base);
}

/* Under the lock, like the next. */
static int check_device(const lp__gpu *gpu, lp_cuda_ptr address, size_t size) {
    int status = lp__blocks_check_span("device", address, size);
    const allocation *found = status ? NULL : find(gpu->cuda, LP_BLOCK_DEVICE, address, size);
    if (found && !holds(found, address, size))
        return outside(found, "device", address, size);
    if (found && found->gpu != gpu)
        return LP_INVALID("address %#llx is on GPU %d, not on GPU %d", address, found->gpu->index,
                          gpu->index);
    return status;
}

static int check_host(lp_cuda *cuda, uint64_t base, size_t size, bool *pinned) {
    int status = lp__blocks_check_span("host", base, size);
    const allocation *found = status ? NULL : find(cuda, LP_BLOCK_HOST, base, size);
    *pinned = found && found->pinned && holds(found, base, size);
    if (found && found->kind == LP_BLOCK_HOST && !*pinned)
        return outside(found, "host", base, size);
    /* The host and the devices share one address space. A staged copy would crash on this. */
    if (status == 0 && !found && (found = find(cuda, LP_BLOCK_DEVICE, base, size)))
        return LP_INVALID("the host range at %#llx is memory of GPU %d", (unsigned long long)base,
                          found->gpu->index);
    return status;
}

int lp__blocks_check_device(const lp__gpu *gpu, lp_cuda_ptr address, size_t size) {
    lock(gpu->cuda);
    int status = check_device(gpu, address, size);
    unlock(gpu->cuda);
    return status;
}

int lp__blocks_check_host(lp_cuda *cuda, const void *address, size_t size, bool *pinned) {
    lock(cuda);
    int status = check_host(cuda, (uintptr_t)address, size, pinned);
    unlock(cuda);
    return status;
}

LP_FLAT int lp__blocks_check_transfer(const lp__gpu *gpu, lp_cuda_ptr device, size_t device_size,
                                      const void *host, size_t host_size, bool *pinned) {
    lock(gpu->cuda);
    int status = check_device(gpu, device, device_size);
    if (status == 0)
        status = check_host(gpu->cuda, (uintptr_t)host, host_size, pinned);
    unlock(gpu->cuda);
    return status;
}

/* ---- Giving back ---- */

static void uncount_pinned(lp__gpu *gpu, size_t size) {
    lock(gpu->cuda);
    gpu->pinned -= size;
    gpu->cuda->pinned -= size;
    unlock(gpu->cuda);
}

static lp__cu_result undo(const allocation *block) {
    const lp__cu_driver *driver = &block->gpu->cuda->driver;
    if (block->kind == LP_BLOCK_DEVICE)
        return driver->cuMemFree(block->base);
    if (block->kind == LP_BLOCK_HOST)
        return driver->cuMemFreeHost(host_address(block));
    return driver->cuMemHostUnregister(host_address(block));
}

/* The block is in no tree or list. `guard` is entered if need be, for the caller to leave. */
static void give_back(allocation *block, lp__gpu_guard *guard) {
    lp__gpu *gpu = block->gpu;
    if ((block->kind == LP_BLOCK_DEVICE || block->pinned) &&
        !lp__load(&gpu->cuda->abandoned, LP_RELAXED)) {
        if (!guard->gpu)
            lp__gpu_enter_quietly(gpu, guard);
        lp__gpu_expect_slow_calls(guard);
        LP_CU_RETRY(undo(block));
    }
    if (block->pinned)
        uncount_pinned(gpu, block->capacity);
    lp__free(block);
}

static void give_back_one(allocation *block) {
    lp__gpu_guard guard = {0};
    give_back(block, &guard);
    lp__gpu_leave(&guard);
}

static void set_spare(allocation *block, bool spare) {
    lp__gpu *gpu = block->gpu;
    block->spare = spare;
    if (spare) {
        lp__list_append(&gpu->spares, &block->link);
        gpu->cuda->frees++;
        gpu->spare_bytes += block->capacity;
    } else {
        lp__list_remove(&gpu->spares, &block->link);
        gpu->spare_bytes -= block->capacity;
    }
}

/* Takes only the blocks that are spare now, so that it ends however fast others free. */
void lp__blocks_trim(lp__gpu *gpu) {
    lp_cuda *cuda = gpu->cuda;
    lp__gpu_guard guard = {0};
    lock(cuda);
    gpu->trimming++;
    for (size_t left = gpu->spares.length; left > 0 && gpu->spares.length > 0; left--) {
        allocation *oldest = LP_CONTAINER(gpu->spares.first, allocation, link);
        set_spare(oldest, false);
        forget(oldest);
        unlock(cuda);
        give_back(oldest, &guard);
        lock(cuda);
    }
    gpu->trimming--;
    pthread_cond_broadcast(&cuda->trimmed);
    unlock(cuda);
    lp__gpu_leave(&guard);
}

void lp__blocks_reclaim(lp__gpu *gpu) {
    lp__blocks_trim(gpu);
    lock(gpu->cuda);
    while (gpu->trimming > 0)
        pthread_cond_wait(&gpu->cuda->trimmed, &gpu->cuda->resource_lock);
    unlock(gpu->cuda);
}

static void reclaim_everywhere(lp_cuda *cuda) {
    for (int i = 0; i < cuda->gpu_count; i++)
        lp__blocks_reclaim(&cuda->gpus[i]);
}

/* A failed allocation reclaims again if blocks have been freed since its last reclaim began. */
typedef struct shortage {
    unsigned reclaims;
    uint64_t frees;
} shortage;

static bool may_reclaim(lp_cuda *cuda, shortage *state) {
    lock(cuda);
    bool worth_it = state->reclaims == 0 || state->frees != cuda->frees;
    state->frees = cuda->frees;
    unlock(cuda);
    return worth_it && state->reclaims++ < MAX_RECLAIMS;
}

void lp__blocks_free_all(lp_cuda *cuda) {
    for (int i = 0; i < cuda->gpu_count; i++)
        lp__blocks_trim(&cuda->gpus[i]);
    for (lp__block_kind kind = LP_BLOCK_DEVICE; kind <= LP_BLOCK_HOST; kind++)
        while (*tree(cuda, kind)) {
            allocation *any = find(cuda, kind, 0, SIZE_MAX);
            forget(any);
            give_back_one(any);
        }
}

static int free_block(lp_cuda *cuda, lp__block_kind kind, uint64_t base) {
    int status = lp__cuda_check(cuda);
    if (status || base == 0)
        return status;
    lock(cuda);
    allocation *found = find_live(cuda, kind, base);
    if (found) {
        set_spare(found, true);
        lp__gpu_request_trim(found->gpu);
    }
    unlock(cuda);
    if (!found)
        return LP_INVALID("%#llx is not from %s, or was freed before", (unsigned long long)base,
                          kind == LP_BLOCK_DEVICE ? "lp_cuda_alloc" : "lp_cuda_alloc_host");
    return 0;
}

int lp_cuda_free(lp_cuda *cuda, lp_cuda_ptr memory) {
    return free_block(cuda, LP_BLOCK_DEVICE, memory);
}

int lp_cuda_free_host(lp_cuda *cuda, void *memory) {
    return free_block(cuda, LP_BLOCK_HOST, (uintptr_t)memory);
}

/* ---- The caps on pinned memory ---- */

static bool try_count_pinned(lp__gpu *gpu, size_t size) {
    lp_cuda *cuda = gpu->cuda;
    lock(cuda);
    bool fits = size <= gpu->max_pinned - gpu->pinned && size <= cuda->max_pinned - cuda->pinned;
    gpu->pinned += fits ? size : 0;
    cuda->pinned += fits ? size : 0;
    unlock(cuda);
    return fits;
}

static int count_pinned(lp__gpu *gpu, size_t size) {
    shortage state = {0};
    while (!try_count_pinned(gpu, size)) {
        if (size > gpu->max_pinned || !may_reclaim(gpu->cuda, &state))
            return LP_PAST_LIMIT("pinning %zu more bytes would pass max_pinned: %zu bytes in all, "
                                 "and %zu for GPU %d",
                                 size, gpu->cuda->max_pinned, gpu->max_pinned, gpu->index);
        reclaim_everywhere(gpu->cuda);
    }
    return 0;
}

void lp__blocks_warn_unpinned(lp__gpu *gpu, const char *consequence) {
    lp_cuda *cuda = gpu->cuda;
    if (!lp__load(&cuda->faulted, LP_RELAXED) &&
        !lp__exchange(&cuda->warned_of_pinning, true, LP_RELAXED))
        lp__log("host memory cannot be pinned, so %s, which is slower: %s", consequence,
                lp_cuda_error(NULL));
}

/* ---- Allocating ---- */

static bool reuse_spare(lp__gpu *gpu, lp__block_kind kind, size_t size, uint64_t *out) {
    lock(gpu->cuda);
    allocation *fit = NULL;
    for (lp__list_link *link = gpu->spares.last; link; link = link->previous) {
        allocation *spare = LP_CONTAINER(link, allocation, link);
        if (spare->kind != kind || spare->capacity < size || spare->capacity - size > size / 4)
            continue;
        if (!fit || spare->capacity < fit->capacity)
            fit = spare;
        if (fit->capacity == size)
            break;
    }
    if (fit) {
        set_spare(fit, false);
        fit->size = size;
        *out = fit->base;
    }
    bool piled_up =
        gpu->spares.length > MAX_SPARES || gpu->spare_bytes > gpu->info.memory / SPARE_DIVISOR;
    unlock(gpu->cuda);
    if (!fit && piled_up)
        lp__blocks_trim(gpu);
    return fit != NULL;
}

static lp__cu_result ask_driver(allocation *block) {
    const lp__cu_driver *driver = &block->gpu->cuda->driver;
    if (block->kind == LP_BLOCK_CALLERS)
        return driver->cuMemHostRegister(host_address(block), block->size,
                                         LP_CU_MEMHOSTREGISTER_PORTABLE);
    lp_cuda_ptr device = 0;
    void *host = NULL;
    lp__cu_result result =
        block->kind == LP_BLOCK_DEVICE
            ? driver->cuMemAlloc(&device, block->size)
            : driver->cuMemHostAlloc(&host, block->size, LP_CU_MEMHOSTALLOC_PORTABLE);
    block->base = block->kind == LP_BLOCK_DEVICE ? device : (uintptr_t)host;
    return result;
}

static int acquire(allocation *block) {
    static const char *const calls[] = {"cuMemAlloc", "cuMemHostAlloc", "cuMemHostRegister"};
    lp__gpu *gpu = block->gpu;
    lp__gpu_guard guard;
    int status = lp__gpu_enter(gpu, &guard);
    if (status)
        return status;
    lp__gpu_expect_slow_calls(&guard);
    lp__cu_result result = ask_driver(block);
    shortage state = {0};
    while (result == LP_CU_ERROR_OUT_OF_MEMORY && may_reclaim(gpu->cuda, &state)) {
        if (block->kind == LP_BLOCK_DEVICE)
            lp__blocks_reclaim(gpu);
        else
            reclaim_everywhere(gpu->cuda);
        result = ask_driver(block);
    }
    lp__gpu_leave(&guard);
    return lp__gpu_result(gpu, result, calls[block->kind]);
}

static int acquire_pinned(allocation *block) {
    int status = count_pinned(block->gpu, block->capacity);
    if (status == 0 && (status = acquire(block)) != 0)
        uncount_pinned(block->gpu, block->capacity);
    return status;
}

static int insert(allocation *added) {
    lp_cuda *cuda = added->gpu->cuda;
    lock(cuda);
    allocation **node = tsearch(added, tree(cuda, added->kind), compare);
    bool overlaps = node && *node != added;
    unlock(cuda);
    if (overlaps)
        return LP_INVALID("the range overlaps memory that the manager has");
    return node ? 0 : lp__cuda_pass(LP_ERR_MEMORY);
}

static allocation *new_block(lp__gpu *gpu, lp__block_kind kind, size_t size) {
    allocation *made = lp__alloc(sizeof *made);
    if (made)
        *made = (allocation){.capacity = size, .size = size, .gpu = gpu, .kind = kind};
    return made;
}

int lp__blocks_alloc(lp__gpu *gpu, lp__block_kind kind, size_t size, uint64_t *out) {
    int status = lp__cuda_healthy(gpu->cuda);
    if (status || reuse_spare(gpu, kind, size, out))
        return status;
    allocation *made = new_block(gpu, kind, size);
    if (!made)
        return lp__cuda_pass(LP_ERR_MEMORY);
    status = kind == LP_BLOCK_DEVICE ? acquire(made) : acquire_pinned(made);
    if (status) {
        lp__free(made);
        return status;
    }
    made->pinned = kind == LP_BLOCK_HOST;
    uint64_t base = made->base;
    status = insert(made);
    if (status)
        give_back_one(made);
    else
        *out = base;
    return status;
}

/* ---- The caller's memory ---- */

/* After HOST_MEMORY_ALREADY_REGISTERED the range is somebody else's, and perhaps only partly
 * pinned, so that is a failure like any other: the block stays known, but unpinned. */
static void try_to_pin(allocation *block) {
    lp__gpu *gpu = block->gpu;
    int status = gpu->can_register
                     ? acquire_pinned(block)
                     : lp__gpu_result(gpu, LP_CU_ERROR_NOT_SUPPORTED, "cuMemHostRegister");
    lock(gpu->cuda);
    block->pinned = status == 0;
    unlock(gpu->cuda);
    if (status)
        lp__blocks_warn_unpinned(gpu, "copies are staged");
}

int lp__blocks_pin(lp__gpu *gpu, void *memory, size_t size) {
    allocation *made = new_block(gpu, LP_BLOCK_CALLERS, size);
    if (!made)
        return lp__cuda_pass(LP_ERR_MEMORY);
    made->base = (uintptr_t)memory;
    int status = insert(made);
    if (status)
        lp__free(made);
    else
        try_to_pin(made);
    return status;
}

int lp_cuda_unpin(lp_cuda *cuda, void *memory) {
    int status = lp__cuda_check(cuda);
    if (status)
        return status;
    lock(cuda);
    allocation *found = find_live(cuda, LP_BLOCK_CALLERS, (uintptr_t)memory);
    if (found)
        forget(found);
    unlock(cuda);
    if (!found)
        return LP_INVALID("%p was not given to lp_cuda_pin", memory);
    give_back_one(found);
    return 0;
}
