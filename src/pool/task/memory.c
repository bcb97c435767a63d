#include "pool/task/memory.h"

#include "base/alloc.h"
#include "base/os/pages.h"
#include "base/process.h"
#include "pool/layer.h"
#include "pool/task/scavenger.h"
#include "pool/task/testing.h"

#include <pthread.h>

LP_THREAD_LOCAL lp__heap *lp__own_heap;
static LP_ATOMIC(lp__heap *) heaps;  /* a list that only grows */
static LP_ATOMIC(bool) trimming;     /* held by the thread that is in lp__heaps_trim */
static pthread_key_t thread_end_key; /* fixed by create_key */
static bool has_thread_end_key;      /* fixed by create_key */

/* The heaps whose threads have ended. Nothing else is taken under the lock. */
static pthread_mutex_t spare_lock = PTHREAD_MUTEX_INITIALIZER;
static lp__heap *spare_heaps;

static void flush(lp__heap *heap) {
    for (int size_class = 0; size_class < LP_SIZE_CLASSES; size_class++)
        lp__class_flush(&heap->classes[size_class]);
}

void lp__heap_flush(void) {
    if (lp__own_heap)
        flush(lp__own_heap);
}

static void give_up_heap(void *arg) {
    lp__heap *heap = arg;
    lp__own_heap = NULL;
    flush(heap);
    pthread_mutex_lock(&spare_lock);
    heap->next_spare = spare_heaps;
    spare_heaps = heap;
    pthread_mutex_unlock(&spare_lock);
}

/* The heaps of threads that are gone stay unused, since they may be in the middle of a change. So
 * may the list of spare ones, if its lock is held. */
static void in_forked_child(void) {
    lp__store(&trimming, false, LP_RELAXED);
    if (pthread_mutex_trylock(&spare_lock) == 0)
        pthread_mutex_unlock(&spare_lock);
    else
        spare_heaps = NULL;
    pthread_mutex_init(&spare_lock, NULL);
}

static void create_key(void) {
    lp__on_fork(LP_FORK_HEAPS, in_forked_child);
    has_thread_end_key = pthread_key_create(&thread_end_key, give_up_heap) == 0;
}

static lp__heap *first_heap(void) {
    /* acquire: from new_heap. */
    return lp__load(&heaps, LP_ACQUIRE);
}

static lp__heap *take_over_heap(void) {
    pthread_mutex_lock(&spare_lock);
    lp__heap *heap = spare_heaps;
    if (heap)
        spare_heaps = heap->next_spare;
    pthread_mutex_unlock(&spare_lock);
    return heap;
}

/* A thread's first malloc sets up a whole arena, which a worker may never need. */
static lp__heap *new_heap(void) {
    lp__heap *heap = lp__map(sizeof *heap);
    if (!heap)
        return NULL;
    size_t size = 0;
    for (int size_class = 0; size_class < LP_SIZE_CLASSES; size_class++) {
        size += size_class < LP_FINE_CLASSES ? LP_CACHE_LINE : size;
        lp__class_init(&heap->classes[size_class], size);
    }
    heap->next = lp__load(&heaps, LP_RELAXED);
    /* release: to first_heap. */
    while (!lp__cas(&heaps, &heap->next, heap, LP_RELEASE, LP_RELAXED)) {
    }
    return heap;
}

void lp__heap_attach(void) {
    if (lp__own_heap || lp__process_prepare() != 0)
        return;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    lp__heap *heap = take_over_heap();
    if (!heap)
        heap = new_heap();
    if (heap && has_thread_end_key)
        pthread_setspecific(thread_end_key, heap);
    lp__own_heap = heap;
}

size_t lp__heaps_trim(void) {
    /* acquire and release: from one trimmer to the next. */
    if (lp__exchange(&trimming, true, LP_ACQUIRE))
        return 0;
    size_t unmapped = 0;
    for (lp__heap *heap = first_heap(); heap; heap = heap->next)
        for (int size_class = 0; size_class < LP_SIZE_CLASSES; size_class++)
            unmapped += lp__class_trim(&heap->classes[size_class]);
    lp__store(&trimming, false, LP_RELEASE);
    return unmapped;
}

void *lp__record_new_slow(unsigned number) {
    lp__heap_attach();
    if (!lp__own_heap)
        return NULL;
    lp__size_class *size_class = &lp__own_heap->classes[number];
    void *record = lp__record_get(size_class);
    if (record)
        return record;
    bool had_block = size_class->fresh != NULL;
    if (!lp__class_grow(size_class))
        return NULL;
    if (had_block)
        lp__scavenger_note_block();
    return lp__record_get(size_class);
}

/* The line before the memory holds the size of the mapping. */
void *lp__large_new(size_t size) {
    size_t *mapping = lp__map(size + LP_CACHE_LINE);
    if (!mapping)
        return NULL;
    LP_COUNT_LIVE(1);
    *mapping = size + LP_CACHE_LINE;
    return (char *)mapping + LP_CACHE_LINE;
}

void lp__large_free(void *memory) {
    size_t *mapping = (void *)((char *)memory - LP_CACHE_LINE);
    LP_COUNT_LIVE(-1);
    lp__pages_unmap(mapping, *mapping);
}

void *lp__scratch_new(size_t size) {
    if (size > PTRDIFF_MAX)
        return NULL;
    return size > LP_MAX_RECORD ? lp__alloc(size) : lp__record_new(size);
}

void lp__scratch_free(void *memory, size_t size) {
    if (size > LP_MAX_RECORD)
        lp__free(memory);
    else
        lp__record_free(memory);
}

#ifdef LP_TESTING
LP_ATOMIC(size_t) lp__live_records;

size_t lp__test_live_records(void) {
    return lp__load(&lp__live_records, LP_RELAXED);
}
#endif
