/* Recycles the small records that tasks live in.
 *
 * Each thread has its own size classes, which carve records out of aligned blocks. A free record
 * always returns to the class that made it, its home, so no class holds more than its own peak use.
 * Free records travel in batches, each stored in one of its own records. Batches pass between
 * threads on stacks that are only taken whole, so there is no ABA.
 *
 * A thread keeps only a few batches to itself. The rest stay on the stacks, where a trimmer can
 * take them and unmap the blocks that are wholly free, even if the owner never runs again. */
#pragma once

#include "queue/stack.h"

#ifndef LP_BLOCK_SIZE
#define LP_BLOCK_SIZE ((size_t)64 << 10)
#endif
#define LP_PREFETCHED_RECORDS 3 /* ahead of the one in use */
#define LP_PREFETCHED_BYTES 512 /* of each */
#ifndef LP_BATCH_SIZE
#define LP_BATCH_SIZE 14 /* fills a 128-byte record */
#endif

/* Lets AddressSanitizer catch the use of a free record, and follow the pointers in live ones. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define LP_POISONS
#endif
#endif
#if defined(LP_POISONS) || defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>
#define lp__add_root __lsan_register_root_region
#define lp__remove_root __lsan_unregister_root_region
#define lp__poison __asan_poison_memory_region
#define lp__unpoison __asan_unpoison_memory_region
#else
#define lp__add_root(memory, size) ((void)0)
#define lp__remove_root(memory, size) ((void)0)
#define lp__poison(memory, size) ((void)0)
#define lp__unpoison(memory, size) ((void)0)
#endif

typedef struct lp__batch {
    lp__link link;
    size_t count;
    void *records[LP_BATCH_SIZE]; /* as many as fit; the batch itself is one more */
} lp__batch;

typedef struct lp__size_class {
    /* The owner only. */
    lp__batch *current, *full; /* batches of this class's own free records */
    lp__batch *outgoing;       /* a batch that will be returned to one other class */
    char *fresh;               /* the part of the newest block that was never used */
    size_t fresh_count;
    bool is_cold; /* `current` came from a stack, so another core probably wrote its records last */

    /* Fixed. */
    alignas(LP_CACHE_LINE) size_t size;
    size_t batch_size;

    /* The owner and the trimmer take from all three. */
    alignas(LP_CACHE_LINE) lp__stack returned; /* anyone pushes */
    lp__stack spare;                           /* the owner places what it took and has not used */
    lp__stack kept;                            /* the trimmer places what it could not unmap */
} lp__size_class;

/* The first cache line of a block. */
typedef struct lp__block {
    lp__size_class *size_class;      /* fixed */
    size_t size;                     /* of a record; fixed */
    size_t free_count;               /* the trimmer */
    struct lp__block *next_to_unmap; /* the trimmer */
} lp__block;

/* `size` is a multiple of the cache line. */
void lp__class_init(lp__size_class *size_class, size_t size);

/* For the owner, after lp__record_get has returned NULL: maps a block. False if out of memory. */
bool lp__class_grow(lp__size_class *size_class);

/* For the owner: pushes every batch that it holds on that batch's home `returned` stack. */
void lp__class_flush(lp__size_class *size_class);

/* For one trimmer at a time: unmaps the blocks that are wholly free, and returns their number. */
size_t lp__class_trim(lp__size_class *size_class);

void *lp__record_get_slow(lp__size_class *size_class);
void lp__record_put_slow(lp__size_class *size_class, void *record);

static inline lp__block *lp__block_of(void *record) {
    return (lp__block *)((char *)record - (uintptr_t)record % LP_BLOCK_SIZE);
}

static inline void lp__record_prefetch(const lp__size_class *size_class, void *record) {
    for (size_t at = 0; at < size_class->size && at < LP_PREFETCHED_BYTES; at += LP_CACHE_LINE)
        lp__prefetch((char *)record + at);
}

/* For the owner. NULL if the size class must grow first. */
static inline void *lp__record_get(lp__size_class *size_class) {
    lp__batch *batch = size_class->current;
    if (!batch || batch->count == 0)
        return lp__record_get_slow(size_class);
    void *record = batch->records[--batch->count];
    if (size_class->is_cold && batch->count >= LP_PREFETCHED_RECORDS)
        lp__record_prefetch(size_class, batch->records[batch->count - LP_PREFETCHED_RECORDS]);
    lp__unpoison(record, size_class->size);
    return record;
}

/* Frees any thread's record. `size_class` is the caller's own for that size, or NULL. */
static inline void lp__record_put(lp__size_class *size_class, void *record) {
    lp__batch *batch =
        size_class && lp__block_of(record)->size_class == size_class ? size_class->current : NULL;
    if (!batch || batch->count == size_class->batch_size) {
        lp__record_put_slow(size_class, record);
        return;
    }
    lp__poison(record, size_class->size);
    batch->records[batch->count++] = record;
}
