/* Each key has an item, whose lock is held while its entry is read or compiled. So devices of one
 * architecture compile once between them, and other modules go on meanwhile. Loading can wait for a
 * busy device, so it is done from a copy, with no lock. Processes share nothing but the files. */
#include "cuda/module/cache.h"

#include "base/alloc.h"
#include "base/atomic.h"
#include "base/container.h"
#include "base/list.h"
#include "base/log.h"
#include "cuda/driver/system.h"
#include "cuda/module/entry.h"
#include "cuda/module/folder.h"
#include "cuda/module/image.h"

#include <stdio.h>
#include <string.h>

enum { DEFAULT_MIB = 1024, MAX_MIB = 1 << 20, MEMORY_CAP = 64 << 20 };

typedef struct item {
    lp__digest key;
    /* Under the cache's lock. */
    lp__list_link link;
    unsigned users;
    size_t counted; /* its part of the cache's `memory` */
    /* Under this lock. */
    pthread_mutex_t lock;
    char *entry; /* or NULL */
    size_t size;
    bool from_disk;  /* so it may be stale, and compiling again may help */
    bool unlinkable; /* the linker refuses the source */
} item;

struct lp__cache {
    const lp__cu_driver *driver;
    uint64_t disk_cap;
    lp__cache_places places;
    LP_ATOMIC(bool) warned; /* any loading thread */
    /* Under this lock, under which no other is taken. */
    pthread_mutex_t lock;
    lp__list items; /* the least recently used first */
    size_t memory;
};

typedef struct source {
    const char *bytes;
    size_t size;
    lp__cu_jit_input kind;
} source;

static void free_item(lp__cache *cache, item *it) {
    lp__list_remove(&cache->items, &it->link);
    cache->memory -= it->counted;
    pthread_mutex_destroy(&it->lock);
    lp__free(it->entry);
    lp__free(it);
}

/* The result is in no list. NULL if out of memory. */
static item *find_or_make_item(lp__cache *cache, const lp__digest *key) {
    for (lp__list_link *link = cache->items.last; link; link = link->previous) {
        item *it = LP_CONTAINER(link, item, link);
        if (memcmp(&it->key, key, sizeof *key) == 0) {
            lp__list_remove(&cache->items, link);
            return it;
        }
    }
    item *it = lp__alloc_zeroed(sizeof *it);
    if (it) {
        it->key = *key;
        pthread_mutex_init(&it->lock, NULL);
    }
    return it;
}

static item *take_item(lp__cache *cache, const lp__digest *key) {
    pthread_mutex_lock(&cache->lock);
    item *it = find_or_make_item(cache, key);
    if (it) {
        it->users++;
        lp__list_append(&cache->items, &it->link);
    }
    pthread_mutex_unlock(&cache->lock);
    return it;
}

/* The newest item stays whatever its size, for the devices that have yet to load it. */
static void evict(lp__cache *cache) {
    lp__list_link *link = cache->items.first, *newest = cache->items.last;
    while (cache->memory > MEMORY_CAP && link != newest) {
        item *it = LP_CONTAINER(link, item, link);
        link = link->next;
        if (it->users == 0)
            free_item(cache, it);
    }
}

/* The last user may read `size`: the others have passed through this lock since they wrote it. */
static void leave_item(lp__cache *cache, item *it) {
    pthread_mutex_lock(&cache->lock);
    if (--it->users == 0) {
        cache->memory -= it->counted;
        it->counted = sizeof *it + it->size;
        cache->memory += it->counted;
    }
    evict(cache);
    pthread_mutex_unlock(&cache->lock);
}

static void empty_item(item *it) {
    lp__free(it->entry);
    it->entry = NULL;
    it->size = 0;
    it->from_disk = false;
}

/* The cubin belongs to the link state. One with no code in it would lack the source's kernels. */
static void keep_cubin(item *it, const void *cubin, size_t size) {
    if (!cubin || !lp__image_is_cubin(cubin, size) || !memmem(cubin, size, ".text.", 6))
        return;
    it->entry = lp__alloc(LP_ENTRY_HEADER + size);
    if (!it->entry)
        return;
    it->size = LP_ENTRY_HEADER + size;
    memcpy(it->entry + LP_ENTRY_HEADER, cubin, size);
    lp__entry_seal(it->entry, it->size, &it->key);
}

static void compile(const lp__cu_driver *driver, item *it, const source *from) {
    lp__cu_link link = NULL;
    if (driver->cuLinkCreate(0, NULL, NULL, &link) != 0)
        return;
    void *cubin = NULL;
    size_t size = 0;
    lp__cu_result result = driver->cuLinkAddData(link, from->kind, (void *)from->bytes, from->size,
                                                 "module", 0, NULL, NULL);
    if (result == 0)
        result = driver->cuLinkComplete(link, &cubin, &size);
    if (result == 0)
        keep_cubin(it, cubin, size);
    it->unlinkable = lp__cu_error_kind(result) == LP_CU_BAD_IMAGE;
    LP_CU_RETRY(driver->cuLinkDestroy(link));
}

