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

/* A failure's message is allocated on its own, and not as a record. */
static int fail_saying(void *arg) {
    return lp_fail(FAILURE, 0, arg);
}

SHAPE_TEST(jemalloc_is_used_exactly_if_the_host_has_it, NO_WORKERS) {
    static char big[8000];
    memset(big, 'x', sizeof big - 1);
    EXPECT_EQ(mallctl != NULL, !SANITIZED);
    uint64_t allocated = jemalloc_count("thread.allocated");
    uint64_t freed = jemalloc_count("thread.deallocated");
    EXPECT_EQ(run_as_task(pool, fail_saying, big), FAILURE);
    destroy_pool(pool);
    if (mallctl) {
        EXPECT_GE(jemalloc_count("thread.allocated") - allocated, sizeof big);
        EXPECT_GE(jemalloc_count("thread.deallocated") - freed, sizeof big);
    }
    EXPECT_EQ(fallback_calls == 0, mallctl != NULL);
}
