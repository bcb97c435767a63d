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
    lp__file_segment *previous;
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

void lp__bytes_trim(void) {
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

static char *storage_of(lp__file_segment *segment) {
    owned_segment *owned = (owned_segment *)segment;
    return owned->block ? owned->block : owned->small;
}

static void link_after_last(lp__bytes *bytes, lp__file_segment *segment) {
    ((owned_segment *)segment)->previous = bytes->last;
    *(bytes->last ? &bytes->last->next : &bytes->first) = segment;
}

static bool grow(lp__bytes *bytes, size_t offset, size_t capacity) {
    capacity = capacity < BLOCK_SIZE ? capacity : BLOCK_SIZE;
    owned_segment *owned = new_segment(capacity);
    if (!owned)
        return false;
    owned->segment.offset = offset;
    link_after_last(bytes, &owned->segment);
    bytes->last = &owned->segment;
    bytes->room = capacity;
    bytes->memory += sizeof *owned + capacity;
    return true;
}

bool lp__bytes_add(lp__bytes *bytes, size_t offset, const char *source, size_t size,
                   size_t expected) {
    for (size_t done = 0, part; done < size; done += part) {
        size_t left = size - done;
        bool goes_on = bytes->room && bytes->last->offset + bytes->last->size == offset + done;
        if (!goes_on && !grow(bytes, offset + done, left > expected ? left : expected))
            return false;
        char *end = storage_of(bytes->last) + bytes->last->size;
        part = left < bytes->room ? left : bytes->room;
        if (source)
            memcpy(end, source + done, part);
        else
            memset(end, 0, part);
        bytes->last->size += part;
        bytes->room -= part;
    }
    return true;
}

/* Encoders go back to the header, to something that they have just written, or to where they last
 * went. So the search starts from the nearest of those three. */
static lp__file_segment *segment_at(const lp__bytes *bytes, size_t offset) {
    lp__file_segment *low = bytes->first, *high = bytes->last;
    if (bytes->cursor)
        *(bytes->cursor->offset <= offset ? &low : &high) = bytes->cursor;
    lp__file_segment *found = offset <= (low->offset + high->offset) / 2 ? low : high;
    while (offset < found->offset)
        found = ((owned_segment *)found)->previous;
    while (offset >= found->offset + found->size)
        found = found->next;
    return found;
}

void lp__bytes_overwrite(lp__bytes *bytes, size_t offset, const char *source, size_t size) {
    for (size_t done = 0, part; done < size; done += part) {
        lp__file_segment *segment = bytes->cursor = segment_at(bytes, offset + done);
        size_t start = offset + done - segment->offset;
        part = size - done < segment->size - start ? size - done : segment->size - start;
        memcpy(storage_of(segment) + start, source + done, part);
    }
}

void lp__bytes_move(lp__bytes *to, lp__bytes *from) {
    if (!from->first)
        return;
    link_after_last(to, from->first);
    to->last = from->last;
    to->room = from->room;
    to->memory += from->memory;
    *from = (lp__bytes){0};
}

void lp__bytes_free(lp__bytes *bytes, bool reuse) {
    for (lp__file_segment *segment = bytes->first; segment;) {
        owned_segment *owned = (owned_segment *)segment;
        segment = segment->next;
        if (owned->block && !(reuse && keep_spare_block(owned->block)))
            lp__pages_unmap(owned->block, BLOCK_SIZE);
        lp__free(owned);
    }
    *bytes = (lp__bytes){0};
}