static void read_from_disk(const lp__cache *cache, item *it, int folder, const char *name) {
    it->entry = lp__cache_file_read(folder, name, cache->disk_cap, &it->size);
    it->from_disk = true;
    if (!it->entry || !lp__entry_is_valid(it->entry, it->size, &it->key))
        empty_item(it);
}

/* Gives the errno for which LP_CACHE_DIR was passed over, or 0. */
static int fill(const lp__cache *cache, item *it, const source *from, bool trust_disk) {
    char name[LP_CACHE_NAME_LENGTH + 1];
    for (size_t i = 0; i < sizeof it->key.bytes; i++)
        (void)snprintf(name + 2 * i, 3, "%02x", it->key.bytes[i]);
    int refusal;
    int folder = lp__cache_folder_open(&cache->places, &refusal);
    if (folder >= 0 && trust_disk)
        read_from_disk(cache, it, folder, name);
    if (!it->entry)
        compile(cache->driver, it, from);
    if (folder >= 0 && it->entry && !it->from_disk)
        lp__cache_file_write(folder, name, it->entry, it->size, cache->disk_cap);
    lp__cache_folder_close(folder);
    return refusal;
}

/* Gives a copy of the item's cubin, or NULL. */
static char *copy_cubin(lp__cache *cache, item *it, const source *from, bool trust_disk,
                        bool *from_disk) {
    pthread_mutex_lock(&it->lock);
    if (it->from_disk && !trust_disk)
        empty_item(it);
    int refusal = it->entry || it->unlinkable ? 0 : fill(cache, it, from, trust_disk);
    char *cubin = it->entry ? lp__alloc(it->size - LP_ENTRY_HEADER) : NULL;
    if (cubin)
        memcpy(cubin, it->entry + LP_ENTRY_HEADER, it->size - LP_ENTRY_HEADER);
    *from_disk = it->from_disk;
    pthread_mutex_unlock(&it->lock);
    if (refusal && !lp__exchange(&cache->warned, true, LP_RELAXED))
        lp__log("ignoring LP_CACHE_DIR: %s", strerror(refusal));
    return cubin;
}

/* A full or ruined device would refuse any other image too. */
static bool is_final(lp__cu_result result) {
    return result == LP_CU_ERROR_OUT_OF_MEMORY || !lp__cu_is_retryable(result);
}

/* A cubin from the disk that does not load is compiled again, which replaces its file. */
static bool load_item(lp__cache *cache, item *it, const source *from, lp__cu_module *out,
                      lp__cu_result *result) {
    for (bool trust_disk = true;; trust_disk = false) {
        bool from_disk;
        char *cubin = copy_cubin(cache, it, from, trust_disk, &from_disk);
        if (!cubin)
            return false;
        *result = cache->driver->cuModuleLoadDataEx(out, cubin, 0, NULL, NULL);
        lp__free(cubin);
        if (is_final(*result) || !from_disk)
            return is_final(*result);
    }
}

/* The kind of input is the only option that `compile` passes. Any other belongs here too. */
static bool make_key(const lp__cu_driver *driver, const source *from, int capability,
                     lp__digest *out) {
    int version = 0;
    if (driver->cuDriverGetVersion(&version) != 0)
        return false;
    char build[LP_DRIVER_BUILD_SIZE];
    lp__driver_build((lp__any_fn *)driver->cuDriverGetVersion, build);
    struct {
        lp__digest source;
        char rest[LP_DRIVER_BUILD_SIZE + 128];
    } facts = {lp__sha256(from->bytes, from->size), ""};
    (void)snprintf(facts.rest, sizeof facts.rest, "format %d, input %u, sm_%d, CUDA %d, %s",
                   LP_ENTRY_VERSION, from->kind, capability, version, build);
    *out = lp__sha256(&facts, sizeof facts.source + strlen(facts.rest));
    return true;
}

bool lp__cache_load(lp__cache *cache, const char *image, size_t size, int capability,
                    lp__cu_module *out, lp__cu_result *result) {
    source from = {image, size, LP_CU_JIT_INPUT_FATBINARY};
    if (lp__image_is_ptx(image, size))
        from = (source){image, strlen(image) + 1, LP_CU_JIT_INPUT_PTX};
    else if (!lp__fatbin_needs_jit(image, size, capability))
        return false;
    lp__digest key;
    item *it = make_key(cache->driver, &from, capability, &key) ? take_item(cache, &key) : NULL;
    if (!it)
        return false;
    bool done = load_item(cache, it, &from, out, result);
    leave_item(cache, it);
    return done;
}

lp__cache *lp__cache_create(const lp__cu_driver *driver) {
    lp__cache *cache = lp__alloc_zeroed(sizeof *cache);
    if (!cache)
        return NULL;
    cache->driver = driver;
    uint64_t mib = lp__env_count("LP_CACHE_MIB", MAX_MIB);
    cache->disk_cap = (mib ? mib : DEFAULT_MIB) << 20;
    lp__cache_places_read(&cache->places);
    pthread_mutex_init(&cache->lock, NULL);
    return cache;
}

void lp__cache_destroy(lp__cache *cache) {
    if (!cache)
        return;
    while (cache->items.first)
        free_item(cache, LP_CONTAINER(cache->items.first, item, link));
    pthread_mutex_destroy(&cache->lock);
    lp__free(cache);
}
