#include "base/os/pages.h"

#include <stdint.h>
#include <sys/mman.h>

void *lp__map(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

/* A new mapping usually lies right below the last one, so after the first the exact size is aligned
 * too, and the kernel merges them all into one area. */
void *lp__pages_map(size_t size) {
    char *pages = lp__map(size);
    if ((uintptr_t)pages % size == 0)
        return pages;
    munmap(pages, size);
    if (!(pages = lp__map(2 * size)))
        return NULL;
    size_t before = size - (uintptr_t)pages % size;
    munmap(pages, before);
    if (before < size)
        munmap(pages + before + size, size - before);
    return pages + before;
}

void lp__pages_unmap(void *pages, size_t size) {
    /* Splitting an area fails at the limit on mappings; the memory can still go back. */
    if (munmap(pages, size) != 0)
        madvise(pages, size, MADV_DONTNEED);
}
