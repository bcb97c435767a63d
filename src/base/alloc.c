#include "base/alloc.h"

#include "base/atomic.h"

#include <stdlib.h>
#include <string.h>

/* Linking jemalloc would replace the host's malloc, so we only use it where it already is. */
__attribute__((weak, visibility("default"))) void *mallocx(size_t size, int flags);
__attribute__((weak, visibility("default"))) void dallocx(void *memory, int flags);
#define MALLOCX_CACHE_LINE 6 /* the alignment's logarithm */

void *lp__alloc(size_t size) {
    if (size == 0)
        size = 1;
    if (mallocx && dallocx)
        return mallocx(size, MALLOCX_CACHE_LINE);
    void *memory;
    return posix_memalign(&memory, LP_CACHE_LINE, size) == 0 ? memory : NULL;
}

void *lp__alloc_zeroed(size_t size) {
    void *memory = lp__alloc(size);
    return memory ? memset(memory, 0, size) : NULL;
}

void lp__free(void *memory) {
    if (memory && mallocx && dallocx)
        dallocx(memory, 0);
    else
        free(memory);
}
