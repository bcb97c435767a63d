/* Shows that something does not happen, by waiting until nothing more can. */
#ifndef TESTS_SUPPORT_SETTLE_H
#define TESTS_SUPPORT_SETTLE_H

#include <pool/pool.h>

/* Returns once the pool has done all that it can, and the other threads sleep. If the pool has no
 * workers, the caller runs whatever is ready. */
void settle(lp_pool *on);

/* The task must be unfinished once `pool` has settled, and a wait must not end it either. */
#define EXPECT_BLOCKED(task)                                                                       \
    do {                                                                                           \
        settle(pool);                                                                              \
        EXPECT_EQ(lp_wait_timeout(task, MILLISECOND, NULL), LP_ERR_TIMEOUT);                       \
    } while (0)

#endif
