/* A wait on a stack that is nearly used up. Each task of a chain may wait for the one before, and
 * running them in place nests them all, so such a wait goes on in a new thread. */
#pragma once

#include "base/os/stack.h"
#include "pool/sched/state.h"
#include "pool/wait/wait.h"

/* A program with hooks, or without workers, has said which threads may run its tasks. */
static inline bool lp__wait_needs_new_stack(lp_pool *pool) {
    return lp__stack_is_low() && !pool->worker_start && !pool->worker_stop && lp__has_workers(pool);
}

/* False if no thread could start, so that the caller must wait here after all. */
bool lp__wait_on_new_stack(const lp__wait *wait, int *result);
