#include "pool/memory.h"

#include "pool/testing.h"

/* Blocks that may stay mapped without a janitor, not counting each bin's newest: 4 MiB. */
#define BLOCK_ALLOWANCE 64
#define TRIM_PERIOD_NS 700000000u
#define JANITOR_STACK_SIZE ((size_t)1 << 20)

static LP_ATOMIC(lp__heap *) heaps;  /* a list that only grows */
static LP_ATOMIC(ptrdiff_t) blocks;  /* as for the allowance; growers and the trimmer */
static LP_ATOMIC(bool) trimming;     /* the trimmer */
static pthread_key_t thread_end_key; /* fixed by lp__memory_prepare, as is the next */
static bool has_thread_end_key;

/* ---- Heaps ---- */

static void flush(lp__heap *heap) {
    for (int bin = 0; bin < LP_BINS; bin++)
        lp__bin_flush(&heap->bins[bin]);
}

void lp__memory_flush(void) {
    if (lp__self.heap)
        flush(lp__self.heap);
}

static void give_up_heap(void *arg) {
    lp__heap *heap = arg;
    lp__self.heap = NULL;
    flush(heap);
    /* release: to take_over_heap. */
    lp__store(&heap->taken, false, LP_RELEASE);
}

void lp__memory_prepare(void) {
    has_thread_end_key = pthread_key_create(&thread_end_key, give_up_heap) == 0;
}

static lp__heap *first_heap(void) {
    /* acquire: from new_heap. */
    return lp__load(&heaps, LP_ACQUIRE);
}

static lp__heap *take_over_heap(void) {
    for (lp__heap *heap = first_heap(); heap; heap = heap->next)
        /* acquire: from give_up_heap. */
        if (!lp__load(&heap->taken, LP_RELAXED) && !lp__exchange(&heap->taken, true, LP_ACQUIRE))
            return heap;
    return NULL;
}

static lp__heap *new_heap(void) {
    lp__heap *heap = lp__alloc_zeroed(sizeof *heap);
    if (!heap)
        return NULL;
    size_t size = 0;
    for (int bin = 0; bin < LP_BINS; bin++) {
        size += bin < LP_FINE_BINS ? LP_CACHE_LINE : size;
        lp__bin_init(&heap->bins[bin], size);
    }
    lp__store(&heap->taken, true, LP_RELAXED);
    heap->next = lp__load(&heaps, LP_RELAXED);
    /* release: to first_heap. */
    while (!lp__cas(&heaps, &heap->next, heap, LP_RELEASE, LP_RELAXED)) {
    }
    return heap;
}

lp__heap *lp__own_heap(void) {
    if (lp__self.heap || lp__process_prepare() != 0)
        return lp__self.heap;
    lp__heap *heap = take_over_heap();
    if (!heap)
        heap = new_heap();
    if (heap && has_thread_end_key)
        pthread_setspecific(thread_end_key, heap);
    return lp__self.heap = heap;
}

static void trim(void) {
    /* acquire and release: from one trimmer to the next. */
    if (lp__exchange(&trimming, true, LP_ACQUIRE))
        return;
    size_t unmapped = 0;
    for (lp__heap *heap = first_heap(); heap; heap = heap->next)
        for (int bin = 0; bin < LP_BINS; bin++)
            unmapped += lp__bin_trim(&heap->bins[bin]);
    lp__fetch_sub(&blocks, (ptrdiff_t)unmapped, LP_RELAXED);
    lp__store(&trimming, false, LP_RELEASE);
}

/* ---- The janitor ----
 *
 * A thread of its own, because the handles of a burst may be released long after the workers have
 * gone to sleep, or while all of them are busy. The first burst starts it. */

enum { JANITOR_BARRED, JANITOR_ALLOWED, JANITOR_STARTING, JANITOR_RUNNING };

/* seq_cst throughout, like `blocks`: the janitor and its wakers each write one and read another. */
static LP_ATOMIC(int) janitor_state;
static lp__watchers janitor_asleep;  /* rung when it must stop */
static lp__watchers janitor_resting; /* rung when there is too much memory again */
static pthread_t janitor;            /* its starter, before JANITOR_RUNNING */

static bool holds_too_much(void) {
    return lp__load(&blocks, LP_SEQ_CST) > BLOCK_ALLOWANCE;
}

static void *run_janitor(void *unused) {
    lp__thread_begin("lp-janitor");
    unsigned bell = lp__own_bell();
    for (uint64_t due = LP_FOREVER;;) {
        uint32_t ticket = lp__bell_ticket(bell);
        lp__watch(&janitor_asleep, bell);
        if (lp__load(&janitor_state, LP_SEQ_CST) == JANITOR_BARRED)
            return unused;
        if (lp__now_ns() >= due) {
            trim();
            due = LP_FOREVER;
        }
        if (due == LP_FOREVER) {
            lp__watch(&janitor_resting, bell);
            if (holds_too_much())
                due = lp__now_ns() + TRIM_PERIOD_NS;
        }
        lp__bell_sleep(bell, ticket, due);
    }
}

/* If the thread cannot start, the next new block tries again. */
static void call_janitor(void) {
    if (!holds_too_much())
        return;
    int allowed = JANITOR_ALLOWED;
    if (lp__cas(&janitor_state, &allowed, JANITOR_STARTING, LP_SEQ_CST, LP_SEQ_CST)) {
        bool started = lp__thread_start(&janitor, JANITOR_STACK_SIZE, run_janitor, NULL);
        lp__store(&janitor_state, started ? JANITOR_RUNNING : JANITOR_ALLOWED, LP_SEQ_CST);
    }
    lp__ring(&janitor_resting);
}

void lp__janitor_allow(void) {
    int barred = JANITOR_BARRED;
    if (lp__cas(&janitor_state, &barred, JANITOR_ALLOWED, LP_SEQ_CST, LP_SEQ_CST))
        call_janitor();
}

void lp__janitor_stop(void) {
    int state = lp__load(&janitor_state, LP_SEQ_CST);
    while (state == JANITOR_STARTING ||
           !lp__cas(&janitor_state, &state, JANITOR_BARRED, LP_SEQ_CST, LP_SEQ_CST)) {
        lp__thread_yield();
        state = lp__load(&janitor_state, LP_SEQ_CST);
    }
    if (state == JANITOR_RUNNING) {
        lp__ring(&janitor_asleep);
        pthread_join(janitor, NULL);
    }
    if (holds_too_much()) {
        lp__memory_flush();
        trim();
    }
}

/* The heaps of the threads that are gone stay taken, since they may be in the middle of a change.
 */
void lp__memory_forked(void) {
    lp__store(&trimming, false, LP_RELAXED);
    lp__store(&janitor_state, JANITOR_BARRED, LP_RELAXED);
}

void *lp__record_new_slow(unsigned number) {
    lp__heap *heap = lp__own_heap();
    if (!heap)
        return NULL;
    lp__bin *bin = &heap->bins[number];
    void *record = lp__record_get(bin);
    if (record)
        return record;
    bool had_block = bin->fresh != NULL;
    if (!lp__bin_grow(bin))
        return NULL;
    if (had_block) {
        lp__fetch_add(&blocks, 1, LP_SEQ_CST);
        call_janitor();
    }
    return lp__record_get(bin);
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

#ifdef LP_TESTING
LP_ATOMIC(size_t) lp__live_records;

size_t lp__test_live_records(void) {
    return lp__load(&lp__live_records, LP_RELAXED);
}

void lp__test_trim(void) {
    trim();
}
#endif
