/* The bytes that the library holds: copies, and what encoders produce. One thread has a list of
 * them at a time. Call these without the lock, except lp__bytes_move. */
#pragma once

#include "io/file.h"

/* Segments, to be written in the order of the list. It starts zeroed. */
typedef struct lp__bytes {
    lp__file_segment *first, *last;
    lp__file_segment *cursor; /* where the last overwrite ended, or NULL */
    size_t room;              /* unused bytes at the end of `last` */
    size_t memory;            /* all that the segments take */
} lp__bytes;

/* Adds `size` bytes that belong at `offset` in the file; zeros if `source` is NULL. A new segment
 * gets room for `expected` bytes if those are more. False if out of memory. */
bool lp__bytes_add(lp__bytes *bytes, size_t offset, const char *source, size_t size,
                   size_t expected);

/* Replaces bytes of a list whose segments follow each other in the file, and cover that range. */
void lp__bytes_overwrite(lp__bytes *bytes, size_t offset, const char *source, size_t size);

/* Puts all of `from` at the end of `to`. */
void lp__bytes_move(lp__bytes *to, lp__bytes *from);

/* `reuse` keeps some memory for later bytes, until lp__bytes_trim. */
void lp__bytes_free(lp__bytes *bytes, bool reuse);
void lp__bytes_trim(void);
