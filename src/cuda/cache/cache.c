/* Each key has a slot, whose lock is held while its entry is read or compiled. So devices of one
 * architecture compile once between them, and other modules go on meanwhile. Loading can wait for a
 * busy device, so it is done from a copy, with no lock. Processes share nothing but the files. */
#include "cuda/cache/cache.h"

#include "base/alloc.h"
#include "base/container.h"
#include "base/log.h"
#include "cuda/cache/entry.h"
#include "cuda/circle.h"
#include "cuda/driver/system.h"
#include "cuda/image.h"
#include "cuda/module/folder.h"

#include <stdio.h>
#include <string.h>

enum { DEFAULT_MIB = 1024, MAX_MIB = 1 << 20, MEMORY_CAP = 64 << 20 };

typedef struct slot {
    lp__digest key;
    /* Under the cache's lock. */
    lp__circle link;
    unsigned users;
    size_t counted; /* its part of the cache's `memory` */
    /* Under this lock. */
    pthread_mutex_t lock;
    char *entry; /* or NULL */
    size_t size;
    bool from_disk; /* so it may be stale, and compiling again may help */
    bool hopeless;  /* the linker refuses the source */
} slot;

struct lp__cache {
    const lp__cu_driver *driver;
    uint64_t disk_cap;
    lp__cache_places places;
    /* Under this lock, under which no other is taken. */
    pthread_mutex_t lock;
    lp__circle slots; /* the least recently used first */
    size_t memory;
    bool warned;
};

typedef struct source {
    const char *bytes;
    size_t size;
    lp__cu_jit_input kind;
} source;

/* ---- Slots ---- */

static void free_slot(lp__cache *cache, slot *s) {
    lp__circle_remove(&s->link);
    cache->memory -= s->counted;
    pthread_mutex_destroy(&s->lock);
    lp__free(s->entry);
    lp__free(s);
}

/* Takes it out of the list. NULL if out of memory. */
static slot *find_or_make_slot(lp__cache *cache, const lp__digest *key) {
    for (lp__circle *link = cache->slots.previous; link != &cache->slots; link = link->previous) {
        slot *s = LP_CONTAINER(link, slot, link);
        if (memcmp(&s->key, key, sizeof *key) == 0) {
            lp__circle_remove(link);
            return s;
        }
    }
    slot *s = lp__alloc_zeroed(sizeof *s);
    if (s) {
        s->key = *key;
        pthread_mutex_init(&s->lock, NULL);
    }
    return s;
}

static slot *take_slot(lp__cache *cache, const lp__digest *key) {
    pthread_mutex_lock(&cache->lock);
    slot *s = find_or_make_slot(cache, key);
    if (s) {
        s->users++;
        lp__circle_append(&cache->slots, &s->link);
    }
    pthread_mutex_unlock(&cache->lock);
    return s;
}

/* The newest slot stays whatever its size, for the devices that have yet to load it. */
static void evict(lp__cache *cache) {
    lp__circle *link = cache->slots.next, *newest = cache->slots.previous;
    while (cache->memory > MEMORY_CAP && link != newest) {
        slot *s = LP_CONTAINER(link, slot, link);
        link = link->next;
        if (s->users == 0)
            free_slot(cache, s);
    }
}

/* The last user may read `size`: the others have passed through this lock since they wrote it. */
static void leave_slot(lp__cache *cache, slot *s) {
    pthread_mutex_lock(&cache->lock);
    if (--s->users == 0) {
        cache->memory -= s->counted;
        s->counted = sizeof *s + s->size;
        cache->memory += s->counted;
    }
    evict(cache);
    pthread_mutex_unlock(&cache->lock);
}

static void empty_slot(slot *s) {
    lp__free(s->entry);
    s->entry = NULL;
    s->size = 0;
    s->from_disk = false;
}

/* ---- Filling a slot, under its lock ---- */

/* The cubin belongs to the link state. One with no code in it would lack the source's kernels. */
static void keep_cubin(slot *s, const void *cubin, size_t size) {
    if (!cubin || !lp__image_is_cubin(cubin, size) || !memmem(cubin, size, ".text.", 6))
        return;
    s->entry = lp__alloc(LP_ENTRY_HEADER + size);
    if (!s->entry)
        return;
    s->size = LP_ENTRY_HEADER + size;
    memcpy(s->entry + LP_ENTRY_HEADER, cubin, size);
    lp__entry_seal(s->entry, s->size, &s->key);
}

