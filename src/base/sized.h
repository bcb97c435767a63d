/* Structs that can grow: the caller's may be shorter or longer than ours. */
#pragma once

#include <stddef.h>
#include <string.h>

int lp__read_resized(void *ours, size_t our_size, const void *theirs, size_t their_size);

/* Copies a caller's options struct (or NULL) over ours, zeroing the fields that the caller lacks.
 * LP_ERR_UNSUPPORTED if the caller's is longer and has a nonzero byte past our end. */
static inline int lp__read_sized(void *ours, size_t our_size, const void *theirs,
                                 size_t their_size) {
    if (!theirs || their_size != our_size)
        return lp__read_resized(ours, our_size, theirs, their_size);
    memcpy(ours, theirs, our_size);
    return 0;
}

/* Copies our result struct into a caller's, zeroing the fields that we lack. */
void lp__write_sized(void *theirs, size_t their_size, const void *ours, size_t our_size);
