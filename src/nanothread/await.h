/* How a client waits. Valid as C and as C++. */
#ifndef LP_NANOTHREAD_AWAIT_H
#define LP_NANOTHREAD_AWAIT_H

#include <pool/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* lp_wait, except that it runs unrelated work only if no worker could. */
int lp__client_wait(lp_task *task);

#ifdef __cplusplus
}
#endif

#endif
