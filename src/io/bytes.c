/* Bytes lie in segments, so growing never moves them. The bulk is in blocks straight from the
 * system, because malloc would either fault in fresh pages for each frame or keep a burst's memory
 * for good. Written blocks are reused until the I/O threads fall idle. */
#include "io/bytes.h"

#include "base/alloc.h"
#include "base/os/pages.h"
#include "io/lock.h"

#include <string.h>

enum { BLOCK_SIZE = 1 << 20, MAX_SPARE_BLOCKS = 64 };

typedef struct owned_segment {
    lp__file_segment segment;
    char *block; /* NULL if the bytes are in `small` */
    char small[];
} owned_segment;

/* Blocks to reuse, under the lock. */
static char *spare_blocks[MAX_SPARE_BLOCKS];
static size_t spare_count;

static char *take_spare_block(void) {
    lp__io_lock();
    char *block = spare_count ? spare_blocks[--spare_count] : NULL;
    lp__io_unlock();
    return block;
}

static bool keep_spare_block(char *block) {
    lp__io_lock();
    bool fits = spare_count < MAX_SPARE_BLOCKS;
    if (fits)
        spare_blocks[spare_count++] = block;
    lp__io_unlock();
    return fits;
}

void lp__output_trim(void) {
    for (char *block; (block = take_spare_block());)
        lp__pages_unmap(block, BLOCK_SIZE);
}

static owned_segment *new_segment(size_t capacity) {
    bool large = capacity == BLOCK_SIZE;
    owned_segment *owned = lp__alloc(sizeof *owned + (large ? 0 : capacity));
    if (!owned)
        return NULL;
    owned->block = large ? take_spare_block() : NULL;
    if (large && !owned->block && !(owned->block = lp__pages_map(BLOCK_SIZE))) {
        lp__free(owned);
        return NULL;
    }
    owned->segment = (lp__file_segment){.bytes = large ? owned->block : owned->small};
    return owned;
}

/* Adds a segment for `wanted` bytes, or for as many as came in earlier appends if those are more.
 * So a copy wastes nothing, and many small appends make few segments. */
static bool grow(lp_output *output, size_t wanted, size_t earlier) {
    size_t capacity = wanted > earlier ? wanted : earlier;
    capacity = capacity < BLOCK_SIZE ? capacity : BLOCK_SIZE;
    owned_segment *owned = new_segment(capacity);
    if (!owned)
        return false;
    *(output->last ? &output->last->next : &output->first) = &owned->segment;
    output->last = &owned->segment;
    output->room = capacity;
    return true;
}

static int append(lp_output *output, const char *bytes, size_t size) {
    if (!bytes && size)
        return LP_ERR_INVALID;
    if (size > LP_MAX_WRITE_SIZE - output->size)
        return LP_ERR_LIMIT;
    for (size_t earlier = output->size; size;) {
        if (!output->room && !grow(output, size, earlier))
            return LP_ERR_MEMORY;
        owned_segment *last = (owned_segment *)output->last;
        size_t part = size < output->room ? size : output->room;
        memcpy((last->block ? last->block : last->small) + last->segment.size, bytes, part);
        last->segment.size += part;
        output->size += part;
        output->room -= part;
        bytes += part;
        size -= part;
    }
    return 0;
}

int lp_output_append(lp_output *output, const void *bytes, size_t size) {
    if (!output)
        return LP_ERR_INVALID;
    if (!output->status)
        output->status = append(output, bytes, size);
    return output->status;
}

void lp__output_free(lp_output *output, bool reuse) {
    for (lp__file_segment *segment = output->first; segment;) {
        owned_segment *owned = (owned_segment *)segment;
        segment = segment->next;
        if (owned->block && !(reuse && keep_spare_block(owned->block)))
            lp__pages_unmap(owned->block, BLOCK_SIZE);
        lp__free(owned);
    }
    *output = (lp_output){0};
}
