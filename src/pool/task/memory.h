/* Memory for tasks: each thread's heap of records, in size classes. */
#pragma once

#include "base/prefetch.h"
#include "queue/records.h"

/* Steps of a cache line up to 512 bytes, then powers of two. */
#define LP_FINE_CLASSES 8
#define LP_SIZE_CLASSES (LP_FINE_CLASSES + 6)
#define LP_MAX_RECORD 32768

/* Heaps are never freed. When a thread ends, the next new thread takes its heap over. */
typedef struct lp__heap {
    lp__size_class classes[LP_SIZE_CLASSES];
    lp__hint_history pushed;     /* the owner's pushes on injectors; here to keep TLS small */
    struct lp__heap *next;       /* fixed */
    struct lp__heap *next_spare; /* while it has no thread; under the lock of the spare heaps */
} lp__heap;

#ifdef LP_TESTING
extern LP_ATOMIC(size_t) lp__live_records;
#define LP_COUNT_LIVE(change) lp__fetch_add(&lp__live_records, (size_t)(change), LP_RELAXED)
#else
#define LP_COUNT_LIVE(change) ((void)0)
#endif

extern LP_THREAD_LOCAL lp__heap *lp__own_heap; /* NULL until the thread needs one */

/* Unmaps the blocks that are wholly free, and returns their number. Any thread, at any time. */
size_t lp__heaps_trim(void);

/* Over LP_MAX_RECORD bytes get their own mapping, since malloc may keep a burst's memory. */
void *lp__large_new(size_t size);
void lp__large_free(void *memory);

void *lp__record_new_slow(unsigned size_class);

static inline unsigned lp__class_for(size_t size) {
    if (size <= LP_FINE_CLASSES * LP_CACHE_LINE)
        return (unsigned)(size - 1) / LP_CACHE_LINE;
    return LP_FINE_CLASSES + 22 - (unsigned)__builtin_clz((unsigned)size - 1);
}

/* 1 to LP_MAX_RECORD bytes, aligned to a cache line. NULL if out of memory. */
static inline void *lp__record_new(size_t size) {
    unsigned size_class = lp__class_for(size);
    void *record = lp__own_heap ? lp__record_get(&lp__own_heap->classes[size_class]) : NULL;
    if (!record)
        record = lp__record_new_slow(size_class);
    LP_COUNT_LIVE(record != NULL);
    return record;
}

static inline void lp__record_free(void *record) {
    lp__heap *heap = lp__own_heap;
    LP_COUNT_LIVE(-1);
    lp__record_put(heap ? &heap->classes[lp__class_for(lp__block_of(record)->size)] : NULL, record);
}
