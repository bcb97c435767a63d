/* Sleeping on a word. The model checker provides these two calls for src/queue/. */
#pragma once

#include "base/atomic.h"

#define LP_FOREVER UINT64_MAX

/* Sleeps while `*word` is `expected`, until woken or until lp__now_ns reaches `deadline_ns`. It may
 * also return for no reason, and it orders no memory. */
void lp__futex_wait(LP_ATOMIC(uint32_t) *word, uint32_t expected, uint64_t deadline_ns);
void lp__futex_wake_all(LP_ATOMIC(uint32_t) *word);
