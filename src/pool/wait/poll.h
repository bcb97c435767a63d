/* A waiter with nothing to run polls for the work outside the pool that it depends on; see `poll`
 * in lp__ownership. It finds one such task near the end of what it waits for: among the last
 * parents of a waiting task, and the newest members of a group or of a plan's run. */
#pragma once

#include "pool/task/task.h"
#include "pool/wait/wait.h"

/* Starts zeroed; only the waiter touches it. */
typedef struct lp__polling {
    lp_task *task;    /* a reference, or NULL */
    uint64_t state;   /* for that task's `poll` */
    uint64_t next_at; /* lp__rough_ns before which a try that was in vain is not repeated */
} lp__polling;

/* True if the waiter has polled, and should not sleep yet. `thread` is its state in the pool whose
 * work it may all run, or NULL. It may be left an entry of that pool in `*next`, to run or queue.
 */
bool lp__wait_poll(lp__polling *polling, const lp__wait *wait, lp__thread_state *thread,
                   lp__entry **next);
void lp__polling_end(lp__polling *polling);