static void compile(const lp__cu_driver *driver, slot *s, const source *from) {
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
        keep_cubin(s, cubin, size);
    s->hopeless = lp__cu_error_kind(result) == LP_CU_BAD_IMAGE;
    LP_CU_INSIST(driver->cuLinkDestroy(link));
}

static void read_from_disk(const lp__cache *cache, slot *s, int folder, const char *name) {
    s->entry = lp__cache_file_read(folder, name, cache->disk_cap, &s->size);
    s->from_disk = true;
    if (!s->entry || !lp__entry_is_valid(s->entry, s->size, &s->key))
        empty_slot(s);
}

/* Gives the errno for which LP_CACHE_DIR was passed over, or 0. */
static int fill(const lp__cache *cache, slot *s, const source *from, bool trust_disk) {
    char name[LP_CACHE_NAME_LENGTH + 1];
    for (size_t i = 0; i < sizeof s->key.bytes; i++)
        (void)snprintf(name + 2 * i, 3, "%02x", s->key.bytes[i]);
    int refusal;
    int folder = lp__cache_folder_open(&cache->places, &refusal);
    if (folder >= 0 && trust_disk)
        read_from_disk(cache, s, folder, name);
    if (!s->entry)
        compile(cache->driver, s, from);
    if (folder >= 0 && s->entry && !s->from_disk)
        lp__cache_file_write(folder, name, s->entry, s->size, cache->disk_cap);
    lp__cache_folder_close(folder);
    return refusal;
}

/* ---- Loading ---- */

static void warn_once(lp__cache *cache, int refusal) {
    pthread_mutex_lock(&cache->lock);
    bool first = !cache->warned;
    cache->warned = true;
    pthread_mutex_unlock(&cache->lock);
    if (first)
        lp__log("ignoring LP_CACHE_DIR: %s", strerror(refusal));
}

/* Gives a copy of the slot's cubin, or NULL. */
static char *copy_cubin(lp__cache *cache, slot *s, const source *from, bool trust_disk,
                        bool *from_disk) {
    pthread_mutex_lock(&s->lock);
    if (s->from_disk && !trust_disk)
        empty_slot(s);
    int refusal = s->entry || s->hopeless ? 0 : fill(cache, s, from, trust_disk);
    char *cubin = s->entry ? lp__alloc(s->size - LP_ENTRY_HEADER) : NULL;
    if (cubin)
        memcpy(cubin, s->entry + LP_ENTRY_HEADER, s->size - LP_ENTRY_HEADER);
    *from_disk = s->from_disk;
    pthread_mutex_unlock(&s->lock);
    if (refusal)
        warn_once(cache, refusal);
    return cubin;
}

/* A full or ruined device would refuse any other image too. */
static bool is_final(lp__cu_result result) {
    return result == LP_CU_ERROR_OUT_OF_MEMORY || !lp__cu_may_pass(result);
}

/* A cubin from the disk that does not load is compiled again, which replaces its file. */
static bool load_slot(lp__cache *cache, slot *s, const source *from, lp__cu_module *out,
                      lp__cu_result *result) {
    for (bool trust_disk = true;; trust_disk = false) {
        bool from_disk;
        char *cubin = copy_cubin(cache, s, from, trust_disk, &from_disk);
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
    slot *s = make_key(cache->driver, &from, capability, &key) ? take_slot(cache, &key) : NULL;
    if (!s)
        return false;
    bool done = load_slot(cache, s, &from, out, result);
    leave_slot(cache, s);
    return done;
}

/* ---- The cache itself ---- */

lp__cache *lp__cache_create(const lp__cu_driver *driver) {
    lp__cache *cache = lp__alloc_zeroed(sizeof *cache);
    if (!cache)
        return NULL;
    cache->driver = driver;
    uint64_t mib = lp__env_count("LP_CACHE_MIB", MAX_MIB);
    cache->disk_cap = (mib ? mib : DEFAULT_MIB) << 20;
    lp__cache_places_read(&cache->places);
    pthread_mutex_init(&cache->lock, NULL);
    lp__circle_init(&cache->slots);
    return cache;
}

void lp__cache_destroy(lp__cache *cache) {
    if (!cache)
        return;
    for (lp__circle *link = cache->slots.next, *next; link != &cache->slots; link = next) {
        next = link->next;
        free_slot(cache, LP_CONTAINER(link, slot, link));
    }
    pthread_mutex_destroy(&cache->lock);
    lp__free(cache);
}
