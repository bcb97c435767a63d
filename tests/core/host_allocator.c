/* The library allocates from jemalloc if the host has it, and from the C library if not. This
 * program links jemalloc, except under a sanitizer, which replaces malloc itself. */
#include "support/fixture.h"

SUITE("host allocator")

static counter fallback_calls;

int __real_posix_memalign(void **out, size_t alignment, size_t size);

int __wrap_posix_memalign(void **out, size_t alignment, size_t size) {
    fallback_calls++;
    return __real_posix_memalign(out, alignment, size);
}

__attribute__((weak)) int mallctl(const char *name, void *old, size_t *old_size, void *replacement,
                                  size_t replacement_size);

static uint64_t jemalloc_count(const char *name) {
    uint64_t bytes = 0;
    size_t size = sizeof bytes;
    EXPECT_OK(mallctl ? mallctl(name, &bytes, &size, NULL, 0) : 0);
    return bytes;
}

/* Tasks come from mapped blocks, but the table of a long walk is allocated and freed. */
static int wait_for_a_chain(void *arg) {
    lp_task *last = NULL;
    for (int i = 0; i < 1000; i++)
        last = extend_chain(pool, last, succeed, arg);
    return wait_and_release(last);
}

SHAPE_TEST(jemalloc_is_used_exactly_if_the_host_has_it, NO_WORKERS) {
    EXPECT_EQ(mallctl != NULL, !SANITIZED);
    uint64_t allocated = jemalloc_count("thread.allocated");
    uint64_t freed = jemalloc_count("thread.deallocated");
    EXPECT_OK(run_as_task(pool, wait_for_a_chain, NULL));
    EXPECT_EQ(jemalloc_count("thread.allocated") > allocated, mallctl != NULL);
    EXPECT_EQ(jemalloc_count("thread.deallocated") > freed, mallctl != NULL);
    EXPECT_EQ(fallback_calls == 0, mallctl != NULL);
}
