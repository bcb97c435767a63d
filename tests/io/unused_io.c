/* A program that does not use io.h links none of it. */
#include "support/fixture.h"

SUITE("unused I/O")

/* A weak reference takes nothing from an archive, and is NULL unless something else did. Every file
 * of src/io/ needs the lock. */
__attribute__((weak)) void lp__io_lock(void);
__attribute__((weak)) void lp__file_prepare_thread(void);
__attribute__((weak)) uint64_t lp__now_ns(void);

POOL_TEST(a_program_without_writes_has_no_io_code) {
    EXPECT_OK(run_as_task(pool, succeed, NULL));
    EXPECT(lp__now_ns);
    EXPECT(!lp__io_lock && !lp__file_prepare_thread);
}
