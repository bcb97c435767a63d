#include "nanothread/await.h"

#include "pool/extend.h"
#include "pool/task.h"

/* Dr.Jit waits while it holds its lock, which an unrelated task might take. But without workers,
 * waits are all that released tasks have. */
int lp__client_wait(lp_task *task) {
    bool has_workers = lp_task_state(task) != LP_STATE_FINISHED && lp__pool_workers(task->pool) > 0;
    int error = has_workers ? lp__wait_related(task) : 0;
    return error ? error : lp_wait(task);
}
