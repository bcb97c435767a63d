#include "queue/records.h"

#define UNMAPPING SIZE_MAX   /* in lp__block.free_count */
#define PREFETCHED_BYTES 512 /* of each record that comes back */

static size_t records_per_block(const lp__bin *bin) {
    return (LP_BLOCK_SIZE - LP_CACHE_LINE) / bin->size;
}

void lp__bin_init(lp__bin *bin, size_t size) {
    size_t room = (size - offsetof(lp__batch, records)) / sizeof(void *);
    bin->current = bin->full = bin->outgoing = NULL;
    bin->fresh = NULL;
    bin->fresh_count = 0;
    bin->size = size;
    bin->batch_size = room < LP_BATCH_SIZE ? room : LP_BATCH_SIZE;
    lp__stack_init(&bin->returned);
    lp__stack_init(&bin->spare);
    lp__stack_init(&bin->kept);
}

bool lp__bin_grow(lp__bin *bin) {
    lp__block *block = (lp__block *)lp__pages_map(LP_BLOCK_SIZE);
    if (!block)
        return false;
    lp__add_root(block, LP_BLOCK_SIZE);
    block->bin = bin;
    block->size = bin->size;
    block->free_count = 0;
    bin->fresh = (char *)block + LP_CACHE_LINE;
    bin->fresh_count = records_per_block(bin);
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
static bool add_to_batch(const lp__bin *bin, lp__batch *batch, void *record) {
    if (!batch || batch->count == bin->batch_size)
        return false;
    lp__poison(record, bin->size);
    batch->records[batch->count++] = record;
    return true;
}

static void send_home(lp__batch *batch) {
    if (batch)
        lp__stack_push(&lp__block_of(batch)->bin->returned, &batch->link);
}

void lp__bin_flush(lp__bin *bin) {
    send_home(bin->current);
    send_home(bin->full);
    send_home(bin->outgoing);
    bin->current = bin->full = bin->outgoing = NULL;
}

/* ---- Getting and putting ---- */

static lp__batch *take_one_batch(lp__bin *bin) {
    lp__link *list = lp__stack_take(&bin->spare);
    if (!list)
        list = lp__stack_take(&bin->returned);
    if (!list)
        list = lp__stack_take(&bin->kept);
    if (!list)
        return NULL;
    lp__link *rest = list->next;
    if (rest)
        lp__stack_place(&bin->spare, rest);

    /* Another core probably wrote these last. Fetching them together overlaps the misses. */
    lp__batch *batch = (lp__batch *)list;
    for (size_t i = 0; i < batch->count; i++)
        for (size_t at = 0; at < bin->size && at < PREFETCHED_BYTES; at += LP_CACHE_LINE)
            lp__prefetch((char *)batch->records[i] + at);
    if (rest) {
        lp__prefetch(rest);
        lp__prefetch((char *)rest + LP_CACHE_LINE);
    }
    return batch;
}

void *lp__record_get_slow(lp__bin *bin) {
    lp__batch *batch = bin->current;
    if (!batch) {
        batch = bin->full ? bin->full : take_one_batch(bin);
        bin->full = NULL;
    }
    if (batch) {
        bin->current = batch->count ? batch : NULL;
        void *record = batch->count ? batch->records[--batch->count] : batch;
        lp__unpoison(record, bin->size);
        return record;
    }
    if (bin->fresh_count == 0)
        return NULL;
    bin->fresh_count--;
    bin->fresh += bin->size;
    return bin->fresh - bin->size;
}

void lp__record_put_slow(lp__bin *bin, void *record) {
    lp__bin *home = lp__block_of(record)->bin;
    if (!bin) {
        send_home(start_batch(record, NULL));
    } else if (home == bin) {
        if (bin->current) {
            send_home(bin->full);
            bin->full = bin->current;
        }
        bin->current = start_batch(record, NULL);
    } else if (!bin->outgoing || lp__block_of(bin->outgoing)->bin != home ||
               !add_to_batch(bin, bin->outgoing, record)) {
        send_home(bin->outgoing);
        bin->outgoing = start_batch(record, NULL);
    }
}

/* ---- Trimming ---- */

typedef struct sorting {
    lp__bin *bin;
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
    if (block->free_count == records_per_block(sorted->bin)) {
        block->free_count = UNMAPPING;
        block->next_to_unmap = sorted->to_unmap;
        sorted->to_unmap = block;
        return;
    }
    block->free_count = 0;
    if (!add_to_batch(sorted->bin, sorted->kept, record))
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

size_t lp__bin_trim(lp__bin *bin) {
    lp__batch *returned = (lp__batch *)lp__stack_take(&bin->returned);
    lp__batch *spare = (lp__batch *)lp__stack_take(&bin->spare);
    if (!returned && !spare)
        return 0; /* nothing is new since the last time */
    lp__batch *lists[] = {returned, spare, (lp__batch *)lp__stack_take(&bin->kept)};

    sorting sorted = {bin, NULL, NULL};
    for (int i = 0; i < 3; i++)
        count_free_records(lists[i]);
    for (int i = 0; i < 3; i++)
        sort_records(&sorted, lists[i]);
    lp__stack_place(&bin->kept, (lp__link *)sorted.kept);

    size_t unmapped = 0;
    for (lp__block *block = sorted.to_unmap, *next; block; block = next, unmapped++) {
        next = block->next_to_unmap;
        lp__unpoison(block, LP_BLOCK_SIZE);
        lp__remove_root(block, LP_BLOCK_SIZE);
        lp__pages_unmap(block, LP_BLOCK_SIZE);
    }
    return unmapped;
}
