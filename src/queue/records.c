#include "queue/records.h"

#include "base/os/pages.h"

#define UNMAPPING SIZE_MAX /* in lp__block.free_count */

static size_t records_per_block(const lp__size_class *size_class) {
    return (LP_BLOCK_SIZE - LP_CACHE_LINE) / size_class->size;
}

void lp__class_init(lp__size_class *size_class, size_t size) {
    size_t room = (size - offsetof(lp__batch, records)) / sizeof(void *);
    size_class->current = size_class->full = size_class->outgoing = NULL;
    size_class->fresh = NULL;
    size_class->fresh_count = 0;
    size_class->is_cold = false;
    size_class->size = size;
    size_class->batch_size = room < LP_BATCH_SIZE ? room : LP_BATCH_SIZE;
    lp__stack_init(&size_class->returned);
    lp__stack_init(&size_class->spare);
    lp__stack_init(&size_class->kept);
}

bool lp__class_grow(lp__size_class *size_class) {
    lp__block *block = (lp__block *)lp__pages_map(LP_BLOCK_SIZE);
    if (!block)
        return false;
    lp__add_root(block, LP_BLOCK_SIZE);
    block->size_class = size_class;
    block->size = size_class->size;
    block->free_count = 0;
    size_class->fresh = (char *)block + LP_CACHE_LINE;
    size_class->fresh_count = records_per_block(size_class);
    return true;
}

/* ---- Batches ---- */

static lp__batch *start_batch(void *record, lp__batch *next) {
    lp__batch *batch = (lp__batch *)record;
    lp__unpoison(record, lp__block_of(record)->size);
    batch->link.next = (lp__link *)next;
    batch->count = 0;
    return batch;
}

static lp__batch *next_batch(lp__batch *batch) {
    lp__link *next = batch->link.next;
    return (lp__batch *)next;
}

/* False if there is no batch or no room in it. */
static bool add_to_batch(const lp__size_class *size_class, lp__batch *batch, void *record) {
    if (!batch || batch->count == size_class->batch_size)
        return false;
    lp__poison(record, size_class->size);
    batch->records[batch->count++] = record;
    return true;
}

static void send_home(lp__batch *batch) {
    if (batch)
        lp__stack_push(&lp__block_of(batch)->size_class->returned, &batch->link);
}

void lp__class_flush(lp__size_class *size_class) {
    send_home(size_class->current);
    send_home(size_class->full);
    send_home(size_class->outgoing);
    size_class->current = size_class->full = size_class->outgoing = NULL;
}

/* ---- Getting and putting ---- */

static lp__batch *take_one_batch(lp__size_class *size_class) {
    lp__link *list = lp__stack_take(&size_class->spare);
    if (!list)
        list = lp__stack_take(&size_class->returned);
    if (!list)
        list = lp__stack_take(&size_class->kept);
    if (!list)
        return NULL;
    lp__link *rest = list->next;
    if (rest)
        lp__stack_place(&size_class->spare, rest);

    lp__batch *batch = (lp__batch *)list;
    for (size_t i = 1; i <= LP_PREFETCHED_RECORDS && i <= batch->count; i++)
        lp__record_prefetch(size_class, batch->records[batch->count - i]);
    if (rest) {
        lp__prefetch(rest);
        lp__prefetch((char *)rest + LP_CACHE_LINE);
    }
    return batch;
}

void *lp__record_get_slow(lp__size_class *size_class) {
    lp__batch *batch = size_class->current;
    if (!batch) {
        batch = size_class->full ? size_class->full : take_one_batch(size_class);
        size_class->is_cold = !size_class->full;
        size_class->full = NULL;
    }
    if (batch) {
        size_class->current = batch->count ? batch : NULL;
        if (batch->count)
            return lp__record_get(size_class);
        lp__unpoison(batch, size_class->size);
        return batch;
    }
    if (size_class->fresh_count == 0)
        return NULL;
    size_class->fresh_count--;
    size_class->fresh += size_class->size;
    return size_class->fresh - size_class->size;
}

void lp__record_put_slow(lp__size_class *size_class, void *record) {
    lp__size_class *home = lp__block_of(record)->size_class;
    if (!size_class) {
        send_home(start_batch(record, NULL));
    } else if (home == size_class) {
        if (size_class->current) {
            send_home(size_class->full);
            size_class->full = size_class->current;
        }
        size_class->current = start_batch(record, NULL);
        size_class->is_cold = false;
    } else if (!size_class->outgoing || lp__block_of(size_class->outgoing)->size_class != home ||
               !add_to_batch(size_class, size_class->outgoing, record)) {
        send_home(size_class->outgoing);
        size_class->outgoing = start_batch(record, NULL);
    }
}

/* ---- Trimming ---- */

typedef struct sorting {
    lp__size_class *size_class;
    lp__batch *kept;
    lp__block *to_unmap;
} sorting;

static void count_free_records(lp__batch *list) {
    for (lp__batch *batch = list; batch; batch = next_batch(batch)) {
        lp__block_of(batch)->free_count++;
        for (size_t i = 0; i < batch->count; i++)
            lp__block_of(batch->records[i])->free_count++;
    }
}

static void sort_record(sorting *sorted, void *record) {
    lp__block *block = lp__block_of(record);
    if (block->free_count == UNMAPPING)
        return;
    if (block->free_count == records_per_block(sorted->size_class)) {
        block->free_count = UNMAPPING;
        block->next_to_unmap = sorted->to_unmap;
        sorted->to_unmap = block;
        return;
    }
    block->free_count = 0;
    if (!add_to_batch(sorted->size_class, sorted->kept, record))
        sorted->kept = start_batch(record, sorted->kept);
}

static void sort_records(sorting *sorted, lp__batch *list) {
    for (lp__batch *batch = list, *next; batch; batch = next) {
        next = next_batch(batch);
        for (size_t i = 0; i < batch->count; i++)
            sort_record(sorted, batch->records[i]);
        sort_record(sorted, batch); /* last, since this may overwrite it */
    }
}

size_t lp__class_trim(lp__size_class *size_class) {
    lp__batch *returned = (lp__batch *)lp__stack_take(&size_class->returned);
    lp__batch *spare = (lp__batch *)lp__stack_take(&size_class->spare);
    if (!returned && !spare)
        return 0; /* nothing is new since the last time */
    lp__batch *lists[] = {returned, spare, (lp__batch *)lp__stack_take(&size_class->kept)};

    sorting sorted = {size_class, NULL, NULL};
    for (int i = 0; i < 3; i++)
        count_free_records(lists[i]);
    for (int i = 0; i < 3; i++)
        sort_records(&sorted, lists[i]);
    lp__stack_place(&size_class->kept, (lp__link *)sorted.kept);

    size_t unmapped = 0;
    for (lp__block *block = sorted.to_unmap, *next; block; block = next, unmapped++) {
        next = block->next_to_unmap;
        lp__unpoison(block, LP_BLOCK_SIZE);
        lp__remove_root(block, LP_BLOCK_SIZE);
        lp__pages_unmap(block, LP_BLOCK_SIZE);
    }
    return unmapped;
}
