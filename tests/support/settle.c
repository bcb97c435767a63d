#include "support/settle.h"

#include "pool/layer.h"
#include "support/expect.h"
#include "support/threads.h"

/* The I/O threads may make tasks ready before the flush, and get work from it. */
void settle(lp_pool *on) {
    await_others_asleep();
    if (lp__pool_workers(on) == 0) {
        EXPECT_OK(lp__pool_flush(on));
        await_others_asleep();
    }
}
