/* Memory for tasks: each thread's bins of records, and the janitor that empties them after a burst.
 */
#ifndef LP_POOL_MEMORY_H
#define LP_POOL_MEMORY_H

#include "pool/scheduler.h"
#include "pool/trail.h"
#include "queue/records.h"

/* Steps of a cache line up to 512 bytes, then powers of two.  */
#define LP_FINE_BINS 8
#define LP_BINS (LP_FINE_BINS + 6)
#define LP_MAX_RECORD 32768

/* Heaps are never freed. When a thread ends, the next new thread takes its heap over. */
typedef struct lp__heap {
    lp__bin bins[LP_BINS];
    lp__trail pushed;      /* on inboxes; its thread. Here, to keep the TLS small */
    struct lp__heap *next; /* fixed */
    LP_ATOMIC(bool) taken; /* its thread */
} lp__heap;

#ifdef LP_TESTING
extern LP_ATOMIC(size_t) lp__live_records;
#define LP_COUNT_LIVE(change) lp__fetch_add(&lp__live_records, (size_t)(change), LP_RELAXED)
#else
#define LP_COUNT_LIVE(change) ((void)0)
#endif

/* Once, before the first heap is needed. */
void lp__memory_prepare(void);
void lp__memory_forked(void);

/* Gives the calling thread a heap if it can, and returns it. */
lp__heap *lp__own_heap(void);

/* Before a long sleep: sends home the records that the thread holds. */
void lp__memory_flush(void);

/* Under the control lock. The janitor may run from the first worker's start until no pool is left.
 */
void lp__janitor_allow(void);
void lp__janitor_stop(void);

/* For more than LP_MAX_RECORD bytes. Mapped on their own, since malloc may keep a burst's memory.
 */
void *lp__large_new(size_t size);
void lp__large_free(void *memory);

void *lp__record_new_slow(unsigned bin);

static inline unsigned lp__bin_for(size_t size) {
    if (size <= LP_FINE_BINS * LP_CACHE_LINE)
        return (unsigned)(size - 1) / LP_CACHE_LINE;
    return LP_FINE_BINS + 22 - (unsigned)__builtin_clz((unsigned)size - 1);
}

/* 1 to LP_MAX_RECORD bytes, aligned to a cache line. NULL if out of memory. */
static inline void *lp__record_new(size_t size) {
    unsigned bin = lp__bin_for(size);
    void *record = lp__self.heap ? lp__record_get(&lp__self.heap->bins[bin]) : NULL;
    if (!record)
        record = lp__record_new_slow(bin);
    LP_COUNT_LIVE(record != NULL);
    return record;
}

static inline void lp__record_free(void *record) {
    lp__heap *heap = lp__self.heap;
    LP_COUNT_LIVE(-1);
    lp__record_put(heap ? &heap->bins[lp__bin_for(lp__block_of(record)->size)] : NULL, record);
}

#endif
