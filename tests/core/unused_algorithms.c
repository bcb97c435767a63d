/* A program that uses none of algorithm.h, future.h and local.h links none of them. */
#include "support/fixture.h"

SUITE("unused algorithms")

/* A weak reference takes nothing from an archive, and is NULL unless something else did. Every
 * algorithm needs the first. */
__attribute__((weak)) void lp__algorithm_run(void), lp_for_tiles_3d_sized(void),
    lp_future_get(void), lp_local_get(void), lp_loop_slot(void), lp__tiled_for(void);
#pragma weak lp_pool_configure_default_sized

static int skip_tile(void *arg, const lp_tile *tile) {
    (void)tile;
    return succeed(arg);
}

TEST(a_program_with_tasks_and_loops_has_none_of_their_code) {
    EXPECT_OK(run_as_task(NULL, succeed, NULL));
    EXPECT_OK(
        lp_for_tiles(NULL, &(lp_tiling){9, 9, 2, 2}, skip_tile, NULL, OPTIONS(.concurrency = 2)));
    EXPECT(lp__tiled_for);
    EXPECT(!lp__algorithm_run && !lp_for_tiles_3d_sized && !lp_future_get);
    EXPECT(!lp_local_get && !lp_loop_slot && !lp_pool_configure_default_sized);
}
